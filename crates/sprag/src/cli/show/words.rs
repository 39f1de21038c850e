//! The tree of steps as a person reads it.

use std::collections::BTreeMap;
use std::path::Path;

use sprag_core::journal::{Decided, Decision, Source, StepStatus};
use sprag_core::redact::redact;
use sprag_core::value::shorten;
use sprag_core::{Address, Value};

use super::outline::Step;
use crate::cli::{report, text};

/// How many characters of a value stand on its step's line.
const VALUE: usize = 60;

fn word(status: StepStatus) -> String {
    format!("{status:?}").to_lowercase()
}

/// "3 completed, 1 failed".
fn counts(counts: &BTreeMap<StepStatus, u64>) -> String {
    counts.iter().map(|(state, count)| format!("{count} {}", word(*state))).collect::<Vec<_>>().join(", ")
}

/// Each row of the table, with the lines that go under it.
type Rows = Vec<(Vec<String>, Vec<String>)>;

/// A line for each step. The root, which is the run, gets none.
pub fn tree(top: &Step, workspace: &Path) -> Vec<String> {
    let mut rows = vec![(["STEP", "KIND", "STATUS", "TOOK", "VALUE"].map(String::from).to_vec(), Vec::new())];
    if top.id.is_root() {
        inside(top, &top.id, ("", workspace), &mut rows)
    } else {
        add(top, top.id.as_str(), ("", workspace), &mut rows)
    }
    if let [(_, under)] = rows.as_slice()
        && under.is_empty()
    {
        return vec!["No step is on record.".into()];
    }
    let (cells, under): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    text::table(&cells).into_iter().zip(under).flat_map(|(line, under)| [line].into_iter().chain(under)).collect()
}

/// A part of an address that is no step gets no line, so an agent's parts are named from it: `turn[0]/call[1]`.
fn inside(step: &Step, from: &Address, at @ (indent, _): (&str, &Path), rows: &mut Rows) {
    for inner in &step.steps {
        match inner.status {
            None => inside(inner, from, at, rows),
            Some(_) => add(inner, inner.id.as_str()[from.as_str().len()..].trim_start_matches('/'), at, rows),
        }
    }
    if let Some((_, under)) = rows.last_mut().filter(|_| !step.folded.is_empty()) {
        under.push(format!("{indent}… not shown without --all: {}", counts(&step.folded)));
    }
}

fn add(step: &Step, name: &str, (indent, workspace): (&str, &Path), rows: &mut Rows) {
    let took = step.started_at.zip(step.ended_at).map(|(start, end)| text::duration(end.since(start)));
    let preview = step.value_preview.as_deref().map(|preview| shorten(preview, VALUE));
    let gist = step.gist.as_deref().filter(|gist| !gist.is_empty()).map(|gist| shorten(gist, VALUE));
    let cells = [
        Some(format!("{indent}{}", text::one_line(name))),
        step.tool.as_deref().or(step.kind.as_deref()).map(text::one_line),
        step.status.map(word),
        took,
        gist.or_else(|| step.value.as_ref().map(|value| text::value(value, VALUE))).or(preview),
    ];
    let margin = format!("{indent}    ");
    let under =
        remarks(step, workspace).into_iter().map(|remark| format!("{margin}{}", text::indent(&remark, &margin)));
    rows.push((cells.map(|cell| cell.unwrap_or("-".into())).to_vec(), under.collect()));
    inside(step, &step.id, (&format!("{indent}  "), workspace), rows);
}

fn remarks(step: &Step, workspace: &Path) -> Vec<String> {
    let reused = step.reused.map(|source| match source {
        Source::Cache => "from the cache",
        Source::Rerun => "reused from an earlier run",
        Source::Given => "given with --set",
    });
    let is_model = step.kind.as_deref() == Some("llm");
    let facts = [
        reused.map(String::from),
        (step.attempts > 1).then(|| format!("{} attempts", step.attempts)),
        (step.streamed > 0 && !is_model).then(|| format!("streamed {}", text::count(step.streamed, "item"))),
        text::usage(&step.usage()).filter(|_| step.id.is_top_level() || step.steps.is_empty() || step.tool.is_some()),
        step.stopped_by.as_ref().map(|by| format!("stopped by {}", text::one_line(by))),
    ];
    let facts: Vec<String> = facts.into_iter().flatten().chain(step.decisions.iter().map(decision)).collect();
    // A failure that travels up is told where it began.
    let is_passed_on =
        |from: &Address| step.status == Some(StepStatus::Failed) && step.steps.iter().any(|it| from.is_within(&it.id));
    let error = step.error.as_ref().filter(|error| !error.step.as_ref().is_some_and(is_passed_on)).map(|error| {
        let word = if step.status == Some(StepStatus::Failed) { "error" } else { "after" };
        format!("{word} {}: {}", text::one_line(error.code.as_str()), shorten(&text::shown(&error.message), 400))
    });
    let facts = (!facts.is_empty()).then(|| facts.join("; "));
    facts.into_iter().chain(error).chain(step.wait.as_ref().map(|wait| report::wait(wait, Some(workspace)))).collect()
}

fn decision(Decided { decision, by, time }: &Decided) -> String {
    let (what, why) = match decision {
        Decision::Answered { .. } => ("answered", None),
        Decision::Approved => ("approved", None),
        Decision::Denied { reason } => ("denied", reason.as_deref()),
        Decision::Completed { .. } => ("resolved as completed", None),
        Decision::Absent => ("resolved as absent", None),
        Decision::Unknown => ("left uncertain", None),
        Decision::Released => ("released", None),
        Decision::Delivered(_) => ("delivered", None),
        Decision::Expired => ("ended", Some("it ran out")),
        Decision::Over => ("ended", None),
    };
    let why = why.map_or(String::new(), |why| format!(" ({})", text::one_line(&text::shown(why))));
    format!("{what} by {} at {}{why}", text::one_line(by), text::time(*time))
}

/// The arguments and the value of one step, whole.
pub fn details(step: &Step) -> Vec<String> {
    let part =
        |name: &str, value: &Value| format!("\n{name}:\n  {}", text::indent(&text::pretty(&redact(value)), "  "));
    let left = step.error.as_ref().and_then(|error| error.value.as_deref());
    // The value of a folded list is as long as the list.
    let value = step.value.as_ref().filter(|_| step.folded.is_empty());
    let parts = [("Arguments", step.args.as_ref()), ("Value", value), ("Value when it failed", left)];
    parts.into_iter().filter_map(|(name, value)| Some(part(name, value?))).collect()
}
