//! Folds a journal into the tree of its steps. Of a long list it keeps a few items, and only the state of the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use sprag_core::journal::{Body, ChildRequest, Decision, Event, Source, Wait};
use sprag_core::{Address, Error, Time, Totals, Value};

/// A list of up to this many items is shown whole. Of a longer one, this many that did not complete are shown.
pub const FEW: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Completed,
    Failed,
    Uncertain,
    Waiting,
    #[default]
    Running,
    /// It has begun, and no process drives its run.
    Unfinished,
    Cancelled,
    Dropped,
    Skipped,
}

#[derive(Clone, Debug, Serialize)]
pub struct Decided {
    #[serde(flatten)]
    pub decision: Decision,
    pub by: String,
    pub time: Time,
}

#[derive(Default)]
pub struct Node {
    /// The number of its first event, or of the first inside it.
    pub seq: u64,
    /// `None` for a part of an address that is no step, such as the `turn` of `turn[0]`.
    pub state: Option<State>,
    pub kind: Option<Arc<str>>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// How often its op was started. One with children starts again at each resume, which does not count.
    pub attempts: u32,
    /// Its next start only asks how a provider's batch stands.
    is_pending: bool,
    /// The number of the attempt that was last started.
    attempt: u32,
    pub args: Option<Value>,
    /// The tool that a model chose, with its arguments.
    pub call: Option<(Arc<str>, Value)>,
    pub value: Option<Value>,
    /// Why it failed, or the last failure that it got over.
    pub error: Option<Error>,
    pub wait: Option<Wait>,
    pub decisions: Vec<Decided>,
    pub stopped_by: Option<String>,
    pub reused: Option<Source>,
    pub streamed: u64,
    /// Its own and that of all inside it.
    pub usage: Totals,
    pub steps: BTreeMap<Box<str>, Node>,
    pub items: BTreeMap<u64, Node>,
    /// The items that were let go.
    pub folded: BTreeMap<u64, State>,
    /// The highest item that has ended and is kept only for being that.
    last: Option<u64>,
    kept_faults: usize,
}

enum Part<'a> {
    Step(&'a str),
    Item(u64),
}

/// The first part of the rest of an address, and what follows it.
fn split(path: &str) -> Option<(Part<'_>, &str)> {
    let item = path.strip_prefix('[').and_then(|tail| tail.split_once(']'));
    if let Some((index, rest)) = item.and_then(|(index, rest)| Some((index.parse().ok()?, rest))) {
        return Some((Part::Item(index), rest));
    }
    let path = path.strip_prefix('/').unwrap_or(path);
    let end = path.char_indices().skip(1).find(|(_, c)| matches!(c, '/' | '[')).map_or(path.len(), |(at, _)| at);
    (end > 0).then(|| (Part::Step(&path[..end]), &path[end..]))
}

impl Node {
    /// Takes in an event of the step at `path` below this one. With `folds`, long lists stay small.
    pub fn add(&mut self, path: &str, event: &Event, folds: bool) {
        if self.seq == 0 {
            self.seq = event.seq;
        }
        if let Body::ModelUsed { usage } = &event.body {
            self.usage.add_usage(usage);
        }
        match split(path) {
            None => self.apply(event),
            Some((Part::Step(name), rest)) => self.steps.entry(name.into()).or_default().add(rest, event, folds),
            Some((Part::Item(index), rest)) => {
                self.folded.remove(&index);
                let item = self.items.entry(index).or_default();
                item.add(rest, event, folds);
                if folds && rest.is_empty() && item.ended.is_some() && index >= FEW as u64 {
                    self.fold(index);
                }
            }
        }
    }

    fn fold(&mut self, index: u64) {
        if self.items[&index].state != Some(State::Completed) && self.kept_faults < FEW {
            self.kept_faults += 1;
            return;
        }
        let spare = self.last.filter(|last| *last != index).map(|last| last.min(index));
        self.last = self.last.max(Some(index));
        if let Some((index, item)) = spare.and_then(|index| self.items.remove_entry(&index)) {
            self.folded.extend(item.state.map(|state| (index, state)));
        }
    }

