//! The searches of a Qdrant index. Each reads one version, and starts again if a write took points from under it.

use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use sprag_core::value::digest;

use super::conditions::{all, any_of, fitting, is};
use super::state::{Points, State};
use super::write::{MAX_TRIES, back_off, sparse};
use super::{Qdrant, Result};
use crate::index::words::{self, LEAST_WEIGHT};
use crate::index::{Filter, Held, Hit, Space};

/// How far past `top` a search looks for chunks that tie with the last.
const MAX_TIES: usize = 1024;
const COUNTS_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Page<T> {
    points: Vec<T>,
}

#[derive(Deserialize)]
struct Record {
    payload: Source,
}

#[derive(Deserialize)]
struct Source {
    digest: String,
    chunks: u64,
}

#[derive(Deserialize)]
struct Scored {
    score: f64,
    payload: Stored,
}

#[derive(Deserialize)]
struct Stored {
    source: String,
    position: u64,
    text: String,
    metadata: String,
}

impl Qdrant {
    /// What `read` makes of one whole version. `None` if the index was never filled.
    async fn consistently<T, F: Future<Output = Result<T>>>(&self, read: impl Fn(State) -> F) -> Result<Option<T>> {
        for tries in 0..MAX_TRIES {
            let Some(before) = self.state().await? else { return Ok(None) };
            let value = read(before.clone()).await?;
            if self.state().await?.is_some_and(|after| after.epoch == before.epoch && after.last_drop <= before.version)
            {
                return Ok(Some(value));
            }
            back_off(tries).await;
        }
        Err(self.label.error("it kept changing during the search", "search again when fewer sources change").into())
    }

    pub(super) async fn read_held(&self, source: &str) -> Result<Option<Held>> {
        let of_source = &is("source_key", digest([source]));
        let held = self.consistently(|state| async move {
            let filter = |points| all([state.view(points), of_source.clone()]);
            let body = json!({"filter": filter(Points::Sources), "limit": 1, "with_payload": true});
            let page: Page<Record> = self.look(&self.collection, "points/scroll", &body).await?;
            let Some(Record { payload: Source { digest, chunks } }) = page.points.into_iter().next() else {
                return Ok(None);
            };
            let found = match state.space() {
                Some(space) => self.count(&self.chunks_of(space.dimension), filter(Points::Chunks)).await?,
                None => 0,
            };
            Ok((found == chunks).then_some(Held { digest, chunks }))
        });
        Ok(held.await?.flatten())
    }

    pub(super) async fn by_vector(
        &self,
        space: &Space,
        vector: &[f32],
        top: usize,
        filter: &Filter,
    ) -> Result<Vec<Hit>> {
        let hits = self.consistently(|state| async move {
            let Some(held) = state.space() else { return Ok(Vec::new()) };
            self.label.check_query(&held, space)?;
            let filter = fitting(state.view(Points::Chunks), filter);
            let query = json!({"query": vector, "using": "dense", "filter": filter, "params": {"exact": true}});
            self.best(&held, query, top).await
        });
        hits.await?.ok_or_else(|| self.label.never_filled())
    }

    pub(super) async fn by_words(&self, text: &str, top: usize, filter: &Filter) -> Result<Vec<Hit>> {
        let words = &words::of_query(text)?;
        let weights = &self.weigh(words).await?;
        let hits = self.consistently(|state| async move {
            let Some(held) = state.space().filter(|_| !words.is_empty()) else { return Ok(Vec::new()) };
            let filter = fitting(all([state.view(Points::Chunks), any_of("words", words)]), filter);
            self.best(&held, json!({"query": weights, "using": "words", "filter": filter}), top).await
        });
        hits.await?.ok_or_else(|| self.label.never_filled())
    }

    /// How rare each word is in this index. Qdrant's own weights would count the chunks of every tenant.
    async fn weigh(&self, words: &[String]) -> Result<Json> {
        let state = self.state().await?.ok_or_else(|| self.label.never_filled())?;
        let mut holders = Vec::new();
        if let Some(held) = state.space() {
            let collection = self.chunks_of(held.dimension);
            for some in words.chunks(COUNTS_AT_ONCE) {
                let count =
                    |word: &String| self.count(&collection, all([state.view(Points::Chunks), is("words", &**word)]));
                holders.extend(try_join_all(Vec::from_iter(some.iter().map(count))).await?);
            }
        }
        holders.resize(words.len(), 0);
        let rarity = |holders: u64| (state.chunks.saturating_sub(holders) as f64 + 0.5) / (holders as f64 + 0.5);
        Ok(sparse(words.iter().zip(holders).map(|(word, holders)| (word, rarity(holders).ln().max(LEAST_WEIGHT)))))
    }

    /// Qdrant breaks ties as it likes, so this asks for more until it has all that tie with the last.
    async fn best(&self, space: &Space, mut query: Json, top: usize) -> Result<Vec<Hit>> {
        query["with_payload"] = json!(["source", "position", "text", "metadata"]);
        let mut spare = 4;
        let points = loop {
            query["limit"] = json!(top + spare);
            let Page::<Scored> { points } = self.look(&self.chunks_of(space.dimension), "points/query", &query).await?;
            if points.len() < top + spare || points[top - 1].score > points[top + spare - 1].score || spare >= MAX_TIES
            {
                break points;
            }
            spare *= 16;
        };
        let hit = |Scored { score, payload: Stored { source, position, text, metadata } }| {
            Ok(Hit { source, position, text, score, metadata: self.label.metadata(&metadata)? })
        };
        let mut hits = points.into_iter().map(hit).collect::<Result<Vec<_>>>()?;
        hits.sort_by(Hit::order);
        hits.truncate(top);
        Ok(hits)
    }
}
