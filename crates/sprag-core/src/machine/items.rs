//! `for_each` and `loop`: begins items, and gathers their results in item order.

use super::apply::Applied;
use super::env::Env;
use super::node::{Bound, Id, Inside, Items, Part, Phase, Place, Scope};
use super::state::{Cell, Held, cells};
use super::stream::Closed;
use super::tree::End;
use super::{Host, Machine, Misfit};
use crate::journal::{Body, Ending, Opening, StopReason};
use crate::plan::{Collect, ForEach, Kind, Overlap};
use crate::template::Names;
use crate::{Address, Code, Error, Map, Value};

/// How many items one look at a node begins, so that a wide `for_each` leaves time for everything else.
const AT_ONCE: usize = 256;

impl Items {
    /// The first item that has not ended for good.
    pub fn front(&self) -> u64 {
        self.open.first_key_value().map_or(self.next, |(index, _)| *index)
    }

    fn is_halted(&self) -> bool {
        self.failure.is_some() || self.last.is_some()
    }
}

/// What deciding on these steps needs.
impl Machine {
    pub(super) fn tend_items(&mut self, id: Id, host: &dyn Host) {
        let step = self.nodes[id].step.0.clone();
        while let Some(value) = self.nodes[id].items().and_then(|items| items.outgoing.front().cloned()) {
            self.record_item(id, value);
        }
        let is_over = match &step.kind {
            _ if self.nodes[id].stop.is_some() => true,
            Kind::ForEach(each) => self.begin_items(id, each),
            _ => self.begin_pass(id),
        };
        let Some(node) = self.nodes.get(id).filter(|node| is_over && matches!(node.phase, Phase::Inside)) else {
            return;
        };
        match node.items() {
            Some(_) if node.has_live_parts() => {}
            Some(_) if node.stop.is_some() => self.end_stopped(id),
            Some(items) => self.end_as(id, Part::Body, self.gathered(id, items), host),
            None => {}
        }
    }

    /// Returns whether no further pass will begin.
    fn begin_pass(&mut self, id: Id) -> bool {
        let Some(items) = self.nodes[id].items() else { return true };
        let is_over =
            items.is_halted() || items.has_dropped || items.cancelled_item.is_some() || items.next >= items.bound;
        if !is_over && items.open.is_empty() && !self.live.is_pausing {
            self.begin_item(id, None);
        }
        is_over
    }

    /// Returns whether no further item will begin.
    fn begin_items(&mut self, id: Id, each: &ForEach) -> bool {
        for _ in 0..AT_ONCE {
            let node = &self.nodes[id];
            let Some(items) = node.items().filter(|items| !items.is_halted() && node.stop.is_none()) else {
                return true;
            };
            let (next, waiting, closed) = match (&items.list, items.stream) {
                (Some(list), _) => (list.get(items.next as usize).cloned(), 0, Some(Closed::Whole)),
                (None, Some(at)) => self.peek(at, id),
                (None, None) => return true,
            };
            let is_full = items.live >= items.bound;
            match (next, closed) {
                (_, Some(Closed::Cut(error))) => {
                    self.fail(id, error);
                    return false;
                }
                (None, closed) => return closed.is_some(),
                _ if self.live.is_pausing => return false,
                _ if is_full && each.overlap == Overlap::DropOldest && waiting > each.buffer => {
                    self.record_at(node.address.item(items.next), Body::ItemDropped);
                }
                _ if is_full && each.overlap == Overlap::Replace => {
                    self.replace_oldest(id, waiting);
                    return false;
                }
                _ if is_full || (items.streams && !self.claim_room(id)) => return false,
                (Some(item), _) => {
                    if !self.begin_item(id, Some((&item, each))) {
                        return false;
                    }
                }
            }
        }
        self.wake(id);
        false
    }

