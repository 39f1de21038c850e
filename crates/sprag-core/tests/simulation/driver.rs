//! The fake driver: owns a machine as the runtime does, and lets chance choose what happens next.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use sprag_core::catalog::Signature;
use sprag_core::journal::{Body, Creation, Event, History, Wait};
use sprag_core::machine::{Command, Host, Machine, Start};
use sprag_core::plan::{Durability, Workflow};
use sprag_core::resources::Resources;
use sprag_core::{Address, Effect, Map, Time};

use crate::actors::{Actor, World};
use crate::coverage::Coverage;
use crate::ledger::{Ledger, ancestry};
use crate::model::{Expr, Model};
use crate::store::Store;

/// No run of a generated workflow needs nearly as many moves.
const MAX_MOVES: u32 = 200_000;

/// A batch whose runs share a budget of writes.
#[derive(Default)]
pub struct FakeHost(Cell<u64>);

impl Host for FakeHost {
    fn secret(&self, _: &str) -> Option<String> {
        None
    }

    fn identity(&self, _: &Signature, _: &Map, _: &Resources) -> Option<String> {
        None
    }

    fn claim_write(&self) -> bool {
        self.0.replace(self.0.get().saturating_sub(1)) > 0
    }
}

/// What one run starts from.
#[derive(Clone)]
pub struct Setup {
    pub model: Rc<Model>,
    pub workflow: Arc<Workflow>,
    pub creation: Creation,
    pub seed: u64,
    /// The owner dies with exactly this many events on disk.
    pub crash_at: Option<usize>,
    /// For a rerun, the journal of the run before it.
    pub earlier: Option<Rc<Vec<Event>>>,
}

impl Setup {
    pub fn machine(&self) -> Machine {
        let history = self.earlier.as_ref().map(|events| {
            let mut history = History::default();
            history.add_run(events, true);
            history
        });
        Machine::new(self.workflow.clone(), "run", self.creation.clone(), history).expect("a run can begin")
    }
}

pub struct Driver {
    pub setup: Setup,
    pub rng: Rng,
    pub now: Time,
    pub host: FakeHost,
    pub durability: Durability,
    pub machine: Machine,
    /// Only replays, and must be what `machine` is. It has seen so many events.
    pub shadow: (Machine, usize),
    pub store: Store,
    pub ledger: Ledger,
    pub world: World,
    pub actors: Vec<Actor>,
    pub lookups: Vec<(Address, String)>,
    /// Operators cancel, people deny, and ops fail or stray when their scripts do not say so.
    pub is_wild: bool,
    /// Something of that kind has happened, which the journal need not show.
    pub is_disturbed: bool,
    pub crashes_left: u32,
    pub restarts_left: u32,
    /// Without a journal to resume from, a crash has ended it.
    pub is_abandoned: bool,
    /// The interpreter gave its result.
    pub is_compared: bool,
    pub coverage: Coverage,
}

impl Driver {
    pub fn new(setup: Setup) -> Self {
        let mut rng = Rng::with_seed(setup.seed);
        let is_wild = rng.u32(0..100) < 40;
        let shared_writes = if is_wild && rng.u32(0..20) == 0 { rng.u64(0..3) } else { u64::MAX };
        Self {
            now: Time(1_700_000_000_000),
            host: FakeHost(Cell::new(shared_writes)),
            durability: setup.creation.durability,
            machine: setup.machine(),
            shadow: (setup.machine(), 0),
            store: Store { uses_json: rng.u32(0..16) == 0 && setup.crash_at.is_none(), ..Store::default() },
            ledger: Ledger::new(setup.model.clone()),
            world: World::default(),
            actors: Vec::new(),
            lookups: Vec::new(),
            is_wild,
            is_disturbed: false,
            crashes_left: [0, 1, 1, 3][rng.usize(..4)],
            restarts_left: rng.u32(0..3),
            is_abandoned: false,
            is_compared: false,
            coverage: Coverage::default(),
            setup,
            rng,
        }
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(0..100) < percent
    }

    pub fn count(&mut self, what: &'static str) {
        self.coverage.add(what, 1);
    }

