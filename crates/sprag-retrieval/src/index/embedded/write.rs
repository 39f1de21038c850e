//! The changes to an embedded index, each of which is one transaction.

use rusqlite::{Connection, Transaction, TransactionBehavior, params_from_iter};

use super::read::{State, fitting, rows};
use super::{Result, Trouble, sketch};
use crate::index::filter::Facets;
use crate::index::label::{Label, metadata_json};
use crate::index::{Chunk, Selection, Space, words};

/// A cache that is further behind than this many writes is filled anew.
const KEPT_WRITES: i64 = 10_000;

pub fn put(
    db: &mut Connection,
    label: &Label,
    source: &str,
    digest: &str,
    space: &Space,
    chunks: &[Chunk],
) -> Result<()> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let (held, before) = State::of(&db, label)?.map_or((None, 0), |state| (state.space, state.chunks));
    if !chunks.is_empty() {
        label.check_put(held.as_ref(), space)?;
    }
    let sql = "INSERT INTO sources (name, digest, chunks) VALUES (?1, ?2, ?3)
               ON CONFLICT (name) DO UPDATE SET digest = ?2, chunks = ?3 RETURNING id";
    let id: i64 = db.prepare_cached(sql)?.query_row((source, digest, chunks.len() as i64), |row| row.get(0))?;
    let gone = remove(&db, &rows(&db, "SELECT id FROM chunks WHERE source = ?", [id])?)?;
    for (position, chunk) in (0..).zip(chunks) {
        insert(&db, id, position, chunk)?;
    }
    commit(db, Some(held.as_ref().unwrap_or(space)), before - gone + chunks.len() as i64)
}

fn insert(db: &Connection, source: i64, position: i64, chunk: &Chunk) -> Result<()> {
    let vector: Vec<u8> = chunk.vector.iter().flat_map(|part| part.to_le_bytes()).collect();
    let sql = "INSERT INTO chunks (source, position, vector, metadata, text) VALUES (?, ?, ?, ?, ?)";
    let id =
        db.prepare_cached(sql)?.insert((source, position, vector, metadata_json(&chunk.metadata), &*chunk.text))?;
    let words = words::of_chunk(&chunk.text).join(" ");
    db.prepare_cached("INSERT INTO texts (rowid, words) VALUES (?, ?)")?.execute((id, words))?;
    if !chunk.vector.is_empty() {
        db.prepare_cached("INSERT INTO sketches VALUES (?, ?)")?.execute((id, sketch::of(&chunk.vector)))?;
    }
    let Facets { terms, numbers } = Facets::of(&chunk.metadata);
    for (term, number) in terms.into_iter().map(|term| (term, 0.0)).chain(numbers) {
        db.prepare_cached("INSERT OR IGNORE INTO facets VALUES (?, ?, ?)")?.execute((id, term, number))?;
    }
    Ok(())
}

pub fn delete(db: &mut Connection, label: &Label, selection: &Selection) -> Result<u64> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let Some(state) = State::of(&db, label)? else { return Ok(0) };
    let chunks = match selection {
        Selection::Sources(names) => take_sources(&db, names, true)?,
        Selection::Except(names) => take_sources(&db, names, false)?,
        Selection::Fitting(filter) => {
            let (condition, values) = fitting(filter, "id");
            let chunks = rows(&db, &format!("SELECT id FROM chunks WHERE {condition}"), params_from_iter(values))?;
            let sql = "UPDATE sources SET digest = NULL WHERE id = (SELECT source FROM chunks WHERE id = ?)";
            chunks.iter().try_for_each(|chunk| db.prepare_cached(sql)?.execute([chunk]).map(drop))?;
            chunks
        }
    };
    let gone = remove(&db, &chunks)?;
    db.execute(
        "DELETE FROM sources WHERE digest IS NULL AND NOT EXISTS (SELECT 1 FROM chunks WHERE source = sources.id)",
        [],
    )?;
    commit(db, state.space.as_ref(), state.chunks - gone)?;
    Ok(chunks.len() as u64)
}

/// Forgets the sources that are among `names`, or those that are not, and returns their chunks.
fn take_sources(db: &Connection, names: &[String], among: bool) -> Result<Vec<i64>> {
    let mut sources = Vec::new();
    for name in names {
        sources.extend(rows::<i64>(db, "SELECT id FROM sources WHERE name = ?", [name])?);
    }
    sources.sort_unstable();
    sources.dedup();
    if !among {
        let all: Vec<i64> = rows(db, "SELECT id FROM sources", [])?;
        sources = all.into_iter().filter(|source| sources.binary_search(source).is_err()).collect();
    }
    let mut chunks = Vec::new();
    for source in sources {
        chunks.extend(rows::<i64>(db, "SELECT id FROM chunks WHERE source = ?", [source])?);
        db.prepare_cached("DELETE FROM sources WHERE id = ?")?.execute([source])?;
    }
    Ok(chunks)
}

fn remove(db: &Connection, chunks: &[i64]) -> Result<i64> {
    for sql in [
        "DELETE FROM chunks WHERE id = ?",
        "DELETE FROM sketches WHERE chunk = ?",
        "DELETE FROM facets WHERE chunk = ?",
        "DELETE FROM texts WHERE rowid = ?",
    ] {
        let mut statement = db.prepare_cached(sql)?;
        chunks.iter().try_for_each(|chunk| statement.execute([chunk]).map(drop))?;
    }
    Ok(chunks.len() as i64)
}

fn commit(db: Transaction<'_>, space: Option<&Space>, chunks: i64) -> Result<()> {
    if chunks < 0 {
        return Err(Trouble::Damaged("it has more chunks than it counted"));
    }
    let (model, dimension) = space.map_or((None, 0), |space| (space.model.as_deref(), space.dimension as i64));
    let sql = "INSERT INTO writes (stamp, model, dimension, chunks) VALUES (random(), ?, ?, ?)";
    let version = db.prepare_cached(sql)?.insert((model, dimension, chunks))?;
    db.prepare_cached("DELETE FROM writes WHERE version <= ?")?.execute([version - KEPT_WRITES])?;
    Ok(db.commit()?)
}
