//! The transition function: what each event does to the state. It evaluates nothing and decides nothing.

use super::meter::Activity;
use super::node::{Bound, Id, Inside, Part, Phase, Purpose, ROOT, Scope, Stop};
use super::state::cells;
use super::tree::End;
use super::{Machine, Misfit};
use crate::journal::{Body, Event, Opening, StopReason, Wait};
use crate::plan::Kind;
use crate::{Address, Code, Effect, Error, Map, Time, Value};

/// A run does not park for an op that starts again within this many milliseconds.
const BRIEF: i64 = 60_000;

pub(super) type Applied = Result<(), Misfit>;

impl Machine {
    pub(super) fn apply(&mut self, event: &Event) -> Applied {
        let Event { seq, time, step, body } = event;
        if body.is_upkeep() {
            self.seq = *seq;
            return Ok(());
        }
        let is_decision = matches!(body, Body::WaitDecided { .. });
        if self.is_final() && !is_decision {
            return Err(Misfit("the run has ended"));
        }
        let before = std::mem::replace(&mut self.seq, *seq);
        let applied = match (body, self.find(step)) {
            (Body::ItemStarted { state }, None) => self.start_item(step, state),
            (Body::ItemDropped, None) => self.drop_item(step),
            (Body::ChildStarted { parent, request, home }, None) => self.start_child(step, parent, request, home),
            (Body::StopRequested { reason, .. }, None) => {
                self.doomed.insert(step.clone(), reason.is_hard());
                Ok(())
            }
            // A person may settle a write that a cancelled run left uncertain.
            (Body::WaitDecided { .. }, None) if self.is_cancelled => Ok(()),
            (_, None) => Err(Misfit("its step is not running")),
            (_, Some(id)) => {
                self.count_event(id);
                self.apply_to(id, body, *time)
            }
        };
        if applied.is_err() {
            self.seq = before;
        }
        self.note_driving(body, *time);
        applied
    }

    fn note_driving(&mut self, body: &Body, time: Time) {
        match body {
            // These can be recorded while nobody drives the run.
            Body::WaitDecided { .. } | Body::MessageReceived { .. } | Body::LimitsChanged { .. } => {}
            Body::JobReported(_) | Body::JobClaimed { .. } | Body::JobHeartbeat { .. } => {}
            Body::RunPaused { .. } | Body::RunParked { .. } if self.has_stopped => {}
            _ => {
                self.driven_until = time;
                self.has_stopped = matches!(body, Body::RunParked { .. } | Body::RunPaused { .. });
            }
        }
    }

