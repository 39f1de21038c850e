//! Reads a response. The last event of a stream holds all of it, as a buffered body does, so deltas only stream text
//! and show progress.

use std::mem::take;

use serde_json::{Value as Json, json};

use crate::wire::decoding::{Reader, list, required, text, unknown};
use crate::wire::draft::{self, Draft};
use crate::wire::{Finish, WireError, failure, openai};

#[derive(Default)]
pub struct Response {
    streamed: String,
    /// The items that the stream has finished. Some servers leave them out of the last event.
    items: Vec<Json>,
    items_size: usize,
    /// The open message is commentary, which is not streamed: only the end shows whether it is part of the text.
    is_in_commentary: bool,
}

impl Reader for Response {
    fn read(&mut self, _: &str, event: &Json, draft: &mut Draft) -> Result<(), WireError> {
        match text(event, "type")? {
            "" if event["output"].is_array() => self.end(event, draft)?,
            kind if kind == "error" || !event["error"].is_null() => return Err(failure::inside(event)),
            "response.completed" | "response.incomplete" | "response.failed" => self.end(&event["response"], draft)?,
            "response.output_item.added" => self.is_in_commentary = is_commentary(&event["item"]),
            "response.refusal.delta" => draft.refuse(required(event, "delta")?),
            "response.output_text.delta" if !self.is_in_commentary => {
                let more = required(event, "delta")?;
                self.streamed += more;
                draft.say(more);
            }
            "response.output_item.done" => {
                self.items_size += event["item"].to_string().len();
                draft.generated = draft.generated.max(self.items_size);
                self.items.push(event["item"].clone());
            }
            kind if kind.starts_with("response.") => draft.generated += event["delta"].as_str().map_or(0, str::len),
            "keepalive" | "ping" => {}
            _ => return Err(unknown(event)),
        }
        Ok(())
    }
}

impl Response {
    fn end(&mut self, response: &Json, draft: &mut Draft) -> Result<(), WireError> {
        draft.done = true;
        draft.count(openai::tokens(&response["usage"], "input_tokens", "output_tokens"));
        if !response["error"].is_null() {
            return Err(failure::inside(response));
        }
        let (finished, listed) = (take(&mut self.items), list(response, "output")?);
        let items = if listed.len() > finished.len() { listed } else { &finished };
        let generated = take(&mut draft.generated);
        draft.parts.clear();
        let mut whole = String::new();
        // Commentary is what the model says on its way. Only ahead of calls, and with no answer, is it the text.
        let has_answer = items.iter().any(|item| item["type"] == "message" && !is_commentary(item));
        let is_on_its_way = !has_answer && items.iter().any(|item| item["type"] == "function_call");
        for item in items {
            whole += &read_item(item, is_commentary(item) && !is_on_its_way, draft)?;
        }
        draft.generated = generated.max(draft.generated + whole.len());

        let ending = match (text(response, "status")?, text(&response["incomplete_details"], "reason")?) {
            ("completed", "") if items.iter().any(|item| item["status"] == "incomplete") => Ok(Finish::Length),
            ("completed", "") => Ok(Finish::Stop),
            (_, "max_output_tokens") => Ok(Finish::Length),
            (_, reason @ "content_filter") => draft::filtered(reason),
            (status @ "failed", "") => draft::failed(status),
            (reason, "") | (_, reason) => draft::unknown_reason(reason),
        };
        match whole.strip_prefix(&self.streamed) {
            Some(rest) => draft.pieces.extend((!rest.is_empty()).then(|| rest.to_owned())),
            None if ending == Ok(Finish::Stop) => return Err(draft::diverged()),
            // An item that was cut may never have been finished.
            None => {
                draft.parts.clear();
                draft.keep_text(&self.streamed);
            }
        }
        draft.end(ending);
        Ok(())
    }
}

fn is_commentary(item: &Json) -> bool {
    item["phase"] == "commentary"
}

/// Adds an item, and gives its text. A message that `is_aside` is kept as reasoning is.
fn read_item(item: &Json, is_aside: bool, draft: &mut Draft) -> Result<String, WireError> {
    let mut said = String::new();
    match text(item, "type")? {
        "message" => {
            draft.has_message = true;
            for content in list(item, "content")? {
                match text(content, "type")? {
                    "output_text" => said += required(content, "text")?,
                    "refusal" => draft.end(Ok(Finish::Refused(required(content, "refusal")?.to_owned()))),
                    _ => return Err(unknown(content)),
                }
            }
            if is_aside {
                draft.reason(&said, json!({"aside": item["phase"]}));
                return Ok(String::new());
            }
            // The model does worse if its messages come back without their phase.
            if item["phase"].is_string() && !said.is_empty() {
                draft.reason("", json!({"phase": item["phase"]}));
            }
            draft.keep_text(&said);
        }
        "reasoning" => {
            let texts = list(item, "summary")?.iter().chain(list(item, "content")?).map(|part| text(part, "text"));
            draft.reason(&texts.collect::<Result<Vec<_>, _>>()?.join("\n\n"), json!({"item": item}));
        }
        "function_call" => drop(draft.call(text(item, "call_id")?, text(item, "name")?, &item["arguments"])),
        _ => return Err(unknown(item)),
    }
    Ok(said)
}
