//! The one point that says which other points make up an index, and the steps of a write.
//!
//! 1. A write *stages* its points under an id of its own. Nothing sees them.
//! 2. It *commits* by replacing the state with the next version, on condition that no other write did so first. The new
//!    state names the write and what it drops, and from then on every reader sees the whole change.
//! 3. It *settles*: it marks its points with that version as `since`, and deletes those that it dropped.
//!
//! A write settles the one before it first, in case that was killed. Settling names only points that can never matter
//! again, so it may be repeated, and may arrive late.

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::conditions::{all, below, either, is, lacks, not};
use super::{Qdrant, Result};
use crate::index::Space;

pub const FORMAT: i64 = 1;
/// Seconds after which points that were staged and never committed are deleted.
pub const ABANDONED: u64 = 24 * 3600;
/// The writes that a state remembers.
pub const RECENT: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub format: i64,
    /// The id of the first write. Points that outlived an earlier state of this index have another.
    pub epoch: String,
    pub version: u64,
    /// The latest version that dropped anything. A read of an earlier one may have missed points.
    pub last_drop: u64,
    /// The ids of the latest writes, this version's first.
    pub recent: Vec<String>,
    pub model: Option<String>,
    /// `None` until there has been a chunk.
    pub dimension: Option<usize>,
    pub chunks: u64,
    pub unsettled: Option<Change>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub write: String,
    /// When it began, in seconds since 1970.
    pub began: u64,
    /// The condition that the dropped chunks meet.
    pub drops: Json,
    /// Whether the records of sources that meet it go too.
    pub drops_sources: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Points {
    Chunks,
    Sources,
}

impl Change {
    pub fn drops(&self, points: Points) -> Option<Json> {
        (points == Points::Chunks || self.drops_sources).then(|| self.drops.clone())
    }
}

impl State {
    pub fn space(&self) -> Option<Space> {
        self.dimension.filter(|_| self.chunks > 0).map(|dimension| Space { model: self.model.clone(), dimension })
    }

    fn settled_before(&self, version: u64) -> Json {
        all([is("epoch", &*self.epoch), below("since", version)])
    }

    /// The condition that the points of this version meet, however far it is settled.
    pub fn view(&self, points: Points) -> Json {
        let Some(change) = &self.unsettled else { return self.settled_before(self.version + 1) };
        let kept = [self.settled_before(self.version)].into_iter().chain(change.drops(points).map(not));
        either(is("write", &*change.write), all(kept))
    }
}

/// A digest as the UUID that the id of a point must be.
pub fn point_id(digest: &str) -> String {
    [&digest[..8], &digest[8..12], &digest[12..16], &digest[16..20], &digest[20..]].join("-")
}

impl Qdrant {
    /// `None` if the index was never filled.
    pub(super) async fn state(&self) -> Result<Option<State>> {
        let body = json!({"ids": [point_id(&self.label.key)], "with_payload": true});
        let found = match self.look::<Vec<Json>>(&self.collection, "points", &body).await {
            // A 404 could also come from something that is not Qdrant.
            Err(sprag_runtime::Failure::Failed(_)) => match self.exists(&self.collection).await? {
                true => self.look(&self.collection, "points", &body).await?,
                false => Vec::new(),
            },
            found => found?,
        };
        let Some(payload) = found.first().map(|point| &point["payload"]) else { return Ok(None) };
        self.label.check_format(payload["format"].as_i64().unwrap_or(0), FORMAT)?;
        State::deserialize(payload)
            .map(Some)
            .map_err(|why| self.label.damaged(format!("its state is unreadable: {why}")))
    }

    /// Writes the state if there is none, or if that has the version `over`. Qdrant does not say which.
    pub(super) async fn propose(&self, state: &State, over: u64) -> Result<()> {
        let point = json!({"id": point_id(&self.label.key), "vector": {}, "payload": state});
        let body = json!({"points": [point], "update_filter": all([is("epoch", &*state.epoch), is("version", over)])});
        self.change(Method::PUT, &self.collection, "points", &body).await
    }

    pub(super) async fn settle(&self, state: &State) -> Result<()> {
        let Some(change) = &state.unsettled else { return Ok(()) };
        let chunks = state.dimension.map(|dimension| (self.chunks_of(dimension), Points::Chunks));
        for (collection, points) in chunks.into_iter().chain([(self.collection.clone(), Points::Sources)]) {
            let mark = json!({"epoch": state.epoch, "since": state.version});
            let body = json!({"payload": mark, "filter": is("write", &*change.write)});
            self.change(Method::POST, &collection, "points/payload", &body).await?;
            let old = below("staged", change.began.saturating_sub(ABANDONED));
            let mut gone = all([is("owner", &*self.label.key), lacks("since"), old]);
            if let Some(drops) = change.drops(points) {
                gone = either(gone, all([state.settled_before(state.version), drops]));
            }
            self.change(Method::POST, &collection, "points/delete", &json!({"filter": gone})).await?;
        }
        self.propose(&State { unsettled: None, ..state.clone() }, state.version).await
    }
}
