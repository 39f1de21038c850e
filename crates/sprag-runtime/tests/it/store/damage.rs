//! A SQLite store whose files were harmed says so, and never passes for one with fewer runs.

use std::fs;
use std::path::PathBuf;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use sprag_core::{Code, Error};
use sprag_runtime::store::SqliteStore;

use super::*;

/// A closed store with a run of four chunks, a blob and a record, all still in the log.
struct Used(tempfile::TempDir);

impl Used {
    fn new() -> Self {
        let used = Self(tempfile::tempdir().unwrap());
        let store = &used.open();
        commit(store, [create("a"), blobs([blob("large")]), records([put("k", None, Some("v"))])]);
        for events in [chunk(2, 3), chunk(6, 7), chunk(8, 8)] {
            commit(store, [add("a", 1, events)]);
        }
        used
    }

    /// As a store that has just had a checkpoint, and as one that has not.
    fn both_ways() -> [Self; 2] {
        [Self::new().after("PRAGMA wal_checkpoint(TRUNCATE)"), Self::new()]
    }

    fn open(&self) -> SqliteStore {
        SqliteStore::open(self.0.path()).unwrap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn after(self, sql: &str) -> Self {
        let db = Connection::open(self.file("journal.db")).unwrap();
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        db.execute_batch(sql).unwrap();
        self
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.file(name)).unwrap();
        edit(&mut bytes);
        fs::write(self.file(name), bytes).unwrap();
    }

    /// Both ways of opening refuse it, and leave what is there for whoever mends it.
    #[track_caller]
    fn assert_refused(&self, code: Code, cause: &str) {
        let contents = || ["journal.db", "journal.lock", "journal.db-wal"].map(|name| fs::read(self.file(name)).ok());
        let before = contents();
        for error in [SqliteStore::open(self.0.path()).err(), SqliteStore::open_existing(self.0.path()).err()] {
            let error = error.expect("the store opened");
            assert_eq!(error.code, code, "{error}");
            assert!(error.message.contains(cause) && error.hint.is_some(), "{error}");
            assert!(error.message.contains(self.0.path().to_str().unwrap()), "{error}");
        }
        // SQLite makes an empty log if there is none.
        let written = |files: [Option<Vec<u8>>; 3]| files.map(|file| file.filter(|bytes| !bytes.is_empty()));
        assert!(written(contents()) == written(before), "the files were changed");
    }
}

#[track_caller]
fn assert_damaged<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.code == Code::StoreDamaged && error.message.contains(cause), "{error:?}");
}

#[test]
fn garbage_in_place_of_the_database_is_damage() {
    for length in [1, 20, 4096, 100_000] {
        for used in Used::both_ways() {
            used.edit("journal.db", |bytes| *bytes = vec![b'x'; length]);
            used.assert_refused(Code::StoreDamaged, "database");
        }
    }
}

#[test]
fn a_database_that_was_cut_short_is_damage() {
    for length in [0, 50, 4096, 10_000, 8 * 4096, 9 * 4096 - 1] {
        for used in Used::both_ways() {
            used.edit("journal.db", |bytes| bytes.truncate(length));
            used.assert_refused(Code::StoreDamaged, "is damaged");
        }
    }
}

#[test]
fn a_cut_that_the_log_hides_is_damage() {
    let used = Used::new();
    commit(&used.open(), [blobs([blob(vec![1; 100_000])])]);
    let used = used.after("PRAGMA wal_checkpoint(TRUNCATE)");
    commit(&used.open(), [blobs([blob(vec![2; 100_000])]), create("b")]);
    used.edit("journal.db", |bytes| bytes.truncate(15 * 4096));
    used.assert_refused(Code::StoreDamaged, "is damaged");
}

#[test]
fn a_deleted_database_is_damage_while_any_other_file_tells_of_it() {
    let others = ["journal.lock", "journal.db-wal", "journal.db-shm"];
    for kept in others {
        let used = Used::new();
        for name in others.into_iter().filter(|name| *name != kept).chain(["journal.db"]) {
            fs::remove_file(used.file(name)).unwrap();
        }
        used.assert_refused(Code::StoreDamaged, "journal.db is missing");
    }
}

