//! Hands the rows of a batch to the workers of a cluster.
//!
//! A worker drives a row only while it has a permit: a record that the batch's owner makes and takes back. So a row
//! that is answered later waits for its batch, as on one machine, and the batch misses no change of a row.

use std::sync::Arc;

use sprag_core::Error;
use sprag_core::plan::{Limits, Workflow};

use super::row::Rows;
use crate::cluster::host;
use crate::engine::sums_of;
use crate::queues::is_due;
use crate::store::{Append, Fence, RecordChange, RunChange, RunRow, Store};
use crate::{Engine, journal};

fn permit(row: &str) -> String {
    format!("permit/{row}")
}

/// Rows that draw on one budget, or whose calls are gathered into a provider's batch, must run in one process.
pub(super) fn can_spread(workflow: &Workflow, limits: &Limits) -> bool {
    let is_gathered =
        |it: &sprag_core::plan::OpUse| it.signature.calls_model && it.known.get("batch") == Some(&true.into());
    let unshared = Limits { time_ms: limits.time_ms, concurrency: limits.concurrency, ..Limits::default() };
    *limits == unshared && !workflow.ops.iter().any(is_gathered)
}

/// The changes that take back what a dead owner of the batch has handed out.
pub(super) async fn old_permits(engine: &Engine, batch: &str) -> Result<Vec<RecordChange>, Error> {
    let prefix = permit(&format!("{batch}."));
    let (length, permits) = (prefix.len(), engine.with_store(move |store| store.records(&prefix)).await?);
    // Another batch's id may start with this one's.
    let ours = permits.into_iter().filter(|record| record.key[length..].bytes().all(|byte| byte.is_ascii_digit()));
    Ok(ours.map(|record| RecordChange { key: record.key, expect: None, value: None }).collect())
}

impl Engine {
    /// Whether a worker may drive this run now. Only the row of a batch needs leave.
    pub async fn is_permitted(&self, row: &RunRow) -> Result<bool, Error> {
        let key = permit(&row.id);
        Ok(row.parent.is_none() || self.with_store(move |store| store.record(&key)).await?.is_some())
    }

    /// Lets a worker drive a row that its batch will not hand out. The batch's next owner takes that back, if nobody has.
    pub(crate) async fn permit_alone(&self, row: &RunRow, is_given: bool) -> Result<(), Error> {
        if row.parent.is_some() {
            let change = RecordChange { key: permit(&row.id), expect: None, value: is_given.then(Vec::new) };
            self.of_tenant(row.tenant.as_deref()).change(vec![change]).await?;
        }
        Ok(())
    }
}

impl Rows {
    /// A host that one of the rows waits for, other than this one.
    pub(super) async fn other_host(&self) -> Result<Option<String>, Error> {
        let batch = self.run.clone();
        let find = move |store: &Arc<dyn Store>| {
            let mut other = None;
            super::each_row(&**store, &batch, |row| {
                if is_due(&row, crate::now()) {
                    other = sums_of(&row)?.host.filter(|pinned| pinned != host()).or(other.take());
                }
                Ok(())
            })?;
            Ok(other)
        };
        self.engine.with_store(find).await
    }

    /// It is refused unless `fence` is still that of the batch's owner.
    pub(super) async fn set_permit(&self, fence: Fence, row: &str, is_given: bool) -> Result<(), Error> {
        let run = Some(RunChange::Append { run: self.run.clone(), fence, events: None, progress: None });
        let records = vec![RecordChange { key: permit(row), expect: None, value: is_given.then(Vec::new) }];
        let committed = self.engine.writer().commit(Append { run, records, blobs: Vec::new() }).await?;
        committed.map_err(|_| journal::not_owned(&self.run))
    }
}
