//! Makes one vector of the states of a text's tokens.

use std::collections::BTreeMap;

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::Value;

use super::modules::{self, Module};
use crate::error::{Error, Result};
use crate::files::Files;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    First,
    Max,
    Mean,
    MeanSqrt,
    Last,
}

pub struct Pooling {
    mode: Mode,
    pub includes_prompt: bool,
    normalizes: bool,
}

#[derive(Deserialize)]
struct Config {
    pooling_mode: Option<Value>,
    include_prompt: Option<bool>,
    /// Older versions have a flag for each mode.
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl Pooling {
    pub fn read(files: &Files, modules: &[Module]) -> Result<Self> {
        let (module, normalizes) = match modules {
            [network, pooling, rest @ ..]
                if network.is_network()
                    && pooling.name() == "Pooling"
                    && rest.iter().all(|module| module.name() == "Normalize") =>
            {
                (pooling, !rest.is_empty())
            }
            _ => return Err(modules::unsupported(modules)),
        };
        let config: Config = files.json(&format!("{}/config.json", module.path))?;
        let (mode, includes_prompt) = (config.mode()?, config.include_prompt.unwrap_or(true));
        // The versions of sentence-transformers disagree on which token is then the first.
        if mode == Mode::First && !includes_prompt {
            return Err(Error::unsupported("pooling by the first token without the prompt"));
        }
        Ok(Self { mode, includes_prompt, normalizes })
    }

    /// `states` has a row for each token that counts, and at least one.
    pub fn apply(&self, states: &Tensor) -> Result<Vec<f32>> {
        let tokens = states.dim(0)?;
        let pooled = match self.mode {
            Mode::First => states.get(0)?,
            Mode::Max => states.max(0)?,
            Mode::Mean => states.mean(0)?,
            Mode::MeanSqrt => (states.sum(0)? / (tokens as f64).sqrt())?,
            Mode::Last => states.get(tokens.saturating_sub(1))?,
        };
        let mut vector: Vec<f32> = pooled.to_vec1()?;
        if self.normalizes {
            let length = vector.iter().map(|x| f64::from(*x).powi(2)).sum::<f64>().sqrt().max(1e-12);
            vector.iter_mut().for_each(|x| *x = (f64::from(*x) / length) as f32);
        }
        Ok(vector)
    }
}

impl Config {
    fn mode(&self) -> Result<Mode> {
        let flags = self.others.iter().filter(|(_, value)| **value == Value::Bool(true));
        let names: Vec<&str> = match &self.pooling_mode {
            Some(Value::Array(names)) => names.iter().map(|name| name.as_str().unwrap_or("?")).collect(),
            Some(name) => vec![name.as_str().unwrap_or("?")],
            None => flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect(),
        };
        match names[..] {
            ["cls" | "cls_token"] => Ok(Mode::First),
            ["max" | "max_tokens"] => Ok(Mode::Max),
            ["mean" | "mean_tokens"] => Ok(Mode::Mean),
            ["mean_sqrt_len_tokens"] => Ok(Mode::MeanSqrt),
            ["lasttoken"] => Ok(Mode::Last),
            _ => Err(Error::unsupported(format_args!("pooling by [{}]", names.join(", ")))),
        }
    }
}
