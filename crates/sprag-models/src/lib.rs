//! Internal to sprag: language models and the llm op.

use sprag_runtime::Registry;

/// Adds the ops and resource sections of this crate.
pub fn register(_registry: &mut Registry) {}
