//! Internal to sprag: splitting, embeddings, reranking, indexes and document stores.

#![allow(clippy::result_large_err, reason = "a `Failure` is the result of an op, made once a step")]

pub mod documents;
mod entry;
pub mod index;
mod ops;
mod postgres;

use sprag_runtime::Registry;

/// Adds the ops and resource sections of this crate.
pub fn register(registry: &mut Registry) {
    ops::register(registry);
    registry.add_section(documents::SECTION);
    registry.add(documents::FetchDocuments);
}
