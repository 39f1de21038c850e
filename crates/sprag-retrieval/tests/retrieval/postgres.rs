//! A PostgreSQL server with pgvector for the tests of one process. It needs only `std`, so other crates can include it.
//!
//! `SPRAG_TEST_POSTGRES` may give the URL of a database to use instead, as a superuser. `psql` must then be on `PATH`.

#![allow(dead_code, reason = "each test binary that includes it uses a part")]

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

const PACKAGES: [&str; 2] = ["postgresql=18", "pgvector=0.8"];
const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "tests-own-password";

/// Outlives the tests however they end, since its input closes then. It stops the server and removes its folder.
const KEEPER: &str = r#"
echo ready
while read -r line; do :; done
if [ -f "$1/home/data/postmaster.pid" ]; then
    server=$(head -n 1 "$1/home/data/postmaster.pid")
    kill -QUIT "$server"
    for wait in 1 2 3 4 5 6 7 8 9 10; do [ -f "$1/home/data/postmaster.pid" ] && sleep 1; done
fi
rm -rf "$1"
"#;

struct Server {
    url: String,
    psql: PathBuf,
    certificate: Option<PathBuf>,
    _keeper: Option<Child>,
}

fn server() -> &'static Server {
    static SERVER: OnceLock<Server> = OnceLock::new();
    SERVER.get_or_init(|| match std::env::var("SPRAG_TEST_POSTGRES") {
        Ok(url) => Server { url, psql: "psql".into(), certificate: None, _keeper: None },
        Err(_) => start(),
    })
}

pub fn url() -> &'static str {
    &server().url
}

/// The server's certificate, for `localhost`. `None` if the server is not the tests' own.
pub fn certificate() -> Option<&'static Path> {
    server().certificate.as_deref()
}

/// Runs statements, and returns the rows that they print.
pub fn sql(statements: &str) -> String {
    run(Command::new(&server().psql).args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-c", statements, "-d", url()]))
}

/// A name for a table that no other test has.
pub fn fresh_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("t{micros:x}_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

fn run(command: &mut Command) -> String {
    let output =
        command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    assert!(output.status.success(), "{command:?} failed: {printed}\n{}", String::from_utf8_lossy(&output.stderr));
    printed
}

/// Installs once under the target folder. If the server's user cannot get there, it installs in `scratch` each time,
/// from micromamba's cache: the programs have their own path compiled in, so a copy would not run.
fn install(is_root: bool, scratch: &Path) -> PathBuf {
    let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).join("postgres");
    fs::create_dir_all(&shared).unwrap();
    let is_open = |folder: &Path| folder.metadata().unwrap().mode() & 0o001 != 0;
    let folder = if is_root && !shared.canonicalize().unwrap().ancestors().all(is_open) { scratch } else { &shared };
    let lock = File::create(shared.join("lock")).unwrap();
    lock.lock().unwrap();
    let (prefix, done) = (folder.join("prefix"), folder.join("installed"));
    if fs::read_to_string(&done).ok() != Some(PACKAGES.join(" ")) {
        assert!(
            Command::new("micromamba").arg("--version").output().is_ok(),
            "these tests need PostgreSQL with pgvector: install `micromamba`, which they then use to get both, or set \
             SPRAG_TEST_POSTGRES to the URL of a database"
        );
        if prefix.exists() {
            fs::remove_dir_all(&prefix).unwrap();
        }
        run(Command::new("micromamba").args(["create", "-qy", "-c", "conda-forge", "-p"]).arg(&prefix).args(PACKAGES));
        fs::write(done, PACKAGES.join(" ")).unwrap();
    }
    prefix
}

fn start() -> Server {
    let folder = std::env::temp_dir().join(format!("sprag-postgres-{}", fresh_name()));
    let home = folder.join("home");
    fs::DirBuilder::new().mode(0o755).create(&folder).unwrap();
    let mut keeper = Command::new("sh");
    keeper.args(["-c", KEEPER, "keeper"]).arg(&folder).process_group(0);
    let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    fs::create_dir(&home).unwrap();
    fs::write(home.join("password"), PASSWORD).unwrap();
    // PostgreSQL refuses to run as root.
    let is_root = home.metadata().unwrap().uid() == 0;
    if is_root {
        chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let prefix = install(is_root, &folder);
    let program = |name: &str| {
        let mut command = Command::new(prefix.join("bin").join(name));
        command.current_dir(&home).env_clear().env("OPENSSL_CONF", "/dev/null").env("PATH", "/usr/bin:/bin");
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    let settings = "-D data -U sprag -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N";
    run(program("initdb").args(settings.split(' ')));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost \
                   -addext subjectAltName=DNS:localhost -keyout data/server.key -out data/server.crt";
    run(program("openssl").args(request.split_whitespace()));
    fs::set_permissions(home.join("data/server.key"), fs::Permissions::from_mode(0o600)).unwrap();
    // Another process may take the port between its choice and its use.
    let port = (0..5).find_map(|_| listen(program("postgres"), &home));
    let port = port.unwrap_or_else(|| panic!("PostgreSQL did not start: {:?}", fs::read_to_string(home.join("log"))));
    Server {
        url: format!("postgres://sprag:{PASSWORD}@127.0.0.1:{port}/postgres"),
        psql: prefix.join("bin/psql"),
        certificate: Some(home.join("data/server.crt")),
        _keeper: Some(keeper),
    }
}

#[allow(clippy::zombie_processes, reason = "the server runs until this process has ended")]
fn listen(mut postgres: Command, home: &Path) -> Option<u16> {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    postgres.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F", "-l", "-p", &port.to_string()]);
    let log = File::create(home.join("log")).unwrap();
    let mut server = postgres.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
    while server.try_wait().unwrap().is_none() {
        if fs::read_to_string(home.join("data/postmaster.pid")).is_ok_and(|status| status.contains("\nready")) {
            return Some(port);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    None
}
