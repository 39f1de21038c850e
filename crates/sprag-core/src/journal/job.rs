//! What the journal holds of a job: an attempt on offer, a block, and what was said while either was open.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Body;
use crate::{Map, Time, Value};

/// The ops that launch a job's worker: a command, and a harness, which calls a model.
pub const WORKER_OPS: [&str; 2] = ["job-command", "job-harness"];

/// An attempt whose folder is ready for a worker that sprag does not launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// Counts from 1, across blocks.
    pub attempt: u32,
    pub prompt_path: String,
    pub output_path: String,
    pub problem_path: String,
    pub launch: Map,
    /// Whether a worker may have been given it. Only then does it count if nothing comes back.
    #[serde(default)]
    pub handed_out: bool,
    /// That of the worker which has claimed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// What the latest heartbeat said, in this attempt or an earlier one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Value>,
}

/// A worker's hold on an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    /// The number of the event that granted it.
    pub seq: u64,
    pub by: String,
    /// How long a heartbeat makes it last.
    pub millis: u64,
    pub until: Time,
}

impl Attempt {
    /// Takes in an event that happened to it.
    pub(crate) fn note(&mut self, seq: u64, time: Time, body: &Body) {
        let until = |millis| time.after(Duration::from_millis(millis));
        match body {
            Body::JobHandedOut { .. } => self.handed_out = true,
            Body::JobClaimed { by, lease_ms } => {
                self.handed_out = true;
                self.lease = Some(Lease { seq, by: by.clone(), millis: *lease_ms, until: until(*lease_ms) });
            }
            Body::JobHeartbeat { details } => {
                self.lease.iter_mut().for_each(|lease| lease.until = until(lease.millis));
                self.details = details.clone().or(self.details.take());
            }
            _ => {}
        }
    }
}

/// What a worker sent in place of writing the attempt's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Arc<str>>,
}

/// What a block allows whoever drives the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permitted {
    Repair,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemarkKind {
    LaunchFailed,
    Repair,
    Stop,
}

/// What `sprag report` records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    pub kind: RemarkKind,
    pub text: Option<String>,
    pub by: String,
}

/// One wait of a job. Its op goes through those that are over each time that it starts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    pub was_handed_out: bool,
    pub remarks: Vec<Remark>,
    /// Those of its last heartbeat that had any.
    pub details: Option<Value>,
    pub delivery: Delivery,
    /// Its worker's lease ran out.
    pub has_expired: bool,
    pub is_over: bool,
}
