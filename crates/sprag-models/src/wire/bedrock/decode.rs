//! Reads the events of ConverseStream, or the one body of Converse.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};

use crate::message::Part;
use crate::wire::decoding::{Reader, list, required, text, unknown};
use crate::wire::draft::{self, Draft};
use crate::wire::{Finish, Tokens, WireError, failure};

#[derive(Default)]
pub struct Converse {
    /// The place among the draft's parts of each open block of reasoning or call, by its index.
    open: BTreeMap<Option<u64>, usize>,
    /// Redacted reasoning by its place. Its pieces are joined as bytes, since each has its own base64 padding.
    redacted: BTreeMap<usize, Vec<u8>>,
}

impl Reader for Converse {
    const BINARY: bool = true;

    fn read(&mut self, event: &str, json: &Json, draft: &mut Draft) -> Result<(), WireError> {
        let index = json["contentBlockIndex"].as_u64();
        match event {
            "" if json["output"].is_null() => return Err(failure::inside(json)),
            "" => {
                let message = &json["output"]["message"];
                draft.has_message = message.is_object();
                list(message, "content")?.iter().try_for_each(|content| block(content, draft))?;
                end(json, draft)?;
                count(&json["usage"], draft);
            }
            "messageStart" if draft.has_message => {
                return Err(WireError::transient("the reply starts again in the middle"));
            }
            "messageStart" => draft.has_message = true,
            "contentBlockStart" => match member(&json["start"])? {
                None => {}
                Some(("toolUse", tool)) => drop(self.open.insert(index, call(tool, draft)?)),
                Some(_) => return Err(unknown(json)),
            },
            "contentBlockDelta" => self.delta(index, &json["delta"], draft)?,
            "contentBlockStop" => drop(self.open.remove(&index)),
            "messageStop" => end(json, draft)?,
            "metadata" => {
                count(&json["usage"], draft);
                draft.done = draft.has_ended();
            }
            _ => return Err(unknown(&json!({event: json}))),
        }
        Ok(())
    }

    fn close(&mut self, draft: &mut Draft) -> Result<(), WireError> {
        for (place, bytes) in &self.redacted {
            if let Some(Part::Reasoning(reasoning)) = draft.parts.get_mut(*place) {
                reasoning.opaque = json!({"redacted": STANDARD.encode(bytes)});
            }
        }
        Ok(())
    }
}

impl Converse {
    fn delta(&mut self, index: Option<u64>, delta: &Json, draft: &mut Draft) -> Result<(), WireError> {
        let added = match member(delta)? {
            Some(("text", _)) => {
                draft.say(required(delta, "text")?);
                Some(())
            }
            Some(("toolUse", tool)) => {
                let more = required(tool, "input")?;
                self.open.get(&index).and_then(|place| draft.call_on(*place, more))
            }
            Some(("reasoningContent", content)) => {
                let place = *self.open.entry(index).or_insert_with(|| draft.reason("", Json::Null));
                match member(content)? {
                    Some(("text", Json::String(more))) => draft.reason_on(place, None, more),
                    Some(("signature", Json::String(more))) => draft.reason_on(place, Some("signature"), more),
                    Some(("redactedContent", Json::String(more))) => {
                        draft.generated += more.len();
                        let bytes = STANDARD.decode(more).map_err(|_| unknown(delta))?;
                        self.redacted.entry(place).or_default().extend(bytes);
                        draft.reason_on(place, None, "")
                    }
                    _ => None,
                }
            }
            None | Some(("citation", _)) => Some(()),
            Some(_) => None,
        };
        added.ok_or_else(|| unknown(delta))
    }
}

fn block(block: &Json, draft: &mut Draft) -> Result<(), WireError> {
    match member(block)? {
        Some(("text", _)) => draft.say(required(block, "text")?),
        Some(("toolUse", tool)) => drop(call(tool, draft)?),
        Some(("reasoningContent", content)) => match member(content)? {
            Some(("redactedContent", redacted)) => drop(draft.reason("", json!({"redacted": redacted}))),
            Some(("reasoningText", thought)) => {
                let signature = thought["signature"].as_str().map(|signature| json!({"signature": signature}));
                draft.reason(text(thought, "text")?, signature.into());
            }
            _ => return Err(unknown(block)),
        },
        _ => return Err(unknown(block)),
    }
    Ok(())
}

/// A call with a `type` is one that the server runs by itself.
fn call(tool: &Json, draft: &mut Draft) -> Result<usize, WireError> {
    match text(tool, "type")? {
        "" | "tool_use" => Ok(draft.call(text(tool, "toolUseId")?, text(tool, "name")?, &tool["input"])),
        _ => Err(unknown(tool)),
    }
}

/// The one member that is set in one of AWS's unions.
fn member(union: &Json) -> Result<Option<(&str, &Json)>, WireError> {
    let mut members = union.as_object().ok_or_else(|| unknown(union))?.iter().filter(|(_, value)| !value.is_null());
    match (members.next(), members.next()) {
        (first, None) => Ok(first.map(|(name, value)| (name.as_str(), value))),
        _ => Err(unknown(union)),
    }
}

fn end(json: &Json, draft: &mut Draft) -> Result<(), WireError> {
    let ending = match text(json, "stopReason")? {
        "" => return Ok(()),
        "end_turn" | "stop_sequence" => Ok(Finish::Stop),
        "tool_use" => Ok(Finish::ToolCalls),
        "max_tokens" => Ok(Finish::Length),
        reason @ ("guardrail_intervened" | "content_filtered") => draft::filtered(reason),
        reason @ ("malformed_model_output" | "malformed_tool_use") => draft::failed(reason),
        "model_context_window_exceeded" => draft::window_full(),
        reason => draft::unknown_reason(reason),
    };
    draft.end(ending);
    Ok(())
}

fn count(usage: &Json, draft: &mut Draft) {
    draft.count(draft::with_cache_added(Tokens {
        input: usage["inputTokens"].as_u64(),
        output: usage["outputTokens"].as_u64(),
        cached: usage["cacheReadInputTokens"].as_u64(),
        cache_written: usage["cacheWriteInputTokens"].as_u64(),
    }));
}
