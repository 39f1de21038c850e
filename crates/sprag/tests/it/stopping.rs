//! `cancel`, `pause`, signals and `finally`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::project::{Project, pending, until};

/// Notes in `ended` how the run ended.
const NOTE: &str = r#"{id: note, shell: {script: 'echo "$S" >> ended', env: {S: "{{ run.status }}"}}}"#;

fn noted(steps: &str) -> String {
    format!("steps: [{steps}]\nfinally: [{NOTE}]")
}

#[test]
fn a_cancelled_run_lists_its_cut_write_runs_finally_and_never_changes() {
    for is_owner_dead in [false, true] {
        let project = Project::with_hold();
        let flow = noted("{id: pay, shell: sh hold pay, retry: 3, on_error: {steps: [{id: b, shell: touch ran}]}}");
        let running = Some(project.begin(&flow, "pay.held", &[])).filter(|_| !is_owner_dead);
        project.ok(&["cancel", "r"]);
        assert!(!project.is_held("pay"));
        let report = project.status();
        assert_eq!((&report["status"], pending(&report)), (&json!("cancelled"), vec!["uncertain pay".into()]));
        running.into_iter().for_each(|running| assert_eq!(running.wait().report(), report));
        project.ok(&["cancel", "r"]);
        assert_eq!(project.refusal(&["pause", "r"]), "run_ended");
        let report = project.drive(&["resolve", "r", "pay", "absent", "--resume"]);
        assert_eq!((&report["status"], &report["pending"]), (&json!("cancelled"), &json!([])));
        assert_eq!((project.lines("ended"), project.exists("ran")), (vec!["cancelled".into()], false));
    }
}

#[test]
fn a_step_that_answers_a_cancel_with_success_does_not_complete_the_run() {
    for effect in ["read", "idempotent", "once"] {
        let project = Project::with_hold();
        let flow = noted(&format!("{{id: a, effect: {effect}, shell: \"trap 'exit 0' TERM; sh hold a & wait\"}}"));
        let running = project.begin(&flow, "a.held", &[]);
        project.ok(&["cancel", "r"]);
        assert_eq!(running.wait().report()["status"], "cancelled");
        assert_eq!(project.lines("ended"), ["cancelled"]);
    }
}

#[test]
fn a_run_that_has_ended_refuses_every_request() {
    for step in ["set: 1", "fail: no"] {
        let project = Project::new();
        let report = project.run(&noted(&format!("{{id: a, {step}}}")), &[]);
        let events = project.ok(&["events", "r"]);
        for request in [&["cancel", "r"][..], &["cancel", "r", "--step", "a"], &["pause", "r"], &["approve", "r"]] {
            assert_eq!(project.refusal(request), "run_ended");
        }
        assert_eq!(project.drive(&["resume", "r", "--limit", "writes=9"]), report);
        assert_eq!((project.ok(&["events", "r"]), project.lines("ended").len()), (events, 1));
    }
}

#[test]
fn cancelling_a_parked_run_withdraws_its_waits_and_only_then_runs_finally() {
    for step in ["ask: Go?", "sleep: 1h", "receive: calls", "fail: no, retry: {attempts: 2, delay: 1h, on: [failed]}"] {
        let project = Project::new();
        let flow = noted(&format!("{{id: a, {step}}}, {{id: b, after: [a], shell: touch ran}}"));
        assert_eq!(project.run(&flow, &["--no-wait"])["status"], "waiting");
        assert!(!project.exists("ended"));
        project.ok(&["cancel", "r"]);
        assert_eq!(project.refusal(&["answer", "r", "a", "--value", "late"]), "run_ended");
        assert_eq!(project.resume()["pending"], json!([]));
        assert_eq!((project.lines("ended"), project.exists("ran")), (vec!["cancelled".into()], false));
    }
}

#[test]
fn a_cancel_that_comes_before_its_run_or_its_step_is_not_lost() {
    let project = Project::new();
    project.write("flow.yaml", "steps: [{id: a, shell: echo a >> log}, {id: b, shell: echo b >> log}]");
    project.ok(&["start", "flow.yaml", "--id", "queued"]);
    project.ok(&["cancel", "queued"]);
    assert_eq!(project.drive(&["resume", "queued"])["status"], "cancelled");
    project.ok(&["start", "flow.yaml", "--id", "r"]);
    project.ok(&["cancel", "r", "--step", "a"]);
    assert!(!project.exists("log"), "`cancel --step` drove the run");
    assert_eq!(project.resume()["status"], "completed");
    assert_eq!(project.lines("log"), ["b"]);
}

