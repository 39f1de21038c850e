//! Counts what the simulation has reached, so that it cannot pass by reaching nothing.

use std::collections::BTreeMap;

use sprag_core::journal::{Body, Decision, Event, Source, StopReason};
use sprag_core::{Code, Error};

use crate::model::{Kind, Model};

/// Each of these must have happened in any few thousand seeds.
const REQUIRED: &str = "completed, failed, cancelled, waiting, blocked, uncertain, paused, \
    durability sync, durability async, durability exit, durability none, \
    crashes, crashes during recovery, seeds crashed at every position, cut writes, once write run again, not started, \
    write resolved after a cancel, replays compared, outputs compared, failures compared, write orders compared, \
    reruns, reruns compared, given, replay, reused by a rerun, reused from the cache, \
    do, switch, loop, for_each in a list, for_each from a stream, race, workflow, until, yielded item, skipped, after, \
    update, retry, on_error, verify, verify inconclusive, finally, question, timer, message, approval, limit, emit, \
    tool, hook, child, checkpoint, stream reset, op deferred, op pending, op asked, producer held back, item dropped, \
    write dropped, step dropped, resolved completed, resolved absent, cancel of a running step, \
    cancel of a step to come, stop by timeout, stop by limit, stop by a cancel step, stop by replace, \
    stop of an unwanted producer, \
    error denied, error loop_limit, error no_case_matched, error item_cancelled, error stream_cut, \
    error stream_diverged, error children_pending, error budget_exhausted, error timeout, error undefined_value";

#[derive(Default)]
pub struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    pub fn merge(&mut self, other: &Coverage) {
        other.0.iter().for_each(|(what, count)| self.add(what, *count));
    }

    pub fn missing(&self) -> Vec<&'static str> {
        REQUIRED.split(", ").filter(|what| self.0.get(what).is_none_or(|count| *count == 0)).collect()
    }

    pub fn note(&mut self, event: &Event, model: &Model) {
        let step = || model.step(event.step.as_str());
        let what = match &event.body {
            Body::RunParked { status, .. } => status.as_str(),
            Body::RunPaused { .. } => "paused",
            Body::BlockStarted(_) => match step().map(|step| &step.kind) {
                Some(Kind::Do(_)) => "do",
                Some(Kind::Switch(_)) => "switch",
                Some(Kind::Loop(..)) => "loop",
                Some(Kind::Each(each)) if each.from.is_some() => "for_each from a stream",
                Some(Kind::Each(_)) => "for_each in a list",
                Some(Kind::Race(_)) => "race",
                Some(_) => "workflow",
                None => return,
            },
            Body::StepStarted { .. } if step().is_some_and(|step| step.after.is_some()) => "after",
            Body::StepCompleted { last: true, .. } => "until",
            Body::StepCompleted { updates, .. } if !updates.is_empty() => "update",
            Body::StepFailed { error } => failure(error),
            Body::StepReused { source: Source::Cache, .. } => "reused from the cache",
            Body::StepReused { source: Source::Given, .. } => "given",
            Body::StepReused { .. } => "reused by a rerun",
            Body::StepSkipped => "skipped",
            Body::StepDropped => "step dropped",
            Body::IntentDropped { .. } => "write dropped",
            Body::ItemDropped => "item dropped",
            Body::Item { yielded: true, .. } => "yielded item",
            Body::StreamReset { .. } => "stream reset",
            Body::CheckpointSaved { .. } => "checkpoint",
            Body::OpDeferred { .. } => "op deferred",
            Body::OpPending { .. } => "op pending",
            Body::OpAsked { .. } => "op asked",
            Body::Emit { .. } => "emit",
            Body::CallAdmitted { .. } => "tool",
            Body::ChildStarted { .. } if event.step.as_str().ends_with(']') => "child",
            Body::ChildStarted { .. } => "hook",
            Body::RetryScheduled { .. } => "retry",
            Body::HandlerStarted { .. } => "on_error",
            Body::VerifyStarted => "verify",
            Body::VerifyInconclusive { .. } => "verify inconclusive",
            Body::FinallyStarted { .. } => "finally",
            Body::WaitOpened(wait) if wait.kind() != "uncertain" => wait.kind(),
            Body::WaitDecided { decision: Decision::Completed { .. }, .. } => "resolved completed",
            Body::WaitDecided { decision: Decision::Absent, .. } => "resolved absent",
            Body::StopRequested { reason, .. } => match reason {
                StopReason::Timeout => "stop by timeout",
                StopReason::Limit => "stop by limit",
                StopReason::CancelStep => "stop by a cancel step",
                StopReason::Replaced => "stop by replace",
                StopReason::Unwanted => "stop of an unwanted producer",
                StopReason::Operator | StopReason::Failing => return,
            },
            _ => return,
        };
        self.add(what, 1);
    }
}

fn failure(error: &Error) -> &'static str {
    match error.code {
        Code::Denied => "error denied",
        Code::LoopLimit => "error loop_limit",
        Code::NoCaseMatched => "error no_case_matched",
        Code::ItemCancelled => "error item_cancelled",
        Code::StreamCut => "error stream_cut",
        Code::StreamDiverged => "error stream_diverged",
        Code::ChildrenPending => "error children_pending",
        Code::BudgetExhausted => "error budget_exhausted",
        Code::Timeout => "error timeout",
        Code::UndefinedValue => "error undefined_value",
        _ => "other errors",
    }
}

impl std::fmt::Display for Coverage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12}  {what}"))
    }
}
