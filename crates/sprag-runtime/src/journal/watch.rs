//! Follows a run's events: live from its feed where this process drives it, and otherwise from the journal.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sprag_core::journal::{Body, Event};
use sprag_core::redact::redact;
use sprag_core::value::from_serde;
use sprag_core::{Code, Error, Time, Value};

use super::feed::{AT_ONCE, Taken};
use super::{Events, Feed};
use crate::engine::blocking;
use crate::store::Store;

const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub enum Seen {
    Event(Event),
    /// The watcher fell behind, and the journal does not have the `count` events up to `seq`.
    Missed {
        seq: u64,
        time: Time,
        count: u64,
    },
}

impl Seen {
    /// As every view shows it, with what looks like a credential hidden.
    pub fn to_value(&self) -> Result<Value, Error> {
        match self {
            Self::Event(event) => {
                from_serde(event).map(|it| redact(&it)).map_err(|why| Error::new(Code::Internal, why))
            }
            Self::Missed { seq, time, count } => Ok(Value::object([
                ("seq", (*seq).into()),
                ("time", time.to_string().into()),
                ("type", "events_missed".into()),
                ("count", (*count).into()),
            ])),
        }
    }
}

pub struct Watcher {
    store: Arc<dyn Store>,
    run: String,
    /// Without one, it follows the journal until the run is final.
    feed: Option<Arc<Feed>>,
    /// The last event that was given out, or is in `ready`.
    after: u64,
    ready: VecDeque<Seen>,
    reader: Option<Events>,
    has_ended: bool,
}

impl Watcher {
    pub(crate) fn new(store: Arc<dyn Store>, run: &str, feed: Option<Arc<Feed>>, after: u64) -> Self {
        Self { store, run: run.to_owned(), feed, after, ready: VecDeque::new(), reader: None, has_ended: false }
    }

    /// Whether `next` would return at once, so that a printer can flush when it would not.
    pub fn has_more(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next event, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Seen>, Error> {
        while self.ready.is_empty() {
            match self.feed.clone() {
                Some(feed) => {
                    if !self.fill_from(&feed).await? {
                        break;
                    }
                }
                None if self.read(u64::MAX).await? => {}
                None if self.has_ended => break,
                None => tokio::time::sleep(POLL).await,
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Returns whether more may come.
    async fn fill_from(&mut self, feed: &Feed) -> Result<bool, Error> {
        let (changed, was_closed) = (feed.changed.notified(), feed.is_closed());
        match feed.take(self.after) {
            Taken::Events(events) => {
                self.reader = None;
                events.into_iter().for_each(|event| self.push(event));
            }
            Taken::Behind(last) if self.read(last).await? => {}
            Taken::Behind(last) if feed.is_lossy || was_closed => self.miss(last, crate::now()),
            Taken::Behind(_) => tokio::time::sleep(POLL).await,
            Taken::NoneYet => changed.await,
            Taken::Closed => return Ok(false),
        }
        Ok(true)
    }

    /// Takes events up to `last` from the journal, and returns whether there were any.
    async fn read(&mut self, last: u64) -> Result<bool, Error> {
        let mut reader = self.reader.take().unwrap_or_else(|| Events::new(self.store.clone(), &self.run, self.after));
        let (events, reader) =
            blocking(move || Ok((reader.by_ref().take(AT_ONCE).collect::<Result<Vec<Event>, Error>>()?, reader)))
                .await?;
        self.reader = Some(reader).filter(|_| events.last().is_none_or(|event| event.seq <= last));
        events.into_iter().take_while(|event| event.seq <= last).for_each(|event| self.push(event));
        Ok(!self.ready.is_empty())
    }

    fn push(&mut self, event: Event) {
        if event.seq > self.after + 1 {
            self.miss(event.seq - 1, event.time);
        }
        self.has_ended |= matches!(event.body, Body::RunCompleted { .. } | Body::RunFailed { .. } | Body::RunCancelled);
        self.after = event.seq;
        self.ready.push_back(Seen::Event(event));
    }

    fn miss(&mut self, seq: u64, time: Time) {
        self.ready.push_back(Seen::Missed { seq, time, count: seq - self.after });
        (self.after, self.reader) = (seq, None);
    }
}
