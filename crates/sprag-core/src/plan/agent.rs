//! What the checker works out for an `agent` step, and what its op is told when it starts.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Policy, Rule};
use crate::{Effect, Value};

/// How many agents may stand one inside another.
pub(crate) const MAX_AGENT_DEPTH: usize = 5;

#[derive(Debug)]
pub(crate) struct Agent {
    /// The entries of `tools`, registered ops and built-in tools that it lists.
    pub tools: Vec<Arc<str>>,
    /// Patterns such as `github.*`.
    pub remote: Vec<Rule>,
    pub policy: Policy,
    pub tells_model: bool,
    /// That of its tools. It only orders the step: the agent's own op is a read.
    pub effect: Effect,
    pub keeps_place: bool,
    /// A digest of how its tools are defined.
    pub definitions: String,
}

/// A tool as a model sees it.
#[derive(Clone, Debug)]
pub struct Offer {
    pub name: Arc<str>,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
    /// The kind of step or the op behind it, which says what its value looks like.
    pub kind: Arc<str>,
    pub is_built_in: bool,
    pub keeps_place: bool,
}

/// What one start of an agent may use.
#[derive(Debug)]
pub struct Brief {
    /// Without those that a policy denies.
    pub offers: Vec<Offer>,
    /// The conversation that it has to itself while it runs, if it has a thread.
    pub conversation: Option<String>,
    pub(crate) remote: Vec<Rule>,
    pub(crate) denied: Vec<Rule>,
}

impl Brief {
    /// The MCP servers whose tools it lists.
    pub fn servers(&self) -> BTreeSet<&str> {
        self.remote.iter().filter_map(|rule| Some(rule.name().split_once('.')?.0)).collect()
    }

    /// Whether the agent lists the MCP tool `server.tool`.
    pub fn lists(&self, tool: &str) -> bool {
        self.remote.iter().any(|rule| rule.names(tool))
    }

    /// A pattern that none of these MCP tools fits.
    pub fn unmatched(&self, tools: &[String]) -> Option<&str> {
        self.remote.iter().find(|rule| !tools.iter().any(|tool| rule.names(tool))).map(Rule::name)
    }

    /// Whether every call of the tool would be denied.
    pub fn denies(&self, tool: &str) -> bool {
        self.denied.iter().any(|rule| rule.names(tool))
    }
}
