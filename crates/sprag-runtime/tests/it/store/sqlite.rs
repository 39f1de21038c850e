//! The files of a SQLite store, and how handles share them.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Barrier;
use std::thread;

use rusqlite::Connection;
use sprag_core::Code;
use sprag_runtime::store::SqliteStore;
use tempfile::tempdir;

use super::*;

#[test]
fn looking_for_a_store_makes_nothing() {
    let root = tempdir().unwrap();
    assert!(SqliteStore::open_existing(&root.path().join("a/b")).unwrap().is_none());
    assert!(SqliteStore::open_existing(root.path()).unwrap().is_none());
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
}

#[test]
fn a_new_store_is_private_and_ignored_by_git() {
    let root = tempdir().unwrap();
    let odd: &[u8] = if cfg!(target_os = "linux") { b"a b?c=%41#\xff" } else { b"a b?c=%41#" };
    let folder = root.path().join(std::ffi::OsStr::from_bytes(odd)).join(".sprag");
    commit(&SqliteStore::open(&folder).unwrap(), [create("a")]);
    for name in ["", "journal.db", "journal.db-wal", "journal.db-shm", "journal.lock"] {
        assert_eq!(folder.join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    assert_eq!(fs::read_to_string(folder.join(".gitignore")).unwrap(), "*\n");
    assert_eq!(SqliteStore::open_existing(&folder).unwrap().unwrap().run("a").unwrap(), Some(row("a")));
}

#[test]
fn a_gitignore_of_the_users_is_kept() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join(".gitignore"), "target\n").unwrap();
    SqliteStore::open(folder.path()).unwrap();
    assert_eq!(fs::read_to_string(folder.path().join(".gitignore")).unwrap(), "target\n");
}

#[test]
fn a_file_or_a_broken_link_in_place_of_the_folder_is_a_failure() {
    let root = tempdir().unwrap();
    fs::write(root.path().join("file"), "text").unwrap();
    symlink("unmounted", root.path().join("link")).unwrap();
    for path in ["file", "file/below", "link"].map(|name| root.path().join(name)) {
        for error in [SqliteStore::open(&path).err().unwrap(), SqliteStore::open_existing(&path).err().unwrap()] {
            assert!(error.code == Code::StoreFailed && error.hint.is_some(), "{error:?}");
        }
    }
}

#[test]
fn what_a_crash_during_creation_leaves_is_no_store_yet() {
    let folder = tempdir().unwrap();
    for (name, contents) in [("journal.lock", ""), (".gitignore", ""), ("journal.db.new", "SQLite format 3\0half")] {
        fs::write(folder.path().join(name), contents).unwrap();
        assert!(SqliteStore::open_existing(folder.path()).unwrap().is_none());
    }
    commit(&SqliteStore::open(folder.path()).unwrap(), [create("a")]);
    assert_eq!(fs::read_to_string(folder.path().join(".gitignore")).unwrap(), "*\n");
}

#[test]
fn a_checkpoint_that_stopped_after_its_first_page_is_no_damage() {
    let folder = tempdir().unwrap();
    let large = blob(vec![1; 100_000]);
    commit(&SqliteStore::open(folder.path()).unwrap(), [create("a"), blobs([large.clone()])]);
    let [database, log] = ["journal.db", "journal.db-wal"].map(|name| folder.path().join(name));
    let (mut bytes, log_bytes) = (fs::read(&database).unwrap(), fs::read(&log).unwrap());
    Connection::open(&database).unwrap().execute_batch("PRAGMA wal_checkpoint").unwrap();
    bytes[..4096].copy_from_slice(&fs::read(&database).unwrap()[..4096]);
    fs::write(&database, bytes).unwrap();
    fs::write(&log, log_bytes).unwrap();
    assert_eq!(SqliteStore::open(folder.path()).unwrap().blob(&large.hash).unwrap(), large.data);
}

