//! A random workflow as a tree, which the interpreter and the checks read without the compiler's help.

use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone, Debug)]
pub enum Expr {
    Int(i64),
    /// A step, `item`, `index`, or a path such as `inputs.x`.
    Name(String),
    /// A step, or -1 if it has no value.
    Guarded(String),
    State(String),
    List(Vec<Expr>),
    /// It fails when it is evaluated.
    Broken,
}

#[derive(Clone, Debug)]
pub enum Condition {
    Even(Expr),
    NotEven(Expr),
    IndexFrom(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merge {
    Replace,
    Add,
    Append,
    Extend,
}

#[derive(Default)]
pub struct Block {
    pub state: Vec<(String, Merge)>,
    pub steps: Vec<Rc<Step>>,
    pub finally: Vec<Rc<Step>>,
    pub result: Option<Expr>,
    pub yields: Option<String>,
    pub until: Option<Condition>,
}

/// Ids are unique in a whole workflow. Those of `finally` start with `f`, and those of `verify` with `v`.
#[derive(Default)]
pub struct Step {
    pub id: String,
    pub kind: Kind,
    /// The step is an entry of `tools`, which is called with this argument.
    pub tool: Option<Expr>,
    pub when: Option<Condition>,
    pub after: Option<Vec<String>>,
    pub attempts: Option<u32>,
    pub timeout: Option<u64>,
    pub on_error: Option<Block>,
    pub verify: bool,
    pub cache: bool,
    pub update: Option<(String, Merge, Expr)>,
    pub limit: Option<(&'static str, u64)>,
}

#[derive(Default)]
pub enum Kind {
    Set(Expr),
    #[default]
    Fail,
    Sleep(u64),
    Ask {
        timeout: Option<u64>,
        has_default: bool,
    },
    /// Its channel has the step's id, and gets `sent` messages before it is closed.
    Receive {
        count: Option<u64>,
        sent: u64,
    },
    Emit(Expr),
    Cancel(String),
    Op(Op),
    Do(Block),
    Switch(Vec<(Option<Condition>, Block)>),
    Loop(Block, u64),
    Each(Each),
    Race(Vec<Rc<Step>>),
    Workflow(File, Expr),
}

pub struct Op {
    pub name: &'static str,
    pub x: Expr,
    /// How many attempts fail, at the addresses where it fails at all.
    pub fails: u64,
    /// How many items or children it has.
    pub size: u64,
    pub from: Option<String>,
}

pub struct Each {
    pub block: Block,
    pub list: Vec<Expr>,
    pub from: Option<String>,
    pub concurrency: u64,
    pub buffer: u64,
    pub overlap: &'static str,
    pub collect: &'static str,
}

#[derive(Default)]
pub struct File {
    pub block: Block,
    /// With the time after which an approval is denied.
    pub policy: Option<Option<u64>>,
    pub hooks: bool,
    pub limit: Option<(&'static str, u64)>,
}

pub struct Model {
    pub root: File,
    pub has_broken_templates: bool,
    pub steps: BTreeMap<String, Rc<Step>>,
}

impl Model {
    /// The step at an address. An item, a child and a step of `verify` have none.
    pub fn step(&self, address: &str) -> Option<&Step> {
        self.steps.get(address.rsplit('/').next()?).map(|step| &**step)
    }
}

impl Expr {
    pub fn any(&self, test: &dyn Fn(&Expr) -> bool) -> bool {
        test(self) || matches!(self, Self::List(list) if list.iter().any(|inner| inner.any(test)))
    }
}

impl Block {
    pub fn any(&self, test: &dyn Fn(&Step) -> bool) -> bool {
        self.steps.iter().chain(&self.finally).any(|step| step.any(test))
    }
}

impl Step {
    pub fn blocks(&self) -> Vec<&Block> {
        match &self.kind {
            Kind::Do(block) | Kind::Loop(block, _) | Kind::Each(Each { block, .. }) => vec![block],
            Kind::Workflow(file, _) => vec![&file.block],
            Kind::Switch(cases) => cases.iter().map(|(_, block)| block).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether this step or one inside it passes the test.
    pub fn any(&self, test: &dyn Fn(&Step) -> bool) -> bool {
        test(self)
            || self.blocks().into_iter().chain(&self.on_error).any(|block| block.any(test))
            || matches!(&self.kind, Kind::Race(racers) if racers.iter().any(|racer| racer.any(test)))
    }

    pub fn op(&self) -> Option<&Op> {
        if let Kind::Op(op) = &self.kind { Some(op) } else { None }
    }

    pub fn from(&self) -> Option<&str> {
        match &self.kind {
            Kind::Op(Op { from, .. }) | Kind::Each(Each { from, .. }) => from.as_deref(),
            _ => None,
        }
    }

    pub fn streams(&self) -> bool {
        match &self.kind {
            Kind::Op(op) => crate::catalog::streams(op.name),
            Kind::Receive { .. } | Kind::Each(_) => true,
            _ => self.blocks().iter().any(|block| block.yields.is_some()),
        }
    }

    /// The expressions of the step itself, without those of the steps inside it.
    pub fn expressions(&self) -> Vec<&Expr> {
        let mut conditions: Vec<&Condition> = self.when.iter().collect();
        let mut found: Vec<&Expr> = self.tool.iter().chain(self.update.iter().map(|(.., value)| value)).collect();
        match &self.kind {
            Kind::Set(x) | Kind::Emit(x) | Kind::Op(Op { x, .. }) | Kind::Workflow(_, x) => found.push(x),
            Kind::Each(each) => found.extend(&each.list),
            Kind::Switch(cases) => conditions.extend(cases.iter().flat_map(|(when, _)| when)),
            _ => {}
        }
        for block in self.blocks().into_iter().chain(&self.on_error) {
            found.extend(&block.result);
            conditions.extend(&block.until);
        }
        found.extend(conditions.into_iter().filter_map(|condition| match condition {
            Condition::Even(x) | Condition::NotEven(x) => Some(x),
            Condition::IndexFrom(_) => None,
        }));
        found
    }

    pub fn reads_state(&self, key: &str) -> bool {
        let is_key = |x: &Expr| matches!(x, Expr::State(read) if read == key);
        self.any(&|step| step.expressions().iter().any(|x| x.any(&is_key)))
    }

    pub fn is_write(&self) -> bool {
        self.op().is_some_and(|op| crate::catalog::effect(op.name) != sprag_core::Effect::Read)
    }
}
