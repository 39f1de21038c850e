//! What the journal holds of a job: an attempt on offer, a block, and what was said while either was open.

use serde::{Deserialize, Serialize};

use crate::Map;

/// The ops that launch a job's worker: a command, and a harness, which calls a model.
pub const WORKER_OPS: [&str; 2] = ["job-command", "job-harness"];

/// An attempt whose folder is ready for a worker that sprag does not launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

/// What a block allows whoever drives the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub is_over: bool,
}
