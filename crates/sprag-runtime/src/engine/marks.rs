//! Marks a run as a duplicate or as superseded, and admits it again. Marks never form a cycle.

use std::collections::HashSet;
use std::time::Duration;

use sprag_core::journal::{Body, Decision, Mark, Status};
use sprag_core::plan::Durability;
use sprag_core::{Address, Code, Error};

use super::owner::record_pause;
use super::resume::not_resumable;
use super::{Engine, Owned, status_of, sums_of};
use crate::drive::end_cut_ops;
use crate::request::{Caller, Done};
use crate::store::{RecordChange, Store, unknown_run};

/// Each new mark of a tenant raises this record's version, so two that would close a cycle cannot both be kept.
const MARKS: &str = "marks";
/// What the running steps of a run that is marked get.
const GRACE: Duration = Duration::from_secs(5);

fn version(store: &dyn Store) -> Result<u64, Error> {
    Ok(store.record(MARKS)?.map_or(0, |record| record.version))
}

/// Refuses a mark on `run` if the marks from `other` lead back to it. Returns the version for which that holds.
fn check_cycle(store: &dyn Store, run: &str, other: &str) -> Result<u64, Error> {
    let version = version(store)?;
    store.run(other)?.ok_or_else(|| unknown_run(other))?;
    let (mut next, mut seen) = (vec![other.to_owned()], HashSet::new());
    while let Some(reached) = next.pop() {
        if reached == run {
            let why = if other == run { "they are the same run" } else { "that run's marks lead back to this one" };
            return Err(Error::new(Code::RelationCycle, format!("`{run}` cannot give way to `{other}`: {why}"))
                .hint("name the run that is to do the work, and `admit` it first if it is marked"));
        }
        if let Some(row) = store.run(&reached)?.filter(|_| seen.insert(reached.clone())) {
            next.extend(sums_of(&row)?.marks.others().cloned());
        }
    }
    Ok(version)
}

impl Engine {
    /// Marks a run, which then starts no work. One that is running is paused first.
    pub async fn mark(&self, run: &str, mark: Mark, by: &Caller) -> Result<Done, Error> {
        let engine = self.of_tenant(self.row(run).await?.tenant.as_deref());
        loop {
            let (id, other) = (run.to_owned(), mark.other().to_owned());
            let seen = engine.with_store(move |store| check_cycle(&**store, &id, &other)).await?;
            let owned = engine.own_stopped(run, by).await?;
            let standing = engine.standing(run).await?;
            by.receipt.iter().try_for_each(|receipt| receipt.check_is_new(&standing.summary, crate::now()))?;
            let mut log = owned.log(standing.summary, Durability::Sync);
            if log.summary.status == Status::Running {
                end_cut_ops(engine.registry(), &log.summary).await?;
                record_pause(&mut log, None);
            }
            // Their workers are told to stop, so nobody would finish these if the run were admitted.
            let leased =
                log.summary.waits.iter().filter(|(_, (_, wait))| wait.kind() == "job" && wait.until().is_some());
            for job in leased.map(|(job, _)| job.clone()).collect::<Vec<_>>() {
                log.record(&job, Body::WaitDecided { decision: Decision::Expired, by: by.name.clone() });
            }
            log.record(&Address::root(), Body::RunMarked { mark: mark.clone(), by: by.name.clone() });
            log.change(RecordChange { key: MARKS.into(), expect: Some(seen), value: Some(b"null".into()) });
            let done = by.sign_off(&mut log, Address::root())?;
            match log.commit().await {
                Ok(()) => return Ok(done),
                Err(_) if log.is_overtaken() => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn own_stopped(&self, run: &str, by: &Caller) -> Result<Owned, Error> {
        loop {
            if status_of(&self.row(run).await?)? == Status::Running {
                match self.pause(run, GRACE, &Caller { receipt: None, ..by.clone() }).await {
                    Err(error) if error.code != Code::RunEnded => return Err(error),
                    Ok(_) | Err(_) => {}
                }
            }
            match self.own(run, false).await {
                Err(error) if error.code == Code::RunBusy && status_of(&self.row(run).await?)? == Status::Running => {}
                owned => return owned,
            }
        }
    }

    /// Clears a run's marks. Unless it has ended, it is then queued.
    pub async fn admit(&self, run: &str, by: &Caller) -> Result<Done, Error> {
        let unmarked = || Error::new(Code::NotPending, format!("the run `{run}` is not held, and has no mark"));
        if sums_of(&self.row(run).await?)?.marks.is_empty() {
            return Err(unmarked());
        }
        let owned = self.own(run, false).await?;
        let standing = self.standing(run).await?;
        if !standing.is_resumable() && !standing.summary.status.is_final() {
            return Err(not_resumable(run));
        }
        let mut log = owned.log(standing.summary, Durability::Sync);
        if log.summary.marks.is_empty() {
            return Err(unmarked());
        }
        log.record(&Address::root(), Body::RunAdmitted { by: by.name.clone() });
        let done = by.sign_off(&mut log, Address::root())?;
        log.commit().await.map(|()| done)
    }
}
