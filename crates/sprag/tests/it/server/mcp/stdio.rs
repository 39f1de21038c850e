//! The protocol on stdin and stdout.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{GREET, MODERN, Piped, Told, VERSION, modern, notification, request, tool, with_meta};
use crate::project::until;
use crate::server::rig::{CONFIRM, POST, SLOW, Server, id, project};

#[test]
fn both_revisions_are_spoken_each_with_its_own_methods() {
    let project = project(&[("greet", GREET)], "");
    let mut mcp = Piped::start(&project, &[]);
    for (asked, given) in [("2024-11-05", "2024-11-05"), ("2025-11-25", "2025-11-25"), ("1999", "2025-11-25")] {
        assert_eq!(mcp.ask("initialize", json!({"protocolVersion": asked}))["result"]["protocolVersion"], given);
    }
    assert_eq!(mcp.ask("ping", json!({}))["result"], json!({}));
    assert_eq!(mcp.ask("server/discover", modern(json!({})))["result"]["supportedVersions"], json!([MODERN]));
    let called = mcp.ask("tools/call", modern(tool("greet", json!({"name": "Ada"}))));
    assert_eq!(called["result"]["resultType"], "complete");
    assert_eq!(Told::of(&called).data["outputs"], json!({"greeting": "Hello, Ada"}));
    assert_eq!(mcp.ask("initialize", modern(json!({})))["error"]["code"], -32601);
    let future = mcp.ask("tools/list", with_meta(modern(json!({})), VERSION, "2099-01-01"))["error"].take();
    assert_eq!((&future["code"], &future["data"]["supported"]), (&json!(-32022), &json!([MODERN])));
    assert_eq!(mcp.close(), Some(0));
}

#[test]
fn bad_messages_get_errors_and_notifications_get_nothing() {
    let project = project(&[("greet", GREET), ("broken", "steps: [{id: a, nonsense: 1}]")], "");
    let mut mcp = Piped::start(&project, &[]);
    let call = |params| request(1, "tools/call", params).to_string();
    for (line, id, code, words) in [
        ("{".into(), Value::Null, -32700, "cannot be read"),
        ("[".repeat(200), Value::Null, -32600, "nested"),
        ("x".repeat(33 << 20), Value::Null, -32600, "32 MiB"),
        (json!([request(1, "ping", json!({}))]).to_string(), Value::Null, -32600, "one object"),
        (request(Value::Null, "ping", json!({})).to_string(), Value::Null, -32600, "`id`"),
        (json!({"id": 1, "method": "ping"}).to_string(), json!(1), -32600, "`jsonrpc`"),
        (request(1, "prompts/list", json!({})).to_string(), json!(1), -32601, "prompts/list"),
        (request(1, "server/discover", json!({})).to_string(), json!(1), -32602, VERSION),
        (request(1, "tools/list", json!({"cursor": "x"})).to_string(), json!(1), -32602, "`cursor`"),
        (call(json!([])), json!(1), -32602, "`params`"),
        (call(json!({})), json!(1), -32602, "`name`"),
        (call(tool("greet", json!("Ada"))), json!(1), -32602, "`arguments`"),
        (call(tool("gret", json!({}))), json!(1), -32602, "`greet`"),
        (call(tool("broken", json!({}))), json!(1), -32602, "its file has errors"),
    ] {
        mcp.send(notification("tools/call", tool("greet", json!({"name": "Ada"}))));
        mcp.send(json!({"jsonrpc": "2.0", "id": 7, "result": {}}));
        mcp.send("");
        mcp.send(line);
        let reply = mcp.next();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(code)), "{reply}");
        assert!(reply["error"]["message"].as_str().unwrap().contains(words), "{reply}");
    }
    assert_eq!(mcp.call("sprag_list_runs", json!({"status": "completed,running"})).data["runs"], json!([]));
    assert_eq!(mcp.close(), Some(0));
}

#[test]
fn calls_run_side_by_side_and_cancelling_one_ends_only_its_wait() {
    let project = project(&[("slow", SLOW)], "");
    let mut mcp = Piped::start(&project, &[]);
    for name in ["x", "y"] {
        mcp.send(request(name, "tools/call", tool("slow", json!({"name": name}))));
        project.await_file(&format!("{name}.held"));
    }
    mcp.send(request("y", "ping", json!({})));
    assert_eq!(mcp.next()["error"]["code"], -32600);
    mcp.send(notification("notifications/cancelled", json!({"requestId": "x"})));
    until(|| mcp.call("sprag_list_runs", json!({"status": "running"})).data["runs"].get(1).map(drop));
    project.release("x");
    until(|| mcp.call("sprag_list_runs", json!({"status": "completed"})).data["runs"].get(0).map(drop));
    project.release("y");
    assert_eq!(mcp.next()["id"], "y");
    assert_eq!(project.lines("log"), ["x", "y"]);
    assert_eq!(mcp.close(), Some(0));
}

#[test]
fn a_request_beyond_those_in_flight_is_refused_and_starts_nothing() {
    let project = project(&[("post", POST)], "");
    let mut mcp = Piped::start(&project, &[]);
    for id in 0..256 {
        mcp.send(request(id, "subscriptions/listen", modern(json!({"notifications": {}}))));
        assert_eq!(mcp.next()["method"], "notifications/subscriptions/acknowledged");
    }
    assert_eq!(mcp.ask("tools/call", tool("post", json!({})))["error"]["data"]["code"], "too_many");
    mcp.send(notification("notifications/cancelled", json!({"requestId": 0})));
    mcp.call("post", json!({})).is("completed", "");
    assert_eq!(project.lines("log"), ["tick"]);
}

