//! The searches of an embedded index, each of which reads one snapshot. They give `None` if it was never filled.

use std::collections::BinaryHeap;
use std::path::Path;

use rusqlite::types::{FromSql, Value as Sql};
use rusqlite::{Connection, OptionalExtension, Params, params_from_iter};

use super::sketch::{Candidate, Probe};
use super::{Result, Trouble, cache, database};
use crate::index::filter::Condition;
use crate::index::label::Label;
use crate::index::{Filter, Held, Hit, Space};

/// An index after its latest write.
pub struct State {
    pub version: i64,
    pub stamp: i64,
    /// `None` if there are no chunks.
    pub space: Option<Space>,
    pub chunks: i64,
}

impl State {
    pub fn of(db: &Connection, label: &Label) -> Result<Option<Self>> {
        database::check_format(db, label)?;
        let sql = "SELECT version, stamp, model, dimension, chunks FROM writes ORDER BY version DESC LIMIT 1";
        let state = db.prepare_cached(sql)?.query_row([], |row| {
            let space = Space { model: row.get(2)?, dimension: row.get::<_, u32>(3)? as usize };
            let chunks = row.get(4)?;
            Ok(Self { version: row.get(0)?, stamp: row.get(1)?, space: (chunks > 0).then_some(space), chunks })
        });
        let state = state.optional()?;
        let has_chunks = db.prepare_cached("SELECT 1 FROM chunks")?.exists([])?;
        if has_chunks != state.as_ref().is_some_and(|state| state.chunks > 0) {
            return Err(Trouble::Damaged("its chunks are not those that it counted"));
        }
        Ok(state)
    }
}

