//! The benchmarks of a live call: Rust ops in this process, with `durability: none`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use sprag::{Context, Effect, Engine, Workflow};
use tokio::sync::{Notify, mpsc};

use crate::{Figure, Result, quantile, workflow};

/// The gap between items, so that each finds the run idle, as an audio frame does.
const GAP: Duration = Duration::from_millis(1);

fn figures(what: &str, mut samples: Vec<Duration>, target: f64) -> Vec<Figure> {
    vec![
        Figure::new(format!("{what}, median"), quantile(&mut samples, 0.5), "µs", None),
        Figure::new(format!("{what}, 99th percentile"), quantile(&mut samples, 0.99), "µs", target),
    ]
}

/// From just before one op emits an item until the third op after it has that item.
pub fn crossing() -> Result<Vec<Figure>> {
    let mut all = figures("one after the other", ages(None)?, 100.0);
    all.extend(figures("each after an idle gap", ages(Some(GAP))?, 100.0));
    Ok(all)
}

/// An item is sent when the one before it has arrived, and `gap` has passed.
#[tokio::main]
async fn ages(gap: Option<Duration>) -> Result<Vec<Duration>> {
    const COUNT: usize = 5000;
    let (began, folder) = (Instant::now(), tempfile::tempdir()?);
    let clock = move || began.elapsed().as_nanos() as u64;
    let arrival = Arc::new(Notify::new());
    let arrived = arrival.clone();
    let stamps = move |context: Context, count: usize| {
        let arrived = arrived.clone();
        async move {
            for _ in 0..count {
                if let Some(gap) = gap {
                    tokio::time::sleep(gap).await;
                }
                context.emit(clock()).await?;
                arrived.notified().await;
            }
            Ok(())
        }
    };
    let age = move |_: Context, stamp: u64| {
        let age = clock() - stamp;
        arrival.notify_one();
        async move { Ok(age) }
    };
    let engine = Engine::builder()
        .op("stamps", Effect::Read, stamps)
        .yields::<u64>()
        .op("same", Effect::Read, |_: Context, stamp: u64| async move { Ok(stamp) })
        .op("age", Effect::Read, age)
        .open(folder.path())
        .await?;
    let run = engine.start(&Workflow::load(workflow("crossing"))?, json!({"count": COUNT})).await?;
    let ages: Vec<u64> = serde_json::from_value(run.outputs::<serde_json::Value>().await?["result"].take())?;
    if ages.len() != COUNT {
        return Err(format!("{} of {COUNT} items arrived", ages.len()).into());
    }
    Ok(ages.into_iter().map(Duration::from_nanos).collect())
}

/// From just before a message is sent until the op of the turn before it has seen its cancel.
#[tokio::main]
pub async fn barge_in() -> Result<Vec<Figure>> {
    const COUNT: usize = 1000;
    let ((moments, mut heard), folder) = (mpsc::unbounded_channel(), tempfile::tempdir()?);
    let speak = move |context: Context, is_endless: bool| {
        let moments = moments.clone();
        async move {
            if is_endless {
                moments.send(Instant::now())?;
                let stop = context.cancelled().await;
                moments.send(Instant::now())?;
                return Err(stop.into());
            }
            Ok(())
        }
    };
    let engine = Engine::builder().op("speak", Effect::Read, speak).open(folder.path()).await?;
    let run = engine.start(&Workflow::load(workflow("barge_in"))?, json!({})).await?;
    run.send("speech", true).await?;
    let mut samples = Vec::new();
    for turn in 1..=COUNT {
        heard.recv().await.ok_or("a turn did not begin")?;
        tokio::time::sleep(GAP).await;
        let sent = Instant::now();
        run.send("speech", turn < COUNT).await?;
        samples.push(heard.recv().await.ok_or("a turn did not stop")? - sent);
    }
    run.close("speech").await?;
    if run.outputs::<serde_json::Value>().await?["result"] != COUNT {
        return Err("not every turn was cancelled".into());
    }
    Ok(figures("after an idle gap", samples, 2000.0))
}
