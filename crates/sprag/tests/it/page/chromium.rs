//! Finds or installs Chromium, and plays a scenario in it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::mcp::packages::{npm, run};
use crate::project::Project;
use crate::server::rig::Server;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/page/browser");

fn on_path(names: &[&str]) -> Option<PathBuf> {
    let folders: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH")?).collect();
    names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).find(|path| path.is_file())
}

/// `None` stands for Playwright's own build.
fn chromium(packages: &Path) -> Option<PathBuf> {
    let find = || {
        std::env::var_os("CHROMIUM").map(PathBuf::from).or(on_path(&["chromium", "chromium-browser", "google-chrome"]))
    };
    let lock = File::create(packages.join("chromium.lock")).unwrap();
    lock.lock().unwrap();
    if find().is_none() && nix::unistd::geteuid().is_root() && on_path(&["apt-get"]).is_some() {
        run(Command::new("apt-get").arg("update"));
        run(Command::new("apt-get").args([
            "install",
            "--yes",
            "--no-install-recommends",
            "chromium",
            "fonts-dejavu-core",
        ]));
    } else if find().is_none() {
        run(Command::new(packages.join("node_modules/.bin/playwright-core"))
            .args(["install", "chromium-headless-shell"]));
    }
    find()
}

/// Runs the export `name` of `scenarios.js` in the project's folder, against the server's page.
#[track_caller]
pub fn play(name: &str, project: &Project, server: &Server) {
    static TOOLS: OnceLock<(PathBuf, Option<PathBuf>)> = OnceLock::new();
    let (packages, chromium) = TOOLS.get_or_init(|| {
        let packages = npm(Path::new(SCRIPTS));
        (packages.clone(), chromium(&packages))
    });
    let mut node = Command::new("node");
    node.arg(format!("{SCRIPTS}/play.js")).arg(name).arg(format!("http://{}/", server.address)).arg(packages);
    let done = node.args(chromium).current_dir(project.root()).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
}
