//! Reads a journal event by event, and checks the promises that a journal alone can break.

use std::collections::BTreeMap;
use std::rc::Rc;

use sprag_core::journal::{Body, Decision, Event, Source, Status, StopReason, Summary, Wait};
use sprag_core::{Address, Effect, Value};

use crate::catalog::streams;
use crate::model::{Each, Kind, Model, Step};

/// What the journal has said of one address.
#[derive(Default)]
pub struct Entry {
    /// It has begun and not ended.
    pub is_open: bool,
    /// The event that completed it.
    pub completed: Option<u64>,
    /// It was cancelled for good.
    pub is_cancelled: bool,
    /// Its attempt is over, so nothing in it may start before it is tried again.
    pub is_halted: bool,
    /// Its value came from `on_error`, from a person or from `verify`, and not from its own work.
    pub is_stood_in: bool,
    /// Its value and items were given with the rerun.
    pub is_given: bool,
    pub is_handling: bool,
    pub is_in_finally: bool,
    pub is_approved: bool,
    pub owes_finally: bool,
    pub winner: Option<String>,
    pub items: Vec<Value>,
    /// How many items it has begun or dropped, and how many of them are running.
    pub taken: u64,
    pub running: u64,
    /// How many ended with its attempt. A retry takes those up again, and no event says so.
    pub halted: u64,
    pub met_until: bool,
    /// An operator, a timeout or a limit has stopped it at some time.
    pub was_stopped_hard: bool,
    pub first_seen: Option<sprag_core::Time>,
}

pub struct Ledger {
    model: Rc<Model>,
    pub summary: Summary,
    pub entries: BTreeMap<Address, Entry>,
    pub messages: BTreeMap<String, u64>,
    tokens: Option<u64>,
    /// Something has happened whose result depends on timing, so the interpreter cannot foretell the run.
    pub is_disturbed: bool,
}

/// The step, item or run that holds an address.
pub fn parent(address: &Address) -> Address {
    match address.split_item() {
        Some((owner, _)) if !owner.ends_with("/c") => owner.into(),
        _ => address.as_str().rsplit_once('/').map_or("", |(above, _)| above).into(),
    }
}

/// Each address from this one up to the run.
pub fn ancestry(address: &Address) -> impl Iterator<Item = Address> {
    std::iter::successors(Some(address.clone()), |below| (!below.is_root()).then(|| parent(below)))
}

fn name(address: &Address) -> &str {
    address.as_str().rsplit('/').next().unwrap_or("")
}

impl Ledger {
    pub fn new(model: Rc<Model>) -> Self {
        let (entries, messages) = Default::default();
        let tokens = model.root.limit.filter(|(name, _)| *name == "tokens").map(|(_, most)| most);
        Self { model, summary: Summary::default(), entries, messages, tokens, is_disturbed: false }
    }

    fn entry(&mut self, address: &Address) -> &mut Entry {
        self.entries.entry(address.clone()).or_default()
    }

    pub fn is(&self, address: &Address, test: impl Fn(&Entry) -> bool) -> bool {
        self.entries.get(address).is_some_and(test)
    }

    pub fn apply(&mut self, event: &Event) {
        assert_eq!(event.seq, self.summary.seq + 1, "events are numbered in order");
        let is_resolution = matches!(event.body, Body::WaitDecided { .. }) && self.summary.status == Status::Cancelled;
        assert!(!self.summary.status.is_final() || is_resolution, "a final state has changed");
        let model = self.model.clone();
        let step = model.step(event.step.as_str());
        self.check_start(event, step);
        self.note(event, step);
        self.check_end(event, step);
        let intents = self.summary.intents.len();
        let waits: Vec<&Wait> = self.summary.waits.values().map(|(_, wait)| wait).collect();
        match event.body {
            Body::RunCompleted { .. } | Body::RunFailed { .. } => {
                assert!(intents == 0 && waits.is_empty(), "the run ended with something pending");
            }
            Body::RunCancelled => assert!(
                intents == 0 && waits.iter().all(|wait| wait.kind() == "uncertain"),
                "the run ended with something pending"
            ),
            _ => {}
        }
        self.summary.apply(event);
    }

