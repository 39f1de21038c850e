//! The latest events of a run that this process drives. The run never waits for a watcher: old events make room.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sprag_core::Value;
use sprag_core::journal::{Body, Event};
use tokio::sync::Notify;

/// About how many bytes of events are held.
const CAPACITY: usize = 8 << 20;
/// How many elements of a list are weighed.
const SAMPLE: usize = 8;
/// How many events a watcher takes at once.
pub(super) const AT_ONCE: usize = 1024;

pub(crate) struct Feed {
    ring: Mutex<Ring>,
    pub(super) changed: Notify,
    /// The journal will not have the events that leave the feed.
    pub(super) is_lossy: bool,
}

struct Ring {
    events: VecDeque<(Event, usize)>,
    /// The number of the event before the first that is held.
    before: u64,
    weight: usize,
    is_closed: bool,
}

pub(super) enum Taken {
    Events(Vec<Event>),
    /// The events up to this number have left the feed.
    Behind(u64),
    NoneYet,
    Closed,
}

impl Feed {
    pub fn new(before: u64, is_lossy: bool) -> Self {
        let ring = Ring { events: VecDeque::new(), before, weight: 0, is_closed: false };
        Self { ring: Mutex::new(ring), changed: Notify::new(), is_lossy }
    }

    fn ring(&self) -> MutexGuard<'_, Ring> {
        self.ring.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn publish(&self, events: impl Iterator<Item = Event>) {
        let mut ring = self.ring();
        while ring.weight > CAPACITY
            && let Some((event, weight)) = ring.events.pop_front()
        {
            (ring.before, ring.weight) = (event.seq, ring.weight - weight);
        }
        for event in events {
            let weight = weigh(&event);
            ring.weight += weight;
            ring.events.push_back((event, weight));
        }
        drop(ring);
        self.changed.notify_waiters();
    }

    pub fn close(&self) {
        self.ring().is_closed = true;
        self.changed.notify_waiters();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.ring().is_closed
    }

    pub(super) fn take(&self, after: u64) -> Taken {
        let ring = self.ring();
        let Some(seen) = after.checked_sub(ring.before) else { return Taken::Behind(ring.before) };
        let events = ring.events.iter().skip(seen as usize).take(AT_ONCE).map(|(event, _)| event.clone());
        match (events.collect::<Vec<Event>>(), ring.is_closed) {
            (events, _) if !events.is_empty() => Taken::Events(events),
            (_, true) => Taken::Closed,
            (_, false) => Taken::NoneYet,
        }
    }
}

fn weigh(event: &Event) -> usize {
    size_of::<Event>()
        + match &event.body {
            Body::Item { value, .. }
            | Body::Emit { value, .. }
            | Body::StepCompleted { value, .. }
            | Body::StepReturned { value }
            | Body::StepStarted { args: value, .. }
            | Body::MessageReceived { value: Some(value), .. } => estimate(value),
            _ => 0,
        }
}

/// A long list is judged by its first few elements, so that this stays quick.
fn estimate(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.data().len(),
            Value::List(list) => {
                let sample: usize = list.iter().take(SAMPLE).map(estimate).sum();
                sample.saturating_mul(list.len().div_ceil(SAMPLE)).min(CAPACITY)
            }
            Value::Object(map) => map.iter().map(|(_, field)| estimate(field)).sum(),
            _ => 0,
        }
}
