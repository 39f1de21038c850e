//! Reads the values of an entry. The check and each use share this; the check passes over what holds a variable.

use std::time::Duration;

use reqwest::Url;
use sprag_core::fields::Problem;
use sprag_core::resources::expand;
use sprag_core::value::from_json;
use sprag_core::{Code, Error, Value, parse_duration};

use super::entry::variables;
use super::{Model, SchemaMode};
use crate::meter::Price;
use crate::retry::Retry;
use crate::wire::{self, Dialect, LimitField, Target};

const ATTEMPTS: u32 = 3;
const DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// Long enough for a model that reasons in silence, or a local server with a queue.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What is wrong with the values that hold no variable.
pub fn problems(entry: &Value) -> Vec<Problem> {
    let mut reader = Reader::new(entry, None);
    reader.model("");
    reader.problems
}

pub fn open(name: &str, entry: &Value, lookup: Lookup<'_>) -> Result<Model, Error> {
    let mut reader = Reader::new(entry, Some(lookup));
    let model = reader.model(name);
    if let Some(error) = reader.unexpanded {
        return Err(error);
    }
    model.filter(|_| reader.problems.is_empty()).ok_or_else(|| {
        Error::new(Code::InvalidResource, Problem::summary(&reader.problems)).hint("correct the variable's value")
    })
}

struct Reader<'a> {
    entry: &'a Value,
    lookup: Option<Lookup<'a>>,
    problems: Vec<Problem>,
    /// Why the first string that could not be expanded could not.
    unexpanded: Option<Error>,
    hidden: Vec<(String, String)>,
}

impl<'a> Reader<'a> {
    fn new(entry: &'a Value, lookup: Option<Lookup<'a>>) -> Self {
        Self { entry, lookup, problems: Vec::new(), unexpanded: None, hidden: Vec::new() }
    }

    fn model(&mut self, name: &str) -> Option<Model> {
        let model = self.get(&["model"], "the name of a model", |value| {
            value.as_str().filter(|name| !name.trim().is_empty()).map(str::to_owned)
        });
        let base_url = self.get(&["base_url"], "a URL that starts with http:// or https://", |value| {
            Url::parse(value.as_str()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
        });
        let key = self.get(&["api_key"], "a string of printable ASCII on one line", |value| {
            let is_printable = |key: &&str| key.chars().all(|c| c.is_ascii_graphic() || c == ' ');
            value.as_str().map(str::trim).filter(is_printable).map(str::to_owned)
        });
        let stream = self.get(&["stream"], "`true` or `false`", Value::as_bool).unwrap_or(true);
        let idle_timeout = self.get(&["idle_timeout"], "a duration above zero, such as 60s", |value| {
            duration(value).filter(|duration| !duration.is_zero())
        });
        let schema_mode = self.get(&["structured_output"], "`native` or `prompt`", |value| match value.as_str()? {
            "native" => Some(SchemaMode::Native),
            "prompt" => Some(SchemaMode::Prompt),
            _ => None,
        });
        let limit_field = self.get(&["max_tokens_field"], "`max_tokens` or `max_completion_tokens`", |value| {
            LimitField::ALL.into_iter().find(|field| value.as_str() == Some(field.name()))
        });
        let (retry, price) = (self.retry(), self.price());

        let target = Target { base_url: base_url?, model: model?, stream };
        let key = key.filter(|key| !key.is_empty());
        let place = self.entry.get("base_url")?.to_text().into_owned();
        let mut hidden = std::mem::take(&mut self.hidden);
        hidden.extend(key.clone().map(|key| (key, "[key]".to_owned())));
        // A certificate's error names the host by itself.
        let host = target.base_url.host_str().filter(|host| !place.contains(host));
        hidden.extend(host.map(|host| (host.to_owned(), "[host]".to_owned())));
        Some(Model {
            name: name.to_owned(),
            adapter: wire::adapter("openai", Dialect { limit_field, api_version: None })?,
            target,
            key,
            schema_mode: schema_mode.unwrap_or(SchemaMode::Native),
            retry,
            idle_timeout: idle_timeout.unwrap_or(IDLE_TIMEOUT),
            price,
            place,
            hidden,
        })
    }

    fn retry(&mut self) -> Retry {
        let is_map = self.entry.get("retry").is_some_and(|retry| retry.as_object().is_some());
        let path: &[&str] = if is_map { &["retry", "attempts"] } else { &["retry"] };
        let attempts = self.get(path, "a number of attempts from 1 to 1000", |value| {
            value.as_u64().filter(|attempts| (1..=1000).contains(attempts)).map(|attempts| attempts as u32)
        });
        let [delay, max_delay] =
            ["delay", "max_delay"].map(|key| self.get(&["retry", key], "a duration such as 2s", duration));
        let delay = delay.unwrap_or(DELAY);
        Retry { attempts: attempts.unwrap_or(ATTEMPTS), delay, max_delay: max_delay.unwrap_or(MAX_DELAY.max(delay)) }
    }

    fn price(&mut self) -> Option<Price> {
        let [input, output, cached] = ["input", "output", "cached"].map(|key| {
            self.get(&["price", key], "the price of a million tokens, from 0 to 1000000000", |value| {
                value.as_f64().filter(|price| (0.0..=1e9).contains(price))
            })
        });
        Some(Price { input: input?, output: output?, cached: cached.or(input)? })
    }

    /// The setting at `path`, if it is there and can be read. A problem never quotes a value.
    fn get<T>(&mut self, path: &[&str], wanted: &str, parse: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let written = path.iter().try_fold(self.entry, |value, key| value.get(key))?;
        let names: Vec<&str> = written.as_str().into_iter().flat_map(variables).collect();
        let parsed = match written.as_str() {
            None => parse(written),
            Some(text) => {
                let text = self.expand(text, &names)?;
                // A variable is always text, so it may spell a number or a boolean.
                let spelled = || from_json(&text).ok().filter(|_| !names.is_empty());
                parse(&text.as_str().into()).or_else(|| parse(&spelled()?))
            }
        };
        if parsed.is_none() {
            let hint = (!names.is_empty()).then(|| format!("it comes from {}", names.join(" and ")));
            let path = path.iter().map(|key| key.to_string()).collect();
            self.problems.push(Problem { path, message: format!("must be {wanted}"), hint });
        }
        parsed
    }

    fn expand(&mut self, text: &str, names: &[&str]) -> Option<String> {
        let lookup = self.lookup.or(names.is_empty().then_some(&|_| None))?;
        self.hidden.extend(names.iter().filter_map(|name| Some((lookup(name)?, format!("${{{name}}}")))));
        expand(text, lookup).map_err(|error| self.unexpanded.get_or_insert(error)).ok()
    }
}

fn duration(value: &Value) -> Option<Duration> {
    parse_duration(value.as_str()?).ok()
}
