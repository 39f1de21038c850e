//! Clocks that are set, and zones that change theirs.

use super::*;

fn time(text: &str) -> Time {
    Time(format!("2026-{text}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond())
}

/// Follows a pattern from `since`, with a restart before each slot. Times are in UTC.
async fn assert_fires(pattern: &str, zone: &str, since: &str, expected: &[&str]) {
    let mut rig = Rig::first_seen(&format!("cron: '{pattern}', zone: {zone}, overlap: allow"), time(since)).await;
    let mut next = rig.look(time(since)).await;
    for _ in expected {
        rig.restart();
        next = rig.look(next).await;
    }
    let shown = |slot: Time| slot.to_string()[5..16].to_owned();
    assert_eq!(rig.slots().await.into_iter().map(shown).collect::<Vec<_>>(), expected, "{pattern} in {zone}");
    assert_eq!(rig.state().await.skipped, 0);
}

#[tokio::test]
async fn a_time_of_day_that_is_left_out_fires_when_the_gap_ends() {
    let expected = ["03-07T07:30", "03-08T07:00", "03-09T06:30"];
    assert_fires("30 2 * * *", "America/New_York", "03-07T00:00", &expected).await;
    assert_fires("0,30 2,3 * * *", "Europe/Paris", "03-29T00:00", &["03-29T01:00", "03-29T01:30", "03-30T00:00"]).await;
    assert_fires("15 2 * * *", "Australia/Lord_Howe", "10-03T00:00", &["10-03T15:30", "10-04T15:15"]).await;
    assert_fires("0 0 * * *", "America/Santiago", "09-05T12:00", &["09-06T04:00", "09-07T03:00"]).await;
}

#[tokio::test]
async fn a_time_of_day_that_is_repeated_fires_once() {
    assert_fires("30 1 * * *", "America/New_York", "11-01T00:00", &["11-01T05:30", "11-02T06:30"]).await;
    assert_fires("0,30 2 * * *", "Europe/Paris", "10-24T12:00", &["10-25T00:00", "10-25T00:30", "10-26T01:00"]).await;
    assert_fires("30 1 * * *", "America/New_York", "11-01T06:10", &["11-02T06:30"]).await;
}

#[tokio::test]
async fn a_pattern_with_a_wildcard_keeps_its_pace_through_both_changes() {
    let expected = ["03-08T06:30", "03-08T07:00", "03-08T07:30"];
    assert_fires("*/30 * * * *", "America/New_York", "03-08T06:00", &expected).await;
    let expected = ["11-01T05:30", "11-01T06:00", "11-01T06:30", "11-01T07:00"];
    assert_fires("*/30 * * * *", "America/New_York", "11-01T05:00", &expected).await;
    assert_fires("*/30 2 * * *", "America/New_York", "03-08T00:00", &["03-09T06:00"]).await;
}

#[tokio::test]
async fn days_are_read_as_cron_reads_them() {
    assert_fires("0 9 * * mon-fri", "UTC", "01-02T09:00", &["01-05T09:00"]).await;
    assert_fires("0 9 6 * sun", "UTC", "01-01T00:00", &["01-04T09:00", "01-06T09:00"]).await;
    assert_fires("@daily", "Asia/Kolkata", "01-01T00:00", &["01-01T18:30"]).await;
}

#[tokio::test]
async fn a_clock_that_is_set_back_repeats_no_slot() {
    for timing in ["every: 1m", "cron: '* * * * *'"] {
        let mut rig = Rig::new(&format!("{timing}, overlap: allow, catch_up: true")).await;
        rig.look_at([60, 120, -3600, 60]).await;
        rig.restart();
        assert_eq!(rig.look(at(0)).await, at(180));
        rig.look_at([120, 180]).await;
        assert_eq!((rig.started().await, rig.skips().await), (vec![60, 120, 180], vec![]));
    }
}

#[tokio::test]
async fn a_clock_that_is_set_forward_records_what_it_passed_over() {
    for timing in ["every: 1s", "cron: '* * * * * *'"] {
        let rig = Rig::new(&format!("{timing}, overlap: allow")).await;
        rig.look_at([1, 12_000, 2]).await;
        assert_eq!(rig.started().await, [1, 11_999, 12_000]);
        assert_eq!(rig.skips().await, ["missed 2-11998 x11997"]);
    }
}
