//! The MCP client, against the official servers, the Python SDK, and servers that misbehave.

mod agents;
mod life;
mod official;
pub mod packages;
mod questions;
mod remote;
mod results;
mod section;

use serde_json::{Value, json};

use crate::project::Project;

pub fn source(name: &str) -> String {
    format!("{}/tests/it/mcp/servers/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The entry of a server with these habits.
fn odd(habits: &[&str]) -> Value {
    json!({"command": ([&[packages::system_python(), &source("odd.py")], habits].concat())})
}

fn shop() -> Value {
    json!({"command": [packages::python(), source("shop.py")]})
}

fn with(mut entry: Value, key: &str, value: Value) -> Value {
    entry[key] = value;
    entry
}

/// A workflow whose server is `s`.
fn flow(server: &Value, rest: &str) -> String {
    let indent = rest.lines().skip(1).map(|line| line.len() - line.trim_start().len()).min().unwrap_or(0);
    format!("{}mcp: {{s: {server}}}\n{rest}", " ".repeat(indent))
}

/// A workflow whose output `it` is the value of its one step, `a`.
fn one_call(server: &Value, tool: &str, args: Value) -> String {
    let step = json!({"id": "a", "call": {"tool": format!("s.{tool}"), "args": args}});
    json!({"mcp": {"s": server}, "steps": [step], "outputs": {"it": "{{ a }}"}}).to_string()
}

#[track_caller]
fn value(server: &Value, tool: &str, args: Value) -> Value {
    Project::new().outputs(&one_call(server, tool, args), &[])["it"].take()
}

#[track_caller]
fn assert_says(error: &Value, code: &str, words: &str) {
    assert!(error["code"] == code && error["message"].as_str().unwrap().contains(words), "{error}");
}

#[track_caller]
fn assert_uncertain(report: &Value, words: &str) {
    assert_eq!(report["status"], "uncertain", "{report}");
    assert!(report["pending"][0]["reason"]["message"].as_str().unwrap().contains(words), "{report}");
}
