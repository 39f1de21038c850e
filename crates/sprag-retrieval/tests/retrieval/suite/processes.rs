//! Writers that meet, in one process and in several.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use futures_util::future::join_all;
use sprag_retrieval::index::{self, Held, Hit, Place};

use crate::rig::*;

const JOB: &str = "SPRAG_TEST_WRITER";

pub async fn first_puts_at_once_all_land(rig: &Rig) {
    let sources: Vec<String> = (10..22).map(|n| n.to_string()).collect();
    join_all(sources.iter().map(|source| async move { put(&*rig.index(), source, &[source]).await })).await;
    assert_eq!(all(&*rig.index()).await, sources);

    let index = &*rig.open("contested", None);
    let puts = (2..6).map(|size| async move {
        index.put(&size.to_string(), "d", &space(None, size), vec![unit(vec![1.0; size])]).await
    });
    let refused = join_all(puts).await.into_iter().filter(Result::is_err).map(|it| failed(it, "index_mismatch", ""));
    assert_eq!((refused.count(), texts(matching(index, "x").await).len()), (3, 1));
}

/// Not a test: the process that `Writer` starts. Each version of the source has as many chunks as its text says.
#[tokio::test]
#[ignore = "another test runs it as a process"]
async fn writer() {
    let Ok(job) = std::env::var(JOB) else { return };
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(drop);
        std::process::exit(0);
    });
    let job = json(&job);
    let place = Place { store_folder: job.get("folder").unwrap().as_str().map(Into::into), tenant: None };
    let index = index::open("docs", job.get("entry").unwrap(), &place).unwrap();
    for round in 0.. {
        let count = 2 + round % 4;
        let text = format!("word {} {round} {count}", std::process::id());
        index.put("s", &text, &plane(), (0..count).map(|_| chunk(&text, 0.0, "{}")).collect()).await.unwrap();
        println!("\nput");
        // Without a pause, a search of Qdrant would start again and again.
        tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..100))).await;
    }
}

struct Writer(Child);

impl Writer {
    fn start(rig: &Rig) -> Self {
        let job =
            sprag_core::Value::object([("entry", rig.entry.clone()), ("folder", rig.folder.path().to_str().into())]);
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "suite::processes::writer", "--ignored", "--nocapture"]).env(JOB, job.to_string());
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn await_put(&mut self) {
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "put"), "the writer failed");
    }

    fn kill(mut self) {
        assert!(self.0.try_wait().unwrap().is_none(), "the writer failed");
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn whole(hits: &[Hit]) -> Held {
    let text = &hits.first().expect("the source is missing").text;
    let chunks: u64 = text.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(hits.iter().all(|hit| hit.text == *text) && hits.iter().map(|hit| hit.position).eq(0..chunks), "{hits:?}");
    Held { digest: text.clone(), chunks }
}

pub async fn searches_see_whole_puts_of_processes_that_race_and_die(rig: &Rig) {
    let index = &*rig.index();
    for _ in 0..3 {
        let mut writers = [Writer::start(rig), Writer::start(rig)];
        writers.iter_mut().for_each(Writer::await_put);
        let mut seen = std::collections::BTreeSet::new();
        while seen.len() < 4 {
            seen.insert(whole(&nearest(index, 99, "{}").await.unwrap()).digest);
            whole(&matching(index, "word").await.unwrap());
            assert!(writers.iter_mut().any(|writer| writer.0.try_wait().unwrap().is_none()), "the writers failed");
        }
        writers.into_iter().for_each(Writer::kill);
        whole(&nearest(index, 99, "{}").await.unwrap());
        assert!(index.held("s").await.unwrap().is_some());
    }
    put(index, "s", &["word 1"]).await;
    assert_eq!(all(index).await, ["word 1"]);
}
