//! What every later release must keep: the public surface, and what a store holds.

mod rust_api;
mod stored;

use std::path::{Path, PathBuf};

use crate::project::Project;
use crate::server::rig::{self, Server};

fn pinned(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/promises").join(name)
}

fn is_updating() -> bool {
    std::env::var_os("UPDATE_SNAPSHOTS").is_some()
}

#[track_caller]
fn assert_snapshot(name: &str, now: &str) {
    if is_updating() {
        std::fs::write(pinned(name), now).unwrap();
    }
    let kept = std::fs::read_to_string(pinned(name)).unwrap();
    let diff = similar::TextDiff::from_lines(&*kept, now).unified_diff().to_string();
    assert!(diff.is_empty(), "{name} has changed. If that breaks nothing, set UPDATE_SNAPSHOTS=1.\n{diff}");
}

#[test]
fn the_commands_and_flags_are_as_pinned() {
    let project = Project::new();
    let commands = crate::starting::commands(&project);
    let pages = commands.iter().map(|name| format!("\n$ sprag {name} --help\n{}", project.ok(&[name, "--help"])));
    assert_snapshot("help.txt", &(project.ok(&["--help"]) + &pages.collect::<String>()));
}

#[test]
fn the_schema_of_workflows_is_as_pinned() {
    assert_snapshot("workflow.schema.json", &Project::new().ok(&["schema"]));
}

#[test]
fn the_routes_are_as_pinned() {
    let project = rig::project(&[], "");
    let mut document = Server::start(&project).get("/openapi.json").ok();
    document["info"]["version"].take();
    assert_snapshot("openapi.json", &format!("{document:#}\n"));
}

#[test]
fn the_rust_api_is_as_pinned() {
    assert_snapshot("api.txt", &rust_api::outline());
}