    /// Each waiting item cancels one running item, and takes its slot once that has settled.
    fn replace_oldest(&mut self, id: Id, waiting: u64) {
        let running: Vec<Id> = self.nodes[id]
            .items()
            .into_iter()
            .flat_map(|items| items.open.values().copied().take(waiting as usize))
            .collect();
        for item in running {
            if !self.is_cancelled_node(item) {
                self.record(item, Body::StopRequested { reason: StopReason::Replaced, by: None, error: None });
            }
        }
    }

    /// Returns whether it began.
    fn begin_item(&mut self, id: Id, item: Option<(&Value, &ForEach)>) -> bool {
        let node = &self.nodes[id];
        let (Some(items), Some(Kind::Do(block))) = (node.items(), node.step.kind.item().map(|item| &item.kind)) else {
            return false;
        };
        let state = if items.carried.is_some() || block.state.is_empty() {
            Ok(Map::new())
        } else {
            let index = Value::from(items.next);
            let mut names = vec![("index", &index)];
            if let Some((item, each)) = item {
                names.extend(each.name.iter().map(|name| &**name).chain(["item"]).map(|name| (name, item)));
            }
            Env::at(self, id).with(&names).initial_state(block)
        };
        let (address, is_begun) = (node.address.item(items.next), state.is_ok());
        match state {
            Ok(state) => self.record_at(address, Body::ItemStarted { state }),
            Err(error) => self.fail_for_good(id, error.at(&address)),
        }
        is_begun
    }

    fn gathered(&self, id: Id, items: &Items) -> Ending {
        let node = &self.nodes[id];
        let failed = |error| Ending::Failed { error };
        let is_stream_dropped =
            items.last.is_none() && items.stream.is_some_and(|at| matches!(self.peek(at, id).2, Some(Closed::Dropped)));
        let latest = items.values.last().cloned().unwrap_or(Value::Null);
        match (&node.step.kind, &items.failure, items.cancelled_item) {
            (_, Some(error), _) => failed(Error::clone(error)),
            _ if items.has_dropped || is_stream_dropped => Ending::Dropped,
            (_, _, Some(index)) => {
                let message = format!("`{}` was cancelled, so the step has no whole value", node.address.item(index));
                failed(
                    Error::new(Code::ItemCancelled, message)
                        .hint("in a `for_each`, `collect: outcomes` shows such items"),
                )
            }
            (Kind::ForEach(each), ..) if each.collect == Collect::None => {
                Ending::Completed { value: items.count.into(), last: false }
            }
            (Kind::ForEach(_), ..) => Ending::Completed { value: items.values.clone().into(), last: false },
            _ if items.last.is_some() => Ending::Completed { value: latest, last: false },
            _ => {
                let message = format!("`until` was still false after {} passes", items.bound);
                failed(
                    Error::new(Code::LoopLimit, message)
                        .hint("raise `max`, or handle it with `on_error`")
                        .value(latest),
                )
            }
        }
    }
}

/// What events do to them.
impl Machine {
    pub(super) fn start_items(&mut self, id: Id, opening: &Opening) -> Applied {
        let step = self.nodes[id].step.0.clone();
        let mut items = Items { bound: opening.bound, ..Items::default() };
        if let Kind::ForEach(each) = &step.kind {
            match (step.from(), &opening.args) {
                (Some(_), _) => items.stream = Some(self.open_cursor(id)?),
                (None, Value::List(list)) => items.list = Some(list.clone()),
                (None, _) => return Err(Misfit("it has no list")),
            }
            let passes_inner_items = matches!(&each.item.kind, Kind::Do(block) if block.yields.is_some());
            items.streams = !passes_inner_items && self.outlets(id).is_read();
            items.held = each.state_updated.iter().map(|key| (key.clone(), Held::default())).collect();
        }
        self.nodes[id].inside = Inside::Items(Box::new(items));
        self.set_phase(id, Phase::Inside);
        Ok(())
    }

