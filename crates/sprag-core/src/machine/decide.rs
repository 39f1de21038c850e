//! Looks at one node and decides what happens to it next, and how a step completes, fails or stops.

use std::hash::Hasher;
use std::time::Duration;

use super::env::{Env, conform};
use super::node::{Id, Part, Phase, Place, ROOT, SlotState};
use super::{Host, Machine};
use crate::journal::{Body, Ending, StopReason};
use crate::plan::{Kind, Retry};
use crate::value::check_limits;
use crate::{Address, Code, Error, Map, Value};

impl Machine {
    pub(super) fn decide(&mut self, id: Id, host: &dyn Host) {
        if self.nodes[id].has_ended()
            || self.enforce_limits(id)
            || self.stop_if_unwanted(id)
            || self.stop_if_orphaned(id)
        {
            return;
        }
        let node = &self.nodes[id];
        match &node.phase {
            Phase::Running => self.tend_op(id),
            Phase::Cut => self.recover_op(id),
            Phase::Inside if node.items().is_some() => self.tend_items(id, host),
            Phase::Ready if node.stop.is_none() && node.verify.as_ref().is_none_or(|verify| verify.live == 0) => {
                self.begin(id, host);
            }
            _ if node.has_live_parts() => {}
            Phase::Ready if id == ROOT => self.begin_block(id),
            Phase::Ready => self.end_stopped(id),
            Phase::Waiting(..) => self.tend_wait(id, host),
            Phase::Inside => self.conclude(id, Part::Body, host),
            Phase::Handling => self.conclude(id, Part::Handler, host),
            Phase::Returned => self.finish_returned(id, host),
            Phase::Failing(error) => self.fail(id, Error::clone(error)),
            Phase::Ended => {}
        }
        self.arm_alarm(id);
    }

    fn begin(&mut self, id: Id, host: &dyn Host) {
        if self.live.is_pausing || self.awaits_parent(id) {
            return;
        }
        let step = self.nodes[id].step.0.clone();
        if let Some(value) = self.given_value(id) {
            return self.reuse_given(id, value);
        }
        if self.reads_dropped(id) {
            return self.record(id, Body::StepDropped);
        }
        // State that a producer updates meanwhile must not skip a step that has run.
        let has_run = self.nodes[id].work.as_ref().is_some_and(|work| work.args.is_some() || work.call_args.is_some());
        match step.when.as_ref().filter(|_| !has_run).map(|when| Env::at(self, id).condition(when, "when")) {
            Some(Ok(false)) => return self.record(id, Body::StepSkipped),
            Some(Err(error)) => return self.fail_for_good(id, error),
            Some(Ok(true)) | None => {}
        }
        let begun = self.pass_call(id, host).and_then(|is_through| match &step.kind {
            _ if !is_through => Ok(()),
            Kind::Op(op) => self.pass_op(id, op, host),
            kind if let Some(stub) = host.stub(&self.nodes[id].address) => {
                match (stub, kind) {
                    (Ok(value), Kind::Ask(ask)) => self.reuse_given(id, conform(&value, &ask.ty, "its stub")?),
                    (Ok(value), _) => self.reuse_given(id, value),
                    (Err(error), _) => self.fail(id, error),
                }
                Ok(())
            }
            _ if self.awaits_cache(id, None, host) => Ok(()),
            Kind::Do(_)
            | Kind::Switch(_)
            | Kind::Race(_)
            | Kind::Workflow { .. }
            | Kind::Loop { .. }
            | Kind::ForEach(_) => {
                self.begin_block(id);
                Ok(())
            }
            simple => self.begin_simple(id, simple, host),
        });
        if let Err(error) = begun {
            self.fail_for_good(id, error);
        }
    }

    fn reads_dropped(&self, id: Id) -> bool {
        let node = &self.nodes[id];
        let Place::Slot(part, at) = node.place else { return false };
        let scope = self.nodes[node.parent].scope(part).filter(|scope| at < scope.block.main);
        scope.is_some_and(|scope| {
            scope.block.links[at].reads.iter().any(|read| matches!(scope.slots[*read].state, SlotState::Dropped))
        })
    }

    /// Completes a step that has its value, by way of its after-hooks if it has any.
    pub(super) fn complete(&mut self, id: Id, value: Value, last: bool, host: &dyn Host) {
        if !matches!(self.nodes[id].phase, Phase::Handling | Phase::Returned) && self.has_after_hooks(id) {
            return self.record(id, Body::StepReturned { value });
        }
        if id == ROOT {
            let kept = self.kept_state();
            let too_large = kept.iter().find_map(|(key, value)| Some((key.clone(), check_limits(value).err()?)));
            return match too_large {
                Some((key, why)) => {
                    let message = format!("`state.{key}` cannot be kept in the thread: {why}");
                    self.fail_for_good(id, Error::new(Code::InvalidValue, message));
                }
                None => self.record(id, Body::RunCompleted { outputs: value, kept }),
            };
        }
        match self.updates(id, &value) {
            Ok(updates) => {
                self.remember(id, &value, host);
                self.record(id, Body::StepCompleted { value, updates, last });
            }
            Err(error) => self.fail_for_good(id, error),
        }
    }

