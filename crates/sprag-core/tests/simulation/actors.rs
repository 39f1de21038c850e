//! Plays the fake ops, a small move at a time, and keeps the truth about what they did to the world.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sprag_core::journal::{Body, ChildRequest, Decision};
use sprag_core::machine::{Next, Outcome, Question, Start};
use sprag_core::plan::Durability;
use sprag_core::{Address, Code, Effect, Error, Usage, Value};

use crate::catalog::{Args, streams};
use crate::driver::Driver;
use crate::ledger::parent;

/// What outlives every crash.
#[derive(Default)]
pub struct World {
    /// The writes that happened, in order, each with the value that its arguments give.
    pub writes: Vec<(Address, u64)>,
    /// What each write that happened returns, and its idempotency key.
    pub results: BTreeMap<Address, (Value, Option<Arc<str>>)>,
    /// For each `once` write that was launched, the event of its latest intent.
    pub launched: BTreeMap<Address, u64>,
    pub cache: BTreeMap<String, Value>,
    /// The steps that have had a passing fault.
    troubled: Vec<Address>,
}

/// One start of one op.
pub struct Actor {
    pub start: Box<Start>,
    args: Args,
    pub is_launched: bool,
    /// Whether it was told to stop, and if so whether that interrupts it.
    pub stop: Option<bool>,
    /// It waits for room or for an item.
    pub is_blocked: bool,
    /// The items that it has made or read, those before its checkpoint included.
    items: Vec<Value>,
    /// From this item on, it gives others than it did before.
    strays_from: Option<usize>,
    asked: u64,
    pub children: BTreeMap<Arc<str>, Result<Value, Error>>,
    /// Its work is done, and it has yet to say so.
    result: Option<Value>,
}

impl Actor {
    pub fn new(start: Box<Start>) -> Self {
        Self {
            args: Args::read(&start.args),
            items: start.checkpoint.as_ref().and_then(Value::as_list).map_or(Vec::new(), <[Value]>::to_vec),
            start,
            is_launched: false,
            stop: None,
            is_blocked: false,
            strays_from: None,
            asked: 0,
            children: BTreeMap::new(),
            result: None,
        }
    }

    fn awaits_children(&self) -> bool {
        let may_ask = self.args.is_wide() && self.asked < self.args.size;
        (self.children.len() as u64) < self.asked && !may_ask && self.children.values().all(Result::is_ok)
    }

    pub fn can_move(&self) -> bool {
        self.stop == Some(true) || !(self.is_blocked || self.awaits_children())
    }

    /// It neither streams nor has children, so it is at work for as long as it runs.
    pub fn is_plain(&self) -> bool {
        matches!(&*self.start.signature.name, "get" | "put" | "post" | "edit")
    }
}

fn failure() -> Error {
    Error::new(Code::CommandFailed, "it failed")
}

impl Driver {
    pub fn move_actor(&mut self, at: usize) {
        let mut actor = self.actors.remove(at);
        match self.next_move(&mut actor) {
            Some(outcome) => self.machine.op_ended(self.now, &actor.start.step, outcome, &self.host),
            None => self.actors.insert(at, actor),
        }
    }

    fn next_move(&mut self, actor: &mut Actor) -> Option<Outcome> {
        if !actor.is_launched {
            return self.launch(actor);
        }
        if actor.stop == Some(true) && (actor.is_blocked || actor.awaits_children() || self.chance(60)) {
            return Some(Outcome::Stopped);
        }
        if let Some(outcome) = self.trouble(actor) {
            return Some(outcome);
        }
        if let Some(value) = actor.result.take() {
            return Some(Outcome::Done(value));
        }
        let signature = actor.start.signature.clone();
        let is_failing = actor.args.fails_at(actor.start.step.as_str(), actor.start.attempt.into());
        let value = match &*signature.name {
            "reader" | "writer" => return self.tend_children(actor),
            "probe" => return Some(Outcome::Done(self.probe(&parent(&actor.start.step)))),
            "edit" if let Some((value, _)) = self.world.results.get(&actor.start.step) => {
                return Some(Outcome::Done(value.clone()));
            }
            _ if is_failing && self.chance(40) => return Some(Outcome::Failed(failure())),
            "drain" | "relay" | "sink" => match self.consume(actor) {
                Ok(value) => value?,
                Err(outcome) => return Some(outcome),
            },
            name if streams(name) => self.produce(actor)?,
            _ => actor.args.value().into(),
        };
        if is_failing {
            return Some(Outcome::Failed(failure()));
        }
        self.write(actor, &value);
        actor.result = Some(value);
        None
    }

