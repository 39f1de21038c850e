//! Codex, as `codex exec --json`. It cannot ask for permission there, so its own sandbox is what confines it.

use sprag_core::{Effect, Value};
use sprag_runtime::jobs::{Assignment, Launched};
use sprag_runtime::{Context, Failure};

use super::entry::Entry;
use super::harness::{Parameters, Progress, Tokens, text};
use super::worker::{Heard, Input, Worker, not_launched};

const EFFORTS: [&str; 8] = ["minimal", "low", "medium", "high", "xhigh", "max", "ultra", "persistent"];
/// Its errors carry no code.
const LIMIT_WORDS: [&str; 5] = ["usage limit", "quota exceeded", "rate limit", "too many requests", "out of credits"];

pub async fn launch(
    context: &Context,
    entry: &Entry,
    assignment: &Assignment,
    prompt: String,
) -> Result<Launched, Failure> {
    let Parameters { model, effort } = match Parameters::read(&assignment.launch, &EFFORTS) {
        Ok(parameters) => parameters,
        Err(reason) => return not_launched(reason),
    };
    let workspace = context.workspace().display().to_string();
    // The sandbox lets it write below its root, and read anywhere.
    let root = if assignment.effect == Effect::Read { &assignment.folder } else { &workspace };
    let effort = effort.map(|effort| format!("model_reasoning_effort=\"{effort}\""));
    let mut arguments = vec!["exec", "--json", "--skip-git-repo-check", "--sandbox", "workspace-write", "--cd", root];
    arguments.extend(model.into_iter().flat_map(|model| ["--model", model]));
    arguments.extend(effort.iter().flat_map(|effort| ["--config", effort]));
    let arguments = arguments.into_iter().map(String::from).chain(entry.args.clone()).chain(["-".into()]).collect();

    let mut progress = Progress::new(&prompt);
    let mut worker = match Worker::start(context, (entry, assignment), arguments, Input::Whole(prompt)).await? {
        Ok(worker) => worker,
        Err(reason) => return not_launched(reason),
    };
    let ended = loop {
        worker.has_finished = progress.terminal.is_some();
        match worker.hear().await {
            Ok(Heard::Line(line)) => progress.event(&line).into_iter().for_each(|event| take(&mut progress, &event)),
            Ok(Heard::End(end)) => break Ok(end),
            Err(failure) => break Err(failure),
        }
    };
    progress.conclude(context, (worker, ended), entry.price).await
}

fn take(progress: &mut Progress, event: &Value) {
    let is_limit = |message: &str| LIMIT_WORDS.iter().any(|words| message.to_lowercase().contains(words));
    match text(event, &["type"]) {
        Some("item.started" | "item.updated" | "item.completed") if text(event, &["item", "type"]) != Some("error") => {
            (progress.has_worked, progress.has_hit_limit) = (true, false);
        }
        Some("turn.completed") => {
            let count = |name| event.get("usage")?.get(name)?.as_u64();
            let cached = count("cached_input_tokens").unwrap_or(0);
            let tokens = count("input_tokens").zip(count("output_tokens"));
            progress.tokens = tokens.map(|(input, output)| Tokens { input, output, cached });
            progress.terminal = Some(Ok(()));
        }
        Some("turn.failed") => {
            let message = text(event, &["error", "message"]).unwrap_or("it gave no reason");
            (progress.has_hit_limit, progress.terminal) = (is_limit(message), Some(Err(message.to_owned())));
        }
        // It also reports a request that it is about to try again.
        Some("error") => {
            progress.last_error = text(event, &["message"]).map(String::from);
            progress.has_hit_limit = progress.last_error.as_deref().is_some_and(is_limit);
        }
        _ => {}
    }
}
