//! `list`, `show` and `events`, and what of a run's text reaches a terminal.

use serde_json::{Value, json};

use crate::mock_model::{MockModel, Reply};
use crate::project::Project;

fn each(list: &Value, key: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

#[test]
fn list_is_newest_first_and_keeps_the_rows_of_batches_for_programs() {
    let project = Project::new();
    project.write("flow.yaml", "inputs: {n: integer}\nsteps: [{id: a, when: inputs.n < 0, fail: negative}]");
    project.write("rows.csv", "n\n1\nmany\n");
    project.sprag(&["run", "flow.yaml", "--id", "bad", "-i", "n=-1"]);
    project.sprag(&["run", "flow.yaml", "--id", "batch", "--each", "rows.csv"]);
    project.ok(&["start", "flow.yaml", "--id", "new", "-i", "n=1"]);
    let ids = |args: &[&str]| {
        let table = project.ok(&[&["list"], args].concat());
        table.lines().skip(1).map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ids(&[]), "new batch bad");
    assert_eq!(ids(&["--all", "--limit", "2"]), "new batch.1");
    assert_eq!(ids(&["--status", "failed,completed", "--limit", "1"]), "batch");
    let listed = project.sprag(&["list", "--json"]).json();
    assert_eq!(each(&listed["runs"], "parent"), [json!(null), json!("batch"), json!(null), json!(null)]);

    let rows = &project.sprag(&["show", "bat", "--json"]).json()["rows"];
    assert_eq!(
        (each(rows, "run"), each(rows, "status")),
        (vec![json!("batch.1"), json!(null)], vec![json!("completed"), json!("failed")])
    );
    assert!(project.ok(&["show", "batch"]).contains("must be an integer"));
}

#[test]
fn show_tells_attempts_tokens_decisions_and_what_waits() {
    let usage = json!({"prompt_tokens": 12, "completion_tokens": 3});
    let mock = MockModel::playing([Reply::stream().say("Hi").end_with("stop", usage)]);
    let project = mock.project("price: {input: 1000, output: 2000}");
    let workflow = "
        steps:
          - {id: group, do: {steps: [{id: reply, llm: {model: main, prompt: Hi}}]}}
          - {id: flaky, shell: 'test $SPRAG_ATTEMPT = 2', retry: {attempts: 2, delay: 1ms}}
          - {id: sure, ask: {prompt: Sure?, type: boolean}}
          - {id: later, do: {steps: [{id: name, ask: {prompt: Name?}}]}}";
    project.run(workflow, &[]);
    project.drive(&["approve", "r", "--resume"]);
    let steps = &project.sprag(&["show", "r", "--json"]).json()["steps"];
    assert_eq!(each(steps, "status"), ["completed", "completed", "completed", "waiting"]);
    assert_eq!((&steps[0]["cost"], &steps[0]["steps"][0]["input_tokens"]), (&json!(0.018), &json!(12)));
    assert_eq!((&steps[1]["attempts"], &steps[1]["error"]["code"]), (&json!(2), &json!("command_failed")));
    assert_eq!(steps[2]["decisions"][0]["by"], project.events("wait_decided").pop().unwrap()["by"]);
    let words = project.ok(&["show", "r"]);
    for part in ["12 tokens in, 3 out, cost 0.018", "2 attempts", "after command_failed", "answered by", "asks: Name?"]
    {
        assert!(words.contains(part), "no `{part}` in:\n{words}");
    }
    assert!(project.refused(&["show", "r", "--step", "flakey"]).contains("did you mean `flaky`?"));
}

#[test]
fn show_folds_a_long_list_around_its_failures_and_counts_every_item() {
    let project = Project::new();
    let workflow = "
        steps:
          - id: each
            for_each:
              in: '{{ range(1000) | list }}'
              collect: outcomes
              steps: [{id: guard, when: item % 50 == 25, fail: odd one}, {id: twice, set: '{{ item * 2 }}'}]";
    project.run(workflow, &[]);
    let show = |args: &[&str]| project.sprag(&[&["show", "r", "--json"], args].concat()).json()["steps"][0].clone();
    let folded = show(&[]);
    let shown = each(&folded["steps"], "id");
    assert_eq!(
        (&shown[2..4], shown.last().unwrap()),
        (&[json!("each[2]"), json!("each[25]")][..], &json!("each[999]"))
    );
    assert_eq!((shown.len(), &folded["folded"]), (14, &json!({"completed": 976, "failed": 10})));
    assert!(folded.get("value").is_none() && folded["value_preview"].is_string());
    assert_eq!(show(&["--step", "each[500]/twice"])["value"], 1000);
    assert_eq!(each(&show(&["--all"])["steps"], "id").len(), 1000);
    assert!(project.ok(&["show", "r"]).lines().count() < 80);
}

#[test]
fn following_events_goes_past_a_wait_until_the_run_is_final() {
    let project = Project::new();
    project.run("steps: [{id: name, ask: {prompt: Name?}}]", &[]);
    let follower = project.spawn(&["events", "r", "--follow"]);
    project.ok(&["answer", "r", "--value", "Ada", "--resume"]);
    let followed = follower.wait().stdout;
    assert!(followed.contains("run_completed"));
    assert_eq!(followed, project.ok(&["events", "r"]));
}

#[test]
fn text_of_a_run_cannot_steer_a_terminal_and_views_hide_credentials() {
    let project = Project::new();
    let key = "sk-abcdefghijklmnop0123456789";
    let text = format!("a\x1b[2J\x1b]0;b\x07\r\u{9b}c\u{202e}d {key}");
    let workflow = "
        inputs: {text: string}
        policy: {ask: [run]}
        steps:
          - {id: copy, set: '{{ inputs.text }}'}
          - {id: ask, ask: {prompt: '{{ inputs.text }}'}}
          - {id: call, after: [], run: [echo, '{{ inputs.text }}']}";
    project.run(workflow, &["-i", &format!("text={text}")]);
    let is_harmless = |shown: &str| !shown.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']);
    for view in ["resume r", "status r", "show r", "show r --step copy", "show r --json --all", "events r"] {
        let done = project.sprag(&view.split(' ').collect::<Vec<_>>());
        let shown = done.stdout + &done.stderr;
        assert!(is_harmless(&shown) && shown.contains("[redacted]") && !shown.contains(key), "{view}: {shown:?}");
    }
    let report = project.ok(&["status", "r", "--json"]);
    assert!(is_harmless(&report));
    assert_eq!(project.status()["partial"]["copy"], text);
    project.write("bad.yaml", &format!("steps: [{{id: a, set: 1, {}: 1}}]", json!(text)));
    let said = project.refused(&["check", "bad.yaml"]);
    assert!(is_harmless(&said), "{said:?}");
}
