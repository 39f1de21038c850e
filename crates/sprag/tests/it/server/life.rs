//! Starting, stopping and crashing, other processes on the same store, and edits of the folder.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde_json::{Value, json};

use super::rig::{CONFIRM, POST, SLOW, Server, id, project};
use crate::project::{pending, until};

const WRITE: &str = "steps: [{id: pay, shell: 'echo paid >> paid; sh hold w'}]";

#[test]
fn after_a_crash_reads_go_on_and_a_cut_write_waits_for_a_person() {
    let project = project(&[("slow", SLOW), ("write", WRITE), ("post", POST)], "");
    let server = Server::start(&project);
    let done = id(&server.run("post", json!({})));
    let [read, write] = ["slow", "write"].map(|name| server.start(name, json!({})));
    ["x.held", "w.held"].iter().for_each(|file| project.await_file(file));
    let before = project.ok(&["events", &done]);
    server.kill();
    project.release("x");

    let server = Server::start(&project);
    server.reaches(&read, "completed");
    assert_eq!(pending(&server.reaches(&write, "uncertain")), ["uncertain pay"]);
    assert!(!project.is_held("w"));
    let resolved = server.act(&write, "resolve", json!({"outcome": "completed", "wait": true})).ok();
    assert_eq!((&resolved["status"], project.lines("paid").len()), (&json!("completed"), 1));
    assert_eq!(project.ok(&["events", &done]), before);
}

#[test]
fn a_write_resolved_while_no_server_runs_goes_on_when_one_starts() {
    let project = project(&[("write", WRITE)], "");
    let server = Server::start(&project);
    let run = server.start("write", json!({}));
    project.await_file("w.held");
    server.kill();
    assert!(project.ok(&["resolve", &run, "completed"]).contains("A server takes it from here"));
    Server::start(&project).reaches(&run, "completed");
}

#[test]
fn of_the_command_lines_runs_only_those_whose_owner_died_are_taken_up() {
    let project = project(&[("slow", SLOW), ("confirm", CONFIRM)], "");
    let [dead, live] = ["dead", "live"].map(|name| {
        let running = project.spawn(&["run", "slow.yaml", "--id", name, "-i", &format!("name={name}"), "--json"]);
        project.await_file(&format!("{name}.held"));
        until(|| project.ok(&["events", name]).contains("step_started").then_some(()));
        running
    });
    dead.kill();
    project.release("dead");
    project.ok(&["start", "slow.yaml", "--id", "recorded"]);
    project.drive(&["run", "confirm.yaml", "--id", "parked"]);

    let server = Server::start(&project);
    server.reaches("dead", "completed");
    assert_eq!(["live", "recorded"].map(|run| server.report(run)["status"].clone()), ["running", "queued"]);
    assert_eq!(server.act("parked", "approve", json!({"wait": true})).ok()["status"], "completed");
    server.terminate();
    project.release("live");
    assert_eq!(live.wait().report()["status"], "completed");
    assert!(!project.ok(&["events", "live"]).contains("run_resumed"));
}

#[test]
fn decisions_from_the_command_line_reach_parked_and_running_runs() {
    let live = "steps: [{id: busy, effect: read, run: [sh, hold, x]}, {id: got, receive: {channel: in, count: 1}}]";
    let project = project(&[("confirm", CONFIRM), ("live", live)], "");
    let server = Server::start(&project);
    let (parked, running) = (id(&server.run("confirm", json!({}))), server.start("live", json!({})));
    project.await_file("x.held");
    project.ok(&["answer", &parked, "--value", "no"]);
    assert_eq!(server.reaches(&parked, "completed")["outputs"]["sure"], false);
    project.ok(&["send", &running, "in", "--value", "7"]);
    assert_eq!(project.sprag(&["cancel", &running, "--json"]).json()["partial"]["got"], 7);
}

#[test]
fn time_alone_wakes_a_parked_run_also_after_a_restart() {
    let ask = "steps: [{id: q, ask: {prompt: '?', timeout: 2s, default: none}}]\noutputs: {q: '{{ q }}'}";
    let project = project(&[("ask", ask), ("nap", "steps: [{id: nap, sleep: 11s}]")], "");
    project.write("mute.yaml", "steps: [{id: got, timeout: 11s, receive: {channel: in}}]");
    let server = Server::start(&project);
    let parked = ["ask", "nap", "mute"].map(|name| id(&server.run(name, json!({}))));
    assert_eq!(server.report(&parked[1])["status"], "waiting");
    server.kill();
    let server = Server::start(&project);
    assert_eq!(server.reaches(&parked[0], "completed")["outputs"]["q"], "none");
    server.reaches(&parked[1], "completed");
    assert_eq!(server.reaches(&parked[2], "failed")["error"]["code"], "timeout");
}

