//! Installs and starts the stand-in for a Qdrant server.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

pub const KEY: &str = "stand-in-key";
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/retrieval/stand_in");

/// `manner` is explained in qdrant.py.
pub fn url(manner: &str) -> String {
    static SERVER: OnceLock<(String, Child)> = OnceLock::new();
    let (port, _) = SERVER.get_or_init(|| {
        let mut python = Command::new(python());
        let mut server =
            python.arg(format!("{SOURCE}/qdrant.py")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(server.stdout.take().unwrap()).lines().next();
        (port.expect("the stand-in for Qdrant did not start").unwrap(), server)
    });
    format!("http://127.0.0.1:{port}/{manner}")
}

fn python() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("qdrant");
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let (list, done) = (format!("{SOURCE}/requirements.txt"), folder.join("installed"));
    if fs::read(&done).ok() != Some(fs::read(&list).unwrap()) {
        let run = |command: &mut Command| assert!(command.status().is_ok_and(|it| it.success()), "{command:?} failed");
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(folder.join("venv")));
        run(Command::new(folder.join("venv/bin/pip")).args(["install", "--quiet", "-r", &list]));
        fs::copy(list, done).unwrap();
    }
    folder.join("venv/bin/python3")
}
