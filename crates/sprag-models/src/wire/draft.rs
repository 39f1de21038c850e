//! A reply while it is being read, and the rules by which it becomes an answer or an error.

use std::mem::take;

use serde_json::Value as Json;

use super::{Class, Finish, MAX_REPLY, Reply, Tokens, WireError};
use crate::message::{Message, Part, Reasoning, Role, ToolCall};

const MAX_PARTS: usize = 10_000;

/// What a stop reason means. An error waits here until the counts that follow it have been read.
pub type Ending = Result<Finish, WireError>;

#[derive(Default)]
pub struct Draft {
    origin: String,
    pub parts: Vec<Part>,
    /// Text that has not been handed out yet.
    pub pieces: Vec<String>,
    refusal: String,
    ending: Option<Ending>,
    /// Whether the reply had a message, even an empty one.
    pub has_message: bool,
    /// Whether the last frame gave arguments as an object.
    pub took_object: bool,
    pub tokens: Tokens,
    pub generated: usize,
    pub done: bool,
}

impl Draft {
    pub fn new(origin: String) -> Self {
        Self { origin, ..Self::default() }
    }

    pub fn say(&mut self, text: &str) {
        if !text.is_empty() {
            self.grow(text.len());
            self.pieces.push(text.to_owned());
            self.keep_text(text);
        }
    }

