//! Makes a random workflow that passes the check.
//!
//! Each workflow gets a random subset of the features, so that those which it has meet often.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use crate::catalog::effect;
use crate::model::{Block, Condition, Each, Expr, File, Kind, Merge, Model, Op, Step};

const MAX_DEPTH: usize = 3;

#[derive(Clone, Copy)]
enum Feature {
    Writes,
    Failures,
    Streams,
    State,
    Waits,
    Cancels,
    Clocks,
    Limits,
    Gate,
    Children,
    Finally,
    After,
    Races,
    /// Most steps make or read a stream.
    Pipelines,
}

/// What a step at some place may use.
#[derive(Clone, Default)]
struct Scope {
    values: Vec<Expr>,
    steps: Vec<String>,
    /// The steps that stream and are kept for consumers, which may not read their values.
    producers: Vec<String>,
    state: Vec<(String, Merge)>,
    /// The keys that may be updated here: items that overlap may not replace one.
    updatable: Vec<(String, Merge)>,
    in_item: bool,
    depth: usize,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    features: u32,
    /// How many more steps it may make. Each block gets one in any case.
    budget: i32,
    names: u32,
    breaks_templates: bool,
    steps: BTreeMap<String, Rc<Step>>,
}

pub fn generate(rng: &mut Rng) -> Model {
    let common = (1 << Feature::Writes as u32) | (1 << Feature::Failures as u32) | (1 << Feature::Streams as u32);
    let features = rng.u32(..) | (rng.u32(..) & common);
    let budget = rng.i32(2..12);
    let breaks_templates = rng.u32(0..10) == 0;
    let mut generator = Generator { rng, features, budget, names: 0, breaks_templates, steps: BTreeMap::new() };
    let root = generator.file(0);
    Model { root, has_broken_templates: breaks_templates, steps: generator.steps }
}

