//! Checks the top level of a workflow file.

use std::sync::Arc;

use super::block::Parts;
use super::scope::{Frame, run_type};
use super::{Compiler, Shape, Unit};
use crate::Type;
use crate::plan::{Durability, File, Limits};
use crate::source::{self, Node, Span};

const KEYS: [&str; 13] = [
    "name",
    "description",
    "inputs",
    "state",
    "steps",
    "finally",
    "outputs",
    "yields",
    "limits",
    "durability",
    "tools",
    "policy",
    "hooks",
];

#[derive(Clone)]
pub(super) struct Compiled {
    pub file: Arc<File>,
    pub name: String,
    pub description: Option<String>,
    pub durability: Durability,
    pub shape: Shape,
    pub unpriced: Option<String>,
}

impl Compiler<'_> {
    pub(super) fn workflow_file(&mut self, path: &str, named_at: Span) -> Option<Compiled> {
        self.check_cycle(path, named_at)?;
        if let Some(known) = self.read.workflows.get(path) {
            return known.clone();
        }
        let top = self.open(path, named_at).and_then(|file| source::parse(file, &mut self.diagnostics));
        let compiled = top.and_then(|top| {
            self.diagnostics.expect(&top, "a workflow: a map with `steps`", top.as_map())?;
            let outer = std::mem::replace(&mut self.unit, Unit { path: path.to_owned(), ..Unit::default() });
            self.open_files.push(path.to_owned());
            let compiled = self.top_level(&top);
            self.open_files.pop();
            self.unit = outer;
            Some(compiled)
        });
        self.read.workflows.insert(path.to_owned(), compiled.clone());
        compiled
    }

    fn top_level(&mut self, top: &Node) -> Compiled {
        let errors = self.diagnostics.errors();
        self.check_sections(top, &KEYS);
        if errors == self.diagnostics.errors() && top.get("steps").is_none() && top.get("outputs").is_none() {
            self.diagnostics.error(top.span, "the workflow has no `steps`");
        }
        if let Some(steps) = top.get("steps").filter(|steps| steps.as_list().is_some_and(<[Node]>::is_empty))
            && top.get("outputs").or(top.get("finally")).is_none()
        {
            self.diagnostics.note(steps.span, "this workflow does nothing");
        }
        self.unit.resources = Arc::new(self.resources(top));
        self.unit.inputs =
            top.get("inputs").map_or(Type::record([]), |inputs| self.declared(inputs, Type::declared_fields));
        let tools = self.tools(top);
        self.found.tool_names.extend(tools.keys().cloned());

        let outputs = top.get("outputs");
        outputs.map(|outputs| self.diagnostics.expect(outputs, "a map of names to values", outputs.as_map()));
        let parts = Parts { result: outputs, is_top: true, ..Parts::of(top) };
        let frame = Frame::with([("inputs", self.unit.inputs.clone()), ("run", run_type(false))]);
        let ((block, shape), _) = self.within(frame, |compiler| compiler.block(parts));

        let [before, after] = top.get("hooks").map_or([Vec::new(), Vec::new()], |hooks| self.hooks(hooks));
        self.found.has_rules |= top.get("policy").or(top.get("hooks")).is_some();
        let file = File {
            inputs: self.unit.inputs.clone(),
            block,
            limits: top.get("limits").map_or(Limits::default(), |limits| self.limits(limits, 0)),
            policy: top.get("policy").map(|policy| self.policy(policy, true)),
            before,
            after,
            tools,
            resources: self.unit.resources.clone(),
        };
        let mut text = |key| top.get(key).and_then(|node| self.diagnostics.string(node)).map(str::to_owned);
        let (name, description) = (text("name"), text("description"));
        let durability = top.get("durability").and_then(|mode| self.diagnostics.choice(mode, &Durability::NAMES));
        Compiled {
            file: Arc::new(file),
            name: name.unwrap_or_else(|| stem(&self.unit.path).to_owned()),
            description,
            durability: durability.unwrap_or(Durability::Sync),
            shape,
            unpriced: self.unit.unpriced.first().cloned(),
        }
    }
}

fn stem(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}