#[test]
fn progress_names_the_run_and_passes_its_emits_on() {
    let project = project(&[("greet", GREET)], "");
    let mut mcp = Piped::start(&project, &[]);
    mcp.send(request(1, "tools/call", with_meta(tool("greet", json!({"name": "Ada"})), "progressToken", "t")));
    let heard = [(); 3].map(|()| mcp.next()["params"].take());
    let first = format!("waiting for the run {}", Told::of(&mcp.next()).is("completed", "Hello, Ada"));
    let note = |count: u32, message: &str| json!({"progressToken": "t", "progress": count, "message": message});
    assert_eq!(heard, [note(1, &first), note(2, "thinking"), note(3, "almost")]);
}

#[test]
fn a_new_workflow_is_announced_in_either_revision() {
    let project = project(&[], "");
    let (mut old, mut new) = (Piped::start(&project, &[]), Piped::start(&project, &[]));
    let greeting = old.ask("initialize", json!({"protocolVersion": "2025-11-25"}));
    assert_eq!(greeting["result"]["capabilities"]["tools"]["listChanged"], true);
    old.send(notification("notifications/initialized", json!({})));
    old.ask("ping", json!({}));
    new.send(request(9, "subscriptions/listen", modern(json!({"notifications": {"toolsListChanged": true}}))));
    assert_eq!(new.next()["params"]["notifications"], json!({"toolsListChanged": true}));
    project.write("draft", GREET);
    std::fs::rename(project.path("draft"), project.path("greet.yaml")).unwrap();
    assert_eq!(old.next(), notification("notifications/tools/list_changed", json!({})));
    let marked = json!({"_meta": {"io.modelcontextprotocol/subscriptionId": 9}});
    assert_eq!(new.next(), notification("notifications/tools/list_changed", marked));
    assert_eq!(old.tools()[0]["name"], "greet");
}

#[test]
fn a_step_neither_reads_nor_writes_the_protocol() {
    let flow = "{steps: [{id: a, shell: 'echo noise; cat'}], outputs: {said: '{{ a.stdout }}'}}";
    let project = project(&[("noisy", flow)], "");
    Piped::start(&project, &[]).call("noisy", json!({})).is("completed", "noise");
}

#[test]
fn closing_stdin_or_a_signal_pauses_a_run_which_the_next_server_finishes() {
    for by_signal in [false, true] {
        let project = project(&[("slow", SLOW)], "");
        let mut mcp = Piped::start(&project, &["--grace", "10ms"]);
        mcp.send(request(1, "tools/call", tool("slow", json!({}))));
        project.await_file("x.held");
        match by_signal {
            true => kill(Pid::from_raw(mcp.child.id() as i32), Signal::SIGTERM).unwrap(),
            false => mcp.stdin = None,
        }
        let run = Told::of(&mcp.next()).is("paused", "NOT DONE");
        assert_eq!(until(|| mcp.child.try_wait().unwrap()).code(), Some(0));
        assert!(!project.exists("log"));
        project.release("x");
        let mut next = Piped::start(&project, &[]);
        until(|| (next.call("sprag_get_run", json!({"run": run})).data["status"] == "completed").then_some(()));
        assert_eq!(project.lines("log"), ["x"]);
    }
}

#[test]
fn the_runs_of_a_live_server_are_left_to_it_and_taken_up_once_it_has_gone() {
    let flow = "steps: [{id: q, ask: {prompt: '?', type: boolean}}, {id: who, shell: 'echo ${WHO:-mcp} >> log'}]";
    let mut project = project(&[("flow", flow)], "");
    let mut mcp = Piped::start(&project, &[]);
    project.set_env("WHO", "serve");
    let server = Server::start(&project);
    let [last, runs @ ..] = [(); 7].map(|()| id(&server.run("flow", json!({}))));
    for run in &runs {
        project.ok(&["approve", run]);
        server.reaches(run, "completed");
    }
    assert_eq!(project.lines("log"), ["serve"; 6]);
    server.kill();
    mcp.call("sprag_approve", json!({"run": last})).is("completed", "completed");
    assert_eq!(project.lines("log")[6..], ["mcp"]);
}

#[test]
fn a_run_that_no_server_drives_is_not_said_to_go_on() {
    let project = project(&[("confirm", CONFIRM)], "");
    project.drive(&["run", "confirm.yaml", "--id", "r"]);
    project.ok(&["approve", "r"]);
    Piped::start(&project, &[]).call("sprag_get_run", json!({"run": "r"})).is("waiting", "`sprag resume r`");
}

#[test]
fn a_call_gives_its_run_the_trace_that_it_names() {
    let (project, parent) = (project(&[("post", POST)], ""), "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    let params = with_meta(tool("post", json!({})), "traceparent", parent);
    let run = Told::of(&Piped::start(&project, &[]).ask("tools/call", params)).is("completed", "completed");
    assert!(project.ok(&["events", &run]).contains(parent));
}
