//! Claude Code, with JSON lines both ways, as its SDKs drive it. Its permission requests are relayed to the gate.

use std::collections::BTreeMap;

use sprag_core::{Map, Value};
use sprag_runtime::jobs::{Assignment, Launched};
use sprag_runtime::{Context, Failure};

use super::entry::Entry;
use super::harness::{Parameters, Progress, Tokens, text};
use super::permission::Relay;
use super::worker::{End, Heard, Input, Worker, not_launched};

const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
/// The mode is named, so that no setting of the user's can turn the requests off.
const FLAGS: &str = "--print --verbose --input-format stream-json --output-format stream-json \
                     --permission-mode default --permission-prompt-tool stdio";
/// With tasks in the background it gives a `result` before its work is done.
pub const NO_BACKGROUND: (&str, &str) = ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
const COUNTS: [&str; 4] = ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];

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
    let mut arguments: Vec<&str> = FLAGS.split_whitespace().collect();
    arguments.extend(model.into_iter().flat_map(|model| ["--model", model]));
    arguments.extend(effort.into_iter().flat_map(|effort| ["--effort", effort]));
    let arguments = arguments.into_iter().map(String::from).chain(entry.args.clone()).collect();

    let mut relay = Relay::new(context, assignment).await?;
    let mut progress = Progress::new(&prompt);
    let mut worker = match Worker::start(context, (entry, assignment), arguments, Input::Live).await? {
        Ok(worker) => worker,
        Err(reason) => return not_launched(reason),
    };
    let initialize = Value::object([("subtype", "initialize".into())]);
    worker.tell(&message("control_request", [("request_id", "initialize".into()), ("request", initialize)]));
    let content = Value::object([("role", "user".into()), ("content", prompt.into())]);
    worker
        .tell(&message("user", [("session_id", "".into()), ("message", content), ("parent_tool_use_id", Value::Null)]));

    let mut replies = BTreeMap::new();
    let ended = converse(&mut worker, &mut relay, &mut progress, &mut replies).await;
    progress.seen = sum(&replies.values().collect::<Vec<_>>(), COUNTS).filter(|_| !replies.is_empty());
    let launched = progress.conclude(context, (worker, ended), entry.price).await;
    relay.close().await;
    launched
}

fn message<const N: usize>(kind: &str, fields: [(&str, Value); N]) -> Value {
    Value::object([("type", kind.into())].into_iter().chain(fields))
}

fn response(id: Value, outcome: Result<Value, String>) -> Value {
    let (subtype, body) = match outcome {
        Ok(answer) => ("success", ("response", answer)),
        Err(why) => ("error", ("error", why.into())),
    };
    message("control_response", [("response", Value::object([("subtype", subtype.into()), ("request_id", id), body]))])
}

/// `replies` gets the usage of each reply of a model, by its id. One reply may come as several events.
async fn converse(
    worker: &mut Worker,
    relay: &mut Relay<'_>,
    progress: &mut Progress,
    replies: &mut BTreeMap<String, Value>,
) -> Result<End, Failure> {
    let mut has_hung_up = false;
    loop {
        worker.has_finished = progress.terminal.is_some();
        let line = tokio::select! {
            heard = worker.hear() => match heard? {
                Heard::Line(line) => line,
                Heard::End(end) => return Ok(end),
            },
            (id, answer) = relay.next() => {
                worker.tell(&response(id, Ok(answer)));
                continue;
            }
        };
        let Some(event) = progress.event(&line) else { continue };
        let id = || event.get("request_id").cloned().unwrap_or(Value::Null);
        let usage = event.get("message").and_then(|message| message.get("usage"));
        replies.extend(text(&event, &["message", "id"]).map(String::from).zip(usage.cloned()));
        match (text(&event, &["type"]), event.get("request")) {
            (Some("control_request"), _) if has_hung_up => progress.has_asked_late = true,
            (Some("control_request"), Some(request)) if text(request, &["subtype"]) == Some("can_use_tool") => {
                relay.ask(id(), request).await?;
            }
            (Some("control_request"), _) => {
                worker.tell(&response(id(), Err("sprag does not serve this request".into())))
            }
            (Some("control_cancel_request"), _) => relay.withdraw(&id()),
            (Some("result"), _) => {
                take_result(progress, &event);
                worker.hang_up();
                has_hung_up = true;
            }
            // It reports a failed request as a message of the assistant's.
            (Some("assistant"), _) => match text(&event, &["error"]) {
                None => (progress.has_worked, progress.has_hit_limit, progress.terminal) = (true, false, None),
                Some(error) => {
                    progress.has_hit_limit |= matches!(error, "rate_limit" | "billing_error");
                    progress.last_error = Some(error.to_owned());
                }
            },
            (Some("rate_limit_event"), _) => {
                let overage = event.get("rate_limit_info").and_then(|info| info.get("isUsingOverage"));
                progress.has_hit_limit |= text(&event, &["rate_limit_info", "status"]) == Some("rejected")
                    && overage != Some(&Value::Bool(true));
            }
            _ => {}
        }
    }
}

fn take_result(progress: &mut Progress, result: &Value) {
    let (subtype, reason) = (text(result, &["subtype"]), text(result, &["terminal_reason"]));
    let is_success = subtype == Some("success")
        && result.get("is_error") == Some(&Value::Bool(false))
        && reason.is_none_or(|reason| reason == "completed");
    let errors = result.get("errors").and_then(Value::as_list).into_iter().flatten().filter_map(Value::as_str);
    let words: Vec<&str> = subtype
        .filter(|it| *it != "success")
        .into_iter()
        .chain(reason)
        .chain(errors)
        .chain(text(result, &["result"]))
        .collect();
    progress.terminal = Some(if is_success { Ok(()) } else { Err(words.join(": ")) });
    progress.has_hit_limit |=
        result.get("api_error_status").and_then(Value::as_u64) == Some(429) || reason == Some("five_hour_line_reached");
    progress.cost = result.get("total_cost_usd").and_then(Value::as_f64).filter(|cost| *cost >= 0.0);
    // `usage` leaves out sub-agents, and `modelUsage` does not.
    let models: Vec<&Value> =
        result.get("modelUsage").and_then(Value::as_object).into_iter().flat_map(Map::iter).map(|it| it.1).collect();
    progress.tokens = match models.is_empty() {
        false => sum(&models, ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]),
        true => result.get("usage").and_then(|usage| sum(&[usage], COUNTS)),
    };
    // After a failure it may fill in zeros.
    if progress.has_worked && progress.tokens.is_some_and(|tokens| tokens.input == 0 && tokens.output == 0) {
        (progress.tokens, progress.cost) = (None, None);
    }
}

fn sum(parts: &[&Value], names: [&str; 4]) -> Option<Tokens> {
    let total = |name| parts.iter().try_fold(0_u64, |sum, part| Some(sum.saturating_add(part.get(name)?.as_u64()?)));
    let [input, output, cached, written] = names.map(total);
    let cached = cached.unwrap_or(0);
    Some(Tokens { input: input?.saturating_add(cached).saturating_add(written.unwrap_or(0)), output: output?, cached })
}
