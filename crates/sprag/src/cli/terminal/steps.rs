//! Folds a run's events into what is going on now, and into a line for each top-level step that ends.

use std::collections::HashMap;
use std::sync::Arc;

use console::Style;
use sprag_core::journal::{Body, Event, Summary, Wait};
use sprag_core::value::shorten;
use sprag_core::{Address, Time, Totals, Value};

use super::calls::Calls;
use crate::cli::print::paint;
use crate::cli::{call, report, text};

/// How many bytes of the end of a model's text are kept.
const TAIL: usize = 4096;
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

#[derive(Default)]
pub struct Steps {
    pub summary: Summary,
    pub calls: Calls,
    open: HashMap<Address, Open>,
}

/// A step that has begun and not ended.
#[derive(Default)]
struct Open {
    kind: Arc<str>,
    is_block: bool,
    seq: u64,
    since: Time,
    attempt: u32,
    usage: Totals,
    /// For a `for_each` or a `loop`: how many items there are if that is known, and how many ended and failed.
    total: Option<usize>,
    ended: u64,
    failed: u64,
    /// How many items it has streamed, and for a model their text.
    streamed: u64,
    text: String,
    in_sentences: bool,
}

impl Steps {
    /// Returns the line that the event is worth, if any.
    pub fn apply(&mut self, event: &Event) -> Option<String> {
        self.summary.apply(event);
        let step = &event.step;
        let (green, red, dim) = (Style::new().green(), Style::new().red(), Style::new().dim());
        match &event.body {
            Body::RunResumed => self.open.retain(|id, open| open.is_block || self.summary.waits.contains_key(id)),
            Body::StepStarted { op, attempt, args, .. } => {
                let open = self.begin(event);
                (open.kind, open.attempt) = (op.clone(), *attempt);
                open.in_sentences = args.get("chunk").and_then(Value::as_str) == Some("sentence");
            }
            Body::BlockStarted(opening) => {
                let open = self.begin(event);
                (open.kind, open.is_block) = (opening.kind.clone(), true);
                open.total = opening.args.as_list().map(<[_]>::len);
            }
            Body::WaitOpened(_) if !step.is_root() => drop(self.begin(event)),
            Body::RetryScheduled { error, .. } if step.is_top_level() => {
                let why = shorten(&text::one_line(&text::shown(&error.message)), 200);
                return Some(format!("{} {step}  will try again: {why}", paint(Style::new().yellow(), "↻")));
            }
            Body::Item { value, .. } => self.open.get_mut(step)?.stream(value),
            Body::StreamReset { kept } => {
                let open = self.open.get_mut(step)?;
                (open.streamed, open.text) = (*kept, String::new());
            }
            Body::ModelUsed { usage } => {
                let top = step.as_str().split(['/', '[']).next()?;
                self.open.get_mut(top)?.usage.add_usage(usage);
            }
            Body::Emit { channel, value } => {
                return Some(format!("{} {}  {}", paint(dim, "»"), text::one_line(channel), text::value(value, 200)));
            }
            Body::StepReused { op, .. } => self.begin(event).kind = format!("{op} (reused)").into(),
            Body::StepCompleted { .. } => return self.end(event, (green, "✓"), ""),
            Body::StepFailed { error } => return self.end(event, (red, "✗"), error.code.as_str()),
            Body::StepSkipped => return self.end(event, (dim, "-"), "skipped"),
            Body::StepCancelled { .. } => return self.end(event, (dim, "-"), "cancelled"),
            Body::ItemDropped | Body::StepDropped | Body::IntentDropped { fails: false, .. } => {
                return self.end(event, (dim, "-"), "dropped");
            }
            _ => {}
        }
        None
    }

    /// Events were missed, so what seems to go on inside the top-level steps may long have ended.
    pub fn forget(&mut self) {
        self.open.retain(|step, _| step.is_top_level());
        self.calls = Calls::default();
        self.summary.intents.clear();
    }

    fn begin(&mut self, event: &Event) -> &mut Open {
        let new = || Open { seq: event.seq, since: event.time, ..Open::default() };
        self.open.entry(event.step.clone()).or_insert_with(new)
    }

    fn end(&mut self, event: &Event, (style, mark): (Style, &str), how: &str) -> Option<String> {
        let open = self.open.remove(&event.step);
        if let Some(owner) = event.step.split_item().and_then(|(owner, _)| self.open.get_mut(owner)) {
            owner.ended += 1;
            owner.failed += u64::from(matches!(event.body, Body::StepFailed { .. }));
        }
        event.step.is_top_level().then(|| {
            let facts = open.iter().flat_map(|open| open.facts(text::duration(event.time.since(open.since))));
            let facts: Vec<String> = Some(text::one_line(how)).into_iter().chain(facts).collect();
            line(&paint(style, mark), &event.step, &facts)
        })
    }

