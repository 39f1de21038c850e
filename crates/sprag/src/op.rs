//! Ops written in Rust, and their adapter to the runtime.

use std::marker::PhantomData;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprag_core::Code;
use sprag_core::catalog::Signature;
use sprag_runtime::{BoxFuture, Failure};

use crate::error::to_failure;
use crate::typed::{from_value, to_value};
use crate::{Context, Effect, Value};

/// What an op returns. `?` works on any error: an [`Error`](crate::Error) keeps its code, and others get `failed`.
pub type OpResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// An op with state of its own, for [`Builder::register`](crate::Builder::register). An async function needs only
/// [`Builder::op`](crate::Builder::op).
///
/// ```
/// use std::collections::HashMap;
/// use sprag::{Context, Effect, Engine, Error, Op, OpResult};
///
/// struct Stock(HashMap<String, u32>);
///
/// impl Op for Stock {
///     type Args = String;
///     type Output = u32;
///
///     async fn run(&self, _: Context, article: String) -> OpResult<u32> {
///         Ok(*self.0.get(&article).ok_or_else(|| Error::new("unknown_article", article))?)
///     }
/// }
///
/// let engine = Engine::builder().register("stock", Effect::Read, Stock(HashMap::new())).in_memory()?;
/// # Ok::<_, Error>(())
/// ```
pub trait Op: Send + Sync + 'static {
    /// The `args` of a `call`. Its schema is checked before the op starts.
    type Args: DeserializeOwned + JsonSchema + Send + 'static;
    /// The step's value. The checker knows its fields.
    type Output: Serialize + JsonSchema;

    /// Does the work. The ops of a run share one task, so work that blocks goes through [`Context::blocking`].
    fn run(&self, context: Context, args: Self::Args) -> impl Future<Output = OpResult<Self::Output>> + Send;
}

pub(crate) struct Function<F, A>(pub F, pub PhantomData<fn(A)>);

impl<F, A, R, Fut> Op for Function<F, A>
where
    F: Fn(Context, A) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = OpResult<R>> + Send,
    A: DeserializeOwned + JsonSchema + Send + 'static,
    R: Serialize + JsonSchema,
{
    type Args = A;
    type Output = R;

    fn run(&self, context: Context, args: A) -> impl Future<Output = OpResult<R>> + Send {
        self.0(context, args)
    }
}

type Erased = dyn Fn(sprag_runtime::Context, Value) -> BoxFuture<Result<Value, Failure>> + Send + Sync;

/// An op as the runtime sees it.
pub(crate) struct Registered {
    pub signature: Signature,
    run: Box<Erased>,
}

impl Registered {
    pub fn new(signature: Signature, op: impl Op) -> Self {
        let op = Arc::new(op);
        Self { signature, run: Box::new(move |context, args| Box::pin(run(op.clone(), context, args))) }
    }
}

async fn run(op: Arc<impl Op>, context: sprag_runtime::Context, args: Value) -> Result<Value, Failure> {
    // A `retry` passes over this code, and so does not repeat a write that has finished.
    let unusable = if context.effect() == Effect::Once { Code::ResponseUnusable } else { Code::InvalidValue };
    let args = from_value(&args, Code::InvalidArguments, "the arguments").map_err(|error| to_failure(&error))?;
    let output = op.run(Context(context), args).await.map_err(|error| to_failure(&*error))?;
    to_value(&output, unusable, "the op's result").map_err(|error| to_failure(&error))
}

impl sprag_runtime::Op for Registered {
    fn signature(&self) -> Signature {
        self.signature.clone()
    }

    fn run(&self, context: sprag_runtime::Context, args: Value) -> BoxFuture<Result<Value, Failure>> {
        (self.run)(context, args)
    }
}
