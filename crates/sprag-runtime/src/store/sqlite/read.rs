//! The queries, each of which checks what it reads.

use rusqlite::{Connection, OptionalExtension, Row, ToSql};
use sprag_core::Time;

use super::fault::{Fault, Result};
use super::schema::{Position, chunk_checksum, record_checksum, run_checksum};
use crate::store::rules::{PAGE_BYTES, hex};
use crate::store::{Chunk, Fence, ParentFilter, Progress, Record, RunFilter, RunRow};

/// Where a run stands.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub key: i64,
    pub fence: Fence,
    pub last_seq: u32,
}

pub(super) fn head(db: &Connection, id: &str) -> Result<Option<Head>> {
    let mut statement = db.prepare_cached("SELECT key, fence, last_seq FROM runs WHERE id = ?1")?;
    let head = |row: &Row| Ok(Head { key: row.get(0)?, fence: Fence(unsigned(row, 1)?), last_seq: row.get(2)? });
    Ok(statement.query_row([id], head).optional()?)
}

pub(super) fn unsigned(row: &Row, column: usize) -> rusqlite::Result<u64> {
    let number: i64 = row.get(column)?;
    number.try_into().map_err(|_| rusqlite::Error::IntegralValueOutOfRange(column, number))
}

const SELECT_RUNS: &str = "SELECT id, workflow, parent, created_at, status, updated_at, summary, checksum FROM runs";

fn run_row(row: &Row) -> Result<RunRow> {
    let id: String = row.get(0)?;
    let progress = Progress { status: row.get(4)?, updated_at: Time(row.get(5)?), summary: row.get(6)? };
    if run_checksum(&id, &progress) != row.get::<_, i64>(7)? {
        return Err(Fault::Damaged(format!("the row of run `{id}` fails its checksum")));
    }
    Ok(RunRow { id, workflow: row.get(1)?, parent: row.get(2)?, created_at: Time(row.get(3)?), progress })
}

pub(super) fn run(db: &Connection, id: &str) -> Result<Option<RunRow>> {
    db.prepare_cached(&format!("{SELECT_RUNS} WHERE id = ?1"))?.query_and_then([id], run_row)?.next().transpose()
}

pub(super) fn runs(db: &Connection, filter: &RunFilter) -> Result<Vec<RunRow>> {
    let before = match &filter.before {
        Some(id) => head(db, id)?.ok_or_else(|| Fault::UnknownRun(id.clone()))?.key,
        None => i64::MAX,
    };
    let limit = filter.limit.map_or(i64::MAX, |limit| limit.try_into().unwrap_or(i64::MAX));
    let mut values: Vec<(&str, &dyn ToSql)> = vec![(":before", &before), (":limit", &limit)];
    // Without statistics SQLite may walk all runs to save itself a sort, so the index is named.
    let (mut index, parent) = match &filter.parent {
        ParentFilter::Any => ("", ""),
        ParentFilter::None => ("INDEXED BY runs_by_parent", "AND parent IS NULL"),
        ParentFilter::Of(parent) => {
            values.push((":parent", parent));
            ("INDEXED BY runs_by_parent", "AND parent = :parent")
        }
    };
    let mut prefix = "";
    if let Some(text) = filter.id_prefix.as_ref().filter(|text| !text.is_empty()) {
        values.push((":prefix", text));
        // No text holds the byte 0xff, so it sorts after all that can follow the prefix.
        (index, prefix) = ("INDEXED BY runs_by_id", "AND id >= :prefix AND id < :prefix || x'ff'");
    }
    let keys = format!("SELECT key FROM runs {index} WHERE key < :before {parent} {prefix}");
    let sql = format!("{SELECT_RUNS} WHERE key IN ({keys} ORDER BY key DESC LIMIT :limit) ORDER BY key DESC");
    db.prepare_cached(&sql)?.query_and_then(values.as_slice(), run_row)?.collect()
}

pub(super) fn events(db: &mut Connection, id: &str, after_seq: u64) -> Result<Vec<Chunk>> {
    // The run's row and its chunks are compared, so both must be of one moment.
    let snapshot = db.transaction()?;
    let Some(head) = head(&snapshot, id)? else { return Ok(Vec::new()) };
    let mut reached = u32::try_from(after_seq).unwrap_or(u32::MAX);
    let gap = |seq| Fault::Damaged(format!("run `{id}` lacks events after number {seq}"));

    let mut statement = snapshot.prepare_cached(
        "SELECT position, previous_seq, first_seq, checksum, data FROM chunks
         WHERE position > ?1 AND position <= ?2 ORDER BY position",
    )?;
    let range = [Position::new(head.key, reached.into())?.0, Position::new(head.key, u32::MAX.into())?.0];
    let mut rows = statement.query(range)?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let (position, previous_seq, first_seq) = (Position(row.get(0)?), row.get(1)?, row.get(2)?);
        let data: Vec<u8> = row.get(4)?;
        if chunk_checksum(position, previous_seq, first_seq, &data) != row.get::<_, i64>(3)? {
            return Err(Fault::Damaged(format!("the events of run `{id}` after number {reached} fail their checksum")));
        }
        // `after_seq` may lie inside the first chunk, or in the gap before it.
        if previous_seq > reached || (previous_seq < reached && !page.is_empty()) {
            return Err(gap(reached));
        }
        reached = position.seq();
        if reached > head.last_seq {
            return Err(Fault::Damaged(format!("run `{id}` has events past its last, number {}", head.last_seq)));
        }
        bytes += data.len();
        page.push(Chunk { first_seq: first_seq.into(), last_seq: reached.into(), data });
        if bytes >= PAGE_BYTES {
            return Ok(page);
        }
    }
    if reached < head.last_seq { Err(gap(reached)) } else { Ok(page) }
}

pub(super) fn blob(db: &Connection, hash: &[u8; 32]) -> Result<Vec<u8>> {
    let mut statement = db.prepare_cached("SELECT data FROM blobs WHERE hash = ?1")?;
    let problem = match statement.query_row([hash], |row| row.get::<_, Vec<u8>>(0)).optional()? {
        Some(data) if blake3::hash(&data) == *hash => return Ok(data),
        Some(_) => "fails its checksum",
        None => "is missing",
    };
    Err(Fault::Damaged(format!("the value {} {problem}", hex(hash))))
}

fn record_row(row: &Row) -> Result<Record> {
    let record = Record { key: row.get(0)?, version: unsigned(row, 1)?, value: row.get(3)? };
    if record_checksum(&record.key, row.get(1)?, &record.value) != row.get::<_, i64>(2)? {
        return Err(Fault::Damaged(format!("the record `{}` fails its checksum", record.key)));
    }
    Ok(record)
}

pub(super) fn record(db: &Connection, key: &str) -> Result<Option<Record>> {
    let sql = "SELECT key, version, checksum, value FROM records WHERE key = ?1";
    db.prepare_cached(sql)?.query_and_then([key], record_row)?.next().transpose()
}

pub(super) fn records(db: &Connection, prefix: &str) -> Result<Vec<Record>> {
    let sql = "SELECT key, version, checksum, value FROM records WHERE key >= ?1 AND key < ?1 || x'ff' ORDER BY key";
    db.prepare_cached(sql)?.query_and_then([prefix], record_row)?.collect()
}
