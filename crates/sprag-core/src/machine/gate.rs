//! The gate, up to the intent. Every op and every tool passes it, whether a step, a hook or another op calls it:
//!
//! cancelled? → before-hooks → validate → policy → reuse → approval → unresolved writes? → budget → record the intent
//!
//! A node that has to wait somewhere comes through from the top again, so each check holds at the moment of the intent.
//! The runtime does the rest: sync → cancelled? → run → scrub secrets.

use super::env::{Env, conform};
use super::meter::Activity;
use super::node::{Id, ROOT};
use super::rules::{Ruling, tool_name};
use super::work::Role;
use super::{Command, Host, Machine, Start, idempotency_key};
use crate::catalog::Arguments;
use crate::journal::{Body, Fingerprint, Wait};
use crate::plan::{Limit, OpCall};
use crate::resources::missing_variable;
use crate::value::{digest, shorten};
use crate::{Code, Effect, Error, Map, Type, Value, suggest};

/// What a node at the gate waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    /// An uncertain write to be settled.
    Unresolved,
    /// A slot under this node's `limits.concurrency`.
    Slot(Id),
    /// The end of the agent that has its conversation, with that node's serial.
    Agent(Id, u64),
}

impl Machine {
    /// Takes a call of an entry of `tools` through the gate, and returns whether the step may go on.
    pub(super) fn pass_call(&mut self, id: Id, host: &dyn Host) -> Result<bool, Error> {
        let step = self.nodes[id].step.0.clone();
        let Some(call) = step.call.as_ref().filter(|_| self.nodes[id].work().call_args.is_none()) else {
            return Ok(true);
        };
        let args = Env::at(self, id).eval(&call.args)?;
        let Some(args) = self.before_hooks(id, args)? else { return Ok(false) };
        let args =
            conform(&args, &call.takes, format_args!("the arguments of `{}`", call.tool)).map_err(invalid_arguments)?;
        let ruling = self.ruling(id, &args, host)?;
        let is_reusable = step.op().is_some_and(|op| {
            let op_args = Env::at(self, id).with_args(&args).eval(&op.args).and_then(|it| validate(op, &it));
            op_args.is_ok_and(|op_args| self.is_reusable(id, &fingerprint(op, op_args, host)))
        });
        if (is_reusable || self.is_approved(id, ruling, &args)) && !self.awaits_earlier_calls(id) {
            self.record(id, Body::CallAdmitted { tool: call.tool.clone(), args });
        }
        Ok(false)
    }

    pub(super) fn pass_op(&mut self, id: Id, op: &OpCall, host: &dyn Host) -> Result<(), Error> {
        let is_own_call = self.nodes[id].step.call.is_none();
        let written = Env::at(self, id).eval(&op.args)?;
        let hooked = if is_own_call { self.before_hooks(id, written.clone())? } else { Some(written.clone()) };
        let Some(hooked) = hooked else { return Ok(()) };
        let args = validate(op, &hooked)?;
        let ruling =
            if is_own_call { self.ruling(id, &args, host)? } else { self.ruling_inside_tool(id, op, &args, host)? };
        let fingerprint = fingerprint(op, args.clone(), host);
        if self.reuse_earlier(id, fingerprint.clone())
            || self.awaits_replay_review(id, op, &args)
            || !self.is_approved(id, ruling, &args)
            || self.awaits_earlier_calls(id)
            || self.awaits_cache(id, Some(&fingerprint), host)
            || (op.agent.is_some() && self.check_depth(id).and_then(|()| self.awaits_thread(id, &args))?)
            || self.is_held(id, op.effect)
        {
            return Ok(());
        }
        let real_args = match self.with_secrets(id, op, (&written, &args), host) {
            Ok(real_args) => real_args,
            Err(error) => {
                self.fault(error.at(&self.nodes[id].address));
                return Ok(());
            }
        };
        if self.is_within_budget(id, op, &args, host)? {
            self.start_intent(id, op, fingerprint, real_args);
        }
        Ok(())
    }

    /// An approval is bound to the arguments that it was given for.
    fn is_approved(&mut self, id: Id, ruling: Ruling, args: &Value) -> bool {
        let Ruling::Ask(timeout) = ruling else { return true };
        let is_approved = self.nodes[id].work().approved_args.as_ref() == Some(args);
        if !is_approved {
            let (tool, until) = (tool_name(&self.nodes[id].step), timeout.map(|timeout| self.live.now.after(timeout)));
            self.record(id, Body::WaitOpened(Box::new(Wait::Approval { tool, args: args.clone(), until })));
        }
        is_approved
    }

