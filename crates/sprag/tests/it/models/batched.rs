//! `batch: true`.

use serde_json::{Value, json};

use super::batch_api::{APIS, BatchApi, Fate, Mishap};
use super::providers::{ANSWER, fixture};
use super::{ask, assert_has};
use crate::mock_model::{KEY, Reply};
use crate::project::{Project, pending, until};

/// Long enough for the calls of a test to meet on a busy machine.
const WINDOW: &str = "batch_window: 2s";
const AT_ONCE: &str = "batch_window: 1ms";

/// Asks for each of `prompts`, and gives each text or error code.
fn fan_out(prompts: &str, more: &str) -> String {
    let llm = format!("{{model: main, prompt: '{{{{ item }}}}', batch: true, {more}}}");
    let step = format!("{{id: a, llm: {llm}, on_error: {{result: {{text: '{{{{ error.code }}}}'}}}}}}");
    let each = format!("{{in: {prompts}, steps: [{step}], result: '{{{{ a.text }}}}'}}");
    format!("steps: [{{id: all, for_each: {each}}}]\noutputs: {{all: '{{{{ all }}}}'}}\n")
}

#[track_caller]
fn assert_waits(report: &Value, words: &str) {
    assert_eq!(report["status"], "waiting", "{report}");
    assert_has(&report["pending"][0]["reason"], words);
}

#[test]
fn a_call_parks_its_run_and_is_judged_at_half_price_when_its_batch_has_ended() {
    for api in ["openai", "openai_responses", "anthropic"] {
        let provider = BatchApi::new(api);
        let project = provider.project("retry: 1, price: {input: 1000, output: 2000, cached: 500}");
        assert_eq!(pending(&project.run(&ask("batch: true"), &[])), ["timer reply"]);
        for _ in 0..3 {
            assert_waits(&project.resume(), "the batch `batch_0` has not ended");
        }
        provider.end(|_| Fate::Gets(fixture(api)["answer"]["whole"].clone()));
        let report = project.resume();
        let usage = json!({"input_tokens": 7, "output_tokens": 3, "cached_tokens": 2, "cost": 0.006});
        let reply = json!({"text": ANSWER, "output": null, "finish": "stop", "usage": usage, "model": "main"});
        assert_eq!(report["outputs"]["reply"], reply);
        assert_eq!(report["usage"], json!({"input_tokens": 7, "output_tokens": 3, "cost": 0.006, "writes": 0}));
        assert_eq!(project.events("item")[0]["value"], ANSWER);
        assert!(!project.store_holds(KEY) && !project.ok(&["show", "r"]).contains("attempts"));

        let state = provider.state();
        let [batch] = &state.batches[..] else { panic!("{} batches", state.batches.len()) };
        let tag = batch.calls[0].0.strip_suffix("-0").unwrap();
        assert_eq!(batch.creation.to_string().replace(tag, "TAG"), fixture(api)["batch"]["creation"].to_string());
        assert_eq!(batch.calls[0].1, fixture(api)["requests"]["hello"]);
    }
}

#[test]
fn a_fan_out_is_one_batch_whose_calls_share_their_polls() {
    for api in APIS {
        let provider = BatchApi::new(api);
        let project = provider.project(WINDOW);
        assert_eq!(pending(&project.run(&fan_out("'{{ range(30) }}'", ""), &[])).len(), 30);
        provider.echo();
        assert_eq!(project.resume()["outputs"]["all"], (0..30).map(|n| n.to_string()).collect::<Value>());
        assert_eq!((provider.sizes(), provider.count("/batch_0")), (vec![30], 1));
        assert_eq!(provider.count("/results") + provider.count("output_0/content"), 1);
    }
}

#[test]
fn the_check_says_when_a_fan_out_would_make_small_batches() {
    let project = BatchApi::new("openai").project("");
    let with_a_read = fan_out("[1]", "").replace("steps: [{id: a,", "steps: [{id: b, read_file: {path: x}}, {id: a,");
    for (workflow, is_noted) in [(fan_out("[1]", ""), false), (with_a_read, true)] {
        project.write("flow.yaml", &workflow);
        let done = project.sprag(&["check", "flow.yaml"]);
        assert_eq!((done.code, done.stderr.contains("raise `concurrency`")), (Some(0), is_noted), "{done:?}");
    }
}

#[test]
fn the_rows_of_a_batch_share_a_providers_batch_however_few_run_at_once() {
    let provider = BatchApi::new("openai");
    let project = provider.project(WINDOW);
    project.write("rows.csv", &(0..20).fold("n\n".to_owned(), |rows, n| format!("{rows}{n}\n")));
    let workflow = ask("batch: true").replace("Hi", "'{{ inputs.n }}'") + "inputs: {n: string}";
    let flags = ["--each", "rows.csv", "--out", "out.jsonl", "--concurrency", "2"];
    assert_eq!(pending(&project.run(&workflow, &flags)).len(), 20);
    provider.echo();
    assert_eq!((&project.resume()["status"], provider.sizes()), (&json!("completed"), vec![20]));
    let text = |line: &String| serde_json::from_str::<Value>(line).unwrap()["outputs"]["reply"]["text"].clone();
    assert!(project.lines("out.jsonl").iter().map(text).eq((0..20).map(|n| json!(n.to_string()))));
    assert_eq!(provider.count("output_0/content"), 1);
}

