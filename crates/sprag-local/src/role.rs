//! What a model is for, by its config.json. This is settled before any weights are downloaded.

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::files::Files;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Embedder,
    Reranker,
    Chat,
}

#[derive(Deserialize)]
pub struct Identity {
    pub model_type: String,
    architectures: Option<Vec<String>>,
    /// The model that this one was exported or trained from.
    #[serde(rename = "_name_or_path")]
    pub origin: Option<String>,
    quantization_config: Option<Value>,
    auto_map: Option<Value>,
}

impl Role {
    fn noun(self) -> &'static str {
        match self {
            Self::Embedder => "an embedding model",
            Self::Reranker => "a reranking model",
            Self::Chat => "a chat model",
        }
    }

    pub fn check(self, files: &Files) -> Result<Identity> {
        let identity: Identity = files.json("config.json")?;
        let class = identity.architectures.iter().flatten().next().map_or("", String::as_str);
        // Some embedders keep the class that they were trained from. Their modules.json is what tells.
        let endings = [
            ("ForCausalLM", Self::Chat),
            ("LMHeadModel", Self::Chat),
            ("ForSequenceClassification", Self::Reranker),
            ("ForMaskedLM", Self::Embedder),
            ("Model", Self::Embedder),
        ];
        match endings.into_iter().find(|(ending, _)| class.ends_with(ending)) {
            None if class.is_empty() => Err(Error::unusable("its config.json names no architecture")),
            None => Err(Error::unsupported(format_args!("the architecture {class}"))),
            Some((_, role)) if role != self => {
                Err(Error::unusable(format!("it is {} ({class}), not {}", role.noun(), self.noun())))
            }
            Some(_) if identity.quantization_config.is_some() => Err(Error::unsupported("a quantised model")),
            Some(_) if identity.auto_map.is_some() => Err(Error::unsupported("a model with Python code of its own")),
            Some(_) => Ok(identity),
        }
    }
}
