//! Puts a conversation into the shape that providers insist on.
//!
//! Calls get ids that are valid and unique, each result follows its call, and reasoning from elsewhere is left out.
//! What a turn becomes depends only on what came before it, so a growing conversation keeps its cached prefix.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::{Map, Value as Json};

use super::Unsupported;
use super::media::as_text;
use super::protocol::is_plain;
use crate::message::{Attachment, Message, Part, Reasoning, Role, ToolCall, ToolResult};

/// OpenAI's limit, which is the tightest.
const LONGEST_ID: usize = 40;
const OPENING: &str = "(The conversation begins.)";

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Messages stay as they are, system messages too.
    Free,
    /// System text stands apart, the user speaks first, the two sides take turns, and no text is blank.
    Alternating,
}

#[derive(Default)]
pub struct History<'a> {
    /// Empty for [`Shape::Free`].
    pub system: String,
    pub turns: Vec<Turn<'a>>,
    /// The calls of the last assistant's turn, each until it is answered.
    open: Vec<Option<Call<'a>>>,
    ids: HashSet<Cow<'a, str>>,
}

pub enum Turn<'a> {
    System(String),
    /// The results come first, in the order of their calls.
    User(Vec<Answer<'a>>, Vec<Content<'a>>),
    Assistant(Vec<Said<'a>>),
}

#[derive(Clone)]
pub enum Content<'a> {
    Text(Cow<'a, str>),
    Attachment(&'a Attachment),
}

pub enum Said<'a> {
    Text(Cow<'a, str>),
    Reasoning(&'a Reasoning),
    Call(Call<'a>),
}

#[derive(Clone)]
pub struct Call<'a> {
    pub id: Cow<'a, str>,
    call: &'a ToolCall,
}

pub struct Answer<'a> {
    pub call: Call<'a>,
    pub result: &'a ToolResult,
    pub attachments: Vec<Content<'a>>,
}

impl<'a> History<'a> {
    /// Only reasoning from `origin` is kept.
    pub fn of(messages: &'a [Message], origin: &str, shape: Shape) -> Result<Self, Unsupported> {
        let (turns, ids) = (Vec::with_capacity(messages.len()), HashSet::with_capacity(messages.len()));
        let mut history = Self { turns, ids, ..Self::default() };
        for message in messages {
            match message.role {
                Role::System => history.system(message, shape)?,
                Role::User => history.user(message, shape)?,
                Role::Assistant => history.assistant(message, origin, shape)?,
            }
        }
        history.check_answered()?;
        Ok(history)
    }

    /// What only a conversation that is known in full can be held to.
    pub fn check_complete(&self, shape: Shape) -> Result<(), Unsupported> {
        let is_blank = |turn: &Turn| matches!(turn, Turn::User(answers, said) if answers.is_empty() && said.is_empty());
        if self.turns.is_empty() {
            Err(invalid("there is no message from the user; add one"))
        } else if shape == Shape::Alternating && self.turns.iter().any(is_blank) {
            Err(invalid("a message from the user is blank, which this provider rejects"))
        } else {
            Ok(())
        }
    }

    /// The places of the last two turns of the user. A cache mark on the last writes this request's prefix, and one on
    /// the other finds the prefix that the request before wrote, however much has been added.
    pub fn cached_turns(&self) -> impl Iterator<Item = usize> {
        let users = self.turns.iter().enumerate().filter(|(_, turn)| matches!(turn, Turn::User(..)));
        users.rev().take(2).map(|(place, _)| place)
    }

    fn system(&mut self, message: &Message, shape: Shape) -> Result<(), Unsupported> {
        if !message.parts.iter().all(|part| matches!(part, Part::Text(_))) {
            return Err(invalid("a system message holds something other than text"));
        }
        let text = message.text();
        if shape == Shape::Free {
            self.check_answered()?;
            self.turns.push(Turn::System(text));
        } else if !text.trim().is_empty() {
            self.system += if self.system.is_empty() { "" } else { "\n\n" };
            self.system += &text;
        }
        Ok(())
    }

    fn user(&mut self, message: &'a Message, shape: Shape) -> Result<(), Unsupported> {
        let continues = shape == Shape::Alternating || self.open.iter().any(Option::is_some);
        let (mut answers, mut said) = match self.turns.pop_if(|turn| continues && matches!(turn, Turn::User(..))) {
            Some(Turn::User(answers, said)) => (answers, said),
            _ => (Vec::with_capacity(self.open.len()), Vec::new()),
        };
        for run in runs(message) {
            match &run[0] {
                Part::Text(_) => said.extend(text(run, shape).map(Content::Text)),
                Part::Attachment(attachment) => said.push(content(attachment)?),
                Part::ToolResult(result) => {
                    let call = self.open.get_mut(result.call).and_then(Option::take);
                    let call = call.ok_or_else(|| invalid("a tool result answers no open call"))?;
                    let attachments = result.attachments.iter().map(content).collect::<Result<_, _>>()?;
                    answers.push(Answer { call, result, attachments });
                }
                Part::Reasoning(_) | Part::ToolCall(_) => {
                    return Err(invalid("a message from the user holds reasoning or a tool call"));
                }
            }
        }
        answers.sort_by_key(|answer| answer.result.call);
        self.turns.push(Turn::User(answers, said));
        Ok(())
    }

    fn assistant(&mut self, message: &'a Message, origin: &str, shape: Shape) -> Result<(), Unsupported> {
        self.check_answered()?;
        self.open.clear();
        let mut said = Vec::with_capacity(message.parts.len());
        for run in runs(message) {
            match &run[0] {
                Part::Text(_) => said.extend(text(run, shape).map(Said::Text)),
                Part::Reasoning(reasoning) if reasoning.origin == origin => said.push(Said::Reasoning(reasoning)),
                Part::Reasoning(_) => {}
                Part::ToolCall(call) => {
                    let call = Call { id: self.id(call), call };
                    self.open.push(Some(call.clone()));
                    said.push(Said::Call(call));
                }
                Part::Attachment(_) | Part::ToolResult(_) => {
                    return Err(invalid("a message from the assistant holds an attachment or a tool result"));
                }
            }
        }
        // Providers reject reasoning that leads to nothing.
        if said.iter().all(|said| matches!(said, Said::Reasoning(_))) {
            said.clear();
        }
        match (shape, self.turns.last_mut()) {
            (Shape::Alternating, _) if said.is_empty() => {}
            (Shape::Alternating, Some(Turn::Assistant(earlier))) => earlier.extend(said),
            (Shape::Alternating, None) => {
                self.turns = vec![Turn::User(Vec::new(), vec![Content::Text(OPENING.into())]), Turn::Assistant(said)];
            }
            _ => self.turns.push(Turn::Assistant(said)),
        }
        Ok(())
    }

    /// A made-up id is nine letters and digits, since Mistral's chat templates take no other.
    fn id(&mut self, call: &'a ToolCall) -> Cow<'a, str> {
        let mut id = Cow::Borrowed(call.provider_id.as_deref().unwrap_or(""));
        let mut number = self.ids.len();
        while !is_plain(&id, LONGEST_ID) || !self.ids.insert(id.clone()) {
            id = format!("call{number:05}").into();
            number += 1;
        }
        id
    }

    fn check_answered(&self) -> Result<(), Unsupported> {
        match self.open.iter().flatten().next() {
            Some(call) => Err(invalid(format!("a call of the tool `{}` has no result", call.name()))),
            None => Ok(()),
        }
    }
}

impl Call<'_> {
    /// A model can make up a name that its provider then rejects in a history.
    pub fn name(&self) -> Cow<'_, str> {
        if is_plain(&self.call.name, 64) {
            return self.call.name.as_str().into();
        }
        let plain = self.call.name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
        plain.take(64).collect()
    }

    pub fn has_providers_id(&self) -> bool {
        self.call.provider_id.as_deref() == Some(&self.id)
    }

    /// Servers reject a history with arguments that are no object, so those are quoted inside one.
    pub fn arguments(&self) -> Json {
        let written = self.call.arguments.as_str();
        match serde_json::from_str::<Map<_, _>>(written) {
            Ok(object) => object.into(),
            Err(_) if written.trim().is_empty() => Map::new().into(),
            Err(_) => Json::from_iter([("invalid_arguments", written)]),
        }
    }

    /// Good arguments stay as they were written.
    pub fn arguments_text(&self) -> Cow<'_, str> {
        let written = self.call.arguments.as_str();
        match written.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(written).is_ok() {
            true => written.into(),
            false => self.arguments().to_string().into(),
        }
    }
}

