//! Installs the pinned packages, once for each version of their lists.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::source;

#[track_caller]
pub fn run(command: &mut Command) -> String {
    let needs = "these tests need Python 3.11 and Node.js 20 or later, and their package registries";
    let done = command.output().unwrap_or_else(|error| panic!("{needs}: {command:?}: {error}"));
    assert!(done.status.success(), "{needs}: {command:?}: {done:?}");
    String::from_utf8(done.stdout).unwrap()
}

fn installed(list: &str, install: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    fs::read(list).unwrap().hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("mcp-{:x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("ready").exists() {
        install(&folder);
        File::create(folder.join("ready")).unwrap();
    }
    folder
}

/// The interpreter itself, since a version manager's shim may need the environment that tests clear.
pub fn system_python() -> &'static str {
    static PATH: OnceLock<String> = OnceLock::new();
    PATH.get_or_init(|| run(Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"])))
}

/// An interpreter that has the `mcp` package.
pub fn python() -> PathBuf {
    python_with(&source("requirements.txt"))
}

/// One that has the packages in the file `list`.
pub fn python_with(list: &str) -> PathBuf {
    let folder = installed(list, |folder| {
        run(Command::new(system_python()).args(["-m", "venv", "--clear"]).arg(folder.join("venv")));
        run(Command::new(folder.join("venv/bin/pip")).args(["install", "-r", list]));
    });
    folder.join("venv/bin/python3")
}

/// A folder with the packages of the `package-lock.json` in the folder `lists`.
pub fn npm(lists: &Path) -> PathBuf {
    installed(lists.join("package-lock.json").to_str().unwrap(), |folder| {
        for file in ["package.json", "package-lock.json"] {
            fs::copy(lists.join(file), folder.join(file)).unwrap();
        }
        run(Command::new("npm").args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]).current_dir(folder));
    })
}

/// The program of an official server, such as `everything`.
pub fn official(name: &str) -> PathBuf {
    npm(Path::new(&source(""))).join(format!("node_modules/.bin/mcp-server-{name}"))
}