#[test]
fn cancelling_one_item_leaves_the_others_and_an_unknown_target_is_refused() {
    let project = Project::with_hold();
    let flow = r#"
        steps:
          - {id: first, set: 1}
          - id: each
            for_each:
              in: [a, b, c, d]
              concurrency: 2
              collect: outcomes
              steps: [{id: work, effect: read, run: [sh, hold, "{{ item }}"]}]
        outputs: {each: "{{ each | map(attribute='status') | list }}"}"#;
    let running = project.begin(flow, "a.held", &[]);
    for target in ["nowhere", "first", "each[4]", "each[0]/nowhere", "each[x]", ""] {
        project.refused(&["cancel", "r", "--step", target]);
    }
    project.ok(&["cancel", "r", "--step", "each[3]"]);
    project.ok(&["cancel", "r", "--step", "each[0]"]);
    assert!(!project.is_held("a"));
    ["b", "c"].into_iter().for_each(|name| project.release(name));
    let statuses = json!(["cancelled", "completed", "completed", "cancelled"]);
    assert_eq!(running.wait().report()["outputs"]["each"], statuses);
    assert!(!project.exists("d.held"));
}

#[test]
fn a_cancelled_write_is_uncertain_and_does_not_run_again_when_found_absent() {
    let project = Project::with_hold();
    let flow = "
        steps:
          - {id: pay, shell: 'echo pay >> log; sh hold pay'}
          - {id: next, shell: echo next >> log}
          - {id: reader, set: '{{ pay.output }}'}";
    let running = project.begin(flow, "pay.held", &[]);
    project.ok(&["cancel", "r", "--step", "pay"]);
    assert_eq!(pending(&running.wait().report()), ["uncertain pay"]);
    let error = &project.drive(&["resolve", "r", "pay", "absent", "--resume"])["error"];
    assert_eq!((&error["code"], &error["step"]), (&json!("undefined_value"), &json!("reader")));
    assert_eq!(project.lines("log"), ["pay", "next"]);
}

#[test]
fn a_siblings_failure_a_race_and_a_cancel_step_let_a_started_write_finish() {
    let pay = "{id: pay, shell: 'sh hold pay; echo paid >> ended'}";
    let seen = "{id: seen, after: [], effect: read, shell: 'until [ -e pay.held ]; do sleep 0.01; done'}";
    for (steps, status) in [
        (format!("{pay}, {seen}, {{id: last, after: [seen], fail: no}}"), "failed"),
        (format!("{pay}, {seen}, {{id: last, after: [seen], cancel: pay}}"), "completed"),
        (format!("{pay}, {seen}, {{id: last, after: [seen], cancel: run}}"), "cancelled"),
        (format!("{{id: race, race: [{pay}, {}]}}", seen.replace("after: [], ", "")), "completed"),
    ] {
        let project = Project::with_hold();
        let running = project.begin(&noted(&steps), "pay.held", &[]);
        until(|| project.steps_with("step_completed").iter().any(|step| step.ends_with("seen")).then_some(()));
        project.release("pay");
        let report = running.wait().report();
        assert_eq!((&report["status"], &report["pending"]), (&json!(status), &json!([])), "{steps}");
        assert_eq!(project.lines("ended"), ["paid", status]);
        assert!(project.steps_with("step_returned")[0].ends_with("pay"));
    }
}

#[test]
fn a_signal_lets_a_running_write_finish_and_starts_nothing_new() {
    let project = Project::with_hold();
    let flow = noted("{id: a, shell: 'sh hold a; echo a >> log'}, {id: b, shell: echo b >> log}");
    let running = project.begin(&flow, "a.held", &["--grace", "60s"]);
    running.signal(Signal::SIGINT);
    // The owner has seen the signal by the time that it has answered a later request.
    assert_eq!(project.refusal(&["cancel", "r", "--step", "nowhere"]), "unknown_step");
    project.release("a");
    let report = running.wait().report();
    assert_eq!((&report["status"], &report["pending"]), (&json!("paused"), &json!([])));
    assert_eq!((project.lines("log"), project.exists("ended")), (vec!["a".into()], false));
    assert_eq!(project.resume()["status"], "completed");
    assert_eq!(project.lines("log"), ["a", "b"]);
}

