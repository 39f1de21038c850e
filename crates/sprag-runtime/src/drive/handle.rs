//! How a caller says how to drive a run, and its handle on the driver.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Shared;
use sprag_core::journal::Report;
use sprag_core::plan::{Durability, Limits};
use sprag_core::{Code, Error};
use tokio::sync::{mpsc, watch};

use super::{Budget, Control, Sender};
use crate::journal::Feed;
use crate::store::Store;
use crate::{BoxFuture, Tally, Watcher};

/// This process's part in a cluster.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Alone,
    /// With `pins`, a run that uses this host's files or processes stays on it.
    Worker { pins: bool },
    /// It leaves the run to the workers, and follows it. To cancel a run it drives it, up to its first op.
    Client,
}

#[derive(Clone, Default)]
pub struct DriveOptions {
    pub role: Role,
    /// Stay for a `sleep`, a retry or a thread that a live run holds, instead of parking.
    pub wait_for_timers: bool,
    /// Never park, until `Driving::keep_live(false)`.
    pub keep_live: bool,
    /// Do not park while a question or an approval is open, until `Driving::keep_live(false)`.
    pub stay_for_people: bool,
    /// Gets the report, once, when the run has nothing to do for a while and stays live for a wait all the same.
    /// Until then it also gets one for each approval that holds up a worker.
    pub on_stay: Option<mpsc::Sender<Report>>,
    /// Keep the latest events for `Driving::watch`.
    pub watch: bool,
    /// New limits for a run that is resumed.
    pub limits: Limits,
    /// Wait for a live owner to let go, instead of refusing with `run_busy`.
    pub wait_for_owner: bool,
    /// A server drives it of its own accord. It stays only for near timers, and nobody has repaired anything.
    pub unattended: bool,
    /// A batch without a file for its rows prints them on stdout.
    pub print_rows: bool,
    /// The batch that drives this run as one of its rows.
    pub(crate) batch: Option<String>,
    pub(crate) budget: Option<Arc<Budget>>,
    /// Carry out a cancel of a step, and start nothing.
    pub(crate) only_stops: bool,
    /// Who takes a step of the hand-out protocol with this drive.
    pub(crate) hands_out_for: Option<String>,
}

impl DriveOptions {
    pub fn for_server() -> Self {
        Self { wait_for_timers: true, watch: true, unattended: true, ..Self::default() }
    }

    pub fn in_role(self, role: Role) -> Self {
        Self { role, ..self }
    }
}

/// How a driver left its run.
#[derive(Clone, Debug)]
pub struct Driven {
    pub report: Report,
    /// What did not settle, or could not be cleaned up.
    pub warnings: Vec<Error>,
    /// For a batch, how its rows stand.
    pub tally: Option<Tally>,
}

impl From<Report> for Driven {
    fn from(report: Report) -> Self {
        Self { report, warnings: Vec::new(), tally: None }
    }
}

/// A run that a task of this process drives. Dropping the handle does not stop it.
#[derive(Clone)]
pub struct Driving {
    pub(crate) run: String,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) control: Option<Sender>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) first_seq: u64,
    pub(crate) tally: Option<watch::Receiver<Tally>>,
    pub(crate) end: Shared<BoxFuture<Result<Driven, Error>>>,
}

/// Closes the feed however the task ends.
struct Closer(Arc<Feed>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Driving {
    /// `feed` holds the events after `seq`.
    pub(crate) fn spawn(
        (run, store): (String, Arc<dyn Store>),
        control: Option<Sender>,
        (feed, seq): (Arc<Feed>, u64),
        work: impl Future<Output = Result<Driven, Error>> + Send + 'static,
    ) -> Self {
        // A driver is large, and would otherwise be copied into each future around it.
        let (closer, work) = (Closer(feed.clone()), Box::pin(work));
        let task = tokio::spawn(async move {
            let _closer = closer;
            work.await
        });
        let lost = |error| Err(Error::new(Code::Internal, format!("the task that drove the run has gone: {error}")));
        let end: BoxFuture<_> = Box::pin(task.map(move |ended| ended.unwrap_or_else(lost)));
        Self { run, store, control, feed, first_seq: seq + 1, tally: None, end: end.shared() }
    }

    /// The handle of a run that there was nothing to do for. `seq` is its last event.
    pub(crate) fn stopped(store: &Arc<dyn Store>, driven: Driven, seq: u64) -> Self {
        let run = (driven.report.run.clone(), store.clone());
        Self::spawn(run, None, (Arc::new(Feed::new(seq, Durability::Sync)), seq), async { Ok(driven) })
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    /// The number of the first event that this driver makes. Those before it are history.
    pub fn first_seq(&self) -> u64 {
        self.first_seq
    }

    /// The run's events after `after`, until this driver stops. It needs `DriveOptions::watch`.
    pub fn watch(&self, after: u64) -> Watcher {
        Watcher::of_driver(self.store.clone(), &self.run, self.feed.clone(), after)
    }

    /// For a batch, how its rows stand as it goes on.
    pub fn tally(&self) -> Option<watch::Receiver<Tally>> {
        self.tally.clone()
    }

    /// Starts nothing new, and gives running steps `grace`. A second call can shorten that.
    pub fn pause(&self, grace: Duration) {
        self.tell(Control::Pause(grace));
    }

    /// As `Role::Client`, stops following, and leaves the run to its workers.
    pub(crate) fn leave(&self) {
        self.tell(Control::Drain(Duration::ZERO));
    }

    pub fn keep_live(&self, keep_live: bool) {
        self.tell(Control::KeepLive(keep_live));
    }

    /// Whether the driver still takes requests.
    pub fn is_live(&self) -> bool {
        self.control.as_ref().is_some_and(|control| !control.is_closed())
    }

    /// A driver that has stopped has nothing to act on.
    pub(crate) fn tell(&self, control: Control) {
        self.control.iter().zip([control]).for_each(|(sender, control)| drop(sender.send(control)));
    }

    /// Resolves when the run is final, parked or paused, all of it is on disk, and it has no owner.
    pub fn end(&self) -> impl Future<Output = Result<Driven, Error>> + Send + 'static {
        self.end.clone()
    }
}
