//! Runs one op to an outcome, whatever it does: return, panic, or not stop when told to.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sprag_core::{Code, Error, Value};

use crate::context::Job;
use crate::{Context, Failure, Op};

/// How long an op that listens for a cancel gets to return.
pub(super) const WIND_DOWN: Duration = Duration::from_secs(5);

/// The result is `None` if the op was given up on after `WIND_DOWN`.
pub(super) async fn execute(op: Arc<dyn Op>, job: Arc<Job>, args: Value) -> (Arc<Job>, Option<Result<Value, Failure>>) {
    let work = async {
        if job.is_stopped() {
            return Some(Err(Failure::NotStarted));
        }
        let mut running = pin!(op.run(Context(job.clone()), args));
        tokio::select! {
            biased;
            result = &mut running => Some(result),
            () = job.until_stopped() => match job.is_cooperative() {
                true => tokio::time::timeout(WIND_DOWN, running).await.ok(),
                false => Some(Err(Failure::Stopped)),
            },
        }
    };
    let result =
        AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Some(Err(panicked(&*panic).into())));
    (job, result)
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    Error::new(Code::Panicked, format!("the op panicked: {}", text.unwrap_or("it gave no message")))
}
