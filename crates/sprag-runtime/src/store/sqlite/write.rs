//! Applies appends inside a transaction. Each is checked before any of it is written, so none needs undoing.

use rusqlite::{Connection, OptionalExtension};

use super::fault::Result;
use super::lock::LockFile;
use super::read::{self, Head};
use super::schema::{Position, chunk_checksum, record_checksum, run_checksum};
use crate::store::rules::{follows, may_append, next_versions};
use crate::store::{Append, Chunk, Conflict, Place, Progress, RecordChange, RunChange, RunRow};

/// What the appends of one transaction have done outside it, or leave to be done.
pub(super) struct Batch<'a> {
    lock: &'a LockFile,
    /// Runs that are owned now, and must be released if the commit fails.
    pub taken: Vec<&'a str>,
    pub last_chunk: Option<Position>,
}

/// A change to a run that has passed its check.
enum Checked<'a> {
    Nothing,
    Create { row: &'a RunRow, events: &'a Chunk, own: bool },
    Append { id: &'a str, head: Head, events: Option<&'a Chunk>, progress: Option<&'a Progress> },
}

impl<'a> Batch<'a> {
    pub(super) fn new(lock: &'a LockFile) -> Self {
        Self { lock, taken: Vec::new(), last_chunk: None }
    }

    pub(super) fn apply(&mut self, db: &Connection, append: &'a Append) -> Result<std::result::Result<(), Conflict>> {
        let run = match check(db, append.run.as_ref())? {
            Ok(run) => run,
            Err(conflict) => return Ok(Err(conflict)),
        };
        let versions = match next_versions(&append.records, |key| record_version(db, key))? {
            Ok(versions) => versions,
            Err(conflict) => return Ok(Err(conflict)),
        };

        let key = match run {
            Checked::Nothing => None,
            Checked::Create { row, events, own } => Some(self.create_run(db, row, events, own)?),
            Checked::Append { id, head, events, progress } => {
                let last_seq =
                    events.map_or(Ok(head.last_seq), |it| self.add_chunk(db, head.key, head.last_seq, it))?;
                let head = Head { last_seq, ..head };
                update_run(db, id, &head, progress)?;
                Some(head.key)
            }
        };
        for blob in &append.blobs {
            // A copy that has gone bad is replaced, so that old damage does not spread to a new run.
            let sql = "INSERT INTO blobs VALUES (?1, ?2) ON CONFLICT (hash) DO UPDATE SET data = ?2 WHERE data != ?2";
            db.prepare_cached(sql)?.execute((&blob.hash, &blob.data))?;
            if let Some(key) = key {
                db.prepare_cached("INSERT OR IGNORE INTO uses VALUES (?1, ?2)")?.execute((key, &blob.hash))?;
            }
        }
        for (change, version) in append.records.iter().zip(versions) {
            change_record(db, change, version.cast_signed())?;
        }
        Ok(Ok(()))
    }

    /// Gives its key.
    fn create_run(&mut self, db: &Connection, row: &'a RunRow, events: &Chunk, own: bool) -> Result<i64> {
        let mut next_key = db.prepare_cached("SELECT coalesce(max(key), 0) + 1 FROM runs")?;
        let mut key: i64 = next_key.query_row([], |row| row.get(0))?;
        if own {
            // A lock of ours under this id is left from a run that is not there.
            self.lock.release(&row.id)?;
            // A process whose commit has just failed may still hold the key that it meant to use.
            while !self.lock.take(&row.id, key)? {
                key += 1;
            }
            self.taken.push(&row.id);
        }
        let last_seq = self.add_chunk(db, key, 0, events)?;
        let (RunRow { id, workflow, tenant, parent, created_at, progress }, places) = (row, json(&row.progress.places));
        let sql = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)";
        db.prepare_cached(sql)?.execute((
            key,
            i64::from(own),
            last_seq,
            id,
            workflow,
            tenant,
            parent,
            created_at.0,
            &progress.status,
            progress.updated_at.0,
            &progress.summary,
            &places,
            run_checksum(id, tenant.as_deref(), progress, &places),
        ))?;
        move_places(db, id, &[], &progress.places).map(|()| key)
    }

    /// Gives the number of the chunk's last event.
    fn add_chunk(&mut self, db: &Connection, key: i64, previous_seq: u32, chunk: &Chunk) -> Result<u32> {
        let position = Position::new(key, chunk.last_seq)?;
        let first_seq = Position::new(key, chunk.first_seq)?.seq();
        let checksum = chunk_checksum(position, previous_seq, first_seq, &chunk.data);
        let mut insert = db.prepare_cached("INSERT INTO chunks VALUES (?1, ?2, ?3, ?4, ?5)")?;
        insert.execute((position.0, previous_seq, first_seq, checksum, &chunk.data))?;
        self.last_chunk = Some(position);
        Ok(position.seq())
    }
}

