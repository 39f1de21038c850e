//! How a request proves who sends it: a key, an OAuth token, or an AWS signature.

mod aws;
mod oauth;

pub use aws::{AWS_VARIABLES, Aws};
pub use oauth::{ClientAuth, OAuth, Token};

use crate::model::Deadlines;
use crate::wire::{Credential, Encoded, WireError, sigv4};

pub enum Auth {
    None,
    Key(String),
    Client(Box<OAuth>),
    Aws { keys: sigv4::Keys, region: String },
}

impl Auth {
    /// What differs between two senders. It is a secret.
    pub fn sender(&self) -> String {
        match self {
            Self::None => String::new(),
            Self::Key(key) => key.clone(),
            Self::Client(client) => client.client(),
            Self::Aws { keys, .. } => keys.access_key_id.clone(),
        }
    }

    /// The token to send, for a model that uses one.
    pub async fn token(&self, deadlines: Deadlines) -> Result<Option<Token>, WireError> {
        match self {
            Self::Client(client) => client.token(deadlines).await.map(Some),
            Self::None | Self::Key(_) | Self::Aws { .. } => Ok(None),
        }
    }

    /// The headers to add to `request`, at once before it is sent.
    pub fn headers(&self, request: &Encoded, token: Option<&Token>) -> Vec<(&'static str, String)> {
        match self {
            Self::None => Vec::new(),
            Self::Key(key) => vec![request.credential.header(key)],
            Self::Client(_) => Vec::from_iter(token.map(|token| Credential::Bearer.header(token.text()))),
            Self::Aws { keys, region } => sigv4::sign(request, keys, region, jiff::Timestamp::now()),
        }
    }
}
