//! The spans that wait to be sent, and the count of those that never will be.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use sprag_core::Error;
use tokio::sync::Notify;

use super::warning;
use crate::locked;

/// With so many bytes waiting, further spans are dropped.
const MAX_BYTES: usize = 16 << 20;
/// A request ends with the span that brings it to either.
const BATCH_SPANS: usize = 512;
const BATCH_BYTES: usize = 1 << 20;
/// The least time between warnings, apart from the last.
const QUIET: Duration = Duration::from_secs(60);

type Tenant = Option<String>;

pub(super) struct Outbox {
    state: Mutex<State>,
    changed: Notify,
    warn: fn(&Error),
    /// The count in the latest warning, and its time. It is held while warning, so that the last one is not cut off.
    told: Mutex<(u64, Option<Instant>)>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Tenant, Vec<u8>)>,
    bytes: usize,
    /// Whose spans the request under way holds.
    under_way: Vec<Tenant>,
    is_closed: bool,
    /// How many the collector has taken.
    taken: usize,
    dropped: BTreeMap<Tenant, u64>,
    /// Why the latest were dropped.
    reason: String,
}

impl State {
    fn count(&mut self, spans: impl IntoIterator<Item = Tenant>, reason: &str) {
        let mut spans = spans.into_iter().peekable();
        if spans.peek().is_some() {
            reason.clone_into(&mut self.reason);
        }
        spans.for_each(|tenant| *self.dropped.entry(tenant).or_default() += 1);
    }
}

impl Outbox {
    pub fn new(warn: fn(&Error)) -> Self {
        Self { state: Mutex::default(), changed: Notify::new(), warn, told: Mutex::default() }
    }

    pub fn push(&self, tenant: &Tenant, span: Vec<u8>) {
        let mut state = locked(&self.state);
        if state.bytes + span.len() > MAX_BYTES {
            return state.count([tenant.clone()], "they came faster than the collector took them");
        }
        state.bytes += span.len();
        state.waiting.push_back((tenant.clone(), span));
        if state.waiting.len() >= BATCH_SPANS || state.bytes >= BATCH_BYTES {
            self.wake();
        }
    }

    /// Has what waits sent, though it fills no request.
    pub fn wake(&self) {
        self.changed.notify_one();
    }

    /// No more spans will come.
    pub fn close(&self) {
        locked(&self.state).is_closed = true;
        self.wake();
    }

    pub fn is_closed(&self) -> bool {
        locked(&self.state).is_closed
    }

    /// The spans of the next request, which `settle` must follow. `None` when there will be no more.
    pub async fn take(&self) -> Option<Vec<Vec<u8>>> {
        loop {
            let (is_closed, batch) = (self.is_closed(), self.batch());
            if is_closed || !batch.is_empty() {
                return Some(batch).filter(|batch| !batch.is_empty());
            }
            self.changed.notified().await;
        }
    }

    fn batch(&self) -> Vec<Vec<u8>> {
        let (mut state, mut batch, mut bytes) = (locked(&self.state), Vec::new(), 0);
        while batch.len() < BATCH_SPANS
            && bytes < BATCH_BYTES
            && let Some((tenant, span)) = state.waiting.pop_front()
        {
            bytes += span.len();
            state.under_way.push(tenant);
            batch.push(span);
        }
        state.bytes -= bytes;
        batch
    }

    /// Ends the request under way, of whose spans `lost` are dropped. A collector does not say which it rejects.
    pub fn settle(&self, lost: usize, reason: &str) {
        let mut state = locked(&self.state);
        let sent = std::mem::take(&mut state.under_way);
        state.taken += sent.len().saturating_sub(lost);
        state.count(sent.into_iter().take(lost), reason);
        drop(state);
        if !self.is_closed() && locked(&self.told).1.is_none_or(|time| time.elapsed() >= QUIET) {
            self.tell();
        }
    }

    /// Drops all that is left, and gives the last warning. `unread` events were never made into spans.
    pub fn abandon(&self, unread: u64) {
        let mut state = locked(&self.state);
        let (sent, waiting) = (std::mem::take(&mut state.under_way), std::mem::take(&mut state.waiting));
        state.bytes = 0;
        let left = sent.into_iter().chain(waiting.into_iter().map(|(tenant, _)| tenant));
        state.count(left, "the collector had not taken them when sprag ended");
        drop(state);
        self.tell();
        if unread > 0 {
            (self.warn)(&warning(format!(
                "the exporter did not read {unread} events, so spans that end there are lost"
            )));
        }
    }

    pub fn taken(&self) -> usize {
        locked(&self.state).taken
    }

    pub fn dropped(&self, tenant: Option<&str>) -> u64 {
        locked(&self.state).dropped.get(&tenant.map(str::to_owned)).copied().unwrap_or(0)
    }

    fn tell(&self) {
        let (mut told, state) = (locked(&self.told), locked(&self.state));
        let (total, reason) = (state.dropped.values().sum(), state.reason.clone());
        drop(state);
        if total > told.0 {
            *told = (total, Some(Instant::now()));
            let spans = if total == 1 { "span" } else { "spans" };
            (self.warn)(&warning(format!("{total} {spans} dropped in all: {reason}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_past_the_bound_are_dropped_and_counted_for_their_tenant() {
        let (outbox, tenant) = (Outbox::new(|_| {}), Some("a".to_owned()));
        (0..20).for_each(|_| outbox.push(&tenant, vec![0; MAX_BYTES / 16]));
        assert_eq!((outbox.dropped(Some("a")), outbox.dropped(None)), (4, 0));
        assert_eq!(outbox.batch().len(), 1);
        outbox.push(&None, vec![0]);
        outbox.abandon(0);
        assert_eq!((outbox.dropped(Some("a")), outbox.dropped(None)), (20, 1));
    }
}
