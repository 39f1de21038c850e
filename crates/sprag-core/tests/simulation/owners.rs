//! How a run loses its owner, by a crash, a pause or parking, and how the next one takes it over.

use sprag_core::journal::{Body, Summary};
use sprag_core::machine::Outcome;
use sprag_core::plan::Durability;
use sprag_core::{Address, Effect, Map};

use crate::driver::Driver;
use crate::ledger::Ledger;

impl Driver {
    /// How many events are on disk, if the owner dies now.
    pub fn crash_point(&mut self) -> Option<usize> {
        let (durable, recorded) = (self.store.durable, self.store.events.len());
        if let Some(planned) = self.setup.crash_at.take_if(|planned| *planned <= recorded) {
            return Some(planned.max(durable));
        }
        let is_recovering = self.store.events.iter().rev().take(4).any(|event| event.body == Body::RunResumed);
        let crashes = self.crashes_left > 0 && self.chance(if is_recovering { 20 } else { 4 });
        self.crashes_left -= u32::from(crashes);
        self.coverage.add("crashes during recovery", u64::from(crashes && is_recovering));
        crashes.then(|| if self.chance(40) { durable } else { self.rng.usize(durable..=recorded) })
    }

    pub fn crash(&mut self, kept: usize) {
        self.count("crashes");
        self.store.events.truncate(kept);
        if self.durability == Durability::None {
            self.is_abandoned = true;
            return self.check_cut_writes();
        }
        self.store.flush_all();
        self.ledger = Ledger::new(self.setup.model.clone());
        self.store.events.iter().for_each(|event| self.ledger.apply(event));
        self.check_cut_writes();
        if self.shadow.1 > kept {
            self.shadow = (self.setup.machine(), 0);
        }
        self.replay();
        self.take_over();
    }

    /// Without any workflow, the report of a dead run lists each `once` write that was running.
    fn check_cut_writes(&mut self) {
        let mut summary = Summary::default();
        self.store.least_kept().for_each(|event| summary.apply(event));
        let pending = summary.report("run", false).pending;
        for actor in self.actors.iter().filter(|it| it.is_launched && it.start.effect == Effect::Once) {
            let is_listed = pending.iter().any(|it| it.id == actor.start.step && it.wait.kind() == "uncertain");
            assert!(is_listed, "the report does not list the cut write `{}`", actor.start.step);
            self.coverage.add("cut writes", 1);
        }
    }

    /// A new process reads the journal.
    fn replay(&mut self) {
        (self.machine, self.actors, self.lookups) = (self.setup.machine(), Vec::new(), Vec::new());
        for event in &self.store.events {
            self.machine.replay(event).unwrap_or_else(|error| panic!("the journal cannot be replayed: {error}"));
        }
        self.now.0 += self.rng.i64(0..30);
    }

    pub fn take_over(&mut self) {
        if self.is_wild && self.chance(3) {
            self.cancel_something();
        }
        if !self.machine.is_final() {
            self.machine.start(self.now, Map::new());
        }
    }

    pub fn park(&mut self) {
        let status = self.ledger.summary.parked_status();
        self.machine.record_outside(
            self.now,
            &Address::root(),
            Body::RunParked { status, deadline: None, paused: false },
        );
        self.take_events();
        let report = self.ledger.summary.report("run", false);
        assert!(report.status == status && !report.pending.is_empty(), "the run parks for no stated reason");
        self.hand_over();
    }

    pub fn pause(&mut self) {
        self.machine.pause();
        let (before, mut grace) = (self.store.events.len(), self.rng.u32(0..6));
        loop {
            self.machine.advance(self.now, &self.host, usize::MAX);
            self.take_events();
            self.take_commands();
            match self.actors.iter().position(|actor| actor.is_launched && actor.can_move()).filter(|_| grace > 0) {
                Some(at) => self.move_actor(at),
                None => {
                    let Some(actor) = self.actors.pop() else { break };
                    let outcome = if actor.is_launched { Outcome::Stopped } else { Outcome::NotStarted };
                    self.machine.op_ended(self.now, &actor.start.step, outcome, &self.host);
                }
            }
            grace = grace.saturating_sub(1);
        }
        let starts = self.store.events[before..].iter().any(|event| matches!(event.body, Body::StepStarted { .. }));
        assert!(!starts, "an op starts during a pause");
        if !self.machine.is_final() {
            self.machine.record_outside(self.now, &Address::root(), Body::RunPaused { error: None, unasked: false });
            self.take_events();
            self.hand_over();
        }
    }

    /// The owner leaves in good order. A decision may be recorded before the next one comes.
    fn hand_over(&mut self) {
        self.restarts_left -= 1;
        self.store.flush_all();
        self.replay();
        if self.chance(50) {
            self.end_a_wait(true);
        }
        self.take_over();
    }
}
