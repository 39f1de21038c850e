//! Batches on workers.

use nix::sys::signal::Signal;
use serde_json::json;

use super::rig::{Cluster, WHERE};
use crate::project::{Project, until};
use crate::server::rig::Server;

fn held(project: &Project, names: &[&str]) -> usize {
    names.iter().filter(|name| project.exists(&format!("{name}.held"))).count()
}

#[test]
fn rows_spread_within_the_batchs_concurrency_and_outlast_its_worker_and_a_pause() {
    let cluster = Cluster::new(&[("slow", WHERE)], "capacity: {running: 2}").with_shared_workspace();
    let (project, workers) = (&cluster.project, ["a", "b"].map(|host| cluster.worker(host)));
    let names = ["p", "q", "s", "t", "u"];
    project.write("rows.csv", &format!("name\n{}\n", names.join("\n")));
    let batch =
        ["run", "slow.yaml", "--id", "r", "--each", "rows.csv", "--concurrency", "3", "--out", "out.csv", "--json"];
    let command = project.spawn(&[&batch[..], &["--grace", "0s"]].concat());
    until(|| (held(project, &names) == 3).then_some(()));
    let hosts: Vec<String> = names[..3].iter().flat_map(|name| project.lines(&format!("{name}.host"))).collect();
    assert!(hosts.contains(&"a".into()) && hosts.contains(&"b".into()), "{hosts:?}");
    command.signal(Signal::SIGINT);
    assert_eq!(command.wait().report()["status"], "paused");
    assert_eq!((held(project, &names), names[..3].iter().any(|name| project.is_held(name))), (3, false));

    let command = project.spawn(&["resume", "r", "--json", "--limit", "time=1h"]);
    until(|| project.is_held("p").then_some(()));
    let last = cluster.worker("c");
    workers.into_iter().for_each(|worker| drop(worker.terminate()));
    names.iter().for_each(|name| project.release(name));
    assert_eq!(command.wait().report()["outputs"], json!({"rows": 5}));
    assert_eq!(project.lines("out.csv").iter().filter(|line| line.contains(",completed,")).count(), 5);
    drop(last);
}

#[test]
fn rows_that_are_answered_later_finish_their_batch_and_a_cancel_reaches_all() {
    let flow = "inputs: {n: integer}\nsteps: [{id: sure, ask: {prompt: 'Sure?', type: boolean}}]\noutputs: {sure: '{{ sure }}'}";
    let cluster = Cluster::new(&[("asks", flow), ("slow", WHERE)], "");
    let (project, worker) = (&cluster.project, cluster.worker("a"));
    project.write("rows.csv", "n\n1\n2\n");
    let parked = project.sprag(&["run", "asks.yaml", "--id", "r", "--each", "rows.csv"]);
    assert_eq!((parked.code, parked.stdout.matches("\"waiting\"").count()), (Some(3), 2), "{parked:?}");
    project.ok(&["answer", "r.1", "--value", "yes"]);
    worker.act("r.2", "answer", json!({"value": false})).ok();
    worker.reaches("r", "completed");

    project.write("names.csv", "name\np\nq\n");
    project.ok(&["start", "slow.yaml", "--id", "long", "--each", "names.csv"]);
    until(|| (held(project, &["p", "q"]) == 2).then_some(()));
    assert_eq!(project.sprag(&["cancel", "long", "--json"]).json()["status"], "cancelled");
    assert!(!project.is_held("p") && !project.is_held("q"));
}

#[test]
fn a_limit_on_all_rows_together_holds() {
    let flow = "inputs: {n: integer}\nsteps: [{id: post, shell: echo $SPRAG_HOST >> log}]";
    let cluster = Cluster::new(&[("post", flow)], "");
    let (project, _workers) = (&cluster.project, ["a", "b"].map(|host| cluster.worker(host)));
    project.write("rows.csv", "n\n1\n2\n3\n4\n5\n6\n");
    let report = project.drive(&["run", "post.yaml", "--each", "rows.csv", "--out", "out.csv", "--limit", "writes=4"]);
    assert_ne!(report["status"], "completed");
    assert_eq!(project.lines("log"), vec![project.lines("log")[0].clone(); 4]);
}

/// A batch whose rows have parked, two on each of two hosts.
fn parked_on_two_hosts() -> (Cluster, [Server; 2]) {
    let flow = r#"
        inputs: {name: string}
        steps:
          - {id: wait, effect: read, run: [sh, hold, "{{ inputs.name }}"]}
          - {id: sure, after: [wait], ask: {prompt: "Sure?", type: boolean}}
        finally: [{id: tidy, shell: echo $SPRAG_HOST >> tidied}]"#;
    let (cluster, names) = (Cluster::new(&[("local", flow)], "capacity: {running: 2}"), ["p", "q", "s", "t"]);
    let (project, workers) = (&cluster.project, ["a", "b"].map(|host| cluster.worker(host)));
    project.write("rows.csv", "name\np\nq\ns\nt\n");
    project.ok(&["start", "local.yaml", "--id", "r", "--each", "rows.csv", "--out", "out.csv", "--concurrency", "4"]);
    until(|| (held(project, &names) == 4).then_some(()));
    names.iter().for_each(|name| project.release(name));
    workers[0].reaches("r", "waiting");
    (cluster, workers)
}

fn tidied(project: &Project) -> String {
    let mut hosts = project.lines("tidied");
    hosts.sort();
    hosts.concat()
}

#[test]
fn a_cancel_has_each_row_tidy_up_on_its_own_host() {
    let (cluster, _workers) = parked_on_two_hosts();
    assert_eq!(cluster.project.sprag(&["cancel", "r", "--json"]).json()["status"], "cancelled");
    assert_eq!(tidied(&cluster.project), "aabb");
}

#[test]
fn a_row_goes_on_alone_when_it_is_named_and_a_batch_with_a_new_limit_visits_its_rows_hosts() {
    let (cluster, _workers) = parked_on_two_hosts();
    let project = &cluster.project;
    project.ok(&["pause", "r"]);
    ["r.1", "r.2", "r.3", "r.4"].iter().for_each(|row| drop(project.ok(&["answer", row, "--value", "yes"])));
    assert_eq!((&project.drive(&["resume", "r.1"])["status"], tidied(project).len()), (&json!("completed"), 1));
    assert_eq!(project.drive(&["resume", "r", "--limit", "writes=100"])["status"], "completed");
    assert_eq!(tidied(project), "aabb");
}
