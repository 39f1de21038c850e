//! Internal to sprag: the agent loop, threads, compaction, memory and skills.
//!
//! The loop is an op whose model calls and tool calls are durable children. It has no code for approvals or recovery:
//! after a restart it runs from its top, and its finished children answer from the journal.
#![allow(clippy::result_large_err, reason = "a `Failure` is the result of an op, made once a step")]

mod compact;
mod conversation;
mod memory;
mod op;
mod rank;
mod rest;
mod result;
mod settings;
mod skills;
mod thread;
mod toolbox;
mod turns;

use sprag_core::catalog::{Reach, Signature};
use sprag_core::{Effect, Value};
use sprag_runtime::Registry;

/// Adds the `agent` op, and the tools that its arguments bring with them.
pub fn register(registry: &mut Registry) {
    registry.add(op::Agent);
    registry.add(rest::ReadResult);
    registry.add_local(skills::LoadSkill);
    memory::Memory::ALL.into_iter().for_each(|tool| registry.add(tool));
}

/// A tool that an agent offers without its being listed. A rerun runs it again, unless it writes.
fn implied_tool(name: &str, description: &str, parameters: &str, effect: Effect) -> Signature {
    let signature = Signature::tool(name, description, parameters, effect);
    Signature { reach: Reach::Agent, is_harmless: true, reads_files: effect == Effect::Read, ..signature }
}

/// The value of a built-in tool.
fn says(text: impl Into<String>) -> Value {
    Value::object([("text", text.into().into())])
}