    /// Drives the run to its end. Every wait is ended sooner or later, so there is one.
    pub fn run(&mut self) {
        let created = Body::RunCreated(Box::new(self.setup.creation.clone()));
        self.machine.record_outside(self.now, &Address::root(), created);
        self.take_events();
        self.store.flush_all();
        self.take_over();
        for _ in 0..MAX_MOVES {
            let most = if self.chance(80) { 1000 } else { self.rng.usize(1..4) };
            let has_more = self.machine.advance(self.now, &self.host, most);
            self.take_events();
            if let Some(kept) = self.crash_point() {
                self.crash(kept);
                if self.is_abandoned {
                    return;
                }
                continue;
            }
            self.take_commands();
            if self.machine.is_final() {
                return self.finish();
            }
            if !has_more {
                self.check_rest();
            }
            self.now.0 += self.rng.i64(0..3);
            self.next_happening(has_more);
        }
        panic!("the run goes on for ever");
    }

    pub fn take_events(&mut self) {
        for event in Vec::from_iter(std::iter::from_fn(|| self.machine.next_event())) {
            self.coverage.note(&event, &self.setup.model);
            self.store.append(event);
            self.ledger.apply(&self.store.events[self.store.events.len() - 1]);
        }
    }

    fn actor(&mut self, step: &Address) -> Option<&mut Actor> {
        self.actors.iter_mut().find(|actor| actor.start.step == *step)
    }

    pub fn take_commands(&mut self) {
        for command in Vec::from_iter(std::iter::from_fn(|| self.machine.next_command())) {
            match command {
                Command::Start(start) => {
                    assert!(self.actor(&start.step).is_none(), "`{}` runs twice at once", start.step);
                    self.check_start(&start);
                    self.actors.push(Actor::new(start));
                }
                Command::Stop { step, interrupt } => {
                    let is_once = self.actor(&step).is_some_and(|actor| actor.start.effect == Effect::Once);
                    let is_hard = || ancestry(&step).any(|above| self.ledger.is(&above, |it| it.was_stopped_hard));
                    assert!(!(is_once && interrupt) || is_hard(), "the `once` write `{step}` is not let finish");
                    self.actor(&step).into_iter().for_each(|actor| actor.stop = Some(interrupt));
                }
                Command::Proceed { step } | Command::Readable { step } => {
                    self.actor(&step).into_iter().for_each(|actor| actor.is_blocked = false);
                }
                Command::ChildEnded { step, name, outcome, .. } => {
                    let earlier = self.actor(&step).and_then(|actor| actor.children.insert(name, outcome));
                    assert!(earlier.is_none(), "a child of `{step}` has two results");
                }
                Command::Lookup { step, key, .. } => self.lookups.push((step, key)),
                Command::Remember { key, value } => drop(self.world.cache.insert(key, value)),
                Command::Claim { .. } => panic!("no step has a thread"),
                Command::Fault(error) => panic!("the scheduler reports a fault: {error}"),
            }
        }
    }

    fn check_start(&self, start: &Start) {
        if let Some(("concurrency", most)) = self.setup.model.root.limit {
            let running = self.actors.iter().filter(|actor| actor.is_plain()).count() as u64;
            assert!(running < most, "more ops run than `limits.concurrency` allows");
        }
        if let Some(("writes", most)) = self.setup.model.root.limit {
            assert!(self.ledger.summary.spent.writes <= most, "more writes start than `limits.writes` allows");
        }
        let read = self.setup.model.step(start.step.as_str()).and_then(|step| step.op());
        let is_needed_later = |x: &Expr| {
            let (Expr::Name(id) | Expr::Guarded(id)) = x else { return false };
            let done = self.ledger.producer(&start.step, id).and_then(|at| self.ledger.entries[&at].completed);
            done.is_some_and(|seq| seq > start.needs)
        };
        assert!(
            !read.is_some_and(|op| op.x.any(&is_needed_later)),
            "`{}` may start before what it reads is on disk",
            start.step
        );
    }

    pub fn is_being_stopped(&self, step: &Address) -> bool {
        ancestry(step).any(|above| {
            self.ledger.is(&above, |it| it.is_cancelled || it.is_halted || it.met_until || it.is_in_finally)
        })
    }

