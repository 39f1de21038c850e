//! Values that need no work: from the cache, from an earlier run, or given with `rerun --set`.

use super::env::Env;
use super::meter::Activity;
use super::node::{Id, Lookup, Part, Phase, Place};
use super::work::Role;
use super::{Command, Host, Machine};
use crate::journal::{Body, Fingerprint, Source, Wait};
use crate::plan::{Collect, Kind, OpCall};
use crate::template::{Names, Need};
use crate::value::digest;
use crate::{Address, Code, Effect, Error, Time, Value};

impl Machine {
    pub(super) fn given_value(&self, id: Id) -> Option<Value> {
        self.given.creation.rerun.as_ref()?.set.get(&self.nodes[id].address).cloned()
    }

    pub(super) fn reuse_given(&mut self, id: Id, value: Value) {
        let op = self.nodes[id].step.kind.name().into();
        // For a step whose stream is read, a list gives the items.
        let items = value.as_list().or_else(|| value.get("output")?.as_list());
        if items.is_none() && self.outlets(id).is_consumed() {
            let error =
                Error::new(Code::InvalidValue, "steps read its stream, and the value that it was given has no items");
            return self.fail(id, error.hint("give a list, or an object whose `output` is one"));
        }
        let items = items.map_or(Vec::new(), <[Value]>::to_vec);
        self.reuse(id, Source::Given, Fingerprint { op, args: Value::Null, identity: None }, items, value);
    }

    fn reuse(&mut self, id: Id, source: Source, fingerprint: Fingerprint, items: Vec<Value>, value: Value) {
        if self.outlets(id).is_read() {
            let recorded = self.nodes[id].work().emitted as usize;
            items.into_iter().skip(recorded).for_each(|item| self.record_item(id, item));
        }
        let Fingerprint { op, args, identity } = fingerprint;
        self.record(id, Body::StepReused { source, op, args, identity, value });
    }

    /// `verify` must see the world as it is now, so nothing in it takes a value from elsewhere.
    fn is_in_verify(&self, id: Id) -> bool {
        self.ancestry(id).any(|id| matches!(self.nodes[id].place, Place::Slot(Part::Verify, _)))
    }

    pub(super) fn is_reusable(&self, id: Id, fingerprint: &Fingerprint) -> bool {
        let node = &self.nodes[id];
        let Some(history) = &self.live.history else { return false };
        // What an op reads from files or from a stream is not in its fingerprint.
        history.success(&node.address, fingerprint).is_some_and(|it| !it.is_cut || !self.outlets(id).is_read())
            && node.step.op().is_none_or(|op| !op.signature.reads_files && op.from.is_none())
            && node.work.as_ref().is_none_or(|work| work.args.is_none())
            && !self.is_in_verify(id)
            && !self.is_past_from(id)
            // An agent's items are recorded at its turns, which are then reused one by one.
            && (node.step.agent().is_none() || !(self.outlets(id).is_read() || self.forgoes_cache(id)))
    }

    /// Whether `rerun --from` names this step or one above it.
    fn is_past_from(&self, id: Id) -> bool {
        let position = || self.given.workflow.locate(&self.nodes[id].address);
        self.given.from.as_ref().is_some_and(|from| !position().is_ok_and(|position| position < *from))
    }

    fn holds_given_value(&self, id: Id) -> bool {
        let mut given = self.given.creation.rerun.iter().flat_map(|rerun| rerun.set.keys());
        given.any(|step| step.is_within(&self.nodes[id].address))
    }

    /// A cached block is also worked out again if `--from` or `--set` names a step inside it.
    fn forgoes_cache(&self, id: Id) -> bool {
        let from = self.given.creation.rerun.as_ref().and_then(|rerun| rerun.from.as_ref());
        self.is_past_from(id)
            || self.holds_given_value(id)
            || from.is_some_and(|from| from.is_within(&self.nodes[id].address))
    }

    /// Gives a step of a rerun the value that it had before, and returns whether it did.
    pub(super) fn reuse_earlier(&mut self, id: Id, fingerprint: Fingerprint) -> bool {
        let history = self.live.history.as_ref().filter(|_| self.is_reusable(id, &fingerprint));
        let Some(success) = history.and_then(|history| history.success(&self.nodes[id].address, &fingerprint)).cloned()
        else {
            return false;
        };
        self.reuse(id, Source::Rerun, fingerprint, success.items, success.value);
        true
    }

    pub(super) fn awaits_replay_review(&mut self, id: Id, op: &OpCall, args: &Value) -> bool {
        let node = &self.nodes[id];
        let is_settled = self.role(id) == Role::Part
            || node.work.as_ref().is_some_and(|work| work.is_replay_approved || work.args.is_some());
        let may_repeat =
            |history: &crate::journal::History| history.may_repeat(&node.address, &op.signature.name, args);
        let awaits = op.effect == Effect::Once && !is_settled && self.live.history.as_ref().is_some_and(may_repeat);
        if awaits {
            self.record(
                id,
                Body::WaitOpened(Box::new(Wait::Replay { tool: op.signature.name.clone(), args: args.clone() })),
            );
        }
        awaits
    }

