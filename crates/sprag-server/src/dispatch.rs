//! Takes up a tenant's runs when they can go on: after a decision from any process, a timer, or their owner's death.
//!
//! The store's queues say which those are. A parked run is in none until its time, so it costs nothing here.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sprag_core::journal::Status;
use sprag_core::{Address, Code, Error};
use sprag_runtime::queues::{DUE, QUEUED, STRANDED, THREAD, is_due};
use sprag_runtime::store::{Queued, RunRow, Stretch, Topic};
use sprag_runtime::{Caller, DriveOptions, now};

use crate::desk::{Desk, Seat};
use crate::life::Phase;
use crate::locked;

/// How many entries of a queue are read at once.
const PAGE: usize = 256;
const DEFERRAL: Duration = Duration::from_secs(2);
const FIRST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(300);

/// Runs that stay due although they were tried. Each is left alone for twice as long as the time before.
#[derive(Default)]
pub(crate) struct Rests(Mutex<HashMap<String, (Instant, Duration)>>);

impl Rests {
    pub fn lengthen(&self, run: &str) {
        let mut rests = locked(&self.0);
        rests.retain(|_, (since, _)| since.elapsed() < 2 * LONGEST_REST);
        let length = rests.get(run).map_or(FIRST_REST, |(_, length)| (*length * 2).min(LONGEST_REST));
        rests.insert(run.to_owned(), (Instant::now(), length));
    }

    /// Someone has asked for the run, so whatever was wrong may have been put right.
    pub fn end(&self, run: &str) {
        locked(&self.0).remove(run);
    }

    /// How long ago its last rest began.
    fn since(&self, run: &str) -> Duration {
        locked(&self.0).get(run).map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }

    fn has(&self, run: &str) -> bool {
        locked(&self.0).get(run).is_some_and(|(since, length)| since.elapsed() < *length)
    }
}

/// Leaves the runs that others started to a lasting server, and takes one only if it stays due for `DEFERRAL`.
#[derive(Default)]
pub(crate) struct Deference {
    own: Mutex<HashSet<String>>,
    /// When each was first and last seen to be due.
    seen: Mutex<HashMap<String, (Instant, Instant)>>,
}

impl Deference {
    pub fn own(&self, run: &str) {
        locked(&self.own).insert(run.to_owned());
    }

    fn keep_allowed(&self, runs: &mut Vec<String>) {
        let (own, mut seen, now) = (locked(&self.own), locked(&self.seen), Instant::now());
        seen.retain(|_, (_, last)| now - *last < DEFERRAL / 2);
        runs.retain(|run| {
            let (first, last) = seen.entry(run.clone()).or_insert((now, now));
            *last = now;
            own.contains(run) || now - *first >= DEFERRAL
        });
    }
}

/// Looks every `period`, and when the desk's bell or the store rings, until the server drains. In a cluster it only
/// passes threads on.
pub(crate) async fn dispatch(desk: Arc<Desk>, period: Duration) {
    let (mut ticks, mut told) = (tokio::time::interval(period), None);
    let mut news = desk.engine.alarm(Topic::Queue(QUEUED));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let is_tick = tokio::select! {
            biased;
            () = desk.life.reaches(Phase::Draining) => return,
            _ = ticks.tick() => true,
            () = desk.bell.notified() => false,
            () = news.rings(), if !desk.is_in_cluster => false,
        };
        let look = async {
            if is_tick {
                free_threads(&desk).await?;
            }
            if desk.is_in_cluster {
                return Ok(());
            }
            // When seats are scarce, new runs must not take each one before a timer's run is seen.
            let is_thorough = is_tick || desk.has_backlog.load(Ordering::Relaxed);
            sweep(&desk, if is_thorough { &[DUE, QUEUED] } else { &[QUEUED] }).await
        };
        let fault = look.await.err();
        fault.iter().filter(|_| fault != told).for_each(|error| desk.life.problem("cannot look for runs", error));
        told = fault;
    }
}

/// Takes on the runs whose owner has died, and those that a fault of the host has paused.
pub(crate) async fn adopt_stranded(desk: &Desk) -> Result<(), Error> {
    let mut after = None;
    loop {
        let page = page_of(desk, STRANDED, after, i64::MAX).await?;
        for Queued { run, .. } in &page {
            if let Err(error) = desk.engine.adopt(run).await {
                desk.life.problem(&format!("run {run}"), &error);
            }
        }
        let Some(last) = page.last() else { return Ok(()) };
        after = Some(last.clone());
    }
}