    /// With nothing left to decide, the summary must agree with the machine, and something must be able to happen.
    fn check_rest(&mut self) {
        let summary = &self.ledger.summary;
        assert!(!summary.status.is_final(), "the summary is final and the machine is not");
        let is_running = |step: &Address| self.actors.iter().any(|actor| actor.start.step == *step);
        let is_agreed = summary.intents.len() == self.actors.len() && summary.intents.keys().all(is_running);
        assert!(is_agreed, "the summary's intents are not the ops that run");
        let is_cancelled = self.ledger.is(&Address::root(), |run| run.is_cancelled);
        let is_real = |(step, (_, wait)): (&Address, &(u64, Wait))| {
            self.machine.is_live(step) || (is_cancelled && wait.kind() == "uncertain")
        };
        assert!(summary.waits.iter().all(is_real), "the summary lists a wait that is over");
        for actor in self.actors.iter().filter(|actor| actor.stop.is_none()) {
            assert!(self.ledger.stopped_by(&actor.start.step).is_none(), "`{}` is not told to stop", actor.start.step);
        }
        let is_busy = !self.lookups.is_empty() || self.actors.iter().any(Actor::can_move);
        let is_waiting = summary.waits.keys().any(|step| self.machine.is_live(step));
        assert!(is_busy || is_waiting, "the run is idle with nothing pending");
        assert!(
            !self.machine.can_park() || !self.actors.iter().any(Actor::is_plain),
            "the run parks while an op works"
        );
        if self.rng.u32(0..25) == 0 {
            self.check_replay();
        }
    }

    fn check_replay(&mut self) {
        let (shadow, seen) = &mut self.shadow;
        for event in &self.store.events[std::mem::replace(seen, self.store.events.len())..] {
            shadow.replay(event).unwrap_or_else(|error| panic!("the journal cannot be replayed: {error}"));
        }
        let (replayed, live) = (format!("{shadow:?}"), format!("{:?}", self.machine));
        assert!(replayed == live, "replay differs from the live state\nreplay: {replayed}\nlive:   {live}");
        self.count("replays compared");
    }

    fn next_happening(&mut self, has_more: bool) {
        let movers: Vec<usize> = (0..self.actors.len()).filter(|at| self.actors[*at].can_move()).collect();
        let may_restart = self.restarts_left > 0 && self.durability != Durability::None;
        match self.rng.u32(0..200) {
            0 if may_restart => self.pause(),
            1..=3 if self.is_wild => self.cancel_something(),
            4 if self.is_wild => self.now = self.now.max(self.machine.next_deadline().unwrap_or(self.now)),
            5..=8 => self.send_early(),
            9..=30 if matches!(self.durability, Durability::Sync | Durability::Async) => self.store.flush_all(),
            31..=45 => self.end_a_wait(false),
            46..=120 if has_more => {}
            _ if !self.lookups.is_empty() && (movers.is_empty() || self.chance(50)) => {
                let (step, key) = self.lookups.swap_remove(self.rng.usize(..self.lookups.len()));
                self.machine.looked_up(self.now, &step, self.world.cache.get(&key).cloned());
            }
            _ if !movers.is_empty() => {
                // Often the same op moves many times over, which fills buffers and starves the others.
                let at = if self.setup.seed.is_multiple_of(3) && self.chance(80) {
                    0
                } else {
                    self.rng.usize(..movers.len())
                };
                self.move_actor(movers[at]);
            }
            _ if has_more => {}
            _ if may_restart && self.machine.can_park() && self.chance(50) => self.park(),
            _ => self.end_a_wait(true),
        }
    }

    fn finish(&mut self) {
        self.store.flush_all();
        assert!(self.actors.is_empty(), "the run ended while an op runs");
        assert!(self.ledger.summary.status.is_final(), "the machine is final and the summary is not");
        let status = self.ledger.summary.status;
        assert!(self.machine.cancel(self.now, &Address::root(), "operator").is_err(), "a final run takes a cancel");
        while !self.ledger.summary.waits.is_empty() {
            self.count("write resolved after a cancel");
            self.end_a_wait(true);
            self.take_events();
            self.take_commands();
        }
        self.machine.advance(Time(self.now.0 + 1_000_000), &self.host, usize::MAX);
        self.take_events();
        assert_eq!(self.ledger.summary.status, status, "a final state has changed");
        if self.chance(25) {
            self.check_replay();
        }
    }
}
