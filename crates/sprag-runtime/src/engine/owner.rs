//! Owning a run, and hearing of requests to it meanwhile.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sprag_core::journal::{Body, Report, Status, Summary};
use sprag_core::plan::{Durability, Workflow};
use sprag_core::{Address, Code, Error};
use tokio::sync::mpsc;

use super::{Engine, status_of};
use crate::drive::{Control, Sender};
use crate::inbox::Letter;
use crate::journal::Log;
use crate::store::Fence;
use crate::{Driven, Driving};

/// How often the inbox is looked at.
const INBOX_POLL: Duration = Duration::from_millis(20);
pub(super) const POLL: Duration = Duration::from_millis(5);
/// A process that only records a decision owns the run for a moment, which must not count as "busy".
const MOMENT: Duration = Duration::from_millis(100);
const LONG_MOMENT: Duration = Duration::from_secs(2);

/// Proof that this process owns a run, until it is dropped.
pub(crate) struct Owned {
    pub engine: Engine,
    pub run: String,
    fence: Fence,
}

impl Engine {
    pub(super) fn owned(&self, run: &str, fence: Fence) -> Owned {
        Owned { engine: self.clone(), run: run.to_owned(), fence }
    }

    pub(super) async fn try_own(&self, run: &str) -> Result<Option<Owned>, Error> {
        let (engine, run) = (self.clone(), run.to_owned());
        self.with_store(move |store| Ok(store.own(&run)?.map(|fence| engine.owned(&run, fence)))).await
    }

    pub(super) async fn own(&self, run: &str, waits: bool) -> Result<Owned, Error> {
        let began = Instant::now();
        loop {
            if let Some(owned) = self.try_own(run).await? {
                return Ok(owned);
            }
            let is_running = status_of(&self.row(run).await?)? == Status::Running;
            if !waits && began.elapsed() > if is_running { MOMENT } else { LONG_MOMENT } {
                return Err(Error::new(Code::RunBusy, format!("the run is busy: another process is driving `{run}`"))
                    .hint(format!(
                        "watch it with `sprag events {run} --follow`, or stop it with `sprag pause {run}`"
                    )));
            }
            tokio::time::sleep(if waits { INBOX_POLL } else { POLL }).await;
        }
    }

    /// Carries letters to the runs that this engine drives, for as long as there are any.
    async fn carry_letters(self, alive: Arc<()>) {
        loop {
            tokio::time::sleep(INBOX_POLL).await;
            // Taken before the reading: a driver that starts later may follow one that has acted on these letters.
            let senders: HashMap<String, Sender> = {
                let driven = self.driven();
                if driven.runs.is_empty() {
                    return drop(alive);
                }
                driven.runs.iter().map(|(run, (sender, _))| (run.clone(), sender.clone())).collect()
            };
            // A driver that is stopping leaves its letters to the next owner.
            match self.with_store(|store| Letter::read(&**store, None)).await {
                Ok(letters) => letters.into_iter().for_each(|(run, letter)| {
                    drop(senders.get(&run).map(|sender| sender.send(Control::Letter(letter))));
                }),
                Err(error) => senders.values().for_each(|sender| drop(sender.send(Control::Fault(error.clone())))),
            }
        }
    }
}

impl Owned {
    pub fn log(&self, summary: Summary, durability: Durability) -> Log {
        Log::new(self.engine.writer().clone(), &self.run, self.fence, summary, durability)
    }

    /// From now on, requests to the run come through this channel.
    pub fn listen(&self, workflow: Option<Arc<Workflow>>) -> (Sender, mpsc::UnboundedReceiver<Control>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut driven = self.engine.driven();
        driven.runs.insert(self.run.clone(), (sender.clone(), workflow));
        if driven.carrier.strong_count() == 0 {
            let alive = Arc::new(());
            driven.carrier = Arc::downgrade(&alive);
            tokio::spawn(self.engine.clone().carry_letters(alive));
        }
        (sender, receiver)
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
        if log.summary.status == Status::Running {
            log.record(&Address::root(), Body::RunResumed);
        }
        log.record(&Address::root(), Body::RunPaused { error: Some(fault) });
        let committed = log.commit().await;
        let stopped = Driving::stopped(&store, self.conclude(&log, committed).await?, log.on_disk());
        Ok(Driving { first_seq: seq + 1, ..stopped })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.engine.driven().runs.remove(&self.run);
        // A lock that cannot be given up goes with the process. Until then others are told that the run is busy.
        drop(self.engine.store().release(&self.run));
    }
}
