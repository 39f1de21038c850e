//! Embedding and reranking, as sentence-transformers does them.

mod bert;
mod embedder;
mod modules;
mod onnx;
mod pooling;
mod reranker;
mod tokens;

use crate::error::{Error, Result};
use crate::files::Source;
use crate::loaded::Loaded;
use crate::worker;
use embedder::Embedder;
use reranker::Reranker;

const MAX_TEXTS: usize = 100_000;

static EMBEDDERS: Loaded<Embedder> = Loaded::new();
static RERANKERS: Loaded<Reranker> = Loaded::new();

/// Picks the model's own prompt, if it has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Query,
    Document,
}

#[derive(Clone, Debug)]
pub struct Counted<T> {
    /// One for each text, in their order.
    pub values: Vec<T>,
    /// All that the model read, after any truncation.
    pub tokens: u64,
}

pub async fn embed(source: &Source, texts: Vec<String>, purpose: Purpose, truncate: bool) -> Result<Counted<Vec<f32>>> {
    check_count(&texts)?;
    let model = EMBEDDERS.get(source, Embedder::load).await?;
    worker::in_turn(move |cancel| model.embed(&texts, purpose, truncate, cancel))?.outcome().await
}

/// The scores are those of `CrossEncoder.predict`, so the model decides whether they lie between 0 and 1.
pub async fn rerank(source: &Source, query: String, texts: Vec<String>, truncate: bool) -> Result<Counted<f32>> {
    check_count(&texts)?;
    let model = RERANKERS.get(source, Reranker::load).await?;
    worker::in_turn(move |cancel| model.score(&query, &texts, truncate, cancel))?.outcome().await
}

fn check_count(texts: &[String]) -> Result<()> {
    if texts.len() > MAX_TEXTS {
        return Err(Error::unusable(format!("{} texts are more than the {MAX_TEXTS} of one call", texts.len())));
    }
    Ok(())
}

fn check_finite(numbers: &[f32]) -> Result<()> {
    if numbers.iter().all(|number| number.is_finite()) {
        return Ok(());
    }
    Err(Error::unusable("the model gave a number that is not finite").hint("its weights may be damaged"))
}
