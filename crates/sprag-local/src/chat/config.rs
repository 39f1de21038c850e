//! The shape of a chat model's network, from its config.json.

use std::f32::consts::TAU;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::files::Files;

const MAX_HEAD: usize = 1024;

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Llama,
    Qwen2,
    Qwen3,
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(rename = "model_type")]
    pub family: Family,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    hidden_act: Option<String>,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    pub mlp_bias: bool,
    #[serde(default)]
    use_sliding_window: bool,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    /// Where transformers 5 puts the two above.
    rope_parameters: Option<Rope>,
}

#[derive(Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Config {
    pub fn read(files: &Files, model_type: &str) -> Result<Self> {
        if !matches!(model_type, "llama" | "qwen2" | "qwen3") {
            return Err(Error::unsupported(format_args!("the architecture `{model_type}`")));
        }
        let config: Self = files.json("config.json")?;
        if let Some(other) = config.hidden_act.as_ref().filter(|name| *name != "silu") {
            return Err(Error::unsupported(format_args!("the activation `{other}`")));
        }
        if config.use_sliding_window {
            return Err(Error::unsupported("attention with a sliding window"));
        }
        let heads = config.num_attention_heads;
        let are_heads_sound = (1..=MAX_HEAD).contains(&heads) && heads.is_multiple_of(config.key_heads());
        if !are_heads_sound || !(2..=MAX_HEAD).contains(&config.head_size()) || !config.head_size().is_multiple_of(2) {
            return Err(Error::unusable("in its config.json, the number or size of the heads is impossible"));
        }
        config.frequencies()?;
        Ok(config)
    }

    pub fn key_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The angle by which each pair of a head's numbers turns from one position to the next.
    pub fn frequencies(&self) -> Result<Vec<f32>> {
        let rope = self.rope_scaling.as_ref().or(self.rope_parameters.as_ref());
        let theta = rope.and_then(|rope| rope.rope_theta).or(self.rope_theta).unwrap_or(10_000.0);
        let size = self.head_size();
        let plain = (0..size).step_by(2).map(|index| theta.powf(index as f32 / size as f32).recip());
        plain.map(|frequency| rope.map_or(Ok(frequency), |rope| rope.scale(frequency))).collect()
    }
}

impl Rope {
    fn scale(&self, frequency: f32) -> Result<f32> {
        let need = |number: Option<f32>| number.ok_or_else(|| Error::unusable("its RoPE scaling is incomplete"));
        match self.rope_type.as_deref().or(self.older_type.as_deref()) {
            None | Some("default") => Ok(frequency),
            Some("linear") => Ok(frequency / need(self.factor)?),
            Some("llama3") => {
                let (low, high) = (need(self.low_freq_factor)?, need(self.high_freq_factor)?);
                let turns = need(self.original_max_position_embeddings)? * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                Ok((1.0 - kept) * frequency / need(self.factor)? + kept * frequency)
            }
            Some(other) => Err(Error::unsupported(format_args!("the RoPE scaling `{other}`"))),
        }
    }
}
