//! Steps and blocks, with the order among them worked out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Agent, File, Limits};
use crate::catalog::Signature;
use crate::resources::Resources;
use crate::template::{Expr, Need};
use crate::{Code, Effect, Type, Value};

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub id: Arc<str>,
    /// Its part of an address: the id, unless another block of the same step has that too.
    pub segment: Arc<str>,
    pub kind: Kind,
    /// Set if the step calls an entry of `tools`, whose kind it then has.
    pub call: Option<Call>,
    pub when: Option<Expr>,
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub on_error: Option<Handler>,
    /// Its `test` is `happened`.
    pub verify: Option<Arc<Block>>,
    pub update: Vec<Update>,
    pub limits: Limits,
    pub cache: Option<Cache>,
    /// The strongest effect of the ops in it.
    pub effect: Effect,
    pub keeps_place: bool,
    /// How many blocks deep it goes.
    pub depth: usize,
}

impl Step {
    pub fn new(id: &str, kind: Kind) -> Self {
        let mut step = Self {
            id: id.into(),
            segment: id.into(),
            effect: match &kind {
                Kind::Op(op) => op.agent.as_ref().map_or(op.effect, |agent| agent.effect),
                _ => Effect::Read,
            },
            keeps_place: match &kind {
                Kind::Op(OpCall { agent: Some(agent), .. }) => agent.keeps_place,
                Kind::Op(op) => op.effect != Effect::Read || op.signature.keeps_place,
                Kind::Fail(_) | Kind::Sleep(_) | Kind::Ask(_) | Kind::Emit { .. } => true,
                _ => false,
            },
            kind,
            call: None,
            when: None,
            timeout: None,
            retry: None,
            on_error: None,
            verify: None,
            update: Vec::new(),
            limits: Limits::default(),
            cache: None,
            depth: 0,
        };
        step.kind.blocks().iter().for_each(|block| step.contain(block));
        step
    }

    /// Takes on the effect of a block that is part of this step.
    pub fn contain(&mut self, block: &Block) {
        for inner in &block.steps {
            self.effect = self.effect.max(inner.effect);
            self.keeps_place |= inner.keeps_place;
            self.depth = self.depth.max(inner.depth + 1);
        }
    }

    pub fn op(&self) -> Option<&OpCall> {
        if let Kind::Op(op) = &self.kind { Some(op) } else { None }
    }

    pub fn agent(&self) -> Option<&Arc<Agent>> {
        self.op()?.agent.as_ref()
    }

    /// The effect of its own op, whatever its `on_error` does. A job may be interrupted, since only its worker writes.
    pub fn effect_of_op(&self) -> Effect {
        self.op().map_or(Effect::Read, |op| if self.is_job() { op.effect.min(Effect::Idempotent) } else { op.effect })
    }

    pub fn is_job(&self) -> bool {
        self.op().is_some_and(|op| op.signature.is_job)
    }