impl<'a> Answer<'a> {
    /// For a protocol that has no flag for a failed call.
    pub fn marked_text(&self) -> Cow<'a, str> {
        let ToolResult { text, is_error, .. } = self.result;
        let says_so = text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("error"));
        if *is_error && !says_so { format!("Error: {text}").into() } else { text.into() }
    }

    /// The attachments under a heading, for a protocol whose results hold only text.
    pub fn spilled(&self) -> impl Iterator<Item = Content<'a>> {
        let heading = || Content::Text(format!("Attached to the result of the tool `{}`:", self.call.name()).into());
        (!self.attachments.is_empty()).then(heading).into_iter().chain(self.attachments.iter().cloned())
    }
}

/// Each part by itself, but texts that touch together.
fn runs(message: &Message) -> impl Iterator<Item = &[Part]> {
    message.parts.chunk_by(|a, b| matches!((a, b), (Part::Text(_), Part::Text(_))))
}

fn text(run: &[Part], shape: Shape) -> Option<Cow<'_, str>> {
    let texts = run.iter().filter_map(|part| match part {
        Part::Text(text) => Some(Cow::Borrowed(text.as_str())),
        _ => None,
    });
    let is_kept = |text: &Cow<str>| if shape == Shape::Free { !text.is_empty() } else { !text.trim().is_empty() };
    texts.reduce(|joined, text| joined + text).filter(is_kept)
}

fn content(attachment: &Attachment) -> Result<Content<'_>, Unsupported> {
    Ok(as_text(attachment)?.map_or(Content::Attachment(attachment), |text| Content::Text(text.into())))
}

fn invalid(message: impl Into<String>) -> Unsupported {
    Unsupported::new("messages", message)
}
