//! Internal to sprag: processes, workspace files and HTTP.

use sprag_runtime::Registry;

/// Adds the ops and resource sections of this crate.
pub fn register(_registry: &mut Registry) {}