/// The first column of each row.
pub fn rows<T: FromSql>(db: &Connection, sql: &str, values: impl Params) -> Result<Vec<T>> {
    Ok(db.prepare_cached(sql)?.query_map(values, |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
}

/// A condition that holds if the chunk whose id is `column` fits the filter, and the values to bind to it.
pub fn fitting(filter: &Filter, column: &str) -> (String, Vec<Sql>) {
    let (mut sql, mut values) = ("TRUE".to_owned(), Vec::new());
    for condition in &filter.conditions {
        let not = if matches!(condition, Condition::NoneOf(_)) { "NOT" } else { "" };
        let test = match condition {
            Condition::Any(terms) | Condition::NoneOf(terms) => {
                values.push(Sql::Text(serde_json::Value::from(terms.as_slice()).to_string()));
                "term IN (SELECT value FROM json_each(?))".to_owned()
            }
            Condition::Within { field, bounds } => {
                values.push(Sql::Text(field.clone()));
                values.extend(bounds.iter().map(|bound| Sql::Real(bound.number)));
                bounds.iter().fold("term = ?".to_owned(), |test, bound| format!("{test} AND number {} ?", bound.sign))
            }
        };
        sql += &format!(" AND {column} {not} IN (SELECT chunk FROM facets WHERE {test})");
    }
    (sql, values)
}

pub fn held(db: &mut Connection, label: &Label, source: &str) -> Result<Option<Held>> {
    let db = db.transaction()?;
    State::of(&db, label)?;
    let mut statement = db.prepare_cached("SELECT digest, chunks FROM sources WHERE name = ? AND digest NOT NULL")?;
    let held =
        statement.query_row([source], |row| Ok(Held { digest: row.get(0)?, chunks: row.get::<_, u32>(1)?.into() }));
    Ok(held.optional()?)
}

pub fn nearest(
    db: &mut Connection,
    label: &Label,
    folder: &Path,
    space: &Space,
    vector: &[f32],
    top: usize,
    filter: &Filter,
) -> Result<Option<Vec<Hit>>> {
    let db = db.transaction()?;
    let Some((state, sketches)) = cache::snapshot(&db, label, folder)? else { return Ok(None) };
    let Some(held) = &state.space else { return Ok(Some(Vec::new())) };
    label.check_query(held, space)?;
    let (condition, values) = fitting(filter, "chunk");
    let sql = format!("SELECT chunk FROM sketches WHERE {condition} ORDER BY chunk");
    let allowed = (!filter.is_empty()).then(|| rows::<i64>(&db, &sql, params_from_iter(values))).transpose()?;
    let (probe, mut candidates) = (Probe::new(vector), Vec::new());
    sketches.each(&db, &state, |block| probe.scan(block, allowed.as_deref(), &mut candidates))?;
    hits(&db, label, best(&db, vector, top, candidates.into())?, top).map(Some)
}

/// The exact scores of the best `top` chunks and of any that tie with the last, best first.
fn best(db: &Connection, query: &[f32], top: usize, mut candidates: BinaryHeap<Candidate>) -> Result<Vec<(i64, f64)>> {
    let mut statement = db.prepare_cached("SELECT vector FROM chunks WHERE id = ?")?;
    let mut best: Vec<(i64, f64)> = Vec::new();
    while let Some(candidate) = candidates.pop()
        && best.get(top - 1).is_none_or(|last| candidate.at_most() >= last.1)
    {
        // The cache also has the sketches of chunks that are gone.
        let Some(bytes) = statement.query_row([candidate.chunk], |row| row.get::<_, Vec<u8>>(0)).optional()? else {
            continue;
        };
        let parts = bytes.as_chunks().0.iter().map(|part| f64::from(f32::from_le_bytes(*part)));
        let score: f64 = parts.zip(query).map(|(a, b)| a * f64::from(*b)).sum();
        if bytes.len() != query.len() * 4 || !score.is_finite() || score > candidate.at_most() {
            return Err(Trouble::Damaged("a vector is not the one that was put"));
        }
        best.insert(best.partition_point(|other| other.1 >= score), (candidate.chunk, score));
        cut(&mut best, top);
    }
    Ok(best)
}

/// Keeps the first `top` of scores that are in order, and those that tie with the last of them.
fn cut(scored: &mut Vec<(i64, f64)>, top: usize) {
    if let Some(&(_, last)) = scored.get(top - 1) {
        scored.truncate(scored.partition_point(|other| other.1 >= last));
    }
}

pub fn matching(
    db: &mut Connection,
    label: &Label,
    words: &[String],
    top: usize,
    filter: &Filter,
) -> Result<Option<Vec<Hit>>> {
    let db = db.transaction()?;
    if State::of(&db, label)?.is_none() {
        return Ok(None);
    }
    if words.is_empty() {
        return Ok(Some(Vec::new()));
    }
    // A word holds no quote. The `+` keeps SQLite from running the search once for each chunk that fits.
    let query = words.iter().map(|word| format!("\"{word}\"")).collect::<Vec<_>>().join(" OR ");
    let (condition, values) = fitting(filter, "+rowid");
    let sql = format!("SELECT rowid, -bm25(texts) FROM texts WHERE texts MATCH ? AND {condition}");
    let mut statement = db.prepare_cached(&sql)?;
    let values = params_from_iter([Sql::Text(query)].into_iter().chain(values));
    let scored = statement.query_map(values, |row| Ok((row.get(0)?, row.get(1)?)))?;
    let mut scored: Vec<(i64, f64)> = scored.collect::<rusqlite::Result<_>>()?;
    scored.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
    cut(&mut scored, top);
    hits(&db, label, scored, top).map(Some)
}

/// Breaks the ties, and reads the text and metadata only of the chunks that remain.
fn hits(db: &Connection, label: &Label, scored: Vec<(i64, f64)>, top: usize) -> Result<Vec<Hit>> {
    let sql = "SELECT name, position FROM chunks JOIN sources ON sources.id = source WHERE chunks.id = ?";
    let mut place = db.prepare_cached(sql)?;
    let mut hits = Vec::new();
    for (chunk, score) in scored {
        let (source, position) = place.query_row([chunk], |row| Ok((row.get(0)?, row.get::<_, u32>(1)?.into())))?;
        hits.push((chunk, Hit { source, position, score, text: String::new(), metadata: sprag_core::Map::new() }));
    }
    hits.sort_by(|a, b| a.1.order(&b.1));
    let mut contents = db.prepare_cached("SELECT text, metadata FROM chunks WHERE id = ?")?;
    let fill = |(chunk, hit)| {
        let (text, metadata): (String, String) = contents.query_row([chunk], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(Hit { text, metadata: label.metadata(&metadata)?, ..hit })
    };
    hits.into_iter().take(top).map(fill).collect()
}
