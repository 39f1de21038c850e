//! Streams. Each is a log at its producer's slot, which every consumer reads from the start with a cursor of its own.
//!
//! The log keeps an item until each consumer has passed it or can no longer begin. Only consumers that have begun hold
//! the producer back.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use super::meter::Activity;
use super::node::{Id, Part, Phase, Place, Soft};
use super::tree::End;
use super::{Machine, Misfit};
use crate::journal::{Body, StopReason, Wait};
use crate::plan::{Kind, Overlap};
use crate::value::hash_into;
use crate::{Code, Effect, Error, Value};

/// How many items may wait for an op that reads a stream.
const OP_BUFFER: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LogAt {
    owner: Id,
    part: Part,
    slot: usize,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    /// The position of the first item that is kept. Each has the serial of the node that made it.
    first: u64,
    items: VecDeque<(Value, u64)>,
    /// The furthest that any consumer has read.
    taken: u64,
    /// The slots that hold consumers which may yet begin, and how many.
    unopened: Vec<(usize, u32)>,
    cursors: Vec<Cursor>,
    closed: Option<Closed>,
    /// A consumer has left before the end.
    is_deserted: bool,
    stalled: Soft<Vec<Id>>,
}

#[derive(Debug)]
struct Cursor {
    owner: Id,
    /// For an op, the position of its checkpoint, since it reads on from there when it starts again.
    at: u64,
    is_op: bool,
    is_active: bool,
    /// How many waiting items hold the producer back. `None` if the consumer drops items instead.
    buffer: Option<u64>,
}

#[derive(Clone, Debug)]
pub(super) enum Closed {
    Whole,
    Cut(Error),
    Dropped,
}

/// Where a node's items go: its own log, and those of the blocks that yield it.
#[derive(Default)]
pub(super) struct Outlets {
    logs: Vec<LogAt>,
    /// How many of the logs lie inside the nearest `for_each`, which may outlive a failed item.
    own: Option<usize>,
    is_yielded: bool,
}

impl Outlets {
    pub fn is_read(&self) -> bool {
        self.is_yielded || self.is_consumed()
    }

    pub fn is_consumed(&self) -> bool {
        !self.logs.is_empty()
    }
}

impl Log {
    pub fn new(consumers: &[(usize, u32)]) -> Box<Self> {
        Box::new(Self { unopened: consumers.to_vec(), ..Self::default() })
    }

    pub fn reopen(&mut self) {
        self.closed = None;
    }

    fn end(&self) -> u64 {
        self.first + self.items.len() as u64
    }

    fn cursor(&mut self, owner: Id) -> Option<&mut Cursor> {
        self.cursors.iter_mut().find(|cursor| cursor.owner == owner)
    }

    fn trim(&mut self) {
        if self.unopened.is_empty() {
            let needed = self.cursors.iter().map(|cursor| cursor.at).min().unwrap_or(self.end());
            self.items.drain(..(needed - self.first) as usize);
            self.first = needed;
        }
    }
}

pub(super) fn item_hash(value: &Value) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    hash_into(value, &mut hasher);
    hasher.finish()
}

impl Machine {
    fn log(&self, at: LogAt) -> Option<&Log> {
        self.nodes.get(at.owner)?.scope(at.part)?.slots.get(at.slot)?.log.as_deref()
    }

    fn log_mut(&mut self, at: LogAt) -> Option<&mut Log> {
        self.nodes.get_mut(at.owner)?.scope_mut(at.part)?.slots.get_mut(at.slot)?.log.as_deref_mut()
    }

    pub(super) fn outlets(&self, id: Id) -> Outlets {
        let mut outlets = Outlets::default();
        for node in self.ancestry(id).map(|id| &self.nodes[id]) {
            match node.place {
                Place::Slot(part, slot) => {
                    let Some(scope) = self.nodes[node.parent].scope(part) else { break };
                    outlets.logs.extend(scope.slots[slot].log.is_some().then_some(LogAt {
                        owner: node.parent,
                        part,
                        slot,
                    }));
                    if scope.block.yields != Some(slot) {
                        break;
                    }
                }
                Place::Item(_) if matches!(self.nodes[node.parent].step.kind, Kind::ForEach(_)) => {
                    outlets.own.get_or_insert(outlets.logs.len());
                }
                Place::Item(_) => {}
                Place::Root => outlets.is_yielded = true,
                Place::Child(_) => break,
            }
        }
        outlets
    }

