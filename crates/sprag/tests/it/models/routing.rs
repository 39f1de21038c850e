//! Fallbacks, pools, deadlines and rate limits.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::providers::{ANSWER, streamed};
use super::{ask, assert_has};
use crate::mock_model::{MockModel, Reply};
use crate::project::{Project, until};

/// The model `main` falls back to `backup`, which speaks Anthropic's protocol.
fn with_backup(first: &MockModel, backup: &MockModel) -> Project {
    let project = Project::new();
    let retry = "retry: {attempts: 2, delay: 1ms}";
    let main = format!("{{api: openai, model: m, base_url: '{}', {retry}, fallback: [backup]}}", first.url());
    let backup = format!("{{api: anthropic, model: b, base_url: '{}', {retry}}}", backup.origin());
    project.write("sprag.yaml", &format!("models: {{main: {main}, backup: {backup}}}"));
    project
}

fn fan_out(count: usize, step: &str) -> String {
    let each = format!("{{in: '{{{{ range({count}) }}}}', steps: [{{id: a, {step}}}], result: '{{{{ a.model }}}}'}}");
    format!("steps: [{{id: all, for_each: {each}}}]\noutputs: {{models: '{{{{ all }}}}'}}\n")
}

#[test]
fn a_model_that_cannot_answer_gives_way_to_its_fallback() {
    for (failure, tries) in [
        (Reply::stream().say("Half an"), 2),
        (Reply::error(429, "insufficient_quota", "pay up"), 1),
        (Reply::error(400, "context_length_exceeded", "too long"), 1),
        (Reply::error(429, "rate_limit_exceeded", "later").header("retry-after", "3600"), 1),
    ] {
        let first = MockModel::answering(move |_| failure.clone());
        let backup = MockModel::playing([streamed("anthropic", "answer", 0)]);
        let project = with_backup(&first, &backup);
        let reply = &project.outputs(&ask("system: Be brief"), &[])["reply"];
        assert_eq!((&reply["text"], &reply["model"]), (&json!(ANSWER), &json!("backup")));
        assert_eq!((first.requests().len(), project.events("op_deferred").len()), (tries, tries));
        assert_eq!(project.events("stream_reset").len(), tries - 1);
        assert_eq!(backup.requests()[0].body["system"], json!([{"type": "text", "text": "Be brief"}]));
    }
}

#[test]
fn a_model_that_only_asked_for_a_wait_is_waited_for_when_its_fallback_fails() {
    let first = MockModel::playing([Reply::error(429, "rate_limit_exceeded", "later").header("retry-after", "3600")]);
    let backup = MockModel::playing([Reply::error(404, "missing", "no such model")]);
    let project = with_backup(&first, &backup);
    project.write("flow.yaml", &ask(""));
    let report = project.drive(&["run", "flow.yaml"]);
    assert_eq!((&report["status"], &report["pending"][0]["kind"]), (&json!("waiting"), &json!("timer")), "{report}");
    assert_eq!((first.requests().len(), backup.requests().len()), (1, 1));
}

#[test]
fn an_answer_that_cannot_be_used_is_not_taken_to_the_fallback() {
    for (reason, code) in
        [("length", "model_truncated"), ("content_filter", "model_refused"), ("stop", "invalid_output")]
    {
        let (first, backup) = (MockModel::playing([Reply::stream().say("x").end(reason)]), MockModel::playing([]));
        assert_eq!(with_backup(&first, &backup).error(&ask("output: {a: string}, reasks: 0"), &[])["code"], code);
        assert!(backup.requests().is_empty());
    }
}

#[test]
fn when_all_models_fail_the_error_names_each_and_an_overflow_has_its_code() {
    let first = MockModel::playing([Reply::error(404, "missing", "no such model")]);
    let backup = MockModel::playing([Reply::error(400, "x", "prompt is too long")]);
    let error = with_backup(&first, &backup).error(&ask(""), &[]);
    assert_eq!(error["code"], "context_overflow");
    assert_has(&error["message"], "prompt is too long; before that, model `main`");
}

#[test]
fn a_pool_shares_its_calls_and_passes_over_a_member_that_fails() {
    let mock = MockModel::answering(|request| match request.body["model"].as_str() {
        Some("down") => Reply::error(500, "down", "down"),
        _ => Reply::text("Hi"),
    });
    let entry = |name: &str| format!("{name}: {{api: openai, model: {name}, base_url: '{}', retry: 1}}", mock.url());
    let models =
        format!("models: {{{}, pool: {{balance: {{a: 1, b: 1, down: 2}}}}}}", ["a", "b", "down"].map(entry).join(", "));
    let outputs = Project::new().outputs(&(fan_out(40, "llm: {model: pool, prompt: Hi}") + &models), &[]);
    let answered = |name: &str| outputs["models"].as_array().unwrap().iter().filter(|model| *model == name).count();
    let asked = |name: &str| mock.requests().iter().filter(|request| request.body["model"] == name).count();
    assert!(["a", "b", "down"].iter().all(|name| asked(name) > 0));
    assert_eq!([answered("a"), answered("b"), asked("a") + asked("b")], [asked("a"), asked("b"), 40]);
}

#[test]
fn a_reply_that_goes_on_for_ever_meets_the_total_deadline() {
    let endless = (0..3000).fold(Reply::stream(), |reply, _| reply.say("a").pause(Duration::from_millis(20)));
    let error = MockModel::playing([endless]).project("timeout: 300ms, retry: 1").error(&ask(""), &[]);
    assert_has(&error["message"], "did not end within 300ms");
}

#[test]
fn the_rows_of_a_batch_share_a_rate_and_a_pause_sends_no_more() {
    for rate in ["requests: 2/d", "tokens: 250/d"] {
        let usage = json!({"prompt_tokens": 10, "completion_tokens": 95});
        let mock = MockModel::answering(move |_| Reply::stream().say("Hi").end_with("stop", usage.clone()));
        let project = mock.project(&format!("rate: {{{rate}}}"));
        project.write("flow.yaml", &(ask("max_tokens: 100") + "inputs: {n: integer}"));
        project.write("rows.csv", "n\n1\n2\n3\n4\n");
        let running = project.spawn(&["run", "flow.yaml", "--id", "r", "--each", "rows.csv", "--out", "out.jsonl"]);
        let rows_with = |event: &str| {
            (1..=4).filter(|row| project.sprag(&["events", &format!("r.{row}")]).stdout.contains(event)).count()
        };
        until(|| (rows_with("op_throttled") == 2 && rows_with("run_completed") == 2).then_some(()));
        running.signal(Signal::SIGTERM);
        assert_eq!((running.wait().code, mock.requests().len()), (Some(6), 2), "{rate}");
        project.ok(&["resume", "r"]);
        assert_eq!(mock.requests().len(), 4);
    }
}

#[test]
fn waiting_for_a_rate_is_recorded_and_counts_against_no_timeout() {
    let mock = MockModel::answering(|_| Reply::text("Hi"));
    let project = mock.project("rate: {requests: 1/3s}");
    let outputs = project.outputs(&fan_out(2, "timeout: 2s, llm: {model: main, prompt: Hi}"), &[]);
    assert_eq!(outputs["models"], json!(["main", "main"]));
    let reasons: Value = project.events("op_throttled").iter().map(|event| event["reason"].clone()).collect();
    assert_eq!(reasons, json!(["the `rate` of model `main`"]));
}