#[test]
fn each_reply_error_and_expiry_takes_the_path_of_any_reply() {
    const GOOD: &str = r#"{"n": 1}"#;
    for api in APIS {
        let provider = BatchApi::new(api);
        let project = provider.project(WINDOW);
        project.run(&fan_out("[good, cut, invalid, cancelled, wrong, expires, lost]", "output: {n: integer}"), &[]);
        let cut = fixture(api)["answer"]["whole"]
            .to_string()
            .replace("end_turn", "max_tokens")
            .replace("\"stop\"", "\"length\"");
        provider.end(|prompt| match prompt {
            "good" => Fate::Says(GOOD.into()),
            "cut" => Fate::Gets(serde_json::from_str(&cut).unwrap()),
            "invalid" => Fate::Invalid,
            "cancelled" => Fate::Cancelled,
            "wrong" => Fate::Says("{}".into()),
            "expires" => Fate::Expires,
            _ => Fate::LeftOut,
        });
        assert_eq!(pending(&project.resume()), ["timer all[4]/a", "timer all[5]/a", "timer all[6]/a"]);
        provider.end(|prompt| match prompt {
            "lost" => Fate::Expires,
            _ if prompt == "expires" || prompt.contains("`n` is missing") => Fate::Says(GOOD.into()),
            _ => Fate::Invalid,
        });
        let all = json!([GOOD, "model_truncated", "model_failed", "model_failed", GOOD, GOOD, "model_failed"]);
        assert_eq!((&project.resume()["outputs"]["all"], provider.sizes()), (&all, vec![7, 3]), "{api}");
    }
}

#[test]
fn a_batch_that_is_rejected_goes_to_the_fallback() {
    let (first, backup) = (BatchApi::new("openai"), BatchApi::new("anthropic"));
    let project = first.project("");
    let models = format!("models: {{main: {}, backup: {}}}", first.entry("fallback: [backup]"), backup.entry(""));
    project.run(&(ask("batch: true") + &models), &[]);
    first.state().batches[0].overrides = json!({"status": "failed", "errors": {"data": [{"message": "bad file"}]}});
    assert_waits(&project.resume(), "model `backup`");
    assert_has(&project.events("op_deferred")[0]["reason"]["message"], "rejected the batch: bad file");
    backup.echo();
    assert_eq!(project.resume()["outputs"]["reply"]["model"], "backup");
    assert_eq!([first.sizes(), backup.sizes()], [[1], [1]]);
}

/// Kills the run `r` while it waits for the reply to its request for a batch.
fn crash_in_submit(provider: &BatchApi, project: &Project, mishap: fn(Reply) -> Mishap) {
    provider.state().mishap = Some(mishap(Reply::stream().until(|| false)));
    project.write("flow.yaml", &ask("batch: true"));
    let running = project.spawn(&["run", "flow.yaml", "--id", "r", "--durability", "exit"]);
    until(|| provider.state().mishap.is_none().then_some(()));
    running.kill();
}

#[test]
fn a_batch_whose_receipt_was_lost_is_found_among_others_and_not_submitted_again() {
    for (api, is_crash) in APIS.into_iter().flat_map(|api| [(api, true), (api, false)]) {
        let provider = BatchApi::new(api);
        let project = provider.project(AT_ONCE);
        if is_crash {
            crash_in_submit(&provider, &project, Mishap::After);
        } else {
            provider.state().mishap = Some(Mishap::After(Reply::error(502, "gateway", "lost")));
            assert_waits(&project.run(&ask("batch: true"), &[]), "no receipt");
        }
        provider.add_foreign(1, 0);
        assert_eq!(project.resume()["status"], "waiting");
        provider.echo();
        provider.add_foreign(1, 0);
        assert_eq!(project.resume()["outputs"]["reply"]["text"], "Hi");
        assert_eq!(provider.sizes(), [1, 1, 1], "{api}");
    }
}

#[test]
fn a_batch_that_never_arrived_is_submitted_once_that_is_sure_and_spends_no_retry() {
    for api in APIS {
        let provider = BatchApi::new(api);
        let mut project = provider.project(&format!("{AT_ONCE}, retry: 1, idle_timeout: '${{IDLE:-5m}}'"));
        // Neither can be the call's batch, so neither is waited for.
        provider.add_foreign(1, 5);
        provider.add_foreign(2, 0);
        crash_in_submit(&provider, &project, Mishap::Instead);
        assert_waits(&project.resume(), "no receipt");
        assert_eq!(provider.sizes(), [1, 2]);
        project.set_env("IDLE", "2s");
        until(|| (project.resume()["status"] != "waiting" || provider.sizes().len() > 2).then_some(()));
        provider.echo();
        assert_eq!((&project.resume()["outputs"]["reply"]["text"], provider.sizes()), (&json!("Hi"), vec![1, 2, 1]));
    }
}

