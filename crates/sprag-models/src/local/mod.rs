//! Models that run in the process, if the feature `local` is built in.

#[cfg_attr(not(feature = "local"), path = "absent.rs")]
mod calls;

pub use calls::{Talk, check_built, holds_schema, numbers, watch_downloads};

pub const API: &str = "local";

/// How far the download of one file of a model has come.
pub struct Download<'a> {
    pub model: &'a str,
    pub file: &'a str,
    pub done: u64,
    pub total: Option<u64>,
    /// It has ended, whether or not the file is whole.
    pub is_over: bool,
}
