//! A plain top-to-bottom interpreter of the workflow format. It shares no code with the scheduler or the compiler.
//!
//! Where the contract leaves the result to timing, it says so in place of guessing.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sprag_core::{Address, Effect, Value};

use crate::catalog::{Args, answer, effect, message, streams};
use crate::model::{Block, Condition, Each, Expr, File, Kind, Merge, Model, Op, Step};
use crate::overlap::{self, is_inert, leaves_traces};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Failed(&'static str),
    /// The contract allows more than one result.
    Open,
}

#[derive(Clone, Default)]
enum Stream {
    Whole(Vec<Value>),
    Cut,
    /// Its items depend on timing, or it is no stream.
    #[default]
    Open,
}

#[derive(Clone, Default)]
struct Done {
    value: Value,
    stream: Stream,
    /// The block's `until` held.
    is_last: bool,
}

impl From<Value> for Done {
    fn from(value: Value) -> Self {
        Self { value, ..Self::default() }
    }
}

#[derive(Clone, Default)]
struct Scope {
    names: Vec<(Rc<str>, Option<Done>)>,
    /// For each key of the state, its place in `cells`.
    state: Vec<(Rc<str>, usize)>,
    has_policy: bool,
}

impl Scope {
    fn with(&self, name: &str, value: Value) -> Self {
        let mut scope = self.clone();
        scope.names.push((name.into(), Some(value.into())));
        scope
    }

    fn get(&self, name: &str) -> Option<&Done> {
        self.names.iter().rev().find(|(known, _)| &**known == name)?.1.as_ref()
    }
}

/// Whether a failure with this code is followed by another attempt.
type Retries<'a> = &'a dyn Fn(&str) -> bool;

pub struct Interpreter<'a> {
    model: &'a Model,
    /// Any step of a race may win, so the interpreter is told which did.
    winner: &'a dyn Fn(&Address) -> Option<String>,
    /// A block that is retried keeps its successes, what it decided when it began, and its state.
    finished: BTreeMap<Address, Option<Done>>,
    decided: BTreeMap<(Address, &'static str), Value>,
    cell_at: BTreeMap<(Address, String), usize>,
    cells: Vec<Value>,
    attempts: BTreeMap<Address, u64>,
    channels: BTreeSet<String>,
    /// Each write with the value that its arguments give, in order.
    pub writes: Vec<(Address, u64)>,
    /// Pairs of steps or items whose writes may come in either order.
    pub unordered: Vec<(Address, Address)>,
}

pub fn interpret<'a>(
    model: &'a Model,
    input: Value,
    winner: &'a dyn Fn(&Address) -> Option<String>,
) -> (Result<Value, Exit>, Interpreter<'a>) {
    let mut interpreter = Interpreter {
        model,
        winner,
        finished: BTreeMap::new(),
        decided: BTreeMap::new(),
        cell_at: BTreeMap::new(),
        cells: Vec::new(),
        attempts: BTreeMap::new(),
        channels: BTreeSet::new(),
        writes: Vec::new(),
        unordered: Vec::new(),
    };
    let done = interpreter.file(&model.root, input, &Address::root(), false, &|_| false);
    (done.map(|done| done.value), interpreter)
}