impl Generator<'_> {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(0..100) < percent
    }

    fn has(&self, feature: Feature) -> bool {
        self.features & (1 << feature as u32) != 0
    }

    fn uses(&mut self, feature: Feature, percent: u32) -> bool {
        self.has(feature) && self.chance(percent)
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> Option<T> {
        (!options.is_empty()).then(|| options[self.rng.usize(..options.len())].clone())
    }

    fn one_of<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    fn name(&mut self, prefix: char) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn file(&mut self, depth: usize) -> File {
        let scope = Scope { values: vec![Expr::Name("inputs.x".into())], depth, ..Scope::default() };
        let (mut block, inside) = self.block_with_scope(scope, if depth == 0 { 6 } else { 3 });
        let state = inside.state.iter().map(|(key, _)| Expr::State(key.clone()));
        block.result = Some(Expr::List(inside.values.into_iter().chain(state).collect()));
        let policy = self.uses(Feature::Gate, 35).then(|| self.uses(Feature::Clocks, 30).then_some(40));
        File { block, policy, hooks: self.uses(Feature::Gate, 15), limit: self.limit(35) }
    }

    fn limit(&mut self, percent: u32) -> Option<(&'static str, u64)> {
        let limits = [("writes", 0, 4), ("tokens", 0, 12), ("concurrency", 1, 3), ("time", 5, 150), ("events", 3, 60)];
        let (name, least, most) = self.one_of(&limits);
        self.uses(Feature::Limits, percent).then(|| (name, self.rng.u64(least..most)))
    }

    /// Lists and replaced values of the state stay out, or values would double with each update.
    fn atom(&mut self, scope: &Scope) -> Expr {
        match self.pick(&scope.state) {
            _ if self.breaks_templates && self.chance(8) => Expr::Broken,
            Some((key, Merge::Add)) if self.chance(40) => Expr::State(key),
            _ if self.chance(20) => Expr::Int(self.rng.i64(0..4)),
            _ if self.chance(50) => scope.values[scope.values.len() - 1].clone(),
            _ => self.pick(&scope.values).unwrap_or(Expr::Int(0)),
        }
    }

    fn argument(&mut self, scope: &Scope) -> Expr {
        match self.pick(&scope.state) {
            Some((key, _)) if self.chance(40) => Expr::List(vec![Expr::State(key), self.atom(scope)]),
            _ => self.atom(scope),
        }
    }

    fn condition(&mut self, scope: &Scope) -> Condition {
        let x = self.atom(scope);
        if self.chance(50) { Condition::Even(x) } else { Condition::NotEven(x) }
    }

    fn block(&mut self, scope: &Scope) -> Block {
        self.block_with_scope(scope.clone(), 3).0
    }

    /// Also gives the scope below its last step.
    fn block_with_scope(&mut self, mut scope: Scope, most: usize) -> (Block, Scope) {
        let mut block = Block::default();
        if self.uses(Feature::State, if scope.depth == 0 { 100 } else { 20 }) {
            let key = (self.name('k'), self.one_of(&[Merge::Replace, Merge::Add, Merge::Append, Merge::Extend]));
            [&mut block.state, &mut scope.state, &mut scope.updatable].into_iter().for_each(|it| it.push(key.clone()));
        }
        scope.depth += 1;
        let mut outer = scope.clone();
        block.steps = self.list('s', &mut scope, most);
        if self.uses(Feature::Finally, 25) {
            outer.values.push(Expr::Name("run.status".into()));
            outer.producers.clone_from(&scope.producers);
            block.finally = self.list('f', &mut outer, 2);
        }
        let streaming: Vec<String> = block.steps.iter().filter(|it| it.streams()).map(|it| it.id.clone()).collect();
        block.yields = self.pick(&streaming).filter(|_| self.uses(Feature::Streams, 50));
        block.result = self.chance(40).then(|| Expr::List(vec![self.atom(&scope), self.atom(&scope)]));
        (block, scope)
    }

    fn list(&mut self, prefix: char, scope: &mut Scope, most: usize) -> Vec<Rc<Step>> {
        let (mut steps, count) = (Vec::<Rc<Step>>::new(), self.rng.usize(most.div_ceil(3)..=most));
        while steps.is_empty() || (steps.len() < count && self.budget > 0) {
            let mut step = self.step(prefix, scope);
            if self.uses(Feature::After, 15) {
                step.after =
                    Some(self.pick(&steps).filter(|_| self.chance(40)).map(|it| it.id.clone()).into_iter().collect());
            }
            let id = step.id.clone();
            match step.streams() && step.when.is_none() && self.uses(Feature::Streams, 75) {
                true => scope.producers.push(id.clone()),
                false if step.when.is_some() || self.chance(10) => scope.values.push(Expr::Guarded(id.clone())),
                false => scope.values.push(Expr::Name(id.clone())),
            }
            scope.steps.push(id);
            steps.push(self.keep(step));
        }
        steps
    }

    fn keep(&mut self, step: Step) -> Rc<Step> {
        let step = Rc::new(step);
        self.steps.insert(step.id.clone(), step.clone());
        step
    }

    fn step(&mut self, prefix: char, outer: &Scope) -> Step {
        self.budget -= 1;
        let mut step = Step { id: self.name(prefix), ..Step::default() };
        step.when = self.chance(8).then(|| self.condition(outer));
        step.tool = self.uses(Feature::Gate, 12).then(|| self.atom(outer));
        let of_tool = Scope { values: vec![Expr::Name("args.x".into())], depth: outer.depth, ..Scope::default() };
        let scope = if step.tool.is_some() { &of_tool } else { outer };
        step.kind = self.kind(scope);

        let fails = step.any(&|step| matches!(step.kind, Kind::Fail) || step.op().is_some_and(|op| op.fails > 0));
        step.attempts = self.uses(Feature::Failures, if fails { 45 } else { 12 }).then(|| self.rng.u32(2..4));
        step.timeout = self.uses(Feature::Clocks, 15).then(|| self.one_of(&[3, 6, 12, 30, 80]));
        step.limit = self.limit(6);
        step.verify = step.op().is_some_and(|op| effect(op.name) == sprag_core::Effect::Once) && self.chance(35);
        step.cache = step.op().is_some_and(|op| op.name == "get" && op.fails == 0) && self.chance(10);
        if scope.depth <= MAX_DEPTH && self.uses(Feature::Failures, if fails { 35 } else { 6 }) {
            let mut scope = scope.clone();
            scope.values.push(Expr::Name("error.code".into()));
            step.on_error = Some(Block { yields: None, ..self.block_with_scope(scope, 2).0 });
        }
        if let Some((key, merge)) = self.pick(&outer.updatable).filter(|_| self.chance(35)) {
            let own = Expr::Name(step.id.clone());
            let value = match merge {
                _ if self.breaks_templates && self.chance(25) => Expr::Broken,
                Merge::Add => Expr::Int(self.rng.i64(1..4)),
                Merge::Extend => Expr::List(vec![own, Expr::Int(self.names.into())]),
                Merge::Replace | Merge::Append => own,
            };
            step.update = Some((key, merge, value));
        }
        step
    }

    fn kind(&mut self, scope: &Scope) -> Kind {
        let nests = scope.depth <= MAX_DEPTH && self.budget > 0;
        let latest = scope.producers.last().cloned().filter(|_| self.chance(70));
        if let Some(from) = latest.or_else(|| self.pick(&scope.producers)).filter(|_| self.chance(60)) {
            if scope.depth <= MAX_DEPTH && self.chance(70) {
                return self.each(scope, Some(from));
            }
            let name = if self.uses(Feature::Writes, 25) { "sink" } else { self.one_of(&["drain", "relay"]) };
            return self.op(name, scope, Some(from));
        }
        loop {
            let is_pipeline = self.has(Feature::Streams) && self.uses(Feature::Pipelines, 30);
            let name = match if is_pipeline { self.rng.u32(16..20) } else { self.rng.u32(0..30) } {
                0 => return Kind::Set(self.atom(scope)),
                1 if self.uses(Feature::Failures, 40) => return Kind::Fail,
                2 if self.has(Feature::Waits) => return self.wait(scope),
                3 if self.has(Feature::Waits) => return self.wait(scope),
                4 if self.has(Feature::Cancels) => return self.cancel(scope),
                5 | 6 if nests => return Kind::Do(self.block(scope)),
                7 if nests => return self.switch(scope),
                8 if nests => return self.passes(scope),
                9..=11 if nests => return self.each(scope, None),
                12 if nests && self.has(Feature::Races) => {
                    let scope = Scope { depth: scope.depth + 1, ..scope.clone() };
                    let racers: Vec<Step> = (0..self.rng.u32(2..4)).map(|_| self.step('s', &scope)).collect();
                    return Kind::Race(racers.into_iter().map(|racer| self.keep(racer)).collect());
                }
                13 if nests => return Kind::Workflow(self.file(scope.depth), self.atom(scope)),
                14 if self.has(Feature::Children) && self.has(Feature::Writes) => "writer",
                15 if self.has(Feature::Children) => "reader",
                16..=18 if self.has(Feature::Streams) => self.one_of(&["rows", "model"]),
                19 if self.has(Feature::Streams) && self.has(Feature::Writes) => "pipe",
                20..=24 if self.has(Feature::Writes) => self.one_of(&["post", "post", "post", "put", "put", "edit"]),
                25 if self.has(Feature::Writes) && self.uses(Feature::Gate, 20) => "banned",
                26..=29 => "get",
                _ => continue,
            };
            return self.op(name, scope, None);
        }
    }

    fn op(&mut self, name: &'static str, scope: &Scope, from: Option<String>) -> Kind {
        let fails = if self.uses(Feature::Failures, 20) { self.one_of(&[1, 1, 2, 99]) } else { 0 };
        let size = match name {
            "rows" | "model" | "pipe" => self.rng.u64(0..7),
            "reader" | "writer" => self.rng.u64(1..4),
            _ => 0,
        };
        Kind::Op(Op { name, x: self.argument(scope), fails, size, from })
    }

    fn wait(&mut self, scope: &Scope) -> Kind {
        match self.rng.u32(0..6) {
            0 => Kind::Sleep(self.rng.u64(1..40)),
            1 => Kind::Emit(self.atom(scope)),
            2 | 3 => {
                let timeout = self.uses(Feature::Clocks, 40).then(|| self.rng.u64(1..40));
                Kind::Ask { timeout, has_default: timeout.is_some() && self.chance(50) }
            }
            _ => Kind::Receive { count: self.chance(40).then(|| self.rng.u64(1..4)), sent: self.rng.u64(0..5) },
        }
    }

    fn cancel(&mut self, scope: &Scope) -> Kind {
        Kind::Cancel(match self.pick(&scope.steps) {
            _ if scope.in_item && self.chance(40) => "item".into(),
            Some(step) if self.chance(85) => step,
            _ => "run".into(),
        })
    }

    fn switch(&mut self, scope: &Scope) -> Kind {
        let last = self.uses(Feature::Failures, 20).then(|| self.condition(scope));
        Kind::Switch(vec![(Some(self.condition(scope)), self.block(scope)), (last, self.block(scope))])
    }

    fn passes(&mut self, scope: &Scope) -> Kind {
        let mut scope = scope.clone();
        scope.values.push(Expr::Name("index".into()));
        let (mut block, inside) = self.block_with_scope(scope, 3);
        let by_value = self.uses(Feature::Failures, 40);
        block.until = Some(if by_value { self.condition(&inside) } else { Condition::IndexFrom(self.rng.u64(0..3)) });
        Kind::Loop(block, 3)
    }

    fn each(&mut self, outer: &Scope, from: Option<String>) -> Kind {
        let list = (0..if from.is_some() { 0 } else { self.rng.u32(0..4) }).map(|_| self.atom(outer)).collect();
        let concurrency = self.one_of(&[1, 1, 2, 3]);
        let overlap =
            if from.is_some() && self.chance(25) { self.one_of(&["replace", "drop_oldest"]) } else { "queue" };
        let collect = self.one_of(&["outcomes", "none", "values", "values"][..if overlap == "queue" { 4 } else { 2 }]);
        let mut scope = Scope { in_item: true, ..outer.clone() };
        scope.values.extend(["index", "item"].map(|name| Expr::Name(name.into())));
        scope.updatable.retain(|(_, merge)| concurrency == 1 || *merge != Merge::Replace);
        scope.producers.retain(|_| self.chance(25));
        let (mut block, inside) = self.block_with_scope(scope, 2);
        block.until = self.chance(if from.is_some() { 30 } else { 15 }).then(|| self.condition(&inside));
        Kind::Each(Each { block, list, from, concurrency, buffer: self.one_of(&[1, 1, 2, 3]), overlap, collect })
    }
}
