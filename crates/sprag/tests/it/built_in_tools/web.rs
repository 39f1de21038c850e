//! `web_fetch`, against servers of the test's own on loopback.

use serde_json::json;

use super::{Agent, Call, assert_says};
use crate::mock_model::{MockModel, Reply};

fn fetch(url: String) -> Call {
    ("web_fetch", json!({"url": url}))
}

fn page(mime: &str, body: &[u8]) -> Reply {
    Reply::bare(200).header("content-type", mime).bytes(body.into())
}

fn by_name(server: &MockModel) -> String {
    server.origin().replace("127.0.0.1", "localhost")
}

#[test]
fn loopback_is_refused_by_address_and_by_name_and_nothing_is_sent() {
    let (agent, server) = (Agent::new(), MockModel::answering(|_| page("text/plain", b"private")));
    let spelled = |host| fetch(server.origin().replace("127.0.0.1", host));
    for result in agent.calls(["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"].map(spelled)) {
        assert_says(&result, "private, loopback or reserved");
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_listed_host_cannot_redirect_to_one_that_is_not_and_no_proxy_is_asked() {
    let inner = MockModel::answering(|_| page("text/plain", b"private"));
    let target = inner.origin();
    let outer = MockModel::answering(move |request| match request.path.as_str() {
        "/away" => Reply::bare(302).header("location", &target),
        "/file" => Reply::bare(302).header("location", "file:///note"),
        "/circle" => Reply::bare(307).header("location", "/circle"),
        "/moved" => Reply::bare(301).header("location", "/new/"),
        _ => page("text/html", b"<a href=next>on</a>"),
    });
    let mut agent = Agent::new();
    agent.options = "private_hosts: [localhost],";
    agent.project.set_env("HTTP_PROXY", &inner.origin());
    agent.project.set_env("NO_PROXY", "127.0.0.1");
    let origin = by_name(&outer);
    let [away, file, circle, moved] =
        agent.calls(["away", "file", "circle", "moved"].map(|path| fetch(format!("{origin}/{path}"))));
    assert_says(&away, &format!("redirected to {}/, and nothing was sent", inner.origin()));
    assert_says(&file, "no HTTP URL");
    assert_says(&circle, "more than 10 times");
    assert_eq!(moved, format!("[on]({origin}/new/next)\n[redirected to {origin}/new/]"));
    assert!(inner.requests().is_empty());
}

#[test]
fn a_body_becomes_text_or_is_named_or_fails_with_its_reason() {
    let server = MockModel::answering(|request| match request.path.as_str() {
        "/html" => page("text/html", b"<meta charset=latin1><h1>Caf\xe9</h1><script>x()</script><p>open"),
        "/json" => page("application/json", b"{\"a\": \"<b>\"}"),
        "/damaged" => page("text/plain; charset=utf-8", b"caf\xe9"),
        "/image" => page("image/gif", b"GIF89a"),
        "/packed" => page("text/plain", b"x").header("content-encoding", "gzip"),
        "/cut" => page("text/plain", b"half").header("content-length", "8"),
        "/huge" => page("text/plain", &vec![b'x'; 17 << 20]),
        _ => Reply::bare(404).raw("<html><p>No such page"),
    });
    let mut agent = Agent::new();
    agent.options = "private_hosts: [127.0.0.1],";
    let paths = ["html", "json", "damaged", "image", "packed", "cut", "huge", "missing"];
    let [html, json, damaged, image, packed, cut, huge, missing] =
        agent.calls(paths.map(|path| fetch(format!("{}/{path}", by_name(&server)))));
    assert_eq!([html, json], ["# Café\n\nopen", "{\"a\": \"<b>\"}"]);
    assert_says(&damaged, "bytes that are not valid UTF-8");
    assert_says(&image, "is binary (image/gif, 6 bytes)");
    assert_says(&packed, "compressed with gzip");
    assert_says(&cut, "its body was cut");
    assert_says(&huge, "larger than 16 MiB");
    assert_says(&missing, "404 Not Found");
    assert_says(&missing, "No such page");
}
