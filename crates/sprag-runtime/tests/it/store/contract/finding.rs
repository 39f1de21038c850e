//! Finding runs by queue and by filter, and records by page.

use sprag_runtime::store::{Place, Queued, Scope};

use super::*;

fn standing(places: &[(&str, i64)]) -> Progress {
    let places = places.iter().map(|(queue, rank)| Place { queue: (*queue).into(), rank: *rank }).collect();
    Progress { places, ..progress("running") }
}

fn enter(id: &str, places: &[(&str, i64)]) -> Append {
    create_row(RunRow { progress: standing(places), ..row(id) }, true)
}

/// All queues, as "QUEUE RANK RUN".
fn all_places(store: &dyn Store) -> Vec<String> {
    let of_queue = |(name, length): (String, u64)| {
        let runs = store.queue(&name, &Stretch::first(usize::MAX)).unwrap();
        assert_eq!(runs.len() as u64, length, "{name}");
        runs.into_iter().map(move |Queued { rank, run }| format!("{name} {rank} {run}"))
    };
    store.queues("").unwrap().into_iter().flat_map(of_queue).collect()
}

pub(super) fn a_run_stands_in_the_queues_of_its_latest_progress(backend: &dyn Backend) {
    let (store, other) = (&*backend.handle(), &*backend.handle());
    commit(store, [enter("a", &[("kept", 1), ("left", 1), ("moved", 1)]), enter("b", &[("moved", 2)])]);
    commit(store, [add("a", 1, chunk(2, 2))]);
    assert_eq!(all_places(other), ["kept 1 a", "left 1 a", "moved 1 a", "moved 2 b"]);

    let later = standing(&[("new", 0), ("moved", 3), ("kept", 1)]);
    commit(store, [change("a", 1, None, Some(standing(&[("passed", 1)]))), change("a", 1, None, Some(later.clone()))]);
    assert_eq!(all_places(other), ["kept 1 a", "moved 2 b", "moved 3 a", "new 0 a"]);
    assert_eq!(other.run("a").unwrap().unwrap().progress, later);

    commit(store, [change("a", 1, None, Some(progress("completed")))]);
    assert_eq!(all_places(other), ["moved 2 b"]);
}

pub(super) fn a_refused_append_moves_no_run_between_queues(backend: &dyn Backend) {
    let store = &*backend.handle();
    commit(store, [enter("a", &[("old", 1)])]);
    let (stale, moved) = (|| vec![put("k", Some(1), None)], || Some(standing(&[("new", 1)])));
    let refused = [
        enter("a", &[("new", 1)]),
        change("a", 2, None, moved()),
        Append { records: stale(), ..change("a", 1, None, moved()) },
        Append { records: stale(), ..enter("b", &[("new", 1)]) },
    ];
    assert!(store.append(&refused).unwrap().iter().all(Result::is_err));
    assert_eq!(all_places(store), ["old 1 a"]);
}

pub(super) fn a_queue_is_read_in_stretches_by_rank_and_id(backend: &dyn Backend) {
    let store = &*backend.handle();
    let ranks = [("z", i64::MIN), ("y", -1), ("a", 5), ("b", 5), ("c", 10), ("d", i64::MAX)];
    commit(store, ranks.iter().rev().map(|(id, rank)| enter(id, &[("q", *rank), ("q2", 0)])).collect::<Vec<_>>());
    let read = |after: Option<(i64, &str)>, until, limit| {
        let after = after.map(|(rank, run)| Queued { rank, run: run.into() });
        store.queue("q", &Stretch { after, until, limit }).unwrap().into_iter().map(|it| it.run).collect::<String>()
    };
    assert_eq!(read(None, i64::MAX, usize::MAX), "zyabcd");
    assert_eq!(read(None, i64::MAX, 3), "zya");
    assert_eq!(read(None, i64::MAX, 0), "");
    assert_eq!(read(None, 5, 9), "zyab");
    assert_eq!(read(Some((5, "a")), i64::MAX, 2), "bc");
    assert_eq!(read(Some((5, "gone")), 10, 9), "c");
    assert_eq!(read(Some((10, "c")), 5, 9), "");
    assert_eq!(read(Some((i64::MAX, "d")), i64::MAX, 9), "");
}

