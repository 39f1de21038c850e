//! The export of traces, to a collector on loopback. What arrives is decoded with the official definitions.

mod collectors;
mod models;
mod runs;

use std::collections::HashSet;
use std::process::Command;

use serde_json::Value;

use crate::mcp::packages::python_with;
use crate::mock_model::{MockModel, Reply};
use crate::project::{Project, until};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
/// It makes two spans.
const ONE_STEP: &str = "steps: [{id: a, set: 1}]";

struct Collector(MockModel);

impl Collector {
    fn of(project: &mut Project) -> Self {
        Self::on(project, MockModel::answering(|_| Reply::bare(200)))
    }

    fn on(project: &mut Project, mock: MockModel) -> Self {
        project.set_env(ENDPOINT, &mock.origin());
        Self(mock)
    }

    /// All that it was sent, of which none may have come twice.
    #[track_caller]
    fn spans(&self) -> Vec<Value> {
        let (folder, source) =
            (Project::new(), |name| format!("{}/tests/it/traces/{name}", env!("CARGO_MANIFEST_DIR")));
        let mut decode = Command::new(python_with(&source("requirements.txt")));
        decode.arg(source("decode.py"));
        for (number, request) in self.0.requests().iter().enumerate() {
            folder.write_bytes(&number.to_string(), &request.bytes);
            decode.arg(folder.path(&number.to_string()));
        }
        let done = folder.spawn_command(&mut decode).wait();
        let spans = done.json().as_array().unwrap().clone();
        assert_eq!(distinct(&spans, "id"), spans.len(), "{spans:#?}");
        spans
    }

    #[track_caller]
    fn await_spans(&self, count: usize) -> Vec<Value> {
        until(|| Some(self.spans()).filter(|spans| spans.len() >= count))
    }

    fn was_sent(&self, text: &str) -> bool {
        self.0.requests().iter().any(|request| String::from_utf8_lossy(&request.bytes).contains(text))
    }
}

fn distinct(spans: &[Value], field: &str) -> usize {
    spans.iter().map(|span| span[field].as_str().unwrap()).collect::<HashSet<_>>().len()
}

/// The spans of one trace, sorted, each as the names from the top down and its status.
#[track_caller]
fn outline(spans: &[Value]) -> Vec<String> {
    assert_eq!(distinct(spans, "trace"), 1, "{spans:#?}");
    let line = |span: &Value| {
        let above = |span: &&Value| spans.iter().find(|other| other["id"] == span["parent"]);
        let mut names: Vec<_> =
            std::iter::successors(Some(span), above).map(|it| it["name"].as_str().unwrap()).collect();
        names.reverse();
        let path = names.join(" > ").replace("invoke_workflow ", "");
        format!("{path}: {}", span["attributes"]["sprag.status"].as_str().unwrap())
    };
    let mut lines: Vec<_> = spans.iter().map(line).collect();
    lines.sort();
    lines
}

/// The first span of a step.
#[track_caller]
fn at<'a>(spans: &'a [Value], step: &str) -> &'a Value {
    spans.iter().find(|span| span["attributes"]["sprag.step"] == step).unwrap_or_else(|| panic!("{step}: {spans:#?}"))
}

/// A null stands for an attribute that is absent.
#[track_caller]
fn assert_has(span: &Value, attributes: Value) {
    for (key, wanted) in attributes.as_object().unwrap() {
        assert_eq!(&span["attributes"][key], wanted, "{key}: {span:#}");
    }
}
