//! Internal to sprag: processes, workspace files and HTTP.
#![allow(clippy::result_large_err, reason = "a `Failure` is the result of an op, made once a step")]

mod arguments;
mod files;
mod http;
mod mask;
mod mcp;
mod process;
pub mod rows;
mod search;
mod text;
mod tool;
mod workers;

use sprag_runtime::Registry;

/// Adds the ops and resource sections of this crate.
pub fn register(registry: &mut Registry) {
    registry.add(process::Process::Run);
    registry.add(process::Process::Shell);
    workers::register(registry);
    registry.add(files::ReadFile);
    registry.add(files::WriteFile);
    registry.add(files::EditFile);
    registry.add(http::Http::default());
    registry.add(rows::ReadRows);
    registry.add(search::Step::Glob);
    registry.add(search::Step::Grep);

    registry.add(files::ReadTool);
    registry.add(files::WriteTool);
    registry.add(files::EditTool);
    registry.add(search::Tool::Glob);
    registry.add(search::Tool::Grep);
    registry.add(process::Bash);
    registry.add(http::WebFetch::default());

    mcp::register(registry);
}