#[test]
fn a_lost_log_is_damage_until_the_user_accepts_the_loss() {
    let edits: [fn(&mut Vec<u8>); 4] =
        [Vec::clear, |log| log.fill(b'x'), |log| log.truncate(log.len() - 1), |log| log[5000] ^= 1];
    for edit in edits {
        let used = Used::new();
        used.edit("journal.db-wal", edit);
        used.assert_refused(Code::StoreDamaged, "latest commits are missing");
    }
    let used = Used::new();
    fs::remove_file(used.file("journal.db-wal")).unwrap();
    used.assert_refused(Code::StoreDamaged, "latest commits are missing");
    fs::remove_file(used.file("journal.lock")).unwrap();
    assert_eq!(used.open().run("a").unwrap(), None);
}

#[test]
fn the_database_of_another_program_is_damage() {
    let used = Used(tempfile::tempdir().unwrap()).after("CREATE TABLE runs (id); PRAGMA user_version = 7");
    used.assert_refused(Code::StoreDamaged, "not a sprag database");
    assert_eq!(fs::read_dir(used.0.path()).unwrap().count(), 1);
}

#[test]
fn a_missing_or_altered_table_is_damage() {
    for table in ["runs", "chunks", "blobs", "records"] {
        Used::new().after(&format!("DROP TABLE {table}")).assert_refused(Code::StoreDamaged, &format!("table {table}"));
    }
    Used::new().after("DROP INDEX runs_by_id").assert_refused(Code::StoreDamaged, "index runs_by_id");
    Used::new().after("ALTER TABLE runs DROP COLUMN summary").assert_refused(Code::StoreDamaged, "table runs");
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let newer = || Used::new().after("DROP TABLE chunks; PRAGMA user_version = 2");
    newer().assert_refused(Code::StoreTooNew, "format 2");
    newer().after("PRAGMA wal_checkpoint(TRUNCATE)").assert_refused(Code::StoreTooNew, "format 2");
    Used::new().after("PRAGMA user_version = 0").assert_refused(Code::StoreDamaged, "format 0");
}

#[test]
fn changed_contents_fail_their_checksum() {
    let used = Used::new().after(
        "UPDATE chunks SET data = x'00' WHERE first_seq = 6; UPDATE blobs SET data = x'00';
         UPDATE records SET value = x'00'; UPDATE runs SET status = 'completed'",
    );
    let store = used.open();
    assert_damaged(store.events("a", 0), "checksum");
    assert_damaged(store.blob(&blob("large").hash), "checksum");
    assert_damaged(store.record("k"), "checksum");
    assert_damaged(store.records(""), "checksum");
    assert_damaged(store.run("a"), "checksum");
    assert_damaged(store.runs(&RunFilter::default()), "checksum");

    commit(&store, [blobs([blob("large")])]);
    assert_eq!(store.blob(&blob("large").hash).unwrap(), b"large");
    assert_damaged(Used::new().after("UPDATE chunks SET data = 5").open().events("a", 0), "type");
}

#[test]
fn a_missing_chunk_is_damage_wherever_it_was() {
    for (first_seq, before) in [(1, 0), (2, 1), (6, 3), (8, 7)] {
        let used = Used::new().after(&format!("DELETE FROM chunks WHERE first_seq = {first_seq}"));
        for after in [0, before] {
            assert_damaged(used.open().events("a", after), &format!("lacks events after number {before}"));
        }
    }
    assert_damaged(Used::new().after("DELETE FROM chunks").open().events("a", 0), "lacks events");
}

#[test]
fn a_store_that_is_deleted_while_open_takes_no_more_commits() {
    let used = Used::new();
    let store = used.open();
    fs::remove_dir_all(used.0.path()).unwrap();
    assert_damaged(store.append(&[create("b")]), "deleted or replaced");
    let replacement = used.open();
    assert_damaged(store.append(&[create("c")]), "deleted or replaced");
    assert_damaged(store.run("a"), "deleted or replaced");
    assert_eq!(replacement.runs(&RunFilter::default()).unwrap(), []);
}
