//! The format of the database: its tables, how chunks are numbered, and what checksums cover.

use super::fault::{Fault, Result};
use crate::store::Progress;

pub(super) const APPLICATION_ID: i32 = i32::from_be_bytes(*b"sprg");
pub(super) const FORMAT: i32 = 1;
pub(super) const PAGE_SIZE: u64 = 4096;
/// A database is made with a page for its schema, one for vacuuming and one for each table and index, and is never smaller.
pub(super) const SMALLEST_SIZE: u64 = 14 * PAGE_SIZE;

/// Opening compares these with the database letter by letter, so any edit here is a new format.
pub(super) const DEFINITIONS: [&str; 11] = [
    "CREATE TABLE runs (key INTEGER PRIMARY KEY, fence INTEGER NOT NULL, last_seq INTEGER NOT NULL, id TEXT NOT NULL, \
     workflow TEXT NOT NULL, tenant TEXT, parent TEXT, created_at INTEGER NOT NULL, status TEXT NOT NULL, \
     updated_at INTEGER NOT NULL, summary TEXT NOT NULL, places TEXT NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE UNIQUE INDEX runs_by_id ON runs (id)",
    "CREATE INDEX runs_by_parent ON runs (parent)",
    "CREATE INDEX runs_by_tenant ON runs (tenant)",
    "CREATE TABLE places (queue TEXT NOT NULL, rank INTEGER NOT NULL, run TEXT NOT NULL, \
     PRIMARY KEY (queue, rank, run)) WITHOUT ROWID",
    "CREATE TABLE chunks (position INTEGER PRIMARY KEY, previous_seq INTEGER NOT NULL, first_seq INTEGER NOT NULL, \
     checksum INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE TABLE blobs (hash BLOB NOT NULL UNIQUE, data BLOB NOT NULL)",
    "CREATE TABLE uses (run INTEGER NOT NULL, hash BLOB NOT NULL, PRIMARY KEY (run, hash)) WITHOUT ROWID",
    "CREATE INDEX uses_by_hash ON uses (hash)",
    "CREATE TABLE records (key TEXT NOT NULL, version INTEGER NOT NULL, checksum INTEGER NOT NULL, value BLOB NOT NULL)",
    "CREATE UNIQUE INDEX records_by_key ON records (key)",
];

/// The place of a chunk: its run's key in the high half and its last event in the low half. With this as the row id, a
/// run's chunks lie together in order, and a commit has no index to write.
#[derive(Clone, Copy)]
pub(super) struct Position(pub i64);

impl Position {
    pub(super) fn new(key: i64, seq: u64) -> Result<Self> {
        let key = i32::try_from(key).map_err(|_| Fault::Limit("it can hold up to 2,147,483,647 runs"))?;
        let seq = u32::try_from(seq).map_err(|_| Fault::Limit("a run can have up to 4,294,967,295 events"))?;
        Ok(Self(i64::from(key) << 32 | i64::from(seq)))
    }

    pub(super) fn key(self) -> i64 {
        self.0 >> 32
    }

    pub(super) fn seq(self) -> u32 {
        self.0 as u32
    }
}

pub(super) fn checksum(numbers: &[i64], texts: &[&[u8]]) -> i64 {
    let mut hasher = blake3::Hasher::new();
    for text in texts {
        hasher.update(text);
    }
    for number in numbers.iter().copied().chain(texts.iter().map(|text| text.len() as i64)) {
        hasher.update(&number.to_le_bytes());
    }
    let mut sum = [0; 8];
    hasher.finalize_xof().fill(&mut sum);
    i64::from_le_bytes(sum)
}

pub(super) fn chunk_checksum(position: Position, previous_seq: u32, first_seq: u32, data: &[u8]) -> i64 {
    checksum(&[position.0, previous_seq.into(), first_seq.into()], &[data])
}

/// `places` is the JSON of those in `progress`.
pub(super) fn run_checksum(id: &str, tenant: Option<&str>, progress: &Progress, places: &str) -> i64 {
    let texts = [id, tenant.unwrap_or(""), &progress.status, &progress.summary, places];
    checksum(&[progress.updated_at.0], &texts.map(str::as_bytes))
}

pub(super) fn record_checksum(key: &str, version: i64, value: &[u8]) -> i64 {
    checksum(&[version], &[key.as_bytes(), value])
}
