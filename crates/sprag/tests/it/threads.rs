//! `--thread`, with `keep: thread`.

use serde_json::{Value, json};

use crate::project::{Project, pending};

const COUNT: &str = r#"
    inputs: {then: {type: string, default: end}}
    state:
      kept: {initial: 0, merge: add, keep: thread}
      own: {initial: 0, merge: add}
    steps:
      - {id: count, effect: read, run: [sleep, "0.02"], update: {kept: 1, own: 1}}
      - {id: question, when: inputs.then == 'ask', ask: Go?}
      - {id: failure, when: inputs.then == 'fail', fail: no}
    outputs: {counts: "{{ [state.kept, state.own] }}"}
"#;

fn project() -> Project {
    let project = Project::new();
    project.write("flow.yaml", COUNT);
    project
}

#[track_caller]
fn run(project: &Project, thread: &str, args: &[&str]) -> Value {
    project.drive(&[&["run", "flow.yaml", "--thread", thread], args].concat())
}

#[test]
fn only_a_completed_run_of_the_same_thread_hands_on_its_kept_keys() {
    let project = project();
    assert_eq!(run(&project, "t", &[])["outputs"]["counts"], json!([1, 1]));
    assert_eq!(run(&project, "t", &["-i", "then=fail"])["status"], "failed");
    run(&project, "t", &["-i", "then=ask", "--id", "r"]);
    project.ok(&["cancel", "r"]);
    assert_eq!(run(&project, "other", &[])["outputs"]["counts"], json!([1, 1]));
    assert_eq!(project.drive(&["run", "flow.yaml"])["outputs"]["counts"], json!([1, 1]));
    assert_eq!(run(&project, "t", &["--durability", "none"])["outputs"]["counts"], json!([2, 1]));
    assert_eq!(run(&project, "t", &[])["outputs"]["counts"], json!([3, 1]));
}

#[test]
fn a_run_parks_behind_a_parked_holder_and_then_sees_its_state() {
    let project = project();
    run(&project, "t", &["-i", "then=ask", "--id", "first"]);
    let report = run(&project, "t", &["--id", "r"]);
    assert_eq!((pending(&report), &report["pending"][0]["held_by"]), (vec!["thread ".into()], &json!("first")));
    assert!(project.events("step_started").is_empty());
    project.drive(&["answer", "first", "--value", "yes", "--resume"]);
    assert_eq!(project.resume()["outputs"]["counts"], json!([2, 1]));
}

#[test]
fn runs_that_start_together_take_turns_and_lose_no_update() {
    let project = project();
    let racers = [(); 5].map(|()| project.spawn(&["run", "flow.yaml", "--thread", "t", "--json"]));
    let mut counts = racers.map(|racer| racer.wait().report()["outputs"]["counts"][0].as_u64());
    counts.sort();
    assert_eq!(counts, [1, 2, 3, 4, 5].map(Some));
}
