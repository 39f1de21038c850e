//! Reads a message. A buffered one is read as a stream whose first event holds everything.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::wire::decoding::{Reader, list, required, text, unknown};
use crate::wire::draft::{self, Draft};
use crate::wire::{Finish, Tokens, WireError, failure};

#[derive(Default)]
pub struct Messages {
    /// The place among the draft's parts of each open block of reasoning or call, by its index.
    open: BTreeMap<Option<u64>, Block>,
    /// As Anthropic counts them.
    tokens: Tokens,
}

struct Block {
    place: usize,
    /// A call starts with arguments that its deltas, if it has any, replace.
    has_delta: bool,
}

impl Reader for Messages {
    fn read(&mut self, _: &str, event: &Json, draft: &mut Draft) -> Result<(), WireError> {
        let index = event["index"].as_u64();
        match text(event, "type")? {
            kind if kind == "error" || !event["error"].is_null() => return Err(failure::inside(event)),
            "message" | "message_start" if draft.has_message => {
                return Err(WireError::transient("the reply starts again in the middle"));
            }
            "message" => {
                self.start(event, draft)?;
                self.end(event, &event["usage"], draft)?;
            }
            "message_start" => self.start(&event["message"], draft)?,
            "content_block_start" => {
                if let Some(place) = block(&event["content_block"], draft)? {
                    self.open.insert(index, Block { place, has_delta: false });
                }
            }
            "content_block_delta" => self.delta(index, &event["delta"], draft)?,
            "content_block_stop" => drop(self.open.remove(&index)),
            "message_delta" => self.end(&event["delta"], &event["usage"], draft)?,
            "message_stop" => draft.done = true,
            "ping" => {}
            _ => return Err(unknown(event)),
        }
        Ok(())
    }
}

impl Messages {
    fn start(&mut self, message: &Json, draft: &mut Draft) -> Result<(), WireError> {
        draft.has_message = message["content"].is_array();
        // The output counted at the start is not what a reply that is then cut has cost.
        self.count(&message["usage"], None, draft);
        list(message, "content")?.iter().try_for_each(|content| block(content, draft).map(drop))
    }

    fn delta(&mut self, index: Option<u64>, delta: &Json, draft: &mut Draft) -> Result<(), WireError> {
        let added = match (text(delta, "type")?, self.open.get_mut(&index)) {
            ("text_delta", _) => {
                draft.has_message = true;
                draft.say(required(delta, "text")?);
                Some(())
            }
            ("citations_delta", _) => Some(()),
            ("thinking_delta", Some(block)) => draft.reason_on(block.place, None, required(delta, "thinking")?),
            ("signature_delta", Some(block)) => {
                draft.reason_on(block.place, Some("signature"), required(delta, "signature")?)
            }
            ("input_json_delta", Some(block)) => {
                let more = required(delta, "partial_json")?;
                if let Some(call) = draft.call_at(block.place).filter(|_| !block.has_delta && !more.is_empty()) {
                    call.arguments.clear();
                    block.has_delta = true;
                }
                draft.call_on(block.place, more)
            }
            _ => None,
        };
        added.ok_or_else(|| unknown(delta))
    }

    fn end(&mut self, delta: &Json, usage: &Json, draft: &mut Draft) -> Result<(), WireError> {
        self.count(usage, usage["output_tokens"].as_u64(), draft);
        let ending = match text(delta, "stop_reason")? {
            "" => return Ok(()),
            "end_turn" | "stop_sequence" => Ok(Finish::Stop),
            "tool_use" => Ok(Finish::ToolCalls),
            "max_tokens" => Ok(Finish::Length),
            "refusal" => {
                let words = delta["stop_details"]["explanation"].as_str();
                Ok(Finish::Refused(words.unwrap_or("the model declined to answer").to_owned()))
            }
            "model_context_window_exceeded" => draft::window_full(),
            reason @ "schema_enforcement_failed" => draft::failed(reason),
            reason => draft::unknown_reason(reason),
        };
        draft.end(ending);
        Ok(())
    }

    /// Counts are totals, of which a later event may leave some out or give them as zero.
    fn count(&mut self, usage: &Json, output: Option<u64>, draft: &mut Draft) {
        let newest = |key: &str, known: Option<u64>| {
            let given = usage[key].as_u64();
            given.filter(|count| *count > 0).or(known).or(given)
        };
        self.tokens = Tokens {
            input: newest("input_tokens", self.tokens.input),
            output: output.or(self.tokens.output),
            cached: newest("cache_read_input_tokens", self.tokens.cached),
            cache_written: newest("cache_creation_input_tokens", self.tokens.cache_written),
        };
        draft.count(draft::with_cache_added(self.tokens));
    }
}

/// Adds a block, and gives its place unless it is text.
fn block(block: &Json, draft: &mut Draft) -> Result<Option<usize>, WireError> {
    Ok(Some(match text(block, "type")? {
        "text" => {
            draft.say(required(block, "text")?);
            return Ok(None);
        }
        "thinking" => draft.reason(text(block, "thinking")?, json!({"signature": text(block, "signature")?})),
        "redacted_thinking" => draft.reason("", json!({"redacted": required(block, "data")?})),
        "tool_use" => draft.call(text(block, "id")?, text(block, "name")?, &block["input"]),
        _ => return Err(unknown(block)),
    }))
}
