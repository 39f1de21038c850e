//! The steps that `show` prints, in order: the same choice for a person and for `--json`.

use std::collections::BTreeMap;

use serde::Serialize;
use sprag_core::journal::{Decided, Source, StepStatus, Wait};
use sprag_core::value::is_longer;
use sprag_core::{Address, Error, Time, Totals, Value};

use super::tree::{FEW, Node};
use crate::cli::{call, text};

/// How many items at the start of a long list are shown.
const FIRST: u64 = 3;
/// How many steps of one block are shown, besides those that did not complete.
const STEPS: usize = 200;
/// A value of more characters than this is left out, unless its step was asked for.
const LARGE: usize = 2000;

#[derive(Serialize)]
pub struct Step {
    pub id: Address,
    pub kind: Option<String>,
    pub status: Option<StepStatus>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub attempts: u32,
    /// For a call that a model chose, its tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// For the parts of an agent, what a person gets in place of the start of the value.
    #[serde(skip)]
    pub gist: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    /// The start of the JSON of a value that is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_preview: Option<String>,
    pub error: Option<Error>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    pub decisions: Vec<Decided>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused: Option<Source>,
    pub streamed: u64,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost: Option<f64>,
    pub steps: Vec<Step>,
    /// How many of the steps and items directly inside it are left out, by status.
    pub folded: BTreeMap<StepStatus, u64>,
}

impl Step {
    pub fn usage(&self) -> Totals {
        Totals { input_tokens: self.input_tokens, output_tokens: self.output_tokens, cost: self.cost, writes: 0 }
    }
}

/// The step `id` with its arguments and its whole value. With `folds`, what lies inside it is kept short.
pub fn outline(id: Address, node: Node, folds: bool) -> Step {
    let (args, value) = (node.particulars.args.clone(), node.particulars.value.clone());
    Step { args, value, value_preview: None, ..step(id, node, folds) }
}

fn step(id: Address, node: Node, folds: bool) -> Step {
    let (gist, mut folded) = (gist(&node), BTreeMap::new());
    node.folded.values().for_each(|state| *folded.entry(*state).or_insert(0) += 1);
    let is_short = node.items.len() + node.folded.len() <= FEW;
    let last = node.items.keys().next_back().copied();
    let mut named: Vec<_> = node.steps.into_iter().collect();
    named.sort_by_key(|(_, node)| node.seq);
    let items =
        node.items.into_iter().map(|(at, node)| (id.item(at), is_short || at < FIRST || Some(at) == last, node));
    let named = named.into_iter().enumerate().map(|(at, (name, node))| (id.child(&name), at < STEPS, node));
    let (mut steps, mut faults) = (Vec::new(), 0);
    for (id, is_wanted, node) in items.chain(named) {
        let is_fault = !is_wanted && !matches!(node.course.status, Some(StepStatus::Completed | StepStatus::Skipped));
        faults += usize::from(is_fault);
        match node.course.status {
            Some(state) if folds && !is_wanted && (!is_fault || faults > FEW) => *folded.entry(state).or_insert(0) += 1,
            _ => steps.push(step(id, node, folds)),
        }
    }
    let preview = node.particulars.value.as_ref().filter(|value| folds && is_longer(value, LARGE));
    let value_preview = preview.map(|value| text::value(value, 200));
    Step {
        id,
        kind: node.course.kind.as_deref().map(str::to_owned),
        status: node.course.status,
        started_at: node.course.started,
        ended_at: node.course.ended,
        attempts: node.course.attempts,
        tool: node.particulars.call.map(|(tool, _)| tool.to_string()),
        gist,
        args: node.particulars.args.filter(|_| !folds),
        value: node.particulars.value.filter(|_| value_preview.is_none()),
        value_preview,
        error: node.particulars.error,
        wait: node.wait,
        decisions: node.particulars.decisions,
        stopped_by: node.particulars.stopped_by,
        reused: node.course.reused,
        streamed: node.course.streamed,
        input_tokens: node.usage.input_tokens,
        output_tokens: node.usage.output_tokens,
        cost: node.usage.cost,
        steps,
        folded,
    }
}

fn gist(node: &Node) -> Option<String> {
    let value = node.particulars.value.as_ref();
    if let Some((tool, args)) = &node.particulars.call {
        let about = call::about(tool, args);
        return Some(value.map_or(about.clone(), |value| format!("{about} → {}", call::gist(value)).trim().into()));
    }
    let said = call::start_of(value?.get("text")?.as_str()?);
    match node.course.kind.as_deref()? {
        "agent" => Some(said),
        "llm" => {
            let calls = sprag_models::turn::message(value?).ok()?.calls().count() as u64;
            Some(if calls == 0 { said } else { format!("{said} ({})", text::count(calls, "call")).trim().into() })
        }
        _ => None,
    }
}
