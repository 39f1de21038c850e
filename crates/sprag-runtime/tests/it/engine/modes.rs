//! What is on disk when, in each durability mode, and what watchers get.

use sprag_core::journal::Status;
use sprag_core::plan::Durability;
use sprag_runtime::Seen;

use super::{MODES, Rig, has};

const FLOW: &str = "
steps:
  - {id: a, call: {tool: look, args: '{{ 1000 + 234 }}'}}
  - {id: b, call: {tool: look, args: '{{ a - 1233 }}'}}
  - {id: charge, call: {tool: pay, args: '{{ b }}'}}
";

#[tokio::test]
async fn under_sync_an_outcome_is_on_disk_before_what_depends_on_it_starts() {
    let rig = Rig::new();
    rig.run(FLOW, Durability::Sync).await;
    assert!(has(&rig.stored_when_started("b"), "a", "step_completed"));
}

#[tokio::test]
async fn in_every_mode_an_intent_is_on_disk_before_its_write() {
    for mode in MODES {
        let rig = Rig::new();
        assert_eq!(rig.run(FLOW, mode).await.status, Status::Completed);
        let stored = rig.stored_when_started("charge");
        assert!(has(&stored, "charge", "step_started"), "{mode:?}");
        assert_eq!(has(&stored, "b", "step_completed"), mode != Durability::None, "{mode:?}");
    }
}

#[tokio::test]
async fn exit_stores_reads_only_when_something_leaves() {
    let rig = Rig::new();
    let flow = "steps: [{id: nap, sleep: 50ms}, {id: a, call: {tool: look, args: 1}}, {id: b, call: {tool: look, args: '{{ a }}'}}]";
    rig.run(flow, Durability::Exit).await;
    assert!(!has(&rig.stored_when_started("b"), "a", "step_completed"));
    assert!(has(&rig.commits().concat(), "a", "step_completed"));
}

#[tokio::test]
async fn none_keeps_no_read_and_still_gives_one_report() {
    let rig = Rig::new();
    let report = rig.run(FLOW, Durability::None).await;
    assert!(!rig.commits().concat().contains(":1234"));
    assert_eq!(rig.engine.report("r").await.unwrap(), report);

    let rig = Rig::new();
    let report = rig.run(&format!("{FLOW}  - {{id: end, fail: no}}"), Durability::None).await;
    assert_eq!((report.status, report.partial.len()), (Status::Failed, 3));
    assert_eq!(rig.engine.report("r").await.unwrap(), report);
}

#[tokio::test]
async fn commits_are_grouped() {
    let rig = Rig::new();
    let chain = "steps: [{id: l, loop: {max: 50, until: index == 49, steps: [{id: a, call: {tool: look, args: 1}}]}}]";
    rig.run(chain, Durability::Sync).await;
    assert!((50..=53).contains(&rig.commits().len()), "{}", rig.commits().len());

    let rig = Rig::new();
    let wide = "steps: [{id: e, for_each: {in: '{{ range(200) | list }}', concurrency: 200, steps: [{id: a, call: {tool: pay, args: 1}}]}}]";
    rig.run(wide, Durability::Sync).await;
    assert_eq!(rig.ran().len(), 200);
    assert!(rig.commits().len() < 20, "{}", rig.commits().len());
}

#[tokio::test]
async fn a_watcher_that_falls_behind_catches_up_or_is_told_what_it_missed() {
    let flow = "steps: [{id: e, for_each: {in: '{{ range(300) | list }}', collect: none, steps: [{id: a, set: \"{{ 'x' * 40000 }}\"}]}}]";
    for mode in MODES {
        let rig = Rig::new();
        let driving = rig.start(flow, mode).await;
        assert_eq!(driving.end().await.unwrap().report.status, Status::Completed);
        let (mut watcher, mut last, mut missed) = (driving.watch(0), 0, 0);
        while let Some(seen) = watcher.next().await.unwrap() {
            let (seq, count) = match seen {
                Seen::Event(event) => (event.seq, 1),
                Seen::Missed { seq, count, .. } => {
                    missed += count;
                    (seq, count)
                }
            };
            assert_eq!(seq, last + count, "{mode:?}");
            last = seq;
        }
        assert!(last > 900);
        assert_eq!(missed > 0, mode == Durability::None, "{mode:?}");
    }
}
