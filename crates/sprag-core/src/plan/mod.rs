//! A workflow after the checker: what the scheduler runs.

mod agent;
mod bundle;
mod graph;
mod limits;
mod locate;
mod policy;
mod step;
mod subject;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use agent::check_thread;
pub(crate) use agent::{Agent, MAX_AGENT_DEPTH};
pub use agent::{Brief, Offer};
pub use bundle::{Bundle, Files};
pub use graph::{Graph, GraphBlock, GraphStep, Tie};
pub use limits::{Limit, Limits};
pub(crate) use locate::Position;
pub(crate) use policy::{Policy, Rule, Verdict};
pub(crate) use step::*;
pub(crate) use subject::Subject;

use crate::catalog::{Catalog, Signature};
use crate::fields::Problem;
use crate::resources::Resources;
use crate::template::Templates;
use crate::{Code, Error, Map, Type, Value};

/// When a run's events reach the disk. In every mode they do before a write, a question or the outcome leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Durability {
    /// A step's outcome is on disk before an op that depends on it starts.
    #[default]
    Sync,
    /// In the background.
    Async,
    /// When the run parks or ends.
    Exit,
    /// Only writes and the outcome are kept, and the run cannot be resumed.
    None,
}

impl Durability {
    pub const NAMES: [(&str, Self); 4] =
        [("sync", Self::Sync), ("async", Self::Async), ("exit", Self::Exit), ("none", Self::None)];
}

/// A place where the workflow uses an op.
#[derive(Debug)]
pub struct OpUse {
    pub signature: Arc<Signature>,
    /// The arguments that hold no template.
    pub known: Map,
    pub resources: Arc<Resources>,
}

/// A checked workflow with everything that it includes.
#[derive(Debug)]
pub struct Workflow {
    pub name: String,
    pub description: Option<String>,
    pub durability: Durability,
    pub bundle: Bundle,
    pub ops: Vec<OpUse>,
    /// The environment variables that it reads as `secrets`.
    pub secrets: Vec<Arc<str>>,
    /// Those that hold the keys of its resources.
    pub key_variables: Vec<String>,
    /// Why `limits.cost` cannot be held, if it cannot.
    pub unpriced: Option<String>,
    /// Its `sprag.yaml` has `temporal`.
    pub is_for_cluster: bool,
    /// One of its files has a `policy` or `hooks`.
    pub(crate) has_rules: bool,
    /// The channels that it receives from, or `None` if a template names one.
    pub channels: Option<Vec<Arc<str>>>,
    pub(crate) root: Arc<Step>,
    pub(crate) file: Arc<File>,
    pub(crate) templates: Templates,
    pub(crate) catalog: Catalog,
}

impl Workflow {
    pub fn inputs(&self) -> &Type {
        &self.file.inputs
    }

    /// The inputs with their defaults, or the refusal `invalid_input`.
    pub fn conform_inputs(&self, inputs: &Value) -> Result<Value, Error> {
        crate::value::check_limits(inputs).map_err(|why| Error::new(Code::InvalidInput, why))?;
        self.inputs().conform(inputs).map_err(|problems| {
            Error::new(
                Code::InvalidInput,
                format!("the inputs do not fit `{}`: {}", self.name, Problem::summary(&problems)),
            )
        })
    }

    /// The keys of `state` that have `keep: thread`.
    pub fn kept_state(&self) -> impl Iterator<Item = &Arc<str>> {
        self.file.block.state.iter().filter(|key| key.keep).map(|key| &key.name)
    }
}

/// One workflow file, which may be the run's own or a sub-workflow.
#[derive(Debug)]
pub(crate) struct File {
    pub inputs: Type,
    pub block: Arc<Block>,
    pub limits: Limits,
    pub policy: Option<Policy>,
    pub before: Vec<Arc<str>>,
    pub after: Vec<Arc<str>>,
    pub tools: BTreeMap<Arc<str>, Arc<Step>>,
    pub resources: Arc<Resources>,
}
