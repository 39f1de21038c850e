//! OpenAI's chat completions, which many other servers speak too.

mod decode;
mod errors;
mod strict;
#[cfg(test)]
mod tests;

use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::{Value as Json, json};

use super::body::{merge_options, object};
use super::{Adapter, Credential, Decoder, Encoded, Feature, Request, Sampling, Target, Unsupported, WireError};
use crate::message::{Message, Role};

const RESERVED: [&str; 5] = ["model", "messages", "stream", "n", "tools"];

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
    fn api(&self) -> &'static str {
        "openai"
    }

    fn supports(&self, feature: Feature) -> bool {
        matches!(feature, Feature::Stop | Feature::Seed)
    }

    fn holds_schema(&self, _: &Json, _: &Request) -> bool {
        true
    }

    fn check(&self, request: &Request) -> Result<(), Unsupported> {
        if let Some(feature) = Feature::used_by(request).find(|feature| !self.supports(*feature)) {
            return Err(feature.refusal(self.api()));
        }
        if !request.tools.is_empty() || request.thinking.is_some() {
            return Err(Unsupported::new("tools", "`api: openai` takes no tools and no `reasoning`"));
        }
        merge_options(&mut json!({}), &request.options, &RESERVED)
    }

    fn encode(&self, target: &Target, request: &Request) -> Result<Encoded, Unsupported> {
        self.check(request)?;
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
        let mut body = object(fields);
        merge_options(&mut body, &request.options, &RESERVED)?;
        let (url, headers) = (target.url("/chat/completions"), vec![("content-type", "application/json".into())]);
        Ok(Encoded { url, headers, credential: Credential::Bearer, body: body.to_string() })
    }

    fn decoder(&self, target: &Target) -> Box<dyn Decoder> {
        Box::new(decode::ChatDecoder::new(target.origin(self.api())))
    }

    fn rejection(&self, status: u16, _: &HeaderMap, body: &[u8]) -> WireError {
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