    fn hold_on(&self, id: Id, effect: Effect) -> Option<Hold> {
        let unresolved = (effect != Effect::Read).then_some(Hold::Unresolved);
        let slots = self.meters(id).map(|(owner, _)| Hold::Slot(owner));
        // The hooks of a worker's request share that worker's slot.
        let is_relayed = || self.ancestry(id).any(|id| self.role(id) == Role::Relayed);
        unresolved.into_iter().chain(slots).find(|hold| self.holds(*hold)).filter(|_| !is_relayed())
    }

    fn holds(&self, hold: Hold) -> bool {
        match hold {
            Hold::Unresolved => self.counts.unresolved > 0,
            Hold::Agent(id, serial) => self.nodes.get(id).is_some_and(|it| it.serial == serial && !it.has_ended()),
            Hold::Slot(owner) => self
                .nodes
                .get(owner)
                .and_then(|node| node.meter.as_ref())
                .is_some_and(|meter| meter.limits.concurrency.is_some_and(|most| meter.running_ops() >= most)),
        }
    }

    fn is_held(&mut self, id: Id, effect: Effect) -> bool {
        self.hold_on(id, effect).map(|hold| self.hold(id, hold)).is_some()
    }

    pub(super) fn hold(&mut self, id: Id, hold: Hold) {
        if !std::mem::replace(&mut self.nodes[id].live.is_held, true) {
            self.live.held.entry(hold).or_default().push_back(id);
        }
        self.set_activity(id, Activity::Excused);
    }

    /// The node that has waited longest for a hold that has lifted.
    pub(super) fn next_released(&mut self) -> Option<Id> {
        loop {
            let hold = self.live.held.keys().copied().find(|hold| !self.holds(*hold))?;
            match self.live.held.get_mut(&hold).and_then(|queue| queue.pop_front()) {
                Some(id) if self.nodes.get_mut(id).is_some_and(|node| std::mem::take(&mut node.live.is_held)) => {
                    return Some(id);
                }
                Some(_) => {}
                None => drop(self.live.held.remove(&hold)),
            }
        }
    }

    /// The limit of the run, or of its batch, that keeps model calls from starting.
    pub(super) fn blocking_limit(&self, host: &dyn Host) -> Option<Limit> {
        self.nodes[ROOT]
            .meter
            .as_ref()
            .and_then(|meter| meter.spent.blocks_models(&meter.limits))
            .or_else(|| host.blocks_models())
    }

    fn is_within_budget(&mut self, id: Id, op: &OpCall, args: &Value, host: &dyn Host) -> Result<bool, Error> {
        if op.signature.calls_model && !self.nodes[id].work().is_committed {
            for (owner, meter) in self.meters(id).filter(|(owner, _)| *owner != ROOT) {
                if let Some(limit) = meter.spent.blocks_models(&meter.limits) {
                    let (owner, most) =
                        (&self.nodes[owner].address, meter.limits.get(limit).unwrap_or_else(String::new));
                    return Err(Error::new(
                        Code::BudgetExhausted,
                        format!("the limit `{limit}: {most}` of `{owner}` is spent"),
                    ));
                }
            }
            if let Some(limit) = self.blocking_limit(host) {
                self.record(id, Body::WaitOpened(Box::new(Wait::Limit { limit })));
                return Ok(false);
            }
        }
        if op.effect == Effect::Read || self.role(id) == Role::Part || self.nodes[id].work().is_repeat {
            return Ok(true);
        }
        let is_free = self.nodes[id].in_finally_of.is_some();
        let Some(owner) = self.spent_write_limit(id).or_else(|| (!is_free && !host.claim_write()).then_some(ROOT))
        else {
            return Ok(true);
        };
        let node = &self.nodes[id];
        let call_args = node.work.as_ref().and_then(|work| work.call_args.as_ref());
        let subject = self.subject(&node.step, call_args.unwrap_or(args));
        let (op, target) = (tool_name(&node.step), shorten(subject.text(), 500));
        // An op that is tried again may have children which run already, and they must be stopped first.
        let fails = owner == id || node.has_live_parts();
        let spent =
            Error::new(Code::BudgetExhausted, format!("the limit on writes is spent, so `{op}` was not started"));
        self.record(id, Body::IntentDropped { op, target, limit_of: self.nodes[owner].address.clone(), fails });
        if fails { Err(spent) } else { Ok(false) }
    }