    /// The cancel or the failure that reaches an address. `finally` is spared, and so is `verify` unless the run is
    /// cancelled and it lies in no `finally`.
    pub fn stopped_by(&self, at: &Address) -> Option<(Address, &'static str)> {
        let is_in_finally = ancestry(at).any(|above| name(&above).starts_with('f'));
        let spares_verify = is_in_finally || !self.is(&Address::root(), |run| run.is_cancelled);
        for above in ancestry(at) {
            if let Some(entry) = self.entries.get(&above).filter(|it| it.is_cancelled || it.is_halted) {
                return Some((above, if entry.is_cancelled { "cancel" } else { "failure" }));
            }
            let is_spared = name(&above).starts_with('f') || (name(&above).starts_with('v') && spares_verify);
            if is_spared && above.split_item().is_none() {
                break;
            }
        }
        None
    }

    fn check_start(&self, event: &Event, step: Option<&Step>) {
        let at = &event.step;
        let is_start = match &event.body {
            Body::StepStarted { .. } | Body::ChildStarted { .. } | Body::Emit { .. } | Body::CallAdmitted { .. } => {
                true
            }
            Body::BlockStarted(_) => !at.is_root(),
            Body::ItemStarted { .. } => !self.is(at, |item| item.is_cancelled),
            Body::WaitOpened(wait) => wait.kind() != "uncertain",
            _ => false,
        };
        if !is_start {
            return;
        }
        assert!(!self.is(at, |entry| entry.completed.is_some()), "a step that has completed starts again: {at}");
        if let Some((above, what)) = self.stopped_by(at) {
            panic!("`{at}` starts after the {what} of `{above}`");
        }
        if let Body::StepStarted { effect, op, .. } = &event.body {
            let is_run_cancelled = self.is(&Address::root(), |run| run.is_cancelled);
            let is_over_budget = self.tokens.is_some_and(|most| self.summary.spent.tokens >= most);
            assert!(&**op != "model" || !is_over_budget, "a model is called past `limits.tokens`");
            let is_unresolved = self.summary.waits.values().any(|(_, wait)| wait.kind() == "uncertain");
            assert!(
                *effect == Effect::Read || !is_unresolved || is_run_cancelled,
                "a write starts beside an uncertain one"
            );
            let is_in_tool =
                ancestry(at).any(|above| self.model.step(above.as_str()).is_some_and(|it| it.tool.is_some()));
            if self.model.root.policy.is_some() && !is_in_tool && (*effect == Effect::Once || &**op == "model") {
                assert!(self.is(at, |entry| entry.is_approved), "`{at}` starts without its approval");
            }
            if self.model.root.hooks && !is_in_tool && step.is_some() {
                let hook = at.child("before.0");
                assert!(self.is(&hook, |hook| hook.completed.is_some()), "`{at}` starts without its hook");
            }
        }
    }

