//! `policy`, approvals, `tools` and hooks.

use serde_json::{Value, json};

use crate::project::{Project, pending, until, user};

const REFUND: &str = r#"
tools:
  refund:
    description: Pay money back.
    args: {amount: integer}
    shell: {script: 'echo "refund $N" >> log', env: {N: "{{ args.amount }}"}}
"#;

/// `refund`, the tool `check` with these keys as a before-hook, and one call.
fn hooked(check: &str, rest: &str) -> String {
    let steps = "steps: [{id: a, call: {tool: refund, args: {amount: 900}}}]";
    format!("{REFUND}  check: {{{check}}}\nhooks: {{before: [check]}}\n{steps}\n{rest}")
}

/// What a policy makes of one step: `completed`, `waiting` or `denied`.
#[track_caller]
fn ruling(project: &Project, policy: &str, step: &str) -> Value {
    project.write("flow.yaml", &format!("{REFUND}policy: {{{policy}}}\nsteps: [{{id: a, {step}}}]"));
    let report = project.drive(&["run", "flow.yaml"]);
    if report["status"] == "failed" { report["error"]["code"].clone() } else { report["status"].clone() }
}

#[test]
fn deny_beats_ask_beats_allow_and_with_no_rule_only_writes_ask() {
    let (write, read, call) =
        ("shell: 'true'", "effect: read, shell: 'true'", "call: {tool: refund, args: {amount: 5}}");
    let project = Project::new();
    for (policy, step, wanted) in [
        ("allow: [shell], ask: [shell], deny: [shell]", write, "denied"),
        ("allow: [shell], ask: [shell]", write, "waiting"),
        ("allow: [shell]", write, "completed"),
        ("allow: [http]", write, "waiting"),
        ("", write, "waiting"),
        ("", "write_file: {path: x, content: y}", "waiting"),
        ("", read, "completed"),
        ("ask: [shell]", read, "waiting"),
        ("deny: ['*']", read, "denied"),
        ("allow: [shell]", call, "waiting"),
        ("allow: ['ref*']", call, "completed"),
        ("allow: [refund], deny: ['refund(5)']", call, "denied"),
        ("allow: ['shell(echo *)']", "shell: echo a && echo b", "completed"),
        ("allow: ['shell(echo *)']", "shell: echo a; touch x", "waiting"),
        ("allow: ['shell(echo *)']", "shell: echo $(touch x)", "waiting"),
        ("allow: ['shell(echo *)']", "shell: echo a > x", "waiting"),
        ("allow: [shell], deny: ['shell(touch *)']", "shell: echo a | touch  x", "denied"),
        ("allow: [shell], deny: ['shell(touch *)']", "shell: if true; then touch x; fi", "denied"),
        ("allow: [shell], deny: ['shell(touch *)']", "shell: LANG=C touch x", "denied"),
        ("allow: [shell], deny: ['shell(touch *)']", "shell: for f in x; do ! touch $f; done", "denied"),
        ("allow: [shell], deny: ['shell(touch *)']", "shell: echo x | xargs -n 1 /bin/touch -a", "denied"),
        ("allow: [shell], deny: ['shell(touch *)']", "shell: echo then touch x", "completed"),
        ("allow: ['shell(echo *)']", "shell: PATH=. echo a", "waiting"),
    ] {
        assert_eq!(ruling(&project, policy, step), wanted, "{policy} with {step}");
    }
    assert_eq!((project.lines("log"), project.exists("x")), (vec!["refund 5".into()], false));
}

#[test]
fn a_rule_for_a_path_holds_however_the_path_is_spelled() {
    let project = Project::new();
    let root = project.root().canonicalize().unwrap();
    let (name, root) = (root.file_name().unwrap().to_str().unwrap(), root.to_str().unwrap());
    let write = |path: &str| format!("write_file: {{path: '{path}', content: y}}");
    for rule in ["kept/*".to_owned(), format!("{root}/kept/*")] {
        for path in ["kept/x", "./out/../kept//x", &format!("{root}/kept/x"), &format!("../{name}/kept/x")] {
            let policy = format!("allow: [write_file], deny: ['write_file({rule})']");
            assert_eq!(ruling(&project, &policy, &write(path)), "denied", "{rule} with {path}");
        }
    }
    assert_eq!(ruling(&project, "allow: ['write_file(out/*)']", &write("out/../kept/x")), "waiting");
    assert_eq!(ruling(&project, "allow: ['write_file(out/*)']", &write(&format!("{root}/out/x"))), "completed");
    assert!(!project.exists("kept"));
}

#[test]
fn a_rule_or_hook_that_could_never_apply_fails_the_check() {
    let project = Project::new();
    for (section, says) in [
        ("policy: {deny: [shel]}", "shell"),
        ("policy: {deny: [sleep]}", "sleep"),
        ("policy: {deny: ['shell(rm']}", ")"),
        ("hooks: {before: [refunds]}", "refund"),
        ("hooks: {after: [refund]}", "read"),
    ] {
        let said = project.check_fails(&format!("{REFUND}{section}\nsteps: [{{id: a, sleep: 1ms}}]"));
        assert!(said.contains(says), "{said}");
    }
}

