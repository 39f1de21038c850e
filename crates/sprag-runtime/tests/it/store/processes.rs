//! A SQLite store shared by real processes, which are killed or run short of space and rights.
//!
//! Each test starts this binary again to run only itself, and the copy takes the part of the child.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use nix::unistd::{Uid, setuid};
use sprag_core::Code;
use sprag_runtime::store::SqliteStore;
use tempfile::tempdir;

use super::*;

const FOLDER: &str = "SPRAG_TEST_CHILD_FOLDER";

fn folder_of_child() -> Option<PathBuf> {
    env::var_os(FOLDER).map(Into::into)
}

/// A child starts its part, and ends its waiting, when its stdin is closed.
fn wait_for_parent() {
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

struct Child {
    process: process::Child,
    stderr: BufReader<process::ChildStderr>,
}

impl Child {
    /// `setup` is shell code to run before it.
    fn start(folder: &Path, setup: &str) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", &format!("{setup}\nexec \"$@\""), "sh"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(FOLDER, folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { stderr: BufReader::new(process.stderr.take().unwrap()), process }
    }

    #[track_caller]
    fn expect(&mut self, line: &str) {
        let mut said = String::new();
        self.stderr.read_line(&mut said).unwrap();
        if said.trim_end() != line {
            panic!("the child said: {said}{}", self.rest());
        }
    }

    fn rest(&mut self) -> String {
        drop(self.process.stdin.take());
        io::read_to_string(&mut self.stderr).unwrap()
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

#[test]
fn the_run_of_a_killed_owner_is_free_at_once() {
    if let Some(folder) = folder_of_child() {
        let store = SqliteStore::open(&folder).unwrap();
        commit(&store, [create("a"), add("a", 1, chunk(2, 2))]);
        // A step's process outlives its owner, and must not keep the lock.
        let mut step = Command::new("cat").stderr(Stdio::null()).spawn().unwrap();
        eprintln!("owning");
        step.wait().unwrap();
        return;
    }
    let folder = tempdir().unwrap();
    let mut child = Child::start(folder.path(), "");
    child.expect("owning");
    let store = SqliteStore::open(folder.path()).unwrap();
    assert!(store.is_owned("a").unwrap());
    assert_eq!(store.own("a").unwrap(), None);

    let _keeps_the_step_alive = child.process.stdin.take();
    child.kill();
    assert!(!store.is_owned("a").unwrap());
    assert_eq!(store.own("a").unwrap(), Some(Fence(2)));
    assert_eq!(store.events("a", 0).unwrap(), [chunk(1, 1), chunk(2, 2)]);
    assert_eq!(attempt(&store, add("a", 1, chunk(3, 3))), Err(Conflict::Fenced));
}

#[test]
fn many_processes_make_one_store_at_once() {
    if let Some(folder) = folder_of_child() {
        eprintln!("ready");
        wait_for_parent();
        SqliteStore::open_existing(&folder).unwrap();
        commit(&SqliteStore::open(&folder).unwrap(), [create(&process::id().to_string())]);
        return eprintln!("done");
    }
    for _ in 0..5 {
        let root = tempdir().unwrap();
        let folder = root.path().join("a/.sprag");
        let mut children: Vec<_> = (0..12).map(|_| Child::start(&folder, "")).collect();
        children.iter_mut().for_each(|child| child.expect("ready"));
        children.iter_mut().for_each(|child| drop(child.process.stdin.take()));
        children.iter_mut().for_each(|child| child.expect("done"));
        assert_eq!(ids(&SqliteStore::open(&folder).unwrap(), RunFilter::default()).len(), 12);
    }
}

#[test]
fn a_kill_at_any_moment_leaves_a_store_with_every_commit_that_returned() {
    if let Some(folder) = folder_of_child() {
        eprintln!("ready");
        let store = SqliteStore::open(&folder).unwrap();
        commit(&store, [create("a")]);
        eprintln!("committed");
        for seq in 2..200 {
            commit(&store, [add("a", 1, Chunk { data: vec![0; 100_000], ..chunk(seq, seq) })]);
            eprintln!("committed");
        }
        return wait_for_parent();
    }
    // The delays only spread the kills over creation, commits and checkpoints: any moment must pass.
    for step in 0..40 {
        let root = tempdir().unwrap();
        let folder = root.path().join(".sprag");
        let mut child = Child::start(&folder, "");
        child.expect("ready");
        thread::sleep(Duration::from_micros(step * step * 40));
        child.kill();
        let said = child.rest();
        assert!(said.lines().all(|line| "committed".starts_with(line)), "{said}");

        let store = SqliteStore::open(&folder).unwrap();
        let mut last_seq = 0;
        while let Some(chunk) = store.events("a", last_seq).unwrap().pop() {
            last_seq = chunk.last_seq;
        }
        assert!(last_seq >= said.lines().count() as u64);
        commit(&store, [create("b")]);
    }
}

#[test]
fn a_commit_without_room_fails_whole_and_the_handle_goes_on() {
    if let Some(folder) = folder_of_child() {
        let store = SqliteStore::open(&folder).unwrap();
        commit(&store, [create("a")]);
        // The first fails as it commits, and the second before, when it no longer fits in SQLite's cache.
        for size in [1 << 20, 8 << 20] {
            let error =
                store.append(&[create("b"), add("a", 1, chunk(2, 2)), blobs([blob(vec![0; size])])]).unwrap_err();
            assert!(error.code == Code::StoreFailed && error.hint.as_ref().unwrap().contains("space"), "{error:?}");
            assert_eq!(store.run("b").unwrap(), None);
        }
        commit(&store, [add("a", 1, chunk(2, 3)), create_row(row("b"), false)]);
        eprintln!("done");
        return wait_for_parent();
    }
    let folder = tempdir().unwrap();
    let mut child = Child::start(folder.path(), "trap '' XFSZ; ulimit -f 500");
    child.expect("done");
    let store = SqliteStore::open(folder.path()).unwrap();
    assert_eq!(store.events("a", 0).unwrap(), [chunk(1, 1), chunk(2, 3)]);
    assert!(store.is_owned("a").unwrap() && !store.is_owned("b").unwrap());
}

#[test]
fn a_folder_that_cannot_be_written_is_a_failure() {
    if let Some(root) = folder_of_child() {
        // Permissions do not bind root.
        if Uid::effective().is_root() {
            setuid(Uid::from_raw(65534)).unwrap();
        }
        let existing = SqliteStore::open_existing(&root.join("used")).err();
        let new = ["empty", "empty/below"].map(|name| SqliteStore::open(&root.join(name)).err());
        for error in new.into_iter().chain([existing]).map(Option::unwrap) {
            assert!(error.code == Code::StoreFailed && error.hint.as_ref().unwrap().contains("writable"), "{error:?}");
        }
        return eprintln!("done");
    }
    let root = tempdir().unwrap();
    let set_mode =
        |name: &str, mode| fs::set_permissions(root.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    fs::create_dir(root.path().join("empty")).unwrap();
    commit(&SqliteStore::open(&root.path().join("used")).unwrap(), [create("a")]);
    set_mode("", 0o755);
    set_mode("empty", 0o555);
    set_mode("used", 0o755);
    for name in ["journal.db", "journal.db-wal", "journal.db-shm", "journal.lock"] {
        set_mode(&format!("used/{name}"), 0o444);
    }
    Child::start(root.path(), "").expect("done");
}