    fn apply_to(&mut self, id: Id, body: &Body, time: Time) -> Applied {
        self.note_finished_write(id, body);
        self.note_survived_failure(id, body);
        self.note_write_of_call(id, body);
        match body {
            Body::RunCreated(_) | Body::RunParked { .. } | Body::RunPaused { .. } => {}
            Body::RunServed
            | Body::RunQueued
            | Body::RunPinned { .. }
            | Body::RunCopied { .. }
            | Body::RunMarked { .. }
            | Body::RunAdmitted { .. } => {}
            Body::Receipted { .. } | Body::OpTraced { .. } | Body::OpLeft { .. } => {}
            Body::RunStarted => {
                self.started_at = Some(time);
                self.restart_clocks();
            }
            Body::RunResumed => self.resume(),
            Body::LimitsChanged { limits, .. } => self.change_limits(*limits),
            Body::MessageReceived { channel, value, close } => self.receive_message(channel, value.as_ref(), *close),

            Body::CallAdmitted { args, .. } => {
                self.nodes[id].work().call_args = Some(args.clone());
                self.wake(id);
            }
            Body::StepStarted { args, key, repeat, effect, .. } => {
                return self.start_op(id, args, key, *effect, *repeat);
            }
            Body::BlockStarted(opening) => return self.start_block(id, opening),
            Body::ItemStarted { .. } | Body::ItemDropped | Body::ChildStarted { .. } => {
                return Err(Misfit("its step is running already"));
            }

            Body::ModelUsed { usage } => {
                let work = self.nodes[id].work();
                (work.is_metered, work.has_lost_usage) = (true, work.has_lost_usage || *usage == crate::Usage::LOST);
                self.charge(id, usage);
            }
            Body::Item { value, .. } => self.add_item(id, value),
            Body::StreamReset { .. } => self.reset_stream(id),
            Body::CheckpointSaved { state, read } => self.save_checkpoint(id, state, *read),
            Body::Emit { .. } => self.give_value(id, Value::Null),
            Body::OpThrottled { .. } => {
                self.nodes[id].work().is_metered = true;
                self.set_activity(id, Activity::Throttled);
            }
            Body::OpReleased => {
                self.nodes[id].work().is_metered = false;
                self.set_activity(id, Activity::Working);
            }
            Body::OpCommitted { memo } => {
                let work = self.nodes[id].work();
                (work.memo, work.is_committed) = (Some(memo.clone()), true);
            }
            Body::OpPending { until, memo, .. } => {
                let work = self.nodes[id].work();
                (work.memo, work.is_unsure) = (Some(memo.clone()), false);
                self.set_timer(id, *until, Purpose::Poll);
            }
            Body::OpDeferred { until, memo, .. } => {
                let work = self.nodes[id].work();
                (work.memo, work.is_unsure, work.is_committed) = (Some(memo.clone()), false, false);
                work.answer = None;
                self.set_timer(id, *until, Purpose::Again { is_brief: until.0 - time.0 <= BRIEF });
            }
            Body::OpAsked { memo } => {
                let work = self.nodes[id].work();
                (work.memo, work.answer) = (Some(memo.clone()), None);
            }
            Body::OpInterrupted { started } => self.interrupt_op(id, *started),

            Body::WaitOpened(wait) => self.open_wait(id, wait),
            Body::WaitDecided { decision, by } => return self.decide_wait(id, decision, by),
            Body::JobHandedOut { .. } => self.open_round(id).was_handed_out = true,
            Body::JobClaimed { .. } | Body::JobHeartbeat { .. } => return self.lease_attempt(id, body, time),
            Body::JobReported(_) if id == ROOT => {}
            Body::JobReported(remark) => self.open_round(id).remarks.push(remark.clone()),
            Body::StopRequested { reason, error, .. } => self.request_stop(id, *reason, error),
            Body::RetryScheduled { until, .. } => {
                self.leave_attempt(id);
                self.set_timer(id, *until, Purpose::Retry);
            }
            Body::HandlerStarted { error, state } => return self.start_handler(id, error, state),
            Body::VerifyStarted => return self.start_verify(id),
            Body::VerifyInconclusive { .. } => self.drop_verify(id),
            Body::FinallyStarted { ending } => {
                let part = if matches!(self.nodes[id].phase, Phase::Handling) { Part::Handler } else { Part::Body };
                self.flush_updates(id);
                self.nodes[id].scope_mut(part).ok_or(Misfit("its step has no block"))?.ending =
                    Some(Box::new(ending.clone()));
                self.cut_unstarted(id, part);
                self.run_stage(id, part);
            }

            Body::StepReturned { value } => self.give_value(id, value.clone()),
            Body::StepReused { op, args, value, .. } => {
                let address = &self.nodes[id].address;
                self.live.history.iter_mut().for_each(|history| history.meet(address, op, args));
                self.nodes[id].work().is_reused = true;
                self.give_value(id, value.clone());
            }
            Body::StepCompleted { value, updates, last } => {
                self.check_settled(id)?;
                self.flush_updates(id);
                self.send_updates(id, updates);
                self.end(id, End::Done { value: value.clone(), last: *last });
            }
            Body::RunCompleted { .. } => return self.settle(id, End::Done { value: Value::Null, last: false }),
            Body::StepFailed { error } | Body::RunFailed { error } => {
                return self.settle(id, End::Failed(error.clone()));
            }
            Body::StepCancelled { .. } | Body::RunCancelled => return self.settle(id, End::Cancelled),
            Body::StepSkipped => return self.settle(id, End::Skipped),
            Body::StepDropped => return self.settle(id, End::Dropped),
            Body::IntentDropped { limit_of, fails, .. } => {
                let owner = self.find(limit_of).and_then(|owner| self.nodes[owner].meter.as_mut());
                owner.ok_or(Misfit("the step whose limit it names has none"))?.dropped += 1;
                return if *fails { Ok(()) } else { self.settle(id, End::Dropped) };
            }
        }
        Ok(())
    }

