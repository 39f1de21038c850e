//! Reads back what this process has committed, and hands the spans that end there to the outbox.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use sprag_core::Error;
use sprag_core::journal::Body;
use sprag_runtime::store::{Fence, Store};
use sprag_runtime::{Committed, Engine, Events};

use super::fold::Fold;
use super::ids::Sampler;
use super::outbox::Outbox;
use super::warning;
use crate::locked;

/// How long commits gather before they are read.
const LINGER: Duration = Duration::from_millis(100);
/// The most stretches that wait to be read.
const MAX_STRETCHES: usize = 50_000;
/// The most runs whose open spans are kept. Any other is folded from its start.
const MAX_FOLDS: usize = 4096;

/// The first and last event of what one owner of a run has committed. A run's owners sort in their order.
type Stretches = BTreeMap<(String, Fence), (u64, u64)>;

#[derive(Default)]
pub(super) struct Notices {
    waiting: Mutex<Waiting>,
    changed: Condvar,
    /// How many committed events have not been read, for now or for good.
    unread: AtomicU64,
}

#[derive(Default)]
struct Waiting {
    stretches: Stretches,
    has_overflowed: bool,
    is_closed: bool,
}

impl Notices {
    pub fn add(&self, Committed { run, fence, first, last }: Committed<'_>) {
        let (key, mut waiting) = ((run.to_owned(), fence), locked(&self.waiting));
        let count = waiting.stretches.len();
        let before = match waiting.stretches.get_mut(&key) {
            Some((_, end)) => std::mem::replace(end, last),
            None if count < MAX_STRETCHES => {
                waiting.stretches.insert(key, (first, last));
                first - 1
            }
            None => {
                waiting.has_overflowed = true;
                first - 1
            }
        };
        self.unread.fetch_add(last - before, Ordering::Relaxed);
        if count == 0 {
            self.changed.notify_one();
        }
    }

    pub fn close(&self) {
        locked(&self.waiting).is_closed = true;
        self.changed.notify_one();
    }

    pub fn unread(&self) -> u64 {
        self.unread.load(Ordering::Relaxed)
    }

    fn take(&self) -> Waiting {
        let is_idle = |waiting: &mut Waiting| waiting.stretches.is_empty() && !waiting.is_closed;
        let waiting = self.changed.wait_while(locked(&self.waiting), is_idle).unwrap_or_else(PoisonError::into_inner);
        let lingered = self.changed.wait_timeout_while(waiting, LINGER, |waiting| !waiting.is_closed);
        std::mem::take(&mut lingered.unwrap_or_else(PoisonError::into_inner).0)
    }
}

pub(super) struct Reader {
    pub store: Arc<dyn Store>,
    /// It checks the workflows that runs began with, which say what their models' names stand for.
    pub engine: Engine,
    pub outbox: Arc<Outbox>,
    pub sampler: Sampler,
    pub has_content: bool,
    pub warn: fn(&Error),
}

impl Reader {
    pub fn run(self, notices: &Notices) {
        let mut folds = BTreeMap::new();
        loop {
            let Waiting { stretches, has_overflowed, is_closed } = notices.take();
            if has_overflowed {
                (self.warn)(&warning("spans are lost: runs are committed faster than the exporter reads them"));
            }
            for ((run, _), stretch) in stretches {
                match self.read(&run, folds.remove(&run), stretch, &notices.unread) {
                    Ok(fold) => folds.extend(fold.filter(Fold::is_driven).map(|fold| (run, fold))),
                    Err(error) => (self.warn)(&warning(format!("spans of the run `{run}` are lost: {error}"))),
                }
                if folds.len() > MAX_FOLDS {
                    folds.pop_first();
                }
            }
            if is_closed {
                return self.outbox.close();
            }
            self.outbox.wake();
        }
    }

    /// Folds a run up to `last`, and exports what ends from `first` on. `None` if the run is not sampled.
    fn read(
        &self,
        run: &str,
        mut fold: Option<Fold>,
        (first, last): (u64, u64),
        unread: &AtomicU64,
    ) -> Result<Option<Fold>, Error> {
        let mut counted = first - 1;
        for event in Events::new(self.store.clone(), run, fold.as_ref().map_or(0, |fold| fold.seq)) {
            let event = event?;
            if let Body::RunCreated(creation) = &event.body {
                let place = self.sampler.place(creation);
                fold = place.map(|place| Fold::new(run, creation, place, self.has_content, self.engine.clone()));
            }
            let Some(fold) = &mut fold else { break };
            for ended in fold.apply(&event).into_iter().filter(|_| event.seq >= first) {
                self.outbox.push(&fold.trace.tenant, fold.trace.span(ended).encode());
            }
            unread.fetch_sub(event.seq.saturating_sub(counted), Ordering::Relaxed);
            counted = counted.max(event.seq);
            if event.seq >= last {
                break;
            }
        }
        unread.fetch_sub(last.saturating_sub(counted), Ordering::Relaxed);
        Ok(fold)
    }
}
