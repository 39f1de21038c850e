//! The `models` section as it is written, before any variable is expanded.

use sprag_core::catalog::Section;
use sprag_core::resources::{Piece, Resources, pieces};
use sprag_core::source::{Diagnostics, Node};
use sprag_core::value::shorten;
use sprag_core::{Code, Error, Map, Value, suggest};

use super::{Model, not_supported, settings};

pub const SECTION: Section = Section { name: "models", check, key_variables };

const KEYS: [&str; 10] = [
    "api",
    "model",
    "base_url",
    "api_key",
    "retry",
    "price",
    "idle_timeout",
    "stream",
    "structured_output",
    "max_tokens_field",
];
/// An entry may use these and the later APIs, so that one `sprag.yaml` can serve several releases. A step may not use
/// such an entry.
const LATER_KEYS: [&str; 4] = ["fallback", "balance", "rate", "oauth"];
const LATER_APIS: [&str; 9] =
    ["openai_responses", "azure", "anthropic", "gemini", "bedrock", "local", "tei", "cohere", "pinecone"];
/// Prefixes that name no API.
const LATER_PROVIDERS: [&str; 2] = ["ollama", "vllm"];

const OPENAI_URL: &str = "https://api.openai.com/v1";
const OPENAI_KEY: &str = "OPENAI_API_KEY";

/// A model that a step may use, with its provider's defaults filled in.
pub struct Entry {
    name: String,
    written: Value,
}

impl Entry {
    /// An entry of the section comes before a provider's model of the same name.
    pub fn find(name: &str, resources: &Resources) -> Result<Self, Error> {
        let refuse = |message: String| Error::new(Code::InvalidArguments, message);
        let instead =
            "use `openai/MODEL`, or an entry of `models` with `api: openai`, which suits any compatible server";
        let written = match (resources.get(SECTION.name, name), name.split_once('/')) {
            (Some(entry), _) => entry.clone(),
            (None, Some(("openai", model))) if !model.trim().is_empty() => {
                // The name may come from data, and then must not reach into the environment.
                Value::object([("api", "openai".into()), ("model", model.replace("${", "$${").into())])
            }
            (None, Some((provider, _))) if LATER_APIS.contains(&provider) || LATER_PROVIDERS.contains(&provider) => {
                return Err(refuse(not_supported(&format!("the provider `{provider}/`"))).hint(instead));
            }
            (None, prefixed) => {
                let meant = prefixed.map(|(_, model)| format!("openai/{model}")).filter(|meant| meant != name);
                let meant = meant.filter(|meant| suggest::closest(name, [meant.as_str()]).is_some());
                let hint = suggest::hint(name, resources.names(SECTION.name).chain(meant.as_deref()));
                return Err(
                    refuse(format!("unknown model `{}`", shorten(name, 80))).hint(hint.unwrap_or(instead.into()))
                );
            }
        };
        if let Some(key) = LATER_KEYS.iter().find(|key| written.get(key).is_some()) {
            let message = format!("model `{name}`: {}", not_supported(&format!("`{key}`")));
            return Err(refuse(message).hint(format!("use a model without `{key}`")));
        }
        if let Some(api) = written.get("api").and_then(Value::as_str).filter(|api| LATER_APIS.contains(api)) {
            return Err(refuse(format!("model `{name}`: {}", not_supported(&format!("`api: {api}`")))).hint(instead));
        }
        Ok(Self { name: name.to_owned(), written: with_defaults(&written) })
    }

    pub fn key_variables(&self) -> Vec<String> {
        key_variables(&self.written)
    }

    pub fn is_priced(&self) -> bool {
        self.written.get("price").is_some()
    }

    /// Expands its variables from the environment. An error is a fault of the host.
    pub fn open(&self) -> Result<Model, Error> {
        self.open_with(&|name| std::env::var(name).ok())
    }

    fn open_with(&self, lookup: settings::Lookup<'_>) -> Result<Model, Error> {
        settings::open(&self.name, &self.written, lookup)
            .map_err(|error| Error { message: format!("model `{}`: {}", self.name, error.message), ..error })
    }
}