    /// Adds text to the message without streaming it.
    pub fn keep_text(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(Part::Text(earlier)) => *earlier += text,
            _ if text.is_empty() => {}
            _ => self.parts.push(Part::Text(text.to_owned())),
        }
    }

    pub fn is_refused(&self) -> bool {
        !self.refusal.is_empty()
    }

    pub fn refuse(&mut self, words: &str) {
        self.generated += words.len();
        self.refusal += words;
    }

    /// Adds reasoning, and gives its place among the parts.
    pub fn reason(&mut self, text: &str, opaque: Json) -> usize {
        self.generated += text.len() + if opaque.is_null() { 0 } else { opaque.to_string().len() };
        self.parts.push(Part::Reasoning(self.reasoning(text.to_owned(), opaque)));
        self.parts.len() - 1
    }

    pub fn reasoning(&self, text: String, opaque: Json) -> Reasoning {
        Reasoning { origin: self.origin.clone(), text, opaque }
    }

    /// Adds to the reasoning at `place`: to its text, or to the opaque text under `key`. `None` if there is none there.
    pub fn reason_on(&mut self, place: usize, key: Option<&str>, more: &str) -> Option<()> {
        let Part::Reasoning(reasoning) = self.parts.get_mut(place)? else { return None };
        self.generated += more.len();
        match key.map(|key| &mut reasoning.opaque[key]) {
            None => reasoning.text += more,
            Some(Json::String(earlier)) => *earlier += more,
            Some(unset) => *unset = more.into(),
        }
        Some(())
    }

    /// Adds a call, and gives its place among the parts.
    pub fn call(&mut self, id: &str, name: &str, arguments: &Json) -> usize {
        let arguments = self.arguments(arguments);
        self.grow(id.len() + name.len() + arguments.len());
        let provider_id = (!id.is_empty()).then(|| id.to_owned());
        self.parts.push(Part::ToolCall(ToolCall { provider_id, name: name.to_owned(), arguments }));
        self.parts.len() - 1
    }

    /// Adds to the arguments of the call at `place`. `None` if there is none there.
    pub fn call_on(&mut self, place: usize, more: &str) -> Option<()> {
        self.grow(more.len());
        self.call_at(place)?.arguments += more;
        Some(())
    }

    pub fn call_at(&mut self, place: usize) -> Option<&mut ToolCall> {
        match self.parts.get_mut(place)? {
            Part::ToolCall(call) => Some(call),
            _ => None,
        }
    }

    /// Arguments as text, whether they came as that or as a value.
    pub fn arguments(&mut self, arguments: &Json) -> String {
        match arguments {
            Json::Null => String::new(),
            Json::String(text) => text.clone(),
            value => {
                self.took_object = true;
                value.to_string()
            }
        }
    }

    /// More of the answer after a good ending shows that it was not the end.
    pub fn grow(&mut self, bytes: usize) {
        self.generated += bytes;
        if bytes > 0 && self.ends_well() {
            self.ending = None;
        }
    }

    /// A good ending never hides an earlier one that was worse.
    pub fn end(&mut self, ending: Ending) {
        let is_no_news = ending == Ok(Finish::Stop) && self.ending.is_some();
        if self.ending.is_none() || (self.ends_well() && !is_no_news) {
            self.ending = Some(ending);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    fn ends_well(&self) -> bool {
        matches!(self.ending, Some(Ok(Finish::Stop | Finish::ToolCalls)))
    }

    /// No request is free: a server that does not count fills in zeros.
    pub fn count(&mut self, tokens: Tokens) {
        if tokens.input.unwrap_or(0) > 0 || tokens.output.unwrap_or(0) > 0 {
            self.tokens = tokens;
        }
    }

    pub fn check_size(&self) -> Result<(), WireError> {
        if self.parts.len() > MAX_PARTS {
            let message = format!("the reply has more than the limit of {MAX_PARTS} parts");
            return Err(WireError::new(Class::Permanent, message, "set `max_tokens`, or ask for less at a time"));
        }
        if self.generated > MAX_REPLY { Err(WireError::too_large()) } else { Ok(()) }
    }

    pub fn conclude(&mut self) -> Result<Reply, WireError> {
        let early = || WireError::transient("the reply ended early, without a stop reason");
        let ending = self.ending.take().ok_or_else(early)?;
        let mut message = Message { role: Role::Assistant, parts: take(&mut self.parts).into() };
        let has_reasoning = message.parts.iter().any(|part| matches!(part, Part::Reasoning(_)));
        let broken = |why: &str| Err(WireError::transient(why));
        let finish = match ending? {
            _ if self.is_refused() => Finish::Refused(take(&mut self.refusal)),
            cut @ (Finish::Length | Finish::Refused(_)) => cut,
            _ if message.calls().any(|call| call.name.is_empty()) => return broken("a tool call has no name"),
            Finish::Stop | Finish::ToolCalls if message.calls().next().is_some() => Finish::ToolCalls,
            Finish::ToolCalls => return broken("the reply stops for a tool call, and holds none"),
            Finish::Stop if has_reasoning && message.text().trim().is_empty() => {
                return broken("the reply holds reasoning and no answer");
            }
            Finish::Stop if !self.has_message => return broken("the reply holds no message"),
            Finish::Stop => Finish::Stop,
        };
        if finish != Finish::ToolCalls {
            message.parts.retain(|part| !matches!(part, Part::ToolCall(_)));
        }
        Ok(Reply { message, finish })
    }
}

pub fn diverged() -> WireError {
    WireError::transient("the text that was streamed is not the text of the reply")
}

pub fn unknown_reason(reason: &str) -> Ending {
    Err(WireError::transient(format!("the reply has the unknown stop reason `{reason}`")))
}

/// For a stop reason by which the provider says that generating went wrong.
pub fn failed(reason: &str) -> Ending {
    Err(WireError::transient(format!("the model failed, with the stop reason `{reason}`")))
}

pub fn filtered(reason: &str) -> Ending {
    Ok(Finish::Refused(format!("the provider's content filter stopped the reply ({reason})")))
}

pub fn window_full() -> Ending {
    Err(WireError::of(Class::ContextOverflow, "the reply filled the model's context window before it ended"))
}

/// Counts from a provider whose input leaves out what was read from or written to the cache.
pub fn with_cache_added(tokens: Tokens) -> Tokens {
    let add = |input: u64| [tokens.cached, tokens.cache_written].into_iter().flatten().fold(input, u64::saturating_add);
    Tokens { input: tokens.input.map(add), ..tokens }
}
