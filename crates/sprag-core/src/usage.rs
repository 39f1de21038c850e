//! What a model call consumed.

use serde::{Deserialize, Serialize};

/// The consumption of one request to a model. What the provider did not say is `None`, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    /// `None` if the tokens or the model's price are unknown.
    pub cost: Option<f64>,
    /// What counts against `limits.tokens`: the tokens, or an estimate where they are unknown.
    pub charged_tokens: u64,
    /// What counts against `limits.cost`: the price of the charged tokens.
    pub charged_cost: f64,
}
