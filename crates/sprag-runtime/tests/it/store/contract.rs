//! What every `Store` must do. A back end joins with one more line at the end of this file.

mod finding;
mod tenants;

use std::sync::Arc;
use std::thread;

use sprag_core::Code;
use sprag_runtime::store::{MemoryStore, ParentFilter, Record, SqliteStore, StoreAddress, Stretch};

use self::finding::*;
use self::tenants::*;
use super::*;

/// An empty store, of which each handle stands for another process.
trait Backend {
    fn handle(&self) -> Arc<dyn Store>;
}

impl Backend for Arc<MemoryStore> {
    fn handle(&self) -> Arc<dyn Store> {
        self.clone()
    }
}

impl Backend for tempfile::TempDir {
    fn handle(&self) -> Arc<dyn Store> {
        Arc::new(SqliteStore::open(self.path()).unwrap())
    }
}

impl Backend for String {
    fn handle(&self) -> Arc<dyn Store> {
        StoreAddress::parse(self.as_ref()).unwrap().open().unwrap()
    }
}

fn an_empty_store_has_nothing(backend: &dyn Backend) {
    let store = &*backend.handle();
    assert_eq!(store.append(&[]).unwrap(), []);
    assert_eq!(store.run("a").unwrap(), None);
    assert_eq!(store.runs(&RunFilter::default()).unwrap(), []);
    assert_eq!(store.events("a", 0).unwrap(), []);
    assert_eq!(store.record("k").unwrap(), None);
    assert_eq!(store.records("").unwrap(), []);
    assert_eq!(store.queue("q", &Stretch::first(1)).unwrap(), []);
    assert_eq!(store.queues("").unwrap(), []);
    assert!(!store.is_owned("a").unwrap());
    assert_eq!(store.own("a").unwrap_err().code, Code::UnknownRun);
}

fn another_handle_reads_what_was_committed(backend: &dyn Backend) {
    let (store, other) = (&*backend.handle(), &*backend.handle());
    let child = RunRow { parent: Some("batch".into()), tenant: Some("acme".into()), ..row("a") };
    commit(store, [create_row(child.clone(), true)]);
    assert_eq!(other.run("a").unwrap(), Some(child.clone()));

    let empty = Chunk { data: Vec::new(), ..chunk(4, 4) };
    commit(store, [change("a", 1, Some(chunk(2, 3)), Some(progress("waiting")))]);
    commit(store, [change("a", 1, None, Some(progress("completed")))]);
    commit(store, [add("a", 1, empty.clone())]);
    assert_eq!(other.run("a").unwrap(), Some(RunRow { progress: progress("completed"), ..child }));
    assert_eq!(other.events("a", 0).unwrap(), [chunk(1, 1), chunk(2, 3), empty]);
}

fn a_refused_append_keeps_none_of_its_parts(backend: &dyn Backend) {
    let store = &*backend.handle();
    commit(store, [create("a"), records([put("taken", None, Some("old"))])]);
    let stale = || Conflict::Record("taken".into());
    let cases = [
        (create("a"), 1, Conflict::RunExists),
        (add("a", 2, chunk(2, 2)), 1, Conflict::Fenced),
        (create("b"), 0, stale()),
        (change("a", 1, Some(chunk(2, 2)), Some(progress("failed"))), 2, stale()),
    ];
    for (append, version, conflict) in cases {
        let records = vec![put("new", None, Some("x")), put("taken", Some(version), Some("x"))];
        assert_eq!(attempt(store, Append { blobs: vec![blob("large")], records, ..append }), Err(conflict));
        assert_eq!(store.runs(&RunFilter::default()).unwrap(), [row("a")]);
        assert_eq!(store.events("a", 0).unwrap(), [chunk(1, 1)]);
        assert_eq!(store.records("").unwrap(), [Record { key: "taken".into(), version: 1, value: "old".into() }]);
        assert_eq!(store.blob(&blob("large").hash).unwrap_err().code, Code::StoreDamaged);
        assert!(store.is_owned("a").unwrap() && !store.is_owned("b").unwrap());
    }
}