#[test]
fn a_submit_that_is_turned_down_is_retried_like_any_request() {
    for (reply, status, sizes) in
        [(Reply::error(429, "rate", "later"), "waiting", vec![1]), (Reply::error(400, "bad", "no"), "failed", vec![])]
    {
        let provider = BatchApi::new("openai");
        provider.state().mishap = Some(Mishap::Instead(reply));
        assert_eq!(provider.project(AT_ONCE).run(&ask("batch: true"), &[])["status"], status);
        assert_eq!(provider.sizes(), sizes);
    }
}

#[test]
fn trouble_in_fetching_a_reply_neither_fails_the_call_nor_repeats_it() {
    let provider = BatchApi::new("anthropic");
    let mut project = provider.project(&format!("{AT_ONCE}, retry: 1"));
    project.write("a.txt", "one");
    project.run(&ask("batch: true, attachments: [a.txt]"), &[]);
    provider.end(|_| Fate::Says("Done".into()));
    for outage in
        [("batch_0", Reply::error(503, "busy", "busy")), ("results", Reply::stream().raw("{\"custom_id\": \"cu"))]
    {
        provider.state().outage = Some(outage);
        assert_waits(&project.resume(), "cannot ask for the batch");
    }
    provider.state().outage = None;
    let assert_pauses = |project: &Project, words: &str| {
        let report = project.resume();
        assert_eq!(report["status"], "paused");
        assert_has(&report["error"]["message"], words);
    };
    project.set_env("KEY", "another-key");
    assert_pauses(&project, "401");
    project.set_env("KEY", KEY);
    std::fs::remove_file(project.path("a.txt")).unwrap();
    assert_pauses(&project, "cannot attach");
    project.write("a.txt", "two");
    assert_pauses(&project, "changed while the call was in a batch");
    project.write("a.txt", "one");
    assert_eq!((&project.resume()["outputs"]["reply"]["text"], provider.sizes()), (&json!("Done"), vec![1]));
}

#[test]
fn a_limit_holds_back_calls_that_are_not_submitted_and_no_reply_that_is_paid_for() {
    let provider = BatchApi::new("openai");
    let project = provider.project(WINDOW);
    // The estimate of each is 5 tokens.
    assert_eq!(project.run(&fan_out("[a, b, c, d, e]", ""), &["--limit", "tokens=10"])["status"], "blocked");
    provider.echo();
    let report = project.resume();
    assert_eq!((pending(&report).len(), &report["usage"]["input_tokens"], provider.sizes()), (3, &json!(14), vec![2]));
    project.drive(&["resume", "r", "--limit", "tokens=1000"]);
    provider.echo();
    assert_eq!(
        (&project.resume()["outputs"]["all"], provider.sizes()),
        (&json!(["a", "b", "c", "d", "e"]), vec![2, 3])
    );
}

#[test]
fn a_call_that_is_cancelled_while_it_is_gathered_is_not_submitted() {
    let provider = BatchApi::new("openai");
    let workflow = "
        steps:
          - {id: kept, llm: {model: main, prompt: kept, batch: true}}
          - {id: raced, race: [{id: a, llm: {model: main, prompt: lost, batch: true}}, {id: b, sleep: 50ms}]}
    ";
    assert_eq!(pending(&provider.project(WINDOW).run(workflow, &[])), ["timer kept"]);
    assert_eq!(provider.sizes(), [1]);
}

#[test]
fn the_wait_for_a_batch_counts_against_a_timeout() {
    let provider = BatchApi::new("openai");
    let project = provider.project(AT_ONCE);
    project.run(&ask("batch: true").replace("id: reply,", "id: reply, timeout: 2s,"), &[]);
    let report = until(|| Some(project.resume()).filter(|report| report["status"] != "waiting"));
    assert_eq!(report["error"]["code"], "timeout");
}

#[test]
fn calls_with_other_credentials_do_not_share_a_batch() {
    let provider = BatchApi::new("openai");
    let project = provider.project(WINDOW);
    let other = provider.entry(WINDOW).replace("${KEY}", "other-${KEY}");
    project.write("inner.yaml", &format!("{}models: {{main: {other}}}", ask("batch: true")));
    let steps = "[{id: a, llm: {model: main, prompt: Hi, batch: true}}, {id: b, workflow: {file: inner.yaml}}]";
    assert_eq!(pending(&project.run(&format!("steps: {steps}"), &[])).len(), 2);
    assert_eq!(provider.sizes(), [1, 1]);
}
