//! A model that turns a text into a vector.

use std::path::Path;

use candle_core::Tensor;

use super::bert::{self, Bert};
use super::modules::{Module, Settings, Usage};
use super::onnx::Onnx;
use super::pooling::Pooling;
use super::tokens::{self, Tokens};
use super::{Counted, Purpose, check_finite};
use crate::error::{Error, Kind, Result};
use crate::files::{Files, Source};
use crate::role::{Identity, Role};
use crate::weights::Weights;
use crate::worker::Cancel;

pub struct Embedder {
    tokens: Tokens,
    network: Network,
    pooling: Pooling,
    usage: Usage,
}

enum Network {
    Bert(Bert),
    Onnx(Onnx),
}

impl Embedder {
    pub fn load(files: &Files) -> Result<Self> {
        let identity = Role::Embedder.check(files)?;
        let config = bert::Config::read(files, &identity.model_type)?;
        let (pooling, settings, usage) = match files.json_if_any::<Vec<Module>>("modules.json")? {
            Some(modules) => recipe(files, &modules)?,
            None => recipe_of_origin(files, &identity)?,
        };
        let tokens = Tokens::load(files, &settings, config.max_tokens())?;
        let network = match Weights::open(files)? {
            Some(weights) => Network::Bert(Bert::load(&config, &weights)?),
            None => {
                let none = || Error::unsupported("a model with neither safetensors nor ONNX weights");
                Network::Onnx(Onnx::load(&Onnx::find(files)?.ok_or_else(none)?)?)
            }
        };
        Ok(Self { tokens, network, pooling, usage })
    }

    pub fn embed(&self, texts: &[String], purpose: Purpose, cut: bool, cancel: &Cancel) -> Result<Counted<Vec<f32>>> {
        let prompt = self.usage.prompt(purpose);
        let sequence = |text: &str, name: &str| {
            cancel.check()?;
            self.tokens.sequence(self.tokens.encode(&format!("{prompt}{text}"), name)?, None, cut, name)
        };
        let sequences =
            texts.iter().enumerate().map(|(index, text)| sequence(text, &format!("the text at index {index}")));
        let sequences = sequences.collect::<Result<Vec<_>>>()?;
        // The mark of the start goes with the prompt, and the mark of the end with the text.
        let is_left_out = !self.pooling.includes_prompt && !prompt.is_empty();
        let skipped = if is_left_out { sequence("", "the prompt")?.ids.len() - 1 } else { 0 };
        let pool = |states: Tensor| {
            let mut vector =
                self.pooling.apply(&states.narrow(0, skipped, states.dim(0)?.saturating_sub(skipped))?)?;
            vector.truncate(self.usage.truncate_dim.map_or(usize::MAX, usize::from));
            check_finite(&vector).map(|()| vector)
        };
        let values = match &self.network {
            Network::Bert(bert) => bert.run(&sequences, cancel, pool)?,
            Network::Onnx(onnx) => {
                let each = |sequence| cancel.check().and_then(|()| pool(onnx.run(sequence)?));
                sequences.iter().map(each).collect::<Result<_>>()?
            }
        };
        Ok(Counted { values, tokens: tokens::count(&sequences) })
    }
}

fn recipe(files: &Files, modules: &[Module]) -> Result<(Pooling, Settings, Usage)> {
    Ok((Pooling::read(files, modules)?, Settings::read(files)?, Usage::read(files)?))
}

/// An ONNX export leaves modules.json behind, but names the model that has it. Pooling is never guessed, since the
/// wrong one gives vectors that look right.
fn recipe_of_origin(files: &Files, identity: &Identity) -> Result<(Pooling, Settings, Usage)> {
    let unknown = |more: String| {
        Error::unusable(format!("it has no modules.json to say how its tokens are pooled{more}"))
            .hint("choose a sentence-transformers model, or add modules.json and 1_Pooling/config.json to a folder")
    };
    let origin = identity.origin.as_ref().filter(|name| name.contains('/') && !Path::new(name).is_absolute());
    // In a model that is not an export, the name is of the model that it was trained from, which may pool otherwise.
    let name = match origin {
        Some(name) if Onnx::find(files)?.is_some() && Weights::open(files)?.is_none() => name,
        _ => return Err(unknown(String::new())),
    };
    let read = || {
        let origin = Files::open(&Source { name: name.clone(), revision: None }, &files.cancel)?;
        recipe(&origin, &origin.json::<Vec<Module>>("modules.json")?)
    };
    read().map_err(|error| {
        let refusal = unknown(format!(", and `{name}`, which it was exported from, does not help: {error}"));
        if error.kind == Kind::Unavailable { Error { message: refusal.message, ..error } } else { refusal }
    })
}
