//! Approvals, hooks, sub-agents and budgets.

use serde_json::json;

use super::{assert_hold, call, flow, pay, results};
use crate::mock_model::{MockModel, Reply};
use crate::project::pending;

fn helper(arguments: &str) -> String {
    format!("  helper: {{agent: {{model: main, prompt: Help, {arguments}}}}}\n")
}

#[test]
fn approvals_are_raised_together_and_the_writes_still_run_in_order() {
    let model = MockModel::playing([Reply::calls(&[pay(1), pay(2), pay(3)]), Reply::text("done")]);
    let project = model.project("");
    assert_eq!(pending(&project.run(&flow("tools: [pay]", ""), &[])).len(), 3);
    project.drive(&["approve", "r", "main/turn[0]/call[2]", "--resume"]);
    project.drive(&["deny", "r", "main/turn[0]/call[1]", "--reason", "too much", "--resume"]);
    assert!(!project.exists("ledger"));
    assert_eq!(project.drive(&["approve", "r", "--resume"])["status"], "completed");
    assert_eq!((project.lines("ledger"), model.requests().len()), (vec!["1".into(), "3".into()], 2));
    assert_hold(&results(&model), &["paid 1", "too much", "paid 3"]);
}

#[test]
fn rules_of_the_workflow_the_agent_and_the_sub_agent_only_narrow_each_other() {
    let (allow, ask, deny, other) = ("{allow: [pay]}", "{ask: [pay]}", "{deny: [pay]}", "{allow: [clock]}");
    for (workflow, agent, sub_agent, wanted) in [
        (None, "{}", "{}", "asks"),
        (None, allow, "{}", "runs"),
        (None, "{}", allow, "asks"),
        (None, allow, allow, "runs"),
        (None, allow, other, "asks"),
        (None, allow, ask, "asks"),
        (None, allow, deny, "hidden"),
        (None, deny, allow, "hidden"),
        (None, "{allow: [pay], deny: ['pay(7)']}", allow, "denied"),
        (Some(allow), "{}", "{}", "runs"),
        (Some(other), allow, "{}", "runs"),
        (Some(other), "{}", allow, "asks"),
        (Some(ask), allow, allow, "asks"),
        (Some(deny), allow, allow, "hidden"),
    ] {
        let model =
            MockModel::playing([call("helper"), Reply::calls(&[pay(7)]), Reply::text("helped"), Reply::text("done")]);
        let project = model.project("");
        let text =
            flow(&format!("tools: [helper], policy: {agent}"), &helper(&format!("tools: [pay], policy: {sub_agent}")));
        let report = project.run(&(text + &workflow.map_or(String::new(), |rules| format!("policy: {rules}"))), &[]);
        let seen = match () {
            () if pending(&report) == ["approval main/turn[0]/call[0]/turn[0]/call[0]"] => "asks",
            () if project.exists("ledger") => "runs",
            () if model.requests()[1].tools().is_empty() => "hidden",
            () if model.requests()[2].said_by("tool")[0].contains("denies") => "denied",
            () => "something else",
        };
        assert_eq!(seen, wanted, "{workflow:?} {agent} {sub_agent}: {report}");
    }
}

#[test]
fn an_allowed_tool_does_not_allow_what_an_agent_inside_it_chooses() {
    let tools = "  wrapped: {do: {steps: [{id: inner, agent: {model: main, prompt: Help, tools: [pay], policy: {allow: [pay]}}}]}}";
    let model = MockModel::playing([call("wrapped"), Reply::calls(&[pay(1)])]);
    let report = model.project("").run(&flow("tools: [wrapped], policy: {allow: [wrapped]}", tools), &[]);
    assert_eq!(pending(&report), ["approval main/turn[0]/call[0]/inner/turn[0]/call[0]"]);
}

#[test]
fn an_approval_that_nobody_gives_in_time_is_a_refusal() {
    let model = MockModel::playing([Reply::calls(&[pay(1)]), Reply::text("done")]);
    model.project("").outputs(&flow("tools: [pay], policy: {timeout: 20ms}", ""), &[]);
    assert_hold(&results(&model), &["nobody approved it in time"]);
}

#[test]
fn hooks_see_each_call_and_may_change_or_deny_it() {
    let tools = r#"
  cap:
    switch:
      - {when: 'args.tool != "pay"', result: {}}
      - {when: args.args.amount > 100, result: {deny: over the cap}}
      - {result: {args: {amount: '{{ args.args.amount - 1 }}'}}}"#;
    let model = MockModel::playing([Reply::calls(&[pay(500), pay(10)]), Reply::text("done")]);
    model.project("").outputs(&(flow("tools: [pay], policy: {allow: [pay]}", tools) + "hooks: {before: [cap]}"), &[]);
    assert_hold(&results(&model), &["over the cap", "paid 9"]);
}

