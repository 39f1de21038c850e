//! The parts of the `Store` contract that every back end decides in the same way.

use std::collections::HashMap;

use sprag_core::{Code, Error};

use super::{Chunk, Conflict, Fence, RecordChange};

/// Whether `chunk` may come after the event `last_seq`, which is 0 for a new run.
pub(super) fn follows(chunk: &Chunk, last_seq: u64) -> bool {
    last_seq < chunk.first_seq && chunk.first_seq <= chunk.last_seq
}

/// Whether the holder of `fence` may append `events`. A run that was never owned has `Fence(0)`, which nobody holds.
pub(super) fn may_append(fence: Fence, events: Option<&Chunk>, latest: Fence, last_seq: u64) -> bool {
    fence == latest && latest > Fence(0) && events.is_none_or(|chunk| follows(chunk, last_seq))
}

/// The version that each change gives its record, 0 for a deletion. Changes to one key see each other.
pub(super) fn next_versions<E>(
    changes: &[RecordChange],
    mut stored_version: impl FnMut(&str) -> Result<u64, E>,
) -> Result<Result<Vec<u64>, Conflict>, E> {
    let mut changed = HashMap::new();
    let mut versions = Vec::with_capacity(changes.len());
    for change in changes {
        let current = match changed.get(change.key.as_str()) {
            Some(version) => *version,
            None => stored_version(&change.key)?,
        };
        if change.expect.is_some_and(|expected| expected != current) {
            return Ok(Err(Conflict::Record(change.key.clone())));
        }
        let next = if change.value.is_some() { current + 1 } else { 0 };
        changed.insert(change.key.as_str(), next);
        versions.push(next);
    }
    Ok(Ok(versions))
}

/// A page of events ends with the chunk that brings it to this size.
pub(super) const PAGE_BYTES: usize = 256 << 10;

/// For a call that needs a run to exist, where "busy" or "no more runs" would be a false answer.
pub(crate) fn unknown_run(id: &str) -> Error {
    Error::new(Code::UnknownRun, format!("there is no run `{id}`")).hint("`sprag list` shows the runs of this store")
}

pub(super) fn hex(hash: &[u8; 32]) -> impl std::fmt::Display {
    blake3::Hash::from_bytes(*hash).to_hex()
}
