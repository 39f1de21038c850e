//! What can be asked of a run from outside: decide, send, cancel, pause and go on. Each works from any process.

use std::time::{Duration, Instant};

use sprag_core::journal::{Body, Status, Summary, Wait};
use sprag_core::plan::{Durability, Limits};
use sprag_core::value::shorten;
use sprag_core::{Address, Code, Error, Value, format_duration, suggest};

use super::owner::POLL;
use super::post::Posted;
use super::unowned::is_idle;
use super::{Engine, check_run_limits};
use crate::journal::Standing;
use crate::request::{Action, Caller, Done, Request, has_ended, judge};
use crate::store::Topic;
use crate::{DriveOptions, Driven, Role, Verdict};

/// How long `cancel` and `pause` wait for another process, beyond any grace.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const MAX_CHANNEL: usize = 200;
const MAX_LISTED: usize = 20;

impl Engine {
    /// Records a decision, once. For a batch it concerns a row.
    pub async fn decide(&self, run: &str, step: Option<Address>, verdict: Verdict, by: &Caller) -> Result<Done, Error> {
        let request = |step, seen| Action::Decide { step, seen, verdict: verdict.clone() }.by(by);
        let is_single = self.driver(run).is_some_and(|driver| driver.workflow.is_some());
        if is_single && let Some(outcome) = self.post_here(run, &request(step.clone(), u64::MAX)).await {
            return outcome;
        }
        let run = match self.creation(run).await?.batch {
            Some(_) => crate::batch::row_that_waits(&self.report(run).await?, step.as_ref(), &verdict)?,
            None => run.to_owned(),
        };
        // The request is bound to the wait as it is now, so that it cannot end a later one.
        let (standing, is_owned) = self.look(&run, None).await?;
        let is_driven = is_owned && standing.summary.status == Status::Running;
        let (step, _) = judge(&standing.summary, (step.as_ref(), u64::MAX), &verdict, is_driven, crate::now())?;
        let is_open = standing.summary.waits.contains_key(&step);
        self.ask(&run, request(Some(step), if is_open { standing.summary.seq } else { u64::MAX })).await
    }

    /// Gives a `receive` step a message, closes its channel, or both.
    pub async fn send(
        &self,
        run: &str,
        channel: &str,
        (value, close): (Option<Value>, bool),
        by: &Caller,
    ) -> Result<Done, Error> {
        self.check_channel(run, channel).await?;
        value
            .iter()
            .try_for_each(sprag_core::value::check_limits)
            .map_err(|why| Error::new(Code::InvalidInput, why))?;
        self.ask(run, Action::Send { channel: channel.into(), values: value.into_iter().collect(), close }.by(by)).await
    }

    /// Has a server drive the run on, with these limits.
    pub async fn requeue(&self, run: &str, limits: Limits, by: &Caller) -> Result<Done, Error> {
        if limits.cost.is_some() {
            check_run_limits(&limits, &*self.pinned(&self.creation(run).await?)?)?;
        }
        self.ask(run, Action::Resume { limits }.by(by)).await
    }

    /// Makes a run that stands in `queues::STRANDED` a server's, unless it has an owner. Returns whether it did.
    pub async fn adopt(&self, run: &str) -> Result<bool, Error> {
        self.nudge(run, |summary| match summary.status {
            Status::Running if !summary.is_served => Some(Body::RunServed),
            Status::Paused if summary.error.is_some() => Some(Body::RunQueued),
            _ => None,
        })
        .await
    }

    /// Has a server drive a run that has parked, unless it has an owner. Returns whether it did.
    pub async fn wake(&self, run: &str) -> Result<bool, Error> {
        self.nudge(run, |summary| is_idle(summary).then_some(Body::RunQueued)).await
    }

    async fn nudge(&self, run: &str, event: impl FnOnce(&Summary) -> Option<Body>) -> Result<bool, Error> {
        let Some(owned) = self.try_own(run).await? else { return Ok(false) };
        let mut log = owned.log(self.standing(run).await?.summary, Durability::Sync);
        let Some(body) = event(&log.summary) else { return Ok(false) };
        if body != Body::RunServed && !log.summary.is_served {
            log.record(&Address::root(), Body::RunServed);
        }
        log.record(&Address::root(), body);
        log.commit().await.map(|()| true)
    }

    /// Refuses a channel that no step of the run receives from.
    pub async fn check_channel(&self, run: &str, channel: &str) -> Result<(), Error> {
        let invalid = |message: String| Error::new(Code::InvalidRequest, message);
        if channel.len() > MAX_CHANNEL {
            return Err(invalid(format!("the name `{}` is longer than {MAX_CHANNEL} bytes", shorten(channel, 40))));
        }
        let live = self.driver(run).and_then(|driver| driver.workflow);
        let workflow = match live {
            Some(workflow) => workflow,
            None => {
                let creation = self.creation(run).await?;
                if creation.batch.is_some() {
                    return Err(invalid(format!("`{run}` is a batch"))
                        .hint(format!("send to one of its rows, such as `{run}.1`")));
                }
                // Another program's workflow cannot be checked here, and its run takes any channel.
                let Ok(workflow) = self.pinned(&creation) else { return Ok(()) };
                workflow
            }
        };
        match workflow.channels.as_ref().filter(|known| known.iter().all(|known| &**known != channel)) {
            Some(known) => {
                Err(invalid(format!("no step of `{}` receives from the channel `{channel}`", workflow.name))
                    .maybe_hint(suggest::hint(channel, known.iter().map(|known| &**known))))
            }
            None => Ok(()),
        }
    }