    pub(super) fn record_item(&mut self, id: Id, value: Value) {
        self.record(id, Body::Item { value, yielded: self.outlets(id).is_yielded });
    }

    pub(super) fn add_item(&mut self, id: Id, value: &Value) {
        let node = &mut self.nodes[id];
        let serial = node.serial;
        if let Some(items) = node.items_mut() {
            items.outgoing.pop_front();
        } else if let Phase::Waiting(wait, _) = &node.phase
            && let Wait::Message { channel, .. } = &**wait
        {
            self.channels.get_mut(channel).and_then(|channel| channel.messages.pop_front());
            let work = node.work();
            (work.emitted, work.last_item) = (work.emitted + 1, Some(value.clone()));
        } else {
            let work = node.work();
            work.emitted += 1;
            work.hashes.push(item_hash(value));
            work.op.matched = work.hashes.len();
        }
        for at in self.outlets(id).logs {
            let Some(log) = self.log_mut(at) else { continue };
            log.items.push_back((value.clone(), serial));
            log.trim();
            self.wake_consumers(at);
        }
    }

    fn wake_consumers(&mut self, at: LogAt) {
        for cursor in 0..self.log(at).map_or(0, |log| log.cursors.len()) {
            self.log(at).map(|log| log.cursors[cursor].owner).into_iter().for_each(|consumer| self.wake(consumer));
        }
    }

    /// Whether a step has taken any of the items that the node made since its checkpoint.
    pub(super) fn is_consumed(&self, id: Id) -> bool {
        let node = &self.nodes[id];
        let made = node.work.as_ref().map_or(0, |work| work.hashes.len());
        self.outlets(id).logs.into_iter().filter_map(|at| self.log(at)).any(|log| {
            // How far an op has read is not recorded, so it counts as having read all.
            let untouched = log.items.iter().skip(log.taken.saturating_sub(log.first) as usize);
            let untouched = untouched.filter(|(_, maker)| *maker == node.serial).take(made).count();
            made > 0 && (untouched < made || log.cursors.iter().any(|cursor| cursor.is_op))
        })
    }

    /// Takes back the items that the node made since its checkpoint.
    pub(super) fn reset_stream(&mut self, id: Id) {
        let serial = self.nodes[id].serial;
        let work = self.nodes[id].work();
        let made = std::mem::take(&mut *work.hashes).len();
        (work.emitted, work.op.matched) = (work.emitted - made as u64, 0);
        for at in self.outlets(id).logs {
            let Some(log) = self.log_mut(at) else { continue };
            let mut to_keep = log.items.iter().filter(|(_, maker)| *maker == serial).count().saturating_sub(made);
            log.items
                .retain(|(_, maker)| *maker != serial || to_keep.checked_sub(1).map(|left| to_keep = left).is_some());
        }
    }

    pub(super) fn save_checkpoint(&mut self, id: Id, state: &Value, read: u64) {
        let work = self.nodes[id].work();
        work.checkpoint = Some(state.clone());
        work.hashes.clear();
        (work.op.matched, work.op.read) = (0, 0);
        if let Some(log) = work.reads.and_then(|at| self.log_mut(at)) {
            let end = log.end();
            let at = log.cursor(id).map(|cursor| {
                cursor.at = end.min(cursor.at + read);
                cursor.at
            });
            log.taken = log.taken.max(at.unwrap_or(0));
            log.trim();
        }
    }

    pub(super) fn end_stream(&mut self, id: Id, end: &End) {
        let node = &self.nodes[id];
        let Place::Slot(part, slot) = node.place else { return };
        let at = LogAt { owner: node.parent, part, slot };
        let cut =
            |how: &str| Error::new(Code::StreamCut, format!("the stream of `{}` is not whole: it {how}", node.address));
        let closed = match end {
            End::Done { .. } => Closed::Whole,
            End::Dropped => Closed::Dropped,
            End::Skipped if self.log(at).is_some() => Closed::Cut(cut("was skipped")),
            End::Skipped => return,
            // Its block fails or is cancelled with it, consumers and all.
            End::Failed(_) => return,
            End::Cancelled if node.stop.as_ref().is_none_or(|stop| !stop.is_direct) => return,
            End::Cancelled => return self.close_outlets(id, Closed::Cut(cut("was cancelled"))),
        };
        match closed {
            Closed::Dropped => self.close_outlets(id, closed),
            _ => self.close(at, closed),
        }
    }

