//! Chat with Llama- and Qwen-family models.

mod config;
mod decoder;
mod grammar;
mod model;
mod prompt;
mod sampling;
mod template;
mod text;

use tokio::sync::mpsc;

pub use grammar::holds_schema;

use crate::error::{Error, Result};
use crate::files::Source;
use crate::loaded::Loaded;
use crate::worker::{self, Pending};
use model::Model;

/// Of all messages together. They are tokenised whole, which cannot be interrupted.
const MAX_BYTES: usize = 1 << 20;
const MAX_MESSAGES: usize = 10_000;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

static MODELS: Loaded<Model> = Loaded::new();

/// A setting that is `None` is the model's own, from its generation_config.json.
#[derive(Clone, Debug, Default)]
pub struct Chat {
    /// Each has the role `system`, `user` or `assistant`.
    pub messages: Vec<(&'static str, String)>,
    pub schema: Option<serde_json::Value>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub seed: Option<u64>,
    pub stop: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// The call has its turn, and the model begins to read the prompt.
    Begun { input_tokens: u64 },
    /// One for each token. The text is empty while a character or a possible stop string is incomplete.
    Text { text: String, output_tokens: u64 },
    /// `is_cut` if `max_tokens` or the context ran out.
    End { is_cut: bool, output_tokens: u64 },
}

/// A reply that is queued or being written. The model does not wait for its reader.
pub struct Generation {
    /// Holds no more than a context of tokens.
    pieces: mpsc::UnboundedReceiver<Piece>,
    end: Option<Pending<Piece>>,
}

/// Returns once the model is loaded. A prompt that is too long for it is the error of the first `next`.
pub async fn chat(source: &Source, chat: Chat) -> Result<Generation> {
    chat.check()?;
    let model = MODELS.get(source, Model::load).await?;
    let (sender, pieces) = mpsc::unbounded_channel();
    let send = move |piece| sender.send(piece).map_err(|_| Error::unavailable("the reply is no longer read"));
    let end = worker::in_turn(move |cancel| model.generate(&chat, cancel, &send))?;
    Ok(Generation { pieces, end: Some(end) })
}

impl Generation {
    /// Nothing is lost if this future is dropped. After `End` or an error, there are only errors.
    #[allow(clippy::should_implement_trait, reason = "it is asynchronous")]
    pub async fn next(&mut self) -> Result<Piece> {
        if let Some(piece) = self.pieces.recv().await {
            return Ok(piece);
        }
        let end = self.end.as_mut().ok_or_else(|| Error::unusable("the reply has ended"))?.outcome().await;
        self.end = None;
        end
    }
}

impl Chat {
    fn check(&self) -> Result<()> {
        let (count, bytes) = (self.messages.len(), self.messages.iter().map(|(_, text)| text.len()).sum::<usize>());
        if count > MAX_MESSAGES || bytes > MAX_BYTES {
            let limits = format!("the limits are {MAX_MESSAGES} and {MAX_BYTES}");
            return Err(Error::too_long(format!("the prompt has {count} messages and {bytes} bytes; {limits}")));
        }
        let require = |holds: bool, rule: &str| if holds { Ok(()) } else { Err(Error::unusable(rule)) };
        let is_role = |role: &str| matches!(role, "system" | "user" | "assistant");
        require(count > 0, "a chat needs a message")?;
        require(self.messages.iter().all(|(role, _)| is_role(role)), "a role must be system, user or assistant")?;
        require(self.max_tokens != Some(0), "`max_tokens` must be at least 1")?;
        require(self.temperature.is_none_or(|t| t.is_finite() && t >= 0.0), "`temperature` must be 0 or more")?;
        require(self.top_p.is_none_or(|p| (0.0..=1.0).contains(&p)), "`top_p` must be from 0 to 1")?;
        require(
            self.stop.len() <= MAX_STOPS && self.stop.iter().all(|stop| (1..=MAX_STOP_BYTES).contains(&stop.len())),
            &format!("`stop` takes up to {MAX_STOPS} strings of 1 to {MAX_STOP_BYTES} bytes"),
        )
    }
}
