//! How one step stands, folded from its own events. Every view of steps is made of these.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, ChildRequest, Decision, Event, Source, Wait};
use crate::{Error, Time, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    Completed,
    Failed,
    Uncertain,
    Waiting,
    Running,
    /// It has begun, and no process drives its run.
    Unfinished,
    /// It has begun, and `durability: none` keeps no more of it.
    Unrecorded,
    Cancelled,
    Dropped,
    Skipped,
}

/// The small facts of a step.
#[derive(Default)]
pub struct Course {
    /// `None` until it begins. Whether it waits is for the run's report to say.
    pub status: Option<StepStatus>,
    pub kind: Option<Arc<str>>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// How often its op was started. One with children starts again at each resume, which does not count.
    pub attempts: u32,
    /// Its next start only asks how a provider's batch stands.
    is_pending: bool,
    /// The number of the attempt that was last started.
    attempt: u32,
    pub reused: Option<Source>,
    pub streamed: u64,
}

/// The facts of a step that may be large.
#[derive(Default)]
pub struct Particulars {
    pub args: Option<Value>,
    /// The tool that a model chose, with its arguments.
    pub call: Option<(Arc<str>, Value)>,
    pub value: Option<Value>,
    /// Why it failed, or the last failure that it got over.
    pub error: Option<Error>,
    pub decisions: Vec<Decided>,
    pub stopped_by: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Decided {
    #[serde(flatten)]
    pub decision: Decision,
    pub by: String,
    pub time: Time,
}

impl StepStatus {
    /// That of a step which the report lists as pending.
    pub fn of_wait(wait: &Wait) -> Self {
        if matches!(wait, Wait::Uncertain { .. }) { Self::Uncertain } else { Self::Waiting }
    }
}

impl Course {
    pub fn apply(&mut self, event: &Event, has_children: bool) {
        match &event.body {
            Body::StepStarted { op, attempt, .. } => {
                let is_poll = std::mem::take(&mut self.is_pending);
                let is_same_attempt = std::mem::replace(&mut self.attempt, *attempt) == *attempt;
                self.attempts += u32::from(!is_same_attempt || !has_children && !is_poll);
                self.begin(event, Some(op));
            }
            Body::OpPending { .. } => self.is_pending = true,
            Body::CallAdmitted { tool, .. } | Body::ChildStarted { request: ChildRequest::Tool { tool, .. }, .. } => {
                self.begin(event, Some(tool));
            }
            Body::BlockStarted(opening) => self.begin(event, Some(&opening.kind)),
            Body::ItemStarted { .. } | Body::ChildStarted { .. } | Body::VerifyStarted => self.begin(event, None),
            Body::RetryScheduled { .. } | Body::HandlerStarted { .. } => self.begin(event, None),
            Body::WaitOpened(wait) => {
                let kind = match **wait {
                    Wait::Question { .. } => Some("ask"),
                    Wait::Timer { .. } => Some("sleep"),
                    Wait::Message { .. } => Some("receive"),
                    _ => None,
                };
                self.begin(event, kind.filter(|_| self.kind.is_none()).map(Arc::from).as_ref());
            }
            Body::StepReused { source, op, .. } => {
                self.reused = Some(*source);
                self.begin(event, Some(op));
            }
            Body::Item { .. } => self.streamed += 1,
            Body::StreamReset { kept } => self.streamed = *kept,
            Body::StepCompleted { .. } => self.end(event, StepStatus::Completed),
            Body::StepFailed { .. } => self.end(event, StepStatus::Failed),
            Body::StepCancelled { .. } => self.end(event, StepStatus::Cancelled),
            Body::StepSkipped => self.end(event, StepStatus::Skipped),
            Body::ItemDropped | Body::StepDropped | Body::IntentDropped { fails: false, .. } => {
                self.end(event, StepStatus::Dropped);
            }
            _ => {}
        }
    }

    /// The status of a step that has begun, has no end on record, and does not wait. Only writes are sure to get an
    /// end in a run that is not durable.
    pub fn open_status(&self, is_driven: bool, is_durable: bool) -> StepStatus {
        match () {
            () if !is_durable && self.attempts == 0 => StepStatus::Unrecorded,
            () if is_driven => StepStatus::Running,
            () => StepStatus::Unfinished,
        }
    }

    fn begin(&mut self, event: &Event, kind: Option<&Arc<str>>) {
        (self.status, self.started, self.ended) = (Some(StepStatus::Running), self.started.or(Some(event.time)), None);
        self.kind = kind.cloned().or(self.kind.take());
    }

    fn end(&mut self, event: &Event, status: StepStatus) {
        (self.status, self.ended) = (Some(status), Some(event.time));
    }
}

impl Particulars {
    /// Returns whether the event says anything of them. The run itself has its inputs and outputs.
    pub fn apply(&mut self, event: &Event) -> bool {
        match &event.body {
            Body::RunCreated(creation) => self.args = Some(creation.inputs.clone()),
            Body::StepStarted { args, .. } | Body::CallAdmitted { args, .. } | Body::StepReused { args, .. } => {
                self.args = Some(args.clone());
            }
            Body::ChildStarted { request: ChildRequest::Tool { tool, args, .. }, .. } => {
                (self.call, self.args) = (Some((tool.clone(), args.clone())), Some(args.clone()));
            }
            Body::WaitDecided { decision, by } if *decision != Decision::Over => {
                self.decisions.push(Decided { decision: decision.clone(), by: by.clone(), time: event.time });
            }
            Body::StopRequested { by: Some(by), .. } => self.stopped_by = Some(by.clone()),
            Body::RetryScheduled { error, .. }
            | Body::HandlerStarted { error, .. }
            | Body::StepFailed { error }
            | Body::StepCancelled { error: Some(error) }
            | Body::RunFailed { error } => self.error = Some(error.clone()),
            Body::StepCompleted { value, .. } | Body::RunCompleted { outputs: value, .. } => {
                self.value = Some(value.clone());
            }
            _ => return false,
        }
        true
    }
}