fn appends_of_one_batch_see_each_other_and_outlive_its_conflicts(backend: &dyn Backend) {
    let store = &*backend.handle();
    let (appends, outcomes): (Vec<_>, Vec<_>) = [
        (create("a"), Ok(())),
        (create("a"), Err(Conflict::RunExists)),
        (add("a", 1, chunk(2, 3)), Ok(())),
        (add("a", 1, chunk(3, 4)), Err(Conflict::Fenced)),
        (records([put("k", Some(0), Some("first"))]), Ok(())),
        (records([put("k", Some(0), Some("lost"))]), Err(Conflict::Record("k".into()))),
        (records([put("k", Some(1), Some("second"))]), Ok(())),
        (add("a", 1, chunk(4, 4)), Ok(())),
    ]
    .into_iter()
    .unzip();
    assert_eq!(store.append(&appends).unwrap(), outcomes);
    assert_eq!(store.events("a", 0).unwrap(), [chunk(1, 1), chunk(2, 3), chunk(4, 4)]);
    assert_eq!(store.record("k").unwrap(), Some(Record { key: "k".into(), version: 2, value: "second".into() }));
}

fn only_the_latest_fence_appends_and_only_past_the_end(backend: &dyn Backend) {
    let (old, new) = (&*backend.handle(), &*backend.handle());
    commit(old, [create("a"), add("a", 1, chunk(2, 5)), create_row(row("unowned"), false)]);
    old.release("a").unwrap();
    assert_eq!(new.own("a").unwrap(), Some(Fence(2)));
    let refused = [
        add("a", 1, chunk(6, 6)),
        change("a", 1, None, Some(progress("failed"))),
        change("a", 1, None, None),
        add("a", 3, chunk(6, 6)),
        add("a", 2, chunk(5, 6)),
        add("a", 2, chunk(8, 7)),
        add("unowned", 0, chunk(2, 2)),
        add("unowned", 1, chunk(2, 2)),
        add("missing", 1, chunk(1, 1)),
    ];
    assert_eq!(old.append(&refused).unwrap(), vec![Err(Conflict::Fenced); refused.len()]);
    commit(new, [add("a", 2, chunk(6, 6))]);
}

fn a_run_has_one_owner_at_a_time(backend: &dyn Backend) {
    let (store, other) = (&*backend.handle(), &*backend.handle());
    commit(store, [create("a"), create_row(row("b"), false)]);
    for handle in [store, other] {
        assert!(handle.is_owned("a").unwrap() && !handle.is_owned("b").unwrap());
        assert_eq!(handle.own("a").unwrap(), None);
    }
    assert_eq!(other.own("b").unwrap(), Some(Fence(1)));
    store.release("a").unwrap();
    store.release("a").unwrap();
    assert!(!other.is_owned("a").unwrap() && store.is_owned("b").unwrap());
    assert_eq!(store.own("a").unwrap(), Some(Fence(2)));
}

fn asking_who_owns_a_run_never_keeps_it_from_being_taken(backend: &dyn Backend) {
    let (store, other) = (backend.handle(), backend.handle());
    commit(&*store, [create_row(row("a"), false)]);
    let taker = thread::spawn(move || {
        for fence in 1..=200 {
            assert_eq!(store.own("a").unwrap(), Some(Fence(fence)));
            store.release("a").unwrap();
        }
    });
    while !taker.is_finished() {
        other.is_owned("a").unwrap();
    }
    taker.join().unwrap();
}

