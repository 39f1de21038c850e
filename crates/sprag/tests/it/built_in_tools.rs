//! The built-in tools, called by an agent whose model plays a script.

mod bash;
mod files;
mod search;
mod web;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::mock_model::{MockModel, Reply};
use crate::project::Project;

type Call = (&'static str, Value);

struct Agent {
    project: Project,
    model: MockModel,
    script: Arc<Mutex<VecDeque<Reply>>>,
    /// Further arguments of the agent, each followed by a comma.
    options: &'static str,
    flags: Vec<&'static str>,
}

impl Agent {
    fn new() -> Self {
        let script = Arc::new(Mutex::new(VecDeque::new()));
        let replies = script.clone();
        let model = MockModel::answering(move |_| replies.lock().unwrap().pop_front().unwrap_or(Reply::text("done")));
        Self { project: model.project(""), model, script, options: "", flags: Vec::new() }
    }

    fn workflow(&self) -> String {
        let tools = "[read_file, write_file, edit_file, glob, grep, bash, web_fetch]";
        let policy =
            if self.options.contains("policy") { String::new() } else { format!("policy: {{allow: {tools}}}") };
        let fixed = "model: main, prompt: Go, context_tokens: 10000000";
        format!("steps: [{{id: a, agent: {{{fixed}, tools: {tools}, {} {policy}}}}}]", self.options)
    }

    /// Has the model make these calls, each in a turn of its own.
    fn play(&self, calls: &[Call]) {
        self.script.lock().unwrap().extend(calls.chunks(1).map(Reply::calls));
    }

    /// The last results that the model was given.
    #[track_caller]
    fn results<const N: usize>(&self) -> [String; N] {
        self.model.requests().last().unwrap().said_by("tool").last_chunk().unwrap().clone()
    }

    #[track_caller]
    fn run(&self) {
        self.project.write("flow.yaml", &self.workflow());
        let report = self.project.drive(&[&["run", "flow.yaml"], &self.flags[..]].concat());
        assert_eq!(report["status"], "completed", "{report}");
    }

    /// The results of these calls in a new run.
    #[track_caller]
    fn calls<const N: usize>(&self, calls: [Call; N]) -> [String; N] {
        self.play(&calls);
        self.run();
        self.results()
    }
}

#[track_caller]
fn assert_says(result: &str, text: &str) {
    assert!(result.contains(text), "no {text:?} in {:?}", &result[..result.floor_char_boundary(2000)]);
}