    pub(super) fn start_item(&mut self, address: &Address, state: &Map) -> Applied {
        let (owner, index) = self.owner_of_item(address)?;
        let step = self.nodes[owner].step.0.clone();
        let Some((item, Kind::Do(block))) = step.kind.item().map(|item| (item, &item.kind)) else {
            return Err(Misfit("no items"));
        };
        let mut bound = vec![(Bound::Fixed("index"), index.into())];
        let carried = self.nodes[owner].items_mut().and_then(|items| items.carried.take());
        let mut own = carried.map_or_else(|| cells(block, state), Ok)?;
        let mut is_independent = false;
        if let Kind::ForEach(each) = &step.kind {
            let value = self.take_next(owner)?;
            bound.extend(each.name.iter().map(|name| (Bound::Named(name.clone()), value.clone())));
            bound.push((Bound::Fixed("item"), value));
            let (overlaps, is_list) =
                self.nodes[owner].items().map_or((false, false), |it| (it.bound > 1, it.list.is_some()));
            is_independent = overlaps && is_list && each.state_read.is_empty();
            // Other items may update state while this one runs, so it gets a copy.
            let env = Env::at(self, owner);
            let copy =
                |key: &std::sync::Arc<str>| Some(Cell { key: key.clone(), value: env.state(key)?, is_owner: false });
            own.extend(each.state_read.iter().filter(|_| overlaps || !is_list).filter_map(copy));
        }
        let id = self.plant(owner, Place::Item(index), address.clone(), item.clone());
        self.count_event(id);
        if is_independent {
            self.nodes[id].needs = self.nodes[owner].needs;
        }
        if let Some(items) = self.nodes[owner].items_mut() {
            (items.next, items.live) = (index + 1, items.live + 1);
            items.open.insert(index, id);
        }
        self.nodes[id].inside = Inside::Scope(Scope::new(block, bound, own));
        self.set_phase(id, Phase::Inside);
        self.run_stage(id, Part::Body);
        if let Some(stop) = &self.nodes[id].stop {
            self.halt(id, Part::Body, stop.is_hard);
        }
        Ok(())
    }

    fn take_next(&mut self, owner: Id) -> Result<Value, Misfit> {
        let next = match self.nodes[owner].items().map(|items| (&items.list, items.stream, items.next)) {
            Some((Some(list), _, index)) => list.get(index as usize).cloned(),
            Some((None, Some(at), _)) => self.take_item(at, owner),
            _ => None,
        };
        next.ok_or(Misfit("there is no such item"))
    }

    pub(super) fn drop_item(&mut self, address: &Address) -> Applied {
        let (owner, index) = self.owner_of_item(address)?;
        self.take_next(owner)?;
        self.nodes[owner].items_mut().into_iter().for_each(|items| items.next += 1);
        self.gather(owner, index, outcome("dropped", None, None).filter(|_| self.collect(owner) == Collect::Outcomes));
        Ok(())
    }

    fn collect(&self, owner: Id) -> Collect {
        if let Kind::ForEach(each) = &self.nodes[owner].step.kind { each.collect } else { Collect::Values }
    }

