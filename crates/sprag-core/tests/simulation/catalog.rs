//! The fake ops: their signatures, and what they give for their arguments.

use std::hash::Hasher;
use std::sync::Arc;

use sprag_core::catalog::{Arguments, Catalog, Param, Signature};
use sprag_core::{Effect, Type, Value};

/// Kinds of step. `edit` verifies itself, `pipe` is a write that streams, and `probe` looks for the write above it.
const KINDS: [&str; 8] = ["get", "put", "post", "edit", "model", "rows", "pipe", "probe"];
/// Registered ops. The first three read a stream, the next two have children, and every policy denies the last.
const REGISTERED: [&str; 6] = ["drain", "relay", "sink", "reader", "writer", "banned"];

pub fn effect(op: &str) -> Effect {
    match op {
        "post" | "edit" | "pipe" | "sink" | "banned" => Effect::Once,
        "put" | "writer" => Effect::Idempotent,
        _ => Effect::Read,
    }
}

pub fn streams(op: &str) -> bool {
    matches!(op, "model" | "rows" | "pipe" | "relay")
}

pub fn is_kind(op: &str) -> bool {
    KINDS.contains(&op)
}

pub fn catalog() -> Catalog {
    let mut catalog = Catalog::default();
    for name in KINDS.into_iter().chain(REGISTERED) {
        let params = ["x", "salt", "fails", "size"].map(|name| Param::optional(name, Type::Any)).into();
        let arguments = if is_kind(name) { Arguments::Named(params) } else { Arguments::Typed(Type::Any) };
        catalog.add(Arc::new(Signature {
            yields: streams(name).then_some(Type::Any),
            calls_model: name == "model",
            verifies_itself: name == "edit",
            ..Signature::new(name, arguments, effect(name), Type::Any)
        }));
    }
    catalog
}

/// A value with each error cut down to its code, since the contract does not give their wording.
pub fn plain(value: &Value) -> Value {
    match value {
        Value::List(list) => list.iter().map(plain).collect(),
        Value::Object(map) => match map.get("code") {
            Some(code) => code.clone(),
            None => Value::object(map.iter().map(|(key, field)| (key.clone(), plain(field)))),
        },
        other => other.clone(),
    }
}

/// A number below 1000 that depends on all of a value.
pub fn mix(value: &Value) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    sprag_core::value::hash_into(&plain(value), &mut hasher);
    hasher.finish() % 1000
}

/// The arguments of any fake op.
#[derive(Clone, Debug)]
pub struct Args {
    pub x: Value,
    /// The id of the step, so that two steps give two values.
    pub salt: Value,
    pub fails: u64,
    pub size: u64,
}

impl Args {
    pub fn read(args: &Value) -> Self {
        let field = |name| args.get(name).cloned().unwrap_or(Value::Null);
        let count = |name| field(name).as_u64().unwrap_or(0);
        Self { x: field("x"), salt: field("salt"), fails: count("fails"), size: count("size") }
    }

    pub fn to_value(&self) -> Value {
        let counts = [("fails", self.fails), ("size", self.size)].into_iter().filter(|(_, count)| *count > 0);
        let fields = [("x", self.x.clone()), ("salt", self.salt.clone())];
        Value::object(fields.into_iter().chain(counts.map(|(name, count)| (name, count.into()))))
    }

    pub fn value(&self) -> u64 {
        mix(&vec![self.x.clone(), self.salt.clone()].into())
    }

    /// The items of an op that streams. Its value is the list of them, so a journal shows what is lost or doubled.
    pub fn items(&self) -> Vec<Value> {
        (self.value()..).take(self.size as usize).map(Value::from).collect()
    }

    /// It is spared at a third of its addresses, so that some items fail and others do not.
    pub fn fails_at(&self, address: &str, attempt: u64) -> bool {
        attempt <= self.fails && !mix(&address.into()).is_multiple_of(3)
    }

    /// Whether an op with children asks for all of them at once.
    pub fn is_wide(&self) -> bool {
        self.value().is_multiple_of(2)
    }

    /// The kind and the arguments of a child. Only children that run one at a time fail.
    pub fn child(&self, parent: &str, index: u64) -> (&'static str, Args) {
        let kinds: &[&str] = if parent == "writer" { &["get", "post", "put", "ask", "sleep"] } else { &["get", "ask"] };
        let fails = if self.is_wide() { 0 } else { self.fails };
        let args = Args { x: self.value().into(), salt: index.into(), fails, size: 0 };
        (kinds[args.value() as usize % kinds.len()], args)
    }
}

pub fn answer(address: &str) -> Value {
    mix(&address.into()).into()
}

pub fn message(channel: &str, index: u64) -> Value {
    (mix(&channel.into()) + index).into()
}
