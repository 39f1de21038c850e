//! Processes and folders that go with this process, however it ends: a shell waits for its input to close.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub struct Kept(Child);

impl Kept {
    /// A command to add the program and its arguments to. `signal` ends the program.
    pub fn command(signal: &str) -> Command {
        shell(r#""$@" & read -r line; kill -s "$0" $!; wait"#, signal)
    }

    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = File::create(log).unwrap();
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // That closes its input first.
        self.0.wait().unwrap();
    }
}

fn shell(script: &str, name: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, name]).process_group(0).stdin(Stdio::piped());
    command.stdout(Stdio::null()).stderr(Stdio::null()).env_clear().env("PATH", "/usr/bin:/bin");
    command
}

/// A temporary folder that other users can enter.
pub struct Scratch {
    pub path: PathBuf,
    _keeper: Kept,
}

impl Scratch {
    pub fn new() -> Self {
        let path = std::env::temp_dir().join(format!("sprag-testbed-{}", crate::fresh_name()));
        fs::DirBuilder::new().mode(0o755).create(&path).unwrap();
        // A server that is stopping may still write there.
        let mut keeper = shell(r#"read -r line; rm -rf "$1" || { sleep 2; rm -rf "$1"; }"#, "keeper");
        Self { _keeper: Kept(keeper.arg(&path).spawn().unwrap()), path }
    }
}
