//! A batch of `once` writes on three workers, while each part of the cluster fails in turn.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::Value;
use sprag_testbed::{Postgres, Temporal};

use super::rig::Cluster;
use crate::project::until;

/// A write is slow enough to be cut. It waits while `gate` exists, so that a fault can meet writes under way.
const PAY: &str = r#"
    inputs: {n: integer}
    steps:
      - id: pay
        shell:
          script: 'echo $N $SPRAG_HOST >> paid; sleep 0.1; while [ -e gate ]; do sleep 0.05; done'
          env: {N: "{{ inputs.n }}"}"#;

fn prove(rows: usize) {
    let (began, mut postgres, mut temporal) = (Instant::now(), Postgres::new(false), Temporal::new(false));
    let mut cluster = Cluster::on((&postgres, &temporal), &[("pay", PAY)], "").with_shared_workspace();
    cluster.project.patience = Duration::from_secs(600);
    let (project, mut workers) = (&cluster.project, Vec::from(["a", "b", "c"].map(|host| cluster.worker(host))));
    project.write("rows.csv", &(1..=rows).fold("n\n".to_owned(), |all, n| format!("{all}{n}\n")));
    let batch = "run pay.yaml --id r --each rows.csv --concurrency 9 --out out.jsonl --json";
    let command = project.spawn(&Vec::from_iter(batch.split(' ')));
    let reaches = |sixths: usize| {
        let mut paid = 0;
        while paid < rows * sixths / 6 {
            paid = until(|| Some(project.lines("paid").len()).filter(|now| *now > paid));
        }
    };
    let owned_by = |postgres: &Postgres, pid: u32| {
        let ids =
            format!("SELECT encode(r.id, 'escape') FROM runs r JOIN owners o ON o.id = r.owner WHERE pid = {pid}");
        Vec::from_iter(cluster.sql(postgres, &ids).lines().map(String::from))
    };
    let open_gate = || std::fs::remove_file(project.path("gate")).unwrap();

    // The worker that drives the batch itself is killed.
    reaches(1);
    let has_batch = |at: &usize| owned_by(&postgres, workers[*at].process.id()).contains(&"r".into());
    workers.remove(until(|| (0..3).find(has_batch))).kill();

    // Another is frozen in the middle of writes, until the last has taken all its runs. If it can be, it is the one
    // that has the batch now.
    reaches(2);
    project.write("gate", "");
    let waiting = "SELECT count(*) FROM runs WHERE status = 'running' AND parent IS NOT NULL
                   AND updated_at < extract(epoch FROM now()) * 1000 - 1000";
    until(|| (cluster.sql(&postgres, waiting) == "9").then_some(()));
    let owned = workers.iter().map(|worker| (worker, owned_by(&postgres, worker.process.id())));
    let with_rows = owned.filter(|(_, runs)| runs.iter().any(|run| run != "r"));
    let (frozen, mut lost) = with_rows.max_by_key(|(_, runs)| runs.contains(&"r".into())).unwrap();
    frozen.process.signal(Signal::SIGSTOP);
    lost.retain(|run| run != "r");
    let status = |run: &String| project.sprag(&["status", run, "--json"]).json()["status"].clone();
    let is_parked = |run: &String| project.ok(&["events", run]).contains("run_parked");
    lost.iter().for_each(|run| until(|| (is_parked(run) && status(run) == "uncertain").then_some(())));
    let events = || Vec::from_iter(lost.iter().map(|run| project.ok(&["events", run])));
    let before = events();
    open_gate();
    frozen.process.signal(Signal::SIGCONT);

    reaches(3);
    postgres.stop();
    postgres.start();
    reaches(4);
    temporal.stop();
    temporal.start();

    assert_eq!(command.wait().report()["status"], "uncertain");
    assert_eq!(events(), before, "the thawed worker has appended");
    let mut paid = BTreeMap::new();
    project
        .lines("paid")
        .iter()
        .for_each(|line| *paid.entry(line.split(' ').next().unwrap().to_owned()).or_insert(0) += 1);
    assert_eq!(paid.iter().find(|(_, times)| **times > 1), None, "a write happened twice");
    let lines = Vec::from_iter(
        project.lines("out.jsonl").into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap()),
    );
    let completed = Vec::from_iter(lines.iter().filter(|line| line["status"] == "completed"));
    let uncertain = lines.iter().filter(|line| line["status"] == "uncertain").count();
    assert_eq!((lines.len(), completed.len() + uncertain), (rows, rows));
    assert!(completed.iter().all(|line| paid.contains_key(&line["row"].to_string())), "a completed row made no write");
    // Each of the four faults can cut the rows that run at once, and no others.
    assert!(uncertain <= 4 * 9, "{uncertain}");
    println!("{} completed, {uncertain} uncertain, {} writes, in {:.0?}", completed.len(), paid.len(), began.elapsed());
}

#[test]
fn no_write_happens_twice_in_120_rows() {
    prove(120);
}

#[test]
#[ignore = "it takes minutes: docs/deployment.md has the command"]
fn no_write_happens_twice_in_1000_rows() {
    prove(1000);
}
