//! OpenAI's chat completions, which many other servers speak too.

mod decode;
mod errors;
mod strict;
#[cfg(test)]
mod tests;

use reqwest::Url;
use serde_json::{Value as Json, json};

use super::{Adapter, Decoder, Encoded, Request, Sampling, Target, WireError};
use crate::message::{Message, Role};

#[derive(Default)]
pub struct OpenAi {
    /// `None` goes by the host.
    pub limit_field: Option<LimitField>,
}

/// The name under which a server takes `max_tokens`.
#[derive(Clone, Copy)]
pub enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}

impl LimitField {
    pub const ALL: [Self; 2] = [Self::MaxTokens, Self::MaxCompletionTokens];

    pub fn name(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }

    /// OpenAI's reasoning models refuse the older name, and several other servers ignore the newer one in silence.
    fn usual_at(url: &Url) -> Self {
        let host = format!(".{}", url.host_str().unwrap_or(""));
        let is_openai = host.ends_with(".api.openai.com") || host.ends_with(".openai.azure.com");
        if is_openai { Self::MaxCompletionTokens } else { Self::MaxTokens }
    }
}

impl Adapter for OpenAi {
    fn encode(&self, target: &Target, request: &Request) -> Encoded {
        let Sampling { temperature, top_p, max_tokens, stop, seed } = &request.sampling;
        let limit_field = self.limit_field.unwrap_or_else(|| LimitField::usual_at(&target.base_url));
        let fields = [
            ("model", Some(json!(target.model))),
            ("messages", Some(request.messages.iter().map(message).collect())),
            ("stream", Some(json!(target.stream))),
            ("stream_options", target.stream.then(|| json!({"include_usage": true}))),
            ("temperature", temperature.map(Json::from)),
            ("top_p", top_p.map(Json::from)),
            (limit_field.name(), max_tokens.map(Json::from)),
            ("stop", stop.clone().filter(|stops| !stops.is_empty()).map(Json::from)),
            ("seed", seed.map(Json::from)),
            ("response_format", request.schema.as_ref().map(response_format)),
        ];
        let body: Json = fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let mut url = target.base_url.clone();
        url.set_path(&format!("{}/chat/completions", target.base_url.path().trim_end_matches('/')));
        let credential = target.key.as_ref().map(|key| ("authorization", format!("Bearer {key}")));
        Encoded { url, credential, body: body.to_string() }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decode::ChatDecoder>::default()
    }

    fn rejection(&self, status: u16, body: &[u8]) -> WireError {
        errors::read(Some(status), body)
    }
}

/// The protocol has no place for earlier reasoning.
fn message(message: &Message) -> Json {
    let role = match message.role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
    };
    json!({"role": role, "content": message.text()})
}

fn response_format(schema: &Json) -> Json {
    let format = json!({"name": "output", "strict": strict::qualifies(schema), "schema": schema});
    json!({"type": "json_schema", "json_schema": format})
}
