//! The network of Llama, Qwen2 and Qwen3, with a cache that outlives a request.

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::rope;
use candle_nn::{Linear, RmsNorm};

use super::config::{Config, Family};
use crate::error::{Error, Result};
use crate::kernels::{linear, matmul};
use crate::weights::Weights;
use crate::worker::Cancel;

/// A prompt is read this many tokens at a time, which bounds the memory of attention and the wait for a cancel.
const CHUNK: usize = 256;

pub struct Decoder {
    words: Tensor,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
    frequencies: Vec<f32>,
    /// The tokens whose keys and values every layer holds. What lies beyond them is stale, so a pass that is cancelled
    /// or fails leaves nothing to repair.
    seen: Vec<u32>,
}

impl Decoder {
    pub fn load(config: &Config, weights: &Weights) -> Result<Self> {
        let words = weights.get("model.embed_tokens.weight", &[config.vocab_size, config.hidden_size])?;
        let head = if config.tie_word_embeddings {
            Linear::new(words.clone(), None)
        } else {
            weights.linear("lm_head", config.hidden_size, config.vocab_size, false)?
        };
        let layers = (0..config.num_hidden_layers).map(|index| Layer::load(config, weights, index));
        Ok(Self {
            words,
            layers: layers.collect::<Result<_>>()?,
            norm: norm(config, weights, "model.norm", config.hidden_size)?,
            head,
            frequencies: config.frequencies()?,
            seen: Vec::new(),
        })
    }

    /// The logits of the token after `tokens`. The start that they share with those of the last call is not read again.
    pub fn logits(&mut self, tokens: &[u32], cancel: &Cancel) -> Result<Vec<f32>> {
        let shared = self.seen.iter().zip(tokens).take_while(|(seen, token)| seen == token).count();
        self.seen.truncate(shared.min(tokens.len().saturating_sub(1)));
        let mut last = None;
        for chunk in tokens[self.seen.len()..].chunks(CHUNK) {
            let place = Place::new(self.seen.len(), chunk.len(), &self.frequencies)?;
            let mut states = self.words.index_select(&Tensor::new(chunk, &Device::Cpu)?, 0)?;
            for layer in &mut self.layers {
                cancel.check()?;
                states = layer.forward(&states, &place)?;
            }
            self.seen.extend(chunk);
            last = Some(states.narrow(0, chunk.len() - 1, 1)?);
        }
        let last = last.ok_or_else(|| Error::unusable("the prompt has no tokens"))?;
        Ok(linear(&self.head, &self.norm.forward(&last)?)?.flatten_all()?.to_vec1()?)
    }
}

fn norm(config: &Config, weights: &Weights, name: &str, size: usize) -> Result<RmsNorm> {
    Ok(RmsNorm::new(weights.get(&format!("{name}.weight"), &[size])?, config.rms_norm_eps))
}

/// Where a chunk stands in the context.
struct Place {
    start: usize,
    cos: Tensor,
    sin: Tensor,
    /// Hides from each token those that follow it.
    mask: Tensor,
}

impl Place {
    fn new(start: usize, length: usize, frequencies: &[f32]) -> candle_core::Result<Self> {
        let end = start + length;
        let angles = (start..end).flat_map(|position| frequencies.iter().map(move |turn| position as f32 * turn));
        let angles = Tensor::from_vec(angles.collect(), (length, frequencies.len()), &Device::Cpu)?;
        let mut mask = vec![0.0; length * end];
        for (row, position) in mask.chunks_mut(end).zip(start..) {
            row[position + 1..].fill(f32::NEG_INFINITY);
        }
        let mask = Tensor::from_vec(mask, (length, end), &Device::Cpu)?;
        Ok(Self { start, cos: angles.cos()?, sin: angles.sin()?, mask })
    }

    fn rotate(&self, heads: &Tensor) -> candle_core::Result<Tensor> {
        rope(&heads.unsqueeze(0)?, &self.cos, &self.sin)?.squeeze(0)
    }
}

/// The keys or the values of a layer, by head and position, with room to grow.
#[derive(Default)]
struct Cache(Option<Tensor>);

