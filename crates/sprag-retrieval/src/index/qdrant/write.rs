//! The changes to a Qdrant index: staging points, and committing against other writers.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use reqwest::Method;
use serde_json::{Value as Json, json};
use sprag_core::value::digest;
use sprag_runtime::Failure;
use tokio::sync::Mutex;

use super::conditions::{all, any_of, fitting, is, not};
use super::state::{ABANDONED, Change, FORMAT, Points, RECENT, State, point_id};
use super::{Qdrant, Result};
use crate::index::filter::Facets;
use crate::index::label::metadata_json;
use crate::index::words::{self, B, K1};
use crate::index::{Chunk, Selection, Space};

/// How often a write or a read starts again because another write came between.
pub const MAX_TRIES: u32 = 60;
/// A request ends with the point that takes it past either. Qdrant takes 32 MB.
const BATCH_POINTS: usize = 128;
const BATCH_BYTES: usize = 4 << 20;
/// Weights are stored, so they cannot follow the true mean length of chunks.
const MEAN_LENGTH: f64 = 256.0;

/// The writers of one process take turns, since all but one of them would have to start again.
static TURNS: [Mutex<()>; 16] = [const { Mutex::const_new(()) }; 16];

fn random() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}

/// Waits for a random time, which grows with `tries` to half a second.
pub async fn back_off(tries: u32) {
    tokio::time::sleep(Duration::from_millis(random() % (u64::from(tries + 1) * 20).min(500))).await;
}

fn seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

fn new_change(drops: Json, drops_sources: bool) -> Change {
    Change { write: digest([random().to_le_bytes(), random().to_le_bytes()]), began: seconds(), drops, drops_sources }
}

/// A vector with a dimension for each word. Two words may share one, which can only add to a score.
pub fn sparse<'a>(weights: impl IntoIterator<Item = (&'a String, f64)>) -> Json {
    let mut parts = BTreeMap::new();
    for (word, weight) in weights {
        let [a, b, c, d, ..] = *blake3::hash(word.as_bytes()).as_bytes();
        *parts.entry(u32::from_le_bytes([a, b, c, d])).or_insert(0.0) += weight;
    }
    json!({"indices": Vec::from_iter(parts.keys()), "values": Vec::from_iter(parts.values())})
}

/// The vectors and the payload that are a chunk's own.
fn contents(chunk: &Chunk) -> (Json, Json) {
    let counts = words::counted(&chunk.text);
    let damping = K1 * (1.0 - B + B * f64::from(counts.values().sum::<i32>()) / MEAN_LENGTH);
    let weight = |times: i32| f64::from(times) * (K1 + 1.0) / (f64::from(times) + damping);
    let mut vector = json!({});
    if !counts.is_empty() {
        vector["words"] = sparse(counts.iter().map(|(word, times)| (word, weight(*times))));
    }
    if !chunk.vector.is_empty() {
        vector["dense"] = json!(chunk.vector);
    }
    let Facets { terms, numbers } = Facets::of(&chunk.metadata);
    let numbers: Json = numbers.into_iter().map(|(field, value)| json!({"field": field, "value": value})).collect();
    let (metadata, words) = (metadata_json(&chunk.metadata), Vec::from_iter(counts.keys()));
    (vector, json!({"text": chunk.text, "metadata": metadata, "words": words, "terms": terms, "numbers": numbers}))
}

impl Qdrant {
    pub(super) async fn replace(&self, source: &str, version: &str, space: &Space, chunks: Vec<Chunk>) -> Result<()> {
        let adds = (!chunks.is_empty()).then_some((space, chunks.len() as u64));
        let held = self.state().await?.and_then(|state| state.space());
        if adds.is_some() {
            self.label.check_put(held.as_ref(), space)?;
        }
        self.prepare(None).await?;
        // With chunks held, a collection that is missing is damage, which making it anew would hide.
        if adds.is_some() && held.is_none() {
            self.prepare(Some(space.dimension)).await?;
        }
        let source_key = digest([source]);
        let change = new_change(is("source_key", &*source_key), true);
        let point = |name: &str, vector: Json, mut payload: Json| {
            payload["owner"] = json!(self.label.key);
            payload["write"] = json!(change.write);
            payload["staged"] = json!(change.began);
            payload["source_key"] = json!(source_key);
            json!({"id": point_id(&digest([&change.write, name])), "vector": vector, "payload": payload})
        };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (position, chunk) in chunks.iter().enumerate() {
            let (vector, mut payload) = contents(chunk);
            (payload["source"], payload["position"]) = (json!(source), json!(position));
            batch.push(point(&position.to_string(), vector, payload));
            bytes += batch.last().map_or(0, |point| point.to_string().len());
            if batch.len() == BATCH_POINTS || bytes > BATCH_BYTES || position + 1 == chunks.len() {
                let body = json!({"points": std::mem::take(&mut batch)});
                self.change(Method::PUT, &self.chunks_of(space.dimension), "points", &body).await?;
                bytes = 0;
            }
        }
        let record = point("source", json!({}), json!({"digest": version, "chunks": chunks.len()}));
        self.change(Method::PUT, &self.collection, "points", &json!({"points": [record]})).await?;
        self.commit(&change, adds).await.map(drop)
    }

