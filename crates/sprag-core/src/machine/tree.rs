//! Grows and prunes the tree of nodes. Only `apply` calls these.

use std::ops::Range;
use std::sync::Arc;

use super::Machine;
use super::meter::{Activity, Meter};
use super::node::{
    Bound, Id, Inside, Lookup, Node, Part, Phase, Place, Purpose, ROOT, Scope, Slot, SlotState, Soft, Stop,
};
use super::state::{Cell, Held};
use super::stream::Log;
use super::work::Role;
use crate::journal::Wait;
use crate::plan::{Block, Step};
use crate::{Address, Effect, Error, Value};

/// How a node ends.
#[derive(Clone, Debug)]
pub(super) enum End {
    Done { value: Value, last: bool },
    Failed(Error),
    Skipped,
    Dropped,
    Cancelled,
}

impl Scope {
    pub fn new(block: &Arc<Block>, bound: Vec<(Bound, Value)>, cells: Vec<Cell>) -> Box<Self> {
        let slot = |links: &crate::plan::Links| Slot {
            state: SlotState::Pending,
            waits: links.waits,
            log: (!links.consumers.is_empty()).then(|| Log::new(&links.consumers)),
        };
        Box::new(Self {
            slots: block.links.iter().map(slot).collect(),
            lanes: block.lanes.iter().map(|_| (0, Held::default())).collect(),
            block: Soft(block.clone()),
            live: 0,
            is_halted: false,
            failure: None,
            is_race: false,
            winner: None,
            ending: None,
            bound,
            cells,
        })
    }

    /// The steps that it is at: its `steps`, or its `finally`.
    pub fn stage(&self) -> Range<usize> {
        if self.ending.is_some() { self.block.main..self.slots.len() } else { 0..self.block.main }
    }
}

impl Machine {
    pub(super) fn plant_root(&mut self) {
        let step = self.given.workflow.root.clone();
        let limits = self.given.creation.limits.or(step.limits);
        self.plant(ROOT, Place::Root, Address::root(), step);
        self.nodes[ROOT].meter = Some(Meter::new(limits, None, self.live.now));
    }

    pub(super) fn plant(&mut self, parent: Id, place: Place, address: Address, step: Arc<Step>) -> Id {
        let above = self.nodes.get(parent);
        let is_finally = matches!(place, Place::Slot(part, at)
            if above.and_then(|above| above.scope(part)).is_some_and(|scope| at >= scope.block.main));
        // A step's limits and timeout cover its own work, and not what deals with its failure.
        let is_covered = !matches!(place, Place::Slot(Part::Handler | Part::Verify, _));
        // A job's `timeout` is that of each of its parts.
        let timeout = step.timeout.filter(|_| !step.is_job());
        let has_meter = timeout.is_some() || !step.limits.is_empty();
        self.counts.nodes_made += 1;
        let node = Node {
            parent,
            place,
            serial: self.counts.nodes_made,
            depth: above.map_or(0, |above| above.depth + 1),
            in_finally_of: above.and_then(|above| if is_finally { Some(above.depth) } else { above.in_finally_of }),
            outer_meter: above
                .and_then(|above| if is_covered && above.meter.is_some() { Some(parent) } else { above.outer_meter }),
            needs: self.seq,
            phase: Phase::Ready,
            stop: self.doomed.remove(&address).map(|is_hard| Stop { is_hard, is_direct: true, error: None }),
            attempt: 1,
            tries: 1,
            inside: Inside::Nothing,
            handler: None,
            verify: None,
            work: Default::default(),
            meter: has_meter.then(|| Meter::new(step.limits, timeout, self.live.now)),
            live: Soft::default(),
            step: Soft(step),
            address: address.clone(),
        };
        let id = self.nodes.insert(node);
        self.live.by_address.insert(address, id);
        self.wake(id);
        id
    }

