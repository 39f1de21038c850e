//! What a running op can know and ask for, in Rust types.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sprag_core::Code;
use sprag_runtime::BoxFuture;

use crate::Error;
use crate::typed::{declaration, from_value, to_value};

/// An op's view of its step, and its line to the run.
///
/// Once the step is being stopped, every method that waits for the run gives an error for which [`Error::is_stop`]
/// holds. Pass it on with `?`.
///
/// # Children
///
/// [`call`](Self::call), [`ask`](Self::ask) and [`sleep`](Self::sleep) start children, which are recorded like steps,
/// at the address `STEP/name`. A name is letters, digits, `_` and `-`, may end in an index such as `[3]`, and is used
/// once. After a crash or a park the op starts again from its top, and finished children answer from the journal, in
/// the order in which they finished. So an op with children does all its I/O through them. It is
/// [`Idempotent`](crate::Effect::Idempotent) if any of them writes, and never [`Once`](crate::Effect::Once).
///
/// ```
/// use sprag::{Context, OpResult};
///
/// async fn refund(context: Context, order: u64) -> OpResult<bool> {
///     let cents: u64 = context.call("amount", "amount_paid", order).await?;
///     let is_approved: bool = context.ask("confirm", &format!("Refund {cents} cents?")).await?;
///     if is_approved {
///         context.call::<()>("pay", "pay_back", (order, cents)).await?;
///     }
///     Ok(is_approved)
/// }
/// ```
#[derive(Clone)]
pub struct Context(pub(crate) sprag_runtime::Context);

impl Context {
    /// The id of the run.
    pub fn run_id(&self) -> &str {
        self.0.run_id()
    }

    /// The address of the step, such as `tickets[12]/classify`.
    pub fn step(&self) -> &str {
        self.0.address().as_str()
    }

    /// Counts a step's retries from 1. Starting again after a crash is the same attempt.
    pub fn attempt(&self) -> u32 {
        self.0.attempt()
    }

    /// The folder that the run's data paths are relative to.
    pub fn workspace(&self) -> &Path {
        self.0.workspace()
    }

    /// The same for every repeat of this step with these arguments, and for no other step.
    pub fn idempotency_key(&self) -> &str {
        self.0.idempotency_key()
    }

    /// Resolves when the op should stop, to the error that it should return: on a cancel, a timeout, or the end of a
    /// pause's grace. An op that has called this gets five seconds to return. Any other is dropped at once.
    pub fn cancelled(&self) -> impl Future<Output = Error> + Send + use<> {
        let cancelled = self.0.cancelled();
        async move {
            cancelled.await;
            Error::stopped()
        }
    }

    /// Whether [`cancelled`](Self::cancelled) would resolve at once, for work that cannot await.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Runs `work` on a thread where it may block. It cannot be interrupted, so long work should look at
    /// [`is_cancelled`](Self::is_cancelled). A panic in it is the op's.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        self.0.blocking(work).await.map_err(Error::wrap)
    }

    /// Adds an item to the step's stream, and returns when its consumers have room for another.
    ///
    /// An op that starts again emits from the first item after its checkpoint. Items that are recorded already are
    /// skipped. Steps can read the stream if the op was registered with [`yields`](crate::Builder::yields).
    pub fn emit(&self, item: impl Serialize) -> impl Future<Output = Result<(), Error>> + Send {
        let item = to_value(&item, Code::InvalidValue, "the item");
        async move { self.0.emit(item?).await.map_err(Error::from_failure) }
    }

    /// The next item of the stream that the `from` of the step's `call` names, or `None` at its end.
    ///
    /// A stream that was cut is an error, and fails the step whatever the op does with it. An op that starts again
    /// reads on from its checkpoint, or else from the first item.
    pub async fn next<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let item = self.0.next().await.map_err(Error::from_failure)?;
        item.map(|item| from_value(&item, Code::InvalidValue, "the item")).transpose()
    }

    /// Records where the op is: `state`, and how many items it has emitted and read. For a write, that is on disk when
    /// this returns.
    pub fn checkpoint(&self, state: impl Serialize) -> impl Future<Output = Result<(), Error>> + Send {
        let state = to_value(&state, Code::InvalidValue, "the checkpoint");
        async move { self.0.checkpoint(state?).await.map_err(Error::from_failure) }
    }

    /// What the step last gave to [`checkpoint`](Self::checkpoint) before it started again.
    pub fn last_checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        self.0.last_checkpoint().map(|state| from_value(state, Code::InvalidValue, "the checkpoint")).transpose()
    }

    /// Calls `tool` as the child `name`: a registered op, an entry of the workflow's `tools`, or a kind of step such as
    /// `http` or `llm`. The child's failure is the error, with its code.
    ///
    /// When the op starts again, a recorded read gives its value whatever the arguments. A write that is asked for
    /// with other arguments is the error `invalid_child`.
    pub fn call<T: DeserializeOwned>(
        &self,
        name: &str,
        tool: &str,
        args: impl Serialize,
    ) -> BoxFuture<Result<T, Error>> {
        let args = to_value(&args, Code::InvalidArguments, "the arguments");
        let (context, name, tool) = (self.0.clone(), name.to_owned(), tool.to_owned());
        Box::pin(async move {
            let value = context.call(&name, &tool, args?).await.map_err(Error::from_failure)?;
            from_value(&value, Code::InvalidValue, &format!("the value of the child `{name}`"))
        })
    }

    /// Asks a person, as the child `name`. An answer that does not fit the schema of `T` is refused.
    pub fn ask<T: DeserializeOwned + JsonSchema>(&self, name: &str, prompt: &str) -> BoxFuture<Result<T, Error>> {
        let (context, name, prompt) = (self.0.clone(), name.to_owned(), prompt.to_owned());
        Box::pin(async move {
            let answer = context.ask(&name, &prompt, declaration::<T>()?).await.map_err(Error::from_failure)?;
            from_value(&answer, Code::InvalidValue, &format!("the answer to `{name}`"))
        })
    }

    /// A timer that outlives the process, as the child `name`.
    pub fn sleep(&self, name: &str, duration: Duration) -> BoxFuture<Result<(), Error>> {
        let (context, name) = (self.0.clone(), name.to_owned());
        Box::pin(async move { context.sleep(&name, duration).await.map_err(Error::from_failure) })
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("run", &self.run_id()).field("step", &self.step()).finish_non_exhaustive()
    }
}