#[test]
fn a_sub_agent_that_calls_itself_stops_at_the_depth_limit() {
    let model =
        MockModel::answering(|request| match request.tools().is_empty() || !request.said_by("tool").is_empty() {
            true => Reply::text("done"),
            false => call("helper"),
        });
    model.project("").outputs(&flow("tools: [helper]", &helper("tools: [helper]")), &[]);
    let offered: Vec<usize> = model.requests().iter().map(|request| request.tools().len()).collect();
    assert_eq!(offered, [1, 1, 1, 1, 0, 1, 1, 1, 1]);
}

#[test]
fn a_sub_agents_tokens_and_writes_count_against_its_parents_limits() {
    let limited = |limits: &str| {
        let workflow = flow("tools: [helper], policy: {allow: [pay]}", &helper("tools: [pay]"));
        workflow.replace("{id: main, ", &format!("{{id: main, limits: {limits}, "))
    };
    let replies =
        || MockModel::playing([call("helper"), Reply::calls(&[pay(1), pay(2)]), Reply::text("a"), Reply::text("b")]);
    let model = replies();
    assert_eq!(model.project("").error(&limited("{tokens: 30}"), &[])["code"], "budget_exhausted");
    assert_eq!(model.requests().len(), 2);

    let model = replies();
    let project = model.project("");
    assert_eq!(project.error(&limited("{writes: 1}"), &[])["code"], "budget_exhausted");
    assert_hold(&model.requests()[2].said_by("tool"), &["paid 1", "not started"]);
    assert_eq!((project.lines("ledger").len(), project.events("intent_dropped").len()), (1, 1));

    let model = replies();
    let project = model.project("");
    assert_eq!(project.run(&limited("{}"), &["--limit", "tokens=30"])["status"], "blocked");
    assert_eq!(project.drive(&["resume", "r", "--limit", "tokens=100"])["outputs"]["main"]["text"], "b");
}

#[test]
fn a_cancel_reaches_every_depth_and_a_cancelled_call_is_only_a_result() {
    let tools =
        helper("tools: [wait]") + "  wait: {effect: read, shell: 'echo $$ > pid; touch waiting; exec sleep 600'}";
    let replies =
        || MockModel::playing([Reply::calls(&[("helper", json!({})), pay(1)]), call("wait"), Reply::text("done")]);
    let workflow = flow("tools: [helper, pay], policy: {allow: [pay]}", &tools);
    let model = replies();
    let project = model.project("");
    let running = project.begin(&workflow, "waiting", &[]);
    project.ok(&["cancel", "r"]);
    assert_eq!(running.wait().report()["status"], "cancelled");
    assert!(
        !crate::project::alive(&project.lines("pid")[0]) && !project.exists("ledger") && model.requests().len() == 2
    );

    let model = replies();
    let project = model.project("");
    let running = project.begin(&workflow, "waiting", &[]);
    project.ok(&["cancel", "r", "--step", "main/turn[0]/call[0]"]);
    assert_eq!(running.wait().report()["status"], "completed");
    assert_hold(&results(&model), &["cancelled", "paid 1"]);
}

#[test]
fn a_users_tool_that_runs_a_line_is_judged_by_each_command() {
    for (name, argument) in [("bash", "line"), ("sh", "command")] {
        let calls = ["echo a", "echo a; touch made", "echo a && rm x"].map(|line| (name, json!({argument: line})));
        let model = MockModel::playing([Reply::calls(&calls)]);
        let project = model.project("");
        let tools = format!("  {name}: {{args: {{{argument}: string}}, run: [sh, -c, '{{{{ args.{argument} }}}}']}}");
        let agent = format!("tools: [{name}], policy: {{allow: ['{name}(echo *)'], deny: ['{name}(rm *)']}}");
        assert_eq!(pending(&project.run(&flow(&agent, &tools), &[])), ["approval main/turn[0]/call[1]"]);
        assert_eq!(project.steps_with("step_failed"), ["main/turn[0]/call[2]"]);
    }
}

#[test]
fn a_rule_for_a_path_holds_wherever_its_links_lead() {
    let read = |path| ("read_file", json!({"path": path}));
    let write = |path| ("write_file", json!({"path": path, "content": "x"}));
    let model = MockModel::playing([
        Reply::calls(&[read("src/link/../key"), read("alias"), write("src/new")]),
        Reply::calls(&[write("src/link/../new"), write("src/link/new")]),
    ]);
    let project = model.project("");
    for file in ["private/key", "private/inner/a", "src/a"] {
        project.write(file, "private words");
    }
    for (target, link) in [("../private/inner", "src/link"), ("private/key", "alias")] {
        std::os::unix::fs::symlink(target, project.path(link)).unwrap();
    }
    let agent =
        "tools: [read_file, write_file], policy: {allow: ['write_file(src/*)'], deny: ['read_file(private/*)']}";
    let report = project.run(&flow(agent, ""), &[]);
    assert_eq!(pending(&report), ["approval main/turn[1]/call[0]", "approval main/turn[1]/call[1]"]);
    assert_hold(&results(&model), &["denies", "denies", "Wrote"]);
}
