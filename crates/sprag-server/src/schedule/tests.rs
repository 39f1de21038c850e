//! Schedules on a fake clock, with a real store and two servers that do nothing of their own accord.

mod clocks;
mod random;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use sprag_core::{Address, Code, Time};
use sprag_runtime::store::{RunFilter, SqliteStore, Stretch};
use sprag_runtime::{Caller, Engine};

use super::{Schedule, State};
use crate::{Note, Server, Site};

/// 2026-01-01T00:00:00Z, at which a schedule is first seen unless a test says otherwise.
const BEGIN: Time = Time(1_767_225_600_000);
/// Its runs last until they are cancelled.
const ASKS: &str = "steps: [{id: sure, ask: Sure?}]";

fn at(seconds: i64) -> Time {
    Time(BEGIN.0 + seconds * 1000)
}

fn seconds(time: Time) -> i64 {
    (time.0 - BEGIN.0) / 1000
}

/// A folder with the schedule `s` of the workflow `flow`.
struct Rig {
    servers: Vec<Arc<Server>>,
    problems: Arc<AtomicUsize>,
    folder: tempfile::TempDir,
}

impl Rig {
    async fn new(keys: &str) -> Self {
        Self::first_seen(keys, BEGIN).await
    }

    async fn first_seen(keys: &str, now: Time) -> Self {
        let mut rig = Self { servers: Vec::new(), problems: Arc::default(), folder: tempfile::tempdir().unwrap() };
        rig.write("flow.yaml", ASKS);
        rig.edit(keys);
        rig.look(now).await;
        rig
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn edit(&mut self, keys: &str) {
        self.write("sprag.yaml", &format!("schedules: {{s: {{workflow: flow, {keys}}}}}"));
        self.restart();
    }

    fn restart(&mut self) {
        let server = || {
            let problems = self.problems.clone();
            let tell = move |note| _ = problems.fetch_add(matches!(note, Note::Problem(_)).into(), Ordering::Relaxed);
            let site = Site::read(self.folder.path(), Arc::default(), tell).unwrap();
            let store = Arc::new(SqliteStore::open(&self.folder.path().join(".sprag")).unwrap());
            Server::new(site, Engine::new(store, Arc::default()).unwrap()).unwrap()
        };
        self.servers = vec![server(), server()];
    }

    fn schedule(&self) -> Schedule {
        self.servers[0].shelf.settings().schedules[0].clone()
    }

    fn engine(&self) -> &Engine {
        &self.servers[0].common.engine
    }

    /// Has one server do all that is due at `now`, and gives the time of its next look.
    async fn look_from(&self, server: usize, now: Time) -> Time {
        let (server, schedule) = (&self.servers[server], self.schedule());
        for _ in 0..200 {
            let next = schedule.tend(server, &server.common, now).await.unwrap();
            if next > now {
                return next;
            }
        }
        panic!("it is never done at {now}");
    }

    /// Both servers look at once.
    async fn look(&self, now: Time) -> Time {
        let (one, other) = tokio::join!(self.look_from(0, now), self.look_from(1, now));
        one.min(other)
    }

    async fn look_at(&self, times: impl IntoIterator<Item = i64>) {
        for time in times {
            self.look(at(time)).await;
        }
    }

    async fn state(&self) -> State {
        self.schedule().read(&self.servers[0].common).await.unwrap().0.unwrap()
    }

    /// The slots of the runs in the store, in the order in which those were made.
    async fn slots(&self) -> Vec<Time> {
        let mut slots = Vec::new();
        for row in self.engine().with_store(|store| store.runs(&RunFilter::default())).await.unwrap().iter().rev() {
            slots.push(self.engine().creation(&row.id).await.unwrap().slot.unwrap().at);
        }
        slots
    }

    async fn started(&self) -> Vec<i64> {
        self.slots().await.into_iter().map(seconds).collect()
    }

    async fn waiting(&self) -> Vec<i64> {
        self.state().await.waiting.into_iter().map(seconds).collect()
    }

    /// As "REASON FIRST-LAST xCOUNT".
    async fn skips(&self) -> Vec<String> {
        let skips = self.state().await.skips.into_iter();
        skips
            .map(|it| format!("{} {}-{} x{}", it.reason.as_str(), seconds(it.first), seconds(it.last), it.count))
            .collect()
    }

    async fn open_runs(&self) -> Vec<String> {
        let key = self.schedule().key();
        let open = self.engine().with_store(move |store| store.queue(&key, &Stretch::first(usize::MAX))).await;
        open.unwrap().into_iter().map(|queued| queued.run).collect()
    }

    /// Waits until each run has ended or parked.
    async fn settle(&self) {
        while self.servers.iter().any(|server| server.common.seated() > 0) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn end_runs(&self) {
        self.settle().await;
        for run in self.open_runs().await {
            self.engine().cancel(&run, &Address::root(), &Caller::named("a test")).await.unwrap();
        }
    }

    /// Ends each run as it starts, until no slot waits.
    async fn work_off(&self, now: Time) {
        self.end_runs().await;
        self.look(now).await;
        while !self.waiting().await.is_empty() {
            self.end_runs().await;
            self.look(now).await;
        }
    }
}

#[tokio::test]
async fn an_interval_counts_from_when_it_was_first_seen_and_each_slot_starts_one_run() {
    let mut rig = Rig::first_seen("every: 10s, overlap: allow", at(3)).await;
    assert_eq!(rig.look(Time(at(13).0 - 1)).await, at(13));
    assert_eq!(rig.started().await, [0; 0]);
    rig.look_at([13, 13]).await;
    rig.restart();
    rig.look_at([13, 27]).await;
    assert_eq!(rig.look(at(33)).await, at(43));
    assert_eq!((rig.started().await, rig.skips().await), (vec![13, 23, 33], vec![]));
}

#[tokio::test]
async fn slots_are_skipped_while_a_run_has_not_ended() {
    let mut rig = Rig::new("every: 10s").await;
    rig.look_at([10, 20]).await;
    rig.restart();
    rig.look_at([30]).await;
    rig.end_runs().await;
    rig.look_at([35, 40, 50]).await;
    assert_eq!(rig.started().await, [10, 40]);
    assert_eq!(rig.skips().await, ["overlap 20-30 x2", "overlap 50-50 x1"]);
}

#[tokio::test]
async fn queued_slots_start_in_order_one_at_a_time_also_after_a_restart() {
    let mut rig = Rig::new("every: 10s, overlap: queue").await;
    rig.look_at([10, 20, 30]).await;
    assert_eq!((rig.started().await, rig.waiting().await), (vec![10], vec![20, 30]));
    rig.restart();
    rig.end_runs().await;
    rig.look_at([35]).await;
    assert_eq!((rig.started().await, rig.waiting().await), (vec![10, 20], vec![30]));
    rig.work_off(at(36)).await;
    assert_eq!((rig.started().await, rig.skips().await), (vec![10, 20, 30], vec![]));
}

#[tokio::test]
async fn only_the_latest_slot_starts_after_downtime_and_only_within_a_minute() {
    let rig = Rig::new("every: 100s, overlap: allow").await;
    rig.look_at([560, 861]).await;
    assert_eq!(rig.started().await, [500]);
    assert_eq!(rig.skips().await, ["missed 100-400 x4", "missed 600-800 x3"]);
}

#[tokio::test]
async fn missed_slots_are_caught_up_with_as_far_back_as_asked_under_each_overlap() {
    for overlap in ["skip", "queue", "allow"] {
        for timing in ["every: 2m", "cron: '*/2 * * * *'"] {
            let rig = Rig::new(&format!("{timing}, catch_up: 5m, overlap: {overlap}")).await;
            rig.look_at([1260]).await;
            assert_eq!(rig.open_runs().await.len(), if overlap == "allow" { 3 } else { 1 });
            rig.work_off(at(1261)).await;
            assert_eq!(rig.started().await, [960, 1080, 1200], "{overlap}, {timing}");
            assert_eq!(rig.skips().await, ["missed 120-840 x7"]);
        }
    }
}

#[tokio::test]
async fn a_year_of_downtime_is_counted_exactly_however_short_the_interval() {
    const YEAR: i64 = 365 * 86_400;
    for (keys, waiting, reason) in [("every: 10ms", 100, "missed"), ("every: 10ms, catch_up: true", 999, "full")] {
        let rig = Rig::new(keys).await;
        rig.look_at([YEAR]).await;
        let state = rig.state().await;
        assert_eq!((state.started, state.waiting.len()), (1, waiting));
        assert_eq!(state.waiting.back(), Some(&at(YEAR)));
        assert_eq!(state.skipped, YEAR as u64 * 100 - waiting as u64 - 1);
        let [skip] = &Vec::from(state.skips)[..] else { panic!("{:?}", rig.skips().await) };
        assert_eq!(
            (skip.reason.as_str(), skip.first.0, skip.last.0 + 10),
            (reason, BEGIN.0 + 10, rig.slots().await[0].0)
        );
    }
}

#[tokio::test]
async fn jitter_delays_each_slot_and_loses_none_even_if_it_is_longer_than_the_interval() {
    for (keys, most) in
        [("every: 1m, jitter: 5s", 5), ("every: 1m, jitter: 1h", 60), ("cron: '* * * * *', jitter: 1h", 60)]
    {
        let rig = Rig::new(&format!("{keys}, overlap: allow")).await;
        let (mut fires, mut delays) = (rig.look(BEGIN).await, Vec::new());
        for slot in 1..=10 {
            assert_eq!(rig.look(Time(fires.0 - 1)).await, fires);
            assert_eq!(rig.state().await.started, slot - 1);
            delays.push(fires.0 - at(slot.cast_signed() * 60).0);
            fires = rig.look(fires).await;
        }
        assert!(delays.iter().all(|delay| (0..most * 1000).contains(delay)), "{keys}: {delays:?}");
        assert!(delays.windows(2).all(|pair| pair[0] != pair[1]), "{keys}: {delays:?}");
        assert_eq!((rig.started().await, rig.skips().await), ((1..=10).map(|it| it * 60).collect(), vec![]));
    }
}

#[tokio::test]
async fn max_runs_counts_starts_across_restarts_and_can_be_raised() {
    let mut rig = Rig::new("every: 10s, max_runs: 2").await;
    rig.look_at([10, 20]).await;
    rig.restart();
    rig.work_off(at(30)).await;
    rig.work_off(at(40)).await;
    assert_eq!(rig.look(at(50)).await, Time(i64::MAX));
    rig.edit("every: 10s, max_runs: 3");
    rig.look_at([60, 70]).await;
    assert_eq!(rig.started().await, [10, 30, 60]);
    assert_eq!(rig.skips().await, ["overlap 20-20 x1", "missed 40-50 x2"]);
}

#[tokio::test]
async fn max_runs_holds_for_slots_that_are_caught_up_with_or_already_wait() {
    for (most, started) in [(0, vec![]), (2, vec![10, 20])] {
        let rig = Rig::new(&format!("every: 10s, overlap: allow, catch_up: true, max_runs: {most}")).await;
        rig.look_at([100, 110]).await;
        assert_eq!(rig.started().await, started);
    }
    let mut rig = Rig::new("every: 10s, overlap: queue").await;
    rig.look_at([10, 20]).await;
    rig.edit("every: 10s, overlap: queue, max_runs: 1");
    rig.end_runs().await;
    assert_eq!((rig.look(at(30)).await, rig.started().await), (Time(i64::MAX), vec![10]));
}

#[tokio::test]
async fn an_edited_timing_has_missed_nothing_and_keeps_the_count() {
    let mut rig = Rig::new("every: 10s, overlap: allow, catch_up: true, max_runs: 3").await;
    rig.look_at([10]).await;
    rig.edit("every: 1s, overlap: allow, catch_up: true, max_runs: 3");
    rig.look_at([15, 16]).await;
    rig.edit("cron: '* * * * * *', overlap: allow, catch_up: true, max_runs: 3");
    rig.look_at([12, 16, 30]).await;
    assert_eq!((rig.started().await, rig.skips().await), (vec![10, 16, 17], vec![]));
}

#[tokio::test]
async fn a_refused_slot_is_recorded_with_its_error_and_told_once() {
    let rig = Rig::new("every: 10s, max_runs: 1").await;
    rig.write("flow.yaml", "inputs: {needed: string}\noutputs: {}");
    for time in [10, 20] {
        rig.look_from(0, at(time)).await;
    }
    assert_eq!(rig.problems.load(Ordering::Relaxed), 1);
    std::fs::remove_file(rig.folder.path().join("flow.yaml")).unwrap();
    rig.look_at([30]).await;
    rig.write("flow.yaml", ASKS);
    rig.look_at([40]).await;
    assert_eq!(rig.skips().await, ["refused 10-20 x2", "refused 30-30 x1"]);
    let codes: Vec<_> = rig.state().await.skips.into_iter().map(|skip| skip.error.unwrap().code).collect();
    assert_eq!((codes, rig.started().await), (vec![Code::InvalidInput, Code::UnknownWorkflow], vec![40]));
}

#[tokio::test]
async fn a_failed_run_does_not_end_the_schedule() {
    let rig = Rig::new("every: 10s").await;
    rig.write("flow.yaml", "steps: [{id: last, fail: broken}]");
    for time in [10, 20] {
        rig.look_at([time]).await;
        rig.settle().await;
    }
    let failed = RunFilter { statuses: vec!["failed".into()], ..RunFilter::default() };
    assert_eq!((rig.started().await, rig.engine().list(failed).await.unwrap().len()), (vec![10, 20], 2));
}

#[tokio::test]
async fn a_slot_waits_for_room_on_a_full_server_and_later_ones_overlap_it() {
    let mut rig = Rig::new("every: 10s").await;
    rig.write("sprag.yaml", "capacity: {running: 1, queued: 0}\nschedules: {s: {workflow: flow, every: 10s}}");
    rig.restart();
    let seats: Vec<_> = rig.servers.iter().map(|server| server.common.seat("other").unwrap()).collect();
    rig.look_at([10, 20, 30]).await;
    assert_eq!((rig.started().await, rig.waiting().await), (vec![], vec![10]));
    drop(seats);
    rig.work_off(at(35)).await;
    assert_eq!((rig.started().await, rig.skips().await), (vec![10], vec!["overlap 20-30 x2".into()]));
}

#[tokio::test]
async fn a_server_that_stops_leaves_the_slot_for_the_next_to_judge() {
    let mut rig = Rig::new("every: 1h").await;
    rig.servers.iter().for_each(|server| server.stop(Duration::ZERO));
    rig.look_at([3600]).await;
    rig.restart();
    rig.look_at([5000]).await;
    assert_eq!((rig.started().await, rig.skips().await), (vec![], vec!["missed 3600-3600 x1".into()]));
}