fn racing_handles_have_one_winner(backend: &dyn Backend) {
    let keeper = backend.handle();
    commit(&*keeper, [create_row(row("shared"), false)]);
    let handles: Vec<_> = (0..6).map(|_| backend.handle()).collect();
    let race = |store: &dyn Store| {
        let claim = records([put("claim", Some(0), Some("mine"))]);
        [store.own("shared").unwrap().is_some(), attempt(store, create("new")).is_ok(), attempt(store, claim).is_ok()]
    };
    let wins: Vec<_> = thread::scope(|scope| {
        let racers: Vec<_> = handles.iter().map(|store| scope.spawn(move || race(&**store))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!([0, 1, 2].map(|prize| wins.iter().filter(|won| won[prize]).count()), [1, 1, 1]);
}

fn events_are_read_from_any_number_even_across_gaps(backend: &dyn Backend) {
    let store = &*backend.handle();
    commit(store, [create("before"), create("a"), create("after"), add("a", 1, chunk(2, 4)), add("a", 1, chunk(8, 9))]);
    let all = [chunk(1, 1), chunk(2, 4), chunk(8, 9)];
    for after in (0..12).chain([1 << 32, u64::MAX]) {
        let expected: Vec<_> = all.iter().filter(|chunk| chunk.last_seq > after).cloned().collect();
        assert_eq!(store.events("a", after).unwrap(), expected, "after {after}");
    }
}

fn long_histories_come_in_pages(backend: &dyn Backend) {
    let store = &*backend.handle();
    let sized = |seq: u64| Chunk { data: vec![seq as u8; if seq == 5 { 3 << 20 } else { 1 << 19 }], ..chunk(seq, seq) };
    let all: Vec<_> = (2..16).map(sized).collect();
    commit(store, [create("a")]);
    commit(store, all.iter().map(|chunk| add("a", 1, chunk.clone())).collect::<Vec<_>>());
    let mut read: Vec<Chunk> = Vec::new();
    loop {
        let page = store.events("a", read.last().map_or(1, |chunk| chunk.last_seq)).unwrap();
        if page.is_empty() {
            break;
        }
        assert!(page.iter().map(|chunk| chunk.data.len()).sum::<usize>() < 6 << 20);
        read.extend(page);
    }
    assert!(read == all);
}

fn runs_are_listed_newest_first_by_filter_and_page(backend: &dyn Backend) {
    let store = &*backend.handle();
    let runs = [("b", None), ("b.1", Some("b")), ("z", None), ("b.0", Some("b")), ("z.0", Some("z")), ("a", None)];
    commit(store, runs.map(|(id, parent)| create_row(RunRow { parent: parent.map(Into::into), ..row(id) }, false)));
    let list = |prefix: Option<&str>, parent, before: Option<&str>, limit| {
        ids(
            store,
            RunFilter {
                id_prefix: prefix.map(Into::into),
                parent,
                before: before.map(Into::into),
                limit,
                ..RunFilter::default()
            },
        )
    };
    let of = |id: &str| ParentFilter::Of(id.into());
    assert_eq!(list(None, ParentFilter::Any, None, None), ["a", "z.0", "b.0", "z", "b.1", "b"]);
    assert_eq!(list(None, ParentFilter::Any, None, Some(2)), ["a", "z.0"]);
    assert_eq!(list(None, ParentFilter::Any, Some("z.0"), Some(2)), ["b.0", "z"]);
    assert_eq!(list(None, ParentFilter::Any, Some("b"), None), [""; 0]);
    assert_eq!(list(None, ParentFilter::Any, None, Some(0)), [""; 0]);
    assert_eq!(list(None, ParentFilter::None, None, Some(usize::MAX)), ["a", "z", "b"]);
    assert_eq!(list(None, of("b"), None, None), ["b.0", "b.1"]);
    assert_eq!(list(Some("b"), ParentFilter::Any, None, Some(2)), ["b.0", "b.1"]);
    assert_eq!(list(Some("b"), ParentFilter::None, None, None), ["b"]);
    assert_eq!(list(Some("b"), of("b"), Some("z"), Some(5)), ["b.1"]);
    let unknown_cursor = RunFilter { before: Some("gone".into()), ..RunFilter::default() };
    assert_eq!(store.runs(&unknown_cursor).unwrap_err().code, Code::UnknownRun);
}

fn a_prefix_is_text_and_no_pattern(backend: &dyn Backend) {
    let store = &*backend.handle();
    let mut names =
        ["a", "A", "a%", "a_", "a*", "a[b]", "a\\", "a'", "ab", "a\0b", "aé", "a\u{10ffff}z", "b", "1", "10"];
    names.sort();
    commit(store, names.map(|name| Append { records: vec![put(name, None, Some(""))], ..create(name) }));
    for prefix in names.into_iter().chain(["", "%", "_", "a\0", "a\u{10ffff}", "c"]) {
        let mut expected: Vec<_> = names.into_iter().filter(|name| name.starts_with(prefix)).collect();
        let keys: Vec<_> = store.records(prefix).unwrap().into_iter().map(|record| record.key).collect();
        assert_eq!(keys, expected, "{prefix:?}");
        expected.reverse();
        assert_eq!(ids(store, RunFilter { id_prefix: Some(prefix.into()), ..RunFilter::default() }), expected);
    }
}

fn records_change_only_from_the_expected_version(backend: &dyn Backend) {
    let store = &*backend.handle();
    let steps = [
        (vec![put("k", Some(1), Some("a"))], false, None),
        (vec![put("k", None, None)], true, None),
        (vec![put("k", Some(0), Some("a"))], true, Some((1, "a"))),
        (vec![put("k", None, Some(""))], true, Some((2, ""))),
        (vec![put("k", Some(1), None)], false, Some((2, ""))),
        (vec![put("k", Some(2), Some("b")), put("k", Some(2), Some("c"))], false, Some((2, ""))),
        (vec![put("k", Some(2), Some("b")), put("k", Some(3), Some("c"))], true, Some((4, "c"))),
        (vec![put("k", Some(4), None), put("k", Some(0), Some("d"))], true, Some((1, "d"))),
        (vec![put("k", Some(1), None)], true, None),
    ];
    for (changes, is_kept, after) in steps {
        let outcome = if is_kept { Ok(()) } else { Err(Conflict::Record("k".into())) };
        assert_eq!(attempt(store, records(changes)), outcome);
        let expected = after.map(|(version, value)| Record { key: "k".into(), version, value: value.into() });
        assert_eq!(store.record("k").unwrap(), expected);
    }
}

fn a_blob_may_be_given_twice_and_a_missing_one_is_damage(backend: &dyn Backend) {
    let store = &*backend.handle();
    let large = blob(vec![7; 100_000]);
    commit(store, [blobs([large.clone(), large.clone()]), blobs([large.clone()])]);
    assert_eq!(store.blob(&large.hash).unwrap(), large.data);
    assert_eq!(store.blob(&[0; 32]).unwrap_err().code, Code::StoreDamaged);
}

macro_rules! suite {
    ($name:ident, $backend:expr) => {
        suite!($name, $backend;
            an_empty_store_has_nothing
            another_handle_reads_what_was_committed
            a_refused_append_keeps_none_of_its_parts
            appends_of_one_batch_see_each_other_and_outlive_its_conflicts
            only_the_latest_fence_appends_and_only_past_the_end
            a_run_has_one_owner_at_a_time
            asking_who_owns_a_run_never_keeps_it_from_being_taken
            racing_handles_have_one_winner
            events_are_read_from_any_number_even_across_gaps
            long_histories_come_in_pages
            runs_are_listed_newest_first_by_filter_and_page
            a_prefix_is_text_and_no_pattern
            records_change_only_from_the_expected_version
            a_blob_may_be_given_twice_and_a_missing_one_is_damage
            a_run_stands_in_the_queues_of_its_latest_progress
            a_refused_append_moves_no_run_between_queues
            a_queue_is_read_in_stretches_by_rank_and_id
            queues_are_counted_by_a_prefix_that_is_no_pattern
            records_are_read_in_pages
            runs_are_listed_by_tenant_workflow_status_and_time
            a_tenant_finds_no_run_event_or_queue_of_another
            a_tenant_finds_no_record_of_another
        );
    };
    ($name:ident, $backend:expr; $($test:ident)*) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$test(&$backend);
            })*
        }
    };
}

suite!(memory, super::Arc::new(super::MemoryStore::new()));
suite!(sqlite, tempfile::tempdir().unwrap());
suite!(postgres, sprag_testbed::postgres::shared().fresh_store());
