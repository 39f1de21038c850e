//! Runs a program to its end, and says what that took.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use wait4::Wait4;

use crate::Result;

pub struct Ended {
    pub status: ExitStatus,
    pub wall: Duration,
    pub cpu: Duration,
    /// The peak resident size in bytes.
    pub memory: f64,
    folder: PathBuf,
}

/// Beside the build, since the folder for temporary files may be in memory.
pub fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?)
}

/// One of the programs that were built with this one.
pub fn built(name: &str) -> Result<Command> {
    Ok(Command::new(std::env::current_exe()?.with_file_name(name)))
}

/// `command` as the last arguments of `outer`.
pub fn inside(mut outer: Command, command: &Command) -> Command {
    outer.arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}

/// Has `command` run in `folder`, and write what it prints to files there.
pub fn confine<'a>(command: &'a mut Command, folder: &Path) -> Result<&'a mut Command> {
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(folder.join(name)));
    Ok(command.current_dir(folder).stdin(Stdio::null()).stdout(stdout?).stderr(stderr?))
}

/// `None` if it was killed for taking longer than `patience`.
pub fn run(command: &mut Command, folder: &Path, patience: Duration) -> Result<Option<Ended>> {
    confine(command, folder)?.process_group(0);
    let began = Instant::now();
    let mut child = command.spawn().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    let (group, (sender, end)) = (Pid::from_raw(-child.id().cast_signed()), mpsc::channel());
    std::thread::spawn(move || sender.send((child.wait4(), began.elapsed())).is_ok());
    let Ok((used, wall)) = end.recv_timeout(patience) else {
        kill(group, Signal::SIGKILL)?;
        end.recv()?.0?;
        return Ok(None);
    };
    let wait4::ResUse { status, rusage } = used?;
    Ok(Some(Ended {
        status,
        wall,
        cpu: rusage.utime + rusage.stime,
        memory: rusage.maxrss as f64,
        folder: folder.into(),
    }))
}

impl Ended {
    /// What it printed, if it exited with `code`.
    pub fn stdout(&self, code: i32) -> Result<String> {
        self.check(code)?;
        Ok(std::fs::read_to_string(self.folder.join("stdout"))?)
    }

    pub fn check(&self, code: i32) -> Result<()> {
        if self.status.code() == Some(code) {
            return Ok(());
        }
        let said = std::fs::read_to_string(self.folder.join("stderr"))?;
        Err(format!(
            "it ended with {}: {}",
            self.status,
            &said[said.ceil_char_boundary(said.len().saturating_sub(2000))..]
        )
        .into())
    }
}
