//! An index in a Qdrant server, by its REST API.
//!
//! Qdrant has no transactions, so `state` builds them from a conditional update of one point. That point and a record
//! of each source are in the entry's collection. Chunks are in one collection for each dimension, named after it.

mod api;
mod collections;
mod conditions;
mod read;
mod state;
mod write;

use sprag_runtime::Failure;

use super::label::Label;
use super::{Chunk, Filter, Held, Hit, Index, Outcome, Selection, Space};

pub use api::{Server, check_key};
pub use collections::check_collection;

type Result<T> = std::result::Result<T, Failure>;

pub struct Qdrant {
    label: Label,
    server: Server,
    collection: String,
}

impl Qdrant {
    pub fn new(label: Label, server: Server, collection: Option<String>) -> Self {
        Self { label, server, collection: collection.unwrap_or_else(|| "sprag".to_owned()) }
    }

    fn chunks_of(&self, dimension: usize) -> String {
        format!("{}_{dimension}", self.collection)
    }
}

impl Index for Qdrant {
    fn space(&self) -> Outcome<'_, Option<Space>> {
        Box::pin(async { Ok(self.state().await?.and_then(|state| state.space())) })
    }

    fn held<'a>(&'a self, source: &'a str) -> Outcome<'a, Option<Held>> {
        Box::pin(self.read_held(source))
    }

    fn put<'a>(&'a self, source: &'a str, digest: &'a str, space: &'a Space, chunks: Vec<Chunk>) -> Outcome<'a, ()> {
        Box::pin(self.replace(source, digest, space, chunks))
    }

    fn delete<'a>(&'a self, selection: &'a Selection) -> Outcome<'a, u64> {
        Box::pin(self.remove(selection))
    }

    fn nearest<'a>(
        &'a self,
        space: &'a Space,
        vector: &'a [f32],
        top: usize,
        filter: &'a Filter,
    ) -> Outcome<'a, Vec<Hit>> {
        Box::pin(self.by_vector(space, vector, top, filter))
    }

    fn matching<'a>(&'a self, words: &'a str, top: usize, filter: &'a Filter) -> Outcome<'a, Vec<Hit>> {
        Box::pin(self.by_words(words, top, filter))
    }
}
