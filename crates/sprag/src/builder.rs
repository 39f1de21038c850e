//! Gathers a program's ops, and ends in an engine or in the command line.

use std::marker::PhantomData;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use schemars::JsonSchema;
use schemars::generate::Contract;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprag_core::Code;
use sprag_core::catalog::{Arguments, Signature};
use sprag_core::value::shorten;
use sprag_runtime::Registry;
use sprag_runtime::store::{MemoryStore, StoreAddress};

use crate::engine::blocking;
use crate::op::{Function, Registered};
use crate::typed::type_of;
use crate::{Context, Effect, Engine, Error, Op, OpResult};

const MAX_NAME: usize = 100;

/// The ops of an [`Engine`], beside the built-in ones. A mistake among them is the error of the method that ends it.
#[must_use]
pub struct Builder {
    ops: Result<Vec<Registered>, Error>,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self { ops: Ok(Vec::new()) }
    }

    /// Registers an async function as the op `name`, which a workflow reaches with `call: {tool: NAME, args: …}`.
    ///
    /// A name is a lower-case letter, then lower-case letters, digits or `_`. `effect` says what may be done when the
    /// op is cut short. The checker knows the types of its arguments and its result.
    pub fn op<A, R, F, Fut>(self, name: &str, effect: Effect, function: F) -> Self
    where
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = OpResult<R>> + Send,
        A: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize + JsonSchema,
    {
        self.register(name, effect, Function(function, PhantomData))
    }

    /// Registers an [`Op`], as [`op`](Self::op) does a function.
    pub fn register<O: Op>(self, name: &str, effect: Effect, op: O) -> Self {
        self.change(|ops| {
            check_name(name)?;
            if ops.iter().any(|known| &*known.signature.name == name) {
                return Err(invalid(format!("two ops are called `{name}`")).with_hint("give each op its own name"));
            }
            let takes = type_of::<O::Args>(Contract::Deserialize).map_err(invalid)?;
            let returns = type_of::<O::Output>(Contract::Serialize).map_err(invalid)?;
            ops.push(Registered::new(Signature::new(name, Arguments::Typed(takes), effect, returns), op));
            Ok(())
        })
    }

    /// Says that the op which was registered last [emits](Context::emit) items of type `T`, so that `from` and `yields`
    /// may name its step.
    pub fn yields<T: JsonSchema>(self) -> Self {
        self.change(|ops| {
            let op = ops.last_mut().ok_or_else(|| invalid("`yields` must follow the op that it describes".into()))?;
            op.signature.yields = Some(type_of::<T>(Contract::Serialize).map_err(invalid)?);
            Ok(())
        })
    }

    /// Tells a model what the op which was registered last does, for an agent that lists it as a tool.
    pub fn describe(self, description: &str) -> Self {
        self.change(|ops| {
            let op = ops.last_mut().ok_or_else(|| invalid("`describe` must follow the op that it describes".into()))?;
            op.signature.description = description.into();
            Ok(())
        })
    }

    /// Opens a store, and first makes it if there is none. `store` is a folder or a `postgres://` URL. Other processes
    /// may use it too.
    pub async fn open(self, store: impl AsRef<Path>) -> Result<Engine, Error> {
        let (registry, address) = (self.registry()?, StoreAddress::parse(store.as_ref()).map_err(Error::wrap)?);
        Engine::new(blocking(move || address.open().map_err(Error::wrap)).await?, registry)
    }

    /// An engine whose runs are kept in memory and go with it, for tests.
    pub fn in_memory(self) -> Result<Engine, Error> {
        Engine::new(Arc::new(MemoryStore::new()), self.registry()?)
    }

    /// Runs the `sprag` command line with these ops in it. It starts its own Tokio runtime, so call it from a plain
    /// `main`.
    ///
    /// ```no_run
    /// use sprag::{Context, Effect, Engine};
    ///
    /// fn main() -> std::process::ExitCode {
    ///     Engine::builder().op("shout", Effect::Read, |_: Context, text: String| async move { Ok(text + "!") }).cli()
    /// }
    /// ```
    pub fn cli(self) -> ExitCode {
        match self.registry() {
            Ok(registry) => crate::cli::main(registry),
            Err(error) => {
                eprintln!("error: {error:?}");
                ExitCode::from(2)
            }
        }
    }

    fn change(self, change: impl FnOnce(&mut Vec<Registered>) -> Result<(), Error>) -> Self {
        Self { ops: self.ops.and_then(|mut ops| change(&mut ops).map(|()| ops)) }
    }

    fn registry(self) -> Result<Registry, Error> {
        let mut registry = built_in();
        self.ops?.into_iter().for_each(|op| registry.add(op));
        Ok(registry)
    }
}

pub(crate) fn built_in() -> Registry {
    let mut registry = Registry::default();
    sprag_runtime::jobs::register(&mut registry);
    sprag_models::register(&mut registry);
    sprag_tools::register(&mut registry);
    sprag_retrieval::register(&mut registry);
    sprag_agent::register(&mut registry);
    registry
}

fn invalid(message: String) -> Error {
    Error::of(Code::InvalidRequest, message)
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    let is_name = name.len() <= MAX_NAME
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if is_name {
        return Ok(());
    }
    let hint = format!("a name is a lower-case letter, then lower-case letters, digits or `_`, {MAX_NAME} at most");
    Err(invalid(format!("`{}` cannot be the name of an op", shorten(name, MAX_NAME).escape_debug())).with_hint(hint))
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
