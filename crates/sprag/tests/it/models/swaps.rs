//! `--model NAME=OTHER`.

use serde_json::json;

use super::{ask, llm};
use crate::mock_model::{MockModel, Reply};
use crate::project::Project;

/// A server that answers with the name that it was asked by, and a project in which `vllm/NAME` leads there too.
fn echo() -> (MockModel, Project) {
    let mock = MockModel::answering(|request| Reply::text(request.body["model"].as_str().unwrap()));
    let mut project = mock.project("");
    project.set_env("VLLM_BASE_URL", &mock.url());
    (mock, project)
}

#[test]
fn a_swap_is_pinned_in_the_run_and_reaches_templates_and_inner_workflows() {
    let (_mock, mut project) = echo();
    project.env.retain(|(name, _)| name != "MODEL_KEY");
    project.write("inner.yaml", &llm("model: \"{{ 'main' }}\", prompt: Hi"));
    let workflow = "
        steps:
          - {id: go, ask: {prompt: Go?, type: boolean}}
          - {id: a, llm: {model: main, prompt: Hi}}
          - {id: b, workflow: {file: inner.yaml}}
        outputs: {seen: ['{{ a.text }}', '{{ a.model }}', '{{ b.reply.text }}']}
    ";
    assert_eq!(project.run(workflow, &["--model", "main=vllm/x"])["status"], "waiting");
    assert!(project.refused(&["run", "flow.yaml", "--id", "r", "--model", "main=vllm/y"]).contains("other models"));
    assert_eq!(project.drive(&["approve", "r", "--resume"])["outputs"]["seen"], json!(["x", "vllm/x", "x"]));
}

#[test]
fn a_rerun_keeps_a_swap_and_reuses_only_what_the_same_model_said() {
    let (mock, project) = echo();
    project.outputs(&ask(""), &["--model", "main=vllm/x"]);
    for (flags, text, requests) in
        [(&[][..], "x", 1), (&["--model", "main=vllm/y"], "y", 2), (&["--model", "main=main"], "m", 3)]
    {
        let report = project.drive(&[&["rerun", "r"], flags].concat());
        assert_eq!((&report["outputs"]["reply"]["text"], mock.requests().len()), (&json!(text), requests));
    }
}

#[test]
fn the_cache_of_a_step_or_a_block_sees_the_swap() {
    let step = "{id: a, cache: true, llm: {model: vllm/m, prompt: Hi}}";
    let block = "{id: a, cache: true, do: {steps: [{id: b, llm: {model: \"vllm/{{ 'm' }}\", prompt: Hi}}]}}";
    for cached in [step, block] {
        let (mock, project) = echo();
        project.write("flow.yaml", &format!("steps: [{cached}]\noutputs: {{text: '{{{{ a.text }}}}'}}"));
        for (name, requests) in [("m", 1), ("x", 2), ("x", 2), ("y", 3), ("m", 3)] {
            let report = project.drive(&["run", "flow.yaml", "--model", &format!("vllm/m=vllm/{name}")]);
            assert_eq!((&report["outputs"]["text"], mock.requests().len()), (&json!(name), requests));
        }
    }
}

#[test]
fn the_rows_of_a_batch_use_the_swap() {
    let (mock, project) = echo();
    project.write("flow.yaml", &(ask("") + "inputs: {n: integer}"));
    project.write("rows.csv", "n\n1\n2\n");
    let batch = project.ok(&["start", "flow.yaml", "--each", "rows.csv", "--model", "main=vllm/x"]);
    project.ok(&["resume", batch.trim()]);
    assert_eq!(mock.requests().iter().map(|request| &request.body["model"]).collect::<Vec<_>>(), ["x", "x"]);
}

#[test]
fn a_swap_that_does_nothing_or_does_not_fit_is_refused() {
    let (mock, project) = echo();
    let (fixed, computed) = (ask("seed: 1"), llm("model: \"{{ 'main' }}\", prompt: Hi"));
    for (workflow, flags, words) in [
        (&fixed, "--model mian=vllm/x", "did you mean `main`?"),
        (&computed, "--model mian=vllm/x", "no step uses a model named `mian`"),
        (&fixed, "--model main=nothing", "unknown model `nothing`, in place of `main`"),
        (&computed, "--model main=nothing", "unknown model `nothing`"),
        (&fixed, "--model main=anthropic/x", "takes no `seed`"),
        (&fixed, "--model main=vllm/x --limit cost=1", "`vllm/x` has no `price`"),
        (&fixed, "--model main", "takes NAME=OTHER"),
    ] {
        project.write("flow.yaml", workflow);
        let said = project.refused(&["run", "flow.yaml"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>());
        assert!(said.contains(words), "{said}");
    }
    assert!(mock.requests().is_empty() && !project.exists(".sprag"));
}
