//! Makes a test case of a real run: what its ops gave, what people answered, and how it came out.

use std::collections::HashSet;

use sprag_core::journal::{Body, Decision, Event, Report, Status, Wait};
use sprag_core::{Address, Error, Map, Value};

#[derive(Default)]
pub struct Recording {
    inputs: Value,
    stubs: Map,
    answers: Map,
    /// The ops that have started and have no stub yet.
    started: HashSet<Address>,
    /// What ops asked for, which their stubs cover.
    children: HashSet<Address>,
    receivers: HashSet<Address>,
}

fn failure(error: &Error) -> Value {
    let fields = [("error", error.code.as_str().into()), ("message", error.message.as_str().into())];
    Value::object(fields.into_iter().chain(error.value.as_deref().map(|value| ("value", value.clone()))))
}

impl Recording {
    pub fn note(&mut self, Event { step, body, .. }: Event) {
        let text = step.as_str();
        if text.match_indices('/').map(|(at, _)| &text[..at]).chain([text]).any(|it| self.children.contains(it)) {
            return;
        }
        match body {
            Body::RunCreated(creation) => self.inputs = creation.inputs,
            Body::ChildStarted { parent, .. } if self.started.contains(&parent) => drop(self.children.insert(step)),
            Body::StepStarted { .. } => drop(self.started.insert(step)),
            Body::StepReused { value, .. } => drop(self.stubs.insert(text, value)),
            Body::StepReturned { value }
            | Body::StepCompleted { value, .. }
            | Body::WaitDecided { decision: Decision::Completed { value }, .. } => self.end(&step, value),
            Body::StepFailed { error } | Body::HandlerStarted { error, .. } => self.end(&step, failure(&error)),
            Body::WaitOpened(wait) if matches!(*wait, Wait::Message { .. }) => {
                self.answers.insert(text, Vec::new());
                self.receivers.insert(step);
            }
            Body::Item { value, .. } if self.receivers.contains(&step) => {
                if let Some(Value::List(mut messages)) = self.answers.insert(text, Value::Null) {
                    std::sync::Arc::make_mut(&mut messages).push(value);
                    self.answers.insert(text, Value::List(messages));
                }
            }
            Body::WaitDecided { decision, by } if !self.started.contains(&step) => match decision {
                Decision::Answered { value } => drop(self.answers.insert(text, value)),
                Decision::Approved => drop(self.answers.insert(text, true)),
                Decision::Denied { .. } => drop(self.answers.insert(text, false)),
                Decision::Over if by == "timeout" => {
                    self.stubs.insert(text, Value::object([("error", "timeout".into())]));
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn end(&mut self, step: &Address, stub: Value) {
        if self.started.remove(step) {
            self.stubs.insert(step.as_str(), stub);
        }
    }

    /// The case, as an element of a YAML list.
    pub fn case(self, name: &str, report: &Report) -> String {
        let mut expect: Map = [("status", report.status.as_str().into())].into_iter().collect();
        match (&report.outputs, &report.error) {
            (Some(outputs), _) => drop(expect.insert("outputs", outputs.clone())),
            (_, Some(Error { code, step, .. })) => {
                let step = step.as_ref().map(Address::as_str).into();
                expect.insert("error", Value::object([("code", code.as_str().into()), ("step", step)]));
            }
            _ if report.status == Status::Waiting => {
                let ids = report.pending.iter().map(|entry| Value::object([("id", entry.id.as_str().into())]));
                expect.insert("pending", Value::from_iter(ids));
            }
            _ => {}
        }
        let inputs = self.inputs.as_object().cloned().unwrap_or_else(Map::new);
        let mut text = format!("- name: {}\n", json(&name.into()));
        for (key, map) in [("inputs", inputs), ("stubs", self.stubs), ("answers", self.answers), ("expect", expect)] {
            text.extend((!map.is_empty()).then(|| format!("  {key}:\n")));
            text.extend(map.iter().map(|(key, value)| format!("    {}: {}\n", plain_key(key), json(value))));
        }
        text
    }
}

fn plain_key(key: &str) -> String {
    let is_plain = key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "_/".contains(c))
        && !["true", "false", "null"].contains(&key);
    if is_plain { key.to_owned() } else { json(&key.into()) }
}

/// JSON is YAML, once the characters that YAML does not take as they are have been escaped.
fn json(value: &Value) -> String {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    value.to_string().chars().map(escape).collect()
}
