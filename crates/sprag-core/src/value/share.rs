//! Lets a `Value` inside a Rust type cross serde by reference count, with no copy and no base64.
//!
//! serde has no way to pass an opaque value. So a `Value` presents itself as a newtype called `NAME`, which other
//! formats see through, and our own serializer and deserializer pass it beside serde, in a slot of this thread that is
//! filled and emptied within one call.

use std::cell::Cell;

use serde::{Serialize, Serializer};

use super::Value;

pub(super) const NAME: &str = "$sprag::Value";

thread_local! {
    static IS_WANTED: Cell<bool> = const { Cell::new(false) };
    static SLOT: Cell<Option<Value>> = const { Cell::new(None) };
}

/// What the newtype holds.
pub(super) struct Offer<'a>(pub &'a Value);

impl Serialize for Offer<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !IS_WANTED.replace(false) {
            return super::json::write(self.0, serializer);
        }
        SLOT.set(Some(self.0.clone()));
        serializer.serialize_unit()
    }
}

/// The value of the `Offer` that `serialize` writes.
pub(super) fn accept<E>(serialize: impl FnOnce() -> Result<Value, E>) -> Result<Value, E> {
    IS_WANTED.set(true);
    let written = serialize();
    IS_WANTED.set(false);
    SLOT.take().map_or(written, Ok)
}

/// Has `value` ready for `take` while `visit` runs.
pub(super) fn lend<T>(value: &Value, visit: impl FnOnce() -> T) -> T {
    SLOT.set(Some(value.clone()));
    let visited = visit();
    SLOT.set(None);
    visited
}

pub(super) fn take() -> Option<Value> {
    SLOT.take()
}
