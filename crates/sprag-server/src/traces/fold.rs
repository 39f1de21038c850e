//! Folds a run's events into spans. It holds only those that are open or may be again.

use std::collections::BTreeMap;
use std::sync::Arc;

use sprag_core::journal::{Body, ChildRequest, Creation, Event, Source, Wait};
use sprag_core::plan::Durability;
use sprag_core::{Address, Error, Time, Usage, Value};
use sprag_runtime::Engine;

use super::attributes::Trace;
use super::ids::{SpanId, TraceId, span_id};

/// Past so many, the steps of a block that is taken up again hang from the nearest span that is open.
const MAX_UNFINISHED: usize = 10_000;

/// A step, or the run itself, from its first event on.
#[derive(Default)]
pub(super) struct Open {
    pub address: Address,
    pub id: SpanId,
    pub parent: Option<SpanId>,
    pub start: Time,
    /// The op, or the kind of block.
    pub op: Option<Arc<str>>,
    pub args: Value,
    /// The tool that it is a call of, and the arguments of that call.
    pub tool: Option<(Arc<str>, Value)>,
    pub attempt: Option<u32>,
    pub reused: Option<Source>,
    /// Of its own requests, without those of the steps inside it.
    pub usage: Option<Usage>,
    /// The code of the failure that its `on_error` took.
    pub handled: Option<String>,
    /// It stands for the wait until an uncertain write is settled.
    is_unsettled: bool,
}

pub(super) struct Ended {
    pub open: Open,
    pub end: Time,
    pub status: &'static str,
    pub value: Value,
    pub error: Option<Error>,
}

pub(super) struct Fold {
    pub trace: Trace,
    /// The last event that it has taken in.
    pub seq: u64,
    nonce: String,
    /// The span of whoever started the run.
    caller: Option<SpanId>,
    open: BTreeMap<Address, Open>,
    /// Blocks and items that failed or were cancelled, with their kinds. A retry around one goes on inside it, and no
    /// event starts it again.
    unfinished: BTreeMap<Address, Option<Arc<str>>>,
    /// A journal of `durability: none` lacks the starts and ends of most steps.
    has_steps: bool,
    is_driven: bool,
}

impl Fold {
    pub fn new(
        run: &str,
        creation: &Creation,
        (id, caller): (TraceId, Option<SpanId>),
        has_content: bool,
        engine: Engine,
    ) -> Self {
        Self {
            trace: Trace::new(run, creation, id, has_content, engine),
            seq: 0,
            nonce: creation.nonce.clone(),
            caller,
            open: BTreeMap::new(),
            unfinished: BTreeMap::new(),
            has_steps: creation.durability != Durability::None,
            is_driven: false,
        }
    }

    /// Whether more events are to be expected soon.
    pub fn is_driven(&self) -> bool {
        self.is_driven
    }

    /// Returns the spans that the event ends.
    pub fn apply(&mut self, event: &Event) -> Vec<Ended> {
        self.seq = event.seq;
        let (step, none) = (&event.step, &Value::Null);
        let (status, value, error) = match &event.body {
            _ if !step.is_root() && !self.has_steps => return Vec::new(),
            Body::RunCompleted { outputs: value, .. } | Body::StepCompleted { value, .. } => ("completed", value, None),
            Body::RunFailed { error } | Body::StepFailed { error } => ("failed", none, Some(error)),
            Body::RunCancelled => ("cancelled", none, None),
            Body::StepCancelled { error } => ("cancelled", none, error.as_ref()),
            Body::StepSkipped => ("skipped", none, None),
            Body::ItemDropped | Body::StepDropped | Body::IntentDropped { fails: false, .. } => ("dropped", none, None),
            // It may never be settled, so the write's span ends here. Another covers what follows.
            Body::WaitOpened(wait) => match (&**wait, self.span(step, event).is_unsettled) {
                (Wait::Uncertain { reason, .. }, false) => ("uncertain", none, Some(reason)),
                _ => return Vec::new(),
            },
            _ => {
                self.note(event);
                return Vec::new();
            }
        };
        let open = self.open.remove(step).unwrap_or_else(|| self.begin(step, event));
        self.leave(&open, status);
        let mut ended = vec![Ended { open, end: event.time, status, value: value.clone(), error: error.cloned() }];
        if status == "uncertain" {
            // The span that has just ended may have begun with this same event, so this id is made from another name.
            let id = span_id(&self.nonce, "(unsettled)", event.seq);
            let rest = Open { id, is_unsettled: true, ..self.begin(step, event) };
            self.open.insert(step.clone(), rest);
        }
        if event.body.is_final() {
            let status = if status == "cancelled" { status } else { "unfinished" };
            let cut = |open| Ended { open, end: event.time, status, value: Value::Null, error: None };
            ended.extend(std::mem::take(&mut self.open).into_values().map(cut));
            self.is_driven = false;
        }
        ended
    }