    /// The arguments with the real values of secrets, wherever a hook has left them as they were written.
    fn with_secrets(
        &self,
        id: Id,
        op: &OpCall,
        (written, args): (&Value, &Value),
        host: &dyn Host,
    ) -> Result<Value, Error> {
        fn restore(args: &Value, masked: &Value, real: &Value) -> Value {
            let Some(fields) = args.as_object().filter(|_| masked != real) else {
                return if args == masked { real.clone() } else { args.clone() };
            };
            Value::object(fields.iter().map(|(key, field)| {
                let inner = masked.get(key).zip(real.get(key));
                (key.clone(), inner.map_or_else(|| field.clone(), |(masked, real)| restore(field, masked, real)))
            }))
        }
        if op.secrets.is_empty() {
            return Ok(args.clone());
        }
        if let Some(name) = op.secrets.iter().find(|name| host.secret(name).is_none()) {
            return Err(missing_variable(name));
        }
        // The error of a template may quote the values that it was given.
        let unusable = |_| {
            Error::new(
                Code::InvalidResource,
                format!("a template fails with the real value of {}", suggest::list(op.secrets.iter().map(|it| &**it))),
            )
        };
        Ok(restore(args, written, &Env::at(self, id).with_secrets(host).eval(&op.args).map_err(unusable)?))
    }

    fn start_intent(&mut self, id: Id, op: &OpCall, fingerprint: Fingerprint, real_args: Value) {
        let Fingerprint { op: name, args, identity } = fingerprint;
        let brief = op.agent.as_ref().map(|agent| Box::new(self.brief(id, agent, &args)));
        let (consumed, creation) = (self.outlets(id).is_consumed(), &self.given.creation);
        let node = &mut self.nodes[id];
        let (step, attempt, needs, is_free) =
            (node.address.clone(), node.attempt, node.needs, node.in_finally_of.is_some());
        let work = node.work();
        let is_write = op.effect != Effect::Read;
        let seed = if work.is_replay_approved { &creation.nonce } else { &creation.seed };
        let recorded = work.key.clone().filter(|_| work.args.as_ref() == Some(&args));
        let key = is_write.then(|| recorded.unwrap_or_else(|| idempotency_key(seed, &step, &args).into()));
        let (memo, checkpoint, rounds) = (work.memo.clone(), work.checkpoint.clone(), work.rounds.clone());
        let has_lost_usage = work.has_lost_usage;
        let repeat = is_write && (work.is_repeat || work.role == Role::Part);
        let (answer, effect, free) = (work.answer.clone(), op.effect, is_write && is_free);
        self.record(
            id,
            Body::StepStarted {
                op: name,
                args: args.clone(),
                effect,
                attempt,
                key: key.clone(),
                identity,
                repeat,
                free,
                restarts: op.signature.is_job && effect == Effect::Once,
            },
        );
        self.live.commands.push_back(Command::Start(Box::new(Start {
            step,
            signature: op.signature.clone(),
            args: real_args,
            masked_args: args,
            resources: op.resources.clone(),
            effect,
            attempt,
            key,
            memo,
            answer,
            checkpoint,
            brief,
            rounds,
            has_lost_usage,
            consumed,
            needs: if is_write { self.seq } else { needs },
        })));
    }
}

fn invalid_arguments(error: Error) -> Error {
    Error { code: Code::InvalidArguments, ..error }
}

pub(super) fn fingerprint(op: &OpCall, args: Value, host: &dyn Host) -> Fingerprint {
    let identity = args.as_object().and_then(|args| host.identity(&op.signature, args, &op.resources));
    let identity = match &op.agent {
        Some(agent) => Some(digest(identity.iter().chain([&agent.definitions]))),
        None => identity,
    };
    Fingerprint { op: op.signature.name.clone(), args, identity }
}

/// The arguments as the op gets them. An optional one that is `null` is left out, unless `null` is a value for it.
fn validate(op: &OpCall, args: &Value) -> Result<Value, Error> {
    let name = &op.signature.name;
    let of_op = format_args!("the arguments of `{name}`");
    let (params, given) = match (&op.signature.arguments, args) {
        (Arguments::Typed(Type::Any), _) => return Ok(args.clone()),
        (Arguments::Typed(takes), _) => return conform(args, takes, of_op).map_err(invalid_arguments),
        (Arguments::Named(params), Value::Object(given)) => (params, given),
        (Arguments::Named(_), _) => return conform(args, &Type::Object, of_op).map_err(invalid_arguments),
    };
    let refuse = |why: String| Error::new(Code::InvalidArguments, format!("{of_op}: {why}"));
    if let Some(unknown) = given.keys().find(|key| params.iter().all(|param| param.name != *key)) {
        return Err(refuse(format!("`{unknown}` is unknown"))
            .maybe_hint(suggest::hint(unknown, params.iter().map(|it| it.name))));
    }
    let mut valid = Map::new();
    for param in params {
        match given
            .get(param.name)
            .filter(|value| param.required || **value != Value::Null || matches!(param.ty, Type::Any))
        {
            Some(value) => drop(valid.insert(
                param.name,
                conform(value, &param.ty, format_args!("`{}`", param.name)).map_err(invalid_arguments)?,
            )),
            None if param.required => return Err(refuse(format!("`{}` is missing", param.name))),
            None => {}
        }
    }
    Ok(valid.into())
}