#[test]
fn many_handles_open_a_new_store_or_a_copy_at_once() {
    let root = tempdir().unwrap();
    let [new, copy] = ["new", "copy"].map(|name| root.path().join(name));
    let fill = |folder: &std::path::Path, prefix: &str| {
        let barrier = &Barrier::new(8);
        thread::scope(|scope| {
            for number in 0..8 {
                scope.spawn(move || {
                    barrier.wait();
                    commit(&SqliteStore::open(folder).unwrap(), [create(&format!("{prefix}{number}"))]);
                });
            }
        });
        ids(&SqliteStore::open(folder).unwrap(), RunFilter::default()).len()
    };
    assert_eq!(fill(&new, "a"), 8);
    fs::create_dir(&copy).unwrap();
    let db = Connection::open(new.join("journal.db")).unwrap();
    db.execute("VACUUM INTO ?1", [copy.join("journal.db").to_str()]).unwrap();
    assert_eq!(fill(&copy, "b"), 16);
}

#[test]
fn one_handle_owns_thousands_of_runs_until_it_is_dropped() {
    let folder = tempdir().unwrap();
    let [store, other] = [(); 2].map(|()| SqliteStore::open(folder.path()).unwrap());
    let names: Vec<_> = (0..5000).map(|number| format!("r{number}")).collect();
    commit(&store, names.iter().map(|name| create(name)).collect::<Vec<_>>());
    store.release("r7").unwrap();
    other.release("r8").unwrap();
    drop(SqliteStore::open(folder.path()).unwrap());
    assert!(names.iter().all(|name| other.is_owned(name).unwrap() == (name != "r7")));
    drop(store);
    assert!(names.iter().all(|name| !other.is_owned(name).unwrap()));
}

#[test]
fn reads_go_on_while_a_commit_waits() {
    let folder = tempdir().unwrap();
    let store = &SqliteStore::open(folder.path()).unwrap();
    commit(store, [create("a")]);
    let blocker = Connection::open(folder.path().join("journal.db")).unwrap();
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| commit(store, [add("a", 1, chunk(2, 2))]));
        for _ in 0..200 {
            assert_eq!(store.events("a", 0).unwrap().len(), 1);
            assert_eq!(store.own("a").unwrap(), None);
        }
        blocker.execute_batch("ROLLBACK").unwrap();
    });
    assert_eq!(store.events("a", 0).unwrap().len(), 2);
}

#[test]
fn the_log_stays_small_across_short_handles_and_large_commits() {
    let folder = tempdir().unwrap();
    let log_size = || folder.path().join("journal.db-wal").metadata().unwrap().len();
    for number in 0..120 {
        let store = SqliteStore::open(folder.path()).unwrap();
        commit(&store, [create(&format!("r{number}")), blobs([blob(vec![number; 20_000])])]);
        assert!(log_size() < 1_300_000, "{} bytes after {number} handles", log_size());
    }
    commit(&SqliteStore::open(folder.path()).unwrap(), [blobs([blob(vec![0; 5 << 20])])]);
    assert!(log_size() < 1_300_000);
    assert_eq!(ids(&SqliteStore::open(folder.path()).unwrap(), RunFilter::default()).len(), 120);
}

#[test]
fn an_event_past_the_limit_fails_the_whole_batch() {
    let folder = tempdir().unwrap();
    let store = SqliteStore::open(folder.path()).unwrap();
    let error = store.append(&[create("a"), add("a", 1, chunk(2, 1 << 32))]).unwrap_err();
    assert!(error.code == Code::StoreFailed && error.message.contains("4,294,967,295 events"), "{error:?}");
    commit(&store, [create_row(row("a"), false)]);
    assert_eq!(store.own("a").unwrap(), Some(Fence(1)));
    commit(&store, [add("a", 1, chunk(2, u32::MAX.into()))]);
    assert_eq!(store.events("a", 1).unwrap(), [chunk(2, u32::MAX.into())]);
}