    /// The step that it reads a stream from.
    pub fn from(&self) -> Option<&Arc<str>> {
        match &self.kind {
            Kind::Op(op) => op.from.as_ref(),
            Kind::ForEach(ForEach { source: Source::Stream(id), .. }) => Some(id),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Set(Expr),
    Fail(Expr),
    Sleep(Expr),
    Ask(Ask),
    Receive {
        channel: Expr,
        count: Option<Expr>,
    },
    Emit {
        channel: Expr,
        value: Expr,
    },
    Cancel(CancelTarget),
    Op(OpCall),
    Do(Arc<Block>),
    Switch(Vec<(Option<Expr>, Arc<Block>)>),
    /// Each pass is a `do` step, whose block's `test` is `until`.
    Loop {
        pass: Arc<Step>,
        max: Expr,
    },
    ForEach(ForEach),
    Race(Arc<Block>),
    Workflow {
        file: Arc<File>,
        inputs: Expr,
    },
}

impl Kind {
    /// Its key in a workflow file, or the name of a registered op.
    pub fn name(&self) -> &str {
        match self {
            Self::Set(_) => "set",
            Self::Fail(_) => "fail",
            Self::Sleep(_) => "sleep",
            Self::Ask(_) => "ask",
            Self::Receive { .. } => "receive",
            Self::Emit { .. } => "emit",
            Self::Cancel(_) => "cancel",
            Self::Op(op) => &op.signature.name,
            Self::Do(_) => "do",
            Self::Switch(_) => "switch",
            Self::Loop { .. } => "loop",
            Self::ForEach(_) => "for_each",
            Self::Race(_) => "race",
            Self::Workflow { .. } => "workflow",
        }
    }

    pub fn blocks(&self) -> Vec<Arc<Block>> {
        match self {
            Self::Do(block) | Self::Race(block) => vec![block.clone()],
            Self::Switch(cases) => cases.iter().map(|(_, block)| block.clone()).collect(),
            Self::Loop { pass: item, .. } | Self::ForEach(ForEach { item, .. }) => item.kind.blocks(),
            Self::Workflow { file, .. } => vec![file.block.clone()],
            _ => Vec::new(),
        }
    }

    /// The step that each item or pass is.
    pub fn item(&self) -> Option<&Arc<Step>> {
        match self {
            Self::Loop { pass: item, .. } | Self::ForEach(ForEach { item, .. }) => Some(item),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct OpCall {
    pub signature: Arc<Signature>,
    pub args: Expr,
    pub effect: Effect,
    pub resources: Arc<Resources>,
    pub from: Option<Arc<str>>,
    /// The secrets that its arguments read.
    pub secrets: Vec<Arc<str>>,
    pub agent: Option<Arc<Agent>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub tool: Arc<str>,
    pub description: Arc<str>,
    pub takes: Type,
    pub args: Expr,
}

#[derive(Clone, Debug)]
pub(crate) struct Ask {
    pub prompt: Expr,
    /// The type as it was declared.
    pub declared: Value,
    pub ty: Type,
    pub timeout: Option<Duration>,
    pub default: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) enum CancelTarget {
    Step(Arc<str>),
    Item,
    Run,
}

#[derive(Clone, Debug)]
pub(crate) struct ForEach {
    /// Each item is a `do` step, whose block's `test` is `until`.
    pub item: Arc<Step>,
    pub source: Source,
    pub name: Option<Arc<str>>,
    pub concurrency: Expr,
    pub buffer: u64,
    pub overlap: Overlap,
    pub collect: Collect,
    /// The keys of outer state that items read, and those that they update.
    pub state_read: Vec<Arc<str>>,
    pub state_updated: Vec<Arc<str>>,
}

impl ForEach {
    pub fn has_until(&self) -> bool {
        matches!(&self.item.kind, Kind::Do(block) if block.test.is_some())
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    List(Expr),
    Stream(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Overlap {
    Queue,
    Replace,
    DropOldest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collect {
    Values,
    Outcomes,
    None,
}

#[derive(Clone, Debug)]
pub(crate) struct Retry {
    /// The first one included.
    pub attempts: u32,
    pub delay: Duration,
    pub max_delay: Duration,
    pub on: Option<Vec<Code>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Handler {
    pub on: Option<Vec<Code>>,
    pub block: Arc<Block>,
    /// It is written in an entry of `tools`, so it is part of what a call of that tool is allowed to do.
    pub of_tool: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    Replace,
    Add,
    Append,
    Extend,
    Update,
}

#[derive(Clone, Debug)]
pub(crate) struct Update {
    pub key: Arc<str>,
    pub merge: Merge,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub(crate) struct StateKey {
    pub name: Arc<str>,
    pub initial: Expr,
    pub merge: Merge,
    pub keep: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Cache {
    pub keep_for: Option<Duration>,
    /// For a step that is no op: its text, and what it reads from outside.
    pub definition: String,
    pub needs: Vec<Need>,
    /// Its text names other files or tools, so all of the workflow's text counts.
    pub refers_outside: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Block {
    /// The first `main` are its `steps`, and the rest its `finally`.
    pub steps: Vec<Arc<Step>>,
    pub main: usize,
    /// One for each step.
    pub links: Vec<Links>,
    pub index: HashMap<Arc<str>, usize, foldhash::fast::RandomState>,
    pub result: Option<Expr>,
    /// A condition that is evaluated with the result: `until` or `happened`.
    pub test: Option<Expr>,
    /// The steps that the result and the test read.
    pub result_reads: Vec<usize>,
    pub state: Vec<StateKey>,
    /// For each key that a step updates, the steps that read or update it.
    pub lanes: Vec<(Arc<str>, Vec<usize>)>,
    pub yields: Option<usize>,
}

/// How a step is tied to the others of its block.
#[derive(Debug, Default)]
pub(crate) struct Links {
    /// How many ends and starts of other steps it waits for.
    pub waits: u32,
    /// The steps that wait for its end, and those that wait for its start.
    pub on_end: Vec<usize>,
    pub on_start: Vec<usize>,
    /// The steps whose values it reads.
    pub reads: Vec<usize>,
    /// The steps whose streams it reads.
    pub streams: Vec<usize>,
    /// Another step or the result reads its value.
    pub is_read: bool,
    /// For each step that holds consumers of its stream, how many times they open it. `u32::MAX` is "any number".
    pub consumers: Vec<(usize, u32)>,
}
