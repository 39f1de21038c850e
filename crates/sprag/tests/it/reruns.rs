//! `rerun`, with its replay review, and `cache`.

use serde_json::{Value, json};

use crate::mock_model::{MockModel, Reply};
use crate::project::{Project, pending};

const ORDER: &str = r#"
    inputs: {amount: {type: integer, default: 10}}
    steps:
      - {id: price, effect: read, shell: {script: 'echo price >> log; echo $N', env: {N: "{{ inputs.amount }}"}}}
      - {id: charge, shell: {script: 'echo charge $N >> log; echo $SPRAG_IDEMPOTENCY_KEY >> keys', env: {N: "{{ price.output }}"}}}
      - {id: ship, effect: idempotent, shell: 'echo ship >> log; echo $SPRAG_IDEMPOTENCY_KEY >> ships; [ -e fixed ]'}
"#;

const MAILS: &str = r#"
    steps:
      - {id: names, read_file: names}
      - id: each
        for_each:
          in: "{{ names | split }}"
          steps: [{id: mail, shell: {script: echo $TO >> log, env: {TO: "{{ item }}"}}}]
"#;

/// A project whose run `r` has charged and failed to ship, and whose log is empty again.
fn failed_order() -> Project {
    let project = Project::new();
    project.error(ORDER, &[]);
    project.write("fixed", "");
    project.write("log", "");
    project
}

#[track_caller]
fn rerun(project: &Project, of: &str, id: &str, args: &[&str]) -> Value {
    project.drive(&[&["rerun", of, "--id", id], args].concat())
}

#[test]
fn a_rerun_does_only_what_failed_with_the_same_key_and_leaves_the_first_run_alone() {
    let project = failed_order();
    let first = project.status();
    assert_eq!(rerun(&project, "r", "second", &[])["status"], "completed");
    assert_eq!(rerun(&project, "second", "third", &[])["usage"]["writes"], 0);
    assert_eq!((project.lines("log"), project.status()), (vec!["ship".into()], first));
    assert_eq!(project.lines("ships")[0], project.lines("ships")[1]);
}

