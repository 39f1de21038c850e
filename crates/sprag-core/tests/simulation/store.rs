//! The fake store: a journal of which some prefix is known to be on disk.

use std::collections::BTreeSet;

use fastrand::Rng;
use sprag_core::Effect;
use sprag_core::journal::{Body, Event};

#[derive(Default)]
pub struct Store {
    pub events: Vec<Event>,
    /// So many events outlive any crash.
    pub durable: usize,
    /// Events pass through their JSON form.
    pub uses_json: bool,
}

impl Store {
    pub fn append(&mut self, event: Event) {
        if self.uses_json {
            let text = serde_json::to_string(&event).expect("an event has a JSON form");
            let read: Event = serde_json::from_str(&text).unwrap_or_else(|why| panic!("{text} cannot be read: {why}"));
            assert_eq!(read, event, "an event changes on its way through JSON");
        }
        self.events.push(event);
    }

    /// Puts the events up to `seq` on disk, and sometimes more.
    pub fn flush(&mut self, seq: u64, rng: &mut Rng) {
        assert!(seq as usize <= self.events.len(), "an op waits for an event that was never recorded");
        let more = if rng.u32(0..4) == 0 { rng.usize(..=self.events.len()) } else { 0 };
        self.durable = self.durable.max(seq as usize).max(more);
    }

    pub fn flush_all(&mut self) {
        self.durable = self.events.len();
    }

    /// What `durability: none` keeps: the run's own events, writes and waits with what ends them.
    pub fn least_kept(&self) -> impl Iterator<Item = &Event> {
        let mut followed = BTreeSet::new();
        self.events.iter().filter(move |event| match &event.body {
            Body::StepStarted { effect: Effect::Read, .. } | Body::Item { .. } | Body::BlockStarted(_) => false,
            Body::StepStarted { .. } | Body::WaitOpened(_) => {
                followed.insert(&event.step);
                true
            }
            _ => event.step.is_root() || followed.contains(&event.step),
        })
    }
}
