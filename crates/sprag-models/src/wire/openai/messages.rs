//! Writes a conversation as the messages of a chat completion.

use serde_json::{Value as Json, json};

use crate::message::{Attachment, Media, Reasoning, Source};
use crate::wire::body::filled;
use crate::wire::history::{Answer, Content, History, Said, Turn};
use crate::wire::{Target, Unsupported, anthropic, media};

const AUDIO: &[(&str, &str)] =
    &[("audio/wav", "wav"), ("audio/x-wav", "wav"), ("audio/mpeg", "mp3"), ("audio/mp3", "mp3")];

pub fn encode(api: &str, target: &Target, history: &History, cache: bool) -> Result<Vec<Json>, Unsupported> {
    // Claude caches only what is marked, and OpenRouter passes marks on. Other servers may reject them.
    let mut marked = Vec::new();
    if cache && target.is_at("openrouter.ai") && target.model.contains("anthropic/") {
        marked.extend(history.turns.iter().position(|turn| matches!(turn, Turn::System(_))));
        marked.extend(history.cached_turns());
    }
    let mut messages = Vec::new();
    for (place, turn) in history.turns.iter().enumerate() {
        match turn {
            Turn::System(text) => messages.push(json!({"role": "system", "content": text})),
            Turn::User(answers, said) => {
                messages.extend(answers.iter().map(result));
                let said: Vec<_> = answers.iter().flat_map(Answer::spilled).chain(said.iter().cloned()).collect();
                if answers.is_empty() || !said.is_empty() {
                    messages.push(user(api, &said)?);
                }
            }
            Turn::Assistant(said) => messages.push(assistant(said, target)),
        }
        if let Some(message) = messages.last_mut().filter(|_| marked.contains(&place)) {
            mark(&mut message["content"]);
        }
    }
    Ok(messages)
}

fn mark(content: &mut Json) {
    if content.as_str().is_some_and(|text| !text.trim().is_empty()) {
        *content = json!([{"type": "text", "text": content}]);
    }
    anthropic::mark(content.as_array_mut().and_then(|parts| parts.last_mut()));
}

fn result(answer: &Answer) -> Json {
    let fields = [("role", "tool".to_owned()), ("tool_call_id", answer.call.id.to_string())];
    fields.into_iter().chain([("content", answer.marked_text())]).collect()
}

/// Text alone is one string, since not every server takes a list of parts.
fn user(api: &str, said: &[Content]) -> Result<Json, Unsupported> {
    let texts = said.iter().map(|content| match content {
        Content::Text(text) => Some(&**text),
        Content::Attachment(_) => None,
    });
    let parts = said.iter().map(|content| match content {
        Content::Text(text) => Ok(json!({"type": "text", "text": text})),
        Content::Attachment(attached) => attachment(api, attached),
    });
    let content = match texts.collect::<Option<Vec<_>>>() {
        Some(texts) => texts.join("\n\n").into(),
        None => parts.collect::<Result<Json, _>>()?,
    };
    Ok(Json::from_iter([("role", "user".into()), ("content", content)]))
}

fn attachment(api: &str, attachment: &Attachment) -> Result<Json, Unsupported> {
    Ok(match (attachment.media, &attachment.source) {
        (Media::Image, _) => json!({"type": "image_url", "image_url": {"url": media::url(attachment)}}),
        (Media::Audio, Source::Bytes(bytes)) => {
            let format = media::format(api, attachment, AUDIO)?;
            json!({"type": "input_audio", "input_audio": {"data": media::base64(bytes), "format": format}})
        }
        (Media::Document | Media::Audio, _) => {
            media::format(api, attachment, &[(media::PDF, "pdf")])?;
            let (name, data) = (media::file_name(attachment), media::url(attachment));
            json!({"type": "file", "file": {"filename": name, "file_data": data}})
        }
    })
}

fn assistant(parts: &[Said], target: &Target) -> Json {
    let (mut text, mut calls, mut thought) = (String::new(), Vec::new(), None);
    for said in parts {
        match said {
            Said::Text(more) => text += more,
            Said::Reasoning(reasoning) => thought = Some(*reasoning),
            Said::Call(call) => calls.push(json!({
                "id": call.id,
                "type": "function",
                "function": {"name": call.name(), "arguments": call.arguments_text()},
            })),
        }
    }
    let content = if text.is_empty() && !calls.is_empty() { Json::Null } else { text.into() };
    let mut message = Json::from_iter([("role", "assistant".into()), ("content", content)]);
    match thought {
        Some(reasoning) => restore(reasoning, &mut message, &mut calls),
        // DeepSeek rejects a call without the field, as one from another model is.
        None if !calls.is_empty() && target.is_at("api.deepseek.com") => message["reasoning_content"] = "".into(),
        None => {}
    }
    if let Some(calls) = filled(calls) {
        message["tool_calls"] = calls;
    }
    message
}

/// Reasoning goes back in the fields that it came in.
fn restore(reasoning: &Reasoning, message: &mut Json, calls: &mut [Json]) {
    if let Some(details) = reasoning.opaque.get("details") {
        message["reasoning_details"] = details.clone();
    } else if let Some(field) = reasoning.opaque["field"].as_str() {
        message[field] = json!(reasoning.text);
    }
    for (call, extra) in calls.iter_mut().zip(reasoning.opaque["extras"].as_array().into_iter().flatten()) {
        if !extra.is_null() {
            call["extra_content"] = extra.clone();
        }
    }
}