    fn note_finished_write(&mut self, id: Id, body: &Body) {
        let node = &mut self.nodes[id];
        if let Body::StepFailed { error }
        | Body::StepCancelled { error: Some(error) }
        | Body::HandlerStarted { error, .. } = body
            && matches!(error.code, Code::StreamDiverged | Code::ResponseUnusable | Code::OutcomeUnknown)
            && node.step.effect_of_op() == Effect::Once
            && !matches!(node.phase, Phase::Handling)
        {
            node.work().failed_after_write = Some(Box::new(error.clone()));
        }
    }

    fn check_settled(&self, id: Id) -> Applied {
        if self.nodes[id].has_live_parts() { Err(Misfit("steps inside it are still running")) } else { Ok(()) }
    }

    fn settle(&mut self, id: Id, end: End) -> Applied {
        self.check_settled(id)?;
        let node = &mut self.nodes[id];
        node.work.iter_mut().for_each(|work| work.is_unsure = false);
        // A cancelled run has left this write uncertain. No retry inside a `finally` may take it up again.
        if node.is_uncertain() {
            node.stop = Some(Stop { is_hard: true, is_direct: true, error: None });
        }
        self.end(id, end);
        Ok(())
    }

    pub(super) fn give_value(&mut self, id: Id, value: Value) {
        let work = self.nodes[id].work();
        (work.returned, work.is_unsure) = (Some(value), false);
        self.set_phase(id, Phase::Returned);
    }

    fn set_timer(&mut self, id: Id, until: Time, purpose: Purpose) {
        self.set_phase(id, Phase::Waiting(Box::new(Wait::Timer { until, duration: None, reason: None }), purpose));
    }

    /// The attempt has failed, so the timeout or the fault that stopped it is spent.
    fn leave_attempt(&mut self, id: Id) {
        let node = &mut self.nodes[id];
        node.stop = None;
        node.work.iter_mut().for_each(|work| work.is_unsure = false);
    }

    fn resume(&mut self) {
        self.restart_clocks();
        for id in self.nodes.iter().map(|(id, _)| id).collect::<Vec<Id>>() {
            // Whatever kept `verify` from an answer may be mended by now.
            let node = &mut self.nodes[id];
            node.work.iter_mut().for_each(|work| work.is_verified = false);
            match node.phase {
                Phase::Running => self.set_phase(id, Phase::Cut),
                Phase::Waiting(_, Purpose::Poll) => self.set_timer(id, Time::default(), Purpose::Poll),
                _ => {}
            }
        }
    }

    fn start_op(
        &mut self,
        id: Id,
        args: &Value,
        key: &Option<std::sync::Arc<str>>,
        effect: Effect,
        repeat: bool,
    ) -> Applied {
        let op = self.nodes[id].step.op().ok_or(Misfit("its step is no op"))?;
        if op.effect != effect {
            return Err(Misfit("its op had another effect when the run began"));
        }
        if self.nodes[id].step.from().is_some() {
            self.nodes[id].work().reads = Some(self.open_cursor(id)?);
        }
        if effect != Effect::Read && !repeat {
            self.count_write(id, 1);
        }
        let work = self.nodes[id].work();
        (work.args, work.key) = (Some(args.clone()), key.clone());
        (work.is_repeat, work.was_repeat, work.is_verified, work.is_metered) = (false, repeat, false, false);
        *work.op = Default::default();
        self.set_phase(id, Phase::Running);
        Ok(())
    }

    fn interrupt_op(&mut self, id: Id, started: bool) {
        let effect = self.nodes[id].step.effect_of_op();
        let work = self.nodes[id].work();
        work.is_repeat = started || work.was_repeat;
        work.is_unsure |= started && effect == Effect::Once;
        if !work.is_repeat && effect != Effect::Read {
            self.count_write(id, -1);
        }
        // An op with children starts from its top at each resume, and its attempt goes on.
        if self.nodes[id].work().children.is_empty() {
            self.reset_timeout(id);
        }
        self.set_phase(id, Phase::Ready);
    }