#[test]
fn a_sub_workflow_can_narrow_the_policy_and_not_widen_it() {
    let project = Project::new();
    for (outer, inner, wanted) in
        [("deny", "allow", "denied"), ("ask", "allow", "waiting"), ("allow", "deny", "denied")]
    {
        project.write("inner.yaml", &format!("policy: {{{inner}: [shell]}}\nsteps: [{{id: b, shell: touch x}}]"));
        assert_eq!(ruling(&project, &format!("{outer}: [shell]"), "workflow: {file: inner.yaml}"), wanted);
    }
    assert!(!project.exists("x"));
}

#[test]
fn each_approval_frees_one_call_and_the_journal_says_who_decided() {
    let project = Project::new();
    let steps = r#"
policy: {ask: [refund]}
steps:
  - id: each
    for_each:
      in: [5, 5]
      concurrency: 2
      steps: [{id: pay, call: {tool: refund, args: {amount: "{{ item }}"}}, retry: 3}]"#;
    let report = project.run(&format!("{REFUND}{steps}"), &[]);
    assert_eq!(pending(&report), ["approval each[0]/pay", "approval each[1]/pay"]);
    let entry = &report["pending"][0];
    assert_eq!((&entry["tool"], &entry["args"]), (&json!("refund"), &json!({"amount": 5})));
    assert_eq!(project.refusal(&["approve", "r"]), "invalid_request");
    assert_eq!(pending(&project.drive(&["approve", "r", "each[1]/pay", "--resume"])), ["approval each[0]/pay"]);
    assert_eq!(project.refusal(&["deny", "r", "each[1]/pay"]), "not_pending");
    let error = &project.drive(&["deny", "r", "--reason", "paid twice", "--resume"])["error"];
    assert_eq!((&error["code"], &error["step"]), (&json!("denied"), &json!("each[0]/pay")));
    assert!(error["message"].as_str().unwrap().ends_with(&format!("by {}: paid twice", user())), "{error}");
    assert_eq!(project.lines("log"), ["refund 5"]);
    let decided: Vec<_> = project.events("wait_decided").iter().map(|it| json!([it["decision"], it["by"]])).collect();
    assert_eq!(decided, [json!(["approved", user()]), json!(["denied", user()])]);
}

#[test]
fn of_processes_that_race_to_decide_one_approval_one_wins() {
    let project = Project::new();
    project.run("policy: {}\nsteps: [{id: a, shell: echo paid >> log}]", &[]);
    let racers = ["approve", "deny", "approve", "approve"].map(|verb| project.spawn(&[verb, "r", "a", "--resume"]));
    let mut codes = racers.map(|racer| racer.wait().code.unwrap());
    codes.sort();
    assert_eq!(codes[1..], [2, 2, 2], "{codes:?}");
    assert_eq!(project.lines("log").len(), usize::from(codes[0] == 0));
    assert_eq!(project.events("wait_decided").len(), 1);
}

#[test]
fn an_approval_past_its_time_is_denied_and_on_error_may_take_that() {
    let project = Project::new();
    let flow = "
        policy: {timeout: 50ms}
        steps: [{id: a, shell: touch x, on_error: {on: [denied], result: '{{ error.code }}'}}]
        outputs: {a: '{{ a }}'}";
    assert_eq!(project.outputs(flow, &[]), json!({"a": "denied"}));
    assert_eq!((project.events("wait_decided")[0]["by"].clone(), project.exists("x")), (json!("timeout"), false));
}

