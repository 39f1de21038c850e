//! The `indexes` section: the check of an entry, and the index that it stands for.

use sprag_core::catalog::Section;
use sprag_core::{Error, Value};

use super::checked::Checked;
use super::embedded::Embedded;
use super::label::Label;
use super::pgvector::{Pgvector, check_table};
use super::qdrant::{Qdrant, Server, check_collection, check_key};
use super::{Index, Place};
use crate::entry::{self, Key, Kind, Reader, any_text};
use crate::postgres::Database;

pub const SECTION: Section =
    Section { name: "indexes", check: |entry, _, diagnostics| entry::check(entry, KINDS, diagnostics), key_variables };

const MODEL: Key = ("model", any_text);
const KINDS: &[Kind] = &[
    Kind { name: "embedded", required: &[], optional: &[MODEL] },
    Kind { name: "pgvector", required: &[("url", Database::check)], optional: &[MODEL, ("table", check_table)] },
    Kind {
        name: "qdrant",
        required: &[("url", |url| Server::new(url, None).map(drop))],
        optional: &[MODEL, ("api_key", check_key), ("collection", check_collection)],
    },
];

fn key_variables(entry: &Value) -> Vec<String> {
    let text = |key| entry.get(key).and_then(Value::as_str);
    match text("kind") {
        Some("pgvector") => text("url").into_iter().flat_map(entry::credentials_in).collect(),
        _ => text("api_key").into_iter().flat_map(entry::variables).collect(),
    }
}

/// The index of this entry for this place. It reads the entry's variables, and does no I/O.
pub fn open(name: &str, entry: &Value, place: &Place) -> Result<Box<dyn Index>, Error> {
    let label = Label::new(name, place.tenant.as_deref());
    let what = label.to_string();
    let mut reader = Reader::new(&what, entry, KINDS)?;
    let inner: Box<dyn Index> = match reader.kind.name {
        "embedded" => Box::new(Embedded::new(label.clone(), place.store_folder.as_deref())),
        "pgvector" => {
            let database = Database::new(&reader.required("url")?).map_err(|why| reader.invalid(&why))?;
            Box::new(Pgvector::new(label.clone(), database, reader.optional("table")?.as_deref()))
        }
        "qdrant" => {
            let (url, key) = (reader.required("url")?, reader.optional("api_key")?);
            let server = Server::new(&url, key.as_deref()).map_err(|why| reader.invalid(&why))?;
            Box::new(Qdrant::new(label.clone(), server, reader.optional("collection")?))
        }
        other => return Err(reader.invalid(&format!("the kind `{other}` has no back end"))),
    };
    Ok(Box::new(Checked { inner, label, hidden: reader.hidden }))
}
