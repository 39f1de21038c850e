//! Confines a process on Linux: Landlock keeps its writes in the workspace, and seccomp denies it sockets.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::Path;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use sprag_core::{Code, Error};
use tempfile::TempDir;
use tokio::process::Command;

/// The first version under which a file outside cannot be truncated.
const NEEDED: ABI = ABI::V3;
/// How the child says that it could not confine itself. Only an error number gets back, and `exec` never gives this.
const NOT_CONFINED: i32 = libc::ENOTRECOVERABLE;
/// On x86-64, every system call has a second number with this bit set.
const X32: i64 = 0x4000_0000;

/// Says whether this machine can confine a process.
pub fn probe() -> Result<(), Error> {
    ruleset().map_err(no_landlock)?;
    socket_filter().map(drop).map_err(unavailable)
}

/// Makes `command` start confined or not at all. Returns the folder that it gets as `TMPDIR`.
pub fn confine(command: &mut Command, workspace: &Path) -> Result<TempDir, Error> {
    let mut ruleset = ruleset().map_err(no_landlock)?;
    let scratch = tempfile::Builder::new().prefix("sprag-").tempdir().map_err(unavailable)?;
    // A device file in the workspace would be a way to the whole disk.
    let folder = AccessFs::from_write(NEEDED) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    let sink = AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    for (path, access) in [(workspace, folder), (scratch.path(), folder), (Path::new("/dev/null"), sink)] {
        let rule = PathBeneath::new(PathFd::new(path).map_err(unavailable)?, access);
        ruleset = ruleset.add_rule(rule).map_err(unavailable)?;
    }
    restrict_before_exec(command, ruleset, socket_filter().map_err(unavailable)?);
    command.env("TMPDIR", scratch.path());
    Ok(scratch)
}

/// The error to report, if a spawn failed because the child could not confine itself.
pub fn refusal(error: &io::Error) -> Option<Error> {
    (error.raw_os_error() == Some(NOT_CONFINED)).then(|| unavailable("the kernel refused Landlock or seccomp"))
}

fn ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_write(NEEDED))?
        // Newer kernels also keep it from typing into terminals and from signalling processes outside.
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::IoctlDev)?
        .scope(Scope::Signal)?
        .create()
}

/// Landlock's own network rules leave out most protocols, and a Unix socket can lead to a daemon that would write or
/// connect for the process. So no socket is allowed but a connected pair of streams, which is a pipe in all but name.
fn socket_filter() -> Result<BpfProgram, BackendError> {
    let datagram = libc::SOCK_DGRAM as u64;
    let is_datagram = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(datagram), datagram)?;
    let mut denied = BTreeMap::from([
        (libc::SYS_socket, vec![]),
        (libc::SYS_socketpair, vec![SeccompRule::new(vec![is_datagram])?]),
        // A ring opens sockets without the system call.
        (libc::SYS_io_uring_setup, vec![]),
    ]);
    if cfg!(target_arch = "x86_64") {
        denied.extend(denied.clone().into_iter().map(|(number, rules)| (number | X32, rules)));
    }
    let denial = SeccompAction::Errno(libc::EACCES as u32);
    SeccompFilter::new(denied, SeccompAction::Allow, denial, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// Only between fork and exec can the child get a Landlock domain of its own. Spawning from a confined thread would
/// share the domain with that thread, through which the child could read sprag's memory.
#[allow(unsafe_code)]
fn restrict_before_exec(command: &mut Command, ruleset: RulesetCreated, filter: BpfProgram) {
    let mut ruleset = Some(ruleset);
    let restrict = move || {
        let status = ruleset.take().map(RulesetCreated::restrict_self);
        let confined = matches!(status, Some(Ok(status)) if status.ruleset != RulesetStatus::NotEnforced)
            && seccompiler::apply_filter(&filter).is_ok();
        if confined { Ok(()) } else { Err(io::Error::from_raw_os_error(NOT_CONFINED)) }
    };
    // SAFETY: the closure only makes system calls (prctl, landlock_restrict_self, close and seccomp) on data that was
    // built before the fork. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(restrict) };
}

fn no_landlock(error: RulesetError) -> Error {
    unavailable(error).hint("it needs Linux 6.2 or later with Landlock enabled; remove `sandbox` to run unconfined")
}

fn unavailable(why: impl Display) -> Error {
    Error::new(Code::SandboxUnavailable, format!("cannot sandbox the process, so it was not started: {why}"))
}
