//! The owner's end of a run's journal: takes events in, and decides by the durability mode when they are committed.
//!
//! One commit is under way at a time, and always holds all that came before it, so the disk has a prefix of the run.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use sprag_core::journal::{Body, Event, Summary};
use sprag_core::plan::Durability;
use sprag_core::{Address, Code, Effect, Error, Time};
use tokio::sync::oneshot;

use super::sieve::{is_binding, keeps};
use super::writer::{Commit, Writer, gone};
use super::{Encoded, Feed, Turn, progress};
use crate::store::{Append, Conflict, Fence, RecordChange, RunChange};

/// How many milliseconds events wait for company when nothing needs them on disk.
const LINGER: i64 = 10;
/// So many bytes are worth a commit, and with `exit` too many to hold.
const WORTH: usize = 256 << 10;
const SPILL: usize = 16 << 20;
/// With so many bytes waiting behind a commit, the run waits too.
const FULL: usize = 4 << 20;
/// Fewer events reach watchers when the run pauses for breath, so that feeding them delays no item on its way.
const WORTH_PUBLISHING: usize = 64;

pub(crate) struct Log {
    /// With every event so far, on disk or not.
    pub summary: Summary,
    pub durability: Durability,
    writer: Writer,
    run: String,
    fence: Fence,
    waiting: Encoded,
    records: Vec<RecordChange>,
    due: Option<Time>,
    is_urgent: bool,
    /// The commit under way, and the last event that it covers.
    under_way: Option<(oneshot::Receiver<Commit>, u64)>,
    on_disk: u64,
    /// Why no more is committed, and the append that failed if it may be tried again.
    broken: Option<(Error, Option<Box<Append>>)>,
    /// It is broken because a record had another version.
    is_overtaken: bool,
    feed: Option<Arc<Feed>>,
    /// Events that watchers have not been given. Some must be on disk first.
    withheld: VecDeque<Event>,
    /// That of a rerun.
    pub turn: Option<Turn>,
    /// With `durability: none`, the top-level steps whose values the journal has.
    kept_values: HashSet<Address>,
}

pub(crate) fn not_owned(run: &str) -> Error {
    Error::new(Code::StoreFailed, format!("this process no longer owns the run `{run}`"))
}

