//! The writes inside one call that a model chose. A model that is not told of them makes them again.

use std::collections::BTreeMap;

use super::{Body, Decision};
use crate::redact::redact;
use crate::value::shorten;
use crate::{Address, Code, Effect, Error, Value};

const MOST_LISTED: usize = 50;
const LONGEST_ARGUMENTS: usize = 200;
const OUTPUT_IS_LOST: &str = "This call was interrupted. It has been checked that it took effect. Its output is lost.";

/// It follows from the events of the call's steps alone, so a later run can work it out from the journal.
#[derive(Debug, Default)]
pub struct Writes {
    steps: BTreeMap<Address, Write>,
    /// The tool and the arguments of each call among those steps.
    calls: BTreeMap<Address, String>,
    started: usize,
}

#[derive(Debug)]
struct Write {
    order: usize,
    fate: Fate,
    /// What holds again if the last start turns out to have done nothing.
    before: Option<Fate>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Running,
    Unknown,
    Failed,
    Done,
    /// It was uncertain, and a person or `verify` found that it had happened.
    Confirmed,
}

impl Fate {
    fn is_in_doubt(self) -> bool {
        matches!(self, Self::Running | Self::Unknown)
    }
}

impl Writes {
    /// Takes in an event of the call, or of a step inside it.
    pub fn note(&mut self, step: &Address, body: &Body) {
        let fate = match body {
            Body::CallAdmitted { tool, args } => return self.name(step, tool, args),
            Body::StepStarted { op, args, effect, .. } if *effect != Effect::Read => {
                return self.start(step, op, args, Fate::Running);
            }
            Body::OpInterrupted { started: false } | Body::WaitDecided { decision: Decision::Absent, .. } => {
                match self.steps.get_mut(step) {
                    Some(Write { fate, before: Some(before), .. }) if !before.is_in_doubt() => *fate = *before,
                    Some(Write { fate, before: Some(_), .. }) if matches!(body, Body::OpInterrupted { .. }) => {
                        *fate = Fate::Unknown;
                    }
                    _ => drop(self.steps.remove(step)),
                }
                return;
            }
            Body::WaitDecided { decision: Decision::Completed { .. }, .. } => {
                return self.steps.get_mut(step).into_iter().for_each(|write| write.fate = Fate::Confirmed);
            }
            Body::OpInterrupted { started: true } | Body::WaitDecided { decision: Decision::Unknown, .. } => {
                Fate::Unknown
            }
            Body::StepReturned { .. } | Body::StepCompleted { .. } => Fate::Done,
            Body::StepFailed { .. }
            | Body::StepCancelled { error: Some(_) }
            | Body::RetryScheduled { .. }
            | Body::HandlerStarted { .. } => Fate::Failed,
            _ => return,
        };
        if let Some(write) = self.steps.get_mut(step).filter(|write| write.fate == Fate::Running) {
            write.fate = fate;
        }
    }

    /// Takes in a write whose value comes from an earlier run.
    pub(crate) fn note_reused(&mut self, step: &Address, op: &str, args: &Value) {
        self.start(step, op, args, Fate::Done);
    }

    fn start(&mut self, step: &Address, op: &str, args: &Value, fate: Fate) {
        // The arguments of a tool's own steps are its author's, and not for the model.
        if step.split_item().is_some_and(|(owner, _)| owner.ends_with("]/call")) {
            self.name(step, op, args);
        }
        let before = self.steps.get(step).map(|write| write.fate);
        self.started += 1;
        self.steps.insert(step.clone(), Write { order: self.started, fate, before });
    }

    fn name(&mut self, step: &Address, tool: &str, args: &Value) {
        let name = || format!("`{tool}` {}", shorten(&redact(args).to_string(), LONGEST_ARGUMENTS));
        self.calls.entry(step.clone()).or_insert_with(name);
    }

    /// Whether nothing can have been changed.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The outcome of `call` as its model must hear it. A doubt outranks both a value and any other error.
    pub fn amend(&self, call: &Address, outcome: Result<Value, Error>) -> Result<Value, Error> {
        let has = |is: fn(Fate) -> bool| self.steps.values().any(|write| is(write.fate));
        let (is_in_doubt, list) = (has(Fate::is_in_doubt), self.list(call));
        let error = match outcome {
            Ok(value) if is_in_doubt => {
                let message = "it gave the result below, but a write in it may or may not have taken effect";
                Error::new(Code::OutcomeUnknown, message).value(value).at(call)
            }
            Ok(Value::Null) if has(|fate| fate == Fate::Confirmed) => return Ok(OUTPUT_IS_LOST.into()),
            Ok(value) => return Ok(value),
            Err(error) if is_in_doubt && error.code != Code::OutcomeUnknown => {
                let message = format!("it may or may not have taken effect: {}", error.message);
                Error { code: Code::OutcomeUnknown, message, ..error }
            }
            Err(error) => error,
        };
        Err(Error { message: error.message + &list, ..error })
    }

    /// Lines to put after a message. There are none if the call is its only write and did not finish.
    pub fn list(&self, call: &Address) -> String {
        let is_news = |step: &Address, fate| step != call || matches!(fate, Fate::Done | Fate::Confirmed);
        let mut writes: Vec<_> = self.steps.iter().filter(|(step, write)| is_news(step, write.fate)).collect();
        if writes.is_empty() {
            return String::new();
        }
        writes.sort_by_key(|(_, write)| (!write.fate.is_in_doubt(), write.order));
        let mut list = "\nNothing was undone. The writes that it had started:".to_owned();
        for (step, write) in writes.iter().take(MOST_LISTED) {
            let fate = match write.fate {
                Fate::Running | Fate::Unknown => "may or may not have taken effect",
                Fate::Failed => "failed, and may have done part of its work",
                Fate::Done | Fate::Confirmed => "done",
            };
            list += &format!("\n- {}: {fate}", self.describe(call, step));
        }
        if writes.len() > MOST_LISTED {
            list += &format!("\n- and {} more", writes.len() - MOST_LISTED);
        }
        list
    }

    fn describe(&self, call: &Address, step: &Address) -> String {
        let text = step.as_str();
        let mut around = std::iter::once(text.len()).chain(text.rmatch_indices('/').map(|(at, _)| at));
        let named = around.find_map(|end| Some((end, self.calls.get(&Address::from(&text[..end]))?)));
        let inside = |end: usize| text[end..].trim_start_matches('/');
        match named {
            Some((end, name)) if end == text.len() => name.clone(),
            Some((end, name)) if end > call.as_str().len() => format!("the step `{}` of {name}", inside(end)),
            _ => format!("its step `{}`", inside(call.as_str().len())),
        }
    }
}
