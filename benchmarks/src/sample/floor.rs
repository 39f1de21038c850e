//! No engine at all: what the disk and SQLite cost.

use std::fs::File;
use std::io::Write;

use serde_json::Value;

use crate::meter::Meter;
use crate::{Result, expect};

const RECORD: [u8; 200] = [b'x'; 200];

/// `mode` is `append`, or how many rows SQLite commits at a time.
pub fn measure(mode: &str, n: u32) -> Result<Value> {
    if mode == "append" { append(n) } else { commit(n, mode.parse()?) }
}

fn append(n: u32) -> Result<Value> {
    let (mut log, meter) = (File::create("log")?, Meter::start()?);
    for _ in 0..n {
        log.write_all(&RECORD)?;
        log.sync_data()?;
    }
    let found = meter.stop()?;
    expect(std::fs::read("log")?, RECORD.repeat(n as usize))?;
    Ok(found)
}

fn commit(n: u32, together: u32) -> Result<Value> {
    let db = rusqlite::Connection::open("state.db")?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (seq INTEGER PRIMARY KEY, body BLOB)",
    )?;
    let (mut begin, mut end) = (db.prepare("BEGIN")?, db.prepare("COMMIT")?);
    let (mut insert, meter) = (db.prepare("INSERT INTO log (body) VALUES (?1)")?, Meter::start()?);
    for _ in 0..n / together {
        begin.execute([])?;
        (0..together).try_for_each(|_| insert.execute([RECORD]).map(drop))?;
        end.execute([])?;
    }
    let found = meter.stop()?;
    expect(db.query_row("SELECT count(*) FROM log", [], |row| row.get(0))?, n)?;
    Ok(found)
}
