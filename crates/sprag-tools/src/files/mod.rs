//! The ops that read, write and edit one file.

mod disk;
mod edit;
mod read;
mod write;

pub use edit::EditFile;
pub use read::ReadFile;
pub use write::WriteFile;