    /// The open steps, oldest first, in at most `height` lines.
    pub fn live(&self, now: Time, (height, width): (usize, usize)) -> Vec<String> {
        let is_shown = |(step, open): &(&Address, &Open)| step.is_top_level() || !open.is_block;
        let mut open: Vec<_> = self.open.iter().filter(is_shown).collect();
        open.sort_unstable_by_key(|(step, open)| (!step.is_top_level(), open.seq));
        let more = if open.len() > height { open.split_off(height - 1).len() } else { 0 };
        let top_of = |step: &Address| self.open.get(step.as_str().split(['/', '[']).next()?).map(|top| top.seq);
        open.sort_by_key(|(step, open)| (top_of(step), open.seq));
        let talking = open.iter().filter(|(_, open)| !open.text.is_empty()).count();
        let share = (height - open.len() - more.min(1)) / talking.max(1);
        let mut lines = Vec::new();
        for (step, open) in open {
            let indent = if step.is_top_level() { "" } else { "  " };
            let mut head = format!("{indent}{}", self.head(step, open, now));
            match share {
                0 if !open.text.is_empty() => {
                    let room = width.saturating_sub(console::measure_text_width(&head) + 2);
                    head = format!("{head}  {}", end_of(&text::one_line(&text::shown(&open.text)), room));
                    lines.push(head);
                }
                _ => {
                    let wrapped = text::wrap(&text::shown(&open.text), width.saturating_sub(indent.len() + 2));
                    let tail = wrapped[wrapped.len().saturating_sub(share)..].iter();
                    lines.extend([head].into_iter().chain(tail.map(|line| format!("{indent}  {line}"))));
                }
            }
        }
        lines.extend((more > 0).then(|| format!("  … and {more} more")));
        lines
    }

    fn head(&self, step: &Address, open: &Open, now: Time) -> String {
        let waiting = |what: String| line(&paint(Style::new().yellow(), "…"), step, &[what]);
        match self.summary.waits.get(step) {
            Some((_, Wait::Timer { until, reason, .. })) => {
                let verb = if reason.is_some() { "tries again in" } else { "sleeps for another" };
                waiting(format!("{verb} {}", text::duration(until.since(now))))
            }
            Some((_, wait)) => waiting(text::one_line(&report::wait_with(wait, call::brief))),
            None => {
                let mut facts = open.facts(format!("{:.1}s", now.since(open.since).as_secs_f64()));
                facts
                    .first_mut()
                    .zip(self.calls.get(step))
                    .into_iter()
                    .for_each(|(kind, it)| kind.clone_from(&it.label));
                line(&spinner(now), step, &facts)
            }
        }
    }
}

impl Open {
    fn stream(&mut self, item: &Value) {
        self.streamed += 1;
        if let Some(piece) = item.as_str().filter(|_| &*self.kind == "llm") {
            self.text.extend([piece, if self.in_sentences { " " } else { "" }]);
            // Cut at a line's end where there is one, so that the lines in view do not shift.
            if self.text.len() > 2 * TAIL {
                let at = self.text.floor_char_boundary(self.text.len() - TAIL);
                self.text.drain(..self.text[..at].rfind('\n').filter(|end| at - end < TAIL / 2).unwrap_or(at));
            }
        }
    }

    fn facts(&self, time: String) -> Vec<String> {
        let items = match self.total {
            Some(total) => Some(format!("{}/{total}", self.ended)),
            None if self.ended > 0 => Some(format!("{} done", self.ended)),
            None => (self.streamed > 0 && &*self.kind != "llm").then(|| text::count(self.streamed, "item")),
        };
        let failed = (self.failed > 0).then(|| format!("{} failed", self.failed));
        let attempt = (self.attempt > 1).then(|| format!("attempt {}", self.attempt));
        let facts = [Some(text::one_line(&self.kind)), items, failed, attempt, Some(time), text::usage(&self.usage)];
        facts.into_iter().flatten().collect()
    }
}

fn line(mark: &str, step: &Address, facts: &[String]) -> String {
    let facts: Vec<&str> = facts.iter().map(String::as_str).filter(|fact| !fact.is_empty()).collect();
    let step = text::one_line(step.as_str());
    match facts.as_slice() {
        [] => format!("{mark} {step}"),
        _ => format!("{mark} {step}  {}", paint(Style::new().dim(), &facts.join("  "))),
    }
}

pub fn spinner(now: Time) -> String {
    paint(Style::new().cyan(), SPINNER[(now.0 / 100).rem_euclid(10) as usize])
}

/// As much of the end of `text` as fits in `width` columns.
fn end_of(text: &str, width: usize) -> &str {
    let mut used = 0;
    let first = text.char_indices().rev().take_while(|(_, c)| {
        used += text::width_of(*c);
        used <= width
    });
    &text[first.last().map_or(text.len(), |(at, _)| at)..]
}
