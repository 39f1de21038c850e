//! Typed ops: their values, their errors, and how they are stopped.

use std::collections::BTreeMap;
use std::sync::{Arc, Barrier};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sprag::{Bytes, Context, Effect, Engine, Error, Op, OpResult, Status, Value, Workflow};

use super::{Trail, block_on, event, outputs, result, start};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Shape {
    Dot,
    Circle(f32),
    Line(i8, u64),
    Named { name: Option<char> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "is")]
enum Part {
    Sound { audio: Bytes },
    Other { value: Value },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Mixed {
    shapes: Vec<Shape>,
    parts: Vec<Part>,
    by_number: BTreeMap<i32, (bool, ())>,
    audio: Option<Bytes>,
    inner: Option<Box<Mixed>>,
}

async fn same<T>(_: Context, value: T) -> OpResult<T> {
    Ok(value)
}

#[test]
fn values_cross_typed_ops_unchanged_and_bytes_are_not_copied() {
    let audio = Bytes::new([0, 255, 7], "audio/pcm");
    let look_alike = Value::object([("$bytes", "AAAA".into()), ("mime", "text/plain".into())]);
    let mut mixed = Mixed {
        shapes: vec![Shape::Dot, Shape::Circle(0.1), Shape::Line(-128, u64::MAX), Shape::Named { name: Some('é') }],
        parts: vec![Part::Sound { audio: audio.clone() }, Part::Other { value: look_alike }],
        by_number: [(-3, (true, ()))].into(),
        audio: Some(audio.clone()),
        inner: None,
    };
    mixed.inner = Some(Box::new(mixed.clone()));
    block_on(async {
        let engine = Engine::builder().op("same", Effect::Read, same::<Mixed>).in_memory()?;
        let run = engine.start(&Workflow::op("same")?, &mixed).await?;
        let back: Mixed = run.outputs().await?;
        assert_eq!(back, mixed);
        assert_eq!(back.audio.unwrap().data().as_ptr(), audio.data().as_ptr());

        let id = run.id().to_owned();
        drop(run);
        assert_eq!(engine.resume(&id).await?.outputs::<Mixed>().await?, mixed, "as the journal has it");
        assert_eq!(result(&engine, "same", &mixed).await?["parts"], json!(mixed.parts));
        Ok(())
    });
}

#[test]
fn a_value_that_does_not_fit_is_an_error_and_never_null() {
    block_on(async {
        let engine = Engine::builder()
            .op("nan", Effect::Read, |_, (): ()| async { Ok(BTreeMap::from([("mean", Some(f64::NAN))])) })
            .op("raw_nan", Effect::Read, |_, (): ()| async { Ok(Value::from(vec![Value::Float(f64::NAN)])) })
            .op("huge", Effect::Read, |_, (): ()| async { Ok(u128::MAX) })
            .op("nan_item", Effect::Read, |context: Context, (): ()| async move { Ok(context.emit(f32::NAN).await?) })
            .op("narrow", Effect::Read, same::<f32>)
            .op("byte", Effect::Read, same::<u8>)
            .in_memory()?;
        for op in ["nan", "raw_nan", "huge", "nan_item"] {
            assert_eq!(result(&engine, op, ()).await.unwrap_err().code(), "invalid_value", "{op}");
        }
        assert!(result(&engine, "nan", ()).await.unwrap_err().message().contains("in `mean`: NaN"));
        assert_eq!(result(&engine, "narrow", 1e300).await.unwrap_err().code(), "invalid_arguments");
        assert_eq!(result(&engine, "narrow", f64::NAN).await.unwrap_err().code(), "invalid_input");
        assert_eq!(result(&engine, "byte", 256).await.unwrap_err().code(), "invalid_input");
        let error = engine.start(&Workflow::op("byte")?, 7).await?.outputs::<String>().await.unwrap_err();
        assert_eq!((error.code(), error.report().unwrap().status), ("invalid_value", Status::Completed));
        Ok(())
    });
}

#[test]
fn a_finished_write_is_not_retried_because_its_result_cannot_be_kept() {
    let (writes, trail) = Trail::pair();
    block_on(async {
        let pay = move |_, (): ()| std::future::ready(Ok(f64::INFINITY * trail.add(()) as f64));
        let engine = Engine::builder().op("pay", Effect::Once, pay).in_memory()?;
        let error =
            outputs(&engine, "steps: [{id: a, call: pay, retry: {attempts: 3, delay: 1ms}}]").await.unwrap_err();
        assert_eq!((error.code(), writes.all().len()), ("response_unusable", 1));
        Ok(())
    });
}

#[test]
fn a_panic_is_that_steps_failure() {
    async fn boom(context: Context, is_blocking: bool) -> OpResult<()> {
        context.blocking(move || assert!(!is_blocking, "off the runtime")).await?;
        panic!("on the runtime")
    }
    let workflow = "
        steps:
          - {id: a, call: {tool: boom, args: false}, on_error: {result: '{{ error.code }}: {{ error.message }}'}}
          - {id: b, call: {tool: boom, args: true}, on_error: {result: '{{ error.step }}: {{ error.message }}'}}
        outputs: {a: '{{ a }}', b: '{{ b }}'}";
    block_on(async {
        let engine = Engine::builder().op("boom", Effect::Read, boom).in_memory()?;
        let caught =
            json!({"a": "panicked: the op panicked: on the runtime", "b": "b: the op panicked: off the runtime"});
        assert_eq!(outputs(&engine, workflow).await?, caught);
        Ok(())
    });
}

/// Passes on the text and the cause of an error, as `anyhow` does, and hides its type.
#[derive(Debug)]
struct Wrapped(Error);

impl std::fmt::Display for Wrapped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Wrapped {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

#[test]
fn any_error_passes_through_a_question_mark_and_sprags_keeps_its_code() {
    block_on(async {
        let engine = Engine::builder()
            .op("parse", Effect::Read, |_, text: String| async move {
                match text.parse::<u32>()? {
                    0 => Err(Error::new("out_of_stock", "none left").with_hint("wait").into()),
                    count => Ok(count),
                }
            })
            .in_memory()?;
        let error = result(&engine, "parse", "x").await.unwrap_err();
        assert_eq!((error.code(), error.to_string().as_str()), ("failed", "main: invalid digit found in string"));
        let error = result(&engine, "parse", "0").await.unwrap_err();
        assert_eq!((error.code(), error.message(), error.hint()), ("out_of_stock", "none left", Some("wait")));
        assert_eq!(error.report().unwrap().status, Status::Failed);
        let handled = "
            steps: [{id: a, call: {tool: parse, args: '0'}, on_error: {on: [out_of_stock], result: -1}}]
            outputs: {a: '{{ a }}'}";
        assert_eq!(outputs(&engine, handled).await?, json!({"a": -1}));
        Ok(())
    });
}

struct Bank(Trail<String>);

impl Op for Bank {
    type Args = ();
    type Output = String;

