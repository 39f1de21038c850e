//! How far a server is in its life, and what it has to tell its operator.

use std::sync::{Arc, Mutex};

use sprag_core::source::Diagnostics;
use sprag_core::{Code, Error};
use sprag_runtime::Driven;
use tokio::sync::watch;

use crate::locked;

pub enum Note {
    Info(String),
    Problem(Error),
    /// What is wrong with a file, and what follows from that.
    Broken(Arc<Diagnostics>, String),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Serving,
    /// It takes no more work, and its runs are pausing.
    Draining,
    /// Its runs have stopped, so whoever still waits or watches is told.
    Closing,
}

pub(crate) struct Life {
    phase: watch::Sender<Phase>,
    /// It must not block.
    tell: Box<dyn Fn(Note) + Send + Sync>,
    /// How the runs were left that stopped while it drained.
    drained: Mutex<Vec<Driven>>,
}

pub(crate) fn shutting_down() -> Error {
    Error::new(Code::ShuttingDown, "the server is shutting down").hint("ask again when it is back")
}

impl Life {
    pub fn new(tell: impl Fn(Note) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { phase: watch::Sender::new(Phase::Serving), tell: Box::new(tell), drained: Mutex::default() })
    }

    pub fn tell(&self, note: Note) {
        (self.tell)(note);
    }

    /// Tells an error, with what it is about.
    pub fn problem(&self, about: &str, error: &Error) {
        self.tell(Note::Problem(Error { message: format!("{about}: {error}"), step: None, ..error.clone() }));
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub fn is_serving(&self) -> bool {
        *self.phase.borrow() == Phase::Serving
    }

    pub async fn reaches(&self, phase: Phase) {
        // The sender is in `self`, so the wait cannot fail.
        drop(self.phase.subscribe().wait_for(|now| *now >= phase).await);
    }

    pub fn note_drained(&self, driven: Driven) {
        locked(&self.drained).push(driven);
    }

    pub fn take_drained(&self) -> Vec<Driven> {
        std::mem::take(&mut locked(&self.drained))
    }
}
