//! PostgreSQL with pgvector, a password and TLS.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::install::{install, shelf};
use crate::kept::{Kept, Scratch};
use crate::{free_port, fresh_name, run};

const PACKAGES: [&str; 2] = ["postgresql=18", "pgvector=0.8"];
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "tests-own-password";

pub struct Postgres {
    process: Option<Kept>,
    pub port: u16,
    pub url: String,
    syncs: bool,
    home: Scratch,
}

/// The one server of this process that no test stops.
pub fn shared() -> &'static Postgres {
    static SHARED: LazyLock<Postgres> = LazyLock::new(|| Postgres::new(false));
    &SHARED
}

fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// If the server's user cannot get to the target folder, each process installs it anew, from micromamba's cache. The
/// programs have their own path compiled in, so a copy would not run.
fn program(name: &str) -> PathBuf {
    static INSTALLED: LazyLock<(PathBuf, Option<Scratch>)> = LazyLock::new(|| {
        let shelf = shelf("postgres").canonicalize().unwrap();
        let is_open = shelf.ancestors().all(|folder| folder.metadata().unwrap().mode() & 0o001 != 0);
        let scratch = (is_root() && !is_open).then(Scratch::new);
        (install(scratch.as_ref().map_or(&shelf, |scratch| &scratch.path), &PACKAGES), scratch)
    });
    INSTALLED.0.join(name)
}

impl Postgres {
    /// With `syncs` its commits wait for the disk, which only a benchmark needs.
    pub fn new(syncs: bool) -> Self {
        let (home, port) = (Scratch::new(), free_port());
        fs::write(home.path.join("password"), PASSWORD).unwrap();
        is_root().then(|| chown(&home.path, Some(NOBODY), Some(NOBODY)).unwrap());
        let url = format!("postgres://sprag:{PASSWORD}@127.0.0.1:{port}/postgres");
        let mut server = Self { process: None, port, url, syncs, home };
        let settings =
            "-D data -U sprag -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N -c scram_iterations=1";
        run(server.own(&mut Command::new(program("initdb"))).args(settings.split(' ')));
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost \
                       -addext subjectAltName=DNS:localhost -keyout data/server.key -out data/server.crt";
        run(server.own(&mut Command::new(program("openssl"))).args(request.split_whitespace()));
        fs::set_permissions(server.key(), fs::Permissions::from_mode(0o600)).unwrap();
        server.start();
        server
    }

    fn own<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.current_dir(&self.home.path).env_clear().env("OPENSSL_CONF", "/dev/null").env("PATH", "/usr/bin:/bin");
        if is_root() { command.uid(NOBODY).gid(NOBODY) } else { command }
    }

    pub fn start(&mut self) {
        let (mut command, log) = (Kept::command("QUIT"), self.home.path.join("log"));
        self.own(&mut command).arg(program("postgres")).args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-l",
            "-N",
            "400",
        ]);
        command.args(["-p", &self.port.to_string()]).args((!self.syncs).then_some("-F"));
        self.process = Some(Kept::spawn(&mut command, &log));
        let began = Instant::now();
        while !fs::read_to_string(&log).unwrap().contains("ready to accept connections") {
            assert!(began.elapsed().as_secs() < 60, "PostgreSQL did not start: {:?}", fs::read_to_string(&log));
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Without a checkpoint, as in a crash.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// It is its own authority, and is for `localhost`.
    pub fn certificate(&self) -> PathBuf {
        self.home.path.join("data/server.crt")
    }

    pub fn key(&self) -> PathBuf {
        self.home.path.join("data/server.key")
    }

    /// Runs statements, and returns the rows that they print.
    pub fn sql(&self, statements: &str) -> String {
        run(Command::new(program("psql")).args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-c", statements, "-d", &self.url]))
    }

    /// The URL of a store that nothing has used.
    pub fn fresh_store(&self) -> String {
        format!("{}?schema={}", self.url, fresh_name())
    }
}
