//! `kill -9` at random moments, also during recovery. `SPRAG_KILLS` sets how many.
//!
//! Each write adds its name to a ledger. Where sprag announces doubt, the test looks there and tells it the truth, so
//! any name that ends up missing or doubled was lost or repeated unannounced.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::project::Project;

const FLOW: &str = r#"
    state: {sum: {initial: 0, merge: add}}
    steps:
      - {id: open, shell: &write 'sleep 0.003; echo "$SPRAG_STEP" >> ledger; sleep 0.003'}
      - {id: source, effect: read, run: {command: [seq, "6"], parse: jsonl}}
      - id: each
        for_each:
          from: source
          concurrency: 3
          steps:
            - {id: plain, shell: *write, update: {sum: "{{ item }}"}}
            - {id: put, effect: idempotent, shell: 'echo "$SPRAG_STEP $SPRAG_IDEMPOTENCY_KEY" >> puts'}
            - id: checked
              shell: *write
              verify:
                steps: [{id: look, effect: read, run: {command: [grep, -qxF, "each[{{ index }}]/checked", ledger], ok: [0, 1]}}]
                happened: look.exit_code == 0
          result: "{{ item }}"
      - {id: close, shell: *write}
    finally:
      - {id: receipt, shell: *write}
    outputs: {each: "{{ each }}", sum: "{{ state.sum }}"}
"#;

#[derive(Debug, Default)]
struct Counts {
    runs: u32,
    kills: u32,
    kills_in_recovery: u32,
    announced_and_happened: u32,
    announced_and_absent: u32,
    settled_by_verify: usize,
}

/// Drives one run to its end, killing it after up to `span` each time, and returns its report.
fn harass(project: &Project, mode: &str, span: Duration, random: &mut fastrand::Rng, counts: &mut Counts) -> Value {
    for round in 0.. {
        let running = project.spawn(&["run", "flow.yaml", "--id", "r", "--json", "--durability", mode]);
        // The span grows, so that the run ends however slow the machine has become.
        std::thread::sleep(span.mul_f64(random.f64() * (1.0 + f64::from(round) / 10.0)));
        running.signal(nix::sys::signal::Signal::SIGKILL);
        let done = running.wait();
        if done.code.is_none() {
            counts.kills += 1;
            counts.kills_in_recovery += u32::from(round > 0);
            continue;
        }
        let report = done.report();
        if report["status"] != "uncertain" {
            return report;
        }
        for entry in report["pending"].as_array().unwrap() {
            let id = entry["id"].as_str().unwrap();
            let has_happened = project.lines("ledger").iter().any(|line| line == id);
            *if has_happened { &mut counts.announced_and_happened } else { &mut counts.announced_and_absent } += 1;
            project.ok(&["resolve", "r", id, if has_happened { "completed" } else { "absent" }]);
        }
    }
    unreachable!()
}

fn assert_exactly_once(project: &Project, report: &Value) {
    assert_eq!(report["outputs"], json!({"each": [1, 2, 3, 4, 5, 6], "sum": 21}), "{report}");
    let items = (0..6).flat_map(|index| ["plain", "checked"].map(|step| format!("each[{index}]/{step}")));
    let mut wanted: Vec<String> = items.chain(["open", "close", "receipt"].map(String::from)).collect();
    let (mut ledger, mut puts) = (project.lines("ledger"), project.lines("puts"));
    assert_eq!([&ledger[0], &ledger[ledger.len() - 2], &ledger[ledger.len() - 1]], ["open", "close", "receipt"]);
    [&mut wanted, &mut ledger, &mut puts].into_iter().for_each(|lines| lines.sort());
    assert_eq!(ledger, wanted);
    puts.dedup();
    assert_eq!(puts.len(), 6, "an idempotent write was lost, or repeated with another key: {puts:?}");
}

#[test]
fn no_write_is_repeated_or_lost_unannounced() {
    let wanted: u32 = std::env::var("SPRAG_KILLS").map_or(40, |count| count.parse().unwrap());
    let (project, began) = (Project::new(), Instant::now());
    assert_exactly_once(&project, &project.run(FLOW, &[]));
    let span = began.elapsed() / 2;

    let (mut random, mut counts) = (fastrand::Rng::with_seed(9), Counts::default());
    while counts.kills < wanted || counts.runs < 3 {
        let project = Project::new();
        project.write("flow.yaml", FLOW);
        let report =
            harass(&project, ["sync", "async", "exit"][counts.runs as usize % 3], span, &mut random, &mut counts);
        assert_exactly_once(&project, &report);
        counts.settled_by_verify +=
            project.events("wait_decided").iter().filter(|event| event["by"] == "verify").count();
        counts.runs += 1;
    }
    println!("{counts:#?}");
    assert!(
        counts.kills_in_recovery > 0 && counts.announced_and_happened + counts.announced_and_absent > 0,
        "{counts:?}"
    );
}