impl Interpreter<'_> {
    fn eval(&self, x: &Expr, scope: &Scope) -> Value {
        match x {
            Expr::Int(number) => (*number).into(),
            Expr::Name(name) => scope.get(name).expect("the generator reads only what is there").value.clone(),
            Expr::Guarded(name) => scope.get(name).map_or((-1).into(), |done| done.value.clone()),
            Expr::Broken => unreachable!("such a workflow is not interpreted"),
            Expr::State(key) => self.cells[cell(scope, key)].clone(),
            Expr::List(list) => list.iter().map(|x| self.eval(x, scope)).collect(),
        }
    }

    fn holds(&self, condition: &Condition, scope: &Scope) -> bool {
        let is_even = |x| self.eval(x, scope).as_i64().is_some_and(|number| number % 2 == 0);
        match condition {
            Condition::Even(x) => is_even(x),
            Condition::NotEven(x) => !is_even(x),
            Condition::IndexFrom(least) => scope.get("index").and_then(|it| it.value.as_u64()) >= Some(*least),
        }
    }

    fn once(&mut self, at: &Address, what: &'static str, value: Value) -> Value {
        self.decided.entry((at.clone(), what)).or_insert(value).clone()
    }

    fn file(&mut self, file: &File, x: Value, at: &Address, governed: bool, retries: Retries) -> Result<Done, Exit> {
        let scope = Scope { has_policy: governed || file.policy.is_some(), ..Scope::default() }.with("inputs.x", x);
        let done = self.block(&file.block, (at, at), scope, retries)?;
        Ok(Done { value: Value::object([("out", done.value)]), ..done })
    }

    /// Its state belongs to `owner`: for a pass, that is the `loop`.
    fn block(
        &mut self,
        block: &Block,
        (at, owner): (&Address, &Address),
        mut scope: Scope,
        retries: Retries,
    ) -> Result<Done, Exit> {
        for (key, merge) in &block.state {
            let cell = *self.cell_at.entry((owner.clone(), key.clone())).or_insert_with(|| {
                let is_list = matches!(merge, Merge::Append | Merge::Extend);
                self.cells.push(if is_list { Vec::new().into() } else { 0.into() });
                self.cells.len() - 1
            });
            scope.state.push((key.as_str().into(), cell));
        }
        // Where the updates of a `finally` stand among those of a later attempt is not stated.
        let has_run = |step: &Rc<Step>| self.finished.contains_key(&at.child(&step.id));
        if block.finally.iter().any(has_run) && block.finally.iter().any(|it| it.any(&|step| step.update.is_some())) {
            return Err(Exit::Open);
        }
        let outer = scope.clone();
        let done = self.list(&block.steps, at, &mut scope).map(|last| Done {
            value: block.result.as_ref().map_or(last, |result| self.eval(result, &scope)),
            stream: block
                .yields
                .as_ref()
                .map_or(Stream::Whole(Vec::new()), |id| scope.get(id).map_or(Stream::Open, |done| done.stream.clone())),
            is_last: block.until.as_ref().is_some_and(|until| self.holds(until, &scope)),
        });
        let (status, scope) = match done {
            Ok(_) => ("completed", scope),
            Err(Exit::Failed(code)) if !retries(code) => ("failed", outer),
            Err(_) => return done,
        };
        match (self.list(&block.finally, at, &mut scope.with("run.status", status.into())), done) {
            (Err(Exit::Open), _) => Err(Exit::Open),
            (Err(_), Err(Exit::Failed(code))) => Err(Exit::Failed(code)),
            (Err(exit), _) => Err(exit),
            (Ok(_), done) => done,
        }
    }

    /// Gives the value of the last step.
    fn list(&mut self, steps: &[Rc<Step>], at: &Address, scope: &mut Scope) -> Result<Value, Exit> {
        let mut last = Value::Null;
        for (index, step) in steps.iter().enumerate() {
            if overlap::sees_running_producer(steps, index) {
                return Err(Exit::Open);
            }
            let address = at.child(&step.id);
            let passed = overlap::passed_by(steps, index).into_iter().map(|above| (at.child(above), address.clone()));
            self.unordered.extend(passed);
            let done = self
                .step(step, &address, scope)
                .map_err(|exit| if overlap::beside(steps, index).all(is_inert) { exit } else { Exit::Open })?;
            last = done.as_ref().map_or(Value::Null, |done| done.value.clone());
            scope.names.push((step.id.as_str().into(), done));
        }
        Ok(last)
    }

    /// A step that is skipped gives nothing.
    fn step(&mut self, step: &Step, at: &Address, outer: &Scope) -> Result<Option<Done>, Exit> {
        if let Some(done) = self.finished.get(at) {
            return Ok(done.clone());
        }
        if let Some(when) = &step.when
            && self.once(at, "when", self.holds(when, outer).into()) == false.into()
        {
            return Ok(None);
        }
        let of_tool = step.tool.as_ref().map(|x| outer.with("args.x", self.once(at, "args", self.eval(x, outer))));
        let scope = of_tool.as_ref().unwrap_or(outer);
        let done = match (self.attempts_of(step, at, scope), &step.on_error) {
            (Err(Exit::Failed(code)), Some(handler)) => {
                let done = self.block(handler, (at, at), scope.with("error.code", code.into()), &|_| false)?;
                Done { stream: Stream::Cut, ..done }
            }
            (done, _) => done?,
        };
        if let Some((key, merge, x)) = &step.update {
            let value = self.eval(x, &outer.with(&step.id, done.value.clone()));
            let cell = &mut self.cells[cell(outer, key)];
            let joined = |more: &[Value]| cell.as_list().into_iter().flatten().chain(more).cloned().collect();
            *cell = match merge {
                Merge::Replace => value,
                Merge::Add => cell.as_i64().zip(value.as_i64()).map(|(sum, more)| sum + more).into(),
                Merge::Append => joined(&[value]),
                Merge::Extend => joined(value.as_list().expect("a list extends a list")),
            };
        }
        self.finished.insert(at.clone(), Some(done.clone()));
        Ok(Some(done))
    }

    fn attempts_of(&mut self, step: &Step, at: &Address, scope: &Scope) -> Result<Done, Exit> {
        let mut left = step.attempts.unwrap_or(1);
        loop {
            left -= 1;
            let retries = |code: &str| left > 0 && !matches!(code, "denied" | "stream_cut");
            match self.kind(step, at, scope, &retries) {
                Err(Exit::Failed(code)) if retries(code) => {}
                done => return done,
            }
        }
    }

    fn kind(&mut self, step: &Step, at: &Address, scope: &Scope, retries: Retries) -> Result<Done, Exit> {
        match &step.kind {
            Kind::Set(x) => Ok(self.eval(x, scope).into()),
            Kind::Fail => Err(Exit::Failed("failed")),
            Kind::Sleep(_) | Kind::Emit(_) | Kind::Cancel(_) => Ok(Value::Null.into()),
            Kind::Ask { .. } => Ok(answer(at.as_str()).into()),
            // Which of two steps gets a message depends on when it comes.
            Kind::Receive { .. } if !self.channels.insert(step.id.clone()) => Err(Exit::Open),
            Kind::Receive { count, sent } => {
                let items: Vec<Value> = (0..count.unwrap_or(*sent).min(*sent)).map(|n| message(&step.id, n)).collect();
                Ok(Done { value: items.last().cloned().into(), stream: Stream::Whole(items), is_last: false })
            }
            Kind::Op(op) => self.op_step(step, op, at, scope),
            Kind::Do(block) => self.block(block, (at, at), scope.clone(), retries),
            Kind::Switch(cases) => {
                let case = cases.iter().position(|(when, _)| when.as_ref().is_none_or(|when| self.holds(when, scope)));
                let case = case.and_then(|case| self.once(at, "case", case.into()).as_u64());
                let case = case.or_else(|| self.decided.get(&(at.clone(), "case"))?.as_u64());
                let (_, block) = &cases[case.ok_or(Exit::Failed("no_case_matched"))? as usize];
                self.block(block, (at, at), scope.clone(), retries)
            }
            Kind::Loop(block, max) => self.passes(block, *max, at, scope),
            Kind::Each(each) => self.each(each, at, scope),
            Kind::Race(racers) => {
                let id = (self.winner)(at).ok_or(Exit::Open)?;
                if racers.iter().any(|racer| racer.id != id && leaves_traces(racer)) {
                    return Err(Exit::Open);
                }
                let done = self.step(&self.model.steps[&id].clone(), &at.child(&id), scope)?.ok_or(Exit::Open)?;
                Ok(Value::object([("winner", id.into()), ("value", done.value)]).into())
            }
            Kind::Workflow(file, x) => {
                let x = self.once(at, "inputs", self.eval(x, scope));
                self.file(file, x, at, scope.has_policy, retries)
            }
        }
    }

    fn op_step(&mut self, step: &Step, op: &Op, at: &Address, scope: &Scope) -> Result<Done, Exit> {
        let args = Args { x: self.eval(&op.x, scope), salt: step.id.as_str().into(), fails: op.fails, size: op.size };
        let input = op.from.as_ref().map(|from| scope.get(from).map_or(Stream::Open, |done| done.stream.clone()));
        let items = match (op.name, input) {
            ("banned", _) if scope.has_policy => return Err(Exit::Failed("denied")),
            ("reader" | "writer", _) => return self.children(op.name, &args, at),
            (_, Some(Stream::Cut)) if op.fails == 0 => return Err(Exit::Failed("stream_cut")),
            (_, Some(Stream::Cut | Stream::Open)) => return Err(Exit::Open),
            (_, Some(Stream::Whole(items))) => Some(items),
            (name, None) => streams(name).then(|| args.items()),
        };
        let value = self.op(op.name, &args, at)?;
        Ok(items.map_or(value.into(), |it| Done {
            value: it.clone().into(),
            stream: Stream::Whole(it),
            is_last: false,
        }))
    }

    fn op(&mut self, name: &str, args: &Args, at: &Address) -> Result<Value, Exit> {
        let attempt = self.attempts.entry(at.clone()).or_default();
        *attempt += 1;
        if args.fails_at(at.as_str(), *attempt) {
            return Err(Exit::Failed("command_failed"));
        }
        self.writes.extend((effect(name) != Effect::Read).then(|| (at.clone(), args.value())));
        Ok(args.value().into())
    }

    fn children(&mut self, name: &str, args: &Args, at: &Address) -> Result<Done, Exit> {
        let (mut values, first) = (Vec::new(), at.child("c"));
        for index in 0..args.size {
            let (address, (kind, child)) = (first.item(index), args.child(name, index));
            self.unordered.extend((0..index).filter(|_| args.is_wide()).map(|n| (first.item(n), address.clone())));
            let value = match (self.finished.get(&address), kind) {
                (Some(Some(done)), _) => done.value.clone(),
                (_, "ask") => answer(address.as_str()),
                (_, "sleep") => Value::Null,
                _ => self.op(kind, &child, &address)?,
            };
            self.finished.insert(address, Some(value.clone().into()));
            values.push(value);
        }
        Ok(Value::from(values).into())
    }

    fn item(&mut self, block: &Block, at: (&Address, &Address), scope: Scope) -> Result<Done, Exit> {
        if let Some(Some(done)) = self.finished.get(at.0) {
            return Ok(done.clone());
        }
        let done = self.block(block, at, scope, &|_| false)?;
        self.finished.insert(at.0.clone(), Some(done.clone()));
        Ok(done)
    }

    fn passes(&mut self, block: &Block, max: u64, at: &Address, scope: &Scope) -> Result<Done, Exit> {
        let mut stream = Stream::Whole(Vec::new());
        for index in 0..max {
            let done = self.item(block, (&at.item(index), at), scope.with("index", index.into()))?;
            stream = joined(stream, done.stream);
            if done.is_last {
                return Ok(Done { value: done.value, stream, is_last: false });
            }
        }
        Err(Exit::Failed("loop_limit"))
    }

    fn each(&mut self, each: &Each, at: &Address, scope: &Scope) -> Result<Done, Exit> {
        let (block, overlaps) = (&each.block, each.concurrency > 1);
        let is_quiet = block.steps.iter().chain(&block.finally).all(|step| is_inert(step));
        let items = match each.from.as_ref().map(|from| scope.get(from).map(|done| &done.stream)) {
            None => self.once(at, "in", each.list.iter().map(|x| self.eval(x, scope)).collect()),
            Some(Some(Stream::Whole(items))) => items.clone().into(),
            Some(Some(Stream::Cut)) if is_quiet && block.until.is_none() => return Err(Exit::Failed("stream_cut")),
            Some(_) => return Err(Exit::Open),
        };
        let items = items.as_list().expect("a list");
        if overlaps && items.len() > 1 && overlap::items_see_each_other(block) {
            return Err(Exit::Open);
        }
        let (mut results, mut stream) = (Vec::new(), Stream::Whole(Vec::new()));
        for (index, item) in (0..).zip(items) {
            let address = at.item(index);
            self.unordered.extend((0..index).filter(|_| overlaps).map(|earlier| (at.item(earlier), address.clone())));
            let scope = scope.with("index", index.into()).with("item", item.clone());
            let (status, done, error) = match self.item(block, (&address, &address), scope) {
                Ok(done) => ("completed", done, None),
                Err(Exit::Failed(code)) if each.collect == "outcomes" => ("failed", Done::default(), Some(code)),
                Err(_) if overlaps && items.len() > 1 => return Err(Exit::Open),
                Err(exit) => return Err(exit),
            };
            let outcome = [("status", status.into()), ("value", done.value.clone()), ("error", error.into())];
            results.push(if each.collect == "outcomes" { Value::object(outcome) } else { done.value });
            stream =
                joined(stream, if overlaps || matches!(done.stream, Stream::Cut) { Stream::Open } else { done.stream });
            if done.is_last {
                let stops_producer = each.from.as_ref().is_some_and(|from| !overlap::may_be_stopped(self.model, from));
                if stops_producer || (overlaps && !is_quiet) {
                    return Err(Exit::Open);
                }
                break;
            }
        }
        let value = if each.collect == "none" { results.len().into() } else { results.clone().into() };
        Ok(Done { value, stream: if block.yields.is_some() { stream } else { Stream::Whole(results) }, is_last: false })
    }
}

fn cell(scope: &Scope, key: &str) -> usize {
    scope.state.iter().find(|(known, _)| &**known == key).expect("the generator uses only keys in scope").1
}

fn joined(first: Stream, second: Stream) -> Stream {
    match (first, second) {
        (Stream::Whole(first), Stream::Whole(second)) => Stream::Whole([first, second].concat()),
        (Stream::Whole(_), Stream::Cut) | (Stream::Cut, _) => Stream::Cut,
        _ => Stream::Open,
    }
}
