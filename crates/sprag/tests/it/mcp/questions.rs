//! `input_required` as a durable question. Each `sprag` below is a new process, and so is each local server.

use serde_json::{Value, json};

use super::official::shop_over_http;
use super::{assert_says, flow, odd, one_call, shop, value, with};
use crate::project::{Project, pending};

#[track_caller]
fn assert_asks(report: &Value, words: &str) {
    assert_eq!(pending(report), ["question a"], "{report}");
    assert!(report["pending"][0]["prompt"].as_str().unwrap().contains(words), "{report}");
}

#[track_caller]
fn answer(project: &Project, value: Value) -> Value {
    project.drive(&["answer", "r", "--value", &value.to_string(), "--resume"])
}

/// A server that asks these things, and then is done.
fn asking(requests: Value) -> String {
    let first = json!({"resultType": "input_required", "inputRequests": requests, "requestState": "1"});
    one_call(&odd(&["modern"]), "reply", json!({"results": [first, {"content": []}]}))
}

fn last_call(project: &Project) -> Value {
    serde_json::from_str(&project.lines("calls").pop().unwrap()).unwrap()
}

#[test]
fn questions_outlive_the_process_and_spend_no_further_write() {
    let (local, host) = (Project::new(), Project::new());
    let (_server, remote) = shop_over_http(&host);
    for (project, server) in [(&local, with(shop(), "env", json!({"STATE_KEY": "k".repeat(32)}))), (&host, remote)] {
        assert_asks(&project.run(&one_call(&server, "refund", json!({})), &["--limit", "writes=1"]), "How much?");
        for unfit in [r#"{"cents": 0}"#, r#"{"cents": 5, "euros": 1}"#] {
            assert_eq!(project.refusal(&["answer", "r", "--value", unfit]), "invalid_input");
        }
        assert_asks(&answer(project, json!({"cents": 250})), "`s.refund`: Why 250?");
        let report = answer(project, json!({"why": "broken"}));
        assert_eq!((&report["outputs"]["it"]["text"], &report["usage"]["writes"]), (&json!("refunded"), &json!(1)));
        assert_eq!(project.drive(&["rerun", "r"])["outputs"], report["outputs"]);
        assert_eq!(project.lines("ledger"), ["refund 250 broken"]);
    }
}

#[test]
fn a_write_whose_server_has_forgotten_its_state_begins_anew_only_by_a_decision() {
    for (decision, status, ledger) in [("approve", "completed", vec!["tip 5"]), ("deny", "failed", vec![])] {
        let project = Project::new();
        assert_asks(&project.run(&one_call(&shop(), "tip", json!({})), &[]), "How much?");
        assert_asks(&answer(&project, json!({"cents": 5})), "again from the start");
        assert_eq!(project.drive(&[decision, "r", "--resume"])["status"], status);
        assert_eq!(project.lines("ledger"), ledger);
    }
}

#[test]
fn a_repeatable_call_begins_anew_by_itself_and_a_denied_question_is_declined() {
    let project = Project::new();
    let steps = "steps: [{id: a, effect: idempotent, call: s.tip}]\noutputs: {said: '{{ a.text }}'}";
    assert_asks(&project.run(&flow(&shop(), steps), &[]), "How much?");
    assert!(project.ok(&["status", "r"]).contains("deny r a"));
    assert_eq!(project.drive(&["deny", "r", "--resume"])["outputs"]["said"], "decline");
}

#[test]
fn several_requests_are_asked_one_by_one_and_answered_together() {
    let project = Project::new();
    let ask = |params| json!({"method": "elicitation/create", "params": params});
    let size = json!({"type": "string", "enum": ["s", "m"], "enumNames": ["Small", "Medium"], "default": "m"});
    let requests = json!({
        "form": ask(json!({"message": "Which?", "requestedSchema": {"type": "object", "properties": {"size": size}}})),
        "sure": ask(json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}})),
        "pay": ask(json!({"mode": "url", "message": "Pay.", "url": "https://shop.example/pay"})),
    });
    assert_asks(&project.run(&asking(requests), &[]), "Which?");
    assert_asks(&answer(&project, json!({})), "Sure?");
    assert_asks(&project.drive(&["deny", "r", "--resume"]), "https://shop.example/pay");
    assert_eq!(project.drive(&["approve", "r", "--resume"])["status"], "completed");
    let responses = json!({
        "form": {"action": "accept", "content": {"size": "m"}}, "sure": {"action": "decline"}, "pay": {"action": "accept"},
    });
    assert_eq!((&last_call(&project)["inputResponses"], project.lines("calls").len()), (&responses, 2));
}

#[test]
fn an_answer_is_never_reused_as_the_value_of_its_call() {
    let project = Project::new();
    let requests = json!({"sure": {"method": "elicitation/create", "params": {"message": "Sure?"}}});
    assert_asks(&project.run(&asking(requests), &[]), "Sure?");
    project.ok(&["approve", "r"]);
    project.sprag(&["cancel", "r"]);
    assert_eq!(pending(&project.drive(&["rerun", "r"])), ["replay a"]);
}

#[test]
fn a_server_that_only_wants_to_be_asked_again_needs_no_person() {
    let later = |state| json!({"resultType": "input_required", "requestState": state});
    let results = json!([later("1"), later("2"), {"content": [{"type": "text", "text": "done"}]}]);
    assert_eq!(value(&odd(&["modern"]), "reply", json!({"results": results}))["text"], "done");
}

#[test]
fn a_request_for_sampling_fails_the_call() {
    let error =
        Project::new().error(&asking(json!({"think": {"method": "sampling/createMessage", "params": {}}})), &[]);
    assert_says(&error, "mcp_failed", "sampling/createMessage");
}

#[test]
fn a_legacy_server_gets_a_pong_and_an_error_for_its_question() {
    let project = Project::new();
    project.outputs(&one_call(&odd(&[]), "ask", json!({})), &[]);
    assert!(project.lines("ping.response")[0].contains(r#""result": {}"#));
    assert!(project.lines("form.response")[0].contains("-32601"));
}