#[test]
fn sigterm_lets_steps_finish_within_the_grace_and_the_next_server_goes_on() {
    let project = project(&[("slow", SLOW)], "");
    let server = Server::with(&project, &["--grace", "50s"]);
    let waiting = server.begin("POST", "/v1/runs", br#"{"workflow": "slow", "wait": true}"#);
    project.await_file("x.held");
    server.process.signal(nix::sys::signal::Signal::SIGTERM);
    until(|| std::net::TcpStream::connect(&server.address).err());
    project.release("x");
    let report = super::rig::Reply::read(waiting).ok();
    assert!(report["status"] == "paused" && report["partial"]["wait"].is_object(), "{report}");
    let done = server.process.wait();
    assert!(done.code == Some(0) && done.stderr.contains(&format!("Paused 1 run ({})", id(&report))), "{done:?}");
    assert!(!project.exists("log"));
    Server::start(&project).reaches(&id(&report), "completed");
}

#[test]
fn sigterm_reports_a_write_that_did_not_settle_and_tells_those_who_watch() {
    let project = project(&[("write", WRITE)], "");
    let server = Server::with(&project, &["--grace", "0s"]);
    let run = server.start("write", json!({}));
    project.await_file("w.held");
    let events = server.get(&format!("/v1/runs/{run}/events"));
    let done = server.terminate();
    assert!(done.stderr.contains(&format!("sprag resolve {run} pay absent")), "{done:?}");
    assert!(!project.is_held("w"));
    let last = events.last().unwrap();
    assert_eq!((&*last.event, &last.data["error"]["code"]), ("error", &json!("shutting_down")));
}

#[test]
fn a_run_that_cannot_be_resumed_is_closed_after_a_crash() {
    let project = project(&[("live", &format!("durability: none\n{WRITE}"))], "");
    let server = Server::start(&project);
    let run = server.start("live", json!({}));
    project.await_file("w.held");
    server.kill();
    assert_eq!(pending(&Server::start(&project).reaches(&run, "cancelled")), ["uncertain pay"]);
}

#[test]
fn a_run_paused_for_a_missing_secret_goes_on_when_a_server_has_it() {
    let flow = "steps: [{id: q, ask: {prompt: '?'}}, {id: a, run: {command: ['true'], env: {K: '{{ secrets.K }}'}}}]";
    let mut project = project(&[("flow", flow)], "");
    project.set_env("K", "a-long-secret");
    let run = id(&Server::start(&project).run("flow", json!({})));
    let secret = project.env.pop().unwrap();
    let server = Server::start(&project);
    assert_eq!(
        server.act(&run, "answer", json!({"value": "", "wait": true})).ok()["error"]["code"],
        "missing_variable"
    );
    assert!(server.terminate().stderr.contains("variable K is not set"));
    project.env.push(secret);
    Server::start(&project).reaches(&run, "completed");
}

#[test]
fn an_edit_is_picked_up_and_a_broken_one_leaves_the_last_good_version() {
    let project = project(&[("flow", "outputs: {v: '{% include \"v.md\" %}'}"), ("confirm", CONFIRM)], "");
    project.write("v.md", "1");
    project.write("compose.yaml", "services: {}");
    let server = Server::start(&project);
    let (version, parked) =
        (|| server.run("flow", json!({}))["outputs"]["v"].clone(), server.run("confirm", json!({})));
    assert_eq!(version(), "1");
    project.write("v.md", "2");
    assert_eq!(version(), "2");

    project.write("flow.yaml", "outputs: {v: '{{ nope }}'}");
    project.write("new.yaml", "steps: [");
    project.write("twin.yaml", "name: flow\noutputs: {v: twin}");
    assert_eq!(version(), "2");
    assert_eq!(server.post("/v1/runs", json!({"workflow": "new"})).refusal(), "424 invalid_workflow");
    let listed = server.get("/v1/workflows").ok();
    let problems: Vec<Value> =
        listed["problems"].as_array().unwrap().iter().map(|it| json!([it["file"], it["served"]])).collect();
    assert_eq!(json!(problems), json!([["flow.yaml", true], ["new.yaml", false], ["twin.yaml", false]]));

    project.write("flow.yaml", "outputs: {v: 3}");
    assert_eq!(version(), 3);
    std::fs::remove_file(project.path("confirm.yaml")).unwrap();
    assert_eq!(server.post("/v1/runs", json!({"workflow": "confirm"})).refusal(), "404 unknown_workflow");
    assert_eq!(server.act(&id(&parked), "approve", json!({"wait": true})).ok()["status"], "completed");
    let told = server.terminate().stderr;
    assert!(told.contains("flow.yaml:1:") && told.contains("its last good version is served"), "{told}");
}

#[test]
fn kills_under_load_lose_no_acknowledged_run_and_repeat_no_write() {
    let project = project(&[("post", POST)], "capacity: {running: 4}");
    let (next, mut acknowledged) = (AtomicUsize::new(0), Vec::new());
    for round in 1..=4 {
        let server = Server::start(&project);
        let api = server.api.clone();
        let client = || {
            let attempt = || {
                let text = next.fetch_add(1, Ordering::Relaxed).to_string();
                let body = json!({"workflow": "post", "inputs": {"text": text}});
                Some((id(&api.try_post("/v1/runs", &body)?), text))
            };
            std::iter::from_fn(attempt).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let clients = [(); 4].map(|()| scope.spawn(client));
            until(|| (next.load(Ordering::Relaxed) > round * 40).then_some(()));
            server.kill();
            acknowledged.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));
        });
    }
    let server = Server::start(&project);
    until(|| server.runs("status=queued,running,paused").is_empty().then_some(()));
    let log = project.lines("log");
    assert!(acknowledged.len() > 50, "{}", acknowledged.len());
    for (run, text) in acknowledged {
        let (status, written) =
            (server.report(&run)["status"].clone(), log.iter().filter(|line| **line == text).count());
        assert!(
            (status == "completed" && written == 1) || (status == "uncertain" && written <= 1),
            "{status} {written}"
        );
    }
}
