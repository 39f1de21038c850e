//! Reads a chat completion. A buffered one is read as a stream of one chunk.

use std::mem::take;

use serde_json::{Value as Json, json};

use super::calls::Calls;
use crate::message::{Part, text_of};
use crate::wire::body::{filled, object};
use crate::wire::decoding::{Reader, list, text, unknown};
use crate::wire::draft::{self, Draft};
use crate::wire::{Class, Finish, Tokens, WireError, failure};

/// DeepSeek and llama.cpp use the first, vLLM, Ollama and OpenRouter the second, and some servers both at once.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

#[derive(Default)]
pub struct Completion {
    reasoning: String,
    /// The field that the reasoning came in.
    field: Option<&'static str>,
    /// OpenRouter's blocks of reasoning, which hold the signatures.
    details: Vec<Json>,
    calls: Calls,
}

impl Reader for Completion {
    fn read(&mut self, _: &str, chunk: &Json, draft: &mut Draft) -> Result<(), WireError> {
        let usage = &chunk["usage"];
        let counts = tokens(usage, "prompt_tokens", "completion_tokens");
        draft.count(Tokens { cached: counts.cached.or(usage["prompt_cache_hit_tokens"].as_u64()), ..counts });
        let choices = list(chunk, "choices")?;
        if chunk["object"] == "error" || choices.iter().chain([chunk]).any(|json| !json["error"].is_null()) {
            return Err(failure::inside(chunk));
        }
        let is_known = chunk["object"] == "chat.completion.chunk" || chunk["type"] == "ping";
        match choices {
            [] if chunk["choices"].is_null() && usage.is_null() && !is_known => Err(unknown(chunk)),
            [] => Ok(()),
            [choice] if choice["index"].as_u64().unwrap_or(0) == 0 => self.choice(choice, draft),
            _ => Err(WireError::unreadable("the reply holds several choices, and one was asked for".into())),
        }
    }

    fn close(&mut self, draft: &mut Draft) -> Result<(), WireError> {
        let opaque = object([
            ("field", self.field.map(Json::from)),
            ("details", filled(take(&mut self.details))),
            ("extras", self.calls.extras()),
        ]);
        if let Some(opaque) = filled(opaque) {
            draft.parts.insert(0, Part::Reasoning(draft.reasoning(take(&mut self.reasoning), opaque)));
        }
        Ok(())
    }
}

impl Completion {
    fn choice(&mut self, choice: &Json, draft: &mut Draft) -> Result<(), WireError> {
        match (&choice["delta"], &choice["message"]) {
            (Json::Null, Json::Null) if !text(choice, "text")?.is_empty() => return Err(unknown(choice)),
            (Json::Null, Json::Null) => {}
            (Json::Null, message) => self.message(message, draft)?,
            (delta, Json::Null) => self.delta(delta, false, draft)?,
            (delta, message) => self.delta(delta, false, draft).and_then(|()| self.message(message, draft))?,
        }
        let ending = match text(choice, "finish_reason")? {
            "" => return Ok(()),
            "stop" => Ok(Finish::Stop),
            "tool_calls" | "function_call" => Ok(Finish::ToolCalls),
            "length" => Ok(Finish::Length),
            reason @ "content_filter" => draft::filtered(reason),
            "insufficient_system_resource" => {
                Err(WireError::of(Class::Overloaded, "the server ran out of resources before the reply ended"))
            }
            reason => draft::unknown_reason(reason),
        };
        draft.end(ending);
        Ok(())
    }

    /// Some servers repeat the whole message beside or after its deltas. Only what is new in it counts.
    fn message(&mut self, message: &Json, draft: &mut Draft) -> Result<(), WireError> {
        if draft.generated == 0 {
            return self.delta(message, true, draft);
        }
        let (said, whole) = (text_of(&draft.parts), text(message, "content")?);
        let rest = whole.strip_prefix(&said).or(said.starts_with(whole).then_some("")).ok_or_else(draft::diverged)?;
        let has_calls = draft.parts.iter().any(|part| matches!(part, Part::ToolCall(_)));
        let calls = if has_calls { &Json::Null } else { &message["tool_calls"] };
        let refusal = if draft.is_refused() { &Json::Null } else { &message["refusal"] };
        self.delta(&json!({"content": rest, "tool_calls": calls, "refusal": refusal}), true, draft)
    }

    fn delta(&mut self, delta: &Json, is_whole: bool, draft: &mut Draft) -> Result<(), WireError> {
        draft.has_message = true;
        for field in REASONING_FIELDS {
            let more = text(delta, field)?;
            if !more.is_empty() {
                draft.generated += more.len();
                self.reasoning += more;
                self.field.get_or_insert(field);
                break;
            }
        }
        for detail in list(delta, "reasoning_details")? {
            draft.generated += self.detail(detail, is_whole);
        }
        draft.refuse(text(delta, "refusal")?);
        draft.say(text(delta, "content")?);
        if !delta["audio"].is_null() || !list(delta, "images")?.is_empty() {
            return Err(WireError::of(Class::Permanent, "the reply holds audio or images, which sprag does not read"));
        }
        for call in list(delta, "tool_calls")? {
            self.calls.add(call, is_whole, draft)?;
        }
        match &delta["function_call"] {
            Json::Null => Ok(()),
            function => self.calls.add(&json!({"function": function}), false, draft),
        }
    }

    /// Joins the pieces of a streamed block, since its signature is that of its whole text. Gives the bytes added.
    fn detail(&mut self, detail: &Json, is_whole: bool) -> usize {
        let key = if detail["type"] == "reasoning.summary" { "summary" } else { "text" };
        let is_continued = |last: &&mut Json| {
            let is_text = detail["type"] == "reasoning.text" || detail["type"] == "reasoning.summary";
            let is_signed = last["signature"].as_str().is_some_and(|signature| !signature.is_empty());
            !is_whole && is_text && !is_signed && last["type"] == detail["type"] && last["index"] == detail["index"]
        };
        let Some(last) = self.details.last_mut().filter(is_continued) else {
            self.details.push(detail.clone());
            return detail.to_string().len();
        };
        let mut added = 0;
        for (name, value) in detail.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            match (&mut last[name], value) {
                (Json::String(earlier), Json::String(more)) if name == key => {
                    *earlier += more;
                    added += more.len();
                }
                (known, _) if known == value => {}
                (known, _) => {
                    *known = value.clone();
                    added += name.len() + value.to_string().len();
                }
            }
        }
        added
    }
}

/// OpenAI's two APIs count alike, under other names.
pub fn tokens(usage: &Json, input: &str, output: &str) -> Tokens {
    let details = &usage[format!("{input}_details")];
    Tokens {
        input: usage[input].as_u64(),
        output: usage[output].as_u64(),
        cached: details["cached_tokens"].as_u64(),
        cache_written: details["cache_write_tokens"].as_u64(),
    }
}
