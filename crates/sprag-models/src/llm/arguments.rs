//! The arguments of an `llm` step. The check reads those without templates with the same code as a run reads all.

use sprag_core::catalog::{Param, Reading};
use sprag_core::fields::Problem;
use sprag_core::{Map, Type, Value, suggest};

use crate::chunk::Chunk;
use crate::message::{Message, Role};
use crate::model::not_supported;
use crate::wire::Sampling;

const ROLES: [(&str, Role); 3] = [("system", Role::System), ("user", Role::User), ("assistant", Role::Assistant)];
const CHUNKS: [(&str, Chunk); 2] = [("token", Chunk::Token), ("sentence", Chunk::Sentence)];
const REASKS: u64 = 1;

pub fn params() -> Vec<Param> {
    let message = Type::record([("role", Type::String), ("content", Type::Any)]);
    vec![
        Param::required("model", Type::String),
        Param::optional("system", Type::Any),
        Param::optional("prompt", Type::Any),
        Param::optional("messages", Type::list(message)),
        Param::optional("output", Type::Any).reading(Reading::Fields),
        Param::optional("format", Type::String),
        Param::optional("reasks", Type::Integer),
        Param::optional("chunk", Type::String),
        Param::optional("temperature", Type::Number),
        Param::optional("top_p", Type::Number),
        Param::optional("max_tokens", Type::Integer),
        Param::optional("stop", Type::Any),
        Param::optional("seed", Type::Integer),
        // These are known so that they are refused for the right reason.
        Param::optional("attachments", Type::Any),
        Param::optional("batch", Type::Boolean),
    ]
}

pub struct Arguments {
    pub messages: Vec<Message>,
    pub reasks: usize,
    pub chunk: Chunk,
    pub sampling: Sampling,
}

impl Arguments {
    /// Reads all but `model` and `output`. An argument that is null is not set.
    pub fn read(args: &Map) -> Result<Self, Vec<Problem>> {
        let mut reader = Reader { args, problems: Vec::new() };
        reader.refuse_later_features();
        let reasks = reader.get("reasks", "from 0 to 10", |value| value.as_u64().filter(|reasks| *reasks <= 10));
        let arguments = Self {
            messages: reader.messages(),
            reasks: reasks.unwrap_or(REASKS) as usize,
            chunk: reader
                .given("chunk")
                .and_then(|word| reader.choice(&["chunk"], word, &CHUNKS))
                .unwrap_or(Chunk::Token),
            sampling: reader.sampling(),
        };
        if reader.problems.is_empty() { Ok(arguments) } else { Err(reader.problems) }
    }
}

struct Reader<'a> {
    args: &'a Map,
    problems: Vec<Problem>,
}

impl<'a> Reader<'a> {
    fn given(&self, name: &str) -> Option<&'a Value> {
        self.args.get(name).filter(|value| **value != Value::Null)
    }

    fn refuse(&mut self, path: &[&str], message: String, hint: Option<String>) {
        self.problems.push(Problem { path: path.iter().map(|key| key.to_string()).collect(), message, hint });
    }

    fn get<T>(&mut self, name: &str, wanted: &str, parse: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let parsed = parse(self.given(name)?);
        if parsed.is_none() {
            self.refuse(&[name], format!("must be {wanted}"), None);
        }
        parsed
    }

    fn choice<T: Copy>(&mut self, path: &[&str], word: &Value, choices: &[(&str, T)]) -> Option<T> {
        let chosen = choices.iter().find(|(name, _)| word.as_str() == Some(name)).map(|(_, meaning)| *meaning);
        if chosen.is_none() {
            let hint = suggest::hint(&word.to_text(), choices.iter().map(|(name, _)| *name));
            self.refuse(path, format!("cannot be {}", sprag_core::value::preview(word)), hint);
        }
        chosen
    }

    fn refuse_later_features(&mut self) {
        if self.given("batch") == Some(&Value::Bool(true)) {
            self.refuse(&["batch"], not_supported("asks for the provider's batch API, which"), None);
        }
        let formats = [("json", true), ("xml", false), ("yaml", false)];
        if let Some(format) = self.given("format")
            && self.choice(&["format"], format, &formats) == Some(false)
        {
            self.refuse(&["format"], not_supported(&format.to_text()), Some("use `json`".into()));
        }
    }

    fn messages(&mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        messages.extend(self.given("system").and_then(|system| self.message(&["system"], Role::System, system)));
        messages.extend(self.given("prompt").and_then(|prompt| self.message(&["prompt"], Role::User, prompt)));
        let listed = self.get("messages", "a list of at least one message", |list| {
            list.as_list().filter(|list| !list.is_empty()).map(<[Value]>::to_vec)
        });
        for (index, message) in listed.iter().flatten().enumerate() {
            let index = index.to_string();
            let [role, content] = ["role", "content"].map(|key| message.get(key).unwrap_or(&Value::Null));
            if content.as_list().is_some_and(|parts| parts.iter().any(|part| part.get("type").is_some())) {
                let hint = "give one string".to_owned();
                self.refuse(&["messages", &index, "content"], not_supported("is a list of parts, which"), Some(hint));
            } else if let Some(role) = self.choice(&["messages", &index, "role"], role, &ROLES) {
                messages.extend(self.message(&["messages", &index, "content"], role, content));
            }
        }
        messages
    }

    /// A value that is no string prints as JSON, as it would inside longer text.
    fn message(&mut self, path: &[&str], role: Role, content: &Value) -> Option<Message> {
        if matches!(content, Value::Null | Value::Bytes(_)) {
            self.refuse(path, format!("must be text, not {}", sprag_core::value::kind_of(content)), None);
            return None;
        }
        Some(Message::new(role, content.to_text()))
    }

    fn sampling(&mut self) -> Sampling {
        let up_to = |most: f64| move |value: &Value| value.as_f64().filter(|number| (0.0..=most).contains(number));
        let stop = self.get("stop", "a string or a list of strings, none of them empty", |value| {
            let stops = value.as_list().unwrap_or(std::slice::from_ref(value)).iter();
            stops.map(|stop| stop.as_str().filter(|stop| !stop.is_empty()).map(str::to_owned)).collect()
        });
        Sampling {
            temperature: self.get("temperature", "from 0 to 2", up_to(2.0)),
            top_p: self.get("top_p", "from 0 to 1", up_to(1.0)),
            max_tokens: self.get("max_tokens", "at least 1", |value| value.as_u64().filter(|most| *most > 0)),
            stop,
            seed: self.get("seed", "a signed 64-bit integer", Value::as_i64),
        }
    }
}
