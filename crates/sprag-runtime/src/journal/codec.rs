//! How events and records are stored: as JSON, a chunk of events being one a line.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sprag_core::journal::{Body, Creation, Event, Marks, RowCount, Summary};
use sprag_core::{Code, Error, Spent, Totals};

use crate::store::{Blob, Chunk, Progress, Store, pack, unpack};

/// Events that wait for their commit.
#[derive(Default)]
pub(crate) struct Encoded {
    chunk: Option<Chunk>,
    blobs: Vec<Blob>,
    /// Their size as JSON, large values included.
    pub size: usize,
}

impl Encoded {
    pub fn push(&mut self, event: &Event) -> Result<(), Error> {
        let new = || Chunk { first_seq: event.seq, last_seq: event.seq, data: Vec::with_capacity(512) };
        let mut chunk = self.chunk.take().unwrap_or_else(new);
        let start = chunk.data.len();
        let written = serde_json::to_writer(&mut chunk.data, event).map_err(unwritable);
        if written.is_ok() {
            self.size += chunk.data.len() - start;
            pack(&mut chunk.data, start, &mut self.blobs);
            chunk.data.push(b'\n');
            chunk.last_seq = event.seq;
        } else {
            chunk.data.truncate(start);
        }
        self.chunk = Some(chunk).filter(|chunk| !chunk.data.is_empty());
        written
    }

    pub fn take(&mut self) -> (Option<Chunk>, Vec<Blob>) {
        let Self { chunk, blobs, .. } = std::mem::take(self);
        (chunk, blobs)
    }
}

/// What a run's row holds besides its status, so that lists and batches need not read its events.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sums {
    pub usage: Totals,
    pub spent: Spent,
    pub events: u64,
    #[serde(default, skip_serializing_if = "Marks::is_empty")]
    pub marks: Marks,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<RowCount>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

pub(crate) fn progress(summary: &Summary) -> Result<Progress, Error> {
    let sums = Sums {
        usage: summary.usage,
        spent: summary.spent,
        events: summary.seq,
        marks: summary.marks.clone(),
        rows: summary.origin.rows,
        host: summary.host.clone(),
    };
    let sums = serde_json::to_string(&sums).map_err(unwritable)?;
    let (status, places) = (summary.status.as_str().into(), crate::queues::places(summary));
    Ok(Progress { status, updated_at: summary.time, summary: sums, places })
}

pub fn to_record(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(unwritable)
}

/// `what` names it in the error. Whatever was stored had its depth checked, so there is no further limit on that.
pub fn from_record<T: DeserializeOwned>(json: &[u8], what: impl FnOnce() -> String) -> Result<T, Error> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.disable_recursion_limit();
    T::deserialize(&mut reader).map_err(|error| match error.to_string() {
        why if why.starts_with("unknown variant") => {
            Error::new(Code::StoreTooNew, format!("{} was written by a later release", what())).hint("upgrade sprag")
        }
        why => damaged(format!("{} cannot be read: {why}", what())),
    })
}

fn damaged(message: String) -> Error {
    Error::new(Code::StoreDamaged, message).hint("restore the store from a backup")
}

fn unwritable(error: serde_json::Error) -> Error {
    Error::new(Code::Internal, format!("a value cannot be written as JSON: {error}"))
}

/// Reads a run's events in order, and blocks while it does. After `None` it goes on with those committed since.
pub struct Events {
    store: Arc<dyn Store>,
    run: String,
    after: u64,
    chunks: std::vec::IntoIter<Chunk>,
    data: Vec<u8>,
    at: usize,
}

impl Events {
    pub fn new(store: Arc<dyn Store>, run: &str, after: u64) -> Self {
        Self { store, run: run.to_owned(), after, chunks: Vec::new().into_iter(), data: Vec::new(), at: 0 }
    }

    fn read(&mut self) -> Result<Option<Event>, Error> {
        loop {
            while self.at >= self.data.len() {
                if self.chunks.len() == 0 {
                    self.chunks = self.store.events(&self.run, self.after)?.into_iter();
                }
                let Some(chunk) = self.chunks.next() else { return Ok(None) };
                (self.data, self.at) = (chunk.data, 0);
            }
            let rest = &self.data[self.at..];
            let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
            self.at += line.len() + 1;
            let what = || format!("the event after number {} of the run `{}`", self.after, self.run);
            let event: Event = from_record(&unpack(line, &*self.store)?, what)?;
            if event.seq > self.after {
                self.after = event.seq;
                return Ok(Some(event));
            }
        }
    }
}

impl Iterator for Events {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// How a stored run stands, as far as its events have been read.
pub(crate) struct Standing {
    pub creation: Creation,
    pub summary: Summary,
    pub has_started: bool,
    events: Events,
}

impl Standing {
    /// Reads the first event only.
    pub fn open(store: &Arc<dyn Store>, run: &str) -> Result<(Self, Event), Error> {
        let mut events = Events::new(store.clone(), run, 0);
        let first = events.read()?.ok_or_else(|| crate::store::unknown_run(run))?;
        let Body::RunCreated(creation) = &first.body else {
            return Err(damaged(format!("the run `{run}` lacks its first event")));
        };
        let mut summary = Summary::default();
        summary.apply(&first);
        Ok((Self { creation: Creation::clone(creation), summary, has_started: false, events }, first))
    }

    pub fn read(store: &Arc<dyn Store>, run: &str) -> Result<Self, Error> {
        let (mut standing, _) = Self::open(store, run)?;
        standing.catch_up()?;
        Ok(standing)
    }

    /// Returns whether there were new events.
    pub fn catch_up(&mut self) -> Result<bool, Error> {
        self.catch_up_with(|_| Ok(()))
    }

    pub fn catch_up_with(&mut self, mut also: impl FnMut(&Event) -> Result<(), Error>) -> Result<bool, Error> {
        let before = self.summary.seq;
        while let Some(event) = self.events.read()? {
            self.has_started |= matches!(event.body, Body::RunStarted);
            self.summary.apply(&event);
            also(&event)?;
        }
        Ok(self.summary.seq > before)
    }
}
