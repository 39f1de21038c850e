//! Rows of a user's own tables, by key: the `documents` section and the `fetch_documents` op.

mod op;
mod postgres;
mod section;
mod sqlite;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use sprag_core::value::{kind_of, preview, shorten};
use sprag_core::{Code, Error, Map, Value, suggest};
use sprag_runtime::Failure;

use crate::entry::Hidden;
use crate::postgres::Database;

pub use op::FetchDocuments;
pub use section::SECTION;

const MAX_IDS: usize = 10_000;
const MAX_ID: usize = 4096;
const MAX_FIELDS: usize = 1600;
/// The bytes of the values of one answer.
const MAX_BYTES: usize = 64 << 20;

/// An entry of `documents`, with its variables filled in.
pub struct Store {
    table: Table,
    home: Home,
    hidden: Hidden,
}

enum Home {
    Postgres(Box<Database>),
    Sqlite(String),
}

#[derive(Clone)]
struct Table {
    /// Such as "the document store `customers`".
    what: String,
    name: String,
    key: String,
    tenant_column: Option<String>,
}

/// What a back end is asked for.
struct Request {
    /// Each id once, as text.
    ids: Vec<String>,
    fields: Option<Vec<String>>,
    /// The column that must hold the tenant, and the tenant.
    tenant: Option<(String, String)>,
}

/// The rows that a back end has found so far, by the text of their id.
#[derive(Default)]
struct Found {
    rows: HashMap<String, Value>,
    bytes: usize,
}

impl Store {
    /// Gives `{rows, missing}`, both in the order of `ids`. `reach` says where the path of an SQLite file leads.
    pub async fn fetch(
        &self,
        ids: &[Value],
        fields: Option<Vec<String>>,
        tenant: Option<&str>,
        reach: impl FnOnce(&str) -> Result<PathBuf, Error>,
    ) -> Result<Value, Failure> {
        let texts = id_texts(ids)?;
        let mut seen = HashSet::new();
        let distinct = texts.iter().filter(|id| seen.insert(*id)).cloned().collect();
        let request = Request { ids: distinct, fields: check_fields(fields)?, tenant: self.table.restriction(tenant)? };
        let found = match &self.home {
            Home::Postgres(database) => postgres::fetch(database, &self.table, &request).await,
            Home::Sqlite(path) => match reach(path) {
                Ok(path) => sqlite::fetch(path, self.table.clone(), request).await,
                Err(error) => Err(error.into()),
            },
        };
        let found = found.map_err(|failure| self.hidden.failure(failure))?;
        let rows = texts.iter().filter_map(|id| found.rows.get(id).cloned()).collect();
        let missing = ids.iter().zip(&texts).filter(|(_, text)| !found.rows.contains_key(*text));
        Ok(Value::object([("rows", rows), ("missing", missing.map(|(id, _)| id.clone()).collect())]))
    }
}

fn invalid(message: String) -> Error {
    Error::new(Code::InvalidArguments, message)
}

fn id_texts(ids: &[Value]) -> Result<Vec<String>, Error> {
    if ids.len() > MAX_IDS {
        return Err(invalid(format!("`ids` has {} ids, and the limit is {MAX_IDS}", ids.len())));
    }
    let text = |id: &Value| match id {
        Value::String(text) if text.len() > MAX_ID => Err(invalid(format!("an id is longer than {MAX_ID} bytes"))),
        Value::String(_) | Value::Integer(_) => Ok(id.to_text().into_owned()),
        _ => Err(invalid(format!("an id is a string or an integer, and {} is {}", preview(id), kind_of(id)))),
    };
    ids.iter().map(text).collect()
}

fn check_fields(fields: Option<Vec<String>>) -> Result<Option<Vec<String>>, Error> {
    match &fields {
        Some(fields) if !(1..=MAX_FIELDS).contains(&fields.len()) => {
            Err(invalid(format!("`fields` must name from 1 to {MAX_FIELDS} columns")).hint("leave it out to get all"))
        }
        _ => Ok(fields),
    }
}

/// The integer that an id is the usual spelling of. `007` is not 7.
fn as_integer(id: &str) -> Option<i64> {
    id.parse().ok().filter(|number: &i64| number.to_string() == id)
}

/// The UUID that an id spells, in either case, with all its hyphens or none.
fn as_uuid(id: &str) -> Option<u128> {
    let has_shape = id.len() == 32 || id.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let digits = id.replace('-', "");
    let is_uuid = has_shape && digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    u128::from_str_radix(&digits, 16).ok().filter(|_| is_uuid)
}

impl Table {
    fn error(&self, why: impl std::fmt::Display, hint: &str) -> Error {
        Error::new(Code::DocumentsFailed, format!("{}: {why}", self.what)).hint(hint)
    }

    fn unknown(&self) -> Error {
        self.error(format!("there is no table `{}`", self.name), "check `table`")
    }

    /// A run without a tenant is refused: all rows would be a leak, and none would look like an answer.
    fn restriction(&self, tenant: Option<&str>) -> Result<Option<(String, String)>, Error> {
        let hint = "run it as a tenant of a server, or use an entry without `tenant_column`";
        let tenant = || tenant.ok_or_else(|| self.error("it has a `tenant_column`, and the run has no tenant", hint));
        self.tenant_column.as_ref().map(|column| Ok((column.clone(), tenant()?.to_owned()))).transpose()
    }

    /// The place of a column among the table's.
    fn column(&self, columns: &[&str], name: &str) -> Result<usize, Error> {
        columns.iter().position(|column| *column == name).ok_or_else(|| {
            let why = format!("the table `{}` has no column `{}`", self.name, shorten(name, 100));
            self.error(why, "check the name").maybe_hint(suggest::hint(name, columns.iter().copied()))
        })
    }

    /// The places of the columns to give, once every name that a query will hold is known to be a column's.
    fn wanted(&self, columns: &[&str], request: &Request) -> Result<Vec<usize>, Error> {
        for name in [&self.key].into_iter().chain(&self.tenant_column) {
            self.column(columns, name)?;
        }
        match &request.fields {
            Some(fields) => fields.iter().map(|field| self.column(columns, field)).collect(),
            None => Ok((0..columns.len()).collect()),
        }
    }

    fn unreadable(&self, column: &str, id: &str, why: impl std::fmt::Display) -> Error {
        let why = format!("`{column}` of the row `{}` cannot be read: {why}", shorten(id, 80));
        self.error(why, "leave it out of `fields`, or convert it in a view")
    }
}

impl Found {
    fn add(&mut self, table: &Table, id: &str, row: Map, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes + 8 * row.len();
        if self.bytes > MAX_BYTES {
            return Err(table.error(format!("the rows are over {} MB", MAX_BYTES >> 20), "ask for fewer ids or fields"));
        }
        if self.rows.insert(id.to_owned(), row.into()).is_some() {
            let why = format!("several rows have the `{}` `{}`", table.key, shorten(id, 80));
            return Err(table.error(why, "set `key` to a column whose values are unique"));
        }
        Ok(())
    }
}

/// A float, or the name of one that no value can hold.
fn float(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

fn bytes(data: &[u8]) -> Value {
    sprag_core::Bytes::new(data, sprag_core::value::showable(data).unwrap_or("application/octet-stream")).into()
}