    fn note(&mut self, event: &Event) {
        let step = &event.step;
        match &event.body {
            Body::RunStarted | Body::RunResumed => self.is_driven = true,
            Body::RunParked { .. } | Body::RunPaused { .. } => self.is_driven = false,
            Body::StepStarted { op, args, attempt, .. } => {
                let open = self.span(step, event);
                (open.op, open.args, open.attempt) = (Some(op.clone()), args.clone(), Some(*attempt));
                open.is_unsettled = false;
            }
            Body::StepReused { source, op, .. } => {
                let open = self.span(step, event);
                (open.op, open.reused) = (Some(op.clone()), Some(*source));
            }
            Body::BlockStarted(opening) => self.span(step, event).op = Some(opening.kind.clone()),
            Body::CallAdmitted { tool, args } => self.span(step, event).tool = Some((tool.clone(), args.clone())),
            Body::ChildStarted { parent, request, .. } => {
                // A before-hook starts ahead of its step.
                self.span(parent, event);
                let open = self.span(step, event);
                if let ChildRequest::Tool { tool, args, .. } = request {
                    open.tool = Some((tool.clone(), args.clone()));
                }
            }
            Body::ModelUsed { usage } => {
                let open = self.span(step, event);
                open.usage = Some(open.usage.map_or(*usage, |earlier| earlier.plus(*usage)));
            }
            Body::RunCreated(creation) => self.span(step, event).args = creation.inputs.clone(),
            Body::HandlerStarted { error, .. } => self.span(step, event).handled = Some(error.code.as_str().into()),
            Body::ItemStarted { .. }
            | Body::VerifyStarted
            | Body::RetryScheduled { .. }
            | Body::StepReturned { .. } => {
                self.span(step, event);
            }
            _ => {}
        }
    }

    /// The step's span, which begins with this event unless it is open.
    fn span(&mut self, step: &Address, event: &Event) -> &mut Open {
        let open = self.open.remove(step).unwrap_or_else(|| self.begin(step, event));
        self.open.entry(step.clone()).or_insert(open)
    }

    fn begin(&mut self, step: &Address, event: &Event) -> Open {
        let (address, start) = (step.as_str(), event.time);
        let mut above = address.rmatch_indices(['/', '[']).map(|(end, _)| &address[..end]).chain([""]);
        let outer = above.find(|outer| self.open.contains_key(*outer) || self.unfinished.contains_key(*outer));
        let parent = match outer.filter(|_| !step.is_root()) {
            Some(outer) => Some(self.span(&outer.into(), event).id),
            None => self.caller,
        };
        let (id, op) = (span_id(&self.nonce, address, event.seq), self.unfinished.remove(step).flatten());
        Open { address: step.clone(), id, parent, start, op, ..Open::default() }
    }

    /// Keeps track of the blocks and items that a retry may take up again.
    fn leave(&mut self, open: &Open, status: &str) {
        let step = &open.address;
        if status == "completed" {
            let alike = self.unfinished.range::<Address, _>(step..).map(|(inner, _)| inner);
            let alike = alike.take_while(|inner| inner.as_str().starts_with(step.as_str()));
            let inside: Vec<Address> = alike.filter(|inner| inner.is_within(step)).cloned().collect();
            inside.iter().for_each(|inner| drop(self.unfinished.remove(inner)));
        } else if matches!(status, "failed" | "cancelled")
            && open.attempt.is_none()
            && open.reused.is_none()
            && self.unfinished.len() < MAX_UNFINISHED
        {
            self.unfinished.insert(step.clone(), open.op.clone());
        }
    }
}
