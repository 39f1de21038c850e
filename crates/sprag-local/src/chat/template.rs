//! Renders a model's chat template as transformers does.

use std::collections::BTreeMap;

use jiff::ZonedDateTime;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, Value};
use serde_json::Value as Json;

use crate::error::{Error, Result};
use crate::files::{Files, read_text};

const NAME: &str = "chat_template";
/// A template comes with the model, and could loop for ever.
const FUEL: u64 = 20_000_000;
const MAX_DEPTH: usize = 64;
const MAX_INDENT: usize = 16;

pub struct Template {
    environment: Environment<'static>,
    /// Such as `bos_token`.
    tokens: BTreeMap<String, String>,
}

impl Template {
    pub fn load(files: &Files) -> Result<Self> {
        let config: serde_json::Map<String, Json> = files.json("tokenizer_config.json")?;
        let source = match files.find("chat_template.jinja")? {
            Some(path) => read_text(&path)?,
            None => config.get(NAME).and_then(default_of).map(str::to_owned).ok_or_else(|| {
                Error::unusable("it has no chat template").hint("choose the version that is tuned for instructions")
            })?,
        };
        let mut tokens = named_tokens(&config);
        // Newer models have their special tokens in the one file.
        if !config.contains_key("added_tokens_decoder")
            && !tokens.contains_key("eos_token")
            && let Some(older) = files.json_if_any("special_tokens_map.json")?
        {
            tokens.extend(named_tokens(&older));
        }
        let environment = environment(source).map_err(|error| Error::unsupported(format!("its template ({error})")))?;
        Ok(Self { environment, tokens })
    }

    pub fn end_token(&self) -> Option<&str> {
        self.tokens.get("eos_token").map(String::as_str)
    }

    pub fn render(&self, messages: &[(&str, String)]) -> Result<String> {
        // Some templates pass over a role that they do not know, and the model would answer without that message.
        let marks: Vec<_> =
            messages.iter().enumerate().map(|(at, (role, _))| (*role, format!("message-{at}."))).collect();
        let probe = self.render_unchecked(&marks)?;
        if let Some((role, _)) = marks.iter().find(|(_, mark)| !probe.contains(mark)) {
            return Err(Error::unusable(format!("the model's chat template would leave out a {role} message")));
        }
        self.render_unchecked(messages)
    }

    fn render_unchecked(&self, messages: &[(&str, String)]) -> Result<String> {
        let message = |(role, text): &(&str, String)| Value::from_pairs([("role", *role), ("content", text.as_str())]);
        let variables = [
            ("messages", messages.iter().map(message).collect()),
            ("add_generation_prompt", Value::from(true)),
            // Qwen3 would otherwise open its answer with its reasoning.
            ("enable_thinking", Value::from(false)),
            ("tools", Value::from(())),
            ("documents", Value::from(())),
        ];
        let tokens = self.tokens.iter().map(|(name, token)| (name.as_str(), Value::from(token.as_str())));
        let context = Value::from_pairs(tokens.chain(variables));
        let rendered = self.environment.get_template(NAME).and_then(|template| template.render(context));
        rendered.map_err(|error| Error::unusable(format!("the model's chat template refused the messages: {error}")))
    }
}

fn default_of(templates: &Json) -> Option<&str> {
    match templates {
        Json::Array(named) => named.iter().find(|entry| entry["name"] == "default")?["template"].as_str(),
        only => only.as_str(),
    }
}

fn named_tokens(config: &serde_json::Map<String, Json>) -> BTreeMap<String, String> {
    let token = |(name, token): (&String, &Json)| {
        Some((name.clone(), token.as_str().or(token["content"].as_str())?.to_owned()))
    };
    config.iter().filter(|(name, _)| name.ends_with("_token")).filter_map(token).collect()
}

fn environment(source: String) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, &ZonedDateTime::now()).map_err(|error| invalid(error.to_string()))
    });
    environment.add_filter("tojson", |value: Value, options: Kwargs| {
        let indent = options.get::<Option<usize>>("indent")?.map(|indent| indent.min(MAX_INDENT));
        if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
            return Err(invalid("`ensure_ascii` is not supported".to_owned()));
        }
        options.assert_all_used().and_then(|()| to_json(&value, indent, 0))
    });
    environment.add_template_owned(NAME, source)?;
    Ok(environment)
}

/// As Python's `json.dumps` writes it. The built-in filter escapes what is special in HTML.
fn to_json(value: &Value, indent: Option<usize>, depth: usize) -> Result<String, minijinja::Error> {
    let nested = |value: &Value| to_json(value, indent, depth + 1);
    let member = |key: Value| Ok(format!("{}: {}", Json::from(key.to_string()), nested(&value.get_item(&key)?)?));
    let (open, items, close): (_, Result<Vec<String>, minijinja::Error>, _) = match value.kind() {
        _ if depth > MAX_DEPTH => return Err(invalid("the value is nested too deeply".to_owned())),
        ValueKind::None => return Ok("null".to_owned()),
        ValueKind::Bool => return Ok(value.is_true().to_string()),
        ValueKind::Number => return Ok(value.to_string()),
        ValueKind::String => return Ok(Json::from(value.to_string()).to_string()),
        ValueKind::Seq | ValueKind::Iterable => ('[', value.try_iter()?.map(|item| nested(&item)).collect(), ']'),
        ValueKind::Map => ('{', value.try_iter()?.map(member).collect(), '}'),
        other => return Err(invalid(format!("{other} cannot be written as JSON"))),
    };
    let items = items?;
    Ok(match indent.filter(|_| !items.is_empty()) {
        None => format!("{open}{}{close}", items.join(", ")),
        Some(indent) => {
            let (inner, outer) = (" ".repeat(indent * (depth + 1)), " ".repeat(indent * depth));
            format!("{open}\n{inner}{}\n{outer}{close}", items.join(&format!(",\n{inner}")))
        }
    })
}

fn invalid(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}