impl Log {
    pub fn new(writer: Writer, run: &str, fence: Fence, summary: Summary, durability: Durability) -> Self {
        Self {
            on_disk: summary.seq,
            summary,
            durability,
            writer,
            run: run.to_owned(),
            fence,
            waiting: Encoded::default(),
            records: Vec::new(),
            due: None,
            is_urgent: false,
            under_way: None,
            broken: None,
            is_overtaken: false,
            feed: None,
            withheld: VecDeque::new(),
            turn: None,
            kept_values: HashSet::new(),
        }
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    pub fn feed(&mut self, feed: Arc<Feed>) {
        self.feed = Some(feed);
    }

    /// Adds an event that no scheduler made.
    pub fn record(&mut self, step: &Address, body: Body) {
        self.append(Event { seq: self.summary.seq + 1, time: crate::now(), step: step.clone(), body });
    }

    pub fn append(&mut self, event: Event) {
        match self.durability {
            Durability::Sync | Durability::Async => {
                self.keep(&event);
                self.due.get_or_insert(Time(event.time.0 + LINGER));
            }
            Durability::Exit => self.keep(&event),
            Durability::None if keeps(&event, &self.summary) => self.keep_with_partial(&event),
            Durability::None => {}
        }
        if let Body::StepStarted { effect: Effect::Once, .. } = event.body {
            self.records.extend(self.turn.as_mut().map(Turn::claim));
        }
        self.is_urgent |= is_binding(&event);
        self.summary.apply(&event);
        if self.feed.is_some() {
            self.withheld.push_back(event);
            if self.withheld.len().is_multiple_of(WORTH_PUBLISHING) {
                self.publish();
            }
        }
    }

    fn keep(&mut self, event: &Event) {
        if let Err(error) = self.waiting.push(event) {
            self.broken.get_or_insert((error, None));
        }
    }

    /// The report of a run that did not complete has the values of its top-level steps, so they are part of the outcome.
    fn keep_with_partial(&mut self, event: &Event) {
        let has_partial = matches!(
            event.body,
            Body::RunFailed { .. } | Body::RunCancelled | Body::RunParked { .. } | Body::RunPaused { .. }
        );
        if matches!(event.body, Body::StepCompleted { .. }) && event.step.is_top_level() {
            self.kept_values.insert(event.step.clone());
        }
        let is_missing = |id: &str| has_partial && !self.kept_values.contains(&Address::from(id));
        let partial = self.summary.partial.iter().filter(|(id, _)| is_missing(id)).map(|(id, value)| {
            let body = Body::StepCompleted { value: value.clone(), updates: Default::default(), last: false };
            Event { step: (&**id).into(), body, ..event.clone() }
        });
        for (seq, event) in (event.seq..).zip(partial.chain([event.clone()]).collect::<Vec<_>>()) {
            self.keep(&Event { seq, ..event });
        }
    }

    /// Gives watchers the events that they may see.
    pub fn publish(&mut self) {
        let is_early = |event: &Event| event.seq > self.on_disk && is_binding(event);
        let count = self.withheld.iter().position(is_early).unwrap_or(self.withheld.len());
        if let Some(feed) = &self.feed {
            feed.publish(self.withheld.drain(..count), self.on_disk);
        }
    }

    /// Adds a change to the commit of the events so far.
    pub fn change(&mut self, record: RecordChange) {
        self.records.push(record);
    }

    /// Whether all events up to `seq` are on disk. If not, they are committed without delay.
    pub fn reach(&mut self, seq: u64) -> bool {
        if self.is_clean() {
            self.on_disk = self.summary.seq;
        }
        self.is_urgent |= seq > self.under_way.as_ref().map_or(self.on_disk, |(_, last)| *last);
        seq <= self.on_disk
    }

    pub fn on_disk(&self) -> u64 {
        self.on_disk
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// Has the events so far committed shortly, in any mode.
    pub fn soon(&mut self, now: Time) {
        self.due.get_or_insert(Time(now.0 + LINGER));
    }

    /// When `flush` should be called even if nothing happens.
    pub fn due(&self) -> Option<Time> {
        self.due.filter(|_| self.under_way.is_none() && self.broken.is_none())
    }

    fn is_clean(&self) -> bool {
        self.under_way.is_none() && self.broken.is_none() && self.waiting.size == 0 && self.records.is_empty()
    }

    /// Whether a change to a record may not be on disk yet.
    pub fn has_records(&self) -> bool {
        self.under_way.is_some() || !self.records.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.under_way.is_some() && self.waiting.size >= FULL
    }

    pub fn fault(&self) -> Option<&Error> {
        self.broken.as_ref().map(|(error, _)| error)
    }

    pub fn is_overtaken(&self) -> bool {
        self.is_overtaken
    }

    /// Begins a commit, if one is called for and none is under way.
    pub fn flush(&mut self, now: Time) {
        let enough = if self.durability == Durability::Exit { SPILL } else { WORTH };
        let is_due = self.is_urgent || self.waiting.size >= enough || self.due.is_some_and(|due| due <= now);
        if !is_due || self.under_way.is_some() || self.broken.is_some() {
            return;
        }
        (self.is_urgent, self.due) = (false, None);
        if self.is_clean() {
            self.on_disk = self.summary.seq;
            return;
        }
        match self.take_append() {
            Ok(append) => self.under_way = Some((self.writer.submit(append), self.summary.seq)),
            Err(error) => self.broken = Some((error, None)),
        }
    }

    fn take_append(&mut self) -> Result<Append, Error> {
        let (events, blobs) = self.waiting.take();
        let progress = Some(progress(&self.summary)?);
        let run = Some(RunChange::Append { run: self.run.clone(), fence: self.fence, events, progress });
        Ok(Append { run, blobs, records: std::mem::take(&mut self.records) })
    }

    /// Ready when the commit under way has ended, well or badly. Without one it stays pending.
    pub fn poll_commit(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some((commit, last)) = &mut self.under_way else { return Poll::Pending };
        match ready!(Pin::new(commit).poll(cx)) {
            // Events that were not kept follow at no cost.
            Ok(Commit::Done) if self.waiting.size == 0 && self.records.is_empty() => self.on_disk = self.summary.seq,
            Ok(Commit::Done) => self.on_disk = *last,
            Ok(Commit::Refused(conflict)) => {
                self.is_overtaken = matches!(conflict, Conflict::Record(_));
                self.broken = Some((self.refusal(&conflict), None));
            }
            Ok(Commit::Failed(error, append)) => self.broken = Some((error, Some(append))),
            Err(_) => self.broken = Some((gone(), None)),
        }
        self.under_way = None;
        self.publish();
        Poll::Ready(())
    }

    fn refusal(&self, conflict: &Conflict) -> Error {
        match conflict {
            Conflict::Record(key) => self.turn.as_ref().and_then(|turn| turn.refusal(key)).unwrap_or_else(|| {
                Error::new(Code::StoreFailed, format!("another process changed the record `{key}`"))
            }),
            _ => not_owned(&self.run),
        }
    }

    pub async fn end_commit(&mut self) {
        self.publish();
        if self.under_way.is_some() {
            poll_fn(|cx| self.poll_commit(cx)).await;
        }
    }

    /// Commits all there is. A commit that failed earlier gets one more try, since it may hold a write's outcome.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.end_commit().await;
        if let Some((_, Some(append))) = self.broken.take_if(|(_, append)| append.is_some()) {
            self.under_way = Some((self.writer.submit_again(*append), self.on_disk));
            self.end_commit().await;
        }
        self.hurry();
        self.flush(crate::now());
        self.end_commit().await;
        self.publish();
        self.fault().cloned().map_or(Ok(()), Err)
    }
}
