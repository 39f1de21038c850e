//! Folds a journal into the tree of its steps. Of a long list it keeps a few items, and only the state of the others.

use std::collections::BTreeMap;

use sprag_core::journal::{Body, Course, Event, Particulars, StepStatus, Wait};
use sprag_core::{Address, Totals};

/// A list of up to this many items is shown whole. Of a longer one, this many that did not complete are shown.
pub const FEW: usize = 10;

#[derive(Default)]
pub struct Node {
    /// The number of its first event, or of the first inside it.
    pub seq: u64,
    /// It has no status if this part of an address is no step, such as the `turn` of `turn[0]`.
    pub course: Course,
    pub particulars: Particulars,
    pub wait: Option<Wait>,
    /// Its own and that of all inside it.
    pub usage: Totals,
    pub steps: BTreeMap<Box<str>, Node>,
    pub items: BTreeMap<u64, Node>,
    /// The items that were let go.
    pub folded: BTreeMap<u64, StepStatus>,
    /// The highest item that has ended and is kept only for being that.
    last: Option<u64>,
    kept_faults: usize,
}

enum Part<'a> {
    Step(&'a str),
    Item(u64),
}

/// The first part of the rest of an address, and what follows it.
fn split(path: &str) -> Option<(Part<'_>, &str)> {
    let item = path.strip_prefix('[').and_then(|tail| tail.split_once(']'));
    if let Some((index, rest)) = item.and_then(|(index, rest)| Some((index.parse().ok()?, rest))) {
        return Some((Part::Item(index), rest));
    }
    let path = path.strip_prefix('/').unwrap_or(path);
    let end = path.char_indices().skip(1).find(|(_, c)| matches!(c, '/' | '[')).map_or(path.len(), |(at, _)| at);
    (end > 0).then(|| (Part::Step(&path[..end]), &path[end..]))
}

impl Node {
    /// Takes in an event of the step at `path` below this one. With `folds`, long lists stay small.
    pub fn add(&mut self, path: &str, event: &Event, folds: bool) {
        if self.seq == 0 {
            self.seq = event.seq;
        }
        if let Body::ModelUsed { usage } = &event.body {
            self.usage.add_usage(usage);
        }
        match split(path) {
            None => {
                self.course.apply(event, !self.steps.is_empty());
                self.particulars.apply(event);
            }
            Some((Part::Step(name), rest)) => self.steps.entry(name.into()).or_default().add(rest, event, folds),
            Some((Part::Item(index), rest)) => {
                self.folded.remove(&index);
                let item = self.items.entry(index).or_default();
                item.add(rest, event, folds);
                if folds && rest.is_empty() && item.course.ended.is_some() && index >= FEW as u64 {
                    self.fold(index);
                }
            }
        }
    }

    fn fold(&mut self, index: u64) {
        if self.items[&index].course.status != Some(StepStatus::Completed) && self.kept_faults < FEW {
            self.kept_faults += 1;
            return;
        }
        let spare = self.last.filter(|last| *last != index).map(|last| last.min(index));
        self.last = self.last.max(Some(index));
        if let Some((index, item)) = spare.and_then(|index| self.items.remove_entry(&index)) {
            self.folded.extend(item.course.status.map(|state| (index, state)));
        }
    }

    /// Marks the step at `path` as one that the report lists as pending.
    pub fn hold(&mut self, path: &str, wait: &Wait) {
        let inner = match split(path) {
            None => {
                self.course.status = Some(StepStatus::of_wait(wait));
                self.wait = Some(wait.clone());
                return;
            }
            Some((Part::Step(name), rest)) => self.steps.get_mut(name).map(|node| (node, rest)),
            Some((Part::Item(index), rest)) => self.items.get_mut(&index).map(|node| (node, rest)),
        };
        inner.into_iter().for_each(|(node, rest)| node.hold(rest, wait));
    }

    /// Nothing runs in a run that no process drives: a step waits if one inside it does, and is otherwise unfinished.
    pub fn stand_still(&mut self, is_durable: bool) -> bool {
        let inside = self.steps.values_mut().chain(self.items.values_mut());
        let waits =
            inside.map(|node| node.stand_still(is_durable)).filter(|waits| *waits).count() > 0 || self.wait.is_some();
        if self.course.status == Some(StepStatus::Running) {
            self.course.status =
                Some(if waits { StepStatus::Waiting } else { self.course.open_status(false, is_durable) });
        }
        waits
    }
}

/// The rest of `step`'s address, if it lies within `top`.
pub fn below<'a>(step: &'a Address, top: &Address) -> Option<&'a str> {
    step.is_within(top).then(|| &step.as_str()[top.as_str().len()..])
}
