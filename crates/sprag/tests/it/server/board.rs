//! The job board.

use std::thread;

use serde_json::{Value, json};

use super::rig::{Api, CONFIRM, Reply, Server, id, project};
use crate::project::{pending, until};

const JOB: &str = r#"
    steps: [{id: work, job: {prompt: Name a colour., attempts: 3, validate: [grep, -q, blue]}}]
    outputs: {text: "{{ work.text }}"}"#;

fn claim(api: &Api, body: Value) -> Value {
    until(|| Some(api.post("/v1/jobs/claim", body.clone()).ok()).filter(|grant| grant["claim"].is_string()))
}

fn under(api: &Api, grant: &Value, verb: &str, body: Value) -> Reply {
    api.post(&format!("/v1/claims/{}/{verb}", grant["claim"].as_str().unwrap()), body)
}

fn is_empty(api: &Api) -> bool {
    api.post("/v1/jobs/claim", json!({})).ok()["claim"].is_null()
}

#[test]
fn a_claimed_job_is_judged_and_its_reasons_reach_the_next_claim() {
    let project = project(&[("job", JOB)], "");
    let server = Server::start(&project);
    let run = id(&server.run("job", json!({})));
    let first = claim(&server, json!({"worker": "ann"}));
    assert!(first["prompt"].as_str().unwrap().starts_with("Name a colour."), "{first}");
    assert!(is_empty(&server));
    assert_eq!(server.get("/v1/jobs").ok()["jobs"][0]["lease"]["by"], "ann, for api");
    assert_eq!(project.ok(&["step", &run]), "waiting\n- work: claimed by another worker\n");
    assert_eq!(pending(&under(&server, &first, "complete", json!({"output": "red", "wait": true})).ok()), ["job work"]);
    assert_eq!(under(&server, &first, "complete", json!({"output": "blue"})).refusal(), "409 stale_claim");

    let second = claim(&server, json!({"run": run, "id": "work"}));
    assert!(second["job"]["attempt"] == 2 && second["prompt"].as_str().unwrap().contains("was not accepted"));
    std::fs::write(second["job"]["output_path"].as_str().unwrap(), "blue").unwrap();
    assert_eq!(under(&server, &second, "complete", json!({"wait": true})).ok()["outputs"]["text"], "blue");
    assert_eq!(server.get("/v1/jobs").ok()["jobs"], json!([]));
    assert_eq!(server.post("/v1/claims/nothing/heartbeat", json!({})).refusal(), "404 unknown_run");
}

