//! Workflow state. Each step sees exactly the updates of the steps above it, however they overlap in time.
//!
//! An update travels outward from its step to the block that owns the key. It is held wherever an earlier step that
//! touches the key, or an earlier item, has not ended. A step sees the key's cell, and on top of it what is held at
//! or before its own place on the way there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::node::{Id, Part, Place, ROOT, Scope};
use super::{Machine, Misfit};
use crate::plan::{Block, Merge};
use crate::{Map, Value};

#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub key: Arc<str>,
    pub value: Value,
    /// Otherwise it is an item's copy of an outer key, and updates pass through it.
    pub is_owner: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Delta {
    key: Arc<str>,
    merge: Merge,
    value: Value,
}

/// Updates of one key by the slot or item that made them.
#[derive(Debug, Default)]
pub(super) struct Held(BTreeMap<u64, Vec<Delta>>);

impl Held {
    fn push(&mut self, at: u64, delta: Delta) {
        let deltas = self.0.entry(at).or_default();
        match deltas.last_mut() {
            // These give the same result when they are joined, so a long stream holds one update and not millions.
            Some(last) if delta.merge == Merge::Replace => *last = delta,
            Some(Delta { merge: Merge::Add, value: Value::Integer(sum), .. })
                if let Value::Integer(more) = delta.value =>
            {
                *sum += more
            }
            _ => deltas.push(delta),
        }
    }

    fn take_up_to(&mut self, last: u64) -> Vec<Delta> {
        let mut taken = Vec::new();
        while let Some(first) = self.0.first_entry().filter(|first| *first.key() <= last) {
            taken.append(&mut first.remove());
        }
        taken
    }
}

pub(super) fn merge(value: &mut Value, how: Merge, delta: Value) {
    match (how, &mut *value, &delta) {
        (Merge::Add, Value::Integer(sum), Value::Integer(more)) => *sum += more,
        (Merge::Add, sum, more) if let (Some(one), Some(other)) = (sum.as_f64(), more.as_f64()) => {
            *sum = Value::Float(one + other)
        }
        (Merge::Append, Value::List(list), _) => Arc::make_mut(list).push(delta),
        (Merge::Extend, Value::List(list), Value::List(more)) => Arc::make_mut(list).extend(more.iter().cloned()),
        (Merge::Update, Value::Object(map), Value::Object(more)) => {
            let map = Arc::make_mut(map);
            more.iter().for_each(|(key, field)| drop(map.insert(key.clone(), field.clone())));
        }
        // The types of the others were checked when the update was decided.
        _ => *value = delta,
    }
}

/// The cells of a block, from the initial values that its start recorded.
pub(super) fn cells(block: &Block, initial: &Map) -> Result<Vec<Cell>, Misfit> {
    let cell = |key: &Arc<str>| Some(Cell { key: key.clone(), value: initial.get(key)?.clone(), is_owner: true });
    block.state.iter().map(|key| cell(&key.name)).collect::<Option<_>>().ok_or(Misfit("it lacks a key of `state`"))
}

/// A key's value as seen through these scopes, from the inside out, each at a slot.
pub(super) fn view<'a>(scopes: impl Iterator<Item = (&'a Scope, usize)>, key: &str) -> Option<Value> {
    let mut layers: Vec<Vec<&Delta>> = Vec::new();
    for (scope, at) in scopes {
        if let Some((_, held)) = scope.lane(key).map(|lane| &scope.lanes[lane]).filter(|(_, held)| !held.0.is_empty()) {
            layers.push(held.0.range(..=at as u64).flat_map(|(_, deltas)| deltas).collect());
        }
        if let Some(cell) = scope.cells.iter().find(|cell| &*cell.key == key) {
            let mut value = cell.value.clone();
            layers.into_iter().rev().flatten().for_each(|delta| merge(&mut value, delta.merge, delta.value.clone()));
            return Some(value);
        }
    }
    None
}

impl Scope {
    fn lane(&self, key: &str) -> Option<usize> {
        self.block.lanes.iter().position(|(known, _)| &**known == key)
    }

