//! What a run starts from, and how it is related to other runs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::body::is_default;
use crate::plan::{Bundle, Durability, Limits};
use crate::{Address, Time, Value};

/// Everything that a run starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Creation {
    pub workflow: String,
    pub inputs: Value,
    pub durability: Durability,
    pub workspace: String,
    /// Idempotency keys are made from it. A run shares it with its reruns.
    pub seed: String,
    /// This run's alone.
    pub nonce: String,
    pub bundle: Bundle,
    /// Those given at the start, which take the place of the workflow's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    #[serde(default, skip_serializing_if = "is_default")]
    pub thread: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun: Option<Rerun>,
    /// For a row of a batch, the batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<String>,
    /// For a batch, what its runtime needs to finish it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: Option<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenant: Option<String>,
    /// What the run is for, in its client's words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub goal: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub slot: Option<Slot>,
    /// A server started it, so servers drive it on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub served: bool,
    /// For a rerun, the host that the run before it stayed on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// It is held from the start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mark: Option<Mark>,
    /// The span of whoever started it, as W3C Trace Context writes one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traceparent: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    pub of: String,
    /// Nothing is reused from this step on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<Address>,
    /// These steps have these values without running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub set: BTreeMap<Address, Value>,
}

/// The time that a schedule started a run for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slot {
    pub schedule: String,
    pub at: Time,
}

/// Says that another run does this one's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "relation", rename_all = "snake_case")]
pub enum Mark {
    Duplicate {
        of: String,
        /// The share of words that the goals have in common, if that is how it was found.
        #[serde(default, skip_serializing_if = "is_default")]
        score: Option<f64>,
    },
    Superseded {
        successor: String,
    },
}

/// The marks that a run has now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Marks {
    /// The run that does the same work.
    pub duplicate_of: Option<String>,
    /// The run that has taken this one's place.
    pub superseded_by: Option<String>,
}

impl Creation {
    /// Of a batch, each row as `{inputs}` or `{error}`.
    pub fn rows(&self) -> &[Value] {
        self.batch.as_ref().and_then(|batch| batch.get("rows")?.as_list()).unwrap_or(&[])
    }

    /// The number and the error of each row that does not fit the inputs.
    pub fn unfit_rows(&self) -> impl Iterator<Item = (u64, &Value)> {
        (1..).zip(self.rows()).filter_map(|(number, row)| Some((number, row.get("error")?)))
    }
}

impl Mark {
    pub fn other(&self) -> &str {
        match self {
            Self::Duplicate { of: other, .. } | Self::Superseded { successor: other } => other,
        }
    }
}

impl Marks {
    pub fn add(&mut self, mark: &Mark) {
        match mark {
            Mark::Duplicate { of, .. } => self.duplicate_of = Some(of.clone()),
            Mark::Superseded { successor } => self.superseded_by = Some(successor.clone()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.others().next().is_none()
    }

    pub fn others(&self) -> impl Iterator<Item = &String> {
        self.duplicate_of.iter().chain(&self.superseded_by)
    }
}
