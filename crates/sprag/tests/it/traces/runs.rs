//! The tree of a run's spans, across processes, and the trace that it joins.

use serde_json::json;

use super::{Collector, ONE_STEP, assert_has, at, distinct, outline};
use crate::project::Project;
use crate::server::rig::{self, Server};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

#[test]
fn steps_blocks_and_items_form_one_tree_with_their_outcomes() {
    let mut project = Project::new();
    let collector = Collector::of(&mut project);
    let flow = "
        steps:
          - {id: each, for_each: {in: [1, 2], steps: [{id: copy, set: '{{ item }}'}]}}
          - {id: never, when: '1 == 2', set: 1}
          - {id: broken, shell: 'echo private words >&2; exit 3'}";
    let code = &project.error(flow, &[])["code"];
    let spans = collector.spans();
    let wanted = [
        "flow > broken: failed",
        "flow > each > each[*] > each[*]/copy: completed",
        "flow > each > each[*] > each[*]/copy: completed",
        "flow > each > each[*]: completed",
        "flow > each > each[*]: completed",
        "flow > each: completed",
        "flow > never: skipped",
        "flow: failed",
    ];
    assert_eq!(outline(&spans), wanted);
    assert_eq!(at(&spans, "each[1]/copy")["parent"], at(&spans, "each[1]")["id"]);
    assert_has(at(&spans, "broken"), json!({"error.type": code, "sprag.op": "shell", "sprag.run": "r"}));
    assert_eq!((&at(&spans, "broken")["error"], &at(&spans, "each")["error"]), (code, &json!(null)));
    assert!(!collector.was_sent("private words"));
}

#[test]
fn a_step_whose_block_is_tried_again_has_a_span_for_each_try() {
    let mut project = Project::new();
    let collector = Collector::of(&mut project);
    let flow = "
        steps:
          - id: all
            retry: {attempts: 2, delay: 1ms}
            do:
              steps:
                - id: in_it
                  do: {steps: [{id: flaky, effect: read, shell: '[ -e tried ] || { touch tried; exit 1; }'}]}";
    project.outputs(flow, &[]);
    let wanted = [
        "flow > all > all/in_it > all/in_it/flaky: completed",
        "flow > all > all/in_it > all/in_it/flaky: failed",
        "flow > all > all/in_it: completed",
        "flow > all > all/in_it: failed",
        "flow > all: completed",
        "flow: completed",
    ];
    assert_eq!(outline(&collector.spans()), wanted);
}

#[test]
fn a_run_that_other_processes_answer_and_resume_is_one_trace() {
    let mut project = Project::new();
    let collector = Collector::of(&mut project);
    project.run("steps: [{id: first, shell: 'true'}, {id: sure, ask: {prompt: 'Sure?', type: boolean}}]", &[]);
    assert_eq!(outline(&collector.spans()), ["first: completed"]);
    project.ok(&["approve", "r", "sure"]);
    assert_eq!(project.resume()["status"], "completed");
    project.resume();
    let spans = collector.spans();
    assert_eq!(outline(&spans), ["flow > first: completed", "flow > sure: completed", "flow: completed"]);
    assert!(spans.last().unwrap()["start"].as_u64() <= at(&spans, "first")["start"].as_u64());
}

#[test]
fn a_killed_run_is_one_trace_in_which_the_cut_write_is_an_error() {
    let mut project = Project::with_hold();
    let collector = Collector::of(&mut project);
    let running = project.begin("steps: [{id: first, shell: 'true'}, {id: pay, run: [sh, hold, x]}]", "x.held", &[]);
    collector.await_spans(1);
    running.kill();
    assert_eq!(project.resume()["status"], "uncertain");
    assert_eq!(project.resume()["status"], "uncertain");
    let spans = collector.spans();
    assert_eq!(outline(&spans), ["first: completed", "pay: uncertain"]);
    assert_eq!(at(&spans, "pay")["error"], "interrupted");

    project.release("x");
    project.ok(&["resolve", "r", "pay", "absent"]);
    assert_eq!(project.resume()["status"], "completed");
    let wanted = ["flow > first: completed", "flow > pay: completed", "flow > pay: uncertain", "flow: completed"];
    assert_eq!(outline(&collector.spans()), wanted);
}

