//! The signals that pause a run.

use sprag_core::{Code, Error};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`.
    hangup: Option<Signal>,
}

impl Signals {
    /// From now on they no longer end the process. One that comes before `next` is called is kept.
    pub fn listen() -> Result<Self, Error> {
        let listen = |kind| signal(kind).map_err(|why| Error::new(Code::Internal, format!("no signal handler: {why}")));
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: (!ignores_hangup()).then(|| listen(SignalKind::hangup())).transpose()?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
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
