//! The queries, each of which checks what it reads.

use rusqlite::{Connection, OptionalExtension, Row, ToSql};
use sprag_core::Time;

use super::fault::{Fault, Result};
use super::schema::{Position, chunk_checksum, record_checksum, run_checksum};
use crate::store::rules::{PAGE_BYTES, hex};
use crate::store::{Chunk, Fence, ParentFilter, Place, Progress, Queued, Record, RunFilter, RunRow, Scope, Stretch};

/// Where a run stands.
pub(super) struct Head {
    pub key: i64,
    pub fence: Fence,
    pub last_seq: u32,
    pub tenant: Option<String>,
    /// As JSON.
    pub places: String,
}

pub(super) fn head(db: &Connection, id: &str) -> Result<Option<Head>> {
    let mut statement = db.prepare_cached("SELECT key, fence, last_seq, tenant, places FROM runs WHERE id = ?1")?;
    let head = |row: &Row| {
        let (tenant, places) = (row.get(3)?, row.get(4)?);
        Ok(Head { key: row.get(0)?, fence: Fence(unsigned(row, 1)?), last_seq: row.get(2)?, tenant, places })
    };
    Ok(statement.query_row([id], head).optional()?)
}

pub(super) fn unsigned(row: &Row, column: usize) -> rusqlite::Result<u64> {
    let number: i64 = row.get(column)?;
    number.try_into().map_err(|_| rusqlite::Error::IntegralValueOutOfRange(column, number))
}

const SELECT_RUNS: &str =
    "SELECT id, workflow, parent, created_at, status, updated_at, summary, checksum, tenant, places FROM runs";

pub(super) fn places(id: &str, json: &str) -> Result<Vec<Place>> {
    serde_json::from_str(json).map_err(|_| Fault::Damaged(format!("the row of run `{id}` cannot be read")))
}

fn run_row(row: &Row) -> Result<RunRow> {
    let (id, tenant, json): (String, Option<String>, String) = (row.get(0)?, row.get(8)?, row.get(9)?);
    let places = places(&id, &json)?;
    let progress = Progress { status: row.get(4)?, updated_at: Time(row.get(5)?), summary: row.get(6)?, places };
    if run_checksum(&id, tenant.as_deref(), &progress, &json) != row.get::<_, i64>(7)? {
        return Err(Fault::Damaged(format!("the row of run `{id}` fails its checksum")));
    }
    Ok(RunRow { id, workflow: row.get(1)?, tenant, parent: row.get(2)?, created_at: Time(row.get(3)?), progress })
}

fn most(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}

pub(super) fn run(db: &Connection, id: &str) -> Result<Option<RunRow>> {
    db.prepare_cached(&format!("{SELECT_RUNS} WHERE id = ?1"))?.query_and_then([id], run_row)?.next().transpose()
}

pub(super) fn runs(db: &Connection, filter: &RunFilter) -> Result<Vec<RunRow>> {
    let before = match &filter.before {
        Some(id) => head(db, id)?.ok_or_else(|| Fault::UnknownRun(id.clone()))?.key,
        None => i64::MAX,
    };
    let (limit, tenant) = (filter.limit.map_or(i64::MAX, most), filter.scope.tenant());
    let (since, until) = (filter.since.map(|time| time.0), filter.until.map(|time| time.0));
    let statuses = serde_json::Value::from(filter.statuses.clone()).to_string();
    let parent = if let ParentFilter::Of(parent) = &filter.parent { Some(parent) } else { None };
    let prefix = filter.id_prefix.as_ref().filter(|text| !text.is_empty());
    let tests: [(bool, &str, &str, &dyn ToSql); 7] = [
        (filter.scope != Scope::All, "tenant IS :tenant", ":tenant", &tenant),
        (!matches!(filter.parent, ParentFilter::Any), "parent IS :parent", ":parent", &parent),
        // No text holds the byte 0xff, so it sorts after all that can follow the prefix.
        (prefix.is_some(), "id >= :prefix AND id < :prefix || x'ff'", ":prefix", &prefix),
        (filter.workflow.is_some(), "workflow = :workflow", ":workflow", &filter.workflow),
        (!filter.statuses.is_empty(), "status IN (SELECT value FROM json_each(:statuses))", ":statuses", &statuses),
        (since.is_some(), "created_at >= :since", ":since", &since),
        (until.is_some(), "created_at < :until", ":until", &until),
    ];
    let mut values: Vec<(&str, &dyn ToSql)> = vec![(":before", &before), (":limit", &limit)];
    let mut conditions = String::new();
    for (_, condition, name, value) in tests.into_iter().filter(|(applies, ..)| *applies) {
        conditions += &format!(" AND {condition}");
        values.push((name, value));
    }
    // Without statistics SQLite may walk all runs to save itself a sort, so the index is named.
    let index = match (&filter.parent, &filter.scope) {
        _ if prefix.is_some() => "INDEXED BY runs_by_id",
        (ParentFilter::Of(_), _) | (ParentFilter::None, Scope::All | Scope::Only(None)) => "INDEXED BY runs_by_parent",
        (_, Scope::Only(_)) => "INDEXED BY runs_by_tenant",
        (ParentFilter::Any, Scope::All) => "",
    };
    let keys = format!("SELECT key FROM runs {index} WHERE key < :before{conditions}");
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

pub(super) fn records(db: &Connection, prefix: &str, after: &str, limit: usize) -> Result<Vec<Record>> {
    let sql = "SELECT key, version, checksum, value FROM records
               WHERE key >= ?1 AND key != ?2 AND key < ?3 || x'ff' ORDER BY key LIMIT ?4";
    db.prepare_cached(sql)?.query_and_then((prefix.max(after), after, prefix, most(limit)), record_row)?.collect()
}

pub(super) fn queue(db: &Connection, name: &str, stretch: &Stretch) -> Result<Vec<Queued>> {
    let sql = "SELECT rank, run FROM places
               WHERE queue = ?1 AND (rank, run) > (?2, ?3) AND rank <= ?4 ORDER BY rank, run LIMIT ?5";
    let (rank, run) = stretch.after.as_ref().map_or((i64::MIN, ""), |after| (after.rank, &after.run));
    let queued = |row: &Row| Ok(Queued { rank: row.get(0)?, run: row.get(1)? });
    db.prepare_cached(sql)?.query_and_then((name, rank, run, stretch.until, most(stretch.limit)), queued)?.collect()
}

pub(super) fn queues(db: &Connection, prefix: &str) -> Result<Vec<(String, u64)>> {
    let sql = "SELECT queue, count(*) FROM places
               WHERE queue >= ?1 AND queue < ?1 || x'ff' GROUP BY queue ORDER BY queue";
    db.prepare_cached(sql)?.query_and_then([prefix], |row| Ok((row.get(0)?, unsigned(row, 1)?)))?.collect()
}
