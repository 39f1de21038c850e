//! Workflows written as async Rust: named children, across parks and kills.

use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sprag::{Builder, Context, Effect, Engine, Error, OpResult, Run, Status, Value, Workflow};

use crate::library::{Trail, after_a_kill, block_on, die, event, outputs, result};

/// With the read `look` and the write `pay`, which give back their argument and add it to the trail, and `never`.
fn builder(trail: Trail<u32>) -> Builder {
    let note = move |_, number: u32| {
        trail.add(number);
        async move { Ok(number) }
    };
    Engine::builder().op("look", Effect::Read, note.clone()).op("pay", Effect::Once, note).op(
        "never",
        Effect::Read,
        |_, (): ()| std::future::pending::<OpResult<()>>(),
    )
}

async fn start(engine: &Engine) -> Result<Run, Error> {
    engine.start(&Workflow::op("flow")?, ()).id("r").await
}

#[test]
fn after_a_kill_children_answer_in_the_order_of_the_journal() {
    /// Three questions at once, and then a write whose arguments show the order of their answers.
    async fn flow(context: Context, (): ()) -> OpResult<u32> {
        let questions = FuturesUnordered::from_iter(["a", "b", "c"].map(|name| context.ask::<u32>(name, "A digit?")));
        let number = questions.try_fold(0, |number, digit| async move { Ok(number * 10 + digit) }).await?;
        let paid = context.call("pay", "pay", number).await?;
        // The start of a write is on disk before it runs, and so is all that came before.
        context.call::<()>("end", "end", ()).await?;
        Ok(paid)
    }
    let (calls, trail) = Trail::pair();
    let open = async |store: &Path, dies: bool| {
        let builder = builder(trail.clone()).op("flow", Effect::Idempotent, flow);
        builder
            .op("end", Effect::Idempotent, move |_, (): ()| async move { if dies { die() } else { Ok(()) } })
            .open(store)
            .await
    };
    let project = after_a_kill("children::after_a_kill_children_answer_in_the_order_of_the_journal", |store| {
        block_on(async {
            let run = start(&open(store, true).await?).await?;
            for (id, digit) in [("main/c", 3), ("main/a", 1), ("main/b", 2)] {
                event(&run, |event| event.pending().is_some_and(|pending| pending.id == id)).await?;
                run.answer(id, digit).await?;
            }
            run.await
        });
    });
    block_on(async {
        assert_eq!(start(&open(project.root(), false).await?).await?.outputs::<u32>().await?, 312);
        assert!(calls.all().is_empty(), "the write ran again");
        Ok(())
    });
}

#[test]
fn a_write_child_that_was_cut_by_a_kill_is_uncertain() {
    async fn fatal(_: Context, (): ()) -> OpResult<u32> {
        die()
    }
    let open = async |store: &Path| {
        let flow = |context: Context, (): ()| async move { Ok(context.call::<u32>("pay", "fatal", ()).await? + 1) };
        Engine::builder().op("flow", Effect::Idempotent, flow).op("fatal", Effect::Once, fatal).open(store).await
    };
    let project = after_a_kill("children::a_write_child_that_was_cut_by_a_kill_is_uncertain", |store| {
        block_on(async { start(&open(store).await?).await?.await });
    });
    block_on(async {
        let run = open(project.root()).await?.resume("r").await?;
        let report = (&run).await?;
        assert_eq!((report.status, &*report.pending[0].id), (Status::Uncertain, "main/pay"));
        run.resolve_completed("main/pay", 41).await?;
        assert_eq!(run.outputs::<u32>().await?, 42);
        Ok(())
    });
}

