//! Two servers whose clocks disagree and jump, with runs that end and restarts at random.

use super::*;

const INTERVAL: i64 = 20;

#[tokio::test]
async fn each_slot_is_started_once_or_waits_or_is_recorded_and_the_cap_holds() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
        let (timing, overlap) = (pick(&["every: 20s", "cron: '*/20 * * * * *'"]), pick(&["skip", "queue", "allow"]));
        let (catch_up, jitter) = (pick(&["false", "50s", "true"]), pick(&["0s", "7s", "5m"]));
        let most = pick(&["3", "1000", "1000"]);
        let keys = format!("{timing}, overlap: {overlap}, catch_up: {catch_up}, jitter: {jitter}, max_runs: {most}");
        let (mut rig, mut now, mut latest) = (Rig::new(&keys).await, 0, 0);
        let (about, most) = (format!("seed {seed}: {keys}"), most.parse::<usize>().unwrap());
        for _ in 0..25 {
            match random.u8(..10) {
                0 => now -= random.i64(0..100),
                1 => now += random.i64(60..200),
                2 => rig.restart(),
                3..=5 => rig.end_runs().await,
                _ => now += random.i64(0..30),
            }
            let other = now + random.i64(-15..=15);
            tokio::join!(rig.look_from(0, at(now)), rig.look_from(1, at(other)));
            latest = latest.max(now).max(other);
            assert!(overlap == "allow" || rig.open_runs().await.len() <= 1, "{about}");
            rig.settle().await;
        }

        let (state, started) = (rig.state().await, rig.started().await);
        let kept: Vec<i64> = started.iter().copied().chain(rig.waiting().await).collect();
        assert!(kept.is_sorted_by(|a, b| a < b) && kept.len() <= most, "{about}: {kept:?}");
        assert_eq!(state.started, started.len() as u64, "{about}");
        let next = seconds(state.next(&Schedule { max_runs: None, ..rig.schedule() }).unwrap());
        assert!(kept.len() == most || rig.schedule().fires_at(at(next)) > at(latest), "{about}");

        let others: Vec<i64> = (1..next / INTERVAL).map(|it| it * INTERVAL).filter(|it| !kept.contains(it)).collect();
        let is_recorded = |slot: &i64| state.skips.iter().any(|skip| (skip.first..=skip.last).contains(&at(*slot)));
        assert!(others.iter().all(is_recorded), "{about}: {others:?}, {:?}", rig.skips().await);
        assert_eq!(kept.len() + others.len(), (next / INTERVAL - 1) as usize, "{about}");
        assert_eq!([state.skipped, state.skips.iter().map(|it| it.count).sum()], [others.len() as u64; 2], "{about}");
    }
}
