//! Starting runs, acting on them and listing them.

use serde_json::{Value, json};

use super::rig::{CONFIRM, POST, SLOW, Server, id, project};
use crate::project::pending;

#[test]
fn a_run_is_started_answered_and_reported_as_the_command_line_reports_it() {
    let project = project(&[("confirm", CONFIRM)], "");
    let server = Server::start(&project);
    let started = server.post("/v1/runs", json!({"workflow": "confirm", "wait": true}));
    let (head, (status, report)) = (started.head.clone(), started.json());
    let run = id(&report);
    assert_eq!((status, pending(&report)), (201, vec!["question sure".into()]));
    assert!(head.contains(&format!("location: /v1/runs/{run}\r\n")), "{head}");

    assert_eq!(server.act(&run, "answer", json!({"value": "yes"})).refusal(), "400 invalid_input");
    assert_eq!(server.act(&run, "answer", json!({"id": "other", "value": true})).refusal(), "409 not_pending");
    assert_eq!(server.act(&run, "answer", json!({"id": "sure", "value": true})).ok()["status"], "queued");
    let report = server.reaches(&run, "completed");
    assert_eq!(report["outputs"], json!({"sure": true}));
    for (key, value) in project.sprag(&["status", &run, "--json"]).json().as_object().unwrap() {
        assert_eq!(report[key], *value, "{key}");
    }
    assert_eq!(server.act(&run, "deny", json!({})).refusal(), "409 run_ended");
}

#[test]
fn a_failed_run_is_a_report_and_can_be_run_again_after_a_fix() {
    let flow = |last: &str| format!("steps: [{{id: post, shell: 'echo once >> log'}}, {{id: last, {last}}}]");
    let project = project(&[("flow", &flow("fail: broken"))], "");
    let server = Server::start(&project);
    let failed = server.run("flow", json!({}));
    assert_eq!((&failed["status"], &failed["error"]["step"]), (&json!("failed"), &json!("last")));

    project.write("flow.yaml", &flow("set: 1"));
    assert_eq!(server.act(&id(&failed), "rerun", json!({"from": "nowhere"})).refusal(), "400 unknown_step");
    let (status, again) = server.act(&id(&failed), "rerun", json!({"wait": true})).json();
    assert_eq!((status, &again["status"]), (200, &json!("completed")));
    assert_ne!(id(&again), id(&failed));
    assert_eq!(project.lines("log"), ["once"]);
}

#[test]
fn approvals_messages_and_limits_are_settled_through_the_api() {
    let flow = r#"
        policy: {ask: [shell]}
        steps:
          - {id: first, shell: 'echo first >> log'}
          - {id: second, shell: 'echo second >> log', on_error: {result: "{{ error.message }}"}}
          - {id: got, receive: {channel: in}}
        outputs: {second: "{{ second }}", got: "{{ got }}"}"#;
    let project = project(&[("flow", flow)], "");
    let server = Server::start(&project);
    let run = id(&server.run("flow", json!({})));
    assert_eq!(pending(&server.act(&run, "approve", json!({"wait": true})).ok()), ["approval second"]);
    assert_eq!(pending(&server.act(&run, "deny", json!({"reason": "no", "wait": true})).ok()), ["message got"]);
    assert_eq!(server.act(&run, "send", json!({"channel": "inn", "value": 1})).refusal(), "400 invalid_request");
    assert_eq!(server.act(&run, "send", json!({"channel": "in"})).refusal(), "400 invalid_request");
    server.act(&run, "send", json!({"channel": "in", "value": 1})).ok();
    let report = server.act(&run, "send", json!({"channel": "in", "value": null, "close": true, "wait": true})).ok();
    assert_eq!(report["outputs"], json!({"second": "the call of `shell` was denied by api: no", "got": null}));
    assert_eq!(project.lines("log"), ["first"]);
}

