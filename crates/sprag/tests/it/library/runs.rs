//! The handle on a run: parking, deciding, dropping, and events.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use serde_json::{Value as Json, json};
use sprag::{Bytes, Context, Effect, Engine, Error, Event, Status, Value, Workflow};
use tokio::sync::Semaphore;

use super::{Trail, block_on, event, start};
use crate::project::Project;

const QUESTION: &str = "{steps: [{id: n, ask: {prompt: 'How many?', type: integer}}], outputs: {n: '{{ n }}'}}";

fn engine() -> Result<Engine, Error> {
    Engine::builder().in_memory()
}

fn kinds(events: &[Event]) -> Vec<&str> {
    events.iter().map(Event::kind).collect()
}

/// An engine with the write `gated`, which ends when the gate is closed, and a trail of its starts.
fn gated() -> Result<(Engine, Arc<Semaphore>, Trail<()>), Error> {
    let (gate, (starts, trail)) = (Arc::new(Semaphore::new(0)), Trail::pair());
    let opened = gate.clone();
    let op = move |context: Context, (): ()| {
        let (gate, start) = (opened.clone(), trail.add(()));
        async move {
            context.emit(start).await?;
            Ok(gate.acquire().await.is_err())
        }
    };
    Ok((Engine::builder().op("gated", Effect::Idempotent, op).in_memory()?, gate, starts))
}

#[test]
fn dropping_a_handle_and_the_engine_loses_nothing() {
    block_on(async {
        let (engine, gate, starts) = gated()?;
        let run = start(&engine, "steps: [{id: a, call: gated}]").await?;
        event(&run, |event| event.kind() == "item").await?;
        drop(run);
        let events = engine.resume("r").await?.events();
        drop(engine);
        gate.close();
        let events: Vec<Event> = events.try_collect().await?;
        assert_eq!((kinds(&events).last(), starts.all().len()), (Some(&"run_completed"), 1));
        Ok(())
    });
}

#[test]
fn starts_with_one_id_share_one_run() {
    let workflow = "{inputs: {n: integer}, steps: [{id: a, call: gated}]}";
    block_on(async {
        let ((engine, gate, starts), workflow) = (gated()?, Workflow::from_text(workflow)?);
        let begin = |n: u8| engine.start(&workflow, json!({"n": n})).id("r").into_future();
        let (one, other) = tokio::try_join!(begin(1), begin(1))?;
        assert_eq!(begin(2).await.unwrap_err().code(), "id_conflict");
        assert_eq!(engine.resume("r").limit("writes", 9).await.unwrap_err().code(), "run_busy");
        gate.close();
        for run in [one, other] {
            assert_eq!(run.await?.status, Status::Completed);
        }
        assert_eq!((begin(1).await?.await?.status, starts.all().len()), (Status::Completed, 1));
        Ok(())
    });
}

#[test]
fn a_held_run_stays_live_through_a_question() {
    block_on(async {
        let run = start(&engine()?, QUESTION).await?;
        let asked = event(&run, |event| event.pending().is_some()).await?;
        let question = asked.pending().unwrap();
        assert_eq!((&*question.kind, question.details.get("prompt")), ("question", Some(&"How many?".into())));
        assert_eq!(run.answer(&question.id, "three").await.unwrap_err().code(), "invalid_input");
        run.answer(&question.id, 3).await?;
        let events: Vec<Event> = run.events().try_collect().await?;
        assert!(!kinds(&events).contains(&"run_parked"), "{events:?}");
        assert_eq!(run.outputs::<Json>().await?, json!({"n": 3}));
        assert_eq!(run.answer("n", 4).await.unwrap_err().code(), "run_ended");
        Ok(())
    });
}

#[test]
fn awaiting_or_dropping_the_handle_parks_the_run_and_ends_its_events() {
    block_on(async {
        let events = start(&engine()?, QUESTION).await?.events();
        assert_eq!(kinds(&events.try_collect::<Vec<_>>().await?).last(), Some(&"run_parked"));

        let run = start(&engine()?, QUESTION).await?;
        let (events, report) = tokio::try_join!(run.events().try_collect::<Vec<_>>(), (&run).into_future())?;
        assert_eq!((kinds(&events).last(), report.status), (Some(&"run_parked"), Status::Waiting));
        let error = run.outputs::<Json>().await.unwrap_err();
        assert_eq!((error.code(), &error.report().unwrap().pending), ("not_completed", &report.pending));
        Ok(())
    });
}

