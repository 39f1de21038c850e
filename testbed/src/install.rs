//! Installs programs from conda-forge.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::run;

/// A folder under Cargo's target folder.
pub fn shelf(name: &str) -> PathBuf {
    let program = std::env::current_exe().unwrap();
    let profile = program.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).unwrap();
    let folder = profile.with_file_name("tmp").join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Installs `packages` under `folder`, unless they are there. Returns the folder of their programs.
pub fn install(folder: &Path, packages: &[&str]) -> PathBuf {
    let lock = File::create(shelf("").join("conda.lock")).unwrap();
    lock.lock().unwrap();
    let (prefix, done) = (folder.join("prefix"), folder.join("installed"));
    if fs::read_to_string(&done).ok() != Some(packages.join(" ")) {
        let has_micromamba = Command::new("micromamba").arg("--version").output().is_ok();
        assert!(has_micromamba, "install `micromamba`, with which the tests get {}", packages.join(" and "));
        if prefix.exists() {
            fs::remove_dir_all(&prefix).unwrap();
        }
        run(Command::new("micromamba").args(["create", "-qy", "-c", "conda-forge", "-p"]).arg(&prefix).args(packages));
        fs::write(done, packages.join(" ")).unwrap();
    }
    prefix.join("bin")
}
