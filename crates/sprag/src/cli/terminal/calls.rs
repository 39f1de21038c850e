//! The tool calls of a run's agents: a name for each that is open, and a few lines for each that ends.

use std::collections::HashMap;
use std::sync::Arc;

use console::Style;
use sprag_core::journal::{Body, ChildRequest, Event, Wait};
use sprag_core::value::shorten;
use sprag_core::{Address, Error, Time, Value};

use crate::cli::call::{self, Whole};
use crate::cli::print::paint;
use crate::cli::text;

/// How many of the last lines of a command's output are shown.
const OUTPUT: usize = 5;
/// How many rows are shown of an edit that nobody was asked about.
const EDIT: usize = 20;

#[derive(Default)]
pub struct Calls(HashMap<Address, Call>);

pub struct Call {
    /// `None` if the model's request could not be made into a call.
    tool: Option<(Arc<str>, Value)>,
    agent: Address,
    pub label: String,
    pub seq: u64,
    /// When it began to run.
    pub since: Option<Time>,
    is_asked: bool,
}

impl Calls {
    pub fn get(&self, step: &Address) -> Option<&Call> {
        self.0.get(step)
    }

    pub fn open(&self) -> impl Iterator<Item = (&Address, &Call)> {
        self.0.iter()
    }

    /// How many calls `step` lies inside.
    pub fn depth(step: &Address) -> usize {
        step.as_str().matches("]/call[").count().saturating_sub(1)
    }

    /// Who makes the call at `step`: a sub-agent goes by the name of its tool.
    pub fn caller(&self, step: &Address) -> Option<String> {
        let agent = &self.get(step)?.agent;
        let tool = self.get(agent).and_then(|call| call.tool.as_ref());
        Some(tool.map_or_else(|| agent.to_string(), |(tool, _)| tool.to_string()))
    }

    /// Returns the lines for a call that has ended. They fit in `width` columns.
    pub fn apply(&mut self, event: &Event, width: usize) -> Option<String> {
        let step = &event.step;
        let outcome = match &event.body {
            Body::ChildStarted { parent, request, .. } => return self.begin(event, parent, request),
            Body::WaitOpened(wait) if matches!(**wait, Wait::Approval { .. }) => {
                self.0.get_mut(step)?.is_asked = true;
                return None;
            }
            Body::StepStarted { .. } | Body::CallAdmitted { .. } => {
                self.0.get_mut(step)?.since.get_or_insert(event.time);
                return None;
            }
            Body::StepCompleted { value, .. } => Ok(Ok(value)),
            Body::StepFailed { error } | Body::StepCancelled { error: Some(error) } => Ok(Err(error)),
            Body::StepCancelled { .. } => Err("stopped"),
            Body::StepSkipped => Err("skipped"),
            Body::StepDropped | Body::IntentDropped { fails: false, .. } => {
                Err("not run: the limit on writes is spent")
            }
            _ => return None,
        };
        let (call, indent) = (self.0.remove(step)?, "  ".repeat(Self::depth(step)));
        let took = call.since.map(|since| event.time.since(since)).filter(|took| took.as_secs() > 0);
        let took = took.map_or(String::new(), |took| format!("  {}", text::duration(took)));
        let (mark, words) = match outcome {
            Ok(Ok(value)) => (paint(Style::new().green(), "✓"), call::gist(value)),
            Ok(Err(error)) => (paint(Style::new().red(), "✗"), reason(error)),
            Err("stopped") if call.since.is_none() => (paint(Style::new().dim(), "-"), "not run".into()),
            Err(how) => (paint(Style::new().dim(), "-"), how.into()),
        };
        let (words, room) = (words + &took, width.saturating_sub(indent.len() + 2).max(20));
        let dim = |words: &str| paint(Style::new().dim(), words);
        let mut lines = vec![format!("{indent}{mark} {}", console::truncate_str(&call.label, room, "…"))];
        match console::measure_text_width(&call.label) + 2 + console::measure_text_width(&words) <= room {
            true => lines[0] += &format!("  {}", dim(&words)),
            false => lines.extend(text::wrap(&words, room).iter().map(|line| dim(line))),
        }
        lines.extend(outcome.into_iter().flat_map(|outcome| call.more(outcome, room)));
        Some(lines.join(&format!("\n{indent}  ")))
    }

    fn begin(&mut self, event: &Event, agent: &Address, request: &ChildRequest) -> Option<String> {
        let (label, tool) = match request {
            ChildRequest::Tool { tool, args, .. } => (call::brief(tool, args), Some((tool.clone(), args.clone()))),
            ChildRequest::Refused { .. } => ("a call that cannot be made".into(), None),
            _ => return None,
        };
        let (agent, seq) = (agent.clone(), event.seq);
        let call = Call { tool, agent, label, seq, since: None, is_asked: false };
        self.0.insert(event.step.clone(), call);
        None
    }
}

impl Call {
    /// The end of a command's output, or an edit that was not shown for approval.
    fn more(&self, outcome: Result<&Value, &Error>, width: usize) -> Vec<String> {
        let Some((tool, args)) = &self.tool else { return Vec::new() };
        let value = outcome.map_or_else(|error| error.value.as_deref(), Some);
        match (&**tool, value.and_then(call::text_of)) {
            ("bash", Some(output)) if outcome.is_err() || output.trim().contains('\n') => {
                let output = text::shown(output.trim_end());
                let last: Vec<&str> = output.lines().rev().take(OUTPUT).collect();
                let fit = |line: &&str| console::truncate_str(&format!("│ {line}"), width.max(8), "…").into_owned();
                last.iter().rev().map(fit).map(|line| paint(Style::new().dim(), &line)).collect()
            }
            ("edit_file", _) if outcome.is_ok() && !self.is_asked => {
                let mut rows: Vec<_> =
                    Whole::of(tool, args, &|_| None).rows.iter().flat_map(|it| call::painted(it, width)).collect();
                let more = rows.split_off(EDIT.min(rows.len())).len();
                rows.into_iter().chain((more > 0).then(|| format!("… and {more} more lines"))).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn reason(error: &Error) -> String {
    let message = text::shown(&shorten(&error.message, 4096));
    shorten(&text::one_line(message.lines().next().unwrap_or(error.code.as_str())), 200)
}
