//! Runs the scripts that measure other tools.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use crate::Result;

static INSTALLED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

/// A command for `script` in the benchmarks' `folder`, with that folder's requirements installed under the target folder.
pub fn command(folder: &'static str, script: &str) -> Result<Command> {
    let home = format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"));
    let venv = std::env::current_exe()?.with_file_name(format!("venv-{folder}"));
    if !venv.join("bin/pip").exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(&venv))?;
    }
    if INSTALLED.lock()?.insert(folder) {
        run(Command::new(venv.join("bin/pip")).args(["install", "-qq", "-r", &format!("{home}/requirements.txt")]))?;
    }
    let mut command = Command::new(venv.join("bin/python3"));
    command.arg(format!("{home}/{script}"));
    Ok(command)
}

pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output =
        command.stderr(Stdio::inherit()).output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if output.status.success() { Ok(output.stdout) } else { Err(format!("{command:?} failed").into()) }
}