#[test]
fn cancelling_a_parked_run_ends_its_spans() {
    let mut project = Project::new();
    let collector = Collector::of(&mut project);
    project.run(rig::CONFIRM, &[]);
    project.sprag(&["cancel", "r"]);
    assert_eq!(outline(&collector.spans()), ["flow > sure: cancelled", "flow: cancelled"]);
}

#[test]
fn every_durability_but_none_gives_the_steps() {
    for (mode, count) in [("async", 3), ("exit", 3), ("none", 1)] {
        let mut project = Project::new();
        let collector = Collector::of(&mut project);
        project.write("flow.yaml", "steps: [{id: a, set: 1}, {id: b, shell: 'true'}]");
        let done = project.sprag(&["run", "flow.yaml", "--durability", mode]);
        assert!(!done.stderr.contains("warning"), "{done:?}");
        assert_eq!(outline(&collector.spans()).len(), count, "{mode}");
    }
}

#[test]
fn a_run_keeps_the_traceparent_that_it_was_started_with() {
    let mut project = Project::new();
    project.set_env("TRACEPARENT", &format!("00-{TRACE}-{CALLER}-01"));
    project.write("flow.yaml", ONE_STEP);
    project.ok(&["start", "flow.yaml", "--id", "r"]);
    project.env.clear();
    let collector = Collector::of(&mut project);
    project.resume();
    let spans = collector.spans();
    assert_eq!(outline(&spans), ["flow > a: completed", "flow: completed"]);
    assert_eq!((&spans[1]["trace"], &spans[1]["parent"]), (&json!(TRACE), &json!(CALLER)));
}

#[test]
fn the_rows_of_a_batch_join_the_callers_trace() {
    let mut project = Project::new();
    project.set_env("TRACEPARENT", &format!("00-{TRACE}-{CALLER}-01"));
    let collector = Collector::of(&mut project);
    project.write("rows.csv", "n\n1\n2\n");
    project.write("flow.yaml", &format!("inputs: {{n: integer}}\n{ONE_STEP}"));
    project.ok(&["run", "flow.yaml", "--id", "r", "--each", "rows.csv"]);
    let spans = collector.spans();
    assert_eq!(outline(&spans).len(), 5);
    assert_has(at(&spans, "a"), json!({"sprag.batch": "r"}));
}

#[test]
fn a_server_honours_the_header_and_ignores_a_malformed_one() {
    let mut project = rig::project(&[("one", ONE_STEP)], "");
    let collector = Collector::of(&mut project);
    let server = Server::start(&project);
    let run = |header: String| rig::id(&server.header("traceparent", &header).run("one", json!({})));
    let joined = run(format!("00-{TRACE}-{CALLER}-01"));
    run(format!("00-{TRACE}-{CALLER}-00"));
    let alone = run(format!("00-{TRACE}-{CALLER}"));
    let done = server.terminate();
    assert!(!done.stderr.contains("warning"), "{done:?}");
    let spans = collector.spans();
    assert_eq!((spans.len(), distinct(&spans, "trace")), (4, 2));
    let top = |run: &str| spans.iter().rfind(|span| span["attributes"]["sprag.run"] == run).unwrap();
    assert_eq!((&top(&joined)["trace"], &top(&joined)["parent"]), (&json!(TRACE), &json!(CALLER)));
    assert_eq!(top(&alone)["parent"], "");
}

#[test]
fn the_sampler_decides_unless_it_follows_the_parent() {
    for (sampler, ratio, flags, is_sent) in [
        ("always_on", "", "00", true),
        ("always_off", "", "01", false),
        ("parentbased_always_off", "", "01", true),
        // The last seven bytes of the trace's id are 0.28 of their range.
        ("traceidratio", "0.3", "00", true),
        ("traceidratio", "0.25", "01", false),
    ] {
        let mut project = Project::new();
        let collector = Collector::of(&mut project);
        project.set_env("TRACEPARENT", &format!("00-{TRACE}-{CALLER}-{flags}"));
        project.set_env("OTEL_TRACES_SAMPLER", sampler);
        project.set_env("OTEL_TRACES_SAMPLER_ARG", ratio);
        project.outputs(ONE_STEP, &[]);
        assert_eq!(collector.was_sent("invoke_workflow"), is_sent, "{sampler} {ratio}");
    }
}