    pub(super) async fn remove(&self, selection: &Selection) -> Result<u64> {
        if self.state().await?.is_none() {
            return Ok(0);
        }
        let among = |names: &[String]| any_of("source_key", &Vec::from_iter(names.iter().map(|name| digest([name]))));
        let change = match selection {
            Selection::Sources(names) => new_change(among(names), true),
            Selection::Except(names) => new_change(not(among(names)), true),
            Selection::Fitting(filter) => new_change(fitting(is("owner", &*self.label.key), filter), false),
        };
        self.commit(&change, None).await
    }

    /// Makes a change whose points are staged, and returns how many chunks it dropped.
    async fn commit(&self, change: &Change, adds: Option<(&Space, u64)>) -> Result<u64> {
        let turn = self.label.key.bytes().map(usize::from).sum::<usize>() % TURNS.len();
        let _turn = TURNS[turn].lock().await;
        for tries in 0..MAX_TRIES {
            let first = || State { format: FORMAT, epoch: change.write.clone(), ..State::default() };
            let state = self.state().await?.unwrap_or_else(first);
            self.settle(&state).await?;
            let (next, gone) = self.next(state, change, adds).await?;
            // From here on the index may have changed, so nothing is a mere fault of the host.
            let won = self.try_commit(&next, change).await.map_err(|failure| match failure {
                Failure::Fault(error) => Failure::Failed(error.hint("run the step again, which does no harm")),
                other => other,
            })?;
            if won {
                return Ok(gone);
            }
            back_off(tries).await;
        }
        Err(self.label.error("other writers kept coming first", "run the step again, with fewer writers").into())
    }

    /// The state after a change, and how many chunks that drops.
    async fn next(&self, state: State, change: &Change, adds: Option<(&Space, u64)>) -> Result<(State, u64)> {
        let state = State { unsettled: None, ..state };
        let held = state.space();
        adds.map_or(Ok(()), |(space, _)| self.label.check_put(held.as_ref(), space))?;
        let dropped = |points| all([state.view(points), change.drops.clone()]);
        let gone = match &held {
            Some(held) => self.count(&self.chunks_of(held.dimension), dropped(Points::Chunks)).await?,
            None => 0,
        };
        let drops_any =
            gone > 0 || change.drops_sources && self.count(&self.collection, dropped(Points::Sources)).await? > 0;
        let kept =
            state.chunks.checked_sub(gone).ok_or_else(|| self.label.damaged("it has more chunks than it counted"))?;
        if seconds().abs_diff(change.began) > ABANDONED / 4 {
            return Err(self.label.error("the write took more than six hours", "run the step again").into());
        }
        let mut next = State { version: state.version + 1, chunks: kept, unsettled: Some(change.clone()), ..state };
        next.last_drop = if drops_any { next.version } else { next.last_drop };
        next.recent.insert(0, change.write.clone());
        next.recent.truncate(RECENT);
        if let Some((space, count)) = adds {
            (next.model, next.dimension, next.chunks) = (space.model.clone(), Some(space.dimension), kept + count);
        }
        Ok((next, gone))
    }

    /// Returns whether `next` became the index's state, and then settles it.
    async fn try_commit(&self, next: &State, change: &Change) -> Result<bool> {
        self.propose(next, next.version - 1).await?;
        let now = self.state().await?;
        let winner = now.as_ref().and_then(|now| now.recent.get(now.version.checked_sub(next.version)? as usize));
        let unknown =
            || self.label.error("cannot tell whether a write was made", "run the step again, which does no harm");
        if *winner.ok_or_else(unknown)? != change.write {
            return Ok(false);
        }
        self.settle(next).await.map(|()| true)
    }
}