#[test]
fn a_tool_checks_its_arguments_before_anyone_is_asked() {
    let project = Project::new();
    let call = |args: &str| format!("{REFUND}policy: {{}}\nsteps: [{{id: a, call: {{tool: refund, args: {args}}}}}]");
    for args in ["{}", "{amount: 1, amuont: 2}", "{amount: ten}"] {
        assert!(project.check_fails(&call(args)).contains("amount"));
    }
    assert_eq!(project.error(&call(r#"{amount: "{{ '2.5' | fromjson }}"}"#), &[])["code"], "invalid_arguments");
    assert!(project.events("wait_opened").is_empty());
}

#[test]
fn the_arguments_of_a_before_hook_are_the_ones_approved_and_used() {
    let project = Project::new();
    let flow = hooked("set: {args: {amount: '{{ [args.args.amount, 100] | min }}'}}", "policy: {ask: [refund]}");
    assert_eq!(project.run(&flow, &[])["pending"][0]["args"], json!({"amount": 100}));
    assert_eq!(project.drive(&["approve", "r", "--resume"])["status"], "completed");
    assert_eq!(project.lines("log"), ["refund 100"]);
}

#[test]
fn a_before_hook_denies_by_its_word_or_its_failure_and_cannot_get_round_a_check() {
    for (check, code, says) in [
        ("set: {deny: too much}", "denied", "too much"),
        ("set: {deny: true, args: {amount: 1}}", "denied", "check"),
        ("set: {deny: 0}", "denied", "check"),
        ("effect: read, shell: exit 1", "denied", "it failed"),
        ("effect: read, shell: sleep 60, timeout: 20ms", "denied", "it failed"),
        (r#"effect: read, run: {command: [echo, {deny: closed}], parse: json}"#, "denied", "closed"),
        (r#"effect: read, run: [echo, {deny: closed}]"#, "denied", "closed"),
        (r#"effect: read, run: {command: [echo, {deny: closed}], parse: jsonl}"#, "denied", "closed"),
        ("set: {args: {amount: many}}", "invalid_arguments", "amount"),
        ("set: {args: {amount: 13}}", "denied", "refund(13)"),
    ] {
        let project = Project::new();
        let error = project.error(&hooked(check, "policy: {allow: [refund], deny: ['refund(13)']}"), &[]);
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(says), "{check}: {error}");
        assert!(!project.exists("log"));
    }
}

#[test]
fn a_hook_and_an_approval_hold_only_for_the_arguments_that_they_saw() {
    let flow = r#"
        tools:
          check: {set: {deny: "{{ args.args.command[3] | default('') == '3' }}"}}
        hooks: {before: [check]}
        policy: {}
        steps:
          - id: block
            retry: {attempts: 3, delay: 1ms}
            do:
              steps:
                - id: a
                  effect: read
                  shell: echo $SPRAG_ATTEMPT; exit 1
                  on_error:
                    steps: [{id: note, run: [sh, -c, 'echo $0 >> log; exit 1', "{{ error.value.stdout | trim }}"]}]"#;
    let project = Project::new();
    assert_eq!(project.run(flow, &[])["pending"][0]["args"]["command"][3], "1");
    assert_eq!(project.drive(&["approve", "r", "--resume"])["pending"][0]["args"]["command"][3], "2");
    assert_eq!(project.drive(&["approve", "r", "--resume"])["error"]["code"], "denied");
    assert_eq!(project.lines("log"), ["1", "2"]);
    assert!(project.ok(&["show", "r"]).contains("before.0.2"));
}

#[test]
fn a_failed_after_hook_changes_nothing_and_a_kill_during_it_repeats_no_write() {
    let project = Project::with_hold();
    let flow = r#"
        tools:
          audit: {effect: read, shell: {script: 'cat > seen; sh hold audit; exit 1', stdin: "{{ args }}"}}
        hooks: {after: [audit]}
        steps: [{id: pay, shell: echo paid | tee -a log}]
        outputs: {pay: "{{ pay.output }}"}"#;
    project.crash(flow, "audit.held", &[]);
    project.release("audit");
    assert_eq!(project.resume()["outputs"], json!({"pay": "paid"}));
    assert_eq!(project.lines("log"), ["paid"]);
    assert_eq!(project.steps_with("step_failed"), ["pay/after.0"]);
    let seen: Value = serde_json::from_str(&project.lines("seen")[0]).unwrap();
    assert_eq!((&seen["tool"], &seen["result"]["output"]), (&json!("shell"), &json!("paid")));
}

#[test]
fn a_cancel_during_a_hook_or_after_an_approval_starts_nothing() {
    for cancel in [&["cancel", "r"][..], &["cancel", "r", "--step", "a"]] {
        let project = Project::with_hold();
        let check = "effect: read, shell: \"trap 'exit 0' TERM; sh hold check & wait\"";
        let running = project.begin(&hooked(check, ""), "check.held", &[]);
        project.ok(cancel);
        assert_eq!(running.wait().report()["usage"]["writes"], 0);
        assert!(!project.exists("log") && !project.is_held("check"));

        let project = Project::new();
        project.run(&hooked("set: {}", "policy: {}"), &[]);
        project.ok(&["approve", "r"]);
        project.ok(cancel);
        assert_eq!((project.resume()["usage"]["writes"].clone(), project.exists("log")), (json!(0), false));
    }
}

#[test]
fn a_cancel_while_a_write_waits_for_a_slot_or_a_doubt_starts_nothing() {
    for first in ["effect: read, shell: sh hold a", "shell: 'touch a.held; kill -9 $$'"] {
        let project = Project::with_hold();
        let flow = format!("steps: [{{id: a, {first}}}, {{id: b, after: [], shell: touch ran}}]");
        let running = project.begin(&flow, "a.held", &["--limit", "concurrency=1"]);
        until(|| (first.contains("read") || project.status()["status"] == "uncertain").then_some(()));
        project.ok(&["cancel", "r"]);
        running.wait().report();
        assert_eq!(project.resume()["status"], "cancelled");
        assert_eq!(project.steps_with("step_started"), ["a"]);
    }
}
