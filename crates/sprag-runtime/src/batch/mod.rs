//! Batches: a run that records its rows, and has one child run for each, called `<batch>.<row>`.
//!
//! How the rows stand is read from those runs and kept nowhere else, so a crash cannot make the two disagree.

mod driver;
mod out;
mod row;
mod slot;
mod spread;
mod table;

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sprag_core::journal::{Pending, Report};
use sprag_core::value::{check_limits, from_serde, to_serde};
use sprag_core::{Address, Code, Error, Totals, Value, suggest};

pub(crate) use driver::{drive, look_back};
pub(crate) use slot::{Slot, Vacancies};

use crate::Verdict;
use crate::engine::{status_of, sums_of};
use crate::journal::Standing;
use crate::store::{ParentFilter, RunFilter, RunRow, Store};

#[derive(Clone, Debug)]
pub struct Batch {
    /// Each row's inputs, or why it has none that fit.
    pub rows: Vec<Result<Value, Error>>,
    /// The file for the rows' results, relative to the workspace.
    pub out: Option<PathBuf>,
    /// How many rows run at once.
    pub concurrency: u64,
}

/// How the rows of a batch stand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub rows: u64,
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// Waiting, blocked or uncertain.
    pub parked: u64,
    pub running: u64,
    /// How many of the final rows were so before this process took the batch.
    pub earlier: u64,
    pub usage: Totals,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredRow {
    Inputs(Value),
    Error(Error),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    out: Option<PathBuf>,
    concurrency: u64,
    rows: Vec<StoredRow>,
}

impl Batch {
    pub const MAX_ROWS: usize = 1_000_000;
    pub const MAX_CONCURRENCY: u64 = 10_000;

    pub(crate) fn to_value(&self) -> Result<Value, Error> {
        let refuse = |why: String| {
            Error::new(Code::InvalidRows, format!("the rows cannot be kept: {why}")).hint("split the file")
        };
        if self.rows.len() > Self::MAX_ROWS {
            return Err(refuse(format!("a batch has {} at most", Self::MAX_ROWS)));
        }
        if !(1..=Self::MAX_CONCURRENCY).contains(&self.concurrency) {
            return Err(Error::new(
                Code::InvalidRequest,
                format!("the concurrency is from 1 to {}", Self::MAX_CONCURRENCY),
            ));
        }
        self.out.as_deref().map(out::Format::of).transpose()?;
        let rows = self.rows.iter().cloned().map(|row| row.map_or_else(StoredRow::Error, StoredRow::Inputs)).collect();
        let value =
            from_serde(&Stored { out: self.out.clone(), concurrency: self.concurrency, rows }).map_err(refuse)?;
        check_limits(&value).map_err(refuse)?;
        Ok(value)
    }

    pub(crate) fn from_value(value: &Value) -> Result<Self, Error> {
        let damaged = |why| Error::new(Code::StoreDamaged, format!("the rows of the batch cannot be read: {why}"));
        let Stored { out, concurrency, rows } = to_serde(value).map_err(damaged)?;
        let row = |row| match row {
            StoredRow::Inputs(inputs) => Ok(inputs),
            StoredRow::Error(error) => Err(error),
        };
        Ok(Self { rows: rows.into_iter().map(row).collect(), out, concurrency })
    }
}

/// The runs of a batch's rows, in row order.
fn row_runs(store: &dyn Store, batch: &str) -> Result<Vec<RunRow>, Error> {
    let mut rows = store.runs(&RunFilter { parent: ParentFilter::Of(batch.to_owned()), ..RunFilter::default() })?;
    rows.sort_by(|one, other| (one.id.len(), &one.id).cmp(&(other.id.len(), &other.id)));
    Ok(rows)
}

fn pending_of(row: &Report) -> impl Iterator<Item = Pending> {
    row.pending.iter().map(|entry| Pending { run: Some(row.run.clone()), ..entry.clone() })
}

/// Gives the report of a batch the usage and the pending entries of its rows. It blocks.
pub(crate) fn add_rows(store: &Arc<dyn Store>, report: &mut Report) -> Result<(), Error> {
    report.usage = Totals::default();
    for row in row_runs(&**store, &report.run)? {
        report.usage.add(sums_of(&row)?.usage);
        let status = status_of(&row)?;
        // A cancelled row may list a write.
        if !status.is_final() || status == sprag_core::journal::Status::Cancelled {
            report.pending.extend(pending_of(&Standing::overview(store, &row.id)?.report));
        }
    }
    Ok(())
}

/// The one row of a batch that a verdict can be meant for.
pub(crate) fn row_that_waits(batch: &Report, step: Option<&Address>, verdict: &Verdict) -> Result<String, Error> {
    let fits = |entry: &&Pending| step.is_none_or(|step| *step == entry.id) && verdict.fits(&entry.wait);
    let mut rows: Vec<&str> = batch.pending.iter().filter(fits).filter_map(|entry| entry.run.as_deref()).collect();
    rows.dedup();
    match rows.as_slice() {
        [row] => Ok((*row).to_owned()),
        [] => Err(Error::new(Code::NotPending, "no row of the batch waits for that")),
        several => Err(Error::new(Code::InvalidRequest, format!("{} rows of the batch wait for that", several.len()))
            .hint(format!("name the row's run: {}", suggest::list(several.iter().copied().take(10))))),
    }
}
