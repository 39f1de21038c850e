//! The arguments that steer the loop. The check reads those without templates with the same code as a run reads all.

use sprag_core::fields::Problem;
use sprag_core::{Map, Value, suggest};

use crate::op::own_params;

const MAX_TURNS: u64 = 100_000;
const FEWEST_TOKENS: u64 = 100;
const LONGEST_NAME: usize = 200;

pub struct Settings {
    pub max_turns: u64,
    /// `on_limit: answer`.
    pub answers_at_limit: bool,
    pub context_tokens: u64,
    pub memory: Option<String>,
    pub skills: Option<String>,
    pub private_hosts: Option<Value>,
    /// The arguments of each model call, apart from its messages.
    pub model: Map,
}

impl Settings {
    pub fn read(args: &Map) -> Result<Self, Vec<Problem>> {
        let given = |name: &str| args.get(name).filter(|value| **value != Value::Null);
        let mut problems = Vec::new();
        let mut require = |name: &str, holds: &dyn Fn(&Value) -> bool, wanted: String| {
            let Some(value) = given(name).filter(|value| !holds(value)) else { return };
            let hint = suggest::hint(&value.to_text(), ["fail", "answer"]).filter(|_| name == "on_limit");
            problems.push(Problem { path: vec![name.into()], message: format!("must be {wanted}"), hint });
        };
        let is_turns = |it: &Value| it.as_u64().is_some_and(|turns| (1..=MAX_TURNS).contains(&turns));
        require("max_turns", &is_turns, format!("from 1 to {MAX_TURNS}"));
        require("context_tokens", &|it| it.as_u64() >= Some(FEWEST_TOKENS), format!("at least {FEWEST_TOKENS}"));
        require("on_limit", &|it| matches!(it.as_str(), Some("fail" | "answer")), "`fail` or `answer`".into());
        let is_name = |it: &Value| it.as_str().is_some_and(|name| (1..=LONGEST_NAME).contains(&name.len()));
        require("memory", &is_name, format!("a name of 1 to {LONGEST_NAME} characters"));
        require("skills", &|it| it.as_str() != Some(""), "the path of a folder".into());
        if !problems.is_empty() {
            return Err(problems);
        }

        let mut model = args.clone();
        let messages = ["system", "prompt", "messages", "attachments"];
        own_params().iter().map(|param| param.name).chain(messages).for_each(|name| drop(model.remove(name)));
        let text = |name| given(name).and_then(Value::as_str).map(str::to_owned);
        Ok(Self {
            max_turns: given("max_turns").and_then(Value::as_u64).unwrap_or(25),
            answers_at_limit: text("on_limit").as_deref() == Some("answer"),
            context_tokens: given("context_tokens").and_then(Value::as_u64).unwrap_or(100_000),
            memory: text("memory"),
            skills: text("skills"),
            private_hosts: given("private_hosts").cloned(),
            model,
        })
    }
}
