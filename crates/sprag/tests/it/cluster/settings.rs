//! The key `temporal`, and the way to a server that wants TLS and a key.

use serde_json::json;
use sprag_testbed::fresh_name;
use sprag_testbed::postgres::shared;

use super::rig::temporal;
use crate::project::{Project, until};
use crate::server::rig::{self, POST, Server};

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

fn project(temporal: &str) -> Project {
    let mut project =
        rig::project(&[("post", POST)], &format!("temporal: {{task_queue: {}, {temporal}}}", fresh_name()));
    project.set_env("SPRAG_STORE", &shared().fresh_store());
    project
}

#[test]
fn mistakes_are_named() {
    let cases = [
        ("adress: 'a:1'", "`address`"),
        ("address: 'https://temporal'", "`HOST:PORT`"),
        ("namespace: a/b", "letters, digits"),
        ("api_key: hunter2", "must come from a variable"),
        ("tls: {cert: a.pem}", "go together"),
        ("shared_workspace: often", "true"),
    ];
    for (keys, told) in cases {
        let said = project(keys).refused(&["check", "sprag.yaml"]);
        assert!(said.contains(told), "{said}");
    }
    let said = project(&format!("address: '{}', namespace: nowhere", temporal().address())).refused(&SERVE);
    assert!(said.contains("nowhere"), "{said}");
}

#[test]
fn with_a_folder_as_the_store_a_server_is_refused_and_a_run_stays_here() {
    let project = rig::project(&[("post", POST)], &format!("temporal: {{address: '{}'}}", temporal().address()));
    assert!(project.refused(&SERVE).contains("needs a store that its workers can share"));
    let done = project.sprag(&["run", "post.yaml"]);
    assert!(done.code == Some(0) && done.stderr.contains("stays on this machine"), "{done:?}");
}

#[test]
fn a_worker_shows_its_certificate_and_its_key_and_checks_the_servers() {
    let (gateway, [certificate, key]) =
        (Project::new(), [shared().certificate(), shared().key()].map(|it| it.display().to_string()));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/cluster/gateway.mjs");
    let _running =
        gateway.spawn_command(gateway.command("node").args([script, &temporal().address(), &certificate, &key]));
    let port = until(|| gateway.lines("port").pop());
    let with = |tls: &str, api_key: &str| {
        let mut project = project(&format!("address: '127.0.0.1:{port}', api_key: '${{KEY}}', tls: {{{tls}}}"));
        project.set_env("KEY", api_key);
        project
    };
    let (trusts, shows) =
        (format!("ca: {certificate}, server_name: localhost"), format!("cert: {certificate}, key: {key}"));
    let both = format!("{trusts}, {shows}");
    assert_eq!(Server::start(&with(&both, "the-right-key")).run("post", json!({}))["status"], "completed");
    let said = with(&both, "the-wrong-key").refused(&SERVE);
    assert!(said.contains("not a key of ours") && !said.contains("the-wrong-key"), "{said}");
    assert!(with(&shows, "the-right-key").refused(&SERVE).contains("certificate"));
    assert_eq!(with(&trusts, "the-right-key").refusal(&SERVE), "cluster_failed");
}
