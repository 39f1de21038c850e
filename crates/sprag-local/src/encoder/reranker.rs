//! A cross-encoder, which reads a query and a text together and scores how well they match.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::bert::{self, Bert, Classifier};
use super::modules::{self, Module, Settings, Usage};
use super::tokens::{self, Tokens};
use super::{Counted, check_finite};
use crate::error::{Error, Result};
use crate::files::Files;
use crate::role::Role;
use crate::weights::Weights;
use crate::worker::Cancel;

pub struct Reranker {
    tokens: Tokens,
    network: Bert,
    classifier: Classifier,
    scale: Scale,
}

enum Scale {
    Logit,
    Sigmoid,
}

#[derive(Deserialize)]
struct Config {
    id2label: Option<Map<String, Value>>,
    sentence_transformers: Option<Usage>,
    sbert_ce_default_activation_function: Option<String>,
}

impl Reranker {
    pub fn load(files: &Files) -> Result<Self> {
        let identity = Role::Reranker.check(files)?;
        let network = bert::Config::read(files, &identity.model_type)?;
        let config: Config = files.json("config.json")?;
        let labels = config.id2label.as_ref().map_or(2, Map::len);
        if labels != 1 {
            return Err(Error::unusable(format!("it is a classifier with {labels} labels, not a reranking model")));
        }
        let (settings, usage) = match files.json_if_any::<Vec<Module>>("modules.json")?.as_deref() {
            None => (Settings::default(), Usage::default()),
            Some([only]) if only.is_network() => (Settings::read(files)?, Usage::read(files)?),
            Some(modules) => return Err(modules::unsupported(modules)),
        };
        if !usage.default_prompt().is_empty() {
            return Err(Error::unsupported("a reranking model with a prompt"));
        }
        let scale = Scale::of(usage, config)?;
        let tokens = Tokens::load(files, &settings, network.max_tokens())?;
        let weights = Weights::require(files)?;
        let classifier = Classifier::load(&network, &weights)?;
        Ok(Self { tokens, network: Bert::load(&network, &weights)?, classifier, scale })
    }

    pub fn score(&self, query: &str, texts: &[String], truncate: bool, cancel: &Cancel) -> Result<Counted<f32>> {
        let query = self.tokens.encode(query, "the query")?;
        let pair = |(index, text): (usize, &String)| {
            cancel.check()?;
            let name = format!("the text at index {index}");
            let text = self.tokens.encode(text, &name)?;
            self.tokens.sequence(query.clone(), Some(text), truncate, &format!("with the query, {name}"))
        };
        let sequences = texts.iter().enumerate().map(pair).collect::<Result<Vec<_>>>()?;
        let logits = self.network.run(&sequences, cancel, |states| self.classifier.logit(&states))?;
        check_finite(&logits)?;
        let values = match self.scale {
            Scale::Logit => logits,
            Scale::Sigmoid => logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect(),
        };
        Ok(Counted { values, tokens: tokens::count(&sequences) })
    }
}

impl Scale {
    /// The setting has had three places. The newest wins.
    fn of(usage: Usage, config: Config) -> Result<Self> {
        let class = usage.activation_fn.or(config.sentence_transformers.and_then(|usage| usage.activation_fn));
        match class.or(config.sbert_ce_default_activation_function).as_deref() {
            None | Some("torch.nn.modules.activation.Sigmoid" | "torch.nn.Sigmoid") => Ok(Self::Sigmoid),
            Some("torch.nn.modules.linear.Identity" | "torch.nn.Identity") => Ok(Self::Logit),
            Some(other) => Err(Error::unsupported(format_args!("the activation `{other}`"))),
        }
    }
}
