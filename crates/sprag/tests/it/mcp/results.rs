//! What a call's value is, and what becomes of replies that cannot be one.

use serde_json::json;

use super::{assert_says, assert_uncertain, flow, odd, one_call, value};
use crate::project::Project;

#[test]
fn every_part_of_a_result_is_kept() {
    let mut content = json!([
        {"type": "text", "text": "one", "annotations": {"priority": 1}},
        {"type": "audio", "data": "AAE", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "a:b", "text": "two"}},
        {"type": "hologram", "depth": 3},
    ]);
    let got = value(&odd(&[]), "reply", json!({"content": content, "structuredContent": [2.0]}));
    content[1]["data"] = json!({"$bytes": "AAE=", "mime": "audio/wav"});
    let text = "one\ntwo\n{\"type\":\"hologram\",\"depth\":3}";
    assert_eq!(got, json!({"text": text, "output": [2.0], "content": content}));
}

#[test]
fn a_structured_result_does_not_read_as_empty() {
    for content in [json!(null), json!([]), json!([{"type": "text", "text": ""}])] {
        let got = value(&odd(&[]), "reply", json!({"content": content, "structuredContent": {"n": 1}}));
        assert_eq!(got["text"], r#"{"n":1}"#);
    }
}

#[test]
fn a_tool_that_fails_and_a_server_that_refuses_have_different_codes() {
    let failing = json!({"isError": true, "content": [], "structuredContent": {"stock": 0}});
    let error = Project::new().error(&one_call(&odd(&[]), "reply", failing), &[]);
    assert_says(&error, "tool_failed", r#"`s.reply` failed: {"stock":0}"#);
    assert_eq!(error["value"]["output"]["stock"], 0);
    assert_says(&Project::new().error(&one_call(&odd(&[]), "missing", json!({})), &[]), "mcp_failed", "no such tool");
}

#[test]
fn a_write_whose_result_cannot_be_used_is_not_tried_again() {
    for result in [
        json!({}),
        json!({"content": "text"}),
        json!({"content": [{"type": "image", "data": "?"}]}),
        json!({"content": [], "isError": "true"}),
        json!({"content": [], "resultType": "task"}),
    ] {
        let project = Project::new();
        let steps = format!("steps: [{{id: a, retry: 3, call: {{tool: s.reply, args: {result}}}}}]");
        assert_says(&project.error(&flow(&odd(&[]), &steps), &[]), "response_unusable", "cannot be used");
        assert_eq!(project.lines("calls").len(), 1);
    }
}

#[test]
fn a_reply_that_cannot_be_read_ends_the_call_as_uncertain() {
    for line in [
        r#"{"jsonrpc": "2.0", "id": ID, "result": {"structuredContent": NaN}}"#,
        r#"working...{"result":{"content":[]},"jsonrpc":"2.0","id":ID}"#,
    ] {
        let report = Project::new().run(&one_call(&odd(&[]), "raw", json!({"line": line})), &[]);
        assert_uncertain(&report, "a reply that cannot be read");
    }
    assert_uncertain(&Project::new().run(&one_call(&odd(&[]), "huge", json!({})), &[]), "more than 32 MiB");
}

#[test]
fn a_log_of_a_reply_is_not_taken_for_the_reply() {
    let reply = |output| format!(r#"{{"jsonrpc": "2.0", "id": ID, "result": {{"structuredContent": {output}}}}}"#);
    let line = format!("upstream said {}\n{}\r", reply(1), reply(2));
    assert_eq!(value(&odd(&[]), "raw", json!({"line": line}))["output"], 2);
}

#[test]
fn large_requests_and_replies_pass_each_other() {
    let project = Project::new();
    project.write("big", &"é".repeat(300_000));
    let steps = r#"
        steps:
          - {id: big, read_file: big}
          - id: all
            for_each:
              in: [0, 1, 2, 3]
              steps: [{id: a, effect: read, call: {tool: s.reply, args: {structuredContent: ["{{ item }}", "{{ big }}"]}}}]
              result: "{{ a.output == [item, big] }}"
        outputs: {all: "{{ all }}"}"#;
    assert_eq!(project.outputs(&flow(&odd(&[]), steps), &[])["all"], json!([true, true, true, true]));
}
