//! The steps and tools that read, write and edit one file.

mod disk;
mod edit;
mod ledger;
mod lines;
mod read;
mod read_tool;
mod write;
mod write_tools;

pub use disk::{open, read_at_most};
pub use edit::EditFile;
pub use read::ReadFile;
pub use read_tool::ReadTool;
pub use write::WriteFile;
pub use write_tools::{EditTool, WriteTool};
