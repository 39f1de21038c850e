//! The `documents` section: the check of an entry, and the store that it stands for.

use sprag_core::catalog::Section;
use sprag_core::value::shorten;
use sprag_core::{Error, Value};

use super::{Home, Store, Table};
use crate::entry::{self, Key, Kind, Reader, any_text};
use crate::postgres::{Database, check_table};

pub const SECTION: Section = Section {
    name: "documents",
    check: |entry, _, diagnostics| entry::check(entry, KINDS, diagnostics),
    key_variables,
};

const KEY: Key = ("key", any_text);
const TENANT_COLUMN: Key = ("tenant_column", any_text);
const KINDS: &[Kind] = &[
    Kind {
        name: "postgres",
        required: &[("url", Database::check), ("table", |name| check_table(name, 0)), KEY],
        optional: &[TENANT_COLUMN],
    },
    Kind { name: "sqlite", required: &[("path", any_text), ("table", any_text), KEY], optional: &[TENANT_COLUMN] },
];

fn key_variables(entry: &Value) -> Vec<String> {
    entry.get("url").and_then(Value::as_str).into_iter().flat_map(entry::credentials_in).collect()
}

impl Store {
    /// It reads the entry's variables, and does no I/O.
    pub fn open(name: &str, entry: &Value) -> Result<Self, Error> {
        let what = format!("the document store `{}`", shorten(name, 100));
        let mut reader = Reader::new(&what, entry, KINDS)?;
        let home = match reader.kind.name {
            "sqlite" => Home::Sqlite(reader.required("path")?),
            _ => Home::Postgres(Database::new(&reader.required("url")?).map_err(|why| reader.invalid(&why))?.into()),
        };
        let table = Table {
            what: what.clone(),
            name: reader.required("table")?,
            key: reader.required("key")?,
            tenant_column: reader.optional("tenant_column")?,
        };
        Ok(Self { table, home, hidden: reader.hidden })
    }
}
