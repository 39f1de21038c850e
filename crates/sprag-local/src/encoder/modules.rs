//! The files in which sentence-transformers says what is done before and after the network.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Purpose;
use crate::error::{Error, Result};
use crate::files::Files;

/// An entry of modules.json.
#[derive(Deserialize)]
pub struct Module {
    #[serde(rename = "type")]
    class: String,
    pub path: String,
}

impl Module {
    /// The library has moved its classes about, but kept their names. One from elsewhere keeps its whole path.
    pub fn name(&self) -> &str {
        match self.class.rsplit_once('.') {
            Some((_, name)) if self.class.starts_with("sentence_transformers.") => name,
            _ => &self.class,
        }
    }

    /// Whether this is the network whose files are at the top of the model.
    pub fn is_network(&self) -> bool {
        self.name() == "Transformer" && self.path.is_empty()
    }
}

pub fn unsupported(modules: &[Module]) -> Error {
    let names: Vec<&str> = modules.iter().map(Module::name).collect();
    Error::unsupported(format_args!("the chain of modules [{}]", names.join(", ")))
}

/// sentence_bert_config.json
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub max_seq_length: Option<usize>,
    pub do_lower_case: bool,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl Settings {
    pub fn read(files: &Files) -> Result<Self> {
        let Some(settings) = files.json_if_any::<Self>("sentence_bert_config.json")? else {
            return Ok(Self::default());
        };
        // These follow from the architecture, or change only the speed.
        let harmless = ["transformer_task", "modality_config", "module_output_name", "unpad_inputs"];
        let is_set = |value: &Value| !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty());
        match settings.others.iter().find(|(key, value)| is_set(value) && !harmless.contains(&key.as_str())) {
            Some((key, _)) => Err(Error::unsupported(format_args!("`{key}` in sentence_bert_config.json"))),
            None => Ok(settings),
        }
    }
}

/// config_sentence_transformers.json
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    prompts: BTreeMap<String, Option<String>>,
    default_prompt_name: Option<String>,
    pub truncate_dim: Option<std::num::NonZeroUsize>,
    pub activation_fn: Option<String>,
}

impl Usage {
    pub fn read(files: &Files) -> Result<Self> {
        Ok(files.json_if_any("config_sentence_transformers.json")?.unwrap_or_else(Self::default))
    }

    pub fn prompt(&self, purpose: Purpose) -> &str {
        let names: &[&str] = match purpose {
            Purpose::Query => &["query"],
            Purpose::Document => &["document", "passage", "corpus"],
        };
        names.iter().find_map(|name| self.named(name)).unwrap_or(self.default_prompt())
    }

    pub fn default_prompt(&self) -> &str {
        self.default_prompt_name.as_ref().and_then(|name| self.named(name)).unwrap_or("")
    }

    fn named(&self, name: &str) -> Option<&str> {
        self.prompts.get(name)?.as_deref()
    }
}
