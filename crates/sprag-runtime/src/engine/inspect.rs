//! Looks at runs without touching them.

use std::sync::Arc;

use serde::Serialize;
use sprag_core::journal::{Creation, Event, Marks, Overview, Report, RowCount, Status, Summary};
use sprag_core::{Address, Code, Error, Time, Totals, suggest};

use super::{Engine, FreshId};
use crate::journal::{Standing, Sums, from_record};
use crate::store::{ParentFilter, RunFilter, RunRow, Store, unknown_run};
use crate::{Done, Events, Watcher};

/// A run as lists show it.
#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub run: String,
    pub workflow: String,
    pub status: Status,
    pub tenant: Option<String>,
    /// The batch that it is a row of.
    pub parent: Option<String>,
    pub created_at: Time,
    pub updated_at: Time,
    pub usage: Totals,
    #[serde(flatten)]
    pub marks: Marks,
    /// Only of a batch.
    #[serde(skip)]
    pub rows: Option<RowCount>,
    /// The host of a cluster that it stays on.
    #[serde(skip)]
    pub host: Option<String>,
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

impl Listed {
    /// Its status is `running` also after its owner has died.
    pub fn as_recorded(row: RunRow) -> Result<Self, Error> {
        let (Sums { usage, marks, rows, host, .. }, status) = (sums_of(&row)?, status_of(&row)?);
        let RunRow { id: run, workflow, tenant, parent, created_at, progress } = row;
        Ok(Self {
            run,
            workflow,
            status,
            tenant,
            parent,
            created_at,
            updated_at: progress.updated_at,
            usage,
            marks,
            rows,
            host,
        })
    }
}

fn listed(store: &dyn Store, row: RunRow) -> Result<Listed, Error> {
    if status_of(&row)? != Status::Running || store.is_owned(&row.id)? {
        return Listed::as_recorded(row);
    }
    // Its owner may have finished since the row was read.
    let listed = Listed::as_recorded(store.run(&row.id)?.unwrap_or(row))?;
    Ok(Listed { status: if listed.status == Status::Running { Status::Paused } else { listed.status }, ..listed })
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

    pub(crate) fn overview(store: &Arc<dyn Store>, run: &str) -> Result<Overview, Error> {
        let (mut standing, _) = Self::open(store, run)?;
        let is_owned = standing.settle(&**store, run)?;
        let mut overview = standing.summary.overview(run, is_owned);
        if standing.creation.batch.is_some() {
            crate::batch::add_rows(store, &mut overview.report)?;
        }
        Ok(overview)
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
                let filter =
                    RunFilter { id_prefix: Some(prefix.clone()), parent, limit: Some(5), ..RunFilter::default() };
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
        Ok(self.overview(run).await?.report)
    }

    pub async fn overview(&self, run: &str) -> Result<Overview, Error> {
        let run = run.to_owned();
        self.with_store(move |store| Standing::overview(store, &run)).await
    }

    /// How the run stood when a request was done.
    pub async fn overview_at(&self, done: Done) -> Result<Overview, Error> {
        let Done { run, seq, overview, .. } = done;
        if let Some(overview) = overview {
            return Ok(*overview);
        }
        let (summary, _) = self.summary_at(&run, seq, |_| None::<()>).await?;
        Ok(summary.overview(&run, summary.status == Status::Running))
    }

    /// The run as of its event `seq`, and the last thing that `pick` finds in the events up to that.
    pub(super) async fn summary_at<T: Send + 'static>(
        &self,
        run: &str,
        seq: u64,
        pick: impl Fn(&Event) -> Option<T> + Send + 'static,
    ) -> Result<(Summary, Option<T>), Error> {
        let (events, unknown) = (self.events(run), unknown_run(run));
        super::blocking(move || {
            let (mut summary, mut picked) = (Summary::default(), None);
            for event in events {
                let Some(event) = Some(event?).filter(|event| event.seq <= seq) else { break };
                summary.apply(&event);
                picked = pick(&event).or(picked);
            }
            if summary.seq == 0 { Err(unknown) } else { Ok((summary, picked)) }
        })
        .await
    }

    /// The run's latest event, for a request that has changed nothing or has waited for more to happen.
    pub async fn latest(&self, run: &str) -> Result<Done, Error> {
        let seq = sums_of(&self.row(run).await?)?.events;
        Ok(Done { run: run.to_owned(), step: Address::root(), seq, overview: None })
    }

    pub async fn listed(&self, run: &str) -> Result<Listed, Error> {
        let run = run.to_owned();
        self.with_store(move |store| listed(&**store, store.run(&run)?.ok_or_else(|| unknown_run(&run))?)).await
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

    /// The run's events after `after`, as they come and until it is final.
    pub async fn follow(&self, run: &str, after: u64) -> Result<Watcher, Error> {
        self.watch(run, after, false).await
    }

    /// The same. While the watcher lasts, a driver in this process does not park the run.
    pub async fn attend(&self, run: &str, after: u64) -> Result<Watcher, Error> {
        self.watch(run, after, true).await
    }

    /// The same for a run that is about to be submitted, so that none of its events is missed.
    pub fn await_run(&self, id: &FreshId) -> Watcher {
        Watcher::of_run(self.store().clone(), &id.0, self.bell(&id.0, false), 0)
    }

    async fn watch(&self, run: &str, after: u64, keeps_live: bool) -> Result<Watcher, Error> {
        if self.driver(run).is_none() {
            self.row(run).await?;
        }
        Ok(Watcher::of_run(self.store().clone(), run, self.bell(run, keeps_live), after))
    }

    pub async fn row(&self, run: &str) -> Result<RunRow, Error> {
        let run = run.to_owned();
        self.with_store(move |store| store.run(&run)?.ok_or_else(|| unknown_run(&run))).await
    }

    pub(super) async fn standing(&self, run: &str) -> Result<Standing, Error> {
        let run = run.to_owned();
        self.with_store(move |store| Standing::read(store, &run)).await
    }
}
