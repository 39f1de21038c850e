//! The argument `turn` of `llm`, with which an op such as an agent offers tools. A workflow cannot write it.
//!
//! Call `llm` as a child with `turn` and `messages`, each made with `sprag_core::value::from_serde`, the latter from
//! [`crate::message::Message`]s. The value then has one more field, `message`: the reply, with its reasoning and calls,
//! to append to the conversation unchanged. If it calls tools, `finish` is `tool_calls` and `output` is null.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::wire;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Turn {
    pub tools: Vec<Tool>,
    pub choice: Choice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    /// Up to 64 of `A-Z a-z 0-9 _ -`, starting with a letter or `_`.
    pub name: String,
    pub description: String,
    /// The JSON Schema of the arguments. Calls are not validated against it here.
    pub parameters: Json,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    #[default]
    Auto,
    /// For a last turn. Keep `tools` as it was: caches and some providers need that.
    None,
    Required,
    Named(String),
}

impl Turn {
    pub(crate) fn into_wire(self) -> (Vec<wire::Tool>, wire::ToolChoice) {
        let tool = |Tool { name, description, parameters }| wire::Tool { name, description, parameters };
        let choice = match self.choice {
            Choice::Auto => wire::ToolChoice::Auto,
            Choice::None => wire::ToolChoice::None,
            Choice::Required => wire::ToolChoice::Required,
            Choice::Named(name) => wire::ToolChoice::Named(name),
        };
        (self.tools.into_iter().map(tool).collect(), choice)
    }
}