    fn launch(&mut self, actor: &mut Actor) -> Option<Outcome> {
        let Start { step, effect, needs, signature, .. } = &*actor.start;
        if actor.stop.is_some() {
            self.count("not started");
            return Some(Outcome::NotStarted);
        }
        if *effect != Effect::Read || self.durability == Durability::Sync {
            self.store.flush(*needs, &mut self.rng);
        }
        if *effect != Effect::Read {
            let intent = &self.store.events[*needs as usize - 1];
            assert!(intent.step == *step && matches!(intent.body, Body::StepStarted { .. }), "a write has no intent");
        }
        if *effect == Effect::Once && !signature.verifies_itself {
            self.check_once(step, *needs);
        }
        if signature.calls_model {
            self.machine.report_usage(self.now, step, Usage { charged_tokens: 10, ..Usage::default() });
        }
        if self.is_wild && actor.args.size > 0 && streams(&signature.name) && self.chance(15) {
            actor.strays_from = Some(self.rng.usize(..actor.args.size as usize));
            self.is_disturbed = true;
        }
        actor.is_launched = true;
        None
    }

    /// Between two launches of a `once` write, the disk must show that the first did not happen.
    fn check_once(&mut self, step: &Address, intent: u64) {
        let Some(earlier) = self.world.launched.insert(step.clone(), intent) else { return };
        let between = self.store.events.get(earlier as usize..intent as usize).unwrap_or(&[]);
        let is_settled = between.iter().filter(|event| event.step == *step).any(|event| {
            matches!(
                event.body,
                Body::WaitDecided { decision: Decision::Absent, .. }
                    | Body::RetryScheduled { .. }
                    | Body::StepFailed { .. }
                    | Body::HandlerStarted { .. }
                    | Body::StepCancelled { error: Some(_) }
                    | Body::OpDeferred { .. }
                    | Body::OpPending { .. }
                    | Body::OpAsked { .. }
                    | Body::WaitDecided { decision: Decision::Answered { .. }, .. }
            )
        });
        assert!(is_settled, "the `once` write `{step}` runs twice without a decision");
        self.count("once write run again");
    }

    fn write(&mut self, actor: &Actor, value: &Value) {
        let Start { step, effect, key, .. } = &*actor.start;
        if *effect == Effect::Read {
            return;
        }
        let written = (step.clone(), actor.args.value());
        match self.world.results.insert(step.clone(), (value.clone(), key.clone())) {
            Some(_) if *effect == Effect::Once => panic!("the `once` write `{step}` has happened twice"),
            Some((_, earlier)) if self.world.writes.contains(&written) => {
                assert!(earlier == *key, "`{step}` is repeated with another key");
            }
            _ => self.world.writes.push(written),
        }
    }

    /// Faults that no workflow foresees. In a tame run they change no result.
    fn trouble(&mut self, actor: &Actor) -> Option<Outcome> {
        let Start { step, effect, signature, .. } = &*actor.start;
        let has_children = matches!(&*signature.name, "reader" | "writer");
        let is_first = !self.world.troubled.contains(step);
        let is_done = actor.result.is_some() || self.world.results.contains_key(step);
        let outcome = match self.rng.u32(0..100) {
            0..=5 if *effect == Effect::Once && (is_first || self.is_wild) => Outcome::Uncertain(failure()),
            6..=7 if !is_done && is_first && !has_children => {
                let after = Duration::from_millis(if self.chance(80) { 10 } else { 100_000 });
                match self.chance(30) {
                    true => Outcome::Pending { after, reason: "pending".into(), memo: 1.into() },
                    false => Outcome::Again { after, reason: failure(), memo: 1.into() },
                }
            }
            8..=9 if !is_done && self.is_wild => Outcome::Failed(failure()),
            10..=12 if has_children && self.is_wild => Outcome::Done(Value::Null),
            13..=14 if !is_done && is_first && !has_children => {
                Outcome::Ask(Box::new(Question { prompt: "sure?".into(), answer_type: "any".into(), memo: 2.into() }))
            }
            _ => return None,
        };
        self.is_disturbed |= !is_first || matches!(outcome, Outcome::Failed(_) | Outcome::Done(_));
        self.world.troubled.push(step.clone());
        Some(outcome)
    }