impl Cache {
    /// Gives all up to the end of `new`.
    fn write(&mut self, start: usize, new: &Tensor) -> candle_core::Result<Tensor> {
        let (heads, length, size) = new.dims3()?;
        let end = start + length;
        let all = match &self.0 {
            Some(all) if all.dim(1)? >= end => all.clone(),
            old => {
                let all = Tensor::zeros((heads, end.next_multiple_of(CHUNK), size), DType::F32, &Device::Cpu)?;
                old.iter().try_for_each(|old| all.slice_set(old, 1, 0))?;
                all
            }
        };
        all.slice_set(new, 1, start)?;
        self.0.insert(all).narrow(1, 0, end)
    }
}

struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    query_norm: Option<RmsNorm>,
    key_norm: Option<RmsNorm>,
    merge: Linear,
    inner_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
    head_size: usize,
    keys: Cache,
    values: Cache,
}

impl Layer {
    fn load(config: &Config, weights: &Weights, index: usize) -> Result<Self> {
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let (width, inner, head_size) = (config.hidden_size, config.intermediate_size, config.head_size());
        let (queries, keys) = (config.num_attention_heads * head_size, config.key_heads() * head_size);
        let (bias_in, bias_out) = match config.family {
            Family::Qwen2 => (true, false),
            Family::Llama | Family::Qwen3 => (config.attention_bias, config.attention_bias),
        };
        let head_norm = |part: &str| {
            (config.family == Family::Qwen3).then(|| norm(config, weights, &name(part), head_size)).transpose()
        };
        Ok(Self {
            attention_norm: norm(config, weights, &name("input_layernorm"), width)?,
            query: weights.linear(&name("self_attn.q_proj"), width, queries, bias_in)?,
            key: weights.linear(&name("self_attn.k_proj"), width, keys, bias_in)?,
            value: weights.linear(&name("self_attn.v_proj"), width, keys, bias_in)?,
            query_norm: head_norm("self_attn.q_norm")?,
            key_norm: head_norm("self_attn.k_norm")?,
            merge: weights.linear(&name("self_attn.o_proj"), queries, width, bias_out)?,
            inner_norm: norm(config, weights, &name("post_attention_layernorm"), width)?,
            gate: weights.linear(&name("mlp.gate_proj"), width, inner, config.mlp_bias)?,
            up: weights.linear(&name("mlp.up_proj"), width, inner, config.mlp_bias)?,
            down: weights.linear(&name("mlp.down_proj"), inner, width, config.mlp_bias)?,
            head_size,
            keys: Cache::default(),
            values: Cache::default(),
        })
    }

    fn forward(&mut self, states: &Tensor, place: &Place) -> candle_core::Result<Tensor> {
        let states = (self.attend(&self.attention_norm.forward(states)?, place)? + states)?;
        let normed = self.inner_norm.forward(&states)?;
        let inner = (linear(&self.gate, &normed)?.silu()? * linear(&self.up, &normed)?)?;
        linear(&self.down, &inner)? + states
    }

    fn attend(&mut self, states: &Tensor, place: &Place) -> candle_core::Result<Tensor> {
        let (length, size) = (states.dim(0)?, self.head_size);
        let by_head = |layer: &Linear, norm: Option<&RmsNorm>| {
            let heads = linear(layer, states)?.reshape((length, (), size))?.transpose(0, 1)?.contiguous()?;
            norm.map_or(Ok(heads.clone()), |norm| norm.forward(&heads))
        };
        let queries = (place.rotate(&by_head(&self.query, self.query_norm.as_ref())?)? / (size as f64).sqrt())?;
        let keys = self.keys.write(place.start, &place.rotate(&by_head(&self.key, self.key_norm.as_ref())?)?)?;
        let values = self.values.write(place.start, &by_head(&self.value, None)?)?;
        // The queries that share a head of keys are stacked, so that the keys need not be copied for each.
        let (heads, (groups, end, _)) = (queries.dim(0)?, keys.dims3()?);
        let scores = matmul(&queries.reshape((groups, (), size))?, &keys.t()?)?;
        let scores = scores.reshape((heads, length, end))?.broadcast_add(&place.mask)?;
        let attended = matmul(&softmax_last_dim(&scores)?.reshape((groups, (), end))?, &values)?;
        linear(&self.merge, &attended.reshape((heads, length, size))?.transpose(0, 1)?.reshape((length, heads * size))?)
    }
}
