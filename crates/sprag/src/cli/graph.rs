//! `graph`: a workflow as a Mermaid flowchart, or as JSON.

use std::collections::HashMap;

use sprag_core::plan::{Graph, GraphBlock, GraphStep, Tie};
use sprag_core::resources::Swaps;
use sprag_core::value::shorten;
use sprag_core::{Effect, Error};
use sprag_runtime::Disk;

use super::{Exit, Session, check, print, text};

/// How many characters of a condition or a list of tools a box shows.
const WIDTH: usize = 60;

pub fn graph(session: &Session, file: &str) -> Result<Exit, Error> {
    let Some(workflow) = check::workflow(session, file, &Disk(&session.folder), (Swaps::new(), &[]))? else {
        return Ok(Exit::Refused);
    };
    let graph = workflow.graph()?;
    if session.json { print::json(&graph) } else { print::out(&mermaid(&graph)) }.map(|()| Exit::Done)
}

/// Boxes have numbers for names, since an id such as `end` means something to Mermaid.
#[derive(Default)]
struct Chart<'a> {
    lines: Vec<String>,
    arrows: Vec<String>,
    /// The latest box of each address. The cases of a `switch` may share one.
    boxes: HashMap<&'a str, usize>,
    count: usize,
}

fn mermaid(graph: &Graph) -> String {
    let mut chart = Chart { lines: vec!["flowchart TD".into()], ..Chart::default() };
    chart.blocks(&graph.blocks, 1);
    [chart.lines, chart.arrows].concat().join("\n")
}

/// Whatever could be markup becomes a character's number.
fn label(lines: impl IntoIterator<Item = String>) -> String {
    let escape = |c: char| match c {
        _ if c.is_alphanumeric() || " _-.,:=!?+/'".contains(c) => c.to_string(),
        _ => format!("#{};", u32::from(c)),
    };
    let plain = |line: String| shorten(&text::one_line(&line), WIDTH).chars().map(escape).collect::<String>();
    format!("\"{}\"", lines.into_iter().map(plain).collect::<Vec<_>>().join("<br>"))
}

impl<'a> Chart<'a> {
    fn add(&mut self, depth: usize, line: String) {
        self.lines.push(format!("{}{line}", "    ".repeat(depth)));
    }

    /// A `finally` is drawn after the last step of the block before it.
    fn blocks(&mut self, blocks: &'a [GraphBlock], depth: usize) {
        let mut last: Option<&GraphStep> = None;
        for block in blocks {
            let from = last.filter(|_| block.role == "finally").and_then(|step| self.boxes.get(&*step.address));
            self.arrows.extend(from.map(|from| format!("    n{from} -.-> n{}", self.count + 1)));
            self.block(block, depth);
            last = block.steps.last();
        }
    }

    fn block(&mut self, block: &'a GraphBlock, depth: usize) {
        let title = match (block.role, &block.when) {
            ("steps", _) => return block.steps.iter().for_each(|step| self.step(step, depth)),
            (_, Some(when)) => format!("when {when}"),
            ("case", None) => "otherwise".to_owned(),
            (role, None) => role.to_owned(),
        };
        self.count += 1;
        if block.steps.is_empty() {
            return self.add(depth, format!("n{}([{}])", self.count, label([title])));
        }
        self.add(depth, format!("subgraph n{} [{}]", self.count, label([title])));
        block.steps.iter().for_each(|step| self.step(step, depth + 1));
        self.add(depth, "end".into());
    }

    fn step(&mut self, step: &'a GraphStep, depth: usize) {
        self.count += 1;
        let number = self.count;
        for need in &step.needs {
            let arrow = match need.by {
                Tie::Value => "-->",
                Tie::Stream => "==>",
                Tie::Order => "-.->",
            };
            self.arrows.extend(self.boxes.get(&*need.address).map(|from| format!("    n{from} {arrow} n{number}")));
        }
        self.boxes.insert(&step.address, number);
        let (name, when) = (format!("{}: {}", step.id, step.kind), step.when.iter().map(|when| format!("when {when}")));
        let tools = (!step.tools.is_empty()).then(|| step.tools.join(", "));
        let label = label([name].into_iter().chain(tools).chain(when));
        if step.blocks.iter().any(|block| block.role != "steps" || !block.steps.is_empty()) {
            self.add(depth, format!("subgraph n{number} [{}]", label.replace("<br>", ", ")));
            self.blocks(&step.blocks, depth + 1);
            return self.add(depth, "end".into());
        }
        let (open, close) = match step.effect {
            _ if matches!(&*step.kind, "ask" | "receive") => ("[/", "/]"),
            Effect::Read => ("(", ")"),
            _ => ("[[", "]]"),
        };
        self.add(depth, format!("n{number}{open}{label}{close}"));
    }
}
