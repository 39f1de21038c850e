//! Reads a chat completion. A buffered one is read as a stream of one chunk.

use std::mem::take;

use serde::Deserialize;
use serde_json::Value as Json;

use super::errors;
use crate::message::{Message, Part, Reasoning, Role};
use crate::wire::frames::{Frame, Frames};
use crate::wire::{Decoder, Finish, MAX_REPLY, Reply, Tokens, WireError};

#[derive(Deserialize)]
struct Chunk {
    object: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    choices: Option<Vec<Choice>>,
    usage: Option<Json>,
    error: Option<Json>,
}

#[derive(Deserialize)]
struct Choice {
    index: Option<u64>,
    delta: Option<Delta>,
    message: Option<Delta>,
    finish_reason: Option<String>,
    error: Option<Json>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Json>>,
    tool_calls: Option<Vec<Json>>,
    function_call: Option<Json>,
}

#[derive(Default)]
pub struct ChatDecoder {
    origin: String,
    frames: Frames,
    text: String,
    reasoning: String,
    refusal: String,
    calls_tools: bool,
    /// Whether any choice had a delta or a message, even an empty one.
    has_message: bool,
    finish_reason: Option<String>,
    tokens: Tokens,
    generated: usize,
    done: bool,
}

impl Decoder for ChatDecoder {
    fn feed(&mut self, mut bytes: &[u8], text: &mut Vec<String>) -> Result<(), WireError> {
        while !self.done
            && let Some(frame) = self.frames.next(&mut bytes)?
        {
            self.frame(&frame, text)?;
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.done
    }

    /// The stop reason ends the reply. `[DONE]` is not required after it, since not every server sends it.
    fn finish(&mut self, text: &mut Vec<String>) -> Result<Reply, WireError> {
        if !self.done {
            let last = self.frames.last()?;
            self.frame(&last, text)?;
        }
        let finish = match self.finish_reason.as_deref() {
            None => return Err(WireError::transient("the reply ended early, without a stop reason")),
            Some(_) if !self.refusal.is_empty() => Finish::Refused(take(&mut self.refusal)),
            Some("content_filter") => Finish::Refused("the provider's content filter stopped the reply".into()),
            Some("length") => Finish::Length,
            Some("tool_calls" | "function_call") => Finish::ToolCalls,
            Some("stop") if self.calls_tools => Finish::ToolCalls,
            Some("stop") if !self.has_message => return Err(WireError::transient("the reply holds no message")),
            Some("stop") if self.text.trim().is_empty() && !self.reasoning.trim().is_empty() => {
                return Err(WireError::transient("the reply holds reasoning and no answer"));
            }
            Some("stop") => Finish::Stop,
            Some(other) => {
                return Err(WireError::transient(format!("the reply has the unknown stop reason `{other}`")));
            }
        };
        let reasoning = filled(Some(take(&mut self.reasoning)))
            .map(|text| Part::Reasoning(Reasoning { origin: take(&mut self.origin), text, opaque: Json::Null }));
        let parts = reasoning.into_iter().chain([Part::Text(take(&mut self.text))]).collect();
        Ok(Reply { message: Message { role: Role::Assistant, parts }, finish })
    }

    fn generated(&self) -> usize {
        self.generated
    }

    fn tokens(&self) -> Tokens {
        self.tokens
    }
}

impl ChatDecoder {
    pub fn new(origin: String) -> Self {
        Self { origin, ..Self::default() }
    }

    fn frame(&mut self, frame: &Frame, text: &mut Vec<String>) -> Result<(), WireError> {
        match (frame.event.as_slice(), frame.data.trim_ascii()) {
            (b"error", data) => return Err(errors::read(None, data)),
            (b"ping" | b"keepalive" | b"keep-alive", _) | (_, b"") => {}
            (_, b"[DONE]") => self.done = true,
            (_, data) => self.chunk(data, text)?,
        }
        if self.generated > MAX_REPLY { Err(WireError::too_large()) } else { Ok(()) }
    }

    fn chunk(&mut self, data: &[u8], text: &mut Vec<String>) -> Result<(), WireError> {
        let unreadable = || {
            let data = String::from_utf8_lossy(data);
            WireError::unreadable(format!("the reply holds something that is no chat completion: {data}"))
        };
        let chunk: Chunk = serde_json::from_slice(data).map_err(|error| {
            if error.is_eof() { WireError::transient("the reply ended early, inside a chunk") } else { unreadable() }
        })?;
        if let Some(usage) = &chunk.usage {
            self.count(usage);
        }
        let object = chunk.object.as_deref();
        let choice_failed = chunk.choices.iter().flatten().any(|choice| choice.error.is_some());
        if chunk.error.is_some() || object == Some("error") || choice_failed {
            return Err(errors::read(None, data));
        }
        let is_known = object == Some("chat.completion.chunk") || chunk.kind.as_deref() == Some("ping");
        if chunk.choices.is_none() && chunk.usage.is_none() && !is_known {
            return Err(unreadable());
        }
        for (place, choice) in chunk.choices.into_iter().flatten().enumerate() {
            if place > 0 || choice.index.is_some_and(|index| index > 0) {
                return Err(WireError::unreadable("the reply holds several choices, and one was asked for".into()));
            }
            if let Some(delta) = choice.delta.or(choice.message) {
                self.delta(delta, text);
            }
            // A later `stop` never hides an earlier reason that was worse.
            if let (Some(reason), None | Some("stop")) = (filled(choice.finish_reason), self.finish_reason.as_deref()) {
                self.finish_reason = Some(reason);
            }
        }
        Ok(())
    }

    fn delta(&mut self, delta: Delta, text: &mut Vec<String>) {
        self.has_message = true;
        if let Some(reasoning) = filled(delta.reasoning_content).or(filled(delta.reasoning)) {
            self.generated += reasoning.len();
            self.reasoning += &reasoning;
        } else {
            self.generated += delta.reasoning_details.iter().flatten().map(json_size).sum::<usize>();
        }
        if let Some(refusal) = delta.refusal {
            self.generated += refusal.len();
            self.refusal += &refusal;
        }
        let legacy_call =
            delta.function_call.iter().filter(|call| call["name"].as_str().is_some_and(|name| !name.is_empty()));
        for call in delta.tool_calls.iter().flatten().chain(legacy_call) {
            self.generated += json_size(call);
            self.calls_tools = true;
        }
        if let Some(content) = filled(delta.content) {
            // Text after a `stop` shows that it was not the end.
            self.finish_reason.take_if(|reason| reason == "stop");
            self.generated += content.len();
            self.text += &content;
            text.push(content);
        }
    }

    fn count(&mut self, usage: &Json) {
        let input = usage["prompt_tokens"].as_u64();
        let output = usage["completion_tokens"].as_u64();
        let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64();
        // No request is free: a server that does not count fills in zeros.
        if input.unwrap_or(0) > 0 || output.unwrap_or(0) > 0 {
            self.tokens = Tokens {
                input,
                output,
                cached: cached.or(usage["prompt_cache_hit_tokens"].as_u64()),
                cache_written: None,
            };
        }
    }
}

fn filled(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn json_size(json: &Json) -> usize {
    json.to_string().len()
}
