//! The providers' protocols, without I/O: a request becomes bytes, and bytes become a reply or an error.

mod frames;
mod openai;

use std::time::Duration;

pub use openai::{LimitField, OpenAi};
use reqwest::Url;

use crate::message::Message;

/// How much text and reasoning one reply may hold.
const MAX_REPLY: usize = 16 << 20;

/// One protocol, with the choices that its servers differ in.
pub trait Adapter: Send + Sync {
    fn encode(&self, target: &Target, request: &Request) -> Encoded;

    /// A decoder for the body of a successful response, streamed or not.
    fn decoder(&self) -> Box<dyn Decoder>;

    /// What a response with a status outside 2xx means.
    fn rejection(&self, status: u16, body: &[u8]) -> WireError;
}

/// Reads one reply. How its bytes are split among calls makes no difference.
pub trait Decoder: Send {
    /// Adds to `text` the pieces of the answer that these bytes complete, also those before an error.
    fn feed(&mut self, bytes: &[u8], text: &mut Vec<String>) -> Result<(), WireError>;

    /// Whether the reply has said that nothing more follows.
    fn is_done(&self) -> bool;

    /// The reply, once it is done or its body has ended. One that did not say why it stopped is an error.
    fn finish(&mut self, text: &mut Vec<String>) -> Result<Reply, WireError>;

    /// How many bytes the model has generated, reasoning included. This is progress; keep-alives add nothing.
    fn generated(&self) -> usize;

    /// What the provider has counted so far, also for a reply that failed.
    fn tokens(&self) -> Tokens;
}

/// Where a request goes. It holds expanded variables, so it is never printed.
pub struct Target {
    pub base_url: Url,
    pub key: Option<String>,
    pub model: String,
    pub stream: bool,
}

#[derive(Debug, Default)]
pub struct Request {
    pub messages: Vec<Message>,
    pub sampling: Sampling,
    /// The JSON Schema that the provider should hold the reply to.
    pub schema: Option<serde_json::Value>,
}

/// What is not set is not sent.
#[derive(Clone, Debug, Default)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u64>,
    pub stop: Option<Vec<String>>,
    pub seed: Option<i64>,
}

/// A POST of JSON.
pub struct Encoded {
    pub url: Url,
    /// The header that carries the key.
    pub credential: Option<(&'static str, String)>,
    pub body: String,
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub message: Message,
    pub finish: Finish,
}

/// Why a model stopped. There is no variant for a reason that is unknown: that is an error.
#[derive(Debug, PartialEq)]
pub enum Finish {
    Stop,
    Length,
    /// The model or a filter refused, in these words.
    Refused(String),
    ToolCalls,
}

/// The provider's counts. `input` includes `cached`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub cached: Option<u64>,
}

/// Why a request gave no reply.
#[derive(Debug, PartialEq)]
pub struct WireError {
    pub class: Class,
    /// It may quote the server at any length, keys and all. `Model::error` makes it fit to record.
    pub message: String,
    pub hint: &'static str,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The same request may work later.
    Transient,
    Permanent,
    /// A filter turned the request down.
    Refused,
}

impl WireError {
    pub fn new(class: Class, message: impl Into<String>, hint: &'static str) -> Self {
        Self { class, message: message.into(), hint, retry_after: None }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Class::Transient, message, "try again later, or give the model more `retry` attempts")
    }

    fn unreadable(message: String) -> Self {
        Self::new(Class::Transient, message, "check that `base_url` leads to a server that speaks this `api`")
    }

    fn too_large() -> Self {
        let message = format!("the reply is larger than the limit of {} MB", MAX_REPLY >> 20);
        Self::new(Class::Permanent, message, "set `max_tokens`, or ask for less at a time")
    }
}
