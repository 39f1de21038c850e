//! What a model hears of the writes inside a call that did not simply succeed.

use serde_json::json;

use super::{assert_hold, call, flow, pay, results};
use crate::mock_model::{MockModel, Reply};
use crate::project::pending;

const CHARGE: &str = "{id: charge, shell: 'echo charged >> ledger'}";
const SHIP: &str = "{id: ship, shell: 'touch hanging; exec sleep 600'}";
const TELLS: &str = "policy: {allow: ['*']}, on_uncertain: tell_model";

#[track_caller]
fn assert_says(told: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| told.contains(part)), "{told}");
}

#[test]
fn a_write_that_a_tools_timeout_cut_is_told_as_unknown_whatever_the_tool_makes_of_it() {
    for more in ["", "on_error: {result: fine},", "retry: {attempts: 2, delay: 1ms},"] {
        let model = MockModel::playing([call("order"), Reply::text("done")]);
        let project = model.project("");
        let tools = format!("  order: {{timeout: 2s, {more} do: {{steps: [{CHARGE}, {SHIP}]}}}}");
        project.outputs(&flow(&format!("tools: [order], {TELLS}"), &tools), &[]);
        let parts = ["(outcome_unknown)", "`ship`: may or may not have taken effect", "`charge`: done", "Find out"];
        assert_says(&results(&model)[0], &parts);
        assert_eq!(project.lines("ledger"), ["charged"]);
    }
}

#[test]
fn an_idempotent_write_that_timed_out_is_unknown_too_since_a_new_call_has_a_new_key() {
    let model = MockModel::playing([call("put"), Reply::text("done")]);
    let tools = "  put: {effect: idempotent, timeout: 1s, shell: exec sleep 600}";
    model.project("").outputs(&flow("tools: [put], policy: {allow: [put]}", tools), &[]);
    assert_says(&results(&model)[0], &["(outcome_unknown)", "did not end within"]);
}

#[test]
fn the_doubt_of_a_sub_agent_that_timed_out_goes_to_its_caller_or_parks_the_run() {
    let tools = "  helper: {timeout: 2s, agent: {model: main, prompt: Help, tools: [hang], on_uncertain: tell_model}}";
    let replies = || MockModel::playing([call("helper"), call("hang"), Reply::text("done")]);
    let model = replies();
    model.project("").outputs(&flow(&format!("tools: [helper], {TELLS}"), tools), &[]);
    assert_says(&results(&model)[0], &["(outcome_unknown)", "`hang` {}: may or may not have taken effect"]);

    let report = replies().project("").run(&flow("tools: [helper], policy: {allow: ['*']}", tools), &[]);
    assert_eq!(pending(&report), ["uncertain main/turn[0]/call[0]/turn[0]/call[0]"]);
}

#[test]
fn a_failed_tool_or_sub_agent_lists_the_writes_that_it_had_made_also_after_a_restart() {
    let tools = format!(
        "  order: {{do: {{steps: [{CHARGE}, {{id: ship, shell: exit 1}}]}}}}
  helper: {{agent: {{model: main, prompt: Help, tools: [pay, clock, write_file], max_turns: 1}}}}"
    );
    let inner = Reply::calls(&[pay(7), ("clock", json!({})), ("write_file", json!({"path": "a", "content": "b"}))]);
    let model = MockModel::playing([call("order"), call("helper"), inner, Reply::text("done")]);
    let project = model.project("");
    let report = project.run(&flow("tools: [order, helper], policy: {allow: [order, pay]}", &tools), &[]);
    assert_eq!(pending(&report).len(), 1);
    assert_eq!(project.drive(&["approve", "r", "--resume"])["status"], "completed");
    let told = results(&model);
    assert_says(&told[0], &["(command_failed)", "`charge`: done", "`ship`: failed"]);
    assert_says(&told[1], &["(turn_limit)", r#"`pay` {"amount":7}: done"#, r#"`write_file` {"path":"a""#]);
    assert!(!told[1].contains("clock"), "{}", told[1]);
}

#[test]
fn the_next_run_of_a_thread_hears_of_the_writes_of_a_call_that_was_open() {
    let model = MockModel::playing([call("order"), Reply::text("done")]);
    let project = model.project("");
    let tools = format!("  order: {{do: {{steps: [{CHARGE}, {SHIP}]}}}}");
    project.crash(&flow("tools: [order], policy: {allow: ['*']}, thread: t", &tools), "hanging", &[]);
    project.ok(&["cancel", "r"]);
    assert_eq!(project.drive(&["run", "flow.yaml"])["status"], "completed");
    assert_says(&results(&model)[0], &["`charge`: done", "`ship`: may or may not have taken effect"]);
}

#[test]
fn a_write_that_is_resolved_without_a_value_is_told_as_done() {
    let model = MockModel::playing([call("hang"), Reply::text("done")]);
    let project = model.project("");
    project.crash(&flow("tools: [hang], policy: {allow: ['*']}", ""), "hanging", &[]);
    project.resume();
    project.ok(&["resolve", "r", "main/turn[0]/call[0]", "completed"]);
    assert_eq!(project.resume()["status"], "completed");
    assert_hold(&results(&model), &["checked that it took effect"]);
}
