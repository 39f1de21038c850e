//! Documents from an SQLite file, which is only read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};
use sprag_core::{Map, Value};
use sprag_runtime::Failure;

use super::{Found, Request, Table, as_integer, as_uuid, bytes, float};
use crate::postgres::quote;

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn fetch(path: PathBuf, table: Table, request: Request) -> Result<Found, Failure> {
    let work = tokio::task::spawn_blocking(move || read(&open(&path, &table)?, &table, &request));
    work.await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(Failure::NotStarted),
    })
}

fn failure(table: &Table, error: &rusqlite::Error) -> Failure {
    let described =
        table.error(format!("SQLite says: {error}"), "check `path`, and that no other program locks the file");
    match error.sqlite_error_code() {
        Some(ErrorCode::CannotOpen | ErrorCode::DatabaseBusy) => Failure::Fault(described),
        _ => Failure::Failed(described),
    }
}

fn open(path: &Path, table: &Table) -> Result<Connection, Failure> {
    let unopened = |why: &dyn std::fmt::Display| {
        Failure::Fault(table.error(format!("cannot open {}: {why}", path.display()), "check `path`"))
    };
    // SQLite would take a relative path that starts with `file:` for a URI, and wait for ever on a pipe.
    let path = std::path::absolute(path).map_err(|error| unopened(&error))?;
    if !path.metadata().map_err(|error| unopened(&error))?.is_file() {
        return Err(unopened(&"it is not a file"));
    }
    let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX);
    let ready = |db: Connection| db.busy_timeout(BUSY_TIMEOUT).and_then(|()| db.execute_batch("BEGIN")).map(|()| db);
    db.and_then(ready).map_err(|error| failure(table, &error))
}

fn read(db: &Connection, table: &Table, request: &Request) -> Result<Found, Failure> {
    let failed = |error| failure(table, &error);
    let mut names = db.prepare("SELECT name FROM pragma_table_xinfo(?) WHERE hidden != 1").map_err(failed)?;
    let names = names.query_map([&table.name], |row| row.get(0)).and_then(Iterator::collect);
    let names: Vec<String> = names.map_err(failed)?;
    if names.is_empty() {
        return Err(table.unknown().into());
    }
    let columns: Vec<&str> = names.iter().map(String::as_str).collect();
    let wanted: Vec<&str> = table.wanted(&columns, request)?.into_iter().map(|at| columns[at]).collect();
    let (sql, values) = query(table, &wanted, request);
    let askers = askers(&request.ids);
    let mut statement = db.prepare(&sql).map_err(failed)?;
    let mut rows = statement.query(params_from_iter(values)).map_err(failed)?;
    let mut found = Found::default();
    while let Some(row) = rows.next().map_err(failed)? {
        // SQLite compares more loosely, by a column's affinity and collation.
        for id in Key::of(row.get_ref(0).map_err(failed)?).and_then(|key| askers.get(&key)).into_iter().flatten() {
            let (mut fields, mut size) = (Map::new(), 0);
            for (at, name) in (1..).zip(&wanted) {
                let cell = row.get_ref(at).map_err(failed)?;
                size += cell.as_bytes().map_or(0, <[u8]>::len);
                fields.insert(*name, value(cell).map_err(|why| table.unreadable(name, id, why))?);
            }
            found.add(table, id, fields, size)?;
        }
    }
    Ok(found)
}

/// What a key may be stored as.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Text(String),
    Integer(i64),
    Uuid([u8; 16]),
}

impl Key {
    fn all(id: &str) -> impl Iterator<Item = Self> {
        let uuid = as_uuid(id).map(|uuid| Self::Uuid(uuid.to_be_bytes()));
        [Self::Text(id.to_owned())].into_iter().chain(as_integer(id).map(Self::Integer)).chain(uuid)
    }

    fn of(cell: ValueRef<'_>) -> Option<Self> {
        match cell {
            ValueRef::Text(text) => str::from_utf8(text).ok().map(|text| Self::Text(text.to_owned())),
            ValueRef::Integer(number) => Some(Self::Integer(number)),
            ValueRef::Real(number) => (number.fract() == 0.0).then_some(Self::Integer(number as i64)),
            ValueRef::Blob(blob) => blob.try_into().ok().map(Self::Uuid),
            ValueRef::Null => None,
        }
    }

    fn bound(self) -> Sql {
        match self {
            Self::Text(text) => Sql::Text(text),
            Self::Integer(number) => Sql::Integer(number),
            Self::Uuid(uuid) => Sql::Blob(uuid.into()),
        }
    }
}

/// The ids that ask for each key.
fn askers(ids: &[String]) -> HashMap<Key, Vec<&str>> {
    let mut askers = HashMap::<_, Vec<_>>::new();
    for id in ids {
        Key::all(id).for_each(|key| askers.entry(key).or_default().push(id.as_str()));
    }
    askers
}

/// Each column is named with its table, so that SQLite can never take its name for a string.
fn query(table: &Table, wanted: &[&str], request: &Request) -> (String, Vec<Sql>) {
    let mut values: Vec<Sql> = request.ids.iter().flat_map(|id| Key::all(id)).map(Key::bound).collect();
    let columns: String = wanted.iter().map(|name| format!(", t.{}", quote(name))).collect();
    let (name, key, marks) = (quote(&table.name), quote(&table.key), vec!["?"; values.len()].join(","));
    let mut sql = format!("SELECT t.{key}{columns} FROM {name} AS t WHERE t.{key} IN ({marks})");
    if let Some((column, tenant)) = &request.tenant {
        sql += &format!(" AND CAST(t.{} AS TEXT) = ? COLLATE BINARY", quote(column));
        values.push(Sql::Text(tenant.clone()));
    }
    (sql, values)
}

fn value(cell: ValueRef<'_>) -> Result<Value, &'static str> {
    Ok(match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => float(number),
        ValueRef::Text(text) => str::from_utf8(text).map_err(|_| "it is text that is not UTF-8")?.into(),
        ValueRef::Blob(blob) => bytes(blob),
    })
}
