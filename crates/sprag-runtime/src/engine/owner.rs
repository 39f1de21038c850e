//! Owning a run.

use std::time::{Duration, Instant};

use sprag_core::journal::{Body, Report, Status, Summary};
use sprag_core::plan::Durability;
use sprag_core::{Address, Code, Error};

use super::live::INBOX_POLL;
use super::{Engine, status_of};
use crate::journal::Log;
use crate::store::{Fence, unknown_run};
use crate::{Driven, Driving};

pub(super) const POLL: Duration = Duration::from_millis(5);
/// A process that only records a decision owns the run for a moment, which must not count as "busy".
pub(super) const MOMENT: Duration = Duration::from_millis(100);
const LONG_MOMENT: Duration = Duration::from_secs(2);

/// Proof that this process owns a run, until it is dropped.
pub(crate) struct Owned {
    /// That of the run's tenant, whoever asked for it.
    pub engine: Engine,
    pub run: String,
    pub fence: Fence,
}

pub(super) fn busy(run: &str) -> Error {
    Error::new(Code::RunBusy, format!("the run is busy: another process is driving `{run}`"))
        .hint(format!("watch it with `sprag events {run} --follow`, or stop it with `sprag pause {run}`"))
}

impl Engine {
    pub(super) fn owned(&self, run: &str, fence: Fence) -> Owned {
        Owned { engine: self.clone(), run: run.to_owned(), fence }
    }

    pub(super) async fn try_own(&self, run: &str) -> Result<Option<Owned>, Error> {
        let (engine, run) = (self.clone(), run.to_owned());
        self.with_store(move |store| {
            let tenant = store.run(&run)?.ok_or_else(|| unknown_run(&run))?.tenant;
            Ok(store.own(&run)?.map(|fence| engine.of_tenant(tenant.as_deref()).owned(&run, fence)))
        })
        .await
    }

    pub(super) async fn own(&self, run: &str, waits: bool) -> Result<Owned, Error> {
        let began = Instant::now();
        loop {
            if let Some(owned) = self.try_own(run).await? {
                return Ok(owned);
            }
            let is_running = status_of(&self.row(run).await?)? == Status::Running;
            if !waits && began.elapsed() > if is_running { MOMENT } else { LONG_MOMENT } {
                return Err(busy(run));
            }
            tokio::time::sleep(if waits { INBOX_POLL } else { POLL }).await;
        }
    }
}

impl Owned {
    pub fn log(&self, summary: Summary, durability: Durability) -> Log {
        Log::new(self.engine.writer().clone(), &self.run, self.fence, summary, durability)
    }

    /// Lets go of the run after its last commit. If that failed, the report says what the store has, and why.
    pub async fn conclude(self, log: &Log, committed: Result<(), Error>) -> Result<Driven, Error> {
        let (engine, run) = (self.engine.clone(), self.run.clone());
        drop(self);
        let Err(fault) = committed else { return Ok(log.summary.report(&run, false).into()) };
        let stored = match engine.report(&run).await {
            Ok(report) if report.status.is_final() => return Ok(report.into()),
            Ok(report) => report,
            Err(_) => {
                Report { run, workflow: log.summary.workflow.clone(), usage: log.summary.usage, ..Report::default() }
            }
        };
        Ok(Report { status: Status::Paused, error: Some(fault), ..stored }.into())
    }

    /// Records that this host cannot drive the run, and why.
    pub async fn pause_for(self, summary: Summary, fault: Error) -> Result<Driving, Error> {
        let (store, seq) = (self.engine.store().clone(), summary.seq);
        let mut log = self.log(summary, Durability::Sync);
        record_pause(&mut log, Some(fault));
        let committed = log.commit().await;
        let stopped = Driving::stopped(&store, self.conclude(&log, committed).await?, log.on_disk());
        Ok(Driving { first_seq: seq + 1, ..stopped })
    }
}

/// Pauses a run that nobody drives.
pub(super) fn record_pause(log: &mut Log, error: Option<Error>) {
    if log.summary.status == Status::Running {
        log.record(&Address::root(), Body::RunResumed);
    }
    log.record(&Address::root(), Body::RunPaused { error, unasked: false });
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.stop_listening();
        // A lock that cannot be given up goes with the process. Until then others are told that the run is busy.
        drop(self.engine.shared.store.release(&self.run));
    }
}
