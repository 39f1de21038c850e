//! Makes the copy of a store safe to restore.

use sprag_core::Error;
use sprag_core::plan::Durability;

use super::Engine;
use super::owner::{busy, record_pause};
use crate::queues::{DUE, STRANDED};
use crate::store::Stretch;

impl Engine {
    /// Pauses the runs that a server would drive of its own accord, and returns how many there were. The originals go
    /// on after the copy, which will not know of their writes.
    ///
    /// Unlike `pause` it ends no process, since those belong to the originals.
    pub async fn pause_copied_runs(&self) -> Result<u64, Error> {
        let find = |store: &std::sync::Arc<dyn crate::store::Store>| {
            let mut runs = Vec::new();
            for (queue, _) in store.queues("")? {
                let own_name = queue.strip_prefix("tenant/").and_then(|rest| rest.split_once('/'));
                if [DUE, STRANDED].contains(&own_name.map_or(&*queue, |(_, name)| name)) {
                    runs.extend(store.queue(&queue, &Stretch::first(usize::MAX))?.into_iter().map(|it| it.run));
                }
            }
            Ok(runs)
        };
        let runs = self.with_store(find).await?;
        for run in &runs {
            let owned = self.try_own(run).await?.ok_or_else(|| busy(run))?;
            let mut log = owned.log(self.standing(run).await?.summary, Durability::Sync);
            record_pause(&mut log, None);
            log.commit().await?;
        }
        Ok(runs.len() as u64)
    }
}
