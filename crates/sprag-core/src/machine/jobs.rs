//! Jobs: ops that do their work through children, and that end to wait at their own address.
//!
//! The gate admits a job as one write, so its parts pass no policy and spend no write of their own. What a worker asks
//! permission for is a child of the part that launched it. That child passes the gate and runs nothing.

use std::sync::Arc;

use super::apply::Applied;
use super::node::{Id, Phase, Place};
use super::work::Role;
use super::{Machine, Misfit};
use crate::journal::{Body, Round, StopReason, Wait};
use crate::plan::{Call, Durability, Kind, Step, Subject};
use crate::template::Expr;
use crate::{Address, Code, Error, Time, Type, Value};

/// The step of a call that a worker will make itself if it is let through.
pub(super) fn permit(tool: &Arc<str>, args: &Value) -> Step {
    let call =
        Call { tool: tool.clone(), description: "".into(), takes: Type::Object, args: Expr::Literal(args.clone()) };
    Step { call: Some(call), ..Step::new("", Kind::Set(Expr::Literal(Value::Null))) }
}

impl Machine {
    pub(super) fn wait_as_job(&mut self, id: Id, wait: Box<Wait>) {
        if self.given.creation.durability != Durability::None {
            return self.record(id, Body::WaitOpened(wait));
        }
        let why = if let Wait::Block { reason, .. } = &*wait { reason } else { "it has no `worker`" };
        let message = format!("the job has to wait, which a run with `durability: none` cannot: {why}");
        self.fail_for_good(id, Error::new(Code::NotResumable, message));
    }

    /// The wait that is open. One that a cancel withdrew goes on if a retry opens it again.
    pub(super) fn open_round(&mut self, id: Id) -> &mut Round {
        let rounds = &mut self.nodes[id].work().rounds;
        if rounds.last().is_none_or(|round| round.is_over) {
            rounds.push(Round::default());
        }
        let last = rounds.len() - 1;
        &mut rounds[last]
    }

    /// A claim or a heartbeat moves the time at which the attempt ends by itself.
    pub(super) fn lease_attempt(&mut self, id: Id, body: &Body, time: Time) -> Applied {
        let Phase::Waiting(wait, _) = &mut self.nodes[id].phase else { return Err(Misfit("its step is not waiting")) };
        let Wait::Job(attempt) = &mut **wait else { return Err(Misfit("its step offers no job")) };
        attempt.note(self.seq, time, body);
        let details = attempt.details.clone();
        let round = self.open_round(id);
        (round.was_handed_out, round.details) = (true, details);
        self.wake(id);
        Ok(())
    }

    /// What the argument of a rule is matched against, as for the built-in tool of the same name.
    pub(super) fn subject_of_permit(&self, args: &Value) -> Subject {
        let text = |name| args.get(name).map(|value| value.to_text().into_owned());
        let script = text("command").map(Subject::Script);
        let path = || text("path").map(|path| Subject::path(&self.given.creation.workspace, &path));
        let other = || Subject::Text(text("url").or(text("name")).unwrap_or_else(String::new));
        script.or_else(path).unwrap_or_else(other)
    }

    /// A request dies with the worker that made it. Returns whether this one was stopped for that.
    pub(super) fn stop_if_orphaned(&mut self, id: Id) -> bool {
        let is_orphan = self.role(id) == Role::Relayed && self.nodes[id].stop.is_none() && self.awaits_parent(id);
        if is_orphan {
            self.record(id, Body::StopRequested { reason: StopReason::Unwanted, by: None, error: None });
        }
        is_orphan
    }

    /// An op no longer wants a child that it asked for, which then ends as cancelled.
    pub fn withdraw_child(&mut self, now: Time, step: &Address, name: &str) {
        self.live.now = now;
        let child = self.find(&step.child(name)).filter(|id| matches!(self.nodes[*id].place, Place::Child(_)));
        if let Some(id) = child.filter(|id| self.nodes[*id].stop.is_none()) {
            self.record(id, Body::StopRequested { reason: StopReason::Unwanted, by: None, error: None });
        }
    }

    /// The approvals that hold up live workers, and with them this process.
    pub fn relayed_approvals(&self) -> impl Iterator<Item = &Address> {
        let relayed = self.live.relayed.iter().filter_map(|step| self.find(step));
        relayed.map(|id| &self.nodes[id]).filter(|it| matches!(it.phase, Phase::Waiting(..))).map(|it| &it.address)
    }
}