    fn request_stop(&mut self, id: Id, reason: StopReason, error: &Option<Error>) {
        self.is_cancelled |= id == ROOT && error.is_none();
        self.stop(
            id,
            Stop { is_hard: reason.is_hard(), is_direct: error.is_none(), error: error.clone().map(Box::new) },
        );
        if id == ROOT && self.is_cancelled {
            self.wake_uncertain();
        }
    }

    fn start_block(&mut self, id: Id, opening: &Opening) -> Applied {
        let step = self.nodes[id].step.0.clone();
        if !matches!(self.nodes[id].inside, Inside::Nothing) {
            return Err(Misfit("its block has begun already"));
        }
        let (block, bound) = match &step.kind {
            Kind::Do(block) | Kind::Race(block) => (block, Vec::new()),
            Kind::Switch(cases) => {
                (&cases.get(opening.case).ok_or(Misfit("its `switch` has no such case"))?.1, Vec::new())
            }
            Kind::Workflow { file, .. } => {
                let inputs = if id == ROOT { &self.given.creation.inputs } else { &opening.args };
                (&file.block, vec![(Bound::Fixed("inputs"), inputs.clone())])
            }
            Kind::Loop { .. } | Kind::ForEach(_) => return self.start_items(id, opening),
            _ => return Err(Misfit("its step is no block")),
        };
        let mut scope = Scope::new(block, bound, cells(block, &opening.state)?);
        scope.is_race = matches!(step.kind, Kind::Race(_));
        self.nodes[id].inside = Inside::Scope(scope);
        self.set_phase(id, Phase::Inside);
        self.run_stage(id, Part::Body);
        if let Some(stop) = &self.nodes[id].stop {
            self.halt(id, Part::Body, stop.is_hard);
        }
        Ok(())
    }

    fn start_handler(&mut self, id: Id, error: &Error, state: &Map) -> Applied {
        self.check_settled(id)?;
        let block = self.nodes[id].step.on_error.as_ref().ok_or(Misfit("its step has no `on_error`"))?.block.clone();
        let (bound, cells) = (vec![(Bound::Fixed("error"), error.to_value())], cells(&block, state)?);
        self.flush_updates(id);
        self.leave_attempt(id);
        self.pause_cursor(id);
        self.cut_stream(id, error);
        // It has run before if a block around it was retried, and then it keeps its successes like any block.
        let scope = self.nodes[id].handler.get_or_insert_with(|| Scope::new(&block, Vec::new(), cells));
        (scope.bound, scope.ending) = (bound, None);
        self.set_phase(id, Phase::Handling);
        self.run_stage(id, Part::Handler);
        Ok(())
    }

    fn start_verify(&mut self, id: Id) -> Applied {
        self.check_settled(id)?;
        let block = self.nodes[id].step.verify.clone().ok_or(Misfit("its step has no `verify`"))?;
        self.drop_verify(id);
        self.nodes[id].verify = Some(Scope::new(&block, Vec::new(), Vec::new()));
        self.run_stage(id, Part::Verify);
        Ok(())
    }

    pub(super) fn drop_verify(&mut self, id: Id) {
        self.flush_updates(id);
        let slots = self.nodes[id].verify.iter().flat_map(|scope| &scope.slots);
        slots.filter_map(|slot| slot.state.node()).collect::<Vec<Id>>().into_iter().for_each(|below| self.free(below));
        self.nodes[id].verify = None;
        self.nodes[id].work().is_verified = true;
    }

    /// The node of the `for_each` or `loop` that an item's address belongs to, and the item's index.
    pub(super) fn owner_of_item(&self, item: &Address) -> Result<(Id, u64), Misfit> {
        let (owner, index) = item.split_item().ok_or(Misfit("its address is no item"))?;
        let owner = *self.live.by_address.get(owner).ok_or(Misfit("its step is not running"))?;
        match self.nodes[owner].items() {
            Some(items) if items.next == index => Ok((owner, index)),
            _ => Err(Misfit("it is not the next item")),
        }
    }
}
