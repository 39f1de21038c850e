//! Writes a random workflow as the files that a user would write.

use std::rc::Rc;

use sprag_core::plan::Bundle;
use sprag_core::{Map, Value};

use crate::catalog::{Args, is_kind};
use crate::model::{Block, Condition, Each, Expr, File, Kind, Merge, Model, Op, Step};

pub fn bundle(model: &Model) -> Bundle {
    let mut bundle = Bundle { entry: "main.yaml".into(), ..Bundle::default() };
    Writer { bundle: &mut bundle, tools: Map::new() }.file("main.yaml", &model.root);
    bundle
}

struct Writer<'a> {
    bundle: &'a mut Bundle,
    tools: Map,
}

fn atom(x: &Expr) -> String {
    match x {
        Expr::Int(number) => number.to_string(),
        Expr::Name(name) => name.clone(),
        Expr::Guarded(name) => format!("({name} | default(-1))"),
        Expr::State(key) => format!("state.{key}"),
        Expr::Broken => "inputs.x.absent".into(),
        Expr::List(list) => format!("[{}]", list.iter().map(atom).collect::<Vec<_>>().join(", ")),
    }
}

fn expr(x: &Expr) -> Value {
    match x {
        Expr::Int(number) => (*number).into(),
        Expr::List(list) => list.iter().map(expr).collect(),
        _ => format!("{{{{ {} }}}}", atom(x)).into(),
    }
}

fn condition(condition: &Condition) -> Value {
    match condition {
        Condition::Even(x) => format!("{0} is integer and {0} is even", atom(x)),
        Condition::NotEven(x) => format!("{0} is not integer or {0} is odd", atom(x)),
        Condition::IndexFrom(least) => format!("index >= {least}"),
    }
    .into()
}

fn millis(count: u64) -> Value {
    format!("{count}ms").into()
}