#[test]
fn a_write_with_changed_arguments_waits_for_a_review_and_then_has_a_new_key() {
    for change in [["-i", "amount=20"], ["--set", r#"price={"output": "20"}"#], ["--from", "charge"]] {
        let project = failed_order();
        let report = rerun(&project, "r", "second", &change);
        assert_eq!((pending(&report), project.lines("keys").len()), (vec!["replay charge".into()], 1));
        assert_eq!(project.lines("log").len(), usize::from(change[0] == "-i"));
        assert_eq!(project.drive(&["approve", "second", "--resume"])["status"], "completed");
        let amount = if change[0] == "--from" { "charge 10" } else { "charge 20" };
        assert!(project.lines("log").ends_with(&[amount.into(), "ship".into()]));
        assert_ne!(project.lines("keys")[0], project.lines("keys")[1]);
    }
}

#[test]
fn a_denied_replay_fails_and_the_next_rerun_asks_again() {
    let project = failed_order();
    rerun(&project, "r", "second", &["-i", "amount=20"]);
    assert_eq!(project.drive(&["deny", "second", "--resume"])["error"]["code"], "denied");
    assert_eq!(pending(&rerun(&project, "second", "third", &[])), ["replay charge"]);
    assert_eq!(project.lines("log"), ["price"]);
}

#[test]
fn a_value_from_set_holds_in_later_reruns_until_from_lifts_it() {
    let project = Project::new();
    let flow = "steps: [{id: a, fail: no}, {id: pay, shell: echo paid >> log}, {id: z, set: 1}]";
    project.error(flow, &[]);
    rerun(&project, "r", "second", &["--set", "a=1", "--set", "pay=\"by hand\""]);
    let done = project.sprag(&["rerun", "second", "--id", "third", "--from", "z", "--json"]);
    assert!(done.report()["status"] == "completed" && done.stderr.contains("`pay` keeps"), "{done:?}");
    assert!(!project.exists("log"));
    assert_eq!(rerun(&project, "third", "fourth", &["--from", "pay"])["status"], "completed");
    assert_eq!(project.lines("log"), ["paid"]);
}

#[test]
fn from_and_set_reach_into_a_cached_block_and_a_given_value_is_not_cached() {
    let project = Project::new();
    let flow = "steps: [{id: a, cache: true, do: {steps: [{id: b, read_file: data}]}}]\noutputs: {a: '{{ a }}'}";
    project.write("data", "old");
    project.outputs(flow, &[]);
    project.write("data", "new");
    assert_eq!(rerun(&project, "r", "second", &["--set", "a/b=\"given\""])["outputs"]["a"], "given");
    assert_eq!(project.drive(&["run", "flow.yaml"])["outputs"]["a"], "old");
    assert_eq!(rerun(&project, "r", "third", &["--from", "a/b"])["outputs"]["a"], "new");
}

#[test]
fn a_value_that_rests_on_a_failure_is_not_cached() {
    let read = "id: b, read_file: data";
    for block in [
        format!("do: {{steps: [{{{read}, on_error: {{result: fallback}}}}]}}"),
        format!("for_each: {{in: [1], collect: outcomes, steps: [{{{read}}}]}}"),
    ] {
        let project = Project::new();
        project.outputs(&format!("steps: [{{id: a, cache: true, {block}}}]\noutputs: {{a: '{{{{ a }}}}'}}"), &[]);
        for text in ["mended", "changed"] {
            project.write("data", text);
            assert!(project.drive(&["run", "flow.yaml"])["outputs"].to_string().contains("mended"), "{block}");
        }
    }
}

#[test]
fn a_renamed_or_moved_write_is_not_repeated_unasked() {
    let charge = "shell: echo charge >> log";
    for (steps, address) in [
        (format!("{{id: renamed, {charge}}}"), "renamed"),
        (format!("{{id: block, do: {{steps: [{{id: charge, {charge}}}]}}}}"), "block/charge"),
        ("{id: charge, run: [sh, -c, echo charge >> log]}".into(), "charge"),
    ] {
        let project = Project::new();
        project.outputs(&format!("steps: [{{id: charge, {charge}}}]"), &[]);
        project.write("new.yaml", &format!("steps: [{steps}]"));
        assert_eq!(
            pending(&rerun(&project, "r", "second", &["--workflow", "new.yaml"])),
            [format!("replay {address}")]
        );
        assert_eq!(project.lines("log"), ["charge"]);
    }
}

#[test]
fn a_list_that_grew_at_its_end_needs_no_review_and_one_that_shifted_does() {
    for (names, waits, log) in [
        ("ann bob cy", &[][..], &["ann", "bob", "cy"][..]),
        ("cy ann bob", &["replay each[0]/mail"], &["ann", "bob"]),
        ("ann cy bob", &["replay each[1]/mail"], &["ann", "bob"]),
    ] {
        let project = Project::new();
        project.write("names", "ann bob");
        project.outputs(MAILS, &[]);
        project.write("names", names);
        assert_eq!(pending(&rerun(&project, "r", "second", &[])), waits);
        assert_eq!(project.lines("log"), log);
        if names == "ann cy bob" {
            let report = project.drive(&["approve", "second", "--resume"]);
            assert_eq!(pending(&report), ["replay each[2]/mail"], "bob would get a second mail");
        }
    }
}

#[test]
fn reruns_of_one_run_do_not_each_make_the_write_that_it_never_reached() {
    let project = Project::new();
    project.error("steps: [{id: a, effect: read, shell: '[ -e fixed ]'}, {id: pay, shell: echo paid >> log}]", &[]);
    project.write("fixed", "");
    let racers = ["one", "two", "three"].map(|id| (id, project.spawn(&["rerun", "r", "--id", id, "--json"])));
    racers
        .map(|(id, racer)| (id, racer.wait().report()))
        .iter()
        .for_each(|(id, _)| drop(project.drive(&["resume", id])));
    assert_eq!(pending(&rerun(&project, "r", "later", &[])), ["replay pay"]);
    assert_eq!(project.lines("log"), ["paid"]);
}

#[test]
fn what_is_known_of_a_cancelled_runs_write_decides_what_its_rerun_does() {
    for (outcome, status, writes) in
        [(None, "waiting", 1), (Some("completed"), "completed", 1), (Some("absent"), "completed", 2)]
    {
        let project = Project::with_hold();
        project.crash("steps: [{id: pay, shell: 'echo paid >> log; sh hold pay'}]", "pay.held", &[]);
        assert_eq!(project.refusal(&["rerun", "r"]), "invalid_request");
        project.ok(&["cancel", "r"]);
        project.release("pay");
        outcome.into_iter().for_each(|outcome| drop(project.ok(&["resolve", "r", "pay", outcome])));
        assert_eq!(rerun(&project, "r", "second", &[])["status"], status);
        assert_eq!(project.lines("log").len(), writes);
    }
}

#[test]
fn answers_times_and_state_carry_over_and_approvals_do_not() {
    let project = Project::new();
    let flow = r#"
        policy: {ask: [shell]}
        state: {seen: {initial: [], merge: append}}
        steps:
          - {id: name, ask: Who?, update: {seen: "{{ name }}"}}
          - {id: at, now: {}}
          - {id: pay, shell: {script: echo paid >> log, env: {AT: "{{ at }}"}}, update: {seen: paid}}
          - {id: put, effect: idempotent, shell: '[ -e fixed ]'}
        outputs: {seen: "{{ state.seen }}"}"#;
    project.run(flow, &[]);
    project.drive(&["answer", "r", "--value", "Ann", "--resume"]);
    project.drive(&["approve", "r", "--resume"]);
    assert_eq!(project.drive(&["approve", "r", "--resume"])["status"], "failed");
    project.write("fixed", "");
    assert_eq!(pending(&rerun(&project, "r", "second", &[])), ["approval put"]);
    assert_eq!(project.drive(&["approve", "second", "--resume"])["outputs"], json!({"seen": ["Ann", "paid"]}));
    assert_eq!(project.lines("log"), ["paid"]);
}

#[test]
fn a_rerun_that_is_killed_resumes_as_a_rerun() {
    let project = Project::with_hold();
    let flow = "steps: [{id: a, effect: read, shell: sh hold a}, {id: pay, shell: echo paid >> log}]";
    project.outputs(&flow.replace("sh hold a", "':'"), &[]);
    project.write("flow.yaml", flow);
    let running = project.spawn(&["rerun", "r", "--id", "second"]);
    project.await_file("a.held");
    running.kill();
    project.release("a");
    assert_eq!(project.drive(&["resume", "second"])["status"], "completed");
    assert_eq!(project.lines("log"), ["paid"]);
}

#[test]
fn a_rerun_with_a_bad_address_or_value_is_refused_and_makes_no_run() {
    let project = failed_order();
    for flag in [
        ["--from", "chrage"],
        ["--from", ""],
        ["--set", "chrage=1"],
        ["--set", "=1"],
        ["--set", "price={"],
        ["--set", "price"],
    ] {
        project.refused(&[&["rerun", "r"], &flag[..]].concat());
    }
    assert_eq!(project.sprag(&["list", "--json"]).json()["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_reply_is_reused_or_cached_only_for_the_same_model() {
    let mock = MockModel::answering(|request| Reply::text(request.body["model"].as_str().unwrap()));
    let project = mock.project("");
    let flow = "
        steps: [{id: a, llm: {model: main, prompt: one}}, {id: b, cache: true, llm: {model: main, prompt: two}}]
        outputs: {said: '{{ a.text }} {{ b.text }}'}";
    project.outputs(flow, &[]);
    assert_eq!(rerun(&project, "r", "second", &[])["usage"]["input_tokens"], 0);
    assert_eq!(project.drive(&["run", "flow.yaml"])["usage"]["input_tokens"], 10);
    project.write("sprag.yaml", &project.lines("sprag.yaml").join("\n").replace("model: m,", "model: n,"));
    assert_eq!(rerun(&project, "r", "third", &[])["outputs"]["said"], "n n");
    assert_eq!(mock.requests().len(), 5);
}

#[test]
fn the_cache_serves_a_success_while_definition_and_arguments_are_the_same() {
    let read = r#"effect: read, shell: {script: 'echo >> log; cat data', env: {N: "{{ inputs.n }}"}}"#;
    for step in [read.to_owned(), format!("do: {{steps: [{{id: b, {read}}}]}}")] {
        let project = Project::new();
        let flow = format!(
            "inputs: {{n: integer}}\nsteps: [{{id: a, cache: 1h, {step}}}]\noutputs: {{a: '{{{{ a.output }}}}'}}"
        );
        let run = |n: &str| project.drive(&["run", "flow.yaml", "-i", n])["outputs"]["a"].clone();
        project.error(&flow, &["-i", "n=1"]);
        project.write("data", "old");
        assert_eq!(run("n=1"), "old");
        project.write("data", "new");
        assert_eq!([run("n=1"), run("n=2")], ["old", "new"]);
        assert_eq!(project.lines("log").len(), 3);
        assert_eq!(rerun(&project, "r", "second", &["--from", "a"])["outputs"]["a"], "new");
        assert_eq!(run("n=1"), "new");
        for (data, edit) in [("edited", ("cat data", "cat ./data")), ("expired", ("1h", "1ms"))] {
            project.write("data", data);
            project.write("flow.yaml", &flow.replace(edit.0, edit.1));
            assert_eq!(run("n=1"), data);
        }
    }
    assert!(Project::new().check_fails("steps: [{id: a, cache: true, shell: 'true'}]").contains("read"));
}