    pub(super) fn end_item(&mut self, id: Id, (owner, index): (Id, u64), end: End, is_kept: bool) {
        let (collect, is_stopping) = (self.collect(owner), self.nodes[owner].stop.is_some());
        let is_loop = matches!(self.nodes[owner].step.kind, Kind::Loop { .. });
        let Some(items) = self.nodes[owner].items_mut() else { return };
        items.live -= 1;
        let is_unwanted = items.last.is_some_and(|last| index > last);
        let is_outcome = collect == Collect::Outcomes && matches!(end, End::Failed(_)) && !is_stopping;
        if is_kept && !is_unwanted && !is_outcome {
            if let End::Failed(error) = end {
                items.failure.get_or_insert(Box::new(error));
                self.stop_items(owner, 0);
            }
            return self.wake(owner);
        }
        let is_last = matches!(end, End::Done { last: true, .. }) && !is_unwanted;
        let result = match (end, collect) {
            _ if is_unwanted => None,
            (End::Done { value, .. }, Collect::Outcomes) => outcome("completed", Some(value), None),
            (End::Failed(error), Collect::Outcomes) => outcome("failed", None, Some(&error)),
            (End::Dropped, Collect::Outcomes) => outcome("dropped", None, None),
            (_, Collect::Outcomes) => outcome("cancelled", None, None),
            (End::Done { value, .. }, _) => Some(value),
            (End::Dropped, _) => {
                items.has_dropped = true;
                None
            }
            (_, Collect::Values) => {
                items.cancelled_item = Some(items.cancelled_item.map_or(index, |first| first.min(index)));
                None
            }
            (_, Collect::None) => None,
        };
        self.flush_updates(id);
        let cells =
            self.nodes[id].scope_mut(Part::Body).filter(|_| is_loop).map(|scope| std::mem::take(&mut scope.cells));
        self.free(id);
        if let Some(items) = self.nodes[owner].items_mut() {
            items.open.remove(&index);
            items.carried = cells;
            if is_loop {
                items.values.clear();
            }
        }
        if is_last {
            self.end_after(owner, index);
        }
        self.gather(owner, index, result);
    }

    /// `until` held after this item, so whatever came of later ones does not count.
    fn end_after(&mut self, owner: Id, last: u64) {
        let Some(items) = self.nodes[owner].items_mut() else { return };
        items.last = Some(last);
        items.early.split_off(&(last + 1));
        items.cancelled_item = items.cancelled_item.filter(|index| *index < last);
        self.stop_items(owner, last + 1);
        self.pause_cursor(owner);
    }

    fn stop_items(&mut self, owner: Id, first: u64) {
        let open = self.nodes[owner].items().into_iter().flat_map(|items| items.open.range(first..).map(|(_, id)| *id));
        open.collect::<Vec<Id>>().into_iter().for_each(|item| self.stop_with_block(item, false));
    }

    /// Takes in the result of an item that has ended for good, and then all results that no earlier item holds up.
    fn gather(&mut self, owner: Id, index: u64, result: Option<Value>) {
        let keeps_values = self.collect(owner) != Collect::None;
        let may_end_early = self.nodes[owner]
            .step
            .kind
            .item()
            .is_some_and(|item| matches!(&item.kind, Kind::Do(block) if block.test.is_some()));
        let Some(items) = self.nodes[owner].items_mut() else { return };
        match result {
            // A count needs no order, so nothing piles up behind a slow item.
            Some(_) if !keeps_values && !items.streams && !may_end_early => items.count += 1,
            Some(value) => {
                drop(items.early.insert(index, if keeps_values || items.streams { value } else { Value::Null }))
            }
            None => {}
        }
        let front = items.front();
        while let Some(first) = items.early.first_entry().filter(|first| *first.key() < front) {
            let value = first.remove();
            items.count += 1;
            items.outgoing.extend(items.streams.then(|| value.clone()));
            items.values.extend(keeps_values.then_some(value));
        }
        self.release_items(owner, front);
        self.wake(owner);
    }

    pub(super) fn revive_items(&mut self, owner: Id) {
        let Some(items) = self.nodes[owner].items_mut() else { return };
        let wanted: Vec<Id> = items.open.range(..=items.last.unwrap_or(u64::MAX)).map(|(_, id)| *id).collect();
        (items.failure, items.live) = (None, wanted.len() as u64);
        if items.last.is_none() {
            self.resume_cursor(owner);
        }
        wanted.into_iter().for_each(|item| self.revive(item));
    }
}

fn outcome(status: &str, value: Option<Value>, error: Option<&Error>) -> Option<Value> {
    Some(Value::object([
        ("status", status.into()),
        ("value", value.into()),
        ("error", error.map(Error::to_value).into()),
    ]))
}
