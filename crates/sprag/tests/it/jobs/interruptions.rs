//! `step` under kills, signals and other owners.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::project::{Project, pending};

const HELD: &str = r#"
    steps:
      - {id: a, job: {prompt: Work., validate: [sh, -c, 'sh hold judge; grep -q good "$0"']}}
    outputs: {text: "{{ a.text }}"}
"#;

fn step_until_held(project: &Project) -> crate::project::Running {
    let running = project.spawn(&["step", "r", "--grace", "0s"]);
    project.await_file("judge.held");
    std::fs::remove_file(project.path("judge.held")).unwrap();
    running
}

#[test]
fn repeated_kills_during_a_judgement_neither_lose_nor_double_its_attempt() {
    let project = Project::with_hold();
    project.start_flow(HELD);
    project.step("launch");
    let first = project.entry("a");
    project.work("a", "output_path", "bad");
    for _ in 0..3 {
        step_until_held(&project).kill();
        assert_eq!((&project.status()["status"], pending(&project.status())), (&json!("paused"), vec![]));
        std::fs::write(first["output_path"].as_str().unwrap(), "good, but late").unwrap();
    }
    project.release("judge");
    project.step("launch");
    assert_eq!(project.entry("a")["attempt"], 2);
    project.work("a", "output_path", "good");
    project.step("done");
    assert_eq!((&project.status()["outputs"]["text"], project.events("job_handed_out").len()), (&json!("good"), 2));
}

#[test]
fn a_busy_run_exits_1_and_a_signal_prints_no_word() {
    let project = Project::with_hold();
    project.start_flow(HELD);
    project.step("launch");
    project.work("a", "output_path", "good");
    let running = step_until_held(&project);
    let busy = project.sprag(&["step", "r"]);
    assert!(busy.code == Some(1) && busy.stdout.is_empty() && busy.stderr.contains("the run is busy"), "{busy:?}");
    project.ok(&["report", "r", "stop", "--text", "busy"]);
    running.signal(Signal::SIGTERM);
    let paused = running.wait();
    assert_eq!((paused.code, paused.stdout.as_str()), (Some(6), ""));
    project.release("judge");
    project.step("done");
}

#[test]
fn a_block_that_a_killed_step_never_showed_keeps_its_repair() {
    let project = Project::with_hold();
    project.start_flow(
        "steps: [{id: a, effect: read, job: {prompt: A., attempts: 1}},
                 {id: b, effect: read, job: {prompt: B., validate: [sh, hold, judge]}}]",
    );
    project.step("launch");
    project.work("b", "output_path", "fine");
    let running = step_until_held(&project);
    crate::project::until(|| (pending(&project.status()) == ["block a"]).then_some(()));
    running.kill();
    project.release("judge");
    assert!(project.step("blocked")[0].starts_with("- a: repair"));
}

#[test]
fn an_uncertain_write_hands_nothing_out() {
    let project = Project::with_hold();
    project.start_flow("steps: [{id: a, effect: read, job: {prompt: A.}}, {id: w, after: [], shell: sh hold judge}]");
    step_until_held(&project).kill();
    for _ in 0..3 {
        assert_eq!(project.step("uncertain"), ["- w: uncertain"]);
    }
    project.ok(&["resolve", "r", "w", "completed"]);
    project.step("launch");
    assert_eq!(project.entry("a")["attempt"], 1);
}

#[test]
fn kills_at_any_moment_leave_as_many_attempts_as_hand_outs() {
    let project = Project::new();
    project.start_flow("steps: [{id: a, job: {prompt: Work., attempts: 100}}]");
    // The pause chooses where the kill lands, and nothing depends on its length.
    for round in 0..30 {
        let running = project.spawn(&["step", "r"]);
        std::thread::sleep(std::time::Duration::from_millis(2 * round));
        running.kill();
    }
    project.step("launch");
    assert_eq!(project.entry("a")["attempt"], project.events("job_handed_out").len());
}