    /// The first slot of a lane that has not ended. Updates from later slots are held.
    fn front(&mut self, lane: usize) -> u64 {
        let (touchers, passed) = (&self.block.lanes[lane].1, &mut self.lanes[lane].0);
        while touchers.get(*passed).is_some_and(|at| self.slots[*at].state.is_settled()) {
            *passed += 1;
        }
        touchers.get(*passed).map_or(u64::MAX, |at| *at as u64)
    }

    /// Applies an update that has passed the lanes, and gives it back unless this scope owns its key.
    fn absorb(&mut self, delta: Delta) -> Option<Delta> {
        let Some(cell) = self.cells.iter_mut().find(|cell| cell.key == delta.key) else { return Some(delta) };
        merge(&mut cell.value, delta.merge, delta.value.clone());
        (!cell.is_owner).then_some(delta)
    }
}

impl Machine {
    pub(super) fn send_updates(&mut self, id: Id, updates: &Map) {
        for (key, value) in updates.iter() {
            let update = self.nodes[id].step.update.iter().find(|update| update.key == *key);
            if let Some(merge) = update.map(|update| update.merge) {
                self.send(id, Delta { key: key.clone(), merge, value: value.clone() });
            }
        }
    }

    /// Passes an update outward from the node `from`, as far as it may go now.
    fn send(&mut self, mut from: Id, mut delta: Delta) {
        loop {
            let (owner, place) = (self.nodes[from].parent, self.nodes[from].place.clone());
            match place {
                Place::Slot(part, at) => {
                    let Some(scope) = self.nodes[owner].scope_mut(part) else { return };
                    if let Some(lane) = scope.lane(&delta.key).filter(|lane| scope.front(*lane) < at as u64) {
                        return scope.lanes[lane].1.push(at as u64, delta);
                    }
                    let Some(passed) = scope.absorb(delta) else { return };
                    delta = passed;
                }
                Place::Item(index) => {
                    let Some(items) = self.nodes[owner].items_mut() else { return };
                    let is_early = items.front() < index;
                    if let Some((_, held)) = items.held.iter_mut().find(|(key, _)| is_early && *key == delta.key) {
                        return held.push(index, delta);
                    }
                }
                Place::Root | Place::Child(_) => return,
            }
            from = owner;
        }
    }

    /// Lets go of the updates that waited for a step of this scope which has now ended.
    pub(super) fn release_updates(&mut self, owner: Id, part: Part) {
        self.release_lanes(owner, part, false);
    }

    fn release_lanes(&mut self, owner: Id, part: Part, all: bool) {
        let Some(scope) = self.nodes[owner].scope_mut(part) else { return };
        let mut passed = Vec::new();
        for lane in 0..scope.lanes.len() {
            let front = if all { u64::MAX } else { scope.front(lane) };
            for delta in scope.lanes[lane].1.take_up_to(front) {
                passed.extend(scope.absorb(delta));
            }
        }
        passed.into_iter().for_each(|delta| self.send(owner, delta));
    }

    /// Lets go of the updates of the items up to `last`.
    pub(super) fn release_items(&mut self, owner: Id, last: u64) {
        let Some(items) = self.nodes[owner].items_mut() else { return };
        let passed: Vec<Delta> = items.held.iter_mut().flat_map(|(_, held)| held.take_up_to(last)).collect();
        passed.into_iter().for_each(|delta| self.send(owner, delta));
    }

    /// Lets go of every update inside a node, since the steps that they wait for will not run. An update is for good,
    /// whatever becomes of the block around it.
    pub(super) fn flush_updates(&mut self, id: Id) {
        if self.nodes[id].is_leaf() {
            return;
        }
        self.nodes[id].below().into_iter().for_each(|below| self.flush_updates(below));
        self.release_items(id, u64::MAX);
        [Part::Body, Part::Verify, Part::Handler].into_iter().for_each(|part| self.release_lanes(id, part, true));
    }

    /// The keys of the run's state that go on to the next run of its thread.
    pub(super) fn kept_state(&self) -> Map {
        let Some(scope) = self.nodes[ROOT].scope(Part::Body).filter(|_| self.given.creation.thread.is_some()) else {
            return Map::new();
        };
        let value = |key: &Arc<str>| Some((key.clone(), view([(scope, usize::MAX)].into_iter(), key)?));
        self.given.workflow.kept_state().filter_map(value).collect()
    }
}
