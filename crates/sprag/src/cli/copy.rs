//! `copy`: moves the runs of a folder into PostgreSQL.

use std::path::Path;

use serde_json::json;
use sprag_core::Error;
use sprag_runtime::store::{self, PostgresStore, SqliteStore, StoreAddress};

use super::{Exit, Session, invalid, print, text};

pub fn copy(session: &Session, to: &str) -> Result<Exit, Error> {
    let (StoreAddress::Folder(folder), StoreAddress::Postgres(url)) =
        (session.store()?, StoreAddress::parse(Path::new(to))?)
    else {
        return Err(invalid("`copy` goes from a folder to PostgreSQL")
            .hint("write `sprag copy postgres://HOST/DATABASE`, with any folder in `--store`"));
    };
    let no_store = || invalid(format!("there is no store at {}", folder.display()));
    folder.exists().then_some(()).ok_or_else(no_store)?;
    // The folder is closed only once the database is known to take its runs.
    let target = PostgresStore::open_for_copy(&url)?;
    let source = SqliteStore::open_to_move(&folder, &url.to_string())?.ok_or_else(no_store)?;
    let runs = store::copy(&source, &target)?;
    if folder.join("indexes").exists() {
        print::note("embedded indexes are not copied: give them `kind: pgvector`, and index their sources again");
    }
    let told = format!(
        "Copied {} to {url}. From now on, name it with `--store` or SPRAG_STORE: {} no longer opens.",
        text::count(runs as u64, "run"),
        folder.display()
    );
    if session.json { print::json(&json!({"runs": runs})) } else { print::out(&told) }?;
    Ok(Exit::Done)
}