    /// The cache keeps values and not items, so a step whose stream is read goes without it.
    fn cache_key(&self, id: Id, op: Option<&Fingerprint>, host: &dyn Host) -> Option<String> {
        let cache =
            self.nodes[id].step.cache.as_ref().filter(|_| !self.outlets(id).is_consumed() && !self.is_in_verify(id))?;
        if let Some(Fingerprint { op, args, identity }) = op {
            let secrets =
                self.nodes[id].step.op().into_iter().flat_map(|op| &op.secrets).filter_map(|name| host.secret(name));
            // An agent's tools see the inputs.
            let inputs = self.nodes[id].step.agent().and_then(|_| Env::at(self, id).get(&Need::Name("inputs".into())));
            let parts = [op.to_string(), args.to_string()].into_iter().chain(identity.clone()).chain(secrets);
            return Some(digest(parts.chain(inputs.map(|inputs| inputs.to_string()))));
        }
        let (workflow, env) = (&self.given.workflow, Env::at(self, id).with_secrets(host));
        let call_args = self.nodes[id].work.as_ref().and_then(|work| work.call_args.clone());
        let read = cache.needs.iter().map(|need| env.get(need)).chain([call_args]);
        let read = read.map(|value| value.map_or(String::new(), |value| value.to_string()));
        let models = workflow.ops.iter().filter_map(|op| host.identity(&op.signature, &op.known, &op.resources));
        let outside = cache.refers_outside.then(|| workflow.bundle.digest());
        Some(digest([cache.definition.clone()].into_iter().chain(outside).chain(read).chain(models)))
    }

    /// Whether the node waits for the cache, which is asked if it has not been.
    pub(super) fn awaits_cache(&mut self, id: Id, op: Option<&Fingerprint>, host: &dyn Host) -> bool {
        let node = &self.nodes[id];
        let Some(cache) = node.step.cache.as_ref().filter(|_| node.live.lookup != Lookup::Missed) else { return false };
        if node.live.lookup == Lookup::NotAsked {
            if self.forgoes_cache(id) {
                return false;
            }
            let Some(key) = self.cache_key(id, op, host) else { return false };
            let asked = Some(key.as_str().into());
            self.live.commands.push_back(Command::Lookup { step: node.address.clone(), key, max_age: cache.keep_for });
            let node = &mut self.nodes[id];
            (node.live.lookup, node.live.cache_key) = (Lookup::Asked, asked);
            node.work().op.looked_for = op.cloned();
            self.set_activity(id, Activity::Working);
        }
        true
    }

    /// Answers a `Command::Lookup`.
    pub fn looked_up(&mut self, now: Time, step: &Address, found: Option<Value>) {
        self.live.now = now;
        let Some(id) = self.find(step).filter(|id| self.nodes[*id].live.lookup == Lookup::Asked) else { return };
        let node = &mut self.nodes[id];
        node.live.lookup = Lookup::Missed;
        let of_block = Fingerprint { op: node.step.kind.name().into(), args: Value::Null, identity: None };
        let fingerprint = node.work().op.looked_for.take().unwrap_or(of_block);
        let is_wanted = matches!(node.phase, Phase::Ready) && node.stop.is_none();
        if matches!(node.phase, Phase::Ready) {
            self.set_activity(id, Activity::None);
        }
        match found.filter(|_| is_wanted) {
            Some(value) => self.reuse(id, Source::Cache, fingerprint, Vec::new(), value),
            None => self.wake(id),
        }
    }

    /// Keeps a fallback, or an item's failure among `outcomes`, from outliving its run in the cache.
    pub(super) fn note_survived_failure(&mut self, id: Id, body: &Body) {
        let node = &self.nodes[id];
        let is_collected = || {
            matches!(node.place, Place::Item(_))
                && matches!(&self.nodes[node.parent].step.kind, Kind::ForEach(each) if each.collect == Collect::Outcomes)
        };
        let survives = match body {
            Body::HandlerStarted { .. } => true,
            Body::StepFailed { .. } | Body::StepCancelled { .. } => is_collected(),
            _ => false,
        };
        if survives {
            let cached: Vec<Id> = self.ancestry(id).filter(|id| self.nodes[*id].step.cache.is_some()).collect();
            cached.into_iter().for_each(|id| self.nodes[id].work().holds_failure = true);
        }
    }

    /// Caches the value that a step has worked out itself.
    pub(super) fn remember(&mut self, id: Id, value: &Value, host: &dyn Host) {
        let node = &self.nodes[id];
        let work = node.work.as_deref();
        if node.step.cache.is_none() || work.is_some_and(|work| work.is_reused || work.holds_failure) {
            return;
        }
        // A value that `--set` had a part in is not what the step's definition gives.
        if self.holds_given_value(id) {
            return;
        }
        let ran = node.step.op().zip(work.and_then(|work| work.args.clone()));
        let key = self.cache_key(id, ran.map(|(op, args)| super::gate::fingerprint(op, args, host)).as_ref(), host);
        // If a file changed while the step ran, the value may come from either version.
        if let Some(key) = key.filter(|key| node.live.cache_key.as_deref().is_none_or(|asked| asked == key)) {
            self.live.commands.push_back(Command::Remember { key, value: value.clone() });
        }
    }
}