async fn page_of(desk: &Desk, queue: &'static str, after: Option<Queued>, until: i64) -> Result<Vec<Queued>, Error> {
    desk.engine.with_store(move |store| store.queue(queue, &Stretch { after, until, limit: PAGE })).await
}

async fn sweep(desk: &Arc<Desk>, queues: &[&'static str]) -> Result<(), Error> {
    for queue in queues {
        let (mut after, until) = (None, if *queue == DUE { now().0 } else { i64::MAX });
        loop {
            let page = page_of(desk, queue, after, until).await?;
            after = page.get(PAGE - 1).cloned();
            let mut runs = unowned(desk, page).await?;
            desk.deference.iter().for_each(|deference| deference.keep_allowed(&mut runs));
            for run in runs {
                let seat = if let Some(seat) = desk.seat(&run) { Some(seat) } else { desk.spare_seat(&run).await };
                let Some(seat) = seat else {
                    desk.has_backlog.store(true, Ordering::Relaxed);
                    return Ok(());
                };
                tokio::spawn(take_up(desk.clone(), run, seat));
            }
            if after.is_none() {
                break;
            }
        }
    }
    desk.has_backlog.store(false, Ordering::Relaxed);
    Ok(())
}

async fn unowned(desk: &Desk, page: Vec<Queued>) -> Result<Vec<String>, Error> {
    let runs = page.into_iter().map(|queued| queued.run);
    let runs: Vec<String> = runs.filter(|run| !desk.is_seated(run) && !desk.rests.has(run)).collect();
    if runs.is_empty() { Ok(runs) } else { desk.engine.with_store(|store| store.unowned(runs)).await }
}

async fn take_up(desk: Arc<Desk>, run: String, seat: Seat) {
    if let Err(error) = drive(&desk, &run, seat).await
        && let Err(error) = close_if_stuck(&desk, &run, error).await
    {
        desk.rests.lengthen(&run);
        desk.life.problem(&format!("run {run}"), &error);
    }
}

/// Cancels a run that can never go on. It would hold its thread, its schedule and whoever waits for it.
pub(crate) async fn close_if_stuck(desk: &Desk, run: &str, error: Error) -> Result<(), Error> {
    if error.code != Code::NotResumable {
        return Err(error);
    }
    let by = Caller::named("the server, since a run with `durability: none` cannot go on");
    desk.engine.cancel(run, &Address::root(), &by).await.map(|driven| desk.note_stop(driven))
}

async fn drive(desk: &Desk, run: &str, seat: Seat) -> Result<(), Error> {
    let (engine, before) = (&desk.engine, desk.engine.listed(run).await?);
    let Some(batch) = before.parent else {
        if let Some(driving) =
            engine.take_up(run, DriveOptions::for_server(), async |row: &RunRow| Ok(is_due(row, now()))).await?
        {
            seat.attend(driving).await;
        }
        return Ok(());
    };
    // A row goes on with its batch, whose limits cover it.
    drop(seat);
    if engine.wake(&batch).await? {
        desk.bell.notify_one();
    }
    // A row that has moved since it was last due was not stuck.
    if now().since(before.updated_at) < desk.rests.since(run) {
        desk.rests.end(run);
    }
    desk.rests.lengthen(run);
    Ok(())
}

/// Wakes the first run that waits for each thread which has come free.
async fn free_threads(desk: &Desk) -> Result<(), Error> {
    for (queue, _) in desk.engine.with_store(|store| store.queues(THREAD)).await? {
        let thread = queue[THREAD.len()..].to_owned();
        let holder = desk.engine.last_in_thread(&thread).await?;
        let status = match holder {
            Some(holder) => desk.engine.listed(&holder).await?.status,
            None => Status::Completed,
        };
        if status.is_final() {
            for first in desk.engine.with_store(move |store| store.queue(&queue, &Stretch::first(1))).await? {
                if desk.engine.ahead_in_line(&thread, &first.run).await?.is_none() {
                    desk.engine.wake(&first.run).await?;
                }
            }
        }
    }
    Ok(())
}
