//! The APIs that have no conversation on a wire: those that only embed or rerank, and models in the process. Their
//! adapters say what an `llm` step may ask of them, and encode nothing.

use reqwest::Url;
use serde_json::Value as Json;

use super::history::{History, Shape};
use super::protocol::Protocol;
use super::{Credential, Feature, Request, Target, Thinking, Unsupported, openai};

pub struct Chatless(pub &'static str);

impl Protocol for Chatless {
    type Reader = <openai::Chat as Protocol>::Reader;

    const SHAPE: Shape = Shape::Free;
    const RESERVED: &[&str] = &[];

    fn api(&self) -> &'static str {
        self.0
    }

    fn supports(&self, feature: Feature) -> bool {
        matches!(feature, Feature::Stop | Feature::Seed)
    }

    fn holds_schema(&self, schema: &Json, _: &Request) -> bool {
        crate::local::holds_schema(schema)
    }

    fn address(&self, target: &Target) -> (Url, Credential) {
        (target.base_url.clone(), Credential::Bearer)
    }

    fn body(&self, _: &Target, request: &Request, _: &History) -> Result<Json, Unsupported> {
        if self.0 != crate::local::API {
            return Err(Unsupported::new("model", format!("`api: {}` serves no `llm` step", self.0)));
        }
        let lacks = [
            ("tools", !request.tools.is_empty()),
            ("reasoning", request.thinking.is_some_and(|thinking| thinking != Thinking::Off)),
            ("options", !request.options.is_empty()),
        ];
        match lacks.into_iter().find(|(_, is_asked)| *is_asked) {
            Some((key, _)) => Err(Unsupported::new(key, format!("`api: local` takes no `{key}`"))),
            None => Ok(Json::Null),
        }
    }
}
