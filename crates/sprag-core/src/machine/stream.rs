//! Streams. Each is a log at its producer's slot, which every consumer reads from the start with a cursor of its own.
//!
//! The log keeps an item until each consumer has passed it or can no longer begin. Only consumers that have begun hold
//! the producer back.

use std::collections::VecDeque;

use std::sync::Arc;

use super::Machine;
use super::cursor::Cursor;
use super::node::{Id, Part, Phase, Place, Scope, Soft};
use super::tree::End;
use super::work::{Recorded, Role};
use crate::journal::{Body, Wait};
use crate::plan::Kind;
use crate::{Code, Error, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LogAt {
    pub owner: Id,
    pub part: Part,
    pub slot: usize,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    /// The position of the first item that is kept. Each has the serial of the node that made it.
    pub first: u64,
    pub items: VecDeque<(Value, u64)>,
    /// The furthest that any consumer has read.
    pub taken: u64,
    /// The slots that hold consumers which may yet begin, and how many.
    pub unopened: Vec<(usize, u32)>,
    pub cursors: Vec<Cursor>,
    pub closed: Option<Closed>,
    /// What closed it has ended for good, so no retry opens it again.
    is_sealed: bool,
    /// A consumer has left before the end.
    pub is_deserted: bool,
    pub stalled: Soft<Vec<Id>>,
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
    pub logs: Vec<LogAt>,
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
        self.closed.take_if(|_| !self.is_sealed);
    }

    pub fn end(&self) -> u64 {
        self.first + self.items.len() as u64
    }

    pub fn cursor(&mut self, owner: Id) -> Option<&mut Cursor> {
        self.cursors.iter_mut().find(|cursor| cursor.owner == owner)
    }

    pub fn trim(&mut self) {
        if self.unopened.is_empty() {
            let needed = self.cursors.iter().map(|cursor| cursor.at).min().unwrap_or(self.end());
            self.items.drain(..(needed - self.first) as usize);
            self.first = needed;
        }
    }
}

impl Machine {
    pub(super) fn log(&self, at: LogAt) -> Option<&Log> {
        self.nodes.get(at.owner)?.scope(at.part)?.slots.get(at.slot)?.log.as_deref()
    }

    pub(super) fn log_mut(&mut self, at: LogAt) -> Option<&mut Log> {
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
                Place::Child(_) if node.work.as_ref().is_some_and(|work| work.role == Role::Voice) => {}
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
            work.recorded.push(value);
            work.op.matched = work.recorded.count;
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
        let made = node.work.as_ref().map_or(0, |work| work.recorded.count);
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
        let made = std::mem::take(&mut work.recorded).count;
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
        work.recorded = Recorded::default();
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
        let stood_in = node.work.as_ref().and_then(|work| work.cut.as_deref());
        match end {
            End::Done { .. } if let Some(error) = stood_in => self.close_outlets(id, Closed::Cut(error.clone()), true),
            End::Done { .. } => self.close(at, Closed::Whole, true),
            End::Dropped => self.close_outlets(id, Closed::Dropped, true),
            End::Skipped if self.log(at).is_some() => self.close(at, Closed::Cut(cut("was skipped")), true),
            End::Cancelled if node.stop.as_ref().is_some_and(|stop| stop.is_direct) => {
                self.close_outlets(id, Closed::Cut(cut("was cancelled")), true);
            }
            // Its consumers are cancelled with its block, apart from those in a `finally`.
            End::Failed(_) | End::Cancelled if self.log(at).is_some() => {
                self.close(at, Closed::Cut(cut("did not complete")), false);
            }
            End::Skipped | End::Failed(_) | End::Cancelled => {}
        }
    }

    /// The block's `finally` begins, so its producers that have not begun give nothing.
    pub(super) fn cut_unstarted(&mut self, id: Id, part: Part) {
        let address = self.nodes[id].address.clone();
        let Some(Scope { block, slots, .. }) = self.nodes[id].scope_mut(part) else { return };
        for (step, slot) in block.steps[..block.main].iter().zip(slots) {
            if let Some(log) = slot.log.as_mut().filter(|log| log.closed.is_none()) {
                let message = format!("the stream of `{}` is not whole: it never began", address.child(&step.segment));
                log.closed = Some(Closed::Cut(Error::new(Code::StreamCut, message)));
            }
        }
    }

    /// `on_error`, `verify` or a person gives the step a value, and its stream stays cut.
    pub(super) fn cut_stream(&mut self, id: Id, cause: &Error) {
        let message = format!("the stream of `{}` is not whole: {cause}", self.nodes[id].address);
        let error = Error::new(Code::StreamCut, message);
        self.nodes[id].work().cut = Some(Box::new(error.clone()));
        self.close_outlets(id, Closed::Cut(error), false);
    }

    fn close_outlets(&mut self, id: Id, closed: Closed, for_good: bool) {
        let Outlets { logs, own, .. } = self.outlets(id);
        logs.into_iter().take(own.unwrap_or(usize::MAX)).for_each(|at| self.close(at, closed.clone(), for_good));
    }

    /// A failure that `on_error` could not mend has cut the logs around the node too. Its next attempt goes on in them.
    pub(super) fn reopen_outlets(&mut self, id: Id) {
        let Outlets { logs, own, .. } = self.outlets(id);
        for at in logs.into_iter().take(own.unwrap_or(usize::MAX)) {
            self.log_mut(at).into_iter().for_each(Log::reopen);
        }
    }

    fn close(&mut self, at: LogAt, closed: Closed, for_good: bool) {
        if let Some(log) = self.log_mut(at) {
            log.closed.get_or_insert(closed);
            log.is_sealed |= for_good;
            self.wake_consumers(at);
        }
    }

    pub(super) fn receive_message(&mut self, channel: &Arc<str>, value: Option<&Value>, close: bool) {
        let channel = self.channels.entry(channel.clone()).or_default();
        channel.messages.extend(value.cloned());
        channel.is_closed |= close;
        channel.listeners.clone().into_iter().for_each(|listener| self.wake(listener));
    }
}
