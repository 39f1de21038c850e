//! Follows a run from a request on: what it yields and emits, and then its report.
//!
//! The report is folded from the journal up to the event that ends the wait, so a repeated request gets the same one.

use std::collections::HashSet;
use std::sync::Arc;

use sprag_core::journal::{Body, Event, Overview, Status, Summary};
use sprag_core::{Address, Error};
use sprag_runtime::{Done, Seen, Watcher};

use crate::desk::{Desk, StreamPermit};
use crate::life::Phase;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// It ends, parks, pauses or is held.
    Stopped,
    /// The same, but a pause that another process makes on the way to a cancel does not count.
    Cancelled,
    Final,
}

pub(crate) enum Piece {
    /// An `item` that the workflow yields, an `emit`, a `stream_reset` of those items, or `events_missed`.
    Event(Seen),
    /// The last piece. If the server closes first, the run may not have come as far as was asked.
    Report(Box<Overview>),
}

pub(crate) struct Tail {
    desk: Arc<Desk>,
    run: String,
    /// The wait ends at this event at the earliest.
    from: u64,
    until: Until,
    watcher: Watcher,
    summary: Summary,
    is_batch: bool,
    /// The running steps whose items have gone out.
    yielding: HashSet<Address>,
    _permit: Option<StreamPermit>,
}

impl Tail {
    /// `watcher` starts at the run's first event.
    pub fn new(desk: &Arc<Desk>, done: &Done, until: Until, watcher: Watcher, permit: Option<StreamPermit>) -> Self {
        let (desk, run, (summary, is_batch, yielding)) = (desk.clone(), done.run.clone(), Default::default());
        Self { desk, run, from: done.seq, until, watcher, summary, is_batch, yielding, _permit: permit }
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    fn is_over(&self) -> bool {
        let Summary { status, error, seq, origin, waits, .. } = &self.summary;
        // A run that cannot park stays live for a person, who must hear of that.
        let asks = || !origin.is_durable && waits.values().any(|(_, wait)| wait.asks());
        let has_stopped = !matches!(status, Status::Queued | Status::Running) || asks();
        let is_enough = match self.until {
            Until::Stopped => has_stopped,
            Until::Cancelled => has_stopped && (*status != Status::Paused || error.is_some()),
            Until::Final => false,
        };
        *seq >= self.from && (is_enough || status.is_final())
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Piece, Error> {
        while !self.is_over() {
            let seen = tokio::select! {
                biased;
                seen = self.watcher.next() => seen?,
                () = self.desk.life.reaches(Phase::Closing) => return self.current().await,
            };
            match seen {
                Some(Seen::Event(event)) if !self.take(&event) => {}
                Some(seen) => return Ok(Piece::Event(seen)),
                None => return self.current().await,
            }
        }
        // What its rows wait for and have used is not in a batch's own events.
        if self.is_batch {
            return self.current().await;
        }
        Ok(Piece::Report(Box::new(self.summary.overview(&self.run, self.summary.status == Status::Running))))
    }

    async fn current(&self) -> Result<Piece, Error> {
        Ok(Piece::Report(Box::new(self.desk.engine.overview(&self.run).await?)))
    }

    /// Returns whether the event goes out.
    fn take(&mut self, event: &Event) -> bool {
        self.summary.apply(event);
        match &event.body {
            Body::RunCreated(creation) => self.is_batch = creation.batch.is_some(),
            Body::Item { yielded: true, .. } => {
                self.yielding.insert(event.step.clone());
                return true;
            }
            Body::Emit { .. } => return true,
            Body::StreamReset { .. } => return self.yielding.contains(&event.step),
            Body::StepCompleted { .. } | Body::StepFailed { .. } | Body::StepCancelled { .. } => {
                self.yielding.remove(&event.step);
            }
            _ => {}
        }
        false
    }

    pub async fn report(mut self) -> Result<Overview, Error> {
        loop {
            if let Piece::Report(overview) = self.next().await? {
                return Ok(*overview);
            }
        }
    }
}
