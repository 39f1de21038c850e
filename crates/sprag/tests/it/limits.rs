//! `limits` on runs and steps.

use serde_json::json;

use crate::mock_model::{MockModel, Reply};
use crate::project::{Project, pending};

/// Three calls in a row, of 15 tokens each.
const CALLS: &str = "
    steps:
      - {id: a, llm: {model: main, prompt: one}}
      - {id: b, llm: {model: main, prompt: '{{ a.text }}'}}
      - {id: c, llm: {model: main, prompt: '{{ b.text }}'}}
    finally: [{id: receipt, shell: echo receipt >> log}]";

#[test]
fn a_write_past_the_limit_leaves_a_trace_and_takes_its_readers_with_it() {
    let project = Project::new();
    let flow = r#"
        limits: {writes: 1}
        steps:
          - {id: first, shell: echo first >> log}
          - {id: second, write_file: {path: out.txt, content: x}, retry: 3, on_error: {result: {path: handled}}}
          - {id: reader, shell: {script: echo reader >> log, env: {P: "{{ second.path }}"}}}
          - {id: guarded, set: "{{ reader.output | default('none') }}"}
          - {id: other, set: goes on}
        finally:
          - id: receipt
            shell: {script: 'echo "$R" >> log', env: {R: "{{ run.status }} {{ run.error.code }} {{ run.usage.writes }}"}}"#;
    let report = project.run(flow, &[]);
    assert_eq!(report["error"]["code"], "budget_exhausted");
    assert_eq!(report["partial"].as_object().unwrap().keys().collect::<Vec<_>>(), ["first", "other", "receipt"]);
    assert_eq!(project.lines("log"), ["first", "failed budget_exhausted 1"]);
    let dropped = project.events("intent_dropped");
    let dropped: Vec<_> = dropped.iter().map(|it| json!([it["step"], it["op"], it["target"]])).collect();
    assert_eq!(dropped, [json!(["second", "write_file", "out.txt"])]);
    assert_eq!(project.steps_with("step_dropped"), ["reader", "guarded"]);
}

#[test]
fn writes_side_by_side_and_in_sub_workflows_never_pass_the_limit_and_may_reach_it() {
    for (limit, status) in [(0, "failed"), (5, "failed"), (12, "completed")] {
        let project = Project::new();
        project.write("inner.yaml", "limits: {writes: 100}\nsteps: [{id: post, shell: echo x >> log}]");
        let flow = "
            limits: {writes: 1}
            steps:
              - id: each
                for_each:
                  in: '{{ range(12) }}'
                  concurrency: 8
                  collect: outcomes
                  steps: [{id: inner, workflow: {file: inner.yaml}}]";
        let report = project.run(flow, &["--limit", &format!("writes={limit}")]);
        assert_eq!((&report["status"], &report["usage"]["writes"]), (&json!(status), &json!(limit)));
        assert_eq!((project.lines("log").len(), project.events("intent_dropped").len()), (limit, 12 - limit));
    }
}

#[test]
fn each_attempt_is_a_write_and_the_count_outlives_the_process() {
    let project = Project::new();
    let flow = "
        limits: {writes: 3}
        steps:
          - {id: a, shell: echo a >> log}
          - {id: go, ask: Go?}
          - {id: b, shell: 'echo b >> log; exit 1', retry: {attempts: 5, delay: 1ms}}";
    project.run(flow, &[]);
    assert_eq!(project.drive(&["answer", "r", "--value", "yes", "--resume"])["error"]["code"], "budget_exhausted");
    assert_eq!(project.lines("log"), ["a", "b", "b"]);
}

#[test]
fn raising_the_limit_frees_later_writes_and_does_not_hide_one_that_was_dropped() {
    let project = Project::new();
    let flow = "steps: [{id: a, shell: echo a >> log}, {id: go, ask: Go?}, {id: b, shell: echo b >> log}]";
    project.run(flow, &["--limit", "writes=0"]);
    project.ok(&["answer", "r", "--value", "yes"]);
    let error = &project.drive(&["resume", "r", "--limit", "writes=5"])["error"];
    assert_eq!(error["message"], "a lower limit on writes is spent, and 1 write was not started");
    assert_eq!(project.lines("log"), ["b"]);
}

#[test]
fn the_limit_of_a_step_is_its_own_error_and_every_dropped_write_leaves_a_trace() {
    let project = Project::new();
    let flow = "
        steps:
          - id: each
            limits: {writes: 1}
            for_each: {in: [1, 2], steps: [{id: post, shell: echo post >> log}]}
            on_error: {result: '{{ error.code }}'}
          - {id: own, limits: {writes: 0}, shell: echo own >> log, on_error: {result: '{{ error.code }}'}}
          - {id: after, shell: echo after >> log}
        outputs: {codes: ['{{ each }}', '{{ own }}']}";
    assert_eq!(project.outputs(flow, &[])["codes"], json!(["budget_exhausted", "budget_exhausted"]));
    assert_eq!(project.lines("log"), ["post", "after"]);
    assert_eq!(project.steps_with("intent_dropped"), ["each[1]/post", "own"]);
}

