//! Writes a conversation as the messages of Converse.

use serde_json::{Value as Json, json};

use super::{API, Family};
use crate::message::{Attachment, Media, Source};
use crate::wire::body::object;
use crate::wire::history::{Answer, Content, History, Said, Turn};
use crate::wire::{Unsupported, anthropic, media};

const DOCUMENTS: &[(&str, &str)] = &[
    (media::PDF, "pdf"),
    ("application/msword", "doc"),
    ("application/vnd.openxmlformats-officedocument.wordprocessingml.document", "docx"),
    ("application/vnd.ms-excel", "xls"),
    ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "xlsx"),
    ("text/csv", "csv"),
    ("text/html", "html"),
    ("text/markdown", "md"),
    ("text/plain", "txt"),
];
const AUDIO: &[(&str, &str)] = &[
    ("audio/mpeg", "mp3"),
    ("audio/mp3", "mp3"),
    ("audio/wav", "wav"),
    ("audio/x-wav", "wav"),
    ("audio/aac", "aac"),
    ("audio/flac", "flac"),
    ("audio/mp4", "mp4"),
    ("audio/m4a", "m4a"),
    ("audio/ogg", "ogg"),
    ("audio/opus", "opus"),
    ("audio/webm", "webm"),
];

struct Writer {
    family: Family,
    /// Converse rejects calls and results in a request that offers no tools, so there they are told in words.
    has_tools: bool,
    documents: usize,
}

pub fn encode(history: &History, family: Family, has_tools: bool) -> Result<Vec<Json>, Unsupported> {
    let mut writer = Writer { family, has_tools, documents: 0 };
    history.turns.iter().map(|turn| writer.message(turn)).collect()
}

impl Writer {
    fn message(&mut self, turn: &Turn) -> Result<Json, Unsupported> {
        let (role, blocks) = match turn {
            Turn::System(words) => ("user", vec![text(words)]),
            Turn::User(answers, said) => ("user", self.user(answers, said)?),
            Turn::Assistant(said) => ("assistant", self.assistant(said)),
        };
        Ok(Json::from_iter([("role", Json::from(role)), ("content", blocks.into())]))
    }

    fn user(&mut self, answers: &[Answer], said: &[Content]) -> Result<Vec<Json>, Unsupported> {
        let mut blocks = Vec::new();
        for answer in answers {
            let words = Some(answer.marked_text()).filter(|words| !words.trim().is_empty());
            let words = words.unwrap_or_else(|| "(no output)".into());
            let attached = answer.attachments.iter().map(|content| self.content(content));
            let mut attached = attached.collect::<Result<Vec<_>, _>>()?;
            if !self.has_tools {
                blocks.push(text(&format!("[The tool `{}` returned:]\n{words}", answer.call.name())));
                blocks.extend(attached);
                continue;
            }
            if attached.iter().any(|block| block.get("audio").is_some()) {
                return Err(Unsupported::new("attachments", "`api: bedrock` takes no audio in the result of a tool"));
            }
            attached.insert(0, text(&words));
            let result = object([
                ("toolUseId", Some(json!(answer.call.id))),
                ("content", Some(attached.into())),
                ("status", (answer.result.is_error && self.family.takes_status()).then(|| "error".into())),
            ]);
            blocks.push(Json::from_iter([("toolResult", result)]));
        }
        for content in said {
            blocks.push(self.content(content)?);
        }
        // A document needs text beside it.
        let has = |kind: &str| blocks.iter().any(|block| block.get(kind).is_some());
        if has("document") && !has("text") {
            blocks.push(text("(See the attached document.)"));
        }
        Ok(blocks)
    }

    fn assistant(&self, said: &[Said]) -> Vec<Json> {
        let is_retold = !self.has_tools && said.iter().any(|said| matches!(said, Said::Call(_)));
        let blocks = said.iter().filter_map(|said| match said {
            Said::Text(words) => Some(text(words)),
            Said::Call(call) if is_retold => {
                Some(text(&format!("[Called the tool `{}` with {}]", call.name(), call.arguments_text())))
            }
            Said::Call(call) => {
                Some(json!({"toolUse": {"toolUseId": call.id, "name": call.name(), "input": call.arguments()}}))
            }
            Said::Reasoning(_) if is_retold => None,
            Said::Reasoning(reasoning) => {
                let content = match (reasoning.opaque.get("redacted"), reasoning.opaque.get("signature")) {
                    (Some(redacted), _) => json!({"redactedContent": redacted}),
                    (None, Some(signature)) => {
                        json!({"reasoningText": {"text": reasoning.text, "signature": signature}})
                    }
                    // A model that does not sign its reasoning, such as DeepSeek-R1, may reject it in a request.
                    (None, None) => return None,
                };
                Some(json!({"reasoningContent": content}))
            }
        });
        blocks.collect()
    }

    fn content(&mut self, content: &Content) -> Result<Json, Unsupported> {
        match content {
            Content::Text(words) => Ok(text(words)),
            Content::Attachment(attachment) => self.attachment(attachment),
        }
    }

    fn attachment(&mut self, attachment: &Attachment) -> Result<Json, Unsupported> {
        let source = match &attachment.source {
            Source::Bytes(bytes) => json!({"bytes": media::base64(bytes)}),
            Source::Url { url, .. } if url.starts_with("s3://") => json!({"s3Location": {"uri": url}}),
            Source::Url { .. } => {
                let message = "`api: bedrock` fetches only s3:// URLs; attach the file's bytes";
                return Err(Unsupported::new("attachments", message));
            }
        };
        let (kind, formats, name) = match attachment.media {
            Media::Image => ("image", anthropic::IMAGES, None),
            Media::Audio => ("audio", AUDIO, None),
            Media::Document => ("document", DOCUMENTS, Some(self.document_name(attachment).into())),
        };
        let format = media::format(API, attachment, formats)?;
        let block = object([("format", Some(format.into())), ("name", name), ("source", Some(source))]);
        Ok(Json::from_iter([(kind, block)]))
    }

    /// A name must be unique in the request, and made of letters, digits and single spaces.
    fn document_name(&mut self, attachment: &Attachment) -> String {
        self.documents += 1;
        let given = attachment.name.as_deref().unwrap_or("");
        let words = given.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = words.fold(format!("Document {}", self.documents), |name, word| name + " " + word);
        format!("{name:.200}").trim_end().to_owned()
    }
}

fn text(text: &str) -> Json {
    json!({"text": text})
}
