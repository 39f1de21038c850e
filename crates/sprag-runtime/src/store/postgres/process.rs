//! Tells that an owner on this same machine has died, so that nobody waits for its lease to run out.

use std::fs;
use std::sync::LazyLock;

/// A process, named so that no other has the same name.
pub(super) struct Process {
    /// The same only for processes that see each other by their ids. `None` where that cannot be told.
    pub host: Option<String>,
    pub pid: i64,
    /// In clock ticks since the boot.
    pub started: i64,
}

pub(super) static THIS: LazyLock<Process> = LazyLock::new(|| {
    let pid = std::process::id().into();
    let (host, started) = host().zip(start_of(pid).ok().flatten()).unzip();
    Process { host, pid, started: started.unwrap_or(0) }
});

/// The user is part of it, since `/proc` may hide the processes of others.
fn host() -> Option<String> {
    let [boot, name] =
        ["random/boot_id", "hostname"].map(|file| fs::read_to_string(format!("/proc/sys/kernel/{file}")));
    let is_own_proc = fs::read_link("/proc/self").ok()?.to_str()? == std::process::id().to_string();
    let namespace = fs::read_link("/proc/self/ns/pid").ok().filter(|_| is_own_proc)?;
    Some(format!("{} {} {} {}", name.ok()?.trim(), boot.ok()?.trim(), namespace.display(), nix::unistd::getuid()))
}

/// `None` if there is no such process, or only what is left of one.
fn start_of(pid: i64) -> std::io::Result<Option<i64>> {
    let stat = match fs::read(format!("/proc/{pid}/stat")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        stat => String::from_utf8_lossy(&stat?).into_owned(),
    };
    let fields: Vec<&str> = stat.rsplit(')').next().into_iter().flat_map(str::split_whitespace).collect();
    match (fields.first(), fields.get(19).map(|ticks| ticks.parse())) {
        (Some(&("Z" | "X")), _) => Ok(None),
        (_, Some(Ok(ticks))) => Ok(Some(ticks)),
        _ => Err(std::io::Error::other("the process's status cannot be read")),
    }
}

impl Process {
    /// False unless it is certain.
    pub fn is_dead(&self) -> bool {
        self.host.is_some() && self.host == THIS.host && start_of(self.pid).is_ok_and(|it| it != Some(self.started))
    }
}
