//! What an agent has seen of its files: a note for each, with the digest of its content then.

use memchr::memmem;
use sprag_core::value::digest;
use sprag_core::{Code, Error, Value};
use sprag_runtime::Context;

use super::disk::Place;

/// The ledger's entry for one file.
pub struct Seen {
    name: String,
    digest: Option<Value>,
}

/// The key of the note for a `Place::confined`. All the links to one file share it. It is a digest, since the gate
/// would mask a secret that happens to be part of the path.
pub fn key(place: &Place) -> String {
    format!("file:{}", digest([place.path.as_os_str().as_encoded_bytes()]))
}

impl Seen {
    pub async fn of(context: &Context, place: &Place) -> Result<Self, Error> {
        Ok(Self { name: place.name.clone(), digest: context.note(&key(place)).await? })
    }

    /// Refuses a change to a file whose `content` the model does not know.
    pub fn check(&self, content: &[u8]) -> Result<(), Error> {
        let why = match &self.digest {
            Some(seen) if seen.as_str() == Some(&digest([content])) => return Ok(()),
            Some(_) => "has changed since you read it",
            None => "exists, and you have not read it",
        };
        Err(Error::new(Code::EditFailed, format!("nothing was written: `{}` {why}", self.name)))
    }
}

/// How many marks the text holds of those that a model is shown in place of a secret or a credential.
pub fn marks(text: &[u8]) -> usize {
    ["[redacted]", "[secret "].iter().map(|mark| memmem::find_iter(text, mark.as_bytes()).count()).sum()
}
