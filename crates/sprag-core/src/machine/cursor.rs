//! The consumers of streams: how far each has read, and how they hold their producers back.

use std::sync::Arc;

use super::meter::Activity;
use super::node::{Channel, Id, Part, Place};
use super::stream::{Closed, Log, LogAt};
use super::{Machine, Misfit};
use crate::journal::{Body, StopReason};
use crate::plan::{Block, Kind, Overlap, Step};
use crate::{Effect, Value};

/// How many items may wait for an op that reads a stream.
const OP_BUFFER: u64 = 64;

#[derive(Debug)]
pub(super) struct Cursor {
    pub owner: Id,
    /// For an op, the position of its checkpoint, since it reads on from there when it starts again.
    pub at: u64,
    pub is_op: bool,
    pub is_active: bool,
    /// How many waiting items hold the producer back. `None` if the consumer drops items instead.
    pub buffer: Option<u64>,
}

impl Machine {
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

    /// Stops a read whose consumers have all left, and whose value, items and updates nothing else needs.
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
            is_unwanted && node.step.effect == Effect::Read && !updates_outer_state(&node.step) && node.stop.is_none();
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
        // A `receive` that is held back has its message, so neither it nor those behind it wait for anyone outside.
        let is_held = |channel: &&Channel| channel.listeners.iter().any(|id| self.live.stalled.contains(id));
        let held_receivers: usize = self.channels.values().filter(is_held).map(|channel| channel.listeners.len()).sum();
        let waits = self.counts.waits - held_receivers as i64;
        let must_go_on = |id: &Id| waits == 0 || (self.counts.timers == 0 && is_write(*id));
        let id = self.live.stalled.iter().copied().find(must_go_on)?;
        self.live.stalled.remove(&id);
        self.nodes[id].live.is_relieved = true;
        Some(id)
    }
}

fn updates_outer_state(step: &Step) -> bool {
    let reaches_out =
        |block: &Arc<Block>| block.lanes.iter().any(|(key, _)| block.state.iter().all(|own| own.name != *key));
    !step.update.is_empty()
        || step.kind.blocks().iter().chain(step.on_error.iter().map(|it| &it.block)).any(reaches_out)
}
