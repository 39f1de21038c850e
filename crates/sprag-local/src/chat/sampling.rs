//! Picks the next token, by the request's settings and the model's own.

use std::collections::{BTreeMap, BTreeSet};

use llguidance::toktrie::SimpleVob;
use serde::Deserialize;
use serde_json::Value;

use super::Chat;
use crate::error::{Error, Result};
use crate::files::Files;

/// What transformers takes if the model says nothing.
const TOP_K: usize = 50;

/// Settings that would change the reply, each with the number at which it does not.
const UNSUPPORTED: [(&str, f64); 12] = [
    ("bad_words_ids", 0.0),
    ("begin_suppress_tokens", 0.0),
    ("epsilon_cutoff", 0.0),
    ("eta_cutoff", 0.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("no_repeat_ngram_size", 0.0),
    ("num_beams", 1.0),
    ("sequence_bias", 0.0),
    ("stop_strings", 0.0),
    ("suppress_tokens", 0.0),
    ("typical_p", 1.0),
];

/// generation_config.json
#[derive(Deserialize)]
pub struct Defaults {
    eos_token_id: Option<Ids>,
    pub max_new_tokens: Option<u64>,
    do_sample: Option<bool>,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    min_p: Option<f64>,
    repetition_penalty: Option<f32>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Ids {
    One(u32),
    Several(Vec<u32>),
}

impl Defaults {
    pub fn read(files: &Files) -> Result<Self> {
        let defaults: Self =
            files.json_if_any("generation_config.json")?.map_or_else(|| files.json("config.json"), Ok)?;
        for (key, neutral) in UNSUPPORTED {
            let is_off =
                |value: &Value| value.is_null() || value.as_f64() == Some(neutral) || value == &Value::Array(vec![]);
            if !defaults.others.get(key).is_none_or(is_off) {
                return Err(Error::unsupported(format_args!("the generation setting `{key}`")));
            }
        }
        if defaults.temperature.is_some_and(|t| t < 0.0) || defaults.repetition_penalty.is_some_and(|p| p <= 0.0) {
            return Err(Error::unusable("its generation settings have an impossible temperature or penalty"));
        }
        Ok(defaults)
    }

    pub fn ends(&self) -> Vec<u32> {
        match &self.eos_token_id {
            None => Vec::new(),
            Some(Ids::One(id)) => vec![*id],
            Some(Ids::Several(ids)) => ids.clone(),
        }
    }
}

pub struct Sampler {
    /// At 0, the likeliest token is taken.
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    penalty: f32,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(chat: &Chat, defaults: &Defaults) -> Self {
        // `top_p` would mean nothing without sampling.
        let samples = defaults.do_sample == Some(true) || chat.top_p.is_some();
        Self {
            temperature: chat.temperature.unwrap_or(if samples { defaults.temperature.unwrap_or(1.0) } else { 0.0 }),
            top_k: Some(defaults.top_k.unwrap_or(TOP_K)).filter(|count| *count > 0).unwrap_or(usize::MAX),
            top_p: chat.top_p.or(defaults.top_p).unwrap_or(1.0),
            min_p: defaults.min_p.unwrap_or(0.0),
            penalty: defaults.repetition_penalty.unwrap_or(1.0),
            random: chat.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
        }
    }

    pub fn pick(&mut self, mut logits: Vec<f32>, earlier: &[u32], allowed: Option<&SimpleVob>) -> Result<u32> {
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(
                Error::unusable("the model gave a number that is not finite").hint("its weights may be damaged")
            );
        }
        if self.penalty != 1.0 {
            for token in earlier.iter().collect::<BTreeSet<_>>() {
                if let Some(logit) = logits.get_mut(*token as usize) {
                    *logit = if *logit < 0.0 { *logit * self.penalty } else { *logit / self.penalty };
                }
            }
        }
        let is_allowed = |(token, _): &(u32, f32)| allowed.is_none_or(|allowed| allowed.is_allowed(*token));
        let candidates = (0..).zip(logits).filter(is_allowed);
        let picked = if self.temperature == 0.0 {
            candidates.min_by(likelier_first).map(|(token, _)| token)
        } else {
            self.draw(candidates.collect())
        };
        picked.ok_or_else(|| Error::unusable("the model has no token that the schema allows here"))
    }

    /// In the order of transformers: temperature, top-k, top-p, min-p.
    fn draw(&mut self, mut candidates: Vec<(u32, f32)>) -> Option<u32> {
        if self.top_k < candidates.len() {
            candidates.select_nth_unstable_by(self.top_k, likelier_first);
            candidates.truncate(self.top_k);
        }
        candidates.sort_unstable_by(likelier_first);
        let best = candidates.first()?.1;
        let weight = |(_, logit): &(u32, f32)| (f64::from(logit - best) / self.temperature).exp();
        let enough = self.top_p * candidates.iter().map(weight).sum::<f64>();
        let (mut sums, mut sum) = (Vec::new(), 0.0);
        for weight in candidates.iter().map(weight) {
            if !sums.is_empty() && (sum >= enough || weight < self.min_p) {
                break;
            }
            sum += weight;
            sums.push(sum);
        }
        let point = self.random.f64() * sum;
        Some(candidates[sums.partition_point(|sum| *sum <= point).min(sums.len() - 1)].0)
    }
}

fn likelier_first(a: &(u32, f32), b: &(u32, f32)) -> std::cmp::Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// How often each of four tokens is drawn, in per cent, when their chances are 50, 30, 15 and 5.
    fn shares(defaults: Value, chat: Chat) -> [u32; 4] {
        let mut sampler = Sampler::new(&Chat { seed: Some(1), ..chat }, &serde_json::from_value(defaults).unwrap());
        let mut counts = [0; 4];
        for _ in 0..100_000 {
            counts[sampler.pick([0.5, 0.3, 0.15, 0.05].map(f32::ln).to_vec(), &[], None).unwrap() as usize] += 1;
        }
        counts.map(|count: u32| (count + 500) / 1000)
    }

    #[test]
    fn tokens_are_drawn_by_their_chances_within_the_limits() {
        let plain = Chat::default;
        assert_eq!(shares(json!({}), plain()), [100, 0, 0, 0]);
        assert_eq!(shares(json!({"do_sample": true}), plain()), [50, 30, 15, 5]);
        assert_eq!(shares(json!({"do_sample": true}), Chat { temperature: Some(0.0), ..plain() }), [100, 0, 0, 0]);
        assert_eq!(shares(json!({"do_sample": true, "top_k": 3}), plain())[3], 0);
        assert_eq!(shares(json!({"do_sample": true, "min_p": 0.4}), plain())[2..], [0, 0]);
        assert_eq!(shares(json!({}), Chat { top_p: Some(0.9), ..plain() })[2..], [16, 0]);
        assert_eq!(shares(json!({}), Chat { temperature: Some(0.5), ..plain() })[2..], [6, 1]);
    }
}