    fn note(&mut self, event: &Event, step: Option<&Step>) {
        let at = &event.step;
        let is_asked_for = matches!(event.body, Body::StopRequested { .. });
        let entry = self.entry(at);
        entry.first_seen = entry.first_seen.or((!is_asked_for).then_some(event.time));
        match &event.body {
            Body::StepStarted { .. } | Body::ChildStarted { .. } | Body::WaitOpened(_) => entry.is_open = true,
            Body::BlockStarted(opening) => {
                let model = self.model.clone();
                let block = step.map_or(Some(&model.root.block), |step| step.blocks().get(opening.case).copied());
                let has_items = matches!(&*opening.kind, "loop" | "for_each");
                let entry = self.entry(at);
                (entry.is_open, entry.owes_finally) =
                    (true, !has_items && block.is_some_and(|it| !it.finally.is_empty()));
            }
            Body::ItemStarted { .. } => self.start_item(at),
            Body::ItemDropped => {
                let slots = self.each_of(at).map(|each| each.concurrency);
                let owner = self.entry(&parent(at));
                assert!(Some(owner.running + owner.halted) >= slots, "`{at}` is dropped although a slot is free");
                owner.taken += 1;
                self.is_disturbed = true;
            }
            Body::Item { value, .. } => entry.items.push(value.clone()),
            Body::StreamReset { kept } => entry.items.truncate(*kept as usize),
            Body::MessageReceived { channel, .. } => *self.messages.entry(channel.to_string()).or_default() += 1,
            Body::IntentDropped { .. } => self.is_disturbed = true,
            Body::LimitsChanged { limits, .. } => self.tokens = limits.tokens,
            Body::WaitDecided { decision, by } => {
                let is_completed = matches!(decision, Decision::Completed { .. });
                entry.is_approved |= *decision == Decision::Approved;
                entry.is_stood_in |= is_completed;
                // The timeout that made a write uncertain is spent once that is settled.
                entry.is_halted &= !is_completed && *decision != Decision::Absent;
                let cuts_stream = is_completed && step.is_some_and(Step::streams);
                self.is_disturbed |= by == "timeout" || cuts_stream || matches!(decision, Decision::Denied { .. });
            }
            Body::StopRequested { reason, error, .. } => {
                (entry.is_cancelled, entry.is_halted) = (entry.is_cancelled || error.is_none(), error.is_some());
                entry.was_stopped_hard |=
                    matches!(reason, StopReason::Operator | StopReason::Timeout | StopReason::Limit);
                let waited = entry.first_seen.map(|first| event.time.0 - first.0);
                self.is_disturbed |= !matches!(reason, StopReason::Unwanted | StopReason::Failing);
                let limit = step.and_then(|step| step.timeout).filter(|_| *reason == StopReason::Timeout);
                let since_parent = self.entry(&parent(at)).first_seen.map(|first| event.time.0 - first.0);
                assert!(limit.is_none() || waited.max(since_parent) >= limit.map(|it| it as i64), "a timeout is early");
            }
            Body::RetryScheduled { .. } => (entry.is_halted, entry.is_in_finally) = (false, false),
            Body::HandlerStarted { .. } => {
                assert!(!entry.owes_finally, "`on_error` of `{at}` starts before its `finally`");
                (entry.is_halted, entry.is_stood_in, entry.is_handling, entry.is_in_finally) =
                    (false, true, true, false);
                entry.owes_finally = step.and_then(|it| it.on_error.as_ref()).is_some_and(|it| !it.finally.is_empty());
            }
            Body::StepReturned { .. } => entry.is_halted = false,
            Body::StepReused { source: Source::Given, .. } => entry.is_given = true,
            Body::VerifyStarted => {
                let probe = at.child(&format!("v{}", name(at)));
                self.entries.retain(|below, _| !below.is_within(&probe));
            }
            Body::FinallyStarted { .. } => (entry.owes_finally, entry.is_in_finally) = (false, true),
            _ => {}
        }
        let is_budget = |error: &sprag_core::Error| error.code == sprag_core::Code::BudgetExhausted;
        if let Body::StepFailed { error } | Body::HandlerStarted { error, .. } = &event.body {
            self.is_disturbed |= is_budget(error);
        }
    }

    fn each_of(&self, item: &Address) -> Option<&Each> {
        let owner = self.model.step(item.split_item()?.0)?;
        if let Kind::Each(each) = &owner.kind { Some(each) } else { None }
    }

    fn start_item(&mut self, at: &Address) {
        let (most, index) = (self.each_of(at).map_or(1, |each| each.concurrency), at.split_item().map(|it| it.1));
        let owner = self.model.step(parent(at).as_str());
        let owes_finally = owner.is_some_and(|owner| !owner.blocks()[0].finally.is_empty());
        let item = self.entry(at);
        (item.is_open, item.owes_finally) = (true, owes_finally);
        let owner = self.entry(&parent(at));
        assert_eq!(Some(owner.taken), index, "an item is lost or doubled");
        assert!(!owner.met_until, "`{at}` starts after `until` held");
        (owner.taken, owner.running) = (owner.taken + 1, owner.running + 1);
        assert!(owner.running <= most, "more items run than `concurrency` allows");
    }

    fn check_end(&mut self, event: &Event, step: Option<&Step>) {
        let at = &event.step;
        let (is_failed, is_completed) = match &event.body {
            Body::StepCompleted { .. } | Body::RunCompleted { .. } => (false, true),
            Body::StepFailed { .. } | Body::RunFailed { .. } => (true, false),
            Body::StepCancelled { .. } | Body::StepSkipped | Body::StepDropped | Body::RunCancelled => (false, false),
            Body::IntentDropped { fails: false, .. } => (false, false),
            _ => return,
        };
        if let (Body::StepCompleted { value, .. }, Some(step)) = (&event.body, step) {
            self.check_streams(at, step, value);
        }
        let mut inside =
            self.entries.range(at.clone()..).take_while(|(below, _)| below.as_str().starts_with(at.as_str()));
        let running = inside.find(|(below, entry)| entry.is_open && *below != at && below.is_within(at));
        assert!(running.is_none(), "`{at}` ends while a step inside it is pending");
        let entry = self.entry(at);
        assert!(!entry.owes_finally, "`{at}` ends without its `finally`");
        assert!(entry.completed.is_none(), "`{at}` ends after it has completed");
        assert!(!(entry.is_cancelled && (is_completed || is_failed)), "the cancel of `{at}` is lost");
        let (was_open, ends_alone) = (entry.is_open, is_completed || entry.is_cancelled);
        (entry.is_open, entry.is_halted, entry.is_handling, entry.is_in_finally) = (false, false, false, false);
        (entry.completed, entry.is_stood_in) = (is_completed.then_some(event.seq), is_completed && entry.is_stood_in);
        if at.is_root() {
            return;
        }
        let (above, each) = (parent(at), self.each_of(at).map(|each| each.collect));
        let is_race = matches!(self.model.step(above.as_str()), Some(Step { kind: Kind::Race(_), .. }));
        let is_item = at.split_item().is_some() && !name(at).starts_with("c[");
        let owner = self.entry(&above);
        let is_race = is_race && step.is_some() && !owner.is_handling;
        owner.running -= u64::from(is_item && was_open && owner.running > 0);
        owner.halted +=
            u64::from(is_item && !ends_alone && !(is_failed && each == Some("outcomes") && !owner.is_halted));
        owner.met_until |= matches!(event.body, Body::StepCompleted { last: true, .. });
        if is_race && is_completed {
            owner.winner.get_or_insert_with(|| name(at).to_owned());
        }
        let fails_block = (step.is_some() && !is_race) || (is_item && each != Some("outcomes") && !owner.met_until);
        owner.is_halted |= (is_failed && fails_block && !owner.is_in_finally) || (is_race && is_completed);
    }

