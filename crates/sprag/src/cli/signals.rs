//! The signals that pause a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sprag_core::{Code, Error};
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Clone, Copy, PartialEq)]
pub enum Came {
    /// SIGINT, as from Ctrl-C.
    Interrupt,
    End,
}

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`.
    hangup: Option<Signal>,
    came: Arc<AtomicBool>,
}

impl Signals {
    /// From now on they no longer end the process. One that comes before `next` is called is kept.
    pub fn listen() -> Result<Self, Error> {
        let listen = |kind| signal(kind).map_err(|why| Error::new(Code::Internal, format!("no signal handler: {why}")));
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: (!ignores_hangup()).then(|| listen(SignalKind::hangup())).transpose()?,
            came: Arc::default(),
        })
    }

    pub async fn next(&mut self) -> Came {
        let came = tokio::select! {
            _ = self.interrupt.recv() => Came::Interrupt,
            _ = self.terminate.recv() => Came::End,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Came::End,
        };
        self.came.store(true, Ordering::Relaxed);
        came
    }

    /// Those that `next` has seen have been dealt with.
    pub fn forget(&self) {
        self.came.store(false, Ordering::Relaxed);
    }

    /// A flag for other threads, which is set once `next` has seen a signal.
    pub fn came(&self) -> Arc<AtomicBool> {
        self.came.clone()
    }

    pub fn has_come(&self) -> bool {
        self.came.load(Ordering::Relaxed)
    }

    /// The result of `work`, unless a signal comes and it takes more than `patience` after that.
    pub async fn allow<T>(&mut self, patience: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            result = work => Some(result),
            () = async { self.next().await; tokio::time::sleep(patience).await } => None,
        }
    }
}

#[allow(unsafe_code, reason = "no safe call reads a signal's disposition")]
fn ignores_hangup() -> bool {
    use nix::libc::{SIG_IGN, SIGHUP, sigaction};
    // SAFETY: all zeroes is a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut old: sigaction = std::mem::zeroed();
        sigaction(SIGHUP, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == SIG_IGN
    }
}
