//! Ops that make streams and ops that read them.

use std::path::Path;

use futures_util::TryStreamExt;
use serde_json::{Value as Json, json};
use sprag::{Context, Effect, Engine, Error, Event, OpResult, Status};

use super::{Trail, after_a_kill, block_on, die, event, outputs, start};

/// Emits the numbers below `count`, and then fails if it is told to.
async fn numbers(context: Context, (count, fails): (u32, bool)) -> OpResult<()> {
    for number in 0..count {
        context.emit(number).await?;
    }
    if fails { Err("the line dropped".into()) } else { Ok(()) }
}

/// Takes an error for the end of its stream, as a careless op would.
async fn sum(context: Context, (): ()) -> OpResult<u32> {
    let mut sum = 0;
    while let Ok(Some(number)) = context.next::<u32>().await {
        sum += number;
        context.emit(sum).await?;
    }
    Ok(sum)
}

fn engine() -> Result<Engine, Error> {
    let builder = Engine::builder().op("numbers", Effect::Read, numbers).yields::<u32>();
    builder.op("sum", Effect::Read, sum).yields::<u32>().in_memory()
}

#[test]
fn items_pass_through_ops_in_order_and_out_through_yields() {
    let workflow = "
        steps:
          - {id: a, call: {tool: numbers, args: [300, false]}}
          - {id: b, call: {tool: sum, from: a}}
        yields: b
        outputs: {sum: '{{ b }}'}";
    block_on(async {
        let run = start(&engine()?, workflow).await?;
        let events: Vec<Event> = run.events().try_collect().await?;
        let yielded = events.iter().filter(|event| event.is_yielded()).map(|event| event.value().unwrap().as_u64());
        assert!(yielded.eq((0..300).map(|n| Some(n * (n + 1) / 2))));
        assert_eq!(run.outputs::<Json>().await?, json!({"sum": 44850}));
        Ok(())
    });
}

#[test]
fn an_op_that_reads_a_cut_stream_fails_whatever_it_returns() {
    let workflow = "
        steps:
          - {id: a, call: {tool: numbers, args: [3, true]}, on_error: {result: null}}
          - {id: b, call: {tool: sum, from: a}}";
    block_on(async {
        let error = outputs(&engine()?, workflow).await.unwrap_err();
        assert_eq!((error.code(), error.step()), ("stream_cut", Some("b")));
        assert!(error.message().contains("the line dropped"), "{error}");
        Ok(())
    });
}

#[test]
fn emit_waits_for_room() {
    let (offered, trail) = Trail::pair();
    let count = move |context: Context, (): ()| {
        let trail = trail.clone();
        async move {
            for number in 0..100 {
                trail.add(number);
                context.emit(number).await?;
            }
            Ok(())
        }
    };
    let workflow = "
        steps:
          - {id: a, call: count}
          - {id: b, for_each: {from: a, buffer: 4, concurrency: 1, steps: [{id: c, when: item == 0, ask: 'Go on?'}]}}
        outputs: {items: '{{ b | length }}'}";
    block_on(async {
        let engine = Engine::builder().op("count", Effect::Read, count).yields::<u32>().in_memory()?;
        let run = start(&engine, workflow).await?;
        assert_eq!((&run).await?.status, Status::Waiting);
        assert_eq!(offered.all(), [0, 1, 2, 3, 4], "the item that runs, and a full buffer");
        run.answer("b[0]/c", "yes").await?;
        assert_eq!(run.outputs::<Json>().await?, json!({"items": 100}));
        Ok(())
    });
}

#[test]
fn a_killed_producer_goes_on_from_its_checkpoint() {
    async fn open(store: &Path, dies: bool, trail: Trail<u32>) -> Result<Engine, Error> {
        let pages = move |context: Context, (): ()| {
            let trail = trail.clone();
            async move {
                for page in context.last_checkpoint()?.unwrap_or(0)..5 {
                    trail.add(page);
                    context.emit(page).await?;
                    if dies && page == 3 {
                        die();
                    }
                    context.checkpoint(page + 1).await?;
                }
                Ok(())
            }
        };
        Engine::builder().op("pages", Effect::Idempotent, pages).yields::<u32>().open(store).await
    }
    let workflow = "
        steps: [{id: a, call: pages}, {id: b, for_each: {from: a, result: '{{ item }}'}}]
        outputs: {pages: '{{ b }}'}";
    let (pages, trail) = Trail::pair();
    let project = after_a_kill("library::streams::a_killed_producer_goes_on_from_its_checkpoint", |store| {
        block_on(async { start(&open(store, true, trail.clone()).await?, workflow).await?.await });
    });
    block_on(async {
        let run = open(project.root(), false, trail).await?.resume("r").await?;
        assert_eq!(run.outputs::<Json>().await?, json!({"pages": [0, 1, 2, 3, 4]}));
        assert_eq!(pages.all(), [3, 4]);
        Ok(())
    });
}

#[test]
fn a_consumer_that_parked_reads_on_from_its_checkpoint() {
    let (read, trail) = Trail::pair();
    let total = move |context: Context, (): ()| {
        let trail = trail.clone();
        async move {
            let mut total: u32 = context.last_checkpoint()?.unwrap_or(0);
            while let Some(number) = context.next::<u32>().await? {
                trail.add(number);
                total += number;
                context.checkpoint(total).await?;
            }
            Ok(total)
        }
    };
    let workflow = "{steps: [{id: a, receive: n}, {id: b, call: {tool: total, from: a}}], outputs: {b: '{{ b }}'}}";
    block_on(async {
        let run = start(&Engine::builder().op("total", Effect::Read, total).in_memory()?, workflow).await?;
        run.send("n", 1).await?;
        event(&run, |event| event.kind() == "checkpoint_saved").await?;
        assert_eq!((&run).await?.status, Status::Waiting);
        run.send("n", 20).await?;
        run.close("n").await?;
        assert_eq!((run.outputs::<Json>().await?, read.all()), (json!({"b": 21}), vec![1, 20]));
        Ok(())
    });
}