    fn apply(&mut self, event: &Event) {
        match &event.body {
            Body::StepStarted { op, args, attempt, .. } => {
                let is_poll = std::mem::take(&mut self.is_pending);
                let is_same_attempt = std::mem::replace(&mut self.attempt, *attempt) == *attempt;
                self.attempts += u32::from(!is_same_attempt || self.steps.is_empty() && !is_poll);
                self.begin(event, Some(op), Some(args));
            }
            Body::OpPending { .. } => self.is_pending = true,
            Body::CallAdmitted { tool, args } => self.begin(event, Some(tool), Some(args)),
            Body::BlockStarted(opening) => self.begin(event, Some(&opening.kind), None),
            Body::ChildStarted { request: ChildRequest::Tool { tool, args, .. }, .. } => {
                self.call = Some((tool.clone(), args.clone()));
                self.begin(event, Some(tool), Some(args));
            }
            Body::ItemStarted { .. } | Body::ChildStarted { .. } | Body::VerifyStarted => self.begin(event, None, None),
            Body::WaitOpened(wait) => {
                let kind = match **wait {
                    Wait::Question { .. } => Some("ask"),
                    Wait::Timer { .. } => Some("sleep"),
                    Wait::Message { .. } => Some("receive"),
                    _ => None,
                };
                self.begin(event, kind.filter(|_| self.kind.is_none()).map(Arc::from).as_ref(), None);
            }
            Body::WaitDecided { decision: Decision::Over, .. } => {}
            Body::WaitDecided { decision, by } => {
                self.decisions.push(Decided { decision: decision.clone(), by: by.clone(), time: event.time });
            }
            Body::StopRequested { by, .. } => self.stopped_by = by.clone().or(self.stopped_by.take()),
            Body::RetryScheduled { error, .. } | Body::HandlerStarted { error, .. } => {
                self.begin(event, None, None);
                self.error = Some(error.clone());
            }
            Body::StepReused { source, op, args, .. } => {
                self.reused = Some(*source);
                self.begin(event, Some(op), Some(args));
            }
            Body::Item { .. } => self.streamed += 1,
            Body::StreamReset { kept } => self.streamed = *kept,
            Body::StepCompleted { value, .. } => {
                self.value = Some(value.clone());
                self.end(event, State::Completed, None);
            }
            Body::StepFailed { error } => self.end(event, State::Failed, Some(error)),
            Body::StepCancelled { error } => self.end(event, State::Cancelled, error.as_ref()),
            Body::StepSkipped => self.end(event, State::Skipped, None),
            Body::ItemDropped | Body::StepDropped | Body::IntentDropped { fails: false, .. } => {
                self.end(event, State::Dropped, None)
            }
            _ => {}
        }
    }

    fn begin(&mut self, event: &Event, kind: Option<&Arc<str>>, args: Option<&Value>) {
        (self.state, self.started, self.ended) = (Some(State::Running), self.started.or(Some(event.time)), None);
        self.kind = kind.cloned().or(self.kind.take());
        self.args = args.cloned().or(self.args.take());
    }

    fn end(&mut self, event: &Event, state: State, error: Option<&Error>) {
        (self.state, self.ended) = (Some(state), Some(event.time));
        self.error = error.cloned().or(self.error.take());
    }

    /// Marks the step at `path` as one that the report lists as pending.
    pub fn hold(&mut self, path: &str, wait: &Wait) {
        let inner = match split(path) {
            None => {
                self.state = Some(if wait.kind() == "uncertain" { State::Uncertain } else { State::Waiting });
                self.wait = Some(wait.clone());
                return;
            }
            Some((Part::Step(name), rest)) => self.steps.get_mut(name).map(|node| (node, rest)),
            Some((Part::Item(index), rest)) => self.items.get_mut(&index).map(|node| (node, rest)),
        };
        inner.into_iter().for_each(|(node, rest)| node.hold(rest, wait));
    }

    /// Nothing runs in a run that no process drives: a step waits if one inside it does, and is otherwise unfinished.
    pub fn stand_still(&mut self) -> bool {
        let inside = self.steps.values_mut().chain(self.items.values_mut());
        let waits = inside.map(Node::stand_still).filter(|waits| *waits).count() > 0 || self.wait.is_some();
        if self.state == Some(State::Running) {
            self.state = Some(if waits { State::Waiting } else { State::Unfinished });
        }
        waits
    }
}

/// The rest of `step`'s address, if it lies within `top`.
pub fn below<'a>(step: &'a Address, top: &Address) -> Option<&'a str> {
    step.is_within(top).then(|| &step.as_str()[top.as_str().len()..])
}
