//! Follows a run's events: live from its feed where this process drives it, and otherwise from the journal.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sprag_core::journal::Event;
use sprag_core::redact::redact;
use sprag_core::{Code, Error, Time, Value};

use super::feed::{Helping, Taken, weigh};
use super::{Events, Feed};
use crate::engine::{Bell, blocking, status_of, sums_of};
use crate::store::{Store, unknown_run};

const POLL: Duration = Duration::from_millis(20);
/// A run that has long been quiet is looked at less often.
const SLOWEST_POLL: Duration = Duration::from_millis(250);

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
    pub fn seq(&self) -> u64 {
        match self {
            Self::Event(Event { seq, .. }) | Self::Missed { seq, .. } => *seq,
        }
    }

    /// As every view shows it, with what looks like a credential hidden.
    pub fn to_value(&self) -> Result<Value, Error> {
        match self {
            Self::Event(event) => event.to_value().map(|it| redact(&it)).map_err(|why| Error::new(Code::Internal, why)),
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
    feed: Option<Arc<Feed>>,
    /// With one, it goes on from driver to driver until the run is final. Without, it ends with its feed.
    bell: Option<Bell>,
    only_stored: bool,
    nap: Duration,
    /// The last event that was given out, or is in `ready`.
    after: u64,
    ready: VecDeque<Seen>,
    reader: Option<Events>,
    has_ended: bool,
}

impl Watcher {
    fn new(store: Arc<dyn Store>, run: &str, after: u64) -> Self {
        let (feed, bell, only_stored, ready, reader, has_ended) = Default::default();
        Self { store, run: run.to_owned(), feed, bell, only_stored, nap: POLL, after, ready, reader, has_ended }
    }

    pub(crate) fn of_driver(store: Arc<dyn Store>, run: &str, feed: Arc<Feed>, after: u64) -> Self {
        Self { feed: Some(feed), ..Self::new(store, run, after) }
    }

    pub(crate) fn of_run(store: Arc<dyn Store>, run: &str, mut bell: Bell, after: u64) -> Self {
        Self { feed: bell.take_feed(), bell: Some(bell), ..Self::new(store, run, after) }
    }

    /// Holds events back until they are on disk, so that a crash cannot give their numbers to others. That does not
    /// hold with `durability: exit` or `none`.
    pub fn only_stored(self) -> Self {
        Self { only_stored: true, ..self }
    }

    /// Whether `next` would return at once, so that a printer can flush when it would not.
    pub fn has_more(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next event, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Seen>, Error> {
        while self.ready.is_empty() {
            if let Some(feed) = self.feed.clone() {
                match (self.fill_from(&feed).await?, self.bell.is_some()) {
                    (true, _) => {}
                    (false, true) if !self.has_ended => self.feed = None,
                    (false, _) => break,
                }
            } else if let Some(feed) = self.bell.as_mut().and_then(Bell::take_feed) {
                self.feed = Some(feed);
            } else if self.read(u64::MAX).await? {
                self.nap = POLL;
            } else if self.has_ended || self.is_past_the_end().await? {
                break;
            } else if let Some(bell) = &mut self.bell {
                bell.wait(self.nap).await;
                self.nap = (self.nap + self.nap / 8).min(SLOWEST_POLL);
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Whether the run ended before the first event that was asked for.
    async fn is_past_the_end(&self) -> Result<bool, Error> {
        let (store, run, after) = (self.store.clone(), self.run.clone(), self.after);
        blocking(move || {
            let row = store.run(&run)?.ok_or_else(|| unknown_run(&run))?;
            Ok(status_of(&row)?.is_final() && sums_of(&row)?.events <= after)
        })
        .await
    }

    /// Returns whether more may come.
    async fn fill_from(&mut self, feed: &Feed) -> Result<bool, Error> {
        let (changed, was_closed) = (feed.changed.notified(), feed.is_closed());
        match feed.take(self.after, self.only_stored) {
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
        let read = move || {
            let (mut events, mut helping) = (Vec::new(), Helping::default());
            while helping.has_room()
                && let Some(event) = reader.next().transpose()?
            {
                helping.takes(weigh(&event));
                events.push(event);
            }
            Ok((events, reader))
        };
        let (events, reader) = blocking(read).await?;
        self.reader = Some(reader).filter(|_| events.last().is_none_or(|event| event.seq <= last));
        events.into_iter().take_while(|event| event.seq <= last).for_each(|event| self.push(event));
        Ok(!self.ready.is_empty())
    }

    fn push(&mut self, event: Event) {
        if event.seq > self.after + 1 {
            self.miss(event.seq - 1, event.time);
        }
        self.has_ended |= event.body.is_final();
        self.after = event.seq;
        self.ready.push_back(Seen::Event(event));
    }

    fn miss(&mut self, seq: u64, time: Time) {
        self.ready.push_back(Seen::Missed { seq, time, count: seq - self.after });
        (self.after, self.reader) = (seq, None);
    }
}
