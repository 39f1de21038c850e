//! The `llm` op.

mod arguments;
mod attachments;
mod batched;
mod call;
mod check;
mod verdict;

pub use arguments::params;
pub use call::opening;
pub(crate) use call::{Call, draw};
use sprag_core::catalog::{Arguments, Signature};
use sprag_core::resources::Resources;
use sprag_core::{Effect, Error, Map, Type, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op};

use crate::model::{Route, SECTION};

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
        Box::pin(async move { call::Call::new(&context, &args).await?.run().await })
    }

    fn preflight(&self, known: &Map, resources: &Resources) -> Result<(), Error> {
        let Some(name) = known.get("model").and_then(Value::as_str) else { return Ok(()) };
        Route::find(name, resources, None)?.entries.iter().try_for_each(|entry| entry.open().map(drop))
    }

    fn identity(&self, args: &Map, resources: &Resources) -> Option<String> {
        Some(identity(args.get("model").and_then(Value::as_str), resources))
    }

    fn files(&self, args: &Map) -> Vec<String> {
        let listed = args.get("attachments").and_then(Value::as_list).into_iter().flatten();
        listed.flat_map(attachments::Written::read).filter_map(|written| written.path).collect()
    }
}

/// Every model that could answer. Where the name is still a template, that is every entry.
pub fn identity(name: Option<&str>, resources: &Resources) -> String {
    let all = || resources.names(SECTION.name).chain(resources.swaps.keys().map(String::as_str));
    match name {
        Some(name) => identity_of(name, resources),
        None => all().map(|name| format!("{name:?} {}", identity_of(name, resources))).collect(),
    }
}

/// A model that cannot be found or opened has given no value, so its error matches none.
fn identity_of(name: &str, resources: &Resources) -> String {
    let of_route = |route: Route| {
        let models = route.entries.iter().map(|entry| entry.open().map_or_else(|it| it.message, |it| it.identity()));
        models.map(|identity| identity + "\n").collect()
    };
    Route::find(name, resources, None).map_or_else(|error| error.message, of_route)
}
