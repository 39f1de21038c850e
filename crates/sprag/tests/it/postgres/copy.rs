//! `sprag copy`.

use serde_json::json;
use sprag_testbed::fresh_name;
use sprag_testbed::postgres::shared;

use crate::project::{Project, pending};
use crate::server::rig::{CONFIRM, Server};

const COUNT: &str = r#"
    inputs: {text: {type: string, default: ""}}
    state: {count: {initial: 0, keep: thread}}
    steps: [{id: add, set: "{{ inputs.text }}", update: {count: "{{ state.count + 1 }}"}}]
    outputs: {count: "{{ state.count }}", text: "{{ add }}"}"#;

#[test]
fn runs_of_every_kind_go_on_in_the_copy_and_the_folder_is_closed() {
    let (mut project, store) = (Project::with_hold(), shared().fresh_store());
    project.crash("steps: [{id: pay, run: [sh, hold, x]}]", "x.held", &[]);
    project.write("confirm.yaml", CONFIRM);
    project.write("count.yaml", COUNT);
    project.write("rows.csv", "n\n1\n2\n");
    project.write("rows.yaml", &format!("    inputs: {{n: integer}}{CONFIRM}"));
    project.drive(&["run", "confirm.yaml", "--id", "asks"]);
    project.drive(&[
        "run",
        "count.yaml",
        "--id",
        "large",
        "--thread",
        "t",
        "-i",
        &format!("text={}", "é".repeat(9000)),
    ]);
    project.drive(&["run", "rows.yaml", "--id", "batch", "--each", "rows.csv", "--out", "out.csv"]);
    let views = |project: &Project| {
        let events = ["r", "asks", "large", "batch", "batch.2"].map(|run| project.ok(&["events", run]));
        (project.ok(&["list", "--json"]), events)
    };

    let server = Server::start(&project);
    assert!(project.refused(&["copy", &store]).contains("another process is using"));
    server.terminate();
    let before = views(&project);
    assert_eq!(project.sprag(&["copy", &store, "--json"]).json(), json!({"runs": 6}));
    assert!(project.refused(&["resume", "asks"]).contains("were copied to postgres://sprag@127.0.0.1"));
    assert!(project.refused(&["copy", &store]).contains("not empty"));
    assert!(project.refused(&["copy", &shared().fresh_store()]).contains("were copied to"));

    project.set_env("SPRAG_STORE", &store);
    assert_eq!(views(&project), before);
    assert_eq!(pending(&project.resume()), ["uncertain pay"]);
    assert_eq!(project.drive(&["answer", "asks", "--value", "no", "--resume"])["outputs"], json!({"sure": false}));
    assert_eq!(project.drive(&["run", "count.yaml", "--thread", "t"])["outputs"]["count"], 2);
    ["batch.1", "batch.2"].iter().for_each(|row| drop(project.ok(&["answer", row, "--value", "yes"])));
    assert_eq!(project.drive(&["resume", "batch"])["status"], "completed");
}

#[test]
fn a_copy_that_fails_leaves_no_half_store_and_can_be_repeated() {
    let (project, schema) = (Project::new(), fresh_name());
    let store = format!("{}?schema={schema}", shared().url);
    project.run(CONFIRM, &[]);
    assert_eq!(project.refusal(&["copy", &store.replace("sprag:", "nobody:")]), "store_failed");
    assert_eq!(project.status()["status"], "waiting");

    project.ok(&["start", "flow.yaml", "--store", &store]);
    shared().sql(&format!("SET search_path = {schema}; TRUNCATE runs, chunks, places"));
    shared().sql(&format!("ALTER TABLE {schema}.runs ADD CONSTRAINT full_disk CHECK (false)"));
    assert_eq!(project.refusal(&["copy", &store]), "store_failed");
    assert!(project.refused(&["list", "--store", &store]).contains("is not finished"));
    shared().sql(&format!("ALTER TABLE {schema}.runs DROP CONSTRAINT full_disk"));
    project.ok(&["copy", &store]);
    assert_eq!(project.drive(&["answer", "r", "--value", "yes", "--resume", "--store", &store])["status"], "completed");
}