#[test]
fn messages_and_approvals_drive_a_parked_run_on() {
    let workflow = "
        policy: {ask: [pay]}
        steps:
          - {id: orders, receive: orders}
          - id: paid
            for_each: {from: orders, collect: outcomes, steps: [{id: a, call: {tool: pay, args: '{{ item }}'}}]}
        outputs: {paid: '{{ paid | map(attribute=\"status\") | list }}', why: '{{ paid[1].error.message }}'}";
    block_on(async {
        let engine = Engine::builder().op("pay", Effect::Once, |_, cents: u32| async move { Ok(cents) }).in_memory()?;
        let run = start(&engine, workflow).await?;
        assert_eq!((&run).await?.pending[0].kind, "message");
        assert_eq!(run.send("order", 1).await.unwrap_err().code(), "invalid_request");
        run.send("orders", 10).await?;
        run.send("orders", 20).await?;
        run.close("orders").await?;
        assert_eq!((&run).await?.pending[0].details.get("args"), Some(&10.into()));
        run.approve("paid[0]/a").await?;
        assert_eq!((&run).await?.pending[0].id, "paid[1]/a");
        run.deny("paid[1]/a", "too dear").await?;
        let outputs: Json = run.outputs().await?;
        assert_eq!(outputs["paid"], json!(["completed", "failed"]));
        assert!(outputs["why"].as_str().unwrap().ends_with("too dear"));
        Ok(())
    });
}

#[test]
fn a_paused_run_keeps_an_answer_and_goes_on_only_when_it_is_resumed() {
    block_on(async {
        let engine = engine()?;
        let run = start(&engine, QUESTION).await?;
        event(&run, |event| event.pending().is_some()).await?;
        assert_eq!(run.pause(Duration::ZERO).await?.status, Status::Paused);
        run.answer("n", 3).await?;
        assert_eq!((&run).await?.status, Status::Paused);
        engine.resume("r").await?;
        assert_eq!(run.outputs::<Json>().await?, json!({"n": 3}));
        Ok(())
    });
}

#[test]
fn cancelling_a_parked_run_runs_its_finally() {
    block_on(async {
        let workflow =
            "{steps: [{id: a, ask: 'Go?'}], finally: [{id: b, emit: {channel: c, value: '{{ run.status }}'}}]}";
        let run = start(&engine()?, workflow).await?;
        assert_eq!((&run).await?.status, Status::Waiting);
        assert_eq!(run.cancel().await?.status, Status::Cancelled);
        assert_eq!(event(&run, |event| event.channel() == Some("c")).await?.value(), Some(&"cancelled".into()));
        assert_eq!(run.await?.status, Status::Cancelled);
        Ok(())
    });
}

#[test]
fn the_command_line_sees_the_same_run_and_can_finish_it() {
    let project = Project::new();
    block_on(async {
        let run = start(&Engine::builder().open(project.path(".sprag")).await?, QUESTION).await?;
        assert_eq!(json!((&run).await?), project.status());
        project.ok(&["answer", "r", "--value", "5", "--resume"]);
        assert_eq!(run.outputs::<Json>().await?, json!({"n": 5}));
        Ok(())
    });
}

#[test]
fn an_events_value_is_exact_and_its_view_is_redacted() {
    block_on(async {
        let run = start(&engine()?, "steps: [{id: a, emit: {channel: c, value: {password: hunter2}}}]").await?;
        let emit = event(&run, |event| event.kind() == "emit").await?;
        assert_eq!((emit.step(), emit.value().unwrap().get("password")), (Some("a"), Some(&"hunter2".into())));
        for view in [format!("{emit:?}"), json!(emit).to_string()] {
            assert!(view.contains("password") && !view.contains("hunter2"), "{view}");
        }
        Ok(())
    });
}

#[test]
fn a_slow_reader_neither_stalls_the_run_nor_misses_events_unnoticed() {
    const ITEMS: u64 = 200;
    async fn flood(context: Context, (): ()) -> sprag::OpResult<()> {
        let padding = Bytes::new(vec![0; 100_000], "audio/pcm");
        for number in 0..ITEMS {
            context.emit((number, &padding)).await?;
        }
        Ok(())
    }
    block_on(async {
        let engine = Engine::builder().op("flood", Effect::Read, flood).in_memory()?;
        for durability in ["async", "none"] {
            let run = engine.start(&Workflow::op("flood")?, ()).durability(durability).await?;
            let (mut events, mut seq) = (run.events(), 0);
            assert_eq!(run.await?.status, Status::Completed);

            let (mut items, mut missed) = (Vec::new(), 0);
            while let Some(event) = events.try_next().await? {
                seq += event.missed().unwrap_or(1);
                assert_eq!(event.seq(), seq);
                missed += event.missed().unwrap_or(0);
                items.extend(event.value().and_then(Value::as_list).and_then(|item| item[0].as_u64()));
            }
            assert_eq!(items, Vec::from_iter(ITEMS - items.len() as u64..ITEMS));
            assert_eq!((items.len() as u64 == ITEMS, missed == 0), (durability == "async", durability == "async"));
        }
        Ok(())
    });
}
