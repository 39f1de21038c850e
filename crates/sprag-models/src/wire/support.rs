//! What an adapter cannot honour, found before anything is sent.

use super::{Request, Thinking};
use crate::message::{Media, Message, Source};

/// Something that a protocol has or lacks, whatever its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Stop,
    Seed,
    ThinkingBudget,
    /// An attachment given as bytes.
    Bytes(Media),
    /// An attachment given as a URL.
    Url(Media),
}

/// Why a request cannot be sent as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// The argument at fault: `temperature`, `max_tokens`, `stop`, `seed`, `reasoning`, `attachments`, `options`,
    /// `prompt_cache`, `output`, `tools` or `messages`.
    pub key: &'static str,
    /// A whole clause, which says what to do instead where there is a way.
    pub message: String,
}

impl Unsupported {
    pub(super) fn new(key: &'static str, message: impl Into<String>) -> Self {
        Self { key, message: message.into() }
    }
}

impl Feature {
    /// The refusal of an adapter that lacks this.
    pub fn refusal(self, api: &str) -> Unsupported {
        let plural = |media| match media {
            Media::Image => "images",
            Media::Document => "documents",
            Media::Audio => "audio",
        };
        let (key, what) = match self {
            Self::Stop => ("stop", "`stop`".to_owned()),
            Self::Seed => ("seed", "`seed`".to_owned()),
            Self::ThinkingBudget => ("reasoning", "number of tokens for `reasoning`; give an effort".to_owned()),
            Self::Bytes(media) => ("attachments", plural(media).to_owned()),
            Self::Url(media) => ("attachments", format!("{} by URL", plural(media))),
        };
        Unsupported::new(key, format!("`api: {api}` takes no {what}"))
    }

    pub(super) fn used_by(request: &Request) -> impl Iterator<Item = Self> {
        let settings = [
            (Self::Stop, request.sampling.stop.as_ref().is_some_and(|stops| !stops.is_empty())),
            (Self::Seed, request.sampling.seed.is_some()),
            (Self::ThinkingBudget, matches!(request.thinking, Some(Thinking::Budget(_)))),
        ];
        let attachments =
            request.messages.iter().flat_map(Message::attachments).map(|attachment| match attachment.source {
                Source::Bytes(_) => Self::Bytes(attachment.media),
                Source::Url { .. } => Self::Url(attachment.media),
            });
        settings.into_iter().filter_map(|(feature, used)| used.then_some(feature)).chain(attachments)
    }
}
