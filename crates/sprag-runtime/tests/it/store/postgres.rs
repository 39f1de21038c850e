//! What only a store that several machines share does.

use std::sync::Arc;
use std::time::Duration;

use sprag_runtime::now;
use sprag_runtime::store::{Alarm, Place, StoreAddress, Topic};
use sprag_testbed::postgres::shared;

use super::*;

fn two_handles() -> [Arc<dyn Store>; 2] {
    let address = StoreAddress::parse(shared().fresh_store().as_ref()).unwrap();
    [(); 2].map(|()| address.open().unwrap())
}

fn standing_in(queue: &str, rank: i64) -> Option<Progress> {
    Some(Progress { places: vec![Place { queue: queue.into(), rank }], ..progress("queued") })
}

#[tokio::test]
async fn a_commit_and_a_release_are_announced_to_other_processes() {
    let [store, other] = two_handles();
    let rings = async |alarm: &mut Alarm| tokio::time::timeout(Duration::from_secs(60), alarm.rings()).await.unwrap();
    // It rings once for nothing, when it has begun to listen.
    rings(&mut Alarm::new(&*other, Topic::Run("nobody"))).await;
    let mut alarms =
        [Topic::Run("a"), Topic::Queue("q"), Topic::Records("inbox")].map(|topic| Alarm::new(&*other, topic));
    commit(
        &*store,
        [create("a"), change("a", 1, None, standing_in("q", 0)), records([put("inbox/a", None, Some(""))])],
    );
    for alarm in &mut alarms {
        rings(alarm).await;
    }
    store.release("a").unwrap();
    rings(&mut alarms[0]).await;
}

#[test]
fn a_reminder_goes_to_one_process_and_comes_again_later_until_the_run_moves() {
    let ([store, other], queues) = (two_handles(), ["q".to_owned()]);
    let later = |seconds: i64| Time(now().0 + 1000 * seconds);
    commit(&*store, [create("a"), change("a", 1, None, standing_in("q", 1)), create("b")]);
    commit(&*store, [change("b", 1, None, standing_in("q", i64::MAX))]);
    let began = now();
    assert_eq!(other.reminders(&queues, began, 10).unwrap(), ["a"]);
    commit(&*store, [change("a", 1, None, standing_in("q", 1))]);
    assert_eq!(store.reminders(&queues, began, 10).unwrap(), [""; 0]);
    assert_eq!(store.reminders(&queues, later(5), 10).unwrap(), ["a"]);
    commit(&*store, [change("a", 1, None, standing_in("q", 2))]);
    assert_eq!(store.reminders(&queues, began, 10).unwrap(), ["a"]);
    commit(&*store, [change("a", 1, None, Some(progress("completed")))]);
    assert_eq!(store.reminders(&queues, later(3600), 10).unwrap(), [""; 0]);
}
