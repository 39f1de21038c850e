//! Looks at runs without touching them.

use std::sync::Arc;

use serde::Serialize;
use sprag_core::journal::{Creation, Report, Status};
use sprag_core::{Code, Error, Time, Totals, suggest};

use super::Engine;
use crate::journal::{Standing, Sums, from_record};
use crate::store::{ParentFilter, RunFilter, RunRow, Store, unknown_run};
use crate::{Events, Watcher};

/// A run as lists show it.
#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub run: String,
    pub workflow: String,
    pub status: Status,
    /// The batch that it is a row of.
    pub parent: Option<String>,
    pub created_at: Time,
    pub updated_at: Time,
    pub usage: Totals,
}

/// As last recorded: `running` also after the owner has died.
pub(crate) fn status_of(row: &RunRow) -> Result<Status, Error> {
    row.progress.status.parse().map_err(|_| {
        let message = format!("the run `{}` has the status `{}` of a later release", row.id, row.progress.status);
        Error::new(Code::StoreTooNew, message).hint("upgrade sprag")
    })
}

pub(crate) fn sums_of(row: &RunRow) -> Result<Sums, Error> {
    from_record(row.progress.summary.as_bytes(), || format!("the summary of the run `{}`", row.id))
}

fn listed(store: &dyn Store, mut row: RunRow) -> Result<Listed, Error> {
    let mut status = status_of(&row)?;
    if status == Status::Running && !store.is_owned(&row.id)? {
        // Its owner may have finished since the row was read.
        row = store.run(&row.id)?.unwrap_or(row);
        status = Some(status_of(&row)?).filter(|status| *status != Status::Running).unwrap_or(Status::Paused);
    }
    let (usage, updated_at) = (sums_of(&row)?.usage, row.progress.updated_at);
    Ok(Listed {
        run: row.id,
        workflow: row.workflow,
        status,
        parent: row.parent,
        created_at: row.created_at,
        updated_at,
        usage,
    })
}

impl Standing {
    /// Brings it up to date, and returns whether a live process owns the run. A run whose owner has just finished is
    /// not taken for one whose owner died.
    pub(crate) fn settle(&mut self, store: &dyn Store, run: &str) -> Result<bool, Error> {
        self.catch_up()?;
        loop {
            let is_owned = store.is_owned(run)?;
            if is_owned || !self.catch_up()? {
                return Ok(is_owned);
            }
        }
    }

    pub(crate) fn report(store: &Arc<dyn Store>, run: &str) -> Result<Report, Error> {
        let (mut standing, _) = Self::open(store, run)?;
        let is_owned = standing.settle(&**store, run)?;
        let mut report = standing.summary.report(run, is_owned);
        if standing.creation.batch.is_some() {
            crate::batch::add_rows(store, &mut report)?;
        }
        Ok(report)
    }
}

impl Engine {
    /// The id of the one run that `prefix` names. The rows of a batch count only if nothing else fits.
    pub async fn find(&self, prefix: &str) -> Result<String, Error> {
        let prefix = prefix.to_owned();
        self.with_store(move |store| {
            if store.run(&prefix)?.is_some() {
                return Ok(prefix);
            }
            for parent in [ParentFilter::None, ParentFilter::Any].into_iter().filter(|_| !prefix.is_empty()) {
                let filter = RunFilter { id_prefix: Some(prefix.clone()), parent, limit: Some(5), before: None };
                match store.runs(&filter)?.as_slice() {
                    [] => {}
                    [only] => return Ok(only.id.clone()),
                    several => {
                        let ids = suggest::list(several.iter().map(|row| row.id.as_str()));
                        let error = Error::new(
                            Code::InvalidRequest,
                            format!("several runs have an id that starts with `{prefix}`"),
                        );
                        return Err(error.hint(format!("give more of it, as in {ids}")));
                    }
                }
            }
            Err(unknown_run(&prefix))
        })
        .await
    }

    pub async fn report(&self, run: &str) -> Result<Report, Error> {
        let run = run.to_owned();
        self.with_store(move |store| Standing::report(store, &run)).await
    }

    /// Newest first.
    pub async fn list(&self, filter: RunFilter) -> Result<Vec<Listed>, Error> {
        self.with_store(move |store| store.runs(&filter)?.into_iter().map(|row| listed(&**store, row)).collect()).await
    }

    /// All that the run started from.
    pub async fn creation(&self, run: &str) -> Result<Creation, Error> {
        let run = run.to_owned();
        self.with_store(move |store| Ok(Standing::open(store, &run)?.0.creation)).await
    }

    /// The events that the run has so far. The iterator blocks.
    pub fn events(&self, run: &str) -> Events {
        Events::new(self.store().clone(), run, 0)
    }

    /// The run's events as they are committed, from the first until it is final.
    pub fn follow(&self, run: &str) -> Watcher {
        Watcher::new(self.store().clone(), run, None, 0)
    }

    pub(crate) async fn row(&self, run: &str) -> Result<RunRow, Error> {
        let run = run.to_owned();
        self.with_store(move |store| store.run(&run)?.ok_or_else(|| unknown_run(&run))).await
    }

    pub(super) async fn standing(&self, run: &str) -> Result<Standing, Error> {
        let run = run.to_owned();
        self.with_store(move |store| Standing::read(store, &run)).await
    }
}