    /// The address of the producer that a consumer names.
    pub fn producer(&self, consumer: &Address, from: &str) -> Option<Address> {
        ancestry(consumer)
            .map(|above| above.child(from))
            .find(|producer| self.is(producer, |it| it.first_seen.is_some()))
    }

    /// The items of a stream that has ended whole, where the journal shows them at one step.
    fn whole_stream(&self, producer: &Address) -> Option<&[Value]> {
        let (entry, step) = (&self.entries[producer], self.model.step(producer.as_str())?);
        assert!(entry.completed.is_some() && !entry.is_stood_in, "the cut stream of `{producer}` is collected");
        match (&step.kind, step.blocks().iter().find_map(|block| block.yields.as_ref())) {
            (_, yields) if yields.is_none() || entry.is_given => Some(&entry.items),
            (Kind::Do(_) | Kind::Workflow(..), Some(inner)) if self.model.steps[inner].when.is_none() => {
                self.whole_stream(&producer.child(inner))
            }
            _ => None,
        }
    }

    fn check_streams(&self, at: &Address, step: &Step, value: &Value) {
        let entry = &self.entries[at];
        if entry.is_stood_in || entry.is_given || entry.met_until {
            return;
        }
        if step.op().is_some_and(|op| streams(op.name)) && !entry.items.is_empty() {
            assert_eq!(value.as_list(), Some(&entry.items[..]), "an item of `{at}` is lost or doubled");
        }
        if let (Kind::Each(each), Some(results)) = (&step.kind, value.as_list()) {
            assert_eq!(results.len() as u64, entry.taken, "a result of `{at}` is lost or doubled");
            let is_streamed = each.block.yields.is_none() && !entry.items.is_empty();
            assert!(!is_streamed || entry.items == results, "the stream of `{at}` is not its results in order");
        }
        let Some(from) = step.from() else { return };
        let producer = self.producer(at, from).unwrap_or_else(|| panic!("`{at}` has ended before its producer began"));
        match (self.whole_stream(&producer), &step.kind) {
            (Some(items), Kind::Each(_)) => {
                assert_eq!(entry.taken, items.len() as u64, "`{at}` lost or doubled an item")
            }
            (Some(items), _) => assert_eq!(value.as_list(), Some(items), "`{at}` lost or doubled an item"),
            (None, _) => {}
        }
    }

    /// Whether a consumer that reads straight from this producer has a full buffer.
    pub fn is_full(&self, producer: &Address) -> bool {
        let made = self.entries.get(producer).map_or(0, |entry| entry.items.len() as u64);
        let around = parent(producer);
        self.entries.range(around.clone()..).take_while(|(at, _)| at.as_str().starts_with(around.as_str())).any(
            |(at, entry)| {
                let is_reading = entry.is_open && !entry.met_until && !entry.is_stood_in;
                let Some(Step { kind: Kind::Each(each), .. }) = self.model.step(at.as_str()).filter(|_| is_reading)
                else {
                    return false;
                };
                let is_its_consumer = each.from.as_deref() == Some(name(producer)) && at.is_within(&around);
                is_its_consumer && each.overlap != "drop_oldest" && made >= entry.taken + each.buffer
            },
        )
    }
}