#[test]
fn on_starting_again_a_recorded_read_wins_and_a_write_with_other_arguments_is_an_error() {
    for (tool, wanted) in [("look", Ok(1)), ("pay", Err("invalid_child".to_owned()))] {
        let ((calls, trail), (_, starts)) = (Trail::pair(), Trail::pair());
        let flow = move |context: Context, (): ()| {
            let start = starts.add(());
            async move {
                let first: u32 = context.call("first", tool, start).await?;
                context.ask::<bool>("go", "Go on?").await?;
                Ok(first)
            }
        };
        block_on(async {
            let run = start(&builder(trail).op("flow", Effect::Idempotent, flow).in_memory()?).await?;
            assert_eq!((&run).await?.status, Status::Waiting);
            run.approve("main/go").await?;
            assert_eq!(run.outputs::<u32>().await.map_err(|error| error.code().to_owned()), wanted);
            assert_eq!(calls.all(), [1]);
            Ok(())
        });
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Speed {
    Standard,
    Express,
}

/// How to send it.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Delivery {
    speed: Speed,
    floor: Option<u8>,
}

#[test]
fn a_childs_question_parks_the_run_and_another_engine_goes_on_from_it() {
    async fn flow(context: Context, (): ()) -> OpResult<(u32, Delivery)> {
        let paid = context.call("pay", "pay", 7).await?;
        context.sleep("cool_off", Duration::from_millis(1)).await?;
        Ok((paid, context.ask("how", "How shall we send it?").await?))
    }
    let (project, (calls, trail)) = (crate::project::Project::new(), Trail::pair());
    let open = || builder(trail.clone()).op("flow", Effect::Idempotent, flow).open(project.store());
    block_on(async {
        let report = start(&open().await?).await?.await?;
        assert_eq!((report.status, &*report.pending[0].id), (Status::Waiting, "main/how"));

        let run = open().await?.resume("r").await?;
        assert_eq!(run.answer("main/how", json!({"speed": "Warp"})).await.unwrap_err().code(), "invalid_input");
        run.answer("main/how", json!({"speed": "Express"})).await?;
        assert_eq!(run.outputs::<Json>().await?, json!([7, {"speed": "Express", "floor": null}]));
        assert_eq!(calls.all(), [7]);
        Ok(())
    });
    assert_eq!(project.sprag(&["show", "r", "--json"]).json()["steps"][0]["attempts"], 1);
}

#[test]
fn returning_with_a_child_unfinished_is_an_error() {
    async fn flow(context: Context, (): ()) -> OpResult<u32> {
        tokio::select! {
            biased;
            never = context.call("slow", "never", ()) => Ok(never?),
            quick = context.call("quick", "look", 1) => Ok(quick?),
        }
    }
    block_on(async {
        let engine = builder(Trail::pair().0).op("flow", Effect::Read, flow).in_memory()?;
        assert_eq!(result(&engine, "flow", ()).await.unwrap_err().code(), "children_pending");
        Ok(())
    });
}

#[test]
fn a_childs_failure_has_a_code_that_the_op_can_match() {
    async fn flow(context: Context, (): ()) -> OpResult<Vec<String>> {
        let calls = [
            context.call::<Value>("a", "refuse", json!({})),
            context.call("b", "run", ["false"]),
            context.call("c", "look", "seven"),
            context.call("d", "lok", 7),
            context.call("a", "look", 7),
            context.call("no/name", "look", 7),
        ];
        let mut codes = Vec::new();
        for call in calls {
            codes.push(call.await.unwrap_err().code().to_owned());
        }
        Ok(codes)
    }
    let workflow = "{tools: {refuse: {fail: never}}, steps: [{id: a, call: flow}], outputs: {codes: '{{ a }}'}}";
    block_on(async {
        let engine = builder(Trail::pair().0).op("flow", Effect::Idempotent, flow).in_memory()?;
        let codes =
            ["failed", "command_failed", "invalid_arguments", "invalid_child", "invalid_child", "invalid_child"];
        assert_eq!(outputs(&engine, workflow).await?, json!({"codes": codes}));
        Ok(())
    });
}

#[test]
fn a_read_cannot_hide_a_write_among_its_children() {
    let (calls, trail) = Trail::pair();
    block_on(async {
        let flow = |context: Context, (): ()| async move { Ok(context.call::<u32>("pay", "pay", 1).await?) };
        let engine = builder(trail).op("flow", Effect::Read, flow).in_memory()?;
        assert_eq!((result(&engine, "flow", ()).await.unwrap_err().code(), calls.all().len()), ("invalid_child", 0));
        Ok(())
    });
}

#[test]
fn a_cancel_stops_an_op_that_swallows_its_childrens_errors() {
    async fn flow(context: Context, (): ()) -> OpResult<u32> {
        let _winds_down = context.cancelled();
        assert!(context.call::<()>("wait", "never", ()).await.is_err());
        Ok(context.call("pay", "pay", 1).await.unwrap_or(0))
    }
    let (calls, trail) = Trail::pair();
    block_on(async {
        let run = start(&builder(trail).op("flow", Effect::Idempotent, flow).in_memory()?).await?;
        event(&run, |event| event.kind() == "step_started" && event.step() == Some("main/wait")).await?;
        let report = run.cancel().await?;
        assert_eq!((report.status, report.pending.len(), calls.all().len()), (Status::Cancelled, 0, 0));
        Ok(())
    });
}