#[test]
fn past_the_grace_a_read_runs_again_and_a_once_write_is_uncertain() {
    for (effect, status) in [("read", "paused"), ("idempotent", "paused"), ("once", "uncertain")] {
        for signal in [None, Some(Signal::SIGINT), Some(Signal::SIGTERM)] {
            let project = Project::with_hold();
            let flow = noted(&format!("{{id: a, effect: {effect}, shell: 'echo $SPRAG_ATTEMPT >> log; sh hold a'}}"));
            let running = project.begin(&flow, "a.held", &["--grace", "10ms"]);
            match signal {
                Some(signal) => running.signal(signal),
                None => {
                    project.ok(&["pause", "r", "--grace", "10ms"]);
                    assert!(!project.is_held("a") && project.status()["status"] == status);
                }
            }
            assert_eq!(running.wait().report()["status"], status);
            assert!(!project.is_held("a") && !project.exists("ended"));
            project.release("a");
            let (status, log) = if effect == "once" { (status, &["1"][..]) } else { ("completed", &["1", "1"][..]) };
            assert_eq!(project.resume()["status"], status);
            assert_eq!(project.lines("log"), log);
        }
    }
}

#[test]
fn a_cancel_that_does_not_settle_says_so_and_names_what_is_left() {
    let project = Project::with_hold();
    let flow = "steps: [{id: a, effect: read, shell: sh hold a}]\nfinally: [{id: tidy, shell: sh hold tidy}]";
    let running = project.begin(flow, "a.held", &[]);
    let cancelling = project.spawn(&["cancel", "r", "--json"]);

    // An owner that cannot answer at all. Both waits run side by side.
    let frozen = Project::with_hold();
    let owner = frozen.begin(&noted("{id: a, effect: read, shell: sh hold a}"), "a.held", &[]);
    until(|| frozen.events("op_traced").pop());
    owner.signal(Signal::SIGSTOP);
    for (done, left) in [(frozen.sprag(&["cancel", "r", "--json"]), "`a`"), (cancelling.wait(), "`tidy`")] {
        let error = &done.json()["error"];
        assert_eq!((done.code, &error["code"]), (Some(1), &json!("not_settled")), "{done:?}");
        assert!(error["message"].as_str().unwrap().contains(left), "{error}");
    }
    assert_eq!(project.status()["status"], "running");
    project.release("tidy");
    assert_eq!(running.wait().report()["status"], "cancelled");
    owner.kill();
    assert_eq!(frozen.resume()["status"], "cancelled", "the request was lost with its owner");
}

#[test]
fn finally_runs_from_the_inside_out_whatever_the_outcome() {
    for (step, status) in [("set: 1", "completed"), ("fail: no", "failed"), ("cancel: run", "cancelled")] {
        let project = Project::new();
        let inner = "finally: [{id: inner, shell: echo inner >> ended}]";
        let flow = noted(&format!("{{id: block, do: {{steps: [{{id: a, {step}}}], {inner}}}}}"));
        assert_eq!(project.run(&flow, &[])["status"], status);
        assert_eq!(project.lines("ended"), ["inner", status]);
    }
}

#[test]
fn a_failure_in_finally_fails_only_a_run_that_would_have_completed() {
    for (step, status, blamed) in [
        ("set: 1", "failed", json!("tidy")),
        ("fail: no", "failed", json!("a")),
        ("cancel: run", "cancelled", json!(null)),
    ] {
        let project = Project::new();
        project.write("flow.yaml", &format!("steps: [{{id: a, {step}}}]\nfinally: [{{id: tidy, shell: exit 3}}]"));
        let done = project.sprag(&["run", "flow.yaml", "--json"]);
        assert_eq!((&done.report()["status"], &done.report()["error"]["step"]), (&json!(status), &blamed));
        assert!(blamed == "tidy" || done.stderr.contains("`finally` did not finish"), "{done:?}");
    }
}

#[test]
fn a_cancel_does_not_stop_finally_and_a_kill_does_not_repeat_it() {
    let project = Project::with_hold();
    let flow = format!(
        "steps: [{{id: a, cancel: run}}]
finally: [{{id: one, shell: echo one >> ended}}, {{id: two, shell: 'echo two >> ended; sh hold two'}}, {NOTE}]"
    );
    let running = project.begin(&flow, "two.held", &[]);
    let cancelling = project.spawn(&["cancel", "r"]);
    until(|| (project.events("stop_requested").len() == 2).then_some(()));
    assert!(project.is_held("two"));
    running.kill();
    assert_eq!(cancelling.wait().code, Some(0));
    let report = project.resume();
    assert_eq!((&report["status"], pending(&report)), (&json!("cancelled"), vec!["uncertain two".into()]));
    assert_eq!(project.lines("ended"), ["one", "two", "cancelled"]);
}
