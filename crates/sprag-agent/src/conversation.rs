//! A conversation that is always one that providers accept.
//!
//! It is made of whole exchanges, so it cannot hold a call without its result, a result without its call, or a user's
//! message without a reply.

use sprag_core::value::digest;
use sprag_models::message::{Attachment, Message, Part, Parts, Role, ToolResult};
use sprag_models::turn::estimate;

/// Stands between results that got no reply and the next message, since some providers refuse a user there.
const UNFINISHED: &str = "(I was stopped here, before I could answer.)";

const WITHDRAWN: &str =
    "\n[The attachments of this result are left out: the provider refused a request that held them.]";

/// What a model is told of one call.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Told {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

impl Told {
    pub fn error(text: impl Into<String>) -> Self {
        Self { text: text.into(), attachments: Vec::new(), is_error: true }
    }
}

/// One reply, with what the user said before it, if anything, and the results of its calls.
pub struct Exchange {
    said: Vec<Message>,
    reply: Message,
    results: Option<Message>,
    pub tokens: u64,
    digest: String,
}

impl Exchange {
    /// `told` is in the order of the calls.
    pub fn new(said: Vec<Message>, reply: Message, told: Vec<Told>) -> Self {
        let told = told.into_iter().chain(std::iter::repeat_with(|| Told::error("Its result is unknown.")));
        let result = |(call, Told { text, attachments, is_error })| {
            Part::ToolResult(ToolResult { call, text, attachments, is_error })
        };
        let parts: Parts = (0..reply.calls().count()).zip(told).map(result).collect();
        let results = (!parts.is_empty()).then_some(Message { role: Role::User, parts });
        let mut exchange = Self { said, reply, results, tokens: 0, digest: String::new() };
        exchange.measure();
        exchange
    }

    fn measure(&mut self) {
        (self.tokens, self.digest) = (estimate(self.messages()), digest_of(self.messages()));
    }

    fn has_attached_results(&self) -> bool {
        self.results.iter().flat_map(Message::attachments).next().is_some()
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.said.iter().chain([&self.reply]).chain(&self.results)
    }

    pub fn has_request(&self) -> bool {
        !self.said.is_empty()
    }
}

#[derive(Default)]
pub struct Conversation {
    /// What stands for the exchanges before these.
    pub summary: Option<String>,
    pub exchanges: Vec<Exchange>,
}

impl Conversation {
    /// Puts a summary in the place of all but the last `kept` exchanges.
    pub fn compact(&mut self, summary: String, kept: usize) {
        self.exchanges.drain(..self.exchanges.len().saturating_sub(kept));
        self.summary = Some(summary);
    }

    pub fn has_attached_results(&self) -> bool {
        self.exchanges.iter().any(Exchange::has_attached_results)
    }

    /// Puts a note in the place of the attachments of every result.
    pub fn withdraw_attachments(&mut self) {
        for exchange in self.exchanges.iter_mut().filter(|exchange| exchange.has_attached_results()) {
            for part in exchange.results.iter_mut().flat_map(|results| results.parts.iter_mut()) {
                if let Part::ToolResult(result) = part
                    && !std::mem::take(&mut result.attachments).is_empty()
                {
                    result.text += WITHDRAWN;
                }
            }
            exchange.measure();
        }
    }

    pub fn tokens(&self) -> u64 {
        let summary = self.summary.as_ref().map_or(0, |text| estimate([&Message::new(Role::User, text)]));
        summary + self.exchanges.iter().map(|exchange| exchange.tokens).sum::<u64>()
    }

    pub fn digest(&self) -> String {
        digest(self.summary.iter().chain(self.exchanges.iter().map(|exchange| &exchange.digest)))
    }

    /// The messages of a request in which the user has just `said` this.
    pub fn messages(&self, said: &[Message]) -> Vec<Message> {
        let (mut messages, mut follows_results) = (Vec::new(), false);
        let unfinished = || Message::new(Role::Assistant, UNFINISHED);
        for exchange in &self.exchanges {
            messages.extend((follows_results && exchange.has_request()).then(unfinished));
            messages.extend(exchange.messages().cloned());
            follows_results = exchange.results.is_some();
        }
        messages.extend((follows_results && !said.is_empty()).then(unfinished));
        messages.extend_from_slice(said);
        if let Some(summary) = &self.summary {
            let summary = format!("<summary of the conversation so far>\n{summary}\n</summary>\n\n");
            match messages.first_mut() {
                Some(Message { role: Role::User, parts }) => parts.insert(0, Part::Text(summary)),
                _ => messages.insert(0, Message::new(Role::User, summary)),
            }
        }
        messages
    }
}

pub fn digest_of<'a>(messages: impl IntoIterator<Item = &'a Message>) -> String {
    digest(messages.into_iter().map(|message| serde_json::to_vec(message).expect("a message has a JSON form")))
}
