//! `graph`, and the same over HTTP.

use serde_json::{Value, json};

use crate::project::Project;
use crate::server::rig::{Server, id};

const FLOW: &str = r#"
    steps:
      - {id: lines, effect: read, run: {command: [seq, 2], parse: lines}}
      - id: each
        for_each: {from: lines, steps: [{id: end, set: "{{ item }}"}]}
      - {id: sure, when: 'each[0] != "<b>"', ask: {prompt: "?", type: boolean}}
      - id: pick
        switch:
          - {when: "sure | default(false)", steps: [{id: pay, shell: 'true'}]}
          - {result: 0}
      - {id: sub, workflow: {file: sub.yaml}, on_error: {steps: [{id: note, set: 1}]}}
    finally: [{id: tidy, shell: 'true'}]"#;

fn project() -> Project {
    let project = Project::new();
    project.write("flow.yaml", FLOW);
    project.write("sub.yaml", "steps: [{id: inner, now: {}}]");
    project
}

/// Each step's address, with what it needs.
fn outline(holder: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let line = |step: &Value| {
        let needs = list(&step["needs"]).into_iter().map(|need| format!(" {}:{}", need["by"], need["address"]));
        needs.fold(step["address"].to_string(), |line, need| line + &need).replace('"', "")
    };
    let steps = list(&holder["blocks"]).into_iter().flat_map(|block| list(&block["steps"]));
    steps.flat_map(|step| [vec![line(&step)], outline(&step)].concat()).collect()
}

#[test]
fn the_graph_has_each_step_at_its_address_with_what_it_waits_for() {
    let graph = project().sprag(&["graph", "flow.yaml", "--json"]).json();
    let steps = [
        "lines",
        "each stream:lines",
        "each[*]/end",
        "sure order:lines value:each",
        "pick value:sure",
        "pick/pay",
        "sub order:pick",
        "sub/inner",
        "sub/note",
        "tidy",
    ];
    assert_eq!(outline(&graph), steps);
    let pick = &graph["blocks"][0]["steps"][3];
    assert_eq!((&pick["effect"], &pick["blocks"][0]["when"]), (&json!("once"), &json!("sure | default(false)")));
}

#[test]
fn the_chart_keeps_a_workflows_text_as_text() {
    let chart = r#"flowchart TD
    n1("lines: run")
    subgraph n2 ["each: for_each"]
        n3("end: set")
    end
    n4[/"sure: ask<br>when each#91;0#93; != #34;#60;b#62;#34;"/]
    subgraph n5 ["pick: switch"]
        subgraph n6 ["when sure #124; default#40;false#41;"]
            n7[["pay: shell"]]
        end
        n8(["otherwise"])
    end
    subgraph n9 ["sub: workflow"]
        n10("inner: now")
        subgraph n11 ["on_error"]
            n12("note: set")
        end
    end
    subgraph n13 ["finally"]
        n14[["tidy: shell"]]
    end
    n1 ==> n2
    n1 -.-> n4
    n2 --> n4
    n4 --> n5
    n5 -.-> n9
    n9 -.-> n13
"#;
    assert_eq!(project().ok(&["graph", "flow.yaml"]), chart);
}

#[test]
fn a_broken_or_vast_workflow_has_no_graph() {
    let project = Project::new();
    project.write("0.yaml", "steps: [{id: a, set: 1}]");
    for level in 1..=17 {
        let call = |id| format!("{{id: {id}, workflow: {{file: {}.yaml}}}}", level - 1);
        project.write(&format!("{level}.yaml"), &format!("steps: [{}, {}]", call("a"), call("b")));
    }
    assert_eq!(project.refusal(&["graph", "17.yaml"]), "too_large");
    assert_eq!(project.refusal(&["graph", "none.yaml"]), "invalid_workflow");
}

#[test]
fn a_server_gives_the_graph_of_a_workflow_as_it_is_and_of_a_run_as_it_began() {
    let project = project();
    let (server, before) = (Server::start(&project), project.sprag(&["graph", "flow.yaml", "--json"]).json());
    let run = id(&server.run("flow", json!({})));
    project.write("flow.yaml", "steps: [{id: only, set: 1}]");
    assert_eq!(outline(&server.get("/v1/workflows/flow/graph").ok()), ["only"]);
    assert_eq!(server.get(&format!("/v1/runs/{run}/graph")).ok(), before);
    assert_eq!(server.get("/v1/workflows/none/graph").refusal(), "404 unknown_workflow");
}