#[test]
fn a_paused_run_stays_paused_until_it_is_resumed() {
    let project = project(&[("slow", SLOW), ("confirm", CONFIRM)], "");
    let server = Server::start(&project);
    let (running, parked) = (server.start("slow", json!({})), id(&server.run("confirm", json!({}))));
    project.await_file("x.held");
    assert_eq!(server.act(&running, "pause", json!({"grace": "0s"})).ok()["status"], "paused");
    assert_eq!(server.act(&parked, "pause", json!({})).ok()["status"], "paused");
    assert_eq!(server.act(&parked, "approve", json!({})).ok()["status"], "paused");
    project.release("x");

    server.kill();
    let server = Server::start(&project);
    server.run("confirm", json!({}));
    assert_eq!(server.runs("status=paused").len(), 2);
    assert_eq!(server.act(&running, "resume", json!({"limits": {"writs": 1}})).refusal(), "400 invalid_request");
    let spent = server.act(&running, "resume", json!({"limits": {"writes": 0}, "wait": true})).ok();
    assert_eq!(spent["error"]["code"], "budget_exhausted");
    assert_eq!(server.act(&parked, "resume", json!({"wait": true})).ok()["outputs"], json!({"sure": true}));
}

#[test]
fn a_cancel_returns_when_the_run_or_its_step_has_stopped() {
    let both = r#"
        steps: [{id: one, ask: {prompt: "?"}, after: []}, {id: two, ask: {prompt: "?"}, after: []}]
        finally: [{id: tidy, shell: 'echo tidy >> log'}]"#;
    let project = project(&[("slow", SLOW), ("both", both)], "");
    let server = Server::start(&project);
    let running = server.start("slow", json!({}));
    project.await_file("x.held");
    assert_eq!(server.act(&running, "cancel", json!({})).ok()["status"], "cancelled");
    assert!(!project.is_held("x"));

    let [whole, part] = [(); 2].map(|()| id(&server.run("both", json!({}))));
    assert_eq!(server.act(&whole, "cancel", json!({})).ok()["status"], "cancelled");
    assert_eq!(project.lines("log"), ["tidy"]);
    server.act(&part, "answer", json!({"id": "one", "value": "a", "wait": true})).ok();
    assert_eq!(server.act(&part, "cancel", json!({"id": "three"})).refusal(), "400 unknown_step");
    server.act(&part, "cancel", json!({"id": "two"})).ok();
    server.reaches(&part, "completed");
}

#[test]
fn runs_are_listed_by_page_and_filter() {
    let project = project(&[("post", POST), ("confirm", CONFIRM)], "");
    let server = Server::start(&project);
    let mut all: Vec<String> = (0..7).map(|at| id(&server.run(["post", "confirm"][at % 2], json!({})))).collect();
    all.reverse();
    let (mut seen, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("/v1/runs?limit=3{cursor}")).ok();
        seen.extend(page["runs"].as_array().unwrap().iter().map(id));
        let Value::String(next) = &page["next"] else { break };
        cursor = format!("&cursor={next}");
    }
    assert_eq!(seen, all);
    assert_eq!(server.runs("status=waiting,failed").len(), 3);
    assert_eq!(server.runs("workflow=post&status=completed").len(), 4);
    assert_eq!(server.runs("until=2020-01-01T00:00:00Z").len(), 0);
    assert_eq!(server.runs("since=2020-01-01T00:00:00Z").len(), 7);
    for query in ["status=done", "limit=0", "limit=x", "cursor=none", "stauts=waiting", "since=today"] {
        assert_eq!(server.get(&format!("/v1/runs?{query}")).refusal(), "400 invalid_request", "{query}");
    }
}

