//! What a model's name stands for: an entry of `models`, or `provider/model`.

mod entry;
mod settings;

use std::time::Duration;

pub use entry::{Entry, SECTION, all_key_variables};
use sprag_core::value::shorten;
use sprag_core::{Code, Error};

use crate::meter::Price;
use crate::retry::Retry;
use crate::wire::{Adapter, Target};

/// How many characters of what a server said go into an error.
const QUOTED: usize = 600;
/// A shorter value would be found in innocent words.
const SHORTEST_HIDDEN: usize = 5;

/// How a model learns the shape of `output`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SchemaMode {
    Native,
    Prompt,
}

/// A model that is ready to be called. It holds expanded variables, so it lasts for one request and is never printed.
pub struct Model {
    pub name: String,
    pub adapter: Box<dyn Adapter>,
    pub target: Target,
    pub key: Option<String>,
    pub schema_mode: SchemaMode,
    pub retry: Retry,
    pub idle_timeout: Duration,
    pub price: Option<Price>,
    /// The `base_url` as it was written.
    place: String,
    /// Values that must not be recorded, each with what stands in for it.
    hidden: Vec<(String, String)>,
}

impl Model {
    /// An error that names this model and quotes `message`, which may echo keys and other expanded values.
    pub fn error(&self, code: Code, message: &str, secrets: &[String]) -> Error {
        let own = self.hidden.iter().map(|(value, stand_in)| (value.as_str(), stand_in.as_str()));
        let mut hidden: Vec<_> = own.chain(secrets.iter().map(|secret| (secret.as_str(), "[secret]"))).collect();
        hidden.retain(|(value, _)| value.len() >= SHORTEST_HIDDEN);
        hidden.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        let message = hidden.iter().fold(message.to_owned(), |text, (value, stand_in)| text.replace(value, stand_in));
        let message = shorten(&message, QUOTED).replace(char::is_control, " ");
        Error::new(code, format!("model `{}` at {}: {message}", self.name, self.place))
    }

    /// What decides a reply besides the step's arguments. The key does not.
    pub fn identity(&self) -> String {
        format!("{:?} {:?} {:?}", self.target.base_url.as_str(), self.target.model, self.schema_mode)
    }
}

/// The message for a feature of the workflow format that this release lacks.
pub fn not_supported(what: &str) -> String {
    format!("{what} is not supported yet")
}
