//! Loading and building workflows, their check, and the options of a start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sprag::{Bytes, Context, Effect, Engine, Error, Status, Workflow};

use super::{block_on, start};
use crate::mock_model::{MockModel, Reply};
use crate::project::Project;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Order {
    count: u32,
    note: Option<String>,
}

fn shop() -> Result<Engine, Error> {
    Engine::builder().op("order", Effect::Read, |_: Context, order: Order| async move { Ok(order) }).in_memory()
}

#[test]
fn the_checker_knows_the_types_of_an_op() {
    let refusal = |steps: &str| {
        let error = shop().unwrap().check(&Workflow::from_text(&format!("steps: [{steps}]")).unwrap()).unwrap_err();
        assert_eq!(error.code(), "invalid_workflow");
        error.message().to_owned()
    };
    let order = "{id: a, call: {tool: order, args: {count: 1}}}";
    for (steps, wanted) in [
        ("{id: a, call: {tool: order, args: {count: 1, nots: x}}}", "did you mean `note`"),
        ("{id: a, call: {tool: order, args: {count: one}}}", "must be an integer"),
        ("{id: a, call: {tool: order, args: {count: -1}}}", "minimum"),
        ("{id: a, call: order}", "`count` is missing"),
        ("{id: a, call: ordre}", "did you mean `order`"),
        (&format!("{order}, {{id: b, set: '{{{{ a.cont }}}}'}}"), "did you mean `count`"),
        (&format!("{order}, {{id: b, for_each: {{from: a, result: 1}}}}"), "`a` does not stream"),
    ] {
        let refusal = refusal(steps);
        assert!(refusal.contains(wanted) && refusal.contains("workflow.inline:1:"), "{refusal}");
    }
}

#[test]
fn a_loaded_workflow_is_pinned_and_checked_for_each_engine() {
    let project = Project::new();
    let workflow = r#"
        steps: [{id: a, call: {tool: order, args: {count: 1, note: '{% include "note.txt" %}'}}}]
        outputs: {note: '{{ a.note }}'}"#;
    project.write("quote.yaml", workflow);
    project.write("note.txt", "as loaded");
    block_on(async {
        let workflow = Workflow::load(project.path("quote.yaml"))?;
        project.write("quote.yaml", "broken: [");
        project.write("note.txt", "edited");
        assert_eq!(shop()?.start(&workflow, ()).await?.outputs::<Json>().await?, json!({"note": "as loaded"}));

        let bare = Engine::builder().in_memory()?;
        let error = bare.start(&workflow, ()).id("r").await.unwrap_err();
        assert!(
            error.message().contains("unknown tool `order`") && error.message().contains("quote.yaml:2:"),
            "{error}"
        );
        assert_eq!(bare.report("r").await.unwrap_err().code(), "unknown_run");
        assert!(Workflow::load(project.path("none.yaml")).unwrap_err().message().contains("no such file"));
        Ok(())
    });
}

#[test]
fn the_first_call_types_its_inputs_like_later_ones() {
    let workflow = json!({
        "inputs": {"audio": "bytes", "count": "integer", "pace": {"type": "number", "default": 1.5}},
        "steps": [{"id": "a", "call": {"tool": "size", "args": "{{ inputs.audio }}"}}],
        "outputs": {"size": "{{ a }}", "count": "{{ inputs.count }}", "pace": "{{ inputs.pace }}"},
    });
    block_on(async {
        let size = |_, audio: Bytes| async move { Ok((audio.data().len(), audio.mime().to_owned())) };
        let (engine, workflow) =
            (Engine::builder().op("size", Effect::Read, size).in_memory()?, Workflow::from_value(workflow)?);
        for _ in 0..3 {
            let inputs = json!({"audio": {"$bytes": "AAAA", "mime": "audio/wav"}, "count": 2.0});
            let outputs: Json = engine.start(&workflow, inputs).await?.outputs().await?;
            assert_eq!(outputs.to_string(), r#"{"size":[3,"audio/wav"],"count":2,"pace":1.5}"#);
            let wrong = json!({"audio": "AAAA", "count": 2});
            assert_eq!(engine.start(&workflow, wrong).await.unwrap_err().code(), "invalid_input");
        }
        Ok(())
    });
}

#[test]
fn resuming_without_a_registered_op_pauses_and_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let with_op = || Engine::builder().op("greet", Effect::Read, |_, who: String| async move { Ok(who + "!") });
    let workflow = "
        steps: [{id: who, ask: 'Who?'}, {id: a, call: {tool: greet, args: '{{ who }}'}}]
        outputs: {a: '{{ a }}'}";
    block_on(async {
        assert_eq!(start(&with_op().open(&folder).await?, workflow).await?.await?.status, Status::Waiting);

        let report = Engine::builder().open(&folder).await?.resume("r").await?.await?;
        assert_eq!(report.status, Status::Paused);
        assert!(report.error.unwrap().message().contains("unknown tool `greet`"));

        let run = with_op().open(&folder).await?.resume("r").await?;
        run.answer("who", "Ada").await?;
        assert_eq!(run.outputs::<Json>().await?, json!({"a": "Ada!"}));
        Ok(())
    });
}

#[test]
fn a_start_takes_a_thread_a_workspace_and_limits() {
    let project = Project::new();
    let workflow = "
        state: {visits: {initial: 0, merge: add, keep: thread}}
        steps: [{id: a, write_file: {path: out.txt, content: hi}, update: {visits: 1}}]
        outputs: {visits: '{{ state.visits }}'}";
    block_on(async {
        let (engine, workflow) = (shop()?, Workflow::from_text(workflow)?);
        let visit = || engine.start(&workflow, ()).workspace(project.root());
        assert_eq!(visit().limit("writes", 0).await?.outputs::<Json>().await.unwrap_err().code(), "budget_exhausted");
        assert!(!project.exists("out.txt"));
        for visits in 1..=2 {
            assert_eq!(visit().thread("ada").await?.outputs::<Json>().await?, json!({"visits": visits}));
        }
        assert_eq!(project.lines("out.txt"), ["hi"]);
        let missing = project.path("missing");
        for refused in [
            visit().limit("write", 1),
            visit().limit("time", 5),
            visit().durability("fast"),
            visit().workspace(missing),
        ] {
            assert_eq!(refused.await.unwrap_err().code(), "invalid_request");
        }
        Ok(())
    });
}

#[test]
fn a_blocked_run_goes_on_when_a_resume_raises_its_limit() {
    let model = MockModel::playing([Reply::text("hello")]);
    let workflow = json!({
        "models": {"main": {"api": "openai", "model": "m", "base_url": model.url()}},
        "steps": [{"id": "a", "llm": {"model": "main", "prompt": "hi"}}],
    });
    block_on(async {
        let engine = shop()?;
        let report = engine.start(&Workflow::from_value(workflow)?, ()).limit("tokens", 0).await?.await?;
        assert_eq!(report.status, Status::Blocked);
        let report = engine.resume(&report.run).limit("tokens", 100).await?.await?;
        assert_eq!((report.status, report.usage.get("output_tokens")), (Status::Completed, Some(&5.into())));
        Ok(())
    });
}
