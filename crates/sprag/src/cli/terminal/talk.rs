//! Folds the events of one turn of a chat into its transcript: what the agents say, and the calls between.

use std::collections::BTreeMap;

use console::Style;
use sprag_core::journal::{Body, ChildRequest, Event, Wait};
use sprag_core::value::shorten;
use sprag_core::{Address, Time, Value};

use super::calls::Calls;
use super::steps::{Steps, spinner};
use crate::cli::print::paint;
use crate::cli::{report, text};

/// How many bytes of the end of an unfinished line are drawn.
const TAIL: usize = 8192;

#[derive(Default)]
pub struct Talk {
    /// Whether text is shown as it comes. Otherwise only what leads up to a call is, when it is whole.
    streams: bool,
    /// The last event that was taken. A turn that is resumed shows nothing twice.
    seen: u64,
    began: Option<Time>,
    speeches: BTreeMap<Address, Speech>,
    last_speaker: Option<Address>,
    lines: Vec<String>,
    /// The latest reply of an agent that the user talks to.
    pub answer: Option<String>,
    /// Whether a model has replied in full. Until then the thread does not hold the message.
    pub has_reply: bool,
    /// Whether any agent has started.
    pub has_agent: bool,
    /// Whether any agent had a conversation that the next turn goes on with.
    pub remembers: bool,
}

/// The text of one model call.
#[derive(Default)]
struct Speech {
    agent: Address,
    is_summary: bool,
    text: String,
    /// How many bytes of it are in the transcript.
    told: usize,
    is_in_code: bool,
}

/// The user talks to the agents that are neither an item nor a call.
fn is_addressed(agent: &Address) -> bool {
    !agent.as_str().contains('[')
}

impl Talk {
    pub fn new(streams: bool) -> Self {
        Self { streams, ..Self::default() }
    }

    /// Returns the lines that the event adds. `call` is those of a call that it ends.
    pub fn apply(&mut self, event: &Event, call: Option<String>, width: usize) -> Vec<String> {
        if event.seq > self.seen {
            self.seen = event.seq;
            self.lines.extend(call);
            self.take(event, width);
        }
        std::mem::take(&mut self.lines)
    }

    fn take(&mut self, event: &Event, width: usize) {
        let step = &event.step;
        match &event.body {
            Body::RunStarted | Body::RunResumed => self.began = Some(event.time),
            Body::StepStarted { op, args, .. } if &**op == "agent" => {
                self.has_agent = true;
                self.remembers |= match args.get("thread") {
                    None | Some(Value::Null) => is_addressed(step),
                    Some(thread) => *thread != Value::Bool(false),
                };
            }
            Body::ChildStarted { parent, request: ChildRequest::Own { op, yields, .. }, .. }
                if &**op == "llm" && is_addressed(parent) =>
            {
                self.speeches
                    .insert(step.clone(), Speech { agent: parent.clone(), is_summary: !yields, ..Speech::default() });
            }
            Body::Item { value, .. } if let Some((speech, piece)) = self.speeches.get_mut(step).zip(value.as_str()) => {
                speech.text.push_str(piece);
                if let Some(end) = piece.rfind('\n').filter(|_| self.streams) {
                    let end = speech.text.len() - piece.len() + end + 1;
                    self.tell(step, end, width);
                }
            }
            Body::StreamReset { .. } => self.start_over(step),
            Body::OpDeferred { reason: error, .. } | Body::RetryScheduled { error, .. } => {
                let why = shorten(&text::one_line(&text::shown(&error.message)), 200);
                self.lines.push(format!("{} will try again: {why}", paint(Style::new().yellow(), "↻")));
            }
            Body::StepCompleted { value, .. } => self.complete(step, value, width),
            Body::StepFailed { .. } | Body::StepCancelled { .. } if let Some(speech) = self.speeches.get(step) => {
                if self.streams {
                    self.tell(step, speech.text.len(), width);
                }
                self.speeches.remove(step);
            }
            Body::Emit { channel, value } => {
                self.lines.push(format!("» {}  {}", text::one_line(channel), text::value(value, 200)));
            }
            _ => {}
        }
    }

