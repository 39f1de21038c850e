//! A store of format 1, with a run in every status, opens and its runs finish.

use std::fs;

use serde_json::{Value, json};

use super::pinned;
use crate::mock_model::{MockModel, Reply};
use crate::project::{Done, Project, pending};

const PINNED: &str = "format-1.db";
/// `/` is the runs' workspace, since any machine has it. So they reach the project through `$HOME`.
const WORKFLOW: &str = r#"
inputs: {holds: {type: boolean, default: false}, text: {type: string, default: ""}}
models: {main: {api: openai, model: m, base_url: "${MODEL_URL}", api_key: none}}
tools:
  refund:
    description: Pays money back.
    args: {amount: integer}
    shell: {script: 'echo "$SPRAG_RUN_ID $AMOUNT" >> ~/paid', env: {AMOUNT: "{{ args.amount }}"}}
steps:
  - {id: check, when: inputs.text == "bad", fail: It is bad.}
  - {id: slow, when: inputs.holds, shell: 'cd ~; sh hold "$SPRAG_RUN_ID"'}
  - {id: helper, agent: {model: main, prompt: Refund the lamp., tools: [refund]}}
outputs: {reply: "{{ helper.text }}", length: "{{ inputs.text | length }}"}
"#;
/// Each run is called by the status that its row records.
const RUNS: [&str; 10] =
    ["completed", "failed", "cancelled", "waiting", "blocked", "uncertain", "paused", "held", "queued", "running"];

fn project() -> (Project, MockModel) {
    let model = MockModel::answering(|request| match request.said_by("tool").is_empty() {
        true => Reply::calls(&[("refund", json!({"amount": 40}))]),
        false => Reply::text("Refunded."),
    });
    let mut project = Project::with_hold();
    project.set_env("MODEL_URL", &model.url());
    project.set_env("SPRAG_STORE", project.path("store").to_str().unwrap());
    (project, model)
}

fn words(project: &Project, line: &str) -> Done {
    project.sprag(&Vec::from_iter(line.split(' ').chain(["--json"])))
}

/// Makes the store of this release's format, unless that is pinned already.
fn pin() {
    let (project, _model) = project();
    let start = |id: &str, flags: &[&str]| {
        let mut command = project.command("sh");
        command.current_dir("/").env("WORKFLOW", WORKFLOW).args(["-c", r#"printf %s "$WORKFLOW" | "$0" "$@""#]);
        command.args([env!("CARGO_BIN_EXE_sprag"), "start", "/dev/stdin", "--id", id]).args(flags);
        assert_eq!(project.spawn_command(&mut command).wait().code, Some(0));
    };
    ["completed", "cancelled", "held", "queued"].into_iter().for_each(|id| start(id, &[]));
    start("failed", &["-i", "text=bad"]);
    start("waiting", &["-i", &format!("text={}", "long ".repeat(1000))]);
    start("blocked", &["--limit", "tokens=1"]);
    for id in ["uncertain", "paused", "running"] {
        start(id, &["-i", "holds=true"]);
        let owner = project.spawn(&["resume", id]);
        project.await_file(&format!("{id}.held"));
        if id == "paused" {
            let pause = project.spawn(&["pause", id]);
            // Until the owner has read the request.
            std::thread::sleep(std::time::Duration::from_secs(1));
            project.release(id);
            pause.wait();
        }
        owner.kill();
    }
    let lines = "resume completed,approve completed --resume,resume failed,resume cancelled,cancel cancelled,\
                 resume waiting,resume blocked,approve blocked --resume,resume uncertain,duplicate held --of queued";
    lines.split(',').for_each(|line| drop(words(&project, line)));
    let mut sqlite = project.command("python3");
    sqlite.args([
        "-c",
        "import sqlite3, sys; sqlite3.connect('store/journal.db').execute('VACUUM INTO ?', sys.argv[1:])",
    ]);
    assert!(sqlite.arg(pinned(PINNED)).status().unwrap().success());
}

#[test]
fn a_store_of_format_1_opens_and_its_runs_finish() {
    if super::is_updating() && !pinned(PINNED).exists() {
        pin();
    }
    let (project, model) = project();
    fs::create_dir(project.path("store")).unwrap();
    fs::copy(pinned(PINNED), project.path("store/journal.db")).unwrap();
    let report = |line: &str| words(&project, line).json();
    for run in RUNS {
        assert_eq!(report(&format!("status {run}"))["status"], if run == "running" { "paused" } else { run });
        assert_eq!(report(&format!("show {run}"))["error"].is_null(), run != "failed");
    }
    assert_eq!(report("status completed")["outputs"], json!({"reply": "Refunded.", "length": 0}));
    assert_eq!(report("status failed")["error"]["message"], "It is bad.");
    assert_eq!(pending(&report("status waiting")), ["approval helper/turn[0]/call[0]"]);

    assert_eq!(report("approve waiting --resume")["outputs"], json!({"reply": "Refunded.", "length": 5000}));
    assert_eq!(report("resume blocked --limit tokens=100000")["status"], "completed");
    assert_eq!(model.requests().len(), 2, "a recorded reply was asked for again");
    assert_eq!(pending(&report("resume running")), ["uncertain slow"]);
    let goes_on = [
        ("uncertain", "resolve uncertain slow completed --resume"),
        ("running", "resolve running slow completed --resume"),
        ("paused", "resume paused"),
        ("held", "admit held --resume"),
        ("queued", "resume queued"),
    ];
    for (run, line) in goes_on {
        assert_eq!(report(line)["status"], "waiting", "{run}");
        assert_eq!(report(&format!("approve {run} --resume"))["outputs"]["reply"], Value::from("Refunded."));
    }
    let paid = ["waiting", "uncertain", "running", "paused", "held", "queued"].map(|run| format!("{run} 40"));
    assert_eq!(project.lines("paid"), paid);
}