#[test]
fn runs_of_a_thread_take_turns_in_the_order_that_they_came() {
    let flow = r#"
        inputs: {name: string}
        state: {names: {initial: [], merge: append, keep: thread}}
        steps: [{id: go, when: "inputs.name == 'a'", ask: {prompt: "?"}}, {id: add, set: 1, update: {names: "{{ inputs.name }}"}}]
        outputs: {names: "{{ state.names }}"}"#;
    let project = project(&[("flow", flow)], "");
    let server = Server::start(&project);
    let body = |name| json!({"workflow": "flow", "inputs": {"name": name}, "thread": "t", "wait": true});
    let [a, b, c] = ["a", "b", "c"].map(|name| server.post("/v1/runs", body(name)).ok());
    assert_eq!(b["pending"][0]["held_by"], a["run"]);
    server.act(&id(&a), "answer", json!({"value": "go"})).ok();
    assert_eq!(server.reaches(&id(&c), "completed")["outputs"]["names"], json!(["a", "b", "c"]));
}

#[test]
fn a_missing_secret_refuses_the_run_and_names_the_variable() {
    let project =
        project(&[("flow", "steps: [{id: a, run: {command: ['true'], env: {K: '{{ secrets.NOPE }}'}}}]")], "");
    let server = Server::start(&project);
    assert_eq!(server.post("/v1/runs", json!({"workflow": "flow"})).refusal(), "424 missing_variable");
    assert_eq!(server.runs(""), [] as [Value; 0]);
}

#[test]
fn runs_that_wait_behind_a_live_holder_get_the_thread_in_order() {
    let project = project(&[("slow", SLOW)], "");
    let server = Server::start(&project);
    let names: Vec<String> = (0..8).map(|at| at.to_string()).collect();
    let start = |name| server.post("/v1/runs", json!({"workflow": "slow", "inputs": {"name": name}, "thread": "t"}));
    let runs: Vec<String> = names.iter().map(|name| id(&start(name).ok())).collect();
    names.iter().rev().for_each(|name| project.release(name));
    runs.iter().for_each(|run| drop(server.reaches(run, "completed")));
    assert_eq!(project.lines("log"), names);
}

#[test]
fn a_pause_outlasts_the_write_that_it_made_uncertain() {
    let project = project(&[("flow", "steps: [{id: a, run: [sh, hold, x]}, {id: b, shell: 'echo b >> log'}]")], "");
    let server = Server::start(&project);
    let run = server.start("flow", json!({}));
    project.await_file("x.held");
    assert_eq!(server.act(&run, "pause", json!({"grace": "0s"})).ok()["status"], "uncertain");
    assert_eq!(server.act(&run, "resolve", json!({"outcome": "completed", "wait": true})).ok()["status"], "paused");
    assert!(!project.exists("log"));
    assert_eq!(server.act(&run, "resume", json!({"wait": true})).ok()["status"], "completed");
}

#[test]
fn a_wait_for_a_run_that_cannot_park_ends_at_its_question() {
    let project = project(&[("live", &format!("{CONFIRM}\n    durability: none"))], "");
    let server = Server::start(&project);
    let [one, other] = [(); 2].map(|()| server.run("live", json!({})));
    assert_eq!((&one["status"], pending(&one)), (&json!("running"), vec!["question sure".into()]));
    assert_eq!(server.act(&id(&one), "approve", json!({"wait": true})).ok()["outputs"]["sure"], true);
    server.act(&id(&other), "duplicate", json!({"of": id(&one)})).ok();
    assert_eq!(server.act(&id(&other), "admit", json!({})).refusal(), "409 not_resumable");
}

#[test]
fn a_batch_goes_on_with_its_rows_unless_it_is_paused() {
    let project = project(&[("flow", &format!("{CONFIRM}\n    inputs: {{n: integer}}"))], "");
    project.write("rows.csv", "n\n1\n2\n");
    assert_eq!(project.sprag(&["run", "flow.yaml", "--each", "rows.csv", "--id", "b"]).code, Some(3));
    let server = Server::start(&project);
    assert_eq!(server.act("b", "pause", json!({})).ok()["status"], "paused");
    assert_eq!(server.act("b.1", "approve", json!({"wait": true})).ok()["status"], "queued");
    assert_eq!(pending(&server.act("b", "resume", json!({"wait": true})).ok()), ["question sure"]);
    project.ok(&["cancel", "b.2"]);
    assert_eq!(server.reaches("b", "failed")["error"]["code"], "rows_failed");
}
