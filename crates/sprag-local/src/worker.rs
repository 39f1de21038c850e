//! The threads that models work on, and how their work is cancelled.
//!
//! They are not Tokio's blocking threads, since a runtime waits for those when it shuts down.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

use tokio::sync::{oneshot, watch};

use crate::error::{Error, Result};

/// Templates and grammars are compiled by recursion, with large frames in a build that is not optimised.
const STACK: usize = 16 << 20;

type Job = Box<dyn FnOnce() + Send>;

static QUEUE: Mutex<Option<mpsc::Sender<Job>>> = Mutex::new(None);

/// Tells work whether anyone still waits for it.
#[derive(Clone)]
pub struct Cancel(watch::Sender<()>);

impl Cancel {
    pub fn check(&self) -> Result<()> {
        if self.0.is_closed() { Err(cancelled()) } else { Ok(()) }
    }

    pub async fn wait(&self) -> Error {
        self.0.closed().await;
        cancelled()
    }
}

fn cancelled() -> Error {
    Error::unavailable("the call was cancelled")
}

/// Work that has been handed over. To drop it is to cancel the work.
pub struct Pending<T> {
    outcome: oneshot::Receiver<Result<T>>,
    _interest: watch::Receiver<()>,
}

impl<T> Pending<T> {
    /// Can be dropped and called again, until it has returned.
    pub async fn outcome(&mut self) -> Result<T> {
        (&mut self.outcome).await.unwrap_or_else(|_| Err(Error::unavailable("the model's thread has ended")))
    }
}

/// Starts work that mostly waits, for the network or the disk.
pub fn apart<T: Send + 'static>(work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static) -> Result<Pending<T>> {
    let (job, pending) = job(work);
    spawn("sprag-load", job)?;
    Ok(pending)
}

/// Queues work that uses all cores. It begins when all that was queued before has ended.
pub fn in_turn<T: Send + 'static>(work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static) -> Result<Pending<T>> {
    let mut queue = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
    let sender = match queue.take() {
        Some(sender) => sender,
        None => {
            let (sender, jobs) = mpsc::channel::<Job>();
            spawn("sprag-model", Box::new(move || jobs.into_iter().for_each(|job| job())))?;
            sender
        }
    };
    let (job, pending) = job(work);
    sender.send(job).map_err(|_| Error::unavailable("the model's thread has ended"))?;
    *queue = Some(sender);
    Ok(pending)
}

fn spawn(name: &str, job: Job) -> Result<()> {
    let thread = thread::Builder::new().name(name.to_owned()).stack_size(STACK).spawn(job);
    thread.map(drop).map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))
}

fn job<T: Send + 'static>(work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static) -> (Job, Pending<T>) {
    let (sender, outcome) = oneshot::channel();
    let (cancel, interest) = watch::channel(());
    let job = move || {
        let cancel = Cancel(cancel);
        let outcome = cancel.check().and_then(|()| without_panic(|| work(&cancel)));
        // This fails only if the caller has gone.
        drop(sender.send(outcome));
    };
    (Box::new(job), Pending { outcome, _interest: interest })
}

pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::unusable(format!("the model panicked: {}", text.unwrap_or("no reason was given"))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_an_error_and_the_next_call_has_its_turn() {
        let error = in_turn::<()>(|_| panic!("out of range")).unwrap().outcome().await.unwrap_err();
        assert_eq!(error.message, "the model panicked: out of range");
        assert_eq!(in_turn(|_| Ok(1)).unwrap().outcome().await.unwrap(), 1);
    }

    #[tokio::test]
    async fn work_that_is_dropped_in_the_queue_never_begins() {
        let (release, held) = mpsc::channel::<()>();
        let (began, has_begun) = mpsc::channel();
        let _first = in_turn(move |_| Ok(held.recv())).unwrap();
        drop(in_turn(move |_| Ok(began.send(()))).unwrap());
        drop(release);
        assert!(has_begun.recv().is_err());
    }
}
