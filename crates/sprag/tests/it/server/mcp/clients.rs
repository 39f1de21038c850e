//! Real clients: sprag's own and the Python SDK's, on both transports and in both revisions.

use serde_json::{Value, json};

use super::{GREET, MODERN};
use crate::mcp::{packages, source};
use crate::project::Project;
use crate::server::rig::{CONFIRM, Server, project};

const SPRAG: &str = env!("CARGO_BIN_EXE_sprag");

fn served() -> Project {
    project(&[("greet", GREET), ("confirm", CONFIRM), ("doomed", "steps: [{id: a, shell: 'exit 3'}]")], "")
}

#[test]
fn a_workflow_calls_the_workflows_of_another_sprag() {
    let served = served();
    let server = Server::start(&served);
    let links =
        [json!({"command": [SPRAG, "mcp", served.root()]}), json!({"url": format!("http://{}/mcp", server.address)})];
    for (mut link, protocol) in links.iter().flat_map(|link| [MODERN, "2025-11-25"].map(|it| (link.clone(), it))) {
        link["protocol"] = protocol.into();
        let steps = json!([
            {"id": "parked", "call": {"tool": "s.confirm", "args": {}}},
            {"id": "done", "call": {"tool": "s.sprag_approve", "args": {"run": "{{ parked.output.run }}"}}},
            {"id": "doomed", "call": {"tool": "s.doomed", "args": {}}},
        ]);
        let report = Project::new().run(&json!({"mcp": {"s": link}, "steps": steps}).to_string(), &[]);
        assert_eq!(report["partial"]["done"]["output"]["outputs"], json!({"sure": true}), "{report}");
        assert_eq!((&report["status"], &report["error"]["step"]), (&json!("failed"), &json!("doomed")), "{report}");
    }
}

#[test]
fn the_python_client_lists_calls_and_answers() {
    let served = served();
    let server = Server::start(&served);
    let url = format!("http://{}/mcp", server.address);
    for target in [vec![SPRAG, "mcp"], vec![&url]] {
        for (mode, version) in [("auto", MODERN), ("legacy", "2025-11-25")] {
            let mut command = served.command(packages::python());
            let done = served.spawn_command(command.args([&source("visitor.py"), mode]).args(&target)).wait();
            assert_eq!(done.code, Some(0), "{done:?}");
            let expected = json!({
                "version": version,
                "tools": 15,
                "greeting": {"greeting": "Hello, Ada"},
                "progress": ["thinking", "almost"],
                "parked": "waiting",
                "answered": {"sure": true},
                "errors": [true, true],
                "unknown": -32602,
            });
            assert_eq!(serde_json::from_str::<Value>(&done.stdout).unwrap(), expected, "{mode} {target:?}");
        }
    }
}