    /// Cancels a step, or with the root address the run, and returns when that has stopped. If nobody drives the run,
    /// this process runs its `finally`, or in a cluster a worker does.
    pub async fn cancel(&self, run: &str, step: &Address, by: &Caller) -> Result<Driven, Error> {
        let driven = self.stop(run, step, by).await?;
        // The batch may have waited for this row alone.
        if let Some(batch) = self.row(run).await?.parent.filter(|batch| self.driver(batch).is_none()) {
            let is_wanted = |summary: &Summary| (summary.is_served || by.is_client) && is_idle(summary);
            self.nudge(&batch, |summary| is_wanted(summary).then_some(Body::RunQueued)).await?;
        }
        Ok(driven)
    }

    async fn stop(&self, run: &str, step: &Address, by: &Caller) -> Result<Driven, Error> {
        let mut request: Request = Action::Cancel { step: step.clone() }.by(by);
        let (only_stops, unattended) = (!step.is_root(), by.is_client);
        let options = DriveOptions { wait_for_timers: true, only_stops, unattended, ..DriveOptions::default() };
        loop {
            let (standing, _) = self.look(run, None).await?;
            match standing.summary.status {
                Status::Cancelled if step.is_root() => return Ok(self.report(run).await?.into()),
                status if status.is_final() => return Err(has_ended(&standing.summary)),
                _ => {}
            }
            if let Posted::Unowned(owned) = self.post(run, &request).await? {
                let is_for_cluster = || self.pinned(&standing.creation).is_ok_and(|workflow| workflow.is_for_cluster);
                let is_workers = standing.summary.is_served && self.lease().is_some() && is_for_cluster();
                let options = options.in_role(if is_workers { Role::Client } else { Role::Alone });
                let driven = self.drive_owned(owned, options, Some(request), None).await?.end().await?;
                return match driven.report.status {
                    Status::Completed | Status::Failed if step.is_root() => {
                        Err(has_ended(&self.standing(run).await?.summary))
                    }
                    Status::Paused if step.is_root() && is_workers && driven.tally.is_none() => {
                        self.await_worker(run).await
                    }
                    _ => Ok(driven),
                };
            }
            request.by.receipt = None;
            let has_stopped = |summary: &Summary| !step.is_root() && unsettled(summary, step).is_empty();
            let summary = self.wait(run, standing, step, PATIENCE, has_stopped).await?;
            // An owner that paused or died meanwhile has left the rest to this process.
            if !step.is_root() || !matches!(summary.status, Status::Running | Status::Paused) || summary.error.is_some()
            {
                return Ok(self.report(run).await?.into());
            }
        }
    }

    /// Has the run's owner start nothing new and give running steps `grace`. Returns when the run has stopped.
    pub async fn pause(&self, run: &str, grace: Duration, by: &Caller) -> Result<Driven, Error> {
        let standing = self.standing(run).await?;
        if standing.summary.status.is_final() {
            return Err(has_ended(&standing.summary));
        }
        let request = Action::Pause { grace_ms: grace.as_millis() as u64 }.by(by);
        match self.post(run, &request).await? {
            Posted::Taken(_) => drop(self.wait(run, standing, &Address::root(), grace + PATIENCE, |_| false).await?),
            Posted::Unowned(owned) => drop(owned.record(request).await?),
        }
        Ok(self.report(run).await?.into())
    }

    /// How the run stands, and whether a live process owns it.
    async fn look(&self, run: &str, earlier: Option<Standing>) -> Result<(Standing, bool), Error> {
        let run = run.to_owned();
        self.with_store(move |store| {
            let mut standing = earlier.map_or_else(|| Standing::open(store, &run).map(|(standing, _)| standing), Ok)?;
            let is_owned = standing.settle(&**store, &run)?;
            Ok((standing, is_owned))
        })
        .await
    }

    /// Waits until the run has no owner or `is_enough` holds, and past `patience` lists what is left within `step`.
    async fn wait(
        &self,
        run: &str,
        mut standing: Standing,
        step: &Address,
        patience: Duration,
        is_enough: impl Fn(&Summary) -> bool,
    ) -> Result<Summary, Error> {
        let (began, mut alarm) = (Instant::now(), self.alarm(Topic::Run(run)));
        loop {
            let is_owned;
            (standing, is_owned) = self.look(run, Some(standing)).await?;
            if !is_owned || is_enough(&standing.summary) {
                return Ok(standing.summary);
            }
            if began.elapsed() > patience {
                let left = what_is_left(&standing.summary, step);
                let message =
                    format!("the run took the request, and has not stopped in {}{left}", format_duration(patience));
                return Err(
                    Error::new(Code::NotSettled, message).hint(format!("`sprag status {run}` shows when it has"))
                );
            }
            alarm.wait(POLL).await;
        }
    }
}

/// The steps within `step` that still run or wait. An uncertain write has stopped, as far as anyone can stop it.
fn unsettled<'a>(summary: &'a Summary, step: &Address) -> Vec<&'a Address> {
    let waiting = summary.waits.iter().filter(|(_, (_, wait))| !matches!(wait, Wait::Uncertain { .. }));
    summary.intents.keys().chain(waiting.map(|(id, _)| id)).filter(|id| id.is_within(step)).collect()
}

/// The end of a message that names them, or nothing.
pub(super) fn what_is_left(summary: &Summary, step: &Address) -> String {
    let left = unsettled(summary, step);
    let names = suggest::list(left.iter().take(MAX_LISTED).map(|step| step.as_str()));
    match left.len() {
        0 => String::new(),
        1..=MAX_LISTED => format!("; not settled: {names}"),
        all => format!("; not settled: {names}, and {} more", all - MAX_LISTED),
    }
}