/// The keys of every model that a name could turn out to stand for.
pub fn all_key_variables(resources: &Resources) -> Vec<String> {
    let entries = resources.names(SECTION.name).filter_map(|name| resources.get(SECTION.name, name));
    entries.flat_map(key_variables).chain([OPENAI_KEY.to_owned()]).collect()
}

/// The usual key goes only to the usual address, never to another that an entry names.
fn with_defaults(entry: &Value) -> Value {
    let (Some(given), Some("openai")) = (entry.as_object(), entry.get("api").and_then(Value::as_str)) else {
        return entry.clone();
    };
    let mut filled = Map::clone(given);
    let is_usual = |url: &Value| url.as_str().is_some_and(|url| url.trim_end_matches('/') == OPENAI_URL);
    if given.get("api_key").is_none() && given.get("base_url").is_none_or(is_usual) {
        filled.insert("api_key", format!("${{{OPENAI_KEY}}}"));
    }
    if given.get("base_url").is_none() {
        filled.insert("base_url", format!("${{OPENAI_BASE_URL:-{OPENAI_URL}}}"));
    }
    filled.into()
}

fn key_variables(entry: &Value) -> Vec<String> {
    let entry = with_defaults(entry);
    let keys = [entry.get("api_key"), entry.get("oauth").and_then(|oauth| oauth.get("client_secret"))];
    keys.into_iter().flatten().filter_map(Value::as_str).flat_map(variables).map(str::to_owned).collect()
}

/// The variables that a string reads. One with a bad reference reads none, and has failed the check.
pub(super) fn variables(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).into_iter().flatten().filter_map(|piece| match piece {
        Piece::Variable { name, .. } => Some(name),
        Piece::Text(_) => None,
    })
}

fn check(entry: &Node, _: &Resources, diagnostics: &mut Diagnostics) {
    if !diagnostics.keys(entry, &[KEYS.as_slice(), &LATER_KEYS].concat()) {
        return;
    }
    if entry.get("balance").is_none() {
        diagnostics.required(entry, "model");
        if let Some(api) = diagnostics.required(entry, "api") {
            let apis: Vec<_> = ["openai"].into_iter().chain(LATER_APIS).map(|name| (name, ())).collect();
            diagnostics.choice(api, &apis);
        }
    }
    if let Some(retry) = entry.get("retry").filter(|retry| retry.as_map().is_some()) {
        diagnostics.keys(retry, &["attempts", "delay", "max_delay"]);
    }
    if let Some(price) = entry.get("price") {
        diagnostics.keys(price, &["input", "output", "cached"]);
        diagnostics.required(price, "input");
        diagnostics.required(price, "output");
    }
    for problem in settings::problems(&entry.to_value()) {
        diagnostics.error(entry.descend(&problem.path).span, problem.to_string());
    }
}

#[cfg(test)]
mod tests {
    use sprag_core::value::from_json;

    use super::*;

    /// The address, key and model that `name` leads to, where `m` is an entry with these further keys.
    fn target(name: &str, keys: &str, environment: &[(&str, &str)]) -> (String, Option<String>, String) {
        let mut resources = Resources::default();
        resources.insert("models", "m", from_json(&format!(r#"{{"api": "openai", "model": "x" {keys}}}"#)).unwrap());
        let lookup = |name: &str| environment.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string());
        let Model { target, key, .. } = Entry::find(name, &resources).unwrap().open_with(&lookup).unwrap();
        (target.base_url.into(), key, target.model)
    }

    #[test]
    fn the_usual_key_goes_only_to_the_usual_address() {
        let environment = [(OPENAI_KEY, "usual")];
        let usual = (OPENAI_URL.to_owned(), Some("usual".to_owned()), "x".to_owned());
        assert_eq!(target("openai/x", "", &environment), usual);
        assert_eq!(target("m", "", &environment), usual);
        assert_eq!(target("m", r#", "base_url": "https://api.openai.com/v1""#, &environment), usual);
        assert_eq!(target("m", r#", "base_url": "https://api.openai.com.example/v1""#, &environment).1, None);
    }

    #[test]
    fn a_name_from_data_reads_no_variable() {
        for model in ["${OPENAI_API_KEY}", "$${OPENAI_API_KEY}", "org/${"] {
            assert_eq!(target(&format!("openai/{model}"), "", &[(OPENAI_KEY, "usual")]).2, model);
        }
    }
}