    fn finish_returned(&mut self, id: Id, host: &dyn Host) {
        let node = &self.nodes[id];
        let Some(value) = node.work.as_ref().and_then(|work| work.returned.clone()) else { return };
        match &node.stop {
            Some(stop) if stop.is_direct => self.end_stopped(id),
            Some(_) => self.complete(id, value, false, host),
            None => {
                if !self.awaits_after_hooks(id, &value) {
                    self.complete(id, value, false, host)
                }
            }
        }
    }

    /// Fails an attempt, which `retry` may follow with another.
    pub(super) fn fail(&mut self, id: Id, error: Error) {
        let node = &self.nodes[id];
        let error = error.at(&node.address);
        let may_retry = !self.is_cancelled_node(id) && !matches!(node.phase, Phase::Handling) && !node.has_live_parts();
        let applies = |retry: &&Retry| {
            node.tries < retry.attempts
                && error.code != Code::OutcomeUnknown
                && retry.on.as_ref().map_or(error.code.is_retried(), |on| on.contains(&error.code))
        };
        match node.step.retry.as_ref().filter(|_| may_retry).filter(applies) {
            Some(retry) => {
                let until = self.live.now.after(backoff(retry, node.tries, &self.given.creation.nonce, &node.address));
                self.record(id, Body::RetryScheduled { error, until });
            }
            None => self.fail_for_good(id, error),
        }
    }

    /// Fails a step in a way that another attempt would not mend: by way of `finally` and `on_error`.
    pub(super) fn fail_for_good(&mut self, id: Id, error: Error) {
        let node = &self.nodes[id];
        let error = error.at(&node.address);
        if node.has_live_parts() {
            return self.record(id, Body::StopRequested { reason: StopReason::Failing, by: None, error: Some(error) });
        }
        if self.is_cancelled_node(id) {
            return self.end_cancelled(id, Some(error));
        }
        if self.owes_finally(id) {
            return self.record(id, Body::FinallyStarted { ending: Ending::Failed { error } });
        }
        let is_admitted = node.work.as_ref().is_some_and(|work| work.call_args.is_some());
        let handler = node.step.on_error.as_ref().filter(|handler| {
            !matches!(node.phase, Phase::Handling)
                && error.code != Code::OutcomeUnknown
                && (is_admitted || !handler.of_tool)
                && handler.on.as_ref().is_none_or(|on| on.contains(&error.code))
        });
        let bound = [("error", &error.to_value())];
        let body = match handler.map(|handler| Env::at(self, id).with(&bound).initial_state(&handler.block)) {
            Some(Ok(state)) => Body::HandlerStarted { error, state },
            Some(Err(error)) => Body::StepFailed { error: error.at(&node.address) },
            None if id == ROOT => Body::RunFailed { error },
            None => Body::StepFailed { error },
        };
        self.record(id, body);
    }

    /// Ends a node that was told to stop, once nothing inside it runs.
    pub(super) fn end_stopped(&mut self, id: Id) {
        let node = &self.nodes[id];
        if node.work.as_ref().is_some_and(|work| work.is_unsure) && matches!(node.phase, Phase::Ready) {
            return self.open_uncertain(id, None);
        }
        match node.stop.as_ref().and_then(|stop| stop.error.clone()) {
            Some(error) => self.fail(id, *error),
            None => self.end_cancelled(id, None),
        }
    }

    pub(super) fn end_cancelled(&mut self, id: Id, error: Option<Error>) {
        let body = match id {
            _ if self.owes_finally(id) => Body::FinallyStarted { ending: Ending::Cancelled },
            ROOT => Body::RunCancelled,
            _ => Body::StepCancelled { error },
        };
        self.record(id, body);
    }

    pub(super) fn is_cancelled_node(&self, id: Id) -> bool {
        self.nodes[id].stop.as_ref().is_some_and(|stop| stop.error.is_none())
    }

    /// Whether the block that the node is in the midst of has a `finally` that has not run.
    pub(super) fn owes_finally(&self, id: Id) -> bool {
        let node = &self.nodes[id];
        let part = if matches!(node.phase, Phase::Handling) { Part::Handler } else { Part::Body };
        node.scope(part).is_some_and(|scope| scope.ending.is_none() && scope.block.main < scope.slots.len())
    }

    fn updates(&self, id: Id, value: &Value) -> Result<Map, Error> {
        let step = &self.nodes[id].step;
        let own = [(&*step.id, value)];
        let env = Env::at(self, id).with(&own);
        step.update.iter().map(|update| Ok((update.key.clone(), env.update(update)?))).collect()
    }

    pub(super) fn no_value(address: &Address) -> Error {
        Error::new(Code::UndefinedValue, format!("`{address}` was cancelled, so it has no value"))
    }
}

/// The delay doubles with each try, and is moved by up to a quarter at random: up, or at `max_delay` down. The source of
/// that chance is the nonce of the run.
fn backoff(retry: &Retry, tries: u32, nonce: &str, address: &Address) -> Duration {
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hash::hash(&(nonce, address, tries), &mut hasher);
    let full = retry.delay.saturating_mul(2_u32.saturating_pow(tries - 1));
    let jitter = (hasher.finish() % 1000) as f64 / 4000.0;
    match full >= retry.max_delay {
        true => retry.max_delay.mul_f64(1.0 - jitter),
        false => full.mul_f64(1.0 + jitter).min(retry.max_delay),
    }
}