    /// Frees a node and all below it.
    pub(super) fn free(&mut self, id: Id) {
        self.nodes[id].below().into_iter().for_each(|below| self.free(below));
        self.close_cursor(id);
        self.set_alarm(id, None);
        let node = self.nodes.remove(id);
        self.live.by_address.remove(&node.address);
    }

    pub(super) fn set_phase(&mut self, id: Id, phase: Phase) {
        self.count_phase(id, -1);
        self.live.stalled.remove(&id);
        self.nodes[id].phase = phase;
        self.count_phase(id, 1);
        let activity = match &self.nodes[id].phase {
            Phase::Running => Activity::Working,
            Phase::Waiting(_, Purpose::Again { .. }) => Activity::Excused,
            Phase::Waiting(wait, _) if matches!(**wait, Wait::Timer { .. } | Wait::Message { .. }) => Activity::Idling,
            Phase::Waiting(..) => Activity::Excused,
            _ => Activity::None,
        };
        self.set_activity(id, activity);
        self.wake(id);
    }

    fn count_phase(&mut self, id: Id, change: i64) {
        let node = &self.nodes[id];
        let is_once = node.step.effect_of_op() == Effect::Once;
        match &node.phase {
            Phase::Running if is_once => self.counts.running_once += change,
            Phase::Cut if is_once => self.counts.unresolved += change,
            Phase::Waiting(wait, purpose) => {
                self.counts.waits += change;
                self.counts.brief_waits += change * i64::from(*purpose == Purpose::Again { is_brief: true });
                match &**wait {
                    Wait::Uncertain { .. } => self.counts.unresolved += change,
                    Wait::Timer { .. } => self.counts.timers += change,
                    Wait::Message { channel, .. } => {
                        let listeners = &mut self.channels.entry(channel.clone()).or_default().listeners;
                        listeners.retain(|listener| *listener != id);
                        listeners.extend((change > 0).then_some(id));
                        listeners.first().copied().into_iter().for_each(|first| self.wake(first));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// Begins the steps of the scope's stage that wait for nothing, and those that were halted.
    pub(super) fn run_stage(&mut self, owner: Id, part: Part) {
        let Some(scope) = self.nodes[owner].scope_mut(part) else { return };
        (scope.is_halted, scope.failure) = (false, None);
        let (is_decided, stage) = (scope.winner.is_some(), scope.stage());
        scope.slots[stage].iter_mut().flat_map(|slot| &mut slot.log).for_each(|log| log.reopen());
        for at in scope.stage().filter(|_| !is_decided) {
            let Some(scope) = self.nodes[owner].scope_mut(part) else { return };
            if let SlotState::Halted(id) = scope.slots[at].state {
                scope.slots[at].state = SlotState::Live(id);

                scope.live += 1;
                self.revive(id);
            } else {
                self.begin_slot(owner, part, at);
            }
        }
        self.wake(owner);
    }

    fn begin_slot(&mut self, owner: Id, part: Part, at: usize) {
        let above = &self.nodes[owner];
        let Some(scope) = above.scope(part) else { return };
        if scope.is_halted || scope.slots[at].waits > 0 || !matches!(scope.slots[at].state, SlotState::Pending) {
            return;
        }
        let block = scope.block.0.clone();
        let is_independent = part == Part::Body && at < block.main && block.links[at].waits == 0 && above.attempt == 1;
        let (address, needs) = (above.address.child(&block.steps[at].segment), above.needs);
        let id = self.plant(owner, Place::Slot(part, at), address, block.steps[at].clone());
        if is_independent {
            self.nodes[id].needs = needs;
        }
        if let Some(scope) = self.nodes[owner].scope_mut(part) {
            scope.slots[at].state = SlotState::Live(id);
            scope.live += 1;
        }
        self.release_slots(owner, part, &block.links[at].on_start);
    }

    fn release_slots(&mut self, owner: Id, part: Part, waiting: &[usize]) {
        for &at in waiting {
            self.nodes[owner].scope_mut(part).into_iter().for_each(|scope| scope.slots[at].waits -= 1);
            self.begin_slot(owner, part, at);
        }
    }

    /// Ends a node, and tells the node above it.
    pub(super) fn end(&mut self, id: Id, end: End) {
        self.set_phase(id, Phase::Ended);
        self.set_alarm(id, None);
        self.pause_cursor(id);
        // The cache's answer finds no step, so a retry asks again.
        self.nodes[id].live.lookup = Lookup::NotAsked;
        let node = &self.nodes[id];
        // What may be run again is kept, with the successes inside it.
        let is_kept = match end {
            // The model has been told of it, so a retry of its agent does not run it again.
            End::Failed(_) => !matches!(self.role(id), Role::Chosen | Role::Relayed),
            End::Cancelled if self.role(id) == Role::Relayed => false,
            End::Cancelled => node.stop.as_ref().is_none_or(|stop| !stop.is_direct),
            End::Done { .. } | End::Skipped | End::Dropped => false,
        };
        match (node.parent, node.place.clone()) {
            (_, Place::Root) => {}
            (owner, Place::Slot(part, at)) => self.end_slot(id, (owner, part, at), end, is_kept),
            (owner, Place::Item(index)) => self.end_item(id, (owner, index), end, is_kept),
            (owner, Place::Child(name)) => self.end_child(id, (owner, name), end, is_kept),
        }
    }

    fn end_slot(&mut self, id: Id, (owner, part, at): (Id, Part, usize), end: End, is_kept: bool) {
        self.end_stream(id, &end);
        if !is_kept {
            self.flush_updates(id);
            self.free(id);
        }
        let Some(scope) = self.nodes[owner].scope_mut(part) else { return };
        let halts = match &end {
            End::Failed(error) => {
                scope.failure.get_or_insert_with(|| Box::new(error.clone()));
                !scope.is_race
            }
            End::Done { .. } if scope.is_race && scope.winner.is_none() => {
                scope.winner = Some(at);
                true
            }
            _ => false,
        };
        scope.live -= 1;
        scope.slots[at].state = match end {
            End::Done { value, .. } => SlotState::Done(value),
            End::Skipped => SlotState::Skipped,
            End::Dropped => SlotState::Dropped,
            End::Cancelled if !is_kept => SlotState::Cancelled,
            End::Failed(_) | End::Cancelled => SlotState::Halted(id),
        };
        let (block, is_over) = (scope.block.0.clone(), scope.live == 0);
        if halts {
            self.halt(owner, part, false);
        }
        if !is_kept {
            self.forget_consumer(owner, part, at);
            self.release_updates(owner, part);
            self.release_slots(owner, part, &block.links[at].on_end);
        }
        if is_over {
            self.wake(owner);
        }
    }

    /// Stops the steps of a scope's stage, and lets no other begin.
    pub(super) fn halt(&mut self, owner: Id, part: Part, is_hard: bool) {
        let Some(scope) = self.nodes[owner].scope_mut(part) else { return };
        scope.is_halted = true;
        let live = scope.slots[scope.stage()].iter().filter_map(|slot| slot.state.node());
        live.collect::<Vec<Id>>().into_iter().for_each(|id| self.stop_with_block(id, is_hard));
    }

    pub(super) fn stop_with_block(&mut self, id: Id, is_hard: bool) {
        self.stop(id, Stop { is_hard, is_direct: false, error: None });
    }

    /// Marks a node and all below it. `finally` is spared, and so is `verify` unless the whole run is cancelled.
    pub(super) fn stop(&mut self, id: Id, stop: Stop) {
        let node = &mut self.nodes[id];
        if node.has_ended() {
            return;
        }
        let is_hard = stop.is_hard;
        node.stop = Some(match node.stop.take() {
            None => stop,
            // A cancel beats an error, whichever came first.
            Some(first) => Stop {
                is_hard: first.is_hard || stop.is_hard,
                is_direct: first.is_direct || stop.is_direct,
                error: stop.error.and(first.error),
            },
        });
        for part in [Part::Body, Part::Handler, Part::Verify] {
            let is_spared = |scope: &Scope| scope.ending.is_some() || (part == Part::Verify && !self.is_cancelled);
            if self.nodes[id].scope(part).is_some_and(|scope| !is_spared(scope)) {
                self.halt(id, part, is_hard);
            }
        }
        for below in self.nodes[id].below() {
            if matches!(self.nodes[below].place, Place::Item(_) | Place::Child(_)) {
                self.stop_with_block(below, is_hard);
            }
        }
        self.wake(id);
    }

    /// Takes up a node that ended, for the retry of a block around it.
    pub(super) fn revive(&mut self, id: Id) {
        let node = &mut self.nodes[id];
        let has_begun =
            !matches!(node.inside, Inside::Nothing) || node.work.as_ref().is_some_and(|work| work.args.is_some());
        (node.attempt, node.tries) = (node.attempt + u32::from(has_begun), 1);
        self.try_again(id);
    }

    /// Begins a node's next attempt. It keeps its successes, and runs its failures again.
    pub(super) fn try_again(&mut self, id: Id) {
        self.reset_timeout(id);
        let node = &mut self.nodes[id];
        (node.stop, node.needs) = (None, self.seq);
        if let Some(work) = node.work.as_mut() {
            (work.memo, work.answer, work.absences, work.is_committed) = (None, None, 0, false);
            work.cut.take_if(|_| work.returned.is_none());
        }
        let failed_after_write = node.work.as_mut().and_then(|work| work.failed_after_write.take());
        let phase = match &mut node.inside {
            _ if let Some(error) = failed_after_write => Phase::Failing(error),
            _ if node.work.as_ref().is_some_and(|work| work.returned.is_some()) => Phase::Returned,
            Inside::Nothing => Phase::Ready,
            Inside::Scope(_) | Inside::Items(_) => Phase::Inside,
        };
        let goes_inside = matches!(phase, Phase::Inside);
        self.set_phase(id, phase);
        self.reopen_outlets(id);
        self.revive_children(id);
        if goes_inside {
            self.nodes[id].scope_mut(Part::Body).into_iter().for_each(|scope| scope.ending = None);
            self.run_stage(id, Part::Body);
            self.revive_items(id);
        }
    }

    /// Whether a step is running, or may yet begin.
    pub(super) fn may_still_run(&self, step: &Address) -> bool {
        if let Some(id) = self.live.by_address.get(step) {
            return !self.nodes[*id].has_ended();
        }
        let text = step.as_str();
        let cuts = text.rmatch_indices(['/', '[']).map(|(at, _)| at).chain([0]);
        let Some((cut, above)) =
            cuts.filter_map(|at| Some((at, &self.nodes[*self.live.by_address.get(&text[..at])?]))).next()
        else {
            return false;
        };
        let rest = text[cut..].trim_start_matches('/');
        if let Some(index) = rest.strip_prefix('[').and_then(|rest| rest.split(']').next()?.parse::<u64>().ok()) {
            let is_ahead = |items: &super::node::Items| {
                index >= items.next && items.list.as_ref().is_none_or(|list| index < list.len() as u64)
            };
            return !above.has_ended() && above.items().is_none_or(is_ahead);
        }
        let name = rest.split(['/', '[']).next().unwrap_or(rest);
        let has_run = |scope: &Scope| {
            let mut slots = scope.block.steps.iter().zip(&scope.slots);
            slots.any(|(step, slot)| &*step.segment == name && !matches!(slot.state, SlotState::Pending))
        };
        let is_child = above.work.as_ref().is_some_and(|work| work.children.contains_key(rest));
        !above.has_ended()
            && !is_child
            && ![Part::Body, Part::Handler].into_iter().filter_map(|part| above.scope(part)).any(has_run)
    }
}
