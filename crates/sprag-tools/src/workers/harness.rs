//! What the harnesses share: launch parameters, and how their events decide a launch.

use sprag_core::value::{preview, shorten};
use sprag_core::{Map, Usage, Value, suggest};
use sprag_runtime::jobs::Launched;
use sprag_runtime::{Context, Failure};

use super::entry::Price;
use super::worker::{Closed, End, Worker};
use crate::mask::Mask;

const BYTES_A_TOKEN: u64 = 4;
const MAX_REASON: usize = 2000;

pub struct Parameters<'a> {
    pub model: Option<&'a str>,
    pub effort: Option<&'a str>,
}

impl<'a> Parameters<'a> {
    /// The error says which one cannot be applied.
    pub fn read(launch: &'a Map, efforts: &[&str]) -> Result<Self, String> {
        let mut parameters = Self { model: None, effort: None };
        for (name, value) in launch.iter() {
            let why = match (&**name, value.as_str()) {
                ("model", Some(model)) if !model.is_empty() && !model.starts_with('-') => {
                    parameters.model = Some(model);
                    continue;
                }
                ("effort", Some(effort)) if efforts.contains(&effort) => {
                    parameters.effort = Some(effort);
                    continue;
                }
                ("model", _) => "it is no model's name".to_owned(),
                ("effort", _) => format!("this harness knows {}", suggest::list(efforts.iter().copied())),
                _ => "a harness takes only `model` and `effort`".to_owned(),
            };
            return Err(format!("the launch parameter `{name}` = {} cannot be applied: {why}", preview(value)));
        }
        Ok(parameters)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tokens {
    /// With those that were cached.
    pub input: u64,
    pub output: u64,
    pub cached: u64,
}

/// What a harness's events have shown so far.
#[derive(Default)]
pub struct Progress {
    /// Its model has answered at least once.
    pub has_worked: bool,
    pub has_hit_limit: bool,
    /// What its last terminal event said.
    pub terminal: Option<Result<(), String>>,
    pub last_error: Option<String>,
    /// It asked for something when it could no longer be answered.
    pub has_asked_late: bool,
    pub tokens: Option<Tokens>,
    /// What it counted on its way, which is only a part of the whole.
    pub seen: Option<Tokens>,
    pub cost: Option<f64>,
    prompt_bytes: u64,
    printed_bytes: u64,
}

impl Progress {
    pub fn new(prompt: &str) -> Self {
        Self { prompt_bytes: prompt.len() as u64, ..Self::default() }
    }

    /// The event in a line. Wrappers print other things too, and those are only logged.
    pub fn event(&mut self, line: &[u8]) -> Option<Value> {
        self.printed_bytes += line.len() as u64;
        crate::text::json(line).into_iter().find(|event| event.get("type").is_some())
    }

    fn usage(&self, price: Option<Price>) -> Usage {
        let (input, output) = (self.prompt_bytes.div_ceil(BYTES_A_TOKEN), self.printed_bytes.div_ceil(BYTES_A_TOKEN));
        let charged = self.tokens.or(self.seen).unwrap_or(Tokens { input, output, cached: 0 });
        let priced = price.map(|Price { input, output, cached }| {
            let fresh = charged.input.saturating_sub(charged.cached);
            (fresh as f64 * input + charged.cached as f64 * cached + charged.output as f64 * output) / 1e6
        });
        let cost = priced.filter(|_| self.tokens.is_some()).or(self.cost);
        Usage {
            input_tokens: self.tokens.map(|tokens| tokens.input),
            output_tokens: self.tokens.map(|tokens| tokens.output),
            cached_tokens: self.tokens.map(|tokens| tokens.cached),
            cost,
            charged_tokens: charged.input.saturating_add(charged.output),
            charged_cost: cost.or(priced).unwrap_or(0.0),
        }
    }

    /// Charges the run, however the worker `ended`, and judges the launch.
    pub async fn conclude(
        self,
        context: &Context,
        (worker, ended): (Worker, Result<End, Failure>),
        price: Option<Price>,
    ) -> Result<Launched, Failure> {
        if self.has_worked || self.tokens.is_some() || self.terminal == Some(Ok(())) {
            context.report_usage(self.usage(price));
        }
        let Closed { code, words } = worker.close(ended).await?;
        let said = |text: &str| shorten(&Mask::new(context.secrets()).text(text), MAX_REASON);
        let reason = match (&self.terminal, &self.last_error) {
            _ if self.has_asked_late => "the harness asked for permission after its final event".to_owned(),
            (Some(Ok(())), _) if code == Some(0) => return Ok(Launched::Finished),
            (Some(Ok(())), _) => return Ok(Launched::Failed { reason: format!("after it reported success, {words}") }),
            (Some(Err(why)), _) => format!("the harness reported a failure: {}", said(why)),
            (None, Some(why)) => format!("the harness gave no final event, after the error `{}`; {words}", said(why)),
            (None, None) => format!("the harness gave no final event; {words}"),
        };
        Ok(match () {
            () if self.has_hit_limit => {
                Launched::NotLaunched { reason: format!("a usage limit was reached; {reason}") }
            }
            () if self.has_worked => Launched::Failed { reason },
            () => Launched::NotLaunched { reason },
        })
    }
}

/// The text at `path` in an event, or none.
pub fn text<'a>(event: &'a Value, path: &[&str]) -> Option<&'a str> {
    path.iter().try_fold(event, |value, key| value.get(key))?.as_str()
}
