//! Why a model gave no answer.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The host lacks something, and a later try may work.
    Unavailable,
    /// The model or the request is at fault, and the same try would fail again.
    Unusable,
    /// The input does not fit the model's context.
    TooLong,
}

impl Error {
    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self { kind: Kind::Unavailable, message: message.into(), hint: None }
    }

    pub(crate) fn unusable(message: impl Into<String>) -> Self {
        Self { kind: Kind::Unusable, message: message.into(), hint: None }
    }

    pub(crate) fn too_long(message: impl Into<String>) -> Self {
        Self { kind: Kind::TooLong, message: message.into(), hint: None }
    }

    pub(crate) fn unsupported(what: impl fmt::Display) -> Self {
        Self::unusable(format!("{what} is not supported"))
            .hint("choose another model, or run this one behind a server such as llama.cpp, vLLM or TEI")
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::unusable(format!("the model failed: {error}"))
    }
}

impl From<tokenizers::Error> for Error {
    fn from(error: tokenizers::Error) -> Self {
        Self::unusable(format!("the tokenizer failed: {error}"))
    }
}
