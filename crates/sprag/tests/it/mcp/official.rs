//! The official servers and the Python SDK, over both transports.

use std::io;
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::thread;

use serde_json::{Value, json};

use super::{assert_says, assert_uncertain, flow, one_call, packages, shop, source, with};
use crate::project::{Project, Running, until};

/// `server-everything` would bind every interface. Given a path for a port, it binds a Unix socket, which this offers on
/// loopback.
fn everything_over_http(project: &Project) -> (Running, Value) {
    let (socket, mut command) = (project.path("socket"), project.command(packages::official("everything")));
    let server = project.spawn_command(command.arg("streamableHttp").env("PORT", &socket));
    until(|| UnixStream::connect(&socket).ok());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let mut far = UnixStream::connect(&socket).unwrap();
            let (mut near_in, mut far_out) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            thread::spawn(move || (io::copy(&mut near_in, &mut far_out), far_out.shutdown(Shutdown::Both)));
            thread::spawn(move || (io::copy(&mut far, &mut near), near.shutdown(Shutdown::Both)));
        }
    });
    (server, json!({"url": url}))
}

pub fn shop_over_http(project: &Project) -> (Running, Value) {
    let server = project.spawn_command(project.command(packages::python()).args([&source("shop.py"), "http"]));
    let port = until(|| project.lines("port").pop());
    (server, json!({"url": format!("http://127.0.0.1:{port}/mcp")}))
}

#[test]
fn every_kind_of_result_of_server_everything_arrives_over_both_transports() {
    let host = Project::new();
    let (_server, remote) = everything_over_http(&host);
    for server in [json!({"command": [packages::official("everything"), "stdio"]}), remote] {
        let steps = r#"
            steps:
              - {id: echo, call: {tool: s.echo, args: {message: "é\n{x}"}}}
              - {id: weather, call: {tool: s.get-structured-content, args: {location: Chicago}}}
              - {id: image, call: s.get-tiny-image}
              - {id: links, call: {tool: s.get-resource-links, args: {count: 2}}}
              - {id: blob, call: {tool: s.get-resource-reference, args: {resourceType: Blob}}}
              - {id: slow, call: {tool: s.trigger-long-running-operation, args: {duration: 0.1, steps: 2}}}
              - {id: wrong, call: {tool: s.get-sum, args: {a: one}}, on_error: {result: "{{ error.code }}"}}
            outputs: {all: "{{ [echo.text, weather.output, image.content, links.text, blob.content, slow.text, wrong] }}"}"#;
        let all = &Project::new().outputs(&flow(&server, steps), &[])["all"];
        assert_eq!(all[0], "Echo: é\n{x}");
        assert!(all[1]["temperature"].is_number(), "{all}");
        assert_eq!(all[2][1]["data"]["mime"], "image/png");
        assert!(all[2][1]["data"]["$bytes"].as_str().unwrap().starts_with("iVBOR"));
        assert_eq!(all[3].as_str().unwrap().matches("demo://resource/").count(), 2, "{all}");
        assert!(all[4][1]["resource"]["blob"]["$bytes"].is_string(), "{all}");
        assert!(all[5].as_str().unwrap().contains("completed"), "{all}");
        assert_eq!(all[6], "tool_failed");
    }
}

#[test]
fn server_filesystem_works_in_the_workspace() {
    let project = Project::new();
    let steps = r#"
        steps:
          - {id: put, call: {tool: s.write_file, args: {path: note.txt, content: hello}}}
          - {id: got, call: {tool: s.read_text_file, args: {path: note.txt}}}
          - {id: absent, call: {tool: s.read_text_file, args: {path: "{{ got.text }}.txt"}}}"#;
    let error = project.error(&flow(&json!({"command": [packages::official("filesystem"), "."]}), steps), &[]);
    assert_says(&error, "tool_failed", "hello.txt");
    assert_eq!(project.lines("note.txt"), ["hello"]);
}

#[test]
fn a_python_server_answers_in_both_revisions_over_both_transports() {
    let host = Project::new();
    let (_server, remote) = shop_over_http(&host);
    for (server, protocol) in [shop(), remote].iter().flat_map(|it| [(it, "2026-07-28"), (it, "2025-11-25")]) {
        let steps = r#"
            steps:
              - {id: sum, call: {tool: s.add, args: {a: 9007199254740993, b: 2}}}
              - {id: routed, call: {tool: s.route, args: {region: " Zürich"}}}
              - {id: logo, call: s.logo}
              - {id: closed, call: s.refuse, on_error: {result: "{{ error }}"}}
            outputs: {all: "{{ [sum.output.result, routed.text, logo.text] }}", error: "{{ closed }}"}"#;
        let outputs = Project::new().outputs(&flow(&with(server.clone(), "protocol", json!(protocol)), steps), &[]);
        assert_eq!(outputs["all"], json!([9007199254740995_u64, " Zürich", "[image/png, 4 bytes]"]));
        assert_says(&outputs["error"], "tool_failed", "the till is closed");
    }
}

#[test]
fn a_python_server_that_dies_in_a_write_leaves_it_uncertain() {
    let host = Project::new();
    let (_server, remote) = shop_over_http(&host);
    assert_uncertain(&Project::new().run(&one_call(&remote, "crash", json!({})), &[]), "no reply");
    assert_uncertain(&host.run(&one_call(&shop(), "crash", json!({})), &[]), "exited with code 3");
    assert_eq!(host.lines("ledger"), ["crashed", "crashed"]);
}

#[test]
fn the_python_example_runs() {
    let mut project = Project::new();
    project.set_env("PATH", packages::python().parent().unwrap().to_str().unwrap());
    for file in ["latency.yaml", "tools.py"] {
        std::fs::copy(format!("{}/../../examples/python/{file}", env!("CARGO_MANIFEST_DIR")), project.path(file))
            .unwrap();
    }
    assert_eq!(project.drive(&["run", "latency.yaml"])["outputs"], json!({"mean": 25.0, "outliers": [61.0]}));
}
