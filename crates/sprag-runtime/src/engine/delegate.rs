//! Leaves a run to the workers of a cluster, and follows it in the store as if this process drove it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sprag_core::journal::{Report, Status, Wait};
use sprag_core::plan::Durability;
use sprag_core::{Code, Error};
use tokio::sync::mpsc;

use super::owner::busy;
use super::requests::PATIENCE;
use super::{Engine, status_of, sums_of};
use crate::drive::Control;
use crate::journal::Feed;
use crate::queues::is_due;
use crate::store::Topic;
use crate::{Caller, DriveOptions, Driven, Driving};

/// Each change of the run is announced, so looking is only for an announcement that was lost.
const LOOK: Duration = Duration::from_secs(5);

const PASSING: [Code; 3] = [Code::RunBusy, Code::NotSettled, Code::NotResumable];

struct Follower {
    engine: Engine,
    run: String,
    options: DriveOptions,
    feed: Arc<Feed>,
}

impl Engine {
    /// What `resume` does as a `Role::Client`, for a run that has not ended.
    pub(super) async fn delegate(&self, run: &str, options: DriveOptions) -> Result<Driving, Error> {
        let (row, listed) = (self.row(run).await?, self.listed(run).await?);
        let (seq, is_due) = (sums_of(&row)?.events, is_due(&row, crate::now()));
        let is_parked = matches!(listed.status, Status::Waiting | Status::Blocked | Status::Uncertain);
        let is_decided = options.wait_for_owner && listed.rows.is_none() && (is_parked || is_due);
        if let Some(batch) = listed.parent.as_ref().filter(|_| options.batch.is_none())
            && status_of(&self.row(batch).await?)? == Status::Paused
        {
            self.permit_alone(&row, true).await?;
        }
        match listed.status {
            Status::Held => return Ok(Driving::stopped(self.store(), self.report(run).await?.into(), seq)),
            // Following a worker is what the caller wants, however the run came to it.
            Status::Running if is_due && options.limits.is_empty() => {}
            Status::Running if !is_due && !options.wait_for_owner => return Err(busy(run)),
            // A batch that goes on is no person's `resume`, which would take a block for repaired.
            _ if is_parked && options.batch.is_some() => {
                if is_due {
                    self.wake(run).await?;
                }
            }
            // The decision that came first has woken it, and a quick worker may have parked it again.
            _ if is_decided && self.creation(run).await?.served => {}
            _ => match self.requeue(run, options.limits, &Caller { is_client: true, ..Caller::user() }).await {
                Ok(_) => {}
                Err(error) if error.code == Code::RunEnded => {}
                // Its worker is leaving or has died, and the next one sees to the row.
                Err(error) if is_due && options.batch.is_some() && PASSING.contains(&error.code) => {}
                Err(error) => return Err(error),
            },
        }
        Ok(self.follow_workers(run, seq, options))
    }

    /// Has a worker run the `finally` of a run that was cancelled, and waits for that.
    pub(super) async fn await_worker(&self, run: &str) -> Result<Driven, Error> {
        let row = self.row(run).await?;
        self.permit_alone(&row, true).await?;
        self.wake(run).await?;
        let following = self.follow_workers(run, 0, DriveOptions::default());
        let Ok(driven) = tokio::time::timeout(PATIENCE, following.end()).await else {
            following.leave();
            let host = sums_of(&row)?.host.map_or(String::new(), |host| format!(" on the host `{host}`"));
            let message = format!("the run is cancelled, and no worker{host} has finished its `finally` yet");
            return Err(Error::new(Code::NotSettled, message).hint(format!("`sprag status {run}` shows when one has")));
        };
        self.permit_alone(&row, false).await.and(driven)
    }

    /// `seq` is the last event that counts as history.
    pub(super) fn follow_workers(&self, run: &str, seq: u64, options: DriveOptions) -> Driving {
        let (feed, (sender, control)) = (Arc::new(Feed::new(seq, Durability::Sync)), mpsc::unbounded_channel());
        let follower = Follower { engine: self.clone(), run: run.to_owned(), options, feed: feed.clone() };
        Driving::spawn((run.to_owned(), self.store().clone()), Some(sender), (feed, seq), follower.run(control))
    }
}

impl Follower {
    async fn run(mut self, mut control: mpsc::UnboundedReceiver<Control>) -> Result<Driven, Error> {
        let (engine, run, by) = (self.engine.clone(), self.run.clone(), Caller::user());
        let (mut alarm, mut pauses) = (engine.alarm(Topic::Run(&run)), FuturesUnordered::new());
        // The last event at which it had stopped, and was worth waiting for all the same.
        let mut awaited = None;
        loop {
            match self.look(&mut awaited).await {
                Ok(Some(report)) => return self.conclude(report).await,
                // The run goes on without this process, and so does the wait for it.
                Err(error) if error.code != Code::StoreUnreachable || !pauses.is_empty() => return Err(error),
                Ok(None) | Err(_) => {}
            }
            tokio::select! {
                () = alarm.rings() => {}
                () = tokio::time::sleep(LOOK) => {}
                Some(Err::<_, Error>(error)) = pauses.next() => if error.code != Code::RunEnded {
                    return Err(error);
                },
                Some(control) = control.recv() => {
                    awaited = None;
                    match control {
                        Control::Pause(grace) => {
                            (self.options.wait_for_timers, self.options.stay_for_people) = (false, false);
                            pauses.push(engine.pause(&run, grace, &by));
                        }
                        Control::KeepLive(stays) => self.options.stay_for_people &= stays,
                        Control::Drain(_) => return Ok(Report { status: Status::Queued, ..engine.report(&run).await? }.into()),
                        Control::Request(..) | Control::Letter(_) | Control::Fault(_) => {}
                    }
                }
            }
        }
    }

    /// The report, if there is no more to wait for.
    async fn look(&self, awaited: &mut Option<u64>) -> Result<Option<Report>, Error> {
        let row = self.engine.row(&self.run).await?;
        let seq = sums_of(&row)?.events;
        self.feed.skip_to(seq);
        if status_of(&row)? == Status::Running || is_due(&row, crate::now()) || *awaited == Some(seq) {
            return Ok(None);
        }
        let report = self.engine.report(&self.run).await?;
        // It has moved meanwhile, and that is announced.
        if !report.status.is_final() && sums_of(&self.engine.row(&self.run).await?)?.events != seq {
            return Ok(None);
        }
        let waits = || report.pending.iter().map(|entry| &entry.wait);
        let is_for_time = waits().all(|wait| matches!(wait, Wait::Timer { .. }));
        let is_for_people = sums_of(&row)?.rows.is_none() && waits().any(Wait::asks);
        let stays = self.options.wait_for_timers && is_for_time || self.options.stay_for_people && is_for_people;
        if report.status != Status::Waiting || !stays {
            return Ok(Some(report));
        }
        *awaited = Some(seq);
        // A listener that is full has heard enough, and one that has gone does not care.
        self.options
            .on_stay
            .iter()
            .filter(|_| is_for_time)
            .for_each(|listener| drop(listener.try_send(report.clone())));
        Ok(None)
    }

    async fn conclude(&self, report: Report) -> Result<Driven, Error> {
        if sums_of(&self.engine.row(&self.run).await?)?.rows.is_none() {
            return Ok(report.into());
        }
        crate::batch::look_back(&self.engine, &self.run, self.engine.standing(&self.run).await?, &self.options).await
    }
}
