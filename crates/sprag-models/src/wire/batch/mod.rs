//! The batch APIs, without I/O. A line of a batch holds the body of a buffered request, and a line of its results
//! that of the reply, for the protocol's own decoder.

mod anthropic;
mod openai;

pub use anthropic::AnthropicBatches;
use jiff::Timestamp;
pub use openai::OpenAiBatches;
use serde_json::Value as Json;

use super::{Class, Encoded, Target, WireError};

/// How many calls go into one batch, and how large they may be together. Both providers take at least this.
pub const MAX_CALLS: usize = 50_000;
pub const MAX_BYTES: usize = 100 << 20;

/// A request without a body is a GET.
pub trait Batches: Send + Sync {
    fn line(&self, id: &str, body: &str) -> String;

    /// What must be sent before `create`, if anything. Sending it again does no harm. `tag` is in none of the bodies.
    fn upload(&self, target: &Target, tag: &str, lines: &[String]) -> Option<Encoded>;

    /// `uploaded` is the reply to `upload`.
    fn create(&self, target: &Target, tag: &str, lines: &[String], uploaded: &Json) -> Result<Encoded, WireError>;

    fn retrieve(&self, target: &Target, id: &str) -> Encoded;

    /// A page of the account's batches, newest first, as `{data, has_more}`.
    fn list(&self, target: &Target, after: Option<&str>) -> Encoded;

    /// Reads the reply to `create` or `retrieve`, or an element of a page.
    fn status(&self, target: &Target, batch: &Json) -> Result<Status, WireError>;

    /// The body of the reply in a line of results.
    fn outcome<'a>(&self, line: &'a Json) -> Result<&'a Json, WireError>;
}

pub struct Status {
    pub id: String,
    pub created_at: Timestamp,
    pub mark: Mark,
    pub ended: Option<Ended>,
}

/// What tells a batch from others before it has results.
pub enum Mark {
    Tag(Option<String>),
    Calls(u64),
}

pub struct Ended {
    /// Each gives lines of results.
    pub files: Vec<Encoded>,
    /// If it ended before it had come to every call, why.
    pub cut_short: Option<WireError>,
}

fn expired() -> WireError {
    WireError::transient("the provider's batch expired before it came to this call")
}

/// Whoever cancelled it would not want it sent again.
fn cancelled() -> WireError {
    WireError::new(Class::Permanent, "the batch was cancelled at the provider", "`sprag rerun` submits the call again")
}