    async fn run(&self, context: Context, (): ()) -> OpResult<String> {
        match self.0.add(context.idempotency_key().to_owned()) {
            1 => Err(Error::uncertain("no_reply", "the bank did not reply").into()),
            _ => Err(Wrapped(Error::uncertain("no_reply", "nor this time")).into()),
        }
    }
}

#[test]
fn an_uncertain_write_parks_the_run_until_it_is_resolved() {
    let (keys, trail) = Trail::pair();
    block_on(async {
        let engine = Engine::builder().register("pay", Effect::Once, Bank(trail)).in_memory()?;
        let run = start(&engine, "{steps: [{id: a, call: pay, retry: 3}], outputs: {a: '{{ a }}'}}").await?;
        let report = (&run).await?;
        assert_eq!((report.status, &*report.pending[0].kind, keys.all().len()), (Status::Uncertain, "uncertain", 1));
        run.resolve_absent("a").await?;
        assert_eq!((&run).await?.status, Status::Uncertain, "a wrapper must not make it a known failure");
        run.resolve_completed("a", "receipt").await?;
        assert_eq!(run.outputs::<Json>().await?, json!({"a": "receipt"}));
        assert!(matches!(&keys.all()[..], [first, second] if first == second));
        Ok(())
    });
}

#[test]
fn a_cancel_reaches_an_op_and_a_write_that_stops_midway_is_uncertain() {
    let (heard, trail) = Trail::pair();
    let wait = move |context: Context, (): ()| {
        let trail = trail.clone();
        async move {
            let cancelled = context.cancelled();
            context.emit("ready").await?;
            trail.add(cancelled.await.is_stop() && context.is_cancelled());
            Ok(context.emit("too late").await?)
        }
    };
    block_on(async {
        let engine = Engine::builder().op("wait", Effect::Once, wait).in_memory()?;
        let run = start(&engine, "steps: [{id: a, call: wait}]").await?;
        event(&run, |event| event.kind() == "item").await?;
        let report = run.cancel().await?;
        assert_eq!((report.status, &*report.pending[0].kind), (Status::Cancelled, "uncertain"));
        assert_eq!(heard.all(), [true]);
        assert_eq!(run.outputs::<Json>().await.unwrap_err().code(), "not_completed");
        Ok(())
    });
}

#[test]
fn blocking_work_does_not_hold_up_the_other_ops() {
    let both = Arc::new(Barrier::new(2));
    let meet = move |context: Context, (): ()| {
        let both = both.clone();
        async move { Ok(context.blocking(move || u8::from(both.wait().is_leader())).await?) }
    };
    block_on(async {
        let engine = Engine::builder().op("meet", Effect::Read, meet).in_memory()?;
        let workflow = "{steps: [{id: a, call: meet}, {id: b, call: meet}], outputs: {leaders: '{{ a + b }}'}}";
        assert_eq!(outputs(&engine, workflow).await?, json!({"leaders": 1}));
        Ok(())
    });
}

#[test]
fn a_repeated_or_invalid_name_is_an_error_at_open() {
    let folder = tempfile::tempdir().unwrap();
    block_on(async {
        let twice = Engine::builder().op("a", Effect::Read, same::<u8>).op("a", Effect::Once, same::<u8>);
        assert_eq!(twice.open(folder.path().join("store")).await.unwrap_err().message(), "two ops are called `a`");
        for name in ["", "Price", "server.tool", "9"] {
            let error = Engine::builder().op(name, Effect::Read, same::<u8>).in_memory().unwrap_err();
            assert_eq!(error.message(), format!("`{name}` cannot be the name of an op"));
        }
        assert_eq!(Engine::builder().yields::<u8>().in_memory().unwrap_err().code(), "invalid_request");
        Ok(())
    });
    assert!(!folder.path().join("store").exists());
}
