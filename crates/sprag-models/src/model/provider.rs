//! The providers that are known by name: the protocol of each, and where its address and key usually are.

use sprag_core::{Map, Value};

use super::reader::Lookup;

pub struct Provider {
    /// What stands before the `/` of `provider/model`.
    pub name: &'static str,
    pub api: &'static str,
    url_variable: &'static str,
    /// Where there is none, the variable is needed.
    url: Option<&'static str>,
    /// The first that is set counts.
    pub key_variables: &'static [&'static str],
    needs_key: bool,
}

const fn hosted(
    (name, api): (&'static str, &'static str),
    (url_variable, url): (&'static str, Option<&'static str>),
    key_variables: &'static [&'static str],
) -> Provider {
    Provider { name, api, url_variable, url, key_variables, needs_key: true }
}

const OPENAI: (&str, Option<&str>) = ("OPENAI_BASE_URL", Some("https://api.openai.com/v1"));
const GEMINI: (&str, Option<&str>) = ("GOOGLE_GEMINI_BASE_URL", Some("https://generativelanguage.googleapis.com"));
const OPENROUTER: (&str, Option<&str>) = ("OPENROUTER_BASE_URL", Some("https://openrouter.ai/api/v1"));
const OLLAMA_PORT: u16 = 11434;

/// Each `api` is also the name of its own provider.
pub static PROVIDERS: [Provider; 14] = [
    hosted(("openai", "openai"), OPENAI, &["OPENAI_API_KEY"]),
    hosted(("openai_responses", "openai_responses"), OPENAI, &["OPENAI_API_KEY"]),
    hosted(("azure", "azure"), ("AZURE_OPENAI_ENDPOINT", None), &["AZURE_OPENAI_API_KEY"]),
    hosted(
        ("anthropic", "anthropic"),
        ("ANTHROPIC_BASE_URL", Some("https://api.anthropic.com")),
        &["ANTHROPIC_API_KEY"],
    ),
    hosted(("gemini", "gemini"), GEMINI, &["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    hosted(("bedrock", "bedrock"), ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", None), &["AWS_BEARER_TOKEN_BEDROCK"]).keyless(),
    hosted(("openrouter", "openai"), OPENROUTER, &["OPENROUTER_API_KEY"]),
    hosted(("deepseek", "openai"), ("DEEPSEEK_BASE_URL", Some("https://api.deepseek.com")), &["DEEPSEEK_API_KEY"]),
    hosted(("ollama", "openai"), ("OLLAMA_HOST", Some("localhost")), &["OLLAMA_API_KEY"]).keyless(),
    hosted(("vllm", "openai"), ("VLLM_BASE_URL", Some("http://localhost:8000/v1")), &["VLLM_API_KEY"]).keyless(),
    hosted(("tei", "tei"), ("TEI_BASE_URL", Some("http://localhost:8080")), &["TEI_API_KEY"]).keyless(),
    hosted(("cohere", "cohere"), ("CO_API_URL", Some("https://api.cohere.com")), &["CO_API_KEY", "COHERE_API_KEY"]),
    hosted(
        ("pinecone", "pinecone"),
        ("PINECONE_CONTROLLER_HOST", Some("https://api.pinecone.io")),
        &["PINECONE_API_KEY"],
    ),
    hosted(("local", "local"), ("", None), &[]).keyless(),
];

impl Provider {
    const fn keyless(self) -> Self {
        Self { needs_key: false, ..self }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.name == name)
    }

    /// The usual key goes only to the usual address, never to another that an entry names.
    pub fn lends_key_to(&self, entry: &Value) -> bool {
        let is_usual = |url: &Value| url.as_str().is_some_and(|url| Some(url.trim_end_matches('/')) == self.url);
        let has_own = ["api_key", "oauth", "profile"].iter().any(|key| entry.get(key).is_some());
        !has_own && entry.get("base_url").is_none_or(is_usual)
    }

    /// The entry, with references to the usual variables where it is silent.
    pub fn complete(&self, entry: &Value, lookup: Lookup<'_>) -> Value {
        let is_set = |name: &str| lookup(name).is_some_and(|value| !value.is_empty());
        let mut filled = entry.as_object().map_or_else(Map::new, Map::clone);
        let mut fill = |key: &str, value: String| entry.get(key).is_none().then(|| filled.insert(key, value));
        if self.lends_key_to(entry) {
            let needed = self.key_variables.first().filter(|_| self.needs_key);
            let variable = self.key_variables.iter().find(|name| is_set(name)).or(needed);
            variable.map(|name| fill("api_key", format!("${{{name}}}")));
        }
        match self.url {
            _ if self.api == crate::local::API => None,
            Some(url) if !is_set(self.url_variable) => fill("base_url", url.to_owned()),
            // Its address follows from the region.
            None if self.api == "bedrock" && !is_set(self.url_variable) => None,
            _ => fill("base_url", format!("${{{}}}", self.url_variable)),
        };
        match self.name {
            "azure" if is_set("OPENAI_API_VERSION") => fill("api_version", "${OPENAI_API_VERSION}".into()),
            // It rejects a request that holds a schema.
            "deepseek" => fill("structured_output", "prompt".into()),
            _ => None,
        };
        if self.api == crate::local::API && entry.get("price").is_none() {
            filled.insert("price", Value::object([("input", 0.0.into()), ("output", 0.0.into())]));
        }
        filled.into()
    }

    /// The URL that an address stands for. `OLLAMA_HOST` may be a bare host, and leaves out the path.
    pub fn base_url(&self, address: &str) -> String {
        let address = address.trim();
        if self.name != "ollama" {
            return address.to_owned();
        }
        let root = address.trim_end_matches('/').trim_end_matches("/v1");
        match root.rsplit(']').next() {
            _ if root.contains("://") => format!("{root}/v1"),
            Some(end) if end.contains(':') => format!("http://{root}/v1"),
            _ => format!("http://{root}:{OLLAMA_PORT}/v1"),
        }
    }
}
