//! What a run or a step may consume.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{format_duration, parse_duration, suggest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Writes,
    Tokens,
    Cost,
    Time,
    Concurrency,
    Events,
}

impl Limit {
    pub const ALL: [Self; 6] = [Self::Writes, Self::Tokens, Self::Cost, Self::Time, Self::Concurrency, Self::Events];

    pub fn name(self) -> &'static str {
        match self {
            Self::Writes => "writes",
            Self::Tokens => "tokens",
            Self::Cost => "cost",
            Self::Time => "time",
            Self::Concurrency => "concurrency",
            Self::Events => "events",
        }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|limit| limit.name() == name).ok_or_else(|| {
            let hint = suggest::hint(name, Self::ALL.map(Self::name));
            format!("unknown limit `{name}`: {}", hint.as_deref().unwrap_or(""))
        })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn time(&self) -> Option<Duration> {
        self.time_ms.map(Duration::from_millis)
    }

    /// Sets one limit from the text that a file or a flag gives.
    pub fn set(&mut self, limit: Limit, text: &str) -> Result<(), String> {
        let count = |least: u64| match text.parse::<u64>() {
            Ok(count) if count >= least => Ok(Some(count)),
            _ => Err(format!("the limit `{limit}` is a whole number from {least} up, not `{text}`")),
        };
        match limit {
            Limit::Writes => self.writes = count(0)?,
            Limit::Tokens => self.tokens = count(0)?,
            Limit::Concurrency => self.concurrency = count(1)?,
            Limit::Events => self.events = count(1)?,
            Limit::Time => self.time_ms = Some(parse_duration(text)?.as_millis() as u64),
            Limit::Cost => {
                let cost = text.parse::<f64>().ok().filter(|cost| cost.is_finite() && *cost >= 0.0);
                self.cost = Some(cost.ok_or_else(|| format!("the limit `cost` is a number from 0 up, not `{text}`"))?);
            }
        }
        Ok(())
    }

    /// One limit as `set` reads it.
    pub fn get(&self, limit: Limit) -> Option<String> {
        match limit {
            Limit::Writes => self.writes.map(|count| count.to_string()),
            Limit::Tokens => self.tokens.map(|count| count.to_string()),
            Limit::Cost => self.cost.map(|cost| cost.to_string()),
            Limit::Time => self.time().map(format_duration),
            Limit::Concurrency => self.concurrency.map(|count| count.to_string()),
            Limit::Events => self.events.map(|count| count.to_string()),
        }
    }

    /// These limits, with `other` where they set none.
    pub fn or(self, other: Self) -> Self {
        Self {
            writes: self.writes.or(other.writes),
            tokens: self.tokens.or(other.tokens),
            cost: self.cost.or(other.cost),
            time_ms: self.time_ms.or(other.time_ms),
            concurrency: self.concurrency.or(other.concurrency),
            events: self.events.or(other.events),
        }
    }

    /// The lower of each limit.
    pub(crate) fn tighter(self, other: Self) -> Self {
        fn lower<T: PartialOrd + Copy>(one: Option<T>, other: Option<T>) -> Option<T> {
            if one.is_some() && (other.is_none() || one < other) { one } else { other }
        }
        Self {
            writes: lower(self.writes, other.writes),
            tokens: lower(self.tokens, other.tokens),
            cost: lower(self.cost, other.cost),
            time_ms: lower(self.time_ms, other.time_ms),
            concurrency: lower(self.concurrency, other.concurrency),
            events: lower(self.events, other.events),
        }
    }
}
