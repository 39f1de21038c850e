//! Runs on a Temporal cluster. Each run is a workflow whose activity gives it a turn on a worker. Temporal sees a run's
//! id and nothing else of it.
//!
//! Internal to `sprag`: only that crate is public API.
#![allow(clippy::result_large_err, reason = "an `Error` is made only when the cluster fails")]

mod client;
mod workers;
mod workflow;

pub use client::Cluster;