    fn probe(&mut self, write: &Address) -> Value {
        let result = self.world.results.get(write).map(|(value, _)| value.clone());
        let happened = self.chance(85).then_some(result.is_some());
        Value::object([("happened", happened.into()), ("value", result.into())])
    }

    /// Gives the op's value once it has made all its items.
    fn produce(&mut self, actor: &mut Actor) -> Option<Value> {
        let Some(item) = actor.args.items().get(actor.items.len()).cloned() else {
            return Some(actor.items.clone().into());
        };
        let item = match actor.strays_from.filter(|from| *from <= actor.items.len()) {
            Some(_) if self.chance(30) => return Some(actor.items.clone().into()),
            Some(_) => self.rng.u64(..1000).into(),
            None => item,
        };
        self.offer(actor, item);
        self.save(actor);
        None
    }

    fn offer(&mut self, actor: &mut Actor, item: Value) {
        let (step, before) = (&actor.start.step, self.store.events.len());
        actor.items.push(item.clone());
        actor.is_blocked = !self.machine.offer_item(self.now, step, item);
        self.take_events();
        let is_new = self.store.events[before..].last().is_some_and(|it| matches!(it.body, Body::Item { .. }));
        if actor.is_blocked {
            self.count("producer held back");
        } else if is_new && !self.is_being_stopped(step) {
            assert!(!self.ledger.is_full(step), "a full buffer does not hold `{step}` back");
        }
    }

    /// Half of the ops that stream save checkpoints.
    fn save(&mut self, actor: &Actor) {
        if actor.args.value().is_multiple_of(2) && self.chance(40) {
            let saved = self.machine.checkpoint(self.now, &actor.start.step, actor.items.clone().into());
            self.take_events();
            if actor.start.effect != Effect::Read {
                self.store.flush(saved, &mut self.rng);
            }
        }
    }

    /// Gives the items that it has read, once the stream has ended.
    #[allow(clippy::result_large_err, reason = "the outcome is handed straight on")]
    fn consume(&mut self, actor: &mut Actor) -> Result<Option<Value>, Outcome> {
        match self.machine.next_item(self.now, &actor.start.step).0 {
            Next::Item(item) if streams(&actor.start.signature.name) => self.offer(actor, item),
            Next::Item(item) => actor.items.push(item),
            Next::End => return Ok(Some(actor.items.clone().into())),
            // A careless op takes what it has for the whole.
            Next::Cut(_) if self.chance(30) => return Err(Outcome::Done(actor.items.clone().into())),
            Next::Cut(error) => return Err(Outcome::Failed(error)),
            Next::Later => actor.is_blocked = true,
        }
        self.save(actor);
        Ok(None)
    }

    fn tend_children(&mut self, actor: &mut Actor) -> Option<Outcome> {
        if let Some(Err(error)) = actor.children.values().find(|outcome| outcome.is_err()) {
            return Some(Outcome::Failed(error.clone()));
        }
        if actor.asked == actor.args.size {
            return Some(Outcome::Done(actor.children.values().flatten().cloned().collect()));
        }
        let request = match actor.args.child(&actor.start.signature.name, actor.asked) {
            ("ask", _) => ChildRequest::Ask { prompt: "which?".into(), answer_type: "integer".into() },
            ("sleep", _) => ChildRequest::Sleep { millis: 10 },
            (tool, args) => ChildRequest::Call { tool: tool.into(), args: args.to_value() },
        };
        let (name, step) = (format!("c[{}]", actor.asked), &actor.start.step);
        actor.asked += 1;
        self.machine.request_child(self.now, step, &name, request).err().map(Outcome::Failed)
    }
}
