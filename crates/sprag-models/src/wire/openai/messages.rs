//! Writes a conversation as the messages of a chat completion.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use crate::message::{Attachment, Media, Reasoning, Source};
use crate::wire::body::write_string;
use crate::wire::history::{Answer, Content, History, Said, Turn};
use crate::wire::{Target, Unsupported, anthropic, media};

const AUDIO: &[(&str, &str)] =
    &[("audio/wav", "wav"), ("audio/x-wav", "wav"), ("audio/mpeg", "mp3"), ("audio/mp3", "mp3")];

/// What an agent's conversation is mostly made of borrows its text.
#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    Tool {
        tool_call_id: &'a str,
        /// It is most of a request, and is written apart.
        #[serde(skip)]
        content: Cow<'a, str>,
    },
    Assistant {
        content: Option<String>,
        #[serde(flatten)]
        reasoning: Map<String, Json>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
    },
    #[serde(untagged)]
    Other(Json),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Json>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: Cow<'a, str>,
    arguments: Cow<'a, str>,
}

/// `body` with the messages.
pub fn write(api: &str, body: &Json, target: &Target, history: &History, cache: bool) -> Result<String, Unsupported> {
    // Claude caches only what is marked, and OpenRouter passes marks on. Other servers may reject them.
    let mut marked = Vec::new();
    if cache && target.is_at("openrouter.ai") && target.model.contains("anthropic/") {
        marked.extend(history.turns.iter().position(|turn| matches!(turn, Turn::System(_))));
        marked.extend(history.cached_turns());
    }
    let (mut messages, is_deepseek) = (Vec::with_capacity(history.turns.len()), target.is_at("api.deepseek.com"));
    for (place, turn) in history.turns.iter().enumerate() {
        match turn {
            Turn::System(text) => messages.push(Message::Other(json!({"role": "system", "content": text}))),
            Turn::User(answers, said) => {
                messages.extend(answers.iter().map(result));
                if answers.is_empty() || !said.is_empty() || answers.iter().any(|it| !it.attachments.is_empty()) {
                    let said: Vec<_> = answers.iter().flat_map(Answer::spilled).chain(said.iter().cloned()).collect();
                    messages.push(Message::Other(user(api, &said)?));
                }
            }
            Turn::Assistant(said) => messages.push(assistant(said, is_deepseek)),
        }
        if let Some(message) = messages.last_mut().filter(|_| marked.contains(&place)) {
            let mut whole = json!(message);
            if let Message::Tool { content, .. } = message {
                whole["content"] = json!(content);
            }
            *message = Message::Other(with_mark(whole));
        }
    }
    joined(body, &messages).map_err(|why| Unsupported::new("messages", why.to_string()))
}

fn joined(body: &Json, messages: &[Message]) -> Result<String, Box<dyn std::error::Error>> {
    // A size that stays the same for many turns lets the allocator give the same memory again.
    let results =
        messages.iter().map(|it| if let Message::Tool { content, .. } = it { content.len() + 256 } else { 0 });
    let mut text = Vec::with_capacity(results.sum::<usize>().next_power_of_two());
    serde_json::to_writer(&mut text, body)?;
    text.pop();
    text.extend(br#","messages":["#);
    for (place, message) in messages.iter().enumerate() {
        text.extend((place > 0).then_some(b','));
        serde_json::to_writer(&mut text, message)?;
        if let Message::Tool { content, .. } = message {
            text.pop();
            text.extend(br#","content":"#);
            write_string(content, &mut text);
            text.push(b'}');
        }
    }
    text.extend(b"]}");
    Ok(String::from_utf8(text)?)
}

fn with_mark(mut message: Json) -> Json {
    let content = &mut message["content"];
    if content.as_str().is_some_and(|text| !text.trim().is_empty()) {
        *content = json!([{"type": "text", "text": content}]);
    }
    anthropic::mark(content.as_array_mut().and_then(|parts| parts.last_mut()));
    message
}

fn result<'a>(answer: &'a Answer) -> Message<'a> {
    Message::Tool { tool_call_id: &answer.call.id, content: answer.marked_text() }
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

fn assistant<'a>(parts: &'a [Said], is_deepseek: bool) -> Message<'a> {
    let (mut text, mut tool_calls, mut thought) = (String::new(), Vec::with_capacity(parts.len()), None);
    for said in parts {
        match said {
            Said::Text(more) => text += more,
            Said::Reasoning(reasoning) => thought = Some(*reasoning),
            Said::Call(call) => {
                let function = Function { name: call.name(), arguments: call.arguments_text() };
                tool_calls.push(ToolCall { id: &call.id, function, extra_content: None });
            }
        }
    }
    let reasoning = match thought {
        Some(reasoning) => restore(reasoning, &mut tool_calls),
        // DeepSeek rejects a call without the field, as one from another model is.
        None => (is_deepseek && !tool_calls.is_empty()).then(|| ("reasoning_content".into(), "".into())),
    };
    let content = (!text.is_empty() || tool_calls.is_empty()).then_some(text);
    Message::Assistant { content, reasoning: reasoning.into_iter().collect(), tool_calls }
}

/// Reasoning goes back in the fields that it came in. Returns that of the message.
fn restore<'a>(reasoning: &'a Reasoning, calls: &mut [ToolCall<'a>]) -> Option<(String, Json)> {
    for (call, extra) in calls.iter_mut().zip(reasoning.opaque["extras"].as_array().into_iter().flatten()) {
        call.extra_content = Some(extra).filter(|extra| !extra.is_null());
    }
    match reasoning.opaque.get("details") {
        Some(details) => Some(("reasoning_details".into(), details.clone())),
        None => Some((reasoning.opaque["field"].as_str()?.into(), json!(reasoning.text))),
    }
}
