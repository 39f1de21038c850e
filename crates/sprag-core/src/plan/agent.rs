//! What the checker works out for an `agent` step, and what its op is told when it starts.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Policy, Rule};
use crate::{Effect, Value, suggest};

/// How many agents may stand one inside another.
pub(crate) const MAX_AGENT_DEPTH: usize = 5;

const LONGEST_THREAD: usize = 200;

/// Refuses a value that an agent's `thread` cannot have.
pub(crate) fn check_thread(thread: &Value) -> Result<(), String> {
    match thread {
        Value::Null | Value::Bool(false) => Ok(()),
        Value::String(name) if (1..=LONGEST_THREAD).contains(&name.len()) && !name.contains(char::is_control) => Ok(()),
        number if number.as_i64().is_some() => Ok(()),
        _ => Err(format!("`thread` must be `false`, or a name of 1 to {LONGEST_THREAD} printable characters")),
    }
}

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
    /// The rules around it that only a server's list of tools can check.
    pub(crate) unchecked: Vec<Rule>,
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

    /// Refuses a rule that can match no call of its servers' `tools`, each of which comes with its JSON Schema. The
    /// error is a message and a hint.
    pub fn check_rules(&self, tools: &[(String, Value)]) -> Result<(), (String, Option<String>)> {
        let servers = self.servers();
        let is_listed = |rule: &&Rule| rule.servers.iter().all(|(server, _)| servers.contains(server.as_str()));
        for rule in self.unchecked.iter().filter(is_listed) {
            let refuse = |why: String, hint| Err((format!("the rule `{}` can never match: {why}", rule.text), hint));
            let named = tools.iter().filter(|(name, _)| rule.names(name));
            // A schema without `properties` may take anything.
            let declared: Option<Vec<_>> = named.map(|(_, schema)| schema.get("properties")?.as_object()).collect();
            let Some(declared) = declared else { continue };
            let arguments = || declared.iter().flat_map(|properties| properties.keys());
            if declared.is_empty() {
                let hint = suggest::hint(rule.name(), tools.iter().map(|(name, _)| name.as_str()));
                return refuse("its server has no such tool".into(), hint);
            }
            if !rule.is_whole() && arguments().next().is_none() {
                return refuse("the tool takes no arguments".into(), None);
            }
            if let Some((field, _)) = rule.field().filter(|(field, _)| !arguments().any(|name| name == *field)) {
                return refuse(format!("the tool has no argument `{field}`"), suggest::hint(field, arguments()));
            }
        }
        Ok(())
    }

    /// Whether every call of the tool would be denied.
    pub fn denies(&self, tool: &str) -> bool {
        self.denied.iter().any(|rule| rule.names(tool))
    }
}
