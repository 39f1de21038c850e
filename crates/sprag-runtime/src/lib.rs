//! The engine that drives the scheduler: ops, the gate, the journal, ownership, timers and batches.
//!
//! Internal to `sprag`: only that crate is public API.

mod context;
mod op;
pub mod store;

pub use context::Context;
pub use op::{BoxFuture, Failure, Op, Registry, Remains};