#[test]
fn at_its_tokens_or_cost_a_run_is_blocked_until_the_limit_is_raised() {
    for [low, same, high] in [["tokens=15", "tokens=30", "tokens=31"], ["cost=14", "cost=29", "cost=99.5"]] {
        let mock = MockModel::answering(|_| Reply::text("word"));
        let project = mock.project("price: {input: 1000000, output: 1000000}");
        let report = project.run(CALLS, &["--limit", low]);
        assert_eq!((&report["status"], pending(&report)), (&json!("blocked"), vec!["limit b".into()]));
        assert_eq!(project.refusal(&["approve", "r", "b"]), "not_pending");
        assert_eq!((project.resume(), mock.requests().len()), (report, 1));
        assert_eq!(pending(&project.drive(&["resume", "r", "--limit", same])), ["limit c"]);
        assert_eq!((pending(&project.resume()), project.exists("log")), (vec!["limit c".into()], false));
        assert_eq!(project.drive(&["resume", "r", "--limit", high])["status"], "completed");
        assert_eq!((mock.requests().len(), project.events("limits_changed").len()), (3, 2));
    }
}

#[test]
fn unknown_usage_counts_by_estimate_and_stays_unknown_in_the_report() {
    let mock = MockModel::answering(|_| Reply::stream().say(&"word ".repeat(100)).end_with("stop", json!(null)));
    let report = mock.project("").run(CALLS, &["--limit", "tokens=50"]);
    assert_eq!((pending(&report), &report["usage"]["output_tokens"]), (vec!["limit b".into()], &json!(null)));
}

#[test]
fn at_the_tokens_of_a_step_the_step_fails() {
    let mock = MockModel::answering(|_| Reply::text("word"));
    let flow = "steps: [{id: a, limits: {tokens: 20}, loop: {until: 'false', steps: [{id: b, llm: {model: main, prompt: hi}}]}}]";
    assert_eq!(mock.project("").error(flow, &[])["code"], "budget_exhausted");
    assert_eq!(mock.requests().len(), 2);
}

#[test]
fn a_limit_that_cannot_be_kept_is_refused_before_anything_changes() {
    let mock = MockModel::answering(|_| Reply::text("word"));
    let project = mock.project("");
    assert!(project.check_fails(&format!("    limits: {{cost: 1}}{CALLS}")).contains("price"));
    project.run(CALLS, &["--limit", "tokens=1"]);
    let events = project.ok(&["events", "r"]);
    for limit in ["cost=1", "token=5", "tokens=-1", "tokens=1.5", "concurrency=0", "time=soon", "cost=nan", "writes"] {
        project.refused(&["resume", "r", "--limit", limit]);
        project.refused(&["run", "flow.yaml", "--limit", limit]);
    }
    assert_eq!((project.ok(&["events", "r"]), mock.requests().len()), (events, 1));
}

#[test]
fn past_its_time_or_events_a_run_fails_and_finally_still_runs() {
    for (limit, step) in [
        ("time=100ms", "effect: read, shell: sleep 100"),
        ("time=100ms", "sleep: 1h"),
        ("events=50", "loop: {until: 'false', max: 1000000, steps: [{id: b, set: 1}]}"),
        ("events=50", "effect: read, run: {command: ['yes'], parse: lines}"),
    ] {
        let project = Project::new();
        let step = format!("{{id: a, {step}, retry: 3, on_error: {{result: handled}}}}");
        let flow = format!("yields: a\nsteps: [{step}]\nfinally: [{{id: receipt, shell: echo receipt >> log}}]");
        let flow = if step.contains("lines") { &flow } else { flow.trim_start_matches("yields: a\n") };
        assert_eq!(project.error(flow, &["--limit", limit])["code"], "budget_exhausted", "{step}");
        assert_eq!(project.lines("log"), ["receipt"]);
    }
}

#[test]
fn a_write_that_the_time_limit_cuts_is_uncertain_before_the_run_fails() {
    let project = Project::with_hold();
    let report = project.run("limits: {time: 1s}\nsteps: [{id: pay, shell: 'echo paid >> log; sh hold pay'}]", &[]);
    assert_eq!(pending(&report), ["uncertain pay"]);
    assert_eq!(project.drive(&["resolve", "r", "absent", "--resume"])["error"]["code"], "budget_exhausted");
    assert_eq!(project.lines("log"), ["paid"]);
}

#[test]
fn concurrency_caps_running_ops_across_blocks_hooks_and_verify() {
    let project = Project::new();
    let flow = r#"
        limits: {concurrency: 1}
        tools:
          check: {effect: read, shell: &alone 'mkdir busy && sleep 0.01 && rmdir busy'}
        hooks: {before: [check], after: [check]}
        steps:
          - {id: left, for_each: {in: [1, 2, 3], steps: [{id: a, effect: read, shell: *alone}]}}
          - {id: right, for_each: {in: [1, 2, 3], steps: [{id: a, effect: read, shell: *alone}]}}
          - id: pay
            after: []
            shell: kill -9 $$
            verify: {steps: [{id: look, effect: read, shell: *alone}], happened: 'true'}"#;
    project.outputs(flow, &[]);
    assert_eq!(project.steps_with("step_failed"), [""; 0]);
}

#[test]
fn state_that_has_grown_past_the_limit_of_a_value_is_neither_read_nor_kept() {
    let workflow = r#"
        durability: none
        state: {log: {initial: [], merge: append, keep: thread}}
        steps:
          - {id: text, set: "{{ 'x' * 1000000 }}"}
          - {id: fill, for_each: {in: "{{ range(300) }}", steps: [{id: add, set: 1, update: {log: "{{ text }}"}}]}}"#;
    let read = Project::new().error(&format!("{workflow}\n          - {{id: all, set: '{{{{ state.log }}}}'}}"), &[]);
    let kept = Project::new().error(workflow, &["--thread", "t"]);
    for error in [read, kept] {
        assert!(error["code"] == "invalid_value" && error["message"].as_str().unwrap().contains("256 MB"), "{error}");
    }
}
