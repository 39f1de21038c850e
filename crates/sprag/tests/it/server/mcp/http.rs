//! The protocol over HTTP.

use serde_json::{Value, json};

use super::{GREET, MODERN, Told, VERSION, modern, notification, request, tool, with_meta};
use crate::project::until;
use crate::server::rig::{Api, CONFIRM, SLOW, Server, TENANTS, project};

#[track_caller]
fn call(api: &Api, name: &str, arguments: Value) -> Told {
    Told::of(&api.post("/mcp", request(1, "tools/call", tool(name, arguments))).ok())
}

fn routed(api: &Api, version: &str, method: &str) -> Api {
    api.header("MCP-Protocol-Version", version).header("Mcp-Method", method)
}

#[test]
fn each_fault_has_its_code_and_status() {
    let project = project(&[("greet", GREET)], "");
    let server = Server::start(&project);
    let greet = request(1, "tools/call", modern(tool("greet", json!({"name": "Ada"}))));
    let (calling, list) = (routed(&server, MODERN, "tools/call"), |params| request(1, "tools/list", params));
    for (api, message, status, code) in [
        (server.api.clone(), greet.clone(), 400, -32020),
        (calling.clone(), greet.clone(), 400, -32020),
        (calling.header("Mcp-Name", "other"), greet.clone(), 400, -32020),
        (calling.header("Mcp-Name", "greet").header("Mcp-Name", "other"), greet.clone(), 400, -32020),
        (calling.clone(), list(modern(json!({}))), 400, -32020),
        (routed(&server, MODERN, "tools/list"), list(json!({})), 400, -32602),
        (routed(&server, "2099", "tools/list"), list(with_meta(modern(json!({})), VERSION, "2099")), 400, -32022),
        (routed(&server, "2099", "tools/list"), list(json!({})), 400, -32022),
        (routed(&server, MODERN, "nope"), request(1, "nope", modern(json!({}))), 404, -32601),
        (server.api.clone(), request(1, "nope", json!({})), 200, -32601),
        (server.api.clone(), json!([]), 400, -32600),
    ] {
        let (got, reply) = api.post("/mcp", message.clone()).json();
        assert_eq!((got, &reply["error"]["code"]), (status, &json!(code)), "{message}: {reply}");
    }
    assert_eq!(server.request("POST", "/mcp", b"{").json().1["error"]["code"], -32700);
    assert_eq!(server.get("/mcp").status, 405);
    assert_eq!(server.key("k").post("/mcp", greet.clone()).refusal(), "400 invalid_request");
    assert_eq!(
        server.header("Origin", "http://example.com").post("/mcp", greet.clone()).refusal(),
        "403 foreign_origin"
    );
    let accepted = server.post("/mcp", notification("notifications/initialized", json!({})));
    assert_eq!((accepted.status, &*accepted.text()), (202, ""));
    assert!(server.runs("").is_empty());
    Told::of(&calling.header("Mcp-Name", "=?base64?Z3JlZXQ=?=").post("/mcp", greet).ok()).is("completed", "Ada");
    assert_eq!(server.get("/openapi.json").ok()["paths"]["/mcp"]["post"]["operationId"], "mcp");
}

#[test]
fn progress_comes_as_events_to_a_client_that_takes_them() {
    let project = project(&[("greet", GREET)], "");
    let server = Server::start(&project);
    let greet = request(1, "tools/call", with_meta(tool("greet", json!({"name": "Ada"})), "progressToken", 5));
    let events = server.header("Accept", "application/json, text/event-stream").post("/mcp", greet.clone());
    let messages: Vec<Value> = events.map(|frame| frame.data).collect();
    assert_eq!((messages.len(), &messages[2]["params"]["message"]), (4, &json!("almost")));
    Told::of(&messages[3]).is("completed", "Ada");
    Told::of(&server.header("Accept", "application/json").post("/mcp", greet).ok()).is("completed", "Ada");
}

#[test]
fn hanging_up_ends_the_wait_and_a_repeat_with_the_key_finds_the_run() {
    let project = project(&[("slow", SLOW)], "capacity: {streams: 1}");
    let server = Server::start(&project);
    let slow = request(1, "tools/call", with_meta(tool("slow", json!({})), "sprag/idempotencyKey", "k"));
    let connection = server.begin("POST", "/mcp", slow.to_string().as_bytes());
    project.await_file("x.held");
    call(&server, "slow", json!({"name": "y"})).is_refused("too_many", "");
    drop(connection);
    let repeat = || {
        Some(Told::of(&server.post("/mcp?wait=1ms", slow.clone()).ok())).filter(|told| told.data["status"] == "running")
    };
    let run = until(repeat).is("running", "NOT DONE");
    project.release("x");
    call(&server, "sprag_get_run", json!({"run": run, "wait": true})).is("completed", "");
    assert_eq!((project.lines("log"), server.runs("").len()), (vec!["x".into()], 1));
}

#[test]
fn a_tenant_needs_its_token_and_reaches_nothing_of_another() {
    let job = "steps: [{id: a, effect: read, job: {prompt: Work.}}]";
    let project = project(&[("confirm", CONFIRM), ("job", job)], TENANTS);
    let server = Server::start(&project);
    let (a, b) = (server.tenant("a"), server.tenant("b"));
    assert_eq!(server.post("/mcp", request(1, "tools/list", json!({}))).refusal(), "401 unauthorized");
    let run = call(&a, "confirm", json!({})).is("waiting", "");
    call(&a, "job", json!({})).is("waiting", "");
    for name in ["sprag_get_run", "sprag_approve", "sprag_cancel"] {
        call(&b, name, json!({"run": run})).is_refused("unknown_run", "");
    }
    assert_eq!(call(&b, "sprag_list_runs", json!({})).data["runs"], json!([]));
    assert_eq!(call(&b, "sprag_claim_job", json!({})).data["claim"], Value::Null);
    let claim = call(&a, "sprag_claim_job", json!({})).data["claim"].take();
    call(&b, "sprag_complete_job", json!({"claim": claim, "output": "x"})).is_refused("unknown_run", "");
    call(&a, "sprag_approve", json!({"run": run})).is("completed", "");
    assert!(project.ok(&["events", &run]).contains("a (mcp)"));
}
