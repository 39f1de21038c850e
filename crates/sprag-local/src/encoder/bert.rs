//! The network of BERT, which RoBERTa, XLM-RoBERTa and DistilBERT share under other names.

use candle_core::{Device, Module, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::{LayerNorm, Linear};
use serde::Deserialize;

use super::tokens::Sequence;
use crate::error::{Error, Result};
use crate::files::Files;
use crate::kernels::gelu;
use crate::weights::Weights;
use crate::worker::Cancel;

/// Short texts share their matrix products, up to this many tokens.
const BATCH: usize = 512;

type Activation = fn(&Tensor) -> candle_core::Result<Tensor>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Bert,
    Roberta,
    Distilbert,
}

#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    vocab_size: usize,
    #[serde(alias = "dim")]
    hidden_size: usize,
    #[serde(alias = "n_layers")]
    num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    num_attention_heads: usize,
    #[serde(alias = "hidden_dim")]
    intermediate_size: usize,
    #[serde(alias = "activation")]
    hidden_act: String,
    max_position_embeddings: usize,
    type_vocab_size: Option<usize>,
    layer_norm_eps: Option<f64>,
    pad_token_id: Option<u16>,
    position_embedding_type: Option<String>,
    is_decoder: Option<bool>,
}

impl Config {
    pub fn read(files: &Files, model_type: &str) -> Result<Self> {
        if !matches!(model_type, "bert" | "roberta" | "xlm-roberta" | "distilbert") {
            return Err(Error::unsupported(format_args!("the architecture `{model_type}`")));
        }
        let config: Self = files.json("config.json")?;
        if config.position_embedding_type.as_ref().is_some_and(|kind| kind != "absolute") {
            return Err(Error::unsupported("a position embedding that is not absolute"));
        }
        if config.is_decoder == Some(true) {
            return Err(Error::unsupported("BERT as a decoder"));
        }
        if config.hidden_size == 0 || !config.hidden_size.is_multiple_of(config.num_attention_heads) {
            return Err(Error::unusable("in its config.json, the heads do not divide the hidden size"));
        }
        config.activation()?;
        Ok(config)
    }

    pub fn max_tokens(&self) -> usize {
        self.max_position_embeddings.saturating_sub(self.padding().map_or(0, |padding| padding as usize + 1))
    }

    fn family(&self) -> Family {
        match self.model_type.as_str() {
            "bert" => Family::Bert,
            "distilbert" => Family::Distilbert,
            _ => Family::Roberta,
        }
    }

    /// RoBERTa counts positions from after the id of its padding token.
    fn padding(&self) -> Option<u32> {
        (self.family() == Family::Roberta).then(|| self.pad_token_id.unwrap_or(1).into())
    }

    fn activation(&self) -> Result<Activation> {
        match self.hidden_act.as_str() {
            "gelu" => Ok(gelu),
            "gelu_new" | "gelu_pytorch_tanh" => Ok(Tensor::gelu),
            "relu" => Ok(Tensor::relu),
            other => Err(Error::unsupported(format_args!("the activation `{other}`"))),
        }
    }

    fn norm(&self, weights: &Weights, name: &str) -> Result<LayerNorm> {
        let part = |new: &str, old: &str| {
            let part = if weights.has(&format!("{name}.{old}")) { old } else { new };
            weights.get(&format!("{name}.{part}"), &[self.hidden_size])
        };
        Ok(LayerNorm::new(part("weight", "gamma")?, part("bias", "beta")?, self.layer_norm_eps.unwrap_or(1e-12)))
    }
}

pub struct Bert {
    words: Tensor,
    positions: Tensor,
    segments: Option<Tensor>,
    norm: LayerNorm,
    layers: Vec<Layer>,
    padding: Option<u32>,
}

impl Bert {
    pub fn load(config: &Config, weights: &Weights) -> Result<Self> {
        let roots = ["bert.", "roberta.", "distilbert."];
        let root = roots.into_iter().find(|root| weights.has(&format!("{root}embeddings.word_embeddings.weight")));
        let root = root.unwrap_or("");
        let table = |name: &str, rows: usize| {
            weights.get(&format!("{root}embeddings.{name}_embeddings.weight"), &[rows, config.hidden_size])
        };
        let segments = || table("token_type", config.type_vocab_size.unwrap_or(2));
        let layers = (0..config.num_hidden_layers).map(|index| Layer::load(config, weights, root, index));
        Ok(Self {
            words: table("word", config.vocab_size)?,
            positions: table("position", config.max_position_embeddings)?,
            segments: (config.family() != Family::Distilbert).then(segments).transpose()?,
            norm: config.norm(weights, &format!("{root}embeddings.LayerNorm"))?,
            layers: layers.collect::<Result<_>>()?,
            padding: config.padding(),
        })
    }

