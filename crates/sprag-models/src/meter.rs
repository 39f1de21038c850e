//! Turns a provider's counts into usage and cost, and adds up the requests of a step.

use sprag_core::Usage;

use crate::wire::Tokens;

const BYTES_PER_TOKEN: usize = 4;

/// Per million tokens.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached: f64,
}

impl Price {
    fn of(&self, input: u64, output: u64, cached: Option<u64>) -> f64 {
        let cached = cached.unwrap_or(0).min(input);
        ((input - cached) as f64 * self.input + cached as f64 * self.cached + output as f64 * self.output) / 1e6
    }
}

/// The usage of a request of `sent` bytes for which the model generated `generated`. The sizes stand in for counts
/// that are unknown, and only in what is charged against limits.
pub fn usage(tokens: Tokens, sent: usize, generated: usize, price: Option<Price>) -> Usage {
    let Tokens { input, output, cached, .. } = tokens;
    let estimate = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
    let (charged_input, charged_output) = (input.unwrap_or(estimate(sent)), output.unwrap_or(estimate(generated)));
    let charged_cost = price.map(|price| price.of(charged_input, charged_output, cached));
    Usage {
        input_tokens: input,
        output_tokens: output,
        cached_tokens: cached,
        cost: charged_cost.filter(|_| input.is_some() && output.is_some()),
        charged_tokens: charged_input.saturating_add(charged_output),
        charged_cost: charged_cost.unwrap_or(0.0),
    }
}

/// A sum with an unknown part is unknown.
pub fn add(a: Usage, b: Usage) -> Usage {
    let sum = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
    Usage {
        input_tokens: sum(a.input_tokens, b.input_tokens),
        output_tokens: sum(a.output_tokens, b.output_tokens),
        cached_tokens: sum(a.cached_tokens, b.cached_tokens),
        cost: a.cost.zip(b.cost).map(|(a, b)| a + b),
        charged_tokens: a.charged_tokens.saturating_add(b.charged_tokens),
        charged_cost: a.charged_cost + b.charged_cost,
    }
}
