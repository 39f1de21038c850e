//! Works out which steps of a block wait for which, so that values and writes are as if they ran top to bottom.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::scope::Uses;
use crate::plan::{Kind, Links, Step};

/// How many steps `held_up_by` looks at, which keeps checking linear.
const SEARCHED: usize = 200;

/// The order of one block, built a step at a time. A step gets only the waits that the others do not imply, so a long
/// block stays cheap.
#[derive(Default)]
pub(super) struct Order {
    pub links: Vec<Links>,
    /// The steps that no step which keeps its place has waited for yet.
    open: BTreeSet<usize>,
    /// The steps that keep their place and that a read further down must wait for.
    keepers: BTreeSet<usize>,
    /// For each step, the producers that it consumes, and theirs.
    upstream: Vec<Steps>,
    /// For each step, those that end before it does.
    outlasts: Vec<Vec<usize>>,
    /// For each key of state, the steps whose updates no step that reads it has waited for yet.
    updaters: BTreeMap<Arc<str>, Vec<usize>>,
    touchers: BTreeMap<Arc<str>, Vec<usize>>,
    /// Steps before this one have ended, or never will, by the time that the next starts.
    first: usize,
}

/// Some steps of a block, as bits, which keeps a pipeline of thousands of stages small.
#[derive(Default)]
pub(super) struct Steps(Vec<u64>);

/// A consumer waits for the step `by`, which ends only after the stream of `producer` has.
pub(super) struct HeldUp {
    pub by: usize,
    pub producer: usize,
}

impl Steps {
    pub fn contains(&self, step: usize) -> bool {
        self.0.get(step / 64).is_some_and(|bits| bits >> (step % 64) & 1 == 1)
    }

    /// Adds a step and some of those above it.
    fn add(&mut self, step: usize, above: &Self) {
        self.0.resize(self.0.len().max(step / 64 + 1), 0);
        self.0[step / 64] |= 1 << (step % 64);
        self.0.iter_mut().zip(&above.0).for_each(|(ours, theirs)| *ours |= theirs);
    }
}

impl Order {
    /// Adds the next step. `after` is its list of steps to wait for, in place of keeping its place.
    pub fn add(&mut self, step: &Step, uses: &Uses, after: Option<Vec<usize>>) -> Option<HeldUp> {
        let index = self.links.len();
        let upstream = self.upstream_of(uses);
        let is_free = after.is_some() || matches!(step.kind, Kind::Cancel(_));
        let by_place = match (is_free, step.keeps_place) {
            (true, _) => BTreeSet::new(),
            (false, true) => self.open.clone(),
            (false, false) => self.keepers.clone(),
        };
        let by_state = uses.state_read.iter().filter_map(|key| self.updaters.get(key)).flatten().copied();
        let implied = by_place.into_iter().chain(by_state).filter(|above| !upstream.contains(*above));
        let ends: BTreeSet<usize> =
            implied.chain(uses.reads.keys().copied()).chain(after.into_iter().flatten()).collect();

        let (reads, streams) = (uses.reads.keys().copied().collect(), uses.streams.keys().copied().collect());
        let mut links = Links { reads, streams, ..Links::default() };
        for &above in ends.range(self.first..) {
            self.links[above].on_end.push(index);
            links.waits += 1;
        }
        for (&producer, &opens) in &uses.streams {
            self.links[producer].consumers.push((index, opens));
            if producer >= self.first && !ends.contains(&producer) {
                self.links[producer].on_start.push(index);
                links.waits += 1;
            }
        }
        self.mark_read(uses.reads.keys().copied());
        self.links.push(links);

        if step.keeps_place {
            for above in &ends {
                self.open.remove(above);
                self.keepers.remove(above);
            }
            self.keepers.insert(index);
        }
        if !matches!(step.kind, Kind::Receive { .. }) {
            self.open.insert(index);
        }
        self.add_state(index, uses, &ends);
        let held_up = self.held_up_by(&ends, &upstream, uses);
        let drains = matches!(&step.kind, Kind::ForEach(each) if step.from().is_some() && !each.has_until());
        self.outlasts.push(ends.into_iter().chain(uses.streams.keys().copied().filter(|_| drains)).collect());
        self.upstream.push(upstream);
        held_up
    }

    fn held_up_by(&self, ends: &BTreeSet<usize>, upstream: &Steps, uses: &Uses) -> Option<HeldUp> {
        uses.streams.keys().next_back().filter(|producer| **producer >= self.first)?;
        let mut left: Vec<_> = ends.iter().filter(|by| !upstream.contains(**by)).map(|&by| (by, by)).collect();
        let mut seen = BTreeSet::new();
        while let Some((by, step)) = left.pop().filter(|_| seen.len() < SEARCHED) {
            if upstream.contains(step) {
                return Some(HeldUp { by, producer: step });
            }
            if seen.insert(step) {
                left.extend(self.outlasts[step].iter().rev().take(SEARCHED).map(|&above| (by, above)));
            }
        }
        None
    }

    /// Adds a step of a race, which waits for no other.
    pub fn add_racer(&mut self, uses: &Uses) {
        self.add_state(self.links.len(), uses, &BTreeSet::new());
        self.links.push(Links::default());
    }

    fn add_state(&mut self, index: usize, uses: &Uses, waited_for: &BTreeSet<usize>) {
        for key in uses.state_read.iter().chain(uses.state_updated.keys()).collect::<BTreeSet<_>>() {
            self.touchers.entry(key.clone()).or_default().push(index);
        }
        for key in uses.state_updated.keys() {
            let updaters = self.updaters.entry(key.clone()).or_default();
            if uses.state_read.contains(key) {
                updaters.retain(|above| !waited_for.contains(above));
            }
            updaters.push(index);
        }
    }

    pub fn upstream_of(&self, uses: &Uses) -> Steps {
        let mut upstream = Steps::default();
        uses.streams.keys().for_each(|&producer| upstream.add(producer, &self.upstream[producer]));
        upstream
    }

    pub fn mark_read(&mut self, steps: impl Iterator<Item = usize>) {
        steps.for_each(|step| self.links[step].is_read = true);
    }

    /// The steps from here on are those of `finally`.
    pub fn start_finally(&mut self) {
        self.first = self.links.len();
        self.open.clear();
        self.keepers.clear();
    }

    /// For each key that a step updates, the steps that read or update it.
    pub fn lanes(&mut self) -> Vec<(Arc<str>, Vec<usize>)> {
        std::mem::take(&mut self.touchers).into_iter().filter(|(key, _)| self.updaters.contains_key(key)).collect()
    }
}
