//! The `llm` op.

mod arguments;
mod call;
mod check;

use sprag_core::catalog::{Arguments, Signature};
use sprag_core::resources::Resources;
use sprag_core::{Effect, Error, Map, Type, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use crate::model::Entry;

pub struct Llm;

impl Op for Llm {
    fn signature(&self) -> Signature {
        let returns = check::returns(Some(Type::Any));
        Signature {
            yields: Some(Type::String),
            calls_model: true,
            refine: Some(check::refine),
            ..Signature::new("llm", Arguments::Named(arguments::params()), Effect::Read, returns)
        }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        Box::pin(async move { call::Call::new(&context, &args)?.run().await })
    }

    fn preflight(&self, known: &Map, resources: &Resources) -> Result<(), Error> {
        match known.get("model").and_then(Value::as_str) {
            Some(name) => Entry::find(name, resources)?.open().map(drop),
            None => Ok(()),
        }
    }

    fn identity(&self, args: &Map, resources: &Resources) -> Option<String> {
        let model = Entry::find(args.get("model")?.as_str()?, resources).and_then(|entry| entry.open());
        // A model that cannot be opened has given no value, so this matches none.
        Some(model.map_or_else(|error| error.message, |model| model.identity()))
    }
}