    /// `on_error` gives the step a value, and its stream stays cut.
    pub(super) fn cut_stream(&mut self, id: Id, cause: &Error) {
        let message = format!("the stream of `{}` is not whole: {cause}", self.nodes[id].address);
        self.close_outlets(id, Closed::Cut(Error::new(Code::StreamCut, message)));
    }

    fn close_outlets(&mut self, id: Id, closed: Closed) {
        let Outlets { logs, own, .. } = self.outlets(id);
        logs.into_iter().take(own.unwrap_or(usize::MAX)).for_each(|at| self.close(at, closed.clone()));
    }

    fn close(&mut self, at: LogAt, closed: Closed) {
        if let Some(log) = self.log_mut(at) {
            log.closed.get_or_insert(closed);
            self.wake_consumers(at);
        }
    }

    /// Gives a consumer its cursor, or back the one that it has.
    pub(super) fn open_cursor(&mut self, id: Id) -> Result<LogAt, Misfit> {
        if let Some(at) = self.resume_cursor(id) {
            return Ok(at);
        }
        let step = self.nodes[id].step.0.clone();
        let find = |producer: &Arc<str>| {
            self.ancestry(id).map(|id| &self.nodes[id]).find_map(|node| {
                let Place::Slot(part, holder) = node.place else { return None };
                let slot = *self.nodes[node.parent].scope(part)?.block.index.get(producer)?;
                Some((LogAt { owner: node.parent, part, slot }, holder))
            })
        };
        let (at, holder) = step.from().and_then(find).ok_or(Misfit("its producer is not in scope"))?;
        let log = self.log_mut(at).ok_or(Misfit("its producer does not stream"))?;
        let buffer = match &step.kind {
            Kind::ForEach(each) => Some(each.buffer).filter(|_| each.overlap != Overlap::DropOldest),
            _ => Some(OP_BUFFER),
        };
        log.cursors.push(Cursor { owner: id, at: log.first, is_op: step.op().is_some(), is_active: true, buffer });
        log.unopened
            .iter_mut()
            .filter(|(slot, left)| *slot == holder && *left != u32::MAX)
            .for_each(|(_, left)| *left -= 1);
        log.unopened.retain(|(_, left)| *left > 0);
        Ok(at)
    }

    fn cursor_of(&self, id: Id) -> Option<LogAt> {
        let node = &self.nodes[id];
        node.items().and_then(|items| items.stream).or_else(|| node.work.as_ref()?.reads)
    }

    pub(super) fn resume_cursor(&mut self, id: Id) -> Option<LogAt> {
        let at = self.cursor_of(id)?;
        self.log_mut(at)?.cursor(id)?.is_active = true;
        Some(at)
    }

    /// The consumer reads no more for now, so it holds nothing back.
    pub(super) fn pause_cursor(&mut self, id: Id) {
        let Some(at) = self.cursor_of(id) else { return };
        self.log_mut(at).and_then(|log| log.cursor(id)).into_iter().for_each(|cursor| cursor.is_active = false);
        self.wake_stalled(at);
    }

    pub(super) fn close_cursor(&mut self, id: Id) {
        let Some((at, log)) = self.cursor_of(id).and_then(|at| Some((at, self.log_mut(at)?))) else { return };
        log.cursors.retain(|cursor| cursor.owner != id);
        log.is_deserted |= log.closed.is_none();
        log.trim();
        self.wake_producer(at);
    }

    /// The step in `holder` has ended, so no consumer inside it will begin.
    pub(super) fn forget_consumer(&mut self, owner: Id, part: Part, holder: usize) {
        let Some(block) = self.nodes[owner].scope(part).map(|scope| scope.block.0.clone()) else { return };
        for at in block.links[holder].streams.iter().map(|slot| LogAt { owner, part, slot: *slot }) {
            let Some(log) = self.log_mut(at) else { continue };
            log.unopened.retain(|(slot, _)| *slot != holder);
            log.trim();
            self.wake_producer(at);
        }
    }

    fn wake_producer(&mut self, at: LogAt) {
        let producer = self.nodes[at.owner].scope(at.part).and_then(|scope| scope.slots[at.slot].state.node());
        producer.into_iter().for_each(|producer| self.wake(producer));
        self.wake_stalled(at);
    }