#[test]
fn a_lease_that_runs_out_gives_its_details_to_the_next_attempt_and_nothing_else() {
    let project = project(&[("job", JOB)], "");
    let server = Server::start(&project);
    server.run("job", json!({}));
    let first = claim(&server, json!({"lease": "3s"}));
    let renewed = under(&server, &first, "heartbeat", json!({"details": {"page": 7}})).ok();
    assert!(renewed["until"].as_str() > first["until"].as_str());
    under(&server, &first, "heartbeat", json!({})).ok();
    std::fs::write(first["job"]["output_path"].as_str().unwrap(), "blue, and then the worker died").unwrap();
    server.kill();

    let server = Server::start(&project);
    let second = claim(&server, json!({}));
    assert_eq!((&second["job"]["attempt"], &second["job"]["details"]), (&json!(2), &json!({"page": 7})));
    assert!(second["prompt"].as_str().unwrap().contains(r#"{"page":7}"#), "{second}");
    assert_eq!(under(&server, &first, "heartbeat", json!({})).refusal(), "409 stale_claim");
    assert_eq!(under(&server, &first, "complete", json!({"output": "blue"})).refusal(), "409 stale_claim");
    assert_eq!(
        under(&server, &second, "complete", json!({"output": "blue", "wait": true})).ok()["status"],
        "completed"
    );
}

#[test]
fn a_lease_runs_out_in_a_live_run_too() {
    let flow = "steps: [{id: busy, effect: read, run: [sh, hold, x]}, {id: work, effect: read, job: {prompt: Go.}}]";
    let project = project(&[("flow", flow)], "");
    let server = Server::start(&project);
    let run = server.start("flow", json!({}));
    claim(&server, json!({"lease": "100ms"}));
    assert_eq!(claim(&server, json!({}))["job"]["attempt"], 2);
    assert_eq!(server.report(&run)["status"], "running");
}

#[test]
fn a_problem_blocks_the_job_until_someone_resumes_the_run() {
    let flow = r#"
        steps:
          - {id: work, after: [], job: {prompt: Go.}}
          - {id: other, after: [], ask: {prompt: "?"}}"#;
    let project = project(&[("flow", flow)], "");
    let server = Server::start(&project);
    let run = id(&server.run("flow", json!({})));
    let give_up =
        || under(&server, &claim(&server, json!({})), "complete", json!({"problem": "no", "wait": true})).ok();
    assert_eq!(give_up()["status"], "blocked");
    assert_eq!(pending(&server.act(&run, "answer", json!({"value": "", "wait": true})).ok()), ["block work"]);
    assert_eq!(pending(&server.act(&run, "resume", json!({"wait": true})).ok()), ["job work"]);
    assert_eq!(give_up()["pending"][0]["permitted"], "stop");
    assert_eq!(pending(&server.act(&run, "resume", json!({"wait": true})).ok()), ["block work"]);
    assert_eq!(pending(&server.act(&run, "release", json!({"wait": true})).ok()), ["job work"]);
}

#[test]
fn a_run_that_is_marked_paused_or_cancelled_offers_no_job() {
    let project = project(&[("job", JOB), ("confirm", CONFIRM)], "");
    let server = Server::start(&project);
    let (run, other) = (id(&server.run("job", json!({}))), id(&server.run("confirm", json!({}))));
    for (stop, body, go) in [("supersede", json!({"by": other}), "admit"), ("pause", json!({}), "resume")] {
        server.act(&run, stop, body).ok();
        assert!(is_empty(&server) && server.get("/v1/jobs").ok()["jobs"] == json!([]), "{stop}");
        assert_eq!(server.post("/v1/jobs/claim", json!({"run": run})).ok()["claim"], Value::Null);
        server.act(&run, go, json!({"wait": true})).ok();
    }
    let grant = claim(&server, json!({}));
    assert_eq!(server.act(&run, "duplicate", json!({"of": other})).ok()["pending"], json!([]));
    assert_eq!(under(&server, &grant, "complete", json!({"output": "blue"})).refusal(), "409 stale_claim");
    server.act(&run, "admit", json!({"wait": true})).ok();
    assert_eq!(under(&server, &grant, "heartbeat", json!({})).refusal(), "409 stale_claim");
    let grant = claim(&server, json!({}));
    server.act(&run, "cancel", json!({})).ok();
    assert_eq!(under(&server, &grant, "heartbeat", json!({})).refusal(), "409 stale_claim");
}

#[test]
fn workers_that_race_through_two_servers_never_share_a_job() {
    let flow = r#"
        steps:
          - id: all
            for_each: {in: [0, 1, 2, 3], steps: [{id: work, effect: read, job: {prompt: "{{ item }}."}}], result: "{{ work.text }}"}
        outputs: {all: "{{ all }}"}"#;
    let project = project(&[("flow", flow), ("confirm", CONFIRM)], "");
    let servers = [Server::start(&project), Server::start(&project)];
    let runs = [(); 3].map(|()| id(&servers[0].run("flow", json!({}))));
    let first = servers[0].get("/v1/jobs?limit=7").ok();
    let rest = servers[0].get(&format!("/v1/jobs?cursor={}", first["next"].as_str().unwrap())).ok();
    assert_eq!([&first, &rest].map(|page| page["jobs"].as_array().unwrap().len()), [7, 5]);
    assert_eq!(servers[0].post("/v1/jobs/claim", json!({"workflow": "confirm"})).ok()["claim"], Value::Null);

    thread::scope(|scope| {
        for api in servers.iter().cycle().take(4).map(|server| &server.api) {
            scope.spawn(move || {
                for grant in (0..3).map(|_| claim(api, json!({}))) {
                    assert_eq!(grant["job"]["attempt"], 1);
                    under(api, &grant, "complete", json!({"output": grant["prompt"].as_str().unwrap()[..1]})).ok();
                }
            });
        }
    });
    for run in runs {
        assert_eq!(servers[1].reaches(&run, "completed")["outputs"]["all"], json!(["0", "1", "2", "3"]));
    }
}

#[test]
fn the_jobs_of_a_batch_from_the_command_line_can_be_claimed_and_finish_it() {
    let project = project(&[("job", &format!("{JOB}\n    inputs: {{n: integer}}"))], "");
    project.write("rows.csv", "n\n1\n2\n");
    assert_eq!(
        project.sprag(&["run", "job.yaml", "--each", "rows.csv", "--out", "out.csv", "--id", "b"]).code,
        Some(3)
    );
    let server = Server::start(&project);
    for _ in 0..2 {
        under(&server, &claim(&server, json!({})), "complete", json!({"output": "blue", "wait": true})).ok();
    }
    server.reaches("b", "completed");
    assert_eq!(project.lines("out.csv").iter().filter(|line| line.contains("blue")).count(), 2);
}
