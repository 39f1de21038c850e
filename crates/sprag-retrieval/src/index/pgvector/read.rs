//! The searches of a pgvector index, each of which reads one snapshot.

use sprag_core::value::digest;
use sprag_runtime::Failure;
use tokio_postgres::types::ToSql;

use super::{Pgvector, Result};
use crate::index::filter::Condition;
use crate::index::words::{self, B, K1, LEAST_WEIGHT};
use crate::index::{Filter, Held, Hit, Space};
use crate::postgres::{Access, Transaction};

/// A condition that holds if the row `c` fits the filter. It adds what it binds to `values`.
pub fn fitting<'a>(filter: &'a Filter, values: &mut Vec<&'a (dyn ToSql + Sync)>) -> String {
    let mut bind = |value: &'a (dyn ToSql + Sync)| {
        values.push(value);
        format!("${}", values.len())
    };
    let tests = filter.conditions.iter().map(|condition| match condition {
        Condition::Any(terms) => format!(" AND c.terms && {}", bind(terms)),
        Condition::NoneOf(terms) => format!(" AND NOT c.terms && {}", bind(terms)),
        Condition::Within { field, bounds } => {
            let within: String =
                bounds.iter().map(|it| format!(" AND number {} {}", it.sign, bind(&it.number))).collect();
            let numbers = "unnest(c.fields, c.numbers) AS n (field, number)";
            format!(" AND EXISTS (SELECT FROM {numbers} WHERE field = {}{within})", bind(field))
        }
    });
    tests.fold("TRUE".to_owned(), |all, test| all + &test)
}

impl Pgvector {
    pub(super) async fn read_space(&self) -> Result<Option<Space>> {
        let (db, state) = self.begin(Access::Read).await?;
        db.commit().await?;
        Ok(state.and_then(|state| state.space))
    }

    pub(super) async fn read_held(&self, source: &str) -> Result<Option<Held>> {
        let (db, state) = self.begin(Access::Read).await?;
        // Counting also notices chunks that were deleted behind sprag's back.
        let sql = format!(
            "SELECT digest, chunks FROM {} WHERE owner = $1 AND source_key = $2
             AND chunks = (SELECT count(*) FROM {} WHERE owner = $1 AND source_key = $2)",
            self.tables.sources, self.tables.chunks
        );
        let row = if state.is_some() { db.query(&sql, &[&self.key(), &digest([source])]).await?.pop() } else { None };
        db.commit().await?;
        row.map(|row| Ok(Held { digest: row.try_get(0)?, chunks: row.try_get::<_, i64>(1)? as u64 })).transpose()
    }

    pub(super) async fn by_vector(
        &self,
        space: &Space,
        vector: &[f32],
        top: usize,
        filter: &Filter,
    ) -> Result<Vec<Hit>> {
        let (db, state) = self.begin(Access::Read).await?;
        let Some(held) = state.ok_or_else(|| self.label.never_filled())?.space else {
            return Ok(db.commit().await.map(|()| Vec::new())?);
        };
        self.label.check_query(&held, space)?;
        let key = self.key();
        let mut values: Vec<&(dyn ToSql + Sync)> = vec![&key, &vector];
        let fits = fitting(filter, &mut values);
        let scored = format!(
            "SELECT source_key, position, source, -(embedding <#> $2::float4[]::vector) AS score
             FROM {} c WHERE owner = $1 AND {fits}",
            self.tables.chunks
        );
        self.best(db, &scored, values, top).await
    }

    /// Ranks by BM25 over the index's own chunks, exactly as SQLite does.
    pub(super) async fn by_words(&self, text: &str, top: usize, filter: &Filter) -> Result<Vec<Hit>> {
        let words = words::of_query(text).map_err(Failure::from)?;
        let (db, state) = self.begin(Access::Read).await?;
        let state = state.ok_or_else(|| self.label.never_filled())?;
        let (key, count) = (self.key(), state.chunks as f64);
        let mean_length = state.length.max(1) as f64 / count.max(1.0);
        let mut values: Vec<&(dyn ToSql + Sync)> = vec![&key, &words, &count, &mean_length];
        let fits = fitting(filter, &mut values);
        let scored = format!(
            "SELECT source_key, position, source,
                sum(greatest(ln(($3::float8 - holders + 0.5) / (holders + 0.5)), {LEAST_WEIGHT})
                * (times * ({K1}::float8 + 1) / (times + {K1} * (1 - {B} + {B} * length / $4::float8)))
                ORDER BY word) AS score
             FROM (SELECT source_key, position, source, length, word, times, {fits} AS fits,
                    count(*) OVER (PARTITION BY word) AS holders
                FROM {} c, unnest(c.words, c.counts) AS w (word, times)
                WHERE owner = $1 AND c.words && $2 AND word = ANY($2)) found
             WHERE fits GROUP BY source_key, position, source",
            self.tables.chunks
        );
        self.best(db, &scored, values, top).await
    }

    /// The best of the chunks that the query `scored` gives. Only theirs of all texts are read.
    async fn best(
        &self,
        db: Transaction<'_>,
        scored: &str,
        values: Vec<&(dyn ToSql + Sync)>,
        top: usize,
    ) -> Result<Vec<Hit>> {
        let sql = format!(
            "SELECT best.source, best.position, score, text, metadata
             FROM ({scored} ORDER BY score DESC, source, position LIMIT {top}) best
             JOIN {} whole USING (source_key, position) WHERE whole.owner = $1",
            self.tables.chunks
        );
        let rows = db.query(&sql, &values).await?;
        db.commit().await?;
        let text = |bytes| String::from_utf8(bytes).map_err(|_| self.label.damaged("a chunk is not UTF-8"));
        let hit = |row: &tokio_postgres::Row| {
            Ok(Hit {
                source: text(row.try_get(0)?)?,
                position: row.try_get::<_, i32>(1)? as u64,
                score: row.try_get(2)?,
                text: text(row.try_get(3)?)?,
                metadata: self.label.metadata(row.try_get(4)?)?,
            })
        };
        let mut hits = rows.iter().map(hit).collect::<Result<Vec<_>>>()?;
        hits.sort_by(Hit::order);
        Ok(hits)
    }
}
