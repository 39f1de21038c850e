//! Refuses `sandbox: true` on systems other than Linux.

use std::io;
use std::path::Path;

use sprag_core::{Code, Error};
use tempfile::TempDir;
use tokio::process::Command;

pub fn probe() -> Result<(), Error> {
    Err(unavailable())
}

pub fn confine(_: &mut Command, _: &Path) -> Result<TempDir, Error> {
    Err(unavailable())
}

pub fn refusal(_: &io::Error) -> Option<Error> {
    None
}

fn unavailable() -> Error {
    Error::new(Code::SandboxUnavailable, "cannot sandbox the process, so it was not started: that needs Linux")
        .hint("remove `sandbox` to run unconfined")
}
