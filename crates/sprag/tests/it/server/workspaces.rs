//! A tenant's steps reach only the files of its workspace.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::rig::{Api, Server, TENANTS, TOKENS, id};
use crate::mock_model::{MockModel, Reply};
use crate::project::{Project, until};

/// Each step as a workflow of its name, with the path in a folder that it is given.
const STEPS: [(&str, &str, &str); 12] = [
    ("read", "read_file: PATH", "rows.csv"),
    ("rows", "read_rows: PATH", "rows.csv"),
    ("glob", "glob: {pattern: '*', path: PATH}", ""),
    ("grep", "grep: {pattern: name, path: PATH}", "rows.csv"),
    ("run", "run: {command: [ls], cwd: PATH}", ""),
    ("shell", "shell: {script: ls, cwd: PATH}", ""),
    ("llm", "llm: {model: main, prompt: Go, attachments: [PATH]}, cache: true", "rows.csv"),
    ("agent", "agent: {model: main, prompt: Go, attachments: [PATH]}", "rows.csv"),
    ("skills", "agent: {model: main, prompt: Go, skills: PATH}", "skill"),
    ("job", "job: {prompt: Go, inputs: [PATH], worker: w}", "rows.csv"),
    ("write", "write_file: {path: PATH, content: text}", "new/file"),
    ("edit", "edit_file: {path: PATH, old: old, new: new}", "note"),
];
const WORKERS: &str = "workers: {w: {command: [sh, -c, 'echo done > \"$SPRAG_OUTPUT\"']}}\n";

fn flow(step: &str) -> String {
    let step = step.replace("PATH", "'{{ inputs.path }}'");
    format!("inputs: {{path: string}}\nsteps: [{{id: it, {step}}}]\noutputs: {{it: '{{{{ it }}}}'}}")
}

/// The folders `a/own`, `ab` and `b` hold the same files. `a/in` is a link to the first, and `a/out` to the last.
fn project(model: &MockModel, settings: &str) -> Project {
    let mut project = model.project("");
    project.write("sprag.yaml", &format!("{}\n{settings}{WORKERS}", project.lines("sprag.yaml").join("\n")));
    TOKENS.iter().for_each(|(name, token)| project.set_env(name, token));
    STEPS.iter().for_each(|(name, step, _)| project.write(&format!("{name}.yaml"), &flow(step)));
    for folder in ["a/own", "ab", "b"] {
        project.write(&format!("{folder}/rows.csv"), &format!("name\n{folder}\n"));
        project.write(&format!("{folder}/note"), "old");
        project.write(&format!("{folder}/skill/SKILL.md"), "---\ndescription: A skill\n---\nDo it.");
    }
    link(&project, "a/in", "own");
    link(&project, "a/out", "../b");
    project
}

fn link(project: &Project, name: &str, target: &str) {
    std::fs::create_dir_all(project.path(name).parent().unwrap()).unwrap();
    symlink(target, project.path(name)).unwrap();
}

fn model() -> MockModel {
    MockModel::answering(|_| Reply::text("done"))
}

/// The code of the run's error, or else its status.
fn outcome(api: &Api, workflow: &str, path: &str) -> Value {
    let report = api.run(workflow, json!({"path": path}));
    report["error"].get("code").unwrap_or(&report["status"]).clone()
}

#[test]
fn every_step_is_denied_a_path_that_leads_out_of_the_workspace() {
    let model = model();
    let project = project(&model, TENANTS);
    let server = Server::start(&project);
    for folder in ["../b", "../ab", "../missing", "out", "gone/../out", project.path("b").to_str().unwrap()] {
        for (name, _, inner) in STEPS {
            assert_eq!(
                outcome(&server.tenant("a"), name, &format!("{folder}/{inner}")),
                "denied",
                "{name} in {folder}"
            );
        }
    }
    assert!(model.requests().is_empty() && !project.exists("b/new") && !project.exists("missing"));
    assert_eq!(project.lines("b/note"), ["old"]);
}

#[test]
fn every_step_reaches_the_workspace_by_any_path_that_ends_in_it() {
    let model = model();
    let project = project(&model, TENANTS);
    let server = Server::start(&project);
    for folder in ["own", "in", "../a/own", project.path("a/own").to_str().unwrap()] {
        project.write("a/own/note", "old");
        for (name, _, inner) in STEPS {
            let outcome = outcome(&server.tenant("a"), name, &format!("{folder}/{inner}"));
            assert_eq!(outcome, "completed", "{name} in {folder}");
        }
        assert_eq!([project.lines("a/own/note"), project.lines("a/own/new/file")], [["new"], ["text"]]);
    }
}

