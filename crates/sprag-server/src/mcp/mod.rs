//! The MCP server: each workflow is a tool, and built-in tools act on runs and jobs. Nothing is kept between requests,
//! so the two transports only carry messages.

mod built_in;
mod changes;
mod http;
mod message;
mod methods;
mod outcome;
mod stdio;
mod waiting;
mod workflows;

use std::time::Duration;

use sprag_core::parse_duration;

pub(crate) use http::{Options, post};
pub use stdio::Stdio;

/// How long a call waits for its run. Many clients give up after a minute.
pub const MCP_WAIT: &str = "45s";
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

/// Reads how long a call may wait for its run.
pub fn parse_wait(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|wait| *wait <= LONGEST_WAIT).ok_or_else(|| "the wait is 1d at most".into())
}