fn limits((name, most): (&'static str, u64)) -> Value {
    Value::object([(name, if name == "time" { millis(most) } else { most.into() })])
}

fn words(words: &[&str]) -> Value {
    words.iter().map(|word| Value::from(*word)).collect()
}

/// Sets a key, if there is a value for it.
fn put(map: &mut Map, key: &str, value: impl Into<Option<Value>>) {
    if let Some(value) = value.into() {
        map.insert(key, value);
    }
}

fn object<const N: usize>(fields: [(&str, Option<Value>); N]) -> Value {
    Value::object(fields.into_iter().filter_map(|(key, value)| Some((key, value?))))
}

impl Writer<'_> {
    fn file(mut self, path: &str, file: &File) {
        let mut top = self.block(&file.block);
        let outputs = top.remove("result").map(|result| Value::object([("out", result)]));
        put(&mut top, "outputs", outputs);
        put(&mut top, "inputs", Value::object([("x", "any".into())]));
        put(&mut top, "limits", file.limit.map(limits));
        if let Some(timeout) = file.policy {
            let [allow, ask, deny] = [&["put", "writer"][..], &["model"], &["banned"]].map(|it| Some(words(it)));
            let rules = [("allow", allow), ("ask", ask), ("deny", deny), ("timeout", timeout.map(millis))];
            put(&mut top, "policy", object(rules));
        }
        if file.hooks {
            self.tools.insert("watch", Value::object([("get", Value::object([("x", "{{ args.tool }}".into())]))]));
            put(&mut top, "hooks", Value::object([("before", words(&["watch"])), ("after", words(&["watch"]))]));
        }
        put(&mut top, "tools", (!self.tools.is_empty()).then(|| self.tools.into()));
        self.bundle.files.insert(path.to_owned(), Value::from(top).to_string().into());
    }

    fn steps(&mut self, steps: &[Rc<Step>]) -> Value {
        steps.iter().map(|step| self.step(step)).collect()
    }

    fn block(&mut self, block: &Block) -> Map {
        let key = |(name, merge): &(String, Merge)| {
            let initial = if matches!(merge, Merge::Append | Merge::Extend) { words(&[]) } else { 0.into() };
            (name.clone(), Value::object([("initial", initial), ("merge", format!("{merge:?}").to_lowercase().into())]))
        };
        let mut map = Map::new();
        put(&mut map, "state", (!block.state.is_empty()).then(|| Value::object(block.state.iter().map(key))));
        put(&mut map, "steps", self.steps(&block.steps));
        put(&mut map, "result", block.result.as_ref().map(expr));
        put(&mut map, "yields", block.yields.clone().map(Value::from));
        put(&mut map, "until", block.until.as_ref().map(condition));
        put(&mut map, "finally", (!block.finally.is_empty()).then(|| self.steps(&block.finally)));
        map
    }

    fn step(&mut self, step: &Step) -> Value {
        let mut map = Map::new();
        map.insert("id", step.id.as_str());
        put(&mut map, "when", step.when.as_ref().map(condition));
        put(&mut map, "after", step.after.as_ref().map(|ids| ids.iter().cloned().map(Value::from).collect()));
        if let Some(x) = &step.tool {
            let (name, mut tool) = (format!("tool_{}", step.id), Map::new());
            tool.insert("args", Value::object([("x", "any".into())]));
            self.work(step, &mut tool);
            self.tools.insert(name.as_str(), tool);
            map.insert("call", Value::object([("tool", name.into()), ("args", Value::object([("x", expr(x))]))]));
        } else {
            self.work(step, &mut map);
        }
        put(&mut map, "update", step.update.as_ref().map(|(key, _, x)| Value::object([(key.as_str(), expr(x))])));
        map.into()
    }

    /// The kind, and the keys that a tool takes too.
    fn work(&mut self, step: &Step, map: &mut Map) {
        let (kind, arguments) = self.kind(step);
        map.insert(kind, arguments);
        let retry = |attempts: u32| Value::object([("attempts", attempts.into()), ("delay", millis(5))]);
        put(map, "retry", step.attempts.map(retry));
        put(map, "timeout", step.timeout.map(millis));
        put(map, "limits", step.limit.map(limits));
        put(map, "cache", step.cache.then(|| true.into()));
        put(map, "on_error", step.on_error.as_ref().map(|block| self.block(block).into()));
        if step.verify {
            let id = format!("v{}", step.id);
            let probe = Value::object([("id", id.as_str().into()), ("probe", Map::new().into())]);
            let (happened, result) = (format!("{id}.happened"), format!("{{{{ {id}.value }}}}"));
            let parts = [("steps", vec![probe].into()), ("happened", happened.into()), ("result", result.into())];
            map.insert("verify", Value::object(parts));
        }
    }

    fn kind(&mut self, step: &Step) -> (&'static str, Value) {
        let id = || Some(Value::from(step.id.as_str()));
        match &step.kind {
            Kind::Set(x) => ("set", expr(x)),
            Kind::Fail => ("fail", "on purpose".into()),
            Kind::Sleep(time) => ("sleep", millis(*time)),
            Kind::Ask { timeout, has_default } => {
                let (timeout, default) = (timeout.map(millis), has_default.then(|| 7.into()));
                let ty = Some("integer".into());
                ("ask", object([("prompt", id()), ("type", ty), ("timeout", timeout), ("default", default)]))
            }
            Kind::Receive { count, .. } => ("receive", object([("channel", id()), ("count", count.map(Value::from))])),
            Kind::Emit(x) => ("emit", object([("channel", id()), ("value", Some(expr(x)))])),
            Kind::Cancel(target) => ("cancel", target.as_str().into()),
            Kind::Op(op) => op_step(&step.id, op),
            Kind::Do(block) => ("do", self.block(block).into()),
            Kind::Switch(cases) => {
                let case = |(when, block): &(Option<Condition>, Block)| {
                    let mut map = self.block(block);
                    put(&mut map, "when", when.as_ref().map(condition));
                    Value::from(map)
                };
                ("switch", cases.iter().map(case).collect())
            }
            Kind::Loop(block, max) => {
                let mut map = self.block(block);
                map.insert("max", *max);
                ("loop", map.into())
            }
            Kind::Each(each) => ("for_each", self.each(each)),
            Kind::Race(racers) => ("race", self.steps(racers)),
            Kind::Workflow(file, x) => {
                let path = format!("{}.yaml", step.id);
                Writer { bundle: self.bundle, tools: Map::new() }.file(&path, file);
                ("workflow", Value::object([("file", path.into()), ("inputs", Value::object([("x", expr(x))]))]))
            }
        }
    }

    fn each(&mut self, each: &Each) -> Value {
        let mut map = self.block(&each.block);
        if let Some(from) = &each.from {
            map.insert("from", from.as_str());
            map.insert("buffer", each.buffer);
            map.insert("overlap", each.overlap);
        } else {
            map.insert("in", each.list.iter().map(expr).collect::<Value>());
        }
        map.insert("concurrency", each.concurrency);
        map.insert("collect", each.collect);
        map.into()
    }
}

fn op_step(id: &str, op: &Op) -> (&'static str, Value) {
    let args = Args { x: expr(&op.x), salt: id.into(), fails: op.fails, size: op.size }.to_value();
    if is_kind(op.name) {
        return (op.name, args);
    }
    let from = op.from.clone().map(Value::from);
    ("call", object([("tool", Some(op.name.into())), ("args", Some(args)), ("from", from)]))
}
