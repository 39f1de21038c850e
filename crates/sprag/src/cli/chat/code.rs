//! `code`: a chat with the built-in coding agent, and the choice of its model.

use std::sync::Arc;

use sprag_core::Error;
use sprag_core::plan::Files;
use sprag_core::source::{self, Diagnostics};
use sprag_runtime::Disk;

use super::input::Piped;
use super::{MAIN, Opening, converse};
use crate::cli::args::Code;
use crate::cli::{Exit, Session, invalid, print};

const WORKFLOW: &str = include_str!("code.yaml");
/// Its path among a run's files. It stands in the current folder, which gives it that folder's `sprag.yaml`.
const PATH: &str = "<code>";

/// The model for each key, in the order in which they are looked for.
const DEFAULTS: [(&str, &str); 4] = [
    ("ANTHROPIC_API_KEY", "anthropic/claude-sonnet-5-6"),
    ("OPENAI_API_KEY", "openai_responses/gpt-6.2-sol"),
    ("GEMINI_API_KEY", "gemini/gemini-4-hydrogen"),
    ("GOOGLE_API_KEY", "gemini/gemini-4-hydrogen"),
];

struct BuiltIn<'a>(Disk<'a>);

impl Files for BuiltIn<'_> {
    fn read(&self, path: &str) -> Result<Arc<str>, String> {
        if path == PATH { Ok(WORKFLOW.into()) } else { self.0.read(path) }
    }

    fn settings_for(&self, path: &str) -> Option<String> {
        self.0.settings_for(path)
    }
}

pub async fn code(session: &Session, flags: Code) -> Result<Exit, Error> {
    if flags.print {
        return match session.json {
            true => print::json(&serde_json::json!({"workflow": WORKFLOW})),
            false => print::out(WORKFLOW.trim_end()),
        }
        .map(|()| Exit::Done);
    }
    let (files, mut talk) = (BuiltIn(Disk(&session.folder)), flags.talk);
    let is_given = talk.model.iter().any(|flag| flag.split_once('=').is_none_or(|(name, _)| name == MAIN));
    let again = talk.flags_again();
    if !is_given && !declares_main(&files) {
        talk.model.push(default_model()?.into());
    }
    let again = ["code".into()].into_iter().chain(again).collect();
    converse(session, Opening { file: PATH, files: &files, talk, first: flags.task, piped: Piped::Whole, again }).await
}

/// A `sprag.yaml` that cannot be read counts as having it, so that the check says what is wrong.
fn declares_main(files: &impl Files) -> bool {
    let Some(path) = files.settings_for(PATH) else { return false };
    let Ok(text) = files.read(&path) else { return true };
    let is_blank = text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'));
    let mut diagnostics = Diagnostics::default();
    let file = diagnostics.add_source(&path, text);
    !is_blank
        && source::parse(file, &mut diagnostics)
            .is_none_or(|top| top.get("models").is_some_and(|it| it.get(MAIN).is_some()))
}

fn default_model() -> Result<&'static str, Error> {
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match DEFAULTS.iter().find(|(key, _)| is_set(key)) {
        Some(("OPENAI_API_KEY", _)) if is_set("OPENAI_BASE_URL") => {
            Err(invalid("OPENAI_BASE_URL names a server whose models are not known")
                .hint("name one with `--model openai/MODEL`, or add a model `main` to sprag.yaml"))
        }
        Some((key, model)) => {
            print::note(&format!("using {model}, since {key} is set; `--model` names another"));
            Ok(model)
        }
        None => Err(invalid("there is no model to code with").hint(
            "give `--model PROVIDER/MODEL`, add a model `main` to sprag.yaml, \
             or set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY",
        )),
    }
}