    /// Gives `each` the states of one sequence after another, with a row for each token.
    pub fn run<T>(
        &self,
        sequences: &[Sequence],
        cancel: &Cancel,
        each: impl Fn(Tensor) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut values, mut rest) = (Vec::with_capacity(sequences.len()), sequences);
        while !rest.is_empty() {
            let fitting = spans(rest).take_while(|(start, length)| start + length <= BATCH).count();
            let (batch, later) = rest.split_at(fitting.max(1));
            let mut states = self.embed(batch)?;
            for layer in &self.layers {
                cancel.check()?;
                states = layer.forward(&states, batch)?;
            }
            for (start, length) in spans(batch) {
                values.push(each(states.narrow(0, start, length)?)?);
            }
            rest = later;
        }
        Ok(values)
    }

    fn embed(&self, batch: &[Sequence]) -> candle_core::Result<Tensor> {
        let rows = |table: &Tensor, of: &dyn Fn(&Sequence) -> Vec<u32>| {
            table.index_select(&Tensor::from_iter(batch.iter().flat_map(of), &Device::Cpu)?, 0)
        };
        let mut sum = rows(&self.words, &|sequence| sequence.ids.clone())?;
        if let Some(segments) = &self.segments {
            sum = (sum + rows(segments, &|sequence| sequence.segments.clone())?)?;
        }
        self.norm.forward(&(sum + rows(&self.positions, &|sequence| self.positions_of(&sequence.ids))?)?)
    }

    fn positions_of(&self, ids: &[u32]) -> Vec<u32> {
        let Some(padding) = self.padding else { return (0..).take(ids.len()).collect() };
        let mut last = padding;
        let position = |id: &u32| {
            last += u32::from(*id != padding);
            if *id == padding { padding } else { last }
        };
        ids.iter().map(position).collect()
    }
}

/// The start and length of each sequence. They lie end to end, so there is no padding to compute or to mask.
fn spans(batch: &[Sequence]) -> impl Iterator<Item = (usize, usize)> {
    batch.iter().scan(0, |end, sequence| {
        let start = std::mem::replace(end, *end + sequence.ids.len());
        Some((start, sequence.ids.len()))
    })
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    merge: Linear,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    output_norm: LayerNorm,
    activation: Activation,
    heads: usize,
}

impl Layer {
    fn load(config: &Config, weights: &Weights, root: &str, index: usize) -> Result<Self> {
        let name = |bert: &str, distilbert: &str| match config.family() {
            Family::Bert | Family::Roberta => format!("{root}encoder.layer.{index}.{bert}"),
            Family::Distilbert => format!("{root}transformer.layer.{index}.{distilbert}"),
        };
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        Ok(Self {
            query: weights.linear(&name("attention.self.query", "attention.q_lin"), width, width, true)?,
            key: weights.linear(&name("attention.self.key", "attention.k_lin"), width, width, true)?,
            value: weights.linear(&name("attention.self.value", "attention.v_lin"), width, width, true)?,
            merge: weights.linear(&name("attention.output.dense", "attention.out_lin"), width, width, true)?,
            attention_norm: config.norm(weights, &name("attention.output.LayerNorm", "sa_layer_norm"))?,
            up: weights.linear(&name("intermediate.dense", "ffn.lin1"), width, inner, true)?,
            down: weights.linear(&name("output.dense", "ffn.lin2"), inner, width, true)?,
            output_norm: config.norm(weights, &name("output.LayerNorm", "output_layer_norm"))?,
            activation: config.activation()?,
            heads: config.num_attention_heads,
        })
    }

    fn forward(&self, states: &Tensor, batch: &[Sequence]) -> candle_core::Result<Tensor> {
        let size = states.dim(1)? / self.heads;
        let queries = (self.query.forward(states)? / (size as f64).sqrt())?;
        let (keys, values) = (self.key.forward(states)?, self.value.forward(states)?);
        let attend = |(start, length): (usize, usize)| {
            let by_head = |all: &Tensor| {
                all.narrow(0, start, length)?.reshape((length, self.heads, size))?.transpose(0, 1)?.contiguous()
            };
            let shares = softmax_last_dim(&by_head(&queries)?.matmul(&by_head(&keys)?.t()?)?)?;
            shares.matmul(&by_head(&values)?)?.transpose(0, 1)?.reshape((length, self.heads * size))
        };
        let attended = Tensor::cat(&spans(batch).map(attend).collect::<candle_core::Result<Vec<_>>>()?, 0)?;
        let states = self.attention_norm.forward(&(self.merge.forward(&attended)? + states)?)?;
        let inner = (self.activation)(&self.up.forward(&states)?)?;
        self.output_norm.forward(&(self.down.forward(&inner)? + states)?)
    }
}

/// The head of a cross-encoder, which turns the state of the first token into one number.
pub struct Classifier {
    dense: Linear,
    output: Linear,
    family: Family,
}

impl Classifier {
    pub fn load(config: &Config, weights: &Weights) -> Result<Self> {
        let (dense, output) = match config.family() {
            Family::Bert => ("bert.pooler.dense", "classifier"),
            Family::Roberta => ("classifier.dense", "classifier.out_proj"),
            Family::Distilbert => ("pre_classifier", "classifier"),
        };
        let width = config.hidden_size;
        let (dense, output) = (weights.linear(dense, width, width, true)?, weights.linear(output, width, 1, true)?);
        Ok(Self { dense, output, family: config.family() })
    }

    pub fn logit(&self, states: &Tensor) -> Result<f32> {
        let first = self.dense.forward(&states.narrow(0, 0, 1)?)?;
        let first = match self.family {
            Family::Bert | Family::Roberta => first.tanh()?,
            Family::Distilbert => first.relu()?,
        };
        Ok(self.output.forward(&first)?.reshape(())?.to_scalar()?)
    }
}
