//! The one connection that writes: its transactions, when they are synced, and keeping the log small.
//!
//! Closing makes no checkpoint, which would cost each short process three syncs. The next process reads through the log
//! instead, so the log is started afresh at about 1 MB.

use std::time::Duration;

use rusqlite::{Connection, ErrorCode};

use super::database::wait_for_lock;
use super::fault::Result;

const LOG_PAGES: i64 = 256;
const LARGEST_LOG: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durable {
    Now,
    WithNextCommit,
}

pub(super) struct Writer {
    db: Connection,
    /// What the connection is set to; `None` before its first transaction.
    durable: Option<Durable>,
}

impl Writer {
    pub(super) fn new(db: Connection) -> Self {
        Self { db, durable: None }
    }

    pub(super) fn transaction<T>(
        &mut self,
        durable: Durable,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        // Only a panic or a rollback that failed leaves a transaction open.
        self.roll_back()?;
        if self.durable.is_none() {
            self.set_up()?;
        }
        if self.durable != Some(durable) {
            self.db.execute_batch(match durable {
                Durable::Now => "PRAGMA synchronous = FULL",
                Durable::WithNextCommit => "PRAGMA synchronous = NORMAL",
            })?;
            self.durable = Some(durable);
        }
        self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        let result = work(&self.db).and_then(|value| {
            self.db.prepare_cached("COMMIT")?.execute([])?;
            Ok(value)
        });
        let rolled_back = self.roll_back();
        result.and_then(|value| rolled_back.map(|()| value))
    }

    fn roll_back(&self) -> Result<()> {
        if !self.db.is_autocommit() {
            self.db.execute_batch("ROLLBACK")?;
        }
        Ok(())
    }

    fn set_up(&self) -> Result<()> {
        self.db.execute_batch(&format!(
            "PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON; PRAGMA wal_autocheckpoint = {LOG_PAGES}"
        ))?;
        // The log starts afresh with the first commit after a checkpoint, but SQLite forgets a checkpoint when the last
        // process closes. Without this one, processes that each commit once would make the log grow for ever.
        let pages: i64 = self.db.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1))?;
        if pages >= LOG_PAGES {
            self.checkpoint("PASSIVE")?;
        }
        Ok(())
    }

    /// Empties a log that a large commit or a slow reader has let grow, unless that means waiting for a reader.
    pub(super) fn trim_log(&mut self, size: u64) -> Result<()> {
        if size <= LARGEST_LOG {
            return Ok(());
        }
        self.db.busy_timeout(Duration::ZERO)?;
        let result = self.checkpoint("TRUNCATE");
        self.db.busy_handler(Some(wait_for_lock))?;
        result
    }

    fn checkpoint(&self, mode: &str) -> Result<()> {
        use ErrorCode::{DatabaseBusy, DiskFull, SystemIoFailure};
        match self.db.execute_batch(&format!("PRAGMA wal_checkpoint({mode})")) {
            // The commits are safe in the log. A disk that stays full is reported by the first commit that it stops.
            Err(error) if matches!(error.sqlite_error_code(), Some(DatabaseBusy | DiskFull | SystemIoFailure)) => {
                Ok(())
            }
            result => Ok(result?),
        }
    }
}
