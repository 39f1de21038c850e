//! Installs and starts real servers for the tests and benchmarks. None outlives the process that started it.

mod install;
mod kept;
pub mod postgres;
mod temporal;

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

pub use postgres::Postgres;
pub use temporal::Temporal;

/// A name for a table, a schema or a queue that no other test has.
pub fn fresh_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("t{micros:x}_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// One below those that the system hands out, so that no connection takes it while its server restarts.
fn free_port() -> u16 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let next = || (10_000 + (std::process::id() * 97 + COUNT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// What a command prints. It must succeed.
fn run(command: &mut Command) -> String {
    let output =
        command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    assert!(output.status.success(), "{command:?} failed: {printed}\n{}", String::from_utf8_lossy(&output.stderr));
    printed
}