#[test]
fn a_run_without_a_tenant_takes_any_path() {
    let model = model();
    let (project, elsewhere) = (project(&model, ""), project(&model, ""));
    let server = Server::start(&project);
    for (name, _, inner) in STEPS {
        assert_eq!(outcome(&server, name, elsewhere.path("b").join(inner).to_str().unwrap()), "completed", "{name}");
    }
}

#[test]
fn a_store_in_the_workspace_is_out_of_reach_whatever_its_name() {
    for store in [".sprag", "kept"] {
        let model = model();
        let project = project(&model, "tenants: {a: {token: '${A}'}}\n");
        project.write("find.yaml", &flow("glob: PATH"));
        let server = Server::with(&project, &["--store", store]);
        let api = server.tenant("a");
        for (name, _, inner) in STEPS {
            assert_eq!(outcome(&api, name, &format!("{store}/{inner}")), "denied", "{name} in {store}");
        }
        assert_eq!(outcome(&api, "find", &format!("{store}/*")), "denied");
        assert_eq!(api.run("find", json!({"path": "**/journal.*"}))["outputs"]["it"], json!([]));
    }
}

#[test]
fn a_search_that_meets_a_link_out_is_denied_unless_it_may_skip_it() {
    let model = model();
    let project = project(&model, TENANTS);
    project.write("all.yaml", &flow("grep: {pattern: PATH}"));
    project.write("some.yaml", &flow("grep: {pattern: PATH, skip: [unreadable]}"));
    link(&project, "a/file", "../b/rows.csv");
    let server = Server::start(&project);
    let search = |name| server.tenant("a").run(name, json!({"path": "^(b|a/own)$"}));
    let own = ["in", "own"].map(|folder| json!({"path": format!("{folder}/rows.csv"), "line": 2, "text": "a/own"}));
    let error = &search("all")["error"];
    assert_eq!((&error["code"], &error["value"]), (&json!("denied"), &json!(own)));
    assert!(error["message"].as_str().unwrap().ends_with(": file, out/"), "{error}");
    assert_eq!(search("some")["outputs"]["it"], json!(own));
}

#[test]
fn a_link_in_the_last_part_is_not_followed_out_even_to_an_equal_file_in_the_cache() {
    let model = model();
    let project = project(&model, TENANTS);
    link(&project, "a/dangling", "../b/made");
    link(&project, "a/skills/one/SKILL.md", "../../../b/skill/SKILL.md");
    project.write("a/copy.csv", "name\nb\n");
    let server = Server::start(&project);
    let api = server.tenant("a");
    assert_eq!([outcome(&api, "write", "dangling"), outcome(&api, "skills", "skills")], ["denied"; 2]);
    assert!(!project.exists("b/made"));

    assert_eq!([outcome(&api, "llm", "copy.csv"), outcome(&api, "llm", "copy.csv")], ["completed"; 2]);
    std::fs::remove_file(project.path("a/copy.csv")).unwrap();
    link(&project, "a/copy.csv", "../b/rows.csv");
    assert_eq!((outcome(&api, "llm", "copy.csv"), model.requests().len()), (json!("denied"), 1));
}

#[test]
fn a_jobs_files_are_not_kept_through_a_link_out() {
    let model = model();
    let project = project(&model, TENANTS);
    project.write("offer.yaml", &flow("job: {prompt: PATH}"));
    let server = Server::start(&project);
    let api = server.tenant("a");
    let run = id(&api.run("offer", json!({"path": "Go"})));
    let claim = until(|| api.post("/v1/jobs/claim", json!({})).ok()["claim"].as_str().map(String::from));
    std::fs::remove_dir_all(project.path("a/.sprag-jobs")).unwrap();
    project.write("b/jobs/other", "");
    link(&project, "a/.sprag-jobs", "../b/jobs");

    api.post(&format!("/v1/claims/{claim}/complete"), json!({"output": "done"})).ok();
    assert_eq!(api.reaches(&run, "failed")["error"]["code"], "denied");
    assert_eq!(outcome(&api, "offer", "Go"), "denied");
    assert_eq!(std::fs::read_dir(project.path("b/jobs")).unwrap().count(), 1);
}
