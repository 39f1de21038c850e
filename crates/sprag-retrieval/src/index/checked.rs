//! What stands before every back end: the same limits on what goes in, and no variable's value in what comes out.

use sprag_core::value::check_limits;
use sprag_core::{Code, Error, Value};
use sprag_runtime::Failure;

use super::label::{Label, metadata_json};
use super::{Chunk, Filter, Held, Hit, Index, Outcome, Selection, Space};
use crate::entry::Hidden;

/// The bytes of a source's name.
pub const MAX_SOURCE: usize = 4096;
/// The chunks of one source, and the sources of one selection.
pub const MAX_CHUNKS: usize = 100_000;
/// What pgvector can store.
pub const MAX_DIMENSION: usize = 16_000;
pub const MAX_TOP: usize = 10_000;
const MAX_TEXT: usize = 1 << 20;
const MAX_METADATA: usize = 64 << 10;

pub struct Checked {
    pub inner: Box<dyn Index>,
    pub label: Label,
    pub hidden: Hidden,
}

impl Checked {
    fn after<'a, T: 'a>(&'a self, check: Result<(), String>, work: Outcome<'a, T>) -> Outcome<'a, T> {
        Box::pin(async move {
            check.map_err(|why| self.refusal(&why))?;
            work.await.map_err(|failure| self.hidden.failure(failure))
        })
    }

    fn refusal(&self, why: &str) -> Failure {
        Error::new(Code::InvalidArguments, format!("{} cannot take {why}", self.label)).into()
    }
}

impl Index for Checked {
    fn space(&self) -> Outcome<'_, Option<Space>> {
        self.after(Ok(()), self.inner.space())
    }

    fn held<'a>(&'a self, source: &'a str) -> Outcome<'a, Option<Held>> {
        self.after(check_source(source), self.inner.held(source))
    }

    fn put<'a>(&'a self, source: &'a str, digest: &'a str, space: &'a Space, chunks: Vec<Chunk>) -> Outcome<'a, ()> {
        let check = check_source(source).and_then(|()| check_chunks(space, &chunks));
        self.after(check, self.inner.put(source, digest, space, chunks))
    }

    fn delete<'a>(&'a self, selection: &'a Selection) -> Outcome<'a, u64> {
        let check = match selection {
            Selection::Sources(names) | Selection::Except(names) => at_most(names.len(), MAX_CHUNKS, "sources at once"),
            Selection::Fitting(_) => Ok(()),
        };
        self.after(check, self.inner.delete(selection))
    }

    fn nearest<'a>(
        &'a self,
        space: &'a Space,
        vector: &'a [f32],
        top: usize,
        filter: &'a Filter,
    ) -> Outcome<'a, Vec<Hit>> {
        Box::pin(async move {
            let length = length_of(vector, space).map_err(|why| self.refusal(&why))?;
            let unit: Vec<f32> = vector.iter().map(|part| (f64::from(*part) / length) as f32).collect();
            let mut hits = self.after(check_top(top), self.inner.nearest(space, &unit, top, filter)).await?;
            // Rounding can carry the product of two unit vectors past 1.
            hits.iter_mut().for_each(|hit| hit.score = hit.score.clamp(-1.0, 1.0));
            Ok(hits)
        })
    }

    fn matching<'a>(&'a self, words: &'a str, top: usize, filter: &'a Filter) -> Outcome<'a, Vec<Hit>> {
        let check = check_top(top).and_then(|()| at_most(words.len(), MAX_TEXT, "bytes in a query"));
        self.after(check, self.inner.matching(words, top, filter))
    }
}

fn at_most(found: usize, most: usize, what: &str) -> Result<(), String> {
    if found <= most { Ok(()) } else { Err(format!("{found} {what}: the limit is {most}")) }
}

fn check_source(source: &str) -> Result<(), String> {
    at_most(source.len(), MAX_SOURCE, "bytes in the name of a source")
}

fn check_top(top: usize) -> Result<(), String> {
    if (1..=MAX_TOP).contains(&top) { Ok(()) } else { Err(format!("a `top` of {top}: it is from 1 to {MAX_TOP}")) }
}

fn check_chunks(space: &Space, chunks: &[Chunk]) -> Result<(), String> {
    at_most(chunks.len(), MAX_CHUNKS, "chunks of one source")?;
    chunks.iter().try_for_each(|chunk| {
        at_most(chunk.text.len(), MAX_TEXT, "bytes in one chunk")?;
        check_limits(&Value::from(chunk.metadata.clone())).map_err(|why| format!("this metadata: {why}"))?;
        at_most(metadata_json(&chunk.metadata).len(), MAX_METADATA, "bytes of metadata for one chunk")?;
        let is_text = space.dimension == 0 && chunk.vector.is_empty();
        if is_text || (length_of(&chunk.vector, space)? - 1.0).abs() < 1e-3 {
            Ok(())
        } else {
            Err("a vector whose length is not 1".to_owned())
        }
    })
}

fn length_of(vector: &[f32], space: &Space) -> Result<f64, String> {
    at_most(vector.len(), MAX_DIMENSION, "dimensions")?;
    if vector.len() != space.dimension {
        return Err(format!("a vector of {} dimensions as one of {}", vector.len(), space.dimension));
    }
    let length = vector.iter().map(|part| f64::from(*part).powi(2)).sum::<f64>().sqrt();
    if length.is_normal() { Ok(length) } else { Err("a vector that is zero or not finite".to_owned()) }
}
