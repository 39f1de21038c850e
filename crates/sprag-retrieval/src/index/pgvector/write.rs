//! The changes to a pgvector index, each of which is one transaction.

use sprag_core::value::digest;
use tokio_postgres::types::ToSql;

use super::read::fitting;
use super::tables::{FORMAT, Tables};
use super::{Pgvector, Result};
use crate::index::filter::Facets;
use crate::index::label::metadata_json;
use crate::index::{Chunk, Selection, Space, words};
use crate::postgres::{Access, Transaction, Values};

/// The chunks that are sent before an answer is awaited.
const BATCH: usize = 128;

/// A chunk as its columns.
struct Columns<'a> {
    position: i32,
    text: &'a [u8],
    metadata: String,
    embedding: Option<&'a [f32]>,
    length: i32,
    words: Vec<String>,
    counts: Vec<i32>,
    terms: Vec<String>,
    fields: Vec<String>,
    numbers: Vec<f64>,
}

impl<'a> Columns<'a> {
    fn of(position: i32, chunk: &'a Chunk) -> Self {
        let (words, counts): (_, Vec<i32>) = words::counted(&chunk.text).into_iter().unzip();
        let Facets { terms, numbers } = Facets::of(&chunk.metadata);
        let (fields, numbers) = numbers.into_iter().unzip();
        let (text, metadata) = (chunk.text.as_bytes(), metadata_json(&chunk.metadata));
        let embedding = (!chunk.vector.is_empty()).then_some(chunk.vector.as_slice());
        Self { position, text, metadata, embedding, length: counts.iter().sum(), words, counts, terms, fields, numbers }
    }

    fn after<'b>(&'b self, shared: &Values<'b>) -> Vec<&'b (dyn ToSql + Sync)> {
        let Self { position, text, metadata, embedding, length, words, counts, terms, fields, numbers } = self;
        [shared, &[position, text, metadata, embedding, length, words, counts, terms, fields, numbers]].concat()
    }
}

impl Pgvector {
    pub(super) async fn replace(&self, source: &str, version: &str, space: &Space, chunks: Vec<Chunk>) -> Result<()> {
        let Tables { sources, indexes, .. } = &self.tables;
        let (key, source_key, count) = (self.key(), digest([source]), chunks.len() as i64);
        let db = self.begin_with_tables().await?;
        let sql = format!("INSERT INTO {indexes} VALUES ($1, {FORMAT}, NULL, 0, 0, 0) ON CONFLICT DO NOTHING");
        db.execute(&sql, &[&key]).await?;
        let held = self.state(&db, Access::Write).await?.and_then(|state| state.space);
        if count > 0 {
            self.label.check_put(held.as_ref(), space)?;
        }
        self.take(&db, "source_key = $2", &[&key, &source_key]).await?;
        let length = self.insert(&db, &[&key, &source_key, &source.as_bytes()], &chunks).await?;
        let sql = format!(
            "INSERT INTO {sources} VALUES ($1, $2, $3, $4)
             ON CONFLICT (owner, source_key) DO UPDATE SET digest = $3, chunks = $4"
        );
        db.execute(&sql, &[&key, &source_key, &version, &count]).await?;
        let Space { model, dimension } = held.as_ref().unwrap_or(space);
        let sql = format!(
            "UPDATE {indexes} SET model = $2, dimension = $3, chunks = chunks + $4, length = length + $5
             WHERE owner = $1"
        );
        db.execute(&sql, &[&key, model, &(*dimension as i32), &count, &length]).await?;
        Ok(db.commit().await?)
    }

    /// Returns how many words the chunks have.
    async fn insert(&self, db: &Transaction<'_>, shared: &Values<'_>, chunks: &[Chunk]) -> Result<i64> {
        let sql = format!(
            "INSERT INTO {} (owner, source_key, source, position, text, metadata, embedding, length, words, counts,
                terms, fields, numbers)
             VALUES ($1, $2, $3, $4, $5, $6, $7::float4[]::vector, $8, $9, $10, $11, $12, $13)",
            self.tables.chunks
        );
        let (statement, mut length) = (db.prepare(&sql).await?, 0);
        for (first, batch) in (0..).step_by(BATCH).zip(chunks.chunks(BATCH)) {
            let batch: Vec<_> = (first..).zip(batch).map(|(position, chunk)| Columns::of(position, chunk)).collect();
            length += batch.iter().map(|columns| i64::from(columns.length)).sum::<i64>();
            let rows: Vec<_> = batch.iter().map(|columns| columns.after(shared)).collect();
            db.execute_each(&statement, &rows).await?;
        }
        Ok(length)
    }

    pub(super) async fn remove(&self, selection: &Selection) -> Result<u64> {
        let (db, state) = self.begin(Access::Write).await?;
        let key = self.key();
        let gone = match selection {
            _ if state.is_none() => 0,
            Selection::Sources(names) | Selection::Except(names) => {
                let keys: Vec<String> = names.iter().map(|name| digest([name])).collect();
                let not = if matches!(selection, Selection::Except(_)) { "NOT" } else { "" };
                let condition = format!("{not} source_key = ANY($2)");
                let sql = format!("DELETE FROM {} WHERE owner = $1 AND {condition}", self.tables.sources);
                db.execute(&sql, &[&key, &keys]).await?;
                self.take(&db, &condition, &[&key, &keys]).await?
            }
            Selection::Fitting(filter) => {
                let mut values: Vec<&(dyn ToSql + Sync)> = vec![&key];
                let condition = fitting(filter, &mut values);
                self.take(&db, &condition, &values).await?
            }
        };
        db.commit().await?;
        Ok(gone)
    }

    /// Deletes and counts the chunks `c` that meet a condition, and forgets that their sources were whole. The first of
    /// `values` is the index's key.
    async fn take(&self, db: &Transaction<'_>, condition: &str, values: &Values<'_>) -> Result<u64> {
        let Tables { chunks, sources, indexes } = &self.tables;
        let sql = format!(
            "WITH gone AS (DELETE FROM {chunks} c WHERE owner = $1 AND {condition} RETURNING source_key, length),
                broken AS (DELETE FROM {sources} WHERE owner = $1 AND source_key IN (SELECT source_key FROM gone)),
                total AS (SELECT count(*) AS lost, coalesce(sum(length), 0) AS lost_words FROM gone)
             UPDATE {indexes} SET chunks = chunks - lost, length = length - lost_words FROM total
             WHERE owner = $1 RETURNING lost"
        );
        let row = db.query(&sql, values).await?.pop().ok_or_else(|| self.label.damaged("its state is missing"))?;
        Ok(row.try_get::<_, i64>(0)? as u64)
    }
}