pub(super) fn queues_are_counted_by_a_prefix_that_is_no_pattern(backend: &dyn Backend) {
    let store = &*backend.handle();
    let names = ["A", "a", "a%", "a/b", "a_", "ab", "a\u{10ffff}z", "b"];
    commit(store, ["one", "two"].map(|id| enter(id, &names.map(|name| (name, 0)))));
    for prefix in names.into_iter().chain(["", "%", "a/", "c"]) {
        let expected: Vec<_> = names.iter().filter(|it| it.starts_with(prefix)).map(|it| (it.to_string(), 2)).collect();
        assert_eq!(store.queues(prefix).unwrap(), expected, "{prefix:?}");
    }
}

pub(super) fn records_are_read_in_pages(backend: &dyn Backend) {
    let store = &*backend.handle();
    let keys = ["a", "k/", "k/1", "k/10", "k/2", "k0", "z"];
    commit(store, [records(keys.map(|key| put(key, None, Some(""))))]);
    for prefix in ["", "k/", "k/1", "none"] {
        for after in keys.into_iter().chain(["", "b", "k/15", "zz"]) {
            for limit in [0, 1, 2, usize::MAX] {
                let found: Vec<_> =
                    store.records_after(prefix, after, limit).unwrap().into_iter().map(|it| it.key).collect();
                let expected = keys.into_iter().filter(|key| key.starts_with(prefix) && *key > after).take(limit);
                assert_eq!(found, expected.collect::<Vec<_>>(), "{prefix:?} after {after:?}, {limit}");
            }
        }
    }
}

pub(super) fn runs_are_listed_by_tenant_workflow_status_and_time(backend: &dyn Backend) {
    let store = &*backend.handle();
    let runs = [
        ("1", None, None, "one", "failed", 10),
        ("2", Some("a"), None, "one", "waiting", 20),
        ("3", Some("ab"), None, "two", "failed", 30),
        ("4", Some("a"), Some("2"), "two", "completed", 40),
        ("5", None, Some("1"), "one", "waiting", 5),
    ];
    for (id, tenant, parent, workflow, status, time) in runs {
        let (tenant, parent) = (tenant.map(Into::into), parent.map(Into::into));
        let row = RunRow { tenant, parent, workflow: workflow.into(), created_at: Time(time), ..row(id) };
        commit(store, [create_row(row, true), change(id, 1, None, Some(progress(status)))]);
    }
    let (list, any) = (|filter| ids(store, filter).concat(), RunFilter::default);
    let of = |tenant| RunFilter { scope: Scope::of(tenant), ..any() };
    let with = |statuses: &[&str]| RunFilter { statuses: statuses.iter().map(|it| it.to_string()).collect(), ..any() };
    assert_eq!([None, Some("a"), Some("ab"), Some("b")].map(|tenant| list(of(tenant))), ["51", "42", "3", ""]);
    assert_eq!([None, Some("a")].map(|it| list(RunFilter { parent: ParentFilter::None, ..of(it) })), ["1", "2"]);
    assert_eq!(list(RunFilter { parent: ParentFilter::Of("1".into()), ..of(Some("a")) }), "");
    assert_eq!(list(RunFilter { id_prefix: Some("3".into()), ..of(Some("a")) }), "");
    assert_eq!(list(RunFilter { before: Some("4".into()), ..of(Some("a")) }), "2");
    assert_eq!(["one", "on"].map(|name| list(RunFilter { workflow: Some(name.into()), ..any() })), ["521", ""]);
    assert_eq!([with(&["failed", "completed"]), with(&["running"]), with(&[])].map(list), ["431", "", "54321"]);
    assert_eq!(list(RunFilter { limit: Some(1), ..with(&["failed"]) }), "3");
    assert_eq!(list(RunFilter { since: Some(Time(20)), until: Some(Time(40)), ..any() }), "32");
    assert_eq!(list(RunFilter { until: Some(Time(11)), scope: Scope::of(None), ..with(&["waiting"]) }), "5");
}