    pub(super) fn wake_stalled(&mut self, at: LogAt) {
        let stalled = self.log_mut(at).map(|log| std::mem::take(&mut *log.stalled));
        stalled.into_iter().flatten().for_each(|producer| self.wake(producer));
    }

    /// Stops a read whose consumers have all left, and whose value and items nothing else needs.
    pub(super) fn stop_if_unwanted(&mut self, id: Id) -> bool {
        let node = &self.nodes[id];
        let Place::Slot(part, slot) = node.place else { return false };
        let is_unwanted = self.nodes[node.parent].scope(part).is_some_and(|scope| {
            scope.slots[slot]
                .log
                .as_ref()
                .is_some_and(|log| log.is_deserted && log.cursors.is_empty() && log.unopened.is_empty())
                && !scope.block.links[slot].is_read
                && scope.block.yields != Some(slot)
        });
        let stops =
            is_unwanted && node.step.effect == Effect::Read && node.step.update.is_empty() && node.stop.is_none();
        if stops {
            self.record(id, Body::StopRequested { reason: StopReason::Unwanted, by: None, error: None });
        }
        stops
    }

    fn position(&self, cursor: &Cursor) -> u64 {
        cursor.at + self.nodes[cursor.owner].work.as_ref().filter(|_| cursor.is_op).map_or(0, |work| work.op.read)
    }

    /// The consumer's next item, how many wait for it, and how the stream has ended.
    pub(super) fn peek(&self, at: LogAt, consumer: Id) -> (Option<Value>, u64, Option<Closed>) {
        let Some(log) = self.log(at) else { return (None, 0, None) };
        let position =
            log.cursors.iter().find(|cursor| cursor.owner == consumer).map_or(log.end(), |it| self.position(it));
        let next = log.items.get((position - log.first) as usize).map(|(value, _)| value.clone());
        (next, log.end() - position, log.closed.clone())
    }

    pub(super) fn take_item(&mut self, at: LogAt, consumer: Id) -> Option<Value> {
        let value = self.peek(at, consumer).0?;
        let log = self.log_mut(at)?;
        let cursor = log.cursor(consumer)?;
        cursor.at += 1;
        log.taken = log.taken.max(log.cursors.iter().find(|cursor| cursor.owner == consumer)?.at);
        log.trim();
        self.wake_stalled(at);
        Some(value)
    }

    /// Whether the node may make another item. If not, it is woken when it may.
    pub(super) fn claim_room(&mut self, id: Id) -> bool {
        let is_full = |at: &LogAt| {
            let holds_back = |log: &Log, cursor: &Cursor| {
                cursor.is_active && cursor.buffer.is_some_and(|buffer| log.end() - self.position(cursor) >= buffer)
            };
            self.log(*at).is_some_and(|log| log.cursors.iter().any(|cursor| holds_back(log, cursor)))
        };
        let full = self.outlets(id).logs.into_iter().find(is_full);
        let Some(full) = full.filter(|_| !std::mem::take(&mut self.nodes[id].live.is_relieved)) else {
            self.live.stalled.remove(&id);
            return true;
        };
        self.log_mut(full).into_iter().filter(|log| !log.stalled.contains(&id)).for_each(|log| log.stalled.push(id));
        self.live.stalled.insert(id);
        false
    }

    /// When all else stands still, a producer that is held back goes on: if nothing is waited for, since the run would
    /// hang, and if it is a write that only a person could unblock, since the run cannot park in the middle of it.
    pub(super) fn next_relieved(&mut self) -> Option<Id> {
        if self.working() > 0 || self.live.is_pausing {
            return None;
        }
        let is_write = |id: Id| {
            self.nodes[id].step.effect_of_op() == Effect::Once && self.nodes[id].live.activity == Activity::Excused
        };
        let must_go_on = |id: &Id| self.counts.waits == 0 || (self.counts.timers == 0 && is_write(*id));
        let id = self.live.stalled.iter().copied().find(must_go_on)?;
        self.live.stalled.remove(&id);
        self.nodes[id].live.is_relieved = true;
        Some(id)
    }

    pub(super) fn receive_message(&mut self, channel: &Arc<str>, value: Option<&Value>, close: bool) {
        let channel = self.channels.entry(channel.clone()).or_default();
        channel.messages.extend(value.cloned());
        channel.is_closed |= close;
        channel.listeners.clone().into_iter().for_each(|listener| self.wake(listener));
    }
}