    /// The reply's own text counts, whatever was streamed.
    fn complete(&mut self, step: &Address, value: &Value, width: usize) {
        let Some(speech) = self.speeches.get(step) else { return };
        let whole = value.get("text").and_then(Value::as_str).unwrap_or("");
        let has_calls = sprag_models::turn::message(value).is_ok_and(|reply| reply.calls().next().is_some());
        self.has_reply |= !speech.is_summary;
        if speech.is_summary {
            self.lines.push(paint(Style::new().dim(), "(earlier turns were summarised to make room)"));
        } else if self.streams || has_calls {
            let told = squeezed_prefix(whole, &speech.text[..speech.told]);
            if told.is_none() {
                self.start_over(step);
            }
            self.speeches
                .get_mut(step)
                .into_iter()
                .for_each(|it| (it.text, it.told) = (whole.into(), told.unwrap_or(0)));
            self.tell(step, whole.len(), width);
        }
        if self.speeches.remove(step).is_some_and(|speech| !speech.is_summary && !has_calls) {
            self.answer = Some(whole.to_owned());
        }
    }

    fn start_over(&mut self, step: &Address) {
        let Some(speech) = self.speeches.get_mut(step) else { return };
        if speech.told > 0 {
            self.lines.push(paint(Style::new().yellow(), "↻ the text above is void: the reply starts again"));
        }
        (speech.text, speech.told, speech.is_in_code) = (String::new(), 0, false);
    }

    /// Adds a speech's text up to the byte `end`. Code is left to the terminal to break, so that it can be copied.
    fn tell(&mut self, step: &Address, end: usize, width: usize) {
        let Some(speech) = self.speeches.get_mut(step).filter(|speech| !speech.is_summary) else { return };
        if speech.text[..end].trim().is_empty() {
            return;
        }
        if self.last_speaker.replace(speech.agent.clone()).is_some_and(|last| last != speech.agent) {
            self.lines.push(paint(Style::new().bold(), &format!("{}:", speech.agent)));
        }
        for line in speech.text[std::mem::replace(&mut speech.told, end)..end].lines() {
            let line = text::shown(&line.replace('\t', "    "));
            speech.is_in_code ^= line.trim_start().starts_with("```");
            match speech.is_in_code || line.is_empty() || !self.streams {
                true => self.lines.push(line),
                false => self.lines.extend(text::wrap(&line, width)),
            }
        }
    }

    /// The lines that are still being written, and under them what is going on.
    pub fn live(&self, steps: &Steps, now: Time, (height, width): (usize, usize), is_stopping: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for speech in self.speeches.values().filter(|speech| self.streams && !speech.is_summary) {
            let from = speech.text.floor_char_boundary(speech.text.len().saturating_sub(TAIL)).max(speech.told);
            lines.extend(text::wrap(&text::shown(&speech.text[from..].replace('\t', "    ")), width));
        }
        let mut calls: Vec<_> = steps.calls.open().filter_map(|(step, call)| Some((step, call, call.since?))).collect();
        calls.sort_by_key(|(_, call, _)| call.seq);
        let seconds = |since: Time| paint(Style::new().dim(), &format!("{}s", now.since(since).as_secs()));
        lines.extend(calls.iter().map(|(step, call, since)| {
            format!("{}{} {}  {}", "  ".repeat(Calls::depth(step)), spinner(now), call.label, seconds(*since))
        }));
        let waits =
            steps.summary.waits.values().filter(|(_, wait)| matches!(wait, Wait::Timer { .. } | Wait::Thread { .. }));
        lines.extend(waits.map(|(_, wait)| format!("… {}", text::one_line(&report::wait(wait, None)))));
        if calls.is_empty() && !is_stopping {
            let hint = paint(Style::new().dim(), "Ctrl-C stops this turn");
            lines.push(format!("{} {}  {hint}", spinner(now), seconds(self.began.unwrap_or(now))));
        }
        lines.split_off(lines.len().saturating_sub(height))
    }
}

/// Where the rest of `whole` begins, if its whole lines start with `start` apart from white space.
fn squeezed_prefix(whole: &str, start: &str) -> Option<usize> {
    if whole.starts_with(start) {
        return Some(start.len());
    }
    let mut rest = whole;
    for c in start.chars().filter(|c| !c.is_whitespace()) {
        rest = rest.trim_start().strip_prefix(c)?;
    }
    Some(whole.len() - rest.strip_prefix('\n').unwrap_or(rest).len())
}