fn check<'a>(db: &Connection, change: Option<&'a RunChange>) -> Result<std::result::Result<Checked<'a>, Conflict>> {
    Ok(match change {
        None => Ok(Checked::Nothing),
        Some(RunChange::Create { row, events, own }) => match read::head(db, &row.id)? {
            Some(_) => Err(Conflict::RunExists),
            None if follows(events, 0) => Ok(Checked::Create { row, events, own: *own }),
            None => Err(Conflict::Fenced),
        },
        Some(RunChange::Append { run, fence, events, progress }) => match read::head(db, run)? {
            Some(head) if may_append(*fence, events.as_ref(), head.fence, head.last_seq.into()) => {
                Ok(Checked::Append { id: run, head, events: events.as_ref(), progress: progress.as_ref() })
            }
            _ => Err(Conflict::Fenced),
        },
    })
}

fn json(places: &[Place]) -> String {
    serde_json::to_string(places).expect("places have a JSON form")
}

fn update_run(db: &Connection, id: &str, head: &Head, progress: Option<&Progress>) -> Result<()> {
    let Some(progress @ Progress { status, updated_at, summary, places }) = progress else {
        db.prepare_cached("UPDATE runs SET last_seq = ?2 WHERE key = ?1")?.execute((head.key, head.last_seq))?;
        return Ok(());
    };
    let new = json(places);
    let checksum = run_checksum(id, head.tenant.as_deref(), progress, &new);
    let sql = "UPDATE runs SET last_seq = ?2, status = ?3, updated_at = ?4, summary = ?5, places = ?6, checksum = ?7
               WHERE key = ?1";
    db.prepare_cached(sql)?.execute((head.key, head.last_seq, status, updated_at.0, summary, &new, checksum))?;
    if head.places == new { Ok(()) } else { move_places(db, id, &read::places(id, &head.places)?, places) }
}

fn move_places(db: &Connection, id: &str, old: &[Place], new: &[Place]) -> Result<()> {
    let leave = "DELETE FROM places WHERE queue = ?1 AND rank = ?2 AND run = ?3";
    for (sql, from, to) in [(leave, old, new), ("INSERT OR IGNORE INTO places VALUES (?1, ?2, ?3)", new, old)] {
        for Place { queue, rank } in from.iter().filter(|place| !to.contains(place)) {
            db.prepare_cached(sql)?.execute((queue, rank, id))?;
        }
    }
    Ok(())
}

pub(super) fn record_version(db: &Connection, key: &str) -> Result<u64> {
    let mut statement = db.prepare_cached("SELECT version FROM records WHERE key = ?1")?;
    Ok(statement.query_row([key], |row| read::unsigned(row, 0)).optional()?.unwrap_or(0))
}

pub(super) fn change_record(
    db: &Connection,
    RecordChange { key, value, .. }: &RecordChange,
    version: i64,
) -> Result<()> {
    let set = "INSERT INTO records VALUES (?1, ?2, ?3, ?4)
               ON CONFLICT (key) DO UPDATE SET version = ?2, checksum = ?3, value = ?4";
    match value {
        Some(value) => db.prepare_cached(set)?.execute((key, version, record_checksum(key, version, value), value))?,
        None => db.prepare_cached("DELETE FROM records WHERE key = ?1")?.execute([key])?,
    };
    Ok(())
}
