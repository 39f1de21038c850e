//! Reads generated content. Each chunk of a stream has the shape of a buffered body.

use serde_json::{Value as Json, json};

use crate::wire::decoding::{Reader, list, required, text, unknown};
use crate::wire::draft::{self, Draft, Ending};
use crate::wire::{Class, Finish, Tokens, WireError, failure};

const CHUNK_KEYS: [&str; 5] = ["candidates", "usageMetadata", "promptFeedback", "modelVersion", "responseId"];
/// What a part may hold. Any other key is content that would be lost.
const PART_KEYS: [&str; 5] = ["text", "thought", "thoughtSignature", "functionCall", "partMetadata"];

#[derive(Default)]
pub struct Candidate {
    /// The place of the thought that the next piece of one goes on with.
    thought: Option<usize>,
}

impl Reader for Candidate {
    fn read(&mut self, _: &str, chunk: &Json, draft: &mut Draft) -> Result<(), WireError> {
        if !chunk["error"].is_null() {
            return Err(failure::inside(chunk));
        }
        match list(chunk, "candidates")? {
            [] if CHUNK_KEYS.iter().all(|key| chunk[key].is_null()) => return Err(unknown(chunk)),
            [] => {}
            [candidate] if candidate["index"].as_u64().unwrap_or(0) == 0 => {
                for part in list(&candidate["content"], "parts")? {
                    self.part(part, draft)?;
                }
                match text(candidate, "finishReason")? {
                    "" => {}
                    reason => draft.end(ending(reason)),
                }
            }
            _ => return Err(WireError::unreadable("the reply holds several candidates, and one was asked for".into())),
        }
        match text(&chunk["promptFeedback"], "blockReason")? {
            "" => {}
            reason => draft.end(Ok(Finish::Refused(format!("the provider's filter blocked the prompt ({reason})")))),
        }
        count(&chunk["usageMetadata"], draft);
        Ok(())
    }
}

impl Candidate {
    fn part(&mut self, part: &Json, draft: &mut Draft) -> Result<(), WireError> {
        let is_known = |(key, value): (&String, &Json)| value.is_null() || PART_KEYS.contains(&key.as_str());
        if !part.as_object().is_some_and(|keys| keys.iter().all(is_known)) {
            return Err(unknown(part));
        }
        let (words, signature, call) = (text(part, "text")?, text(part, "thoughtSignature")?, &part["functionCall"]);
        let thought = self.thought.take();
        if part["thought"] == true && call.is_null() {
            // A signature covers its own part alone, so that part is not joined with another.
            if !signature.is_empty() {
                draft.reason(words, json!({"signature": signature}));
            } else {
                let place = thought.unwrap_or_else(|| draft.reason("", Json::Null));
                self.thought = draft.reason_on(place, None, words).map(|()| place);
            }
            return Ok(());
        }
        // Gemini ends with an empty text when it has failed to answer, so that is no message.
        draft.has_message |= !words.is_empty();
        if !signature.is_empty() && call.is_null() {
            draft.reason("", json!({"signature": signature, "of_text": words.len()}));
        }
        draft.say(words);
        if !call.is_null() {
            if call["willContinue"] == true || !call["partialArgs"].is_null() {
                return Err(unknown(part));
            }
            if !signature.is_empty() {
                draft.reason("", json!({"signature": signature, "of_call": true}));
            }
            draft.call(text(call, "id")?, required(call, "name")?, &call["args"]);
        }
        Ok(())
    }
}

fn ending(reason: &str) -> Ending {
    match reason {
        "STOP" => Ok(Finish::Stop),
        "MAX_TOKENS" => Ok(Finish::Length),
        "SAFETY"
        | "RECITATION"
        | "LANGUAGE"
        | "BLOCKLIST"
        | "PROHIBITED_CONTENT"
        | "SPII"
        | "MODEL_ARMOR"
        | "IMAGE_SAFETY"
        | "IMAGE_PROHIBITED_CONTENT"
        | "IMAGE_RECITATION" => draft::filtered(reason),
        "MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS" | "OTHER" => {
            draft::failed(reason)
        }
        "MISSING_THOUGHT_SIGNATURE" => {
            Err(WireError::of(Class::Permanent, "the model misses a thought signature in the conversation"))
        }
        _ => draft::unknown_reason(reason),
    }
}

/// Reasoning is counted apart, and billed as output. Before the end, the output counted is not all of it.
fn count(usage: &Json, draft: &mut Draft) {
    let sum = |keys: [&str; 2]| keys.iter().filter_map(|key| usage[key].as_u64()).reduce(u64::saturating_add);
    draft.count(Tokens {
        input: sum(["promptTokenCount", "toolUsePromptTokenCount"]),
        output: sum(["candidatesTokenCount", "thoughtsTokenCount"]).filter(|_| draft.has_ended()),
        cached: usage["cachedContentTokenCount"].as_u64(),
        cache_written: None,
    });
}
