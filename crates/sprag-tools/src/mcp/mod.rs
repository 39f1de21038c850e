//! The MCP client: the `mcp` section, calls of `server.tool`, and the list of a server's tools.
//!
//! It has transports of its own, because each way in which a request can end must say whether the server got it.

mod call;
mod child;
mod connection;
mod desk;
mod dialogue;
mod events;
mod form;
mod headers;
mod http;
mod listing;
mod message;
mod pool;
mod result;
mod server;
mod stdio;

use std::sync::Arc;

use sprag_core::catalog::{Arguments, Reach, Signature};
use sprag_core::resources::Resources;
use sprag_core::{Effect, Error, Map, Type, Value};
use sprag_runtime::{BoxFuture, Context, Failure, Op, Registry, Remains};

use crate::arguments::string;
use pool::Pool;
use server::Server;

pub fn register(registry: &mut Registry) {
    let pool = Arc::new(Pool::default());
    registry.add_section(server::SECTION);
    registry.add(CallTool(pool.clone()));
    registry.add(ListTools(pool));
}

fn is_process(args: &Map, resources: &Resources) -> bool {
    let entry = args.get("server").and_then(Value::as_str).and_then(|name| resources.get(server::SECTION.name, name));
    entry.is_some_and(|entry| entry.get("url").is_none())
}

struct CallTool(Arc<Pool>);

impl Op for CallTool {
    fn signature(&self) -> Signature {
        let returns =
            Type::record([("text", Type::String), ("output", Type::Any), ("content", Type::list(Type::Object))]);
        Signature {
            reach: Reach::Server,
            ..Signature::new("mcp", Arguments::Typed(Type::Object), Effect::Once, returns)
        }
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        let pool = self.0.clone();
        Box::pin(async move { call::call(&context, &pool, args).await })
    }

    fn preflight(&self, known: &Map, resources: &Resources) -> Result<(), Error> {
        known.get("server").and_then(Value::as_str).map_or(Ok(()), |name| Server::read(name, resources).map(drop))
    }

    fn identity(&self, args: &Map, resources: &Resources) -> Option<String> {
        // A server that cannot be read has given no value, so its error matches none.
        let server = Server::read(args.get("server")?.as_str()?, resources);
        Some(server.map_or_else(|error| error.message, |server| server.identity))
    }

    fn is_local(&self, args: &Map, resources: &Resources) -> bool {
        is_process(args, resources)
    }

    fn clean_up(&self, remains: Remains) -> BoxFuture<Result<(), Error>> {
        Box::pin(child::clean_up(remains.trace))
    }

    fn let_go(&self, holder: &str) -> BoxFuture<Vec<Error>> {
        Box::pin(self.0.let_go(holder))
    }
}

struct ListTools(Arc<Pool>);

impl Op for ListTools {
    fn signature(&self) -> Signature {
        let takes = Arguments::Typed(Type::record([("server", Type::String)]));
        let signature = Signature::new("mcp_tools", takes, Effect::Read, Type::list(Type::Object));
        Signature { reach: Reach::Agent, reads_files: true, ..signature }
    }

    fn is_local(&self, args: &Map, resources: &Resources) -> bool {
        is_process(args, resources)
    }

    fn run(&self, context: Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        let pool = self.0.clone();
        Box::pin(async move {
            let server = Server::read(string(&args, "server")?, context.resources()).map_err(Failure::Fault)?;
            tokio::select! {
                offers = listing::offers(&context, &pool, &server) => Ok(offers?),
                () = context.cancelled() => Err(Failure::Stopped),
            }
        })
    }
}
