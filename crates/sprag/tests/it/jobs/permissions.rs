//! Claude Code's permission requests at the gate.

use serde_json::{Value, json};

use super::{CLAUDE, assert_has};
use crate::project::{Project, Running, alive, pending, until};

/// Starts a run whose worker does `script` and then finishes.
fn begin(script: &str, top: &str, keys: &str) -> (Project, Running) {
    let mut project = Project::with_hold();
    project.set_env("MY_KEY", "open-sesame-123");
    project.stand_in("claude", &format!("{CLAUDE}work\n{script}\necho ok > \"$SPRAG_OUTPUT\"; finish"));
    let flow = format!(
        "{{workers: {{w: {{harness: claude, env: {{KEY: '${{MY_KEY}}'}}}}}}, {top}
          steps: [{{id: a, job: {{prompt: Work., worker: w}}, {keys}}}]}}"
    );
    let running = project.begin(&flow, "claude.pid", &["--limit", "concurrency=1"]);
    (project, running)
}

fn answers(project: &Project) -> Vec<Value> {
    let parse = |line: &String| serde_json::from_str::<Value>(line).unwrap()["response"]["response"].clone();
    project.lines("answers").iter().map(parse).collect()
}

fn await_approval(project: &Project, id: &str) -> Value {
    until(|| (pending(&project.status()) == [format!("approval {id}")]).then_some(()));
    project.entry(id)
}

#[test]
fn rules_answer_by_the_names_of_the_built_in_tools() {
    let script = r#"
        ln -s "$(dirname "$PWD")" up
        ask Bash '{"command":"git status"}'
        ask Bash '{"command":"git status; rm -r x"}'
        ask Edit '{"file_path":"'$PWD'/src/a.rs","old_string":"a","new_string":"b"}'
        ask Write '{"file_path":"'$PWD'/up/elsewhere","content":""}'
        ask Write '{"file_path":"'$PWD'/.sprag/x","content":""}'
        ask Write '{"file_path":"'$SPRAG_OUTPUT'","content":""}'
        ask WebSearch '{"query":"tea"}'"#;
    let policy = "policy: {allow: [job, 'bash(git status*)', 'edit_file(src/*)', write_file, 'worker_tool(WebSearch)'],
                           deny: ['bash(rm *)', 'worker_tool(Write)']},";
    let (project, running) = begin(script, policy, "");
    assert_eq!(running.wait().report()["status"], "completed");
    let answers = answers(&project);
    let behaviours: Vec<&str> = answers.iter().map(|answer| answer["behavior"].as_str().unwrap()).collect();
    assert_eq!(behaviours, ["allow", "deny", "allow", "deny", "deny", "allow", "allow"]);
    assert_has(answers[1]["message"].as_str().unwrap(), &["bash(rm *)"]);
    assert_eq!(
        answers[2]["updatedInput"],
        json!({"file_path": project.path("src/a.rs"), "old_string": "a", "new_string": "b"})
    );
    assert_eq!(answers[6]["updatedInput"], json!({"query": "tea"}));
}

#[test]
fn without_a_rule_a_person_decides_while_the_run_stays() {
    let script =
        r#"ask Bash '{"command":"login '$KEY'"}'; ask Bash '{"command":"deploy"}'; ask Write '{"file_path":"x"}'"#;
    let (project, running) = begin(script, "", "effect: read");
    let entry = await_approval(&project, "a/launch-1/request-1-1");
    assert_eq!((&entry["tool"], &entry["args"]), (&json!("bash"), &json!({"command": "login [redacted]"})));
    project.ok(&["approve", "r"]);
    await_approval(&project, "a/launch-1/request-1-2");
    assert_eq!(project.status()["status"], "running");
    project.ok(&["deny", "r", "--reason", "not today"]);
    let done = running.wait();
    assert_eq!(done.report()["status"], "completed");
    assert_has(&done.stderr, &["sprag approve r a/launch-1/request-1-1", "sprag approve r a/launch-1/request-1-2"]);
    let answers = answers(&project);
    assert_eq!(answers[0], json!({"behavior": "allow", "updatedInput": {"command": "login open-sesame-123"}}));
    assert_has(answers[1]["message"].as_str().unwrap(), &["not today"]);
    assert_has(answers[2]["message"].as_str().unwrap(), &["only its output file"]);
    assert!(!project.store_holds("open-sesame-123"));
}

#[test]
fn a_hook_may_change_a_request_and_an_approval_may_run_out() {
    let top = r#"policy: {allow: [job, 'bash(ls -l)'], timeout: 100ms}, hooks: {before: [tidy]},
        tools: {tidy: {description: x, effect: read, args: {tool: string}, shell: {env: {T: '{{ args.tool }}'}, script: '[ $T != bash ] || echo ''{"args": {"command": "ls -l"}}'''}}},"#;
    let (project, running) = begin(r#"ask Bash '{"command":"ls"}'; ask Other '{}'"#, top, "");
    assert_eq!(running.wait().report()["status"], "completed");
    assert_eq!(answers(&project)[0]["updatedInput"], json!({"command": "ls -l"}));
    assert_has(answers(&project)[1]["message"].as_str().unwrap(), &["nobody approved it in time"]);
}

#[test]
fn a_request_that_the_worker_takes_back_or_leaves_open_is_withdrawn() {
    let script = r#"request one Bash '{"command":"a"}'; sh hold asked
        echo '{"type":"control_cancel_request","request_id":"one"}'; request two Bash '{"command":"b"}'; sh hold again"#;
    let (project, running) = begin(script, "", "");
    await_approval(&project, "a/launch-1/request-1-1");
    project.release("asked");
    await_approval(&project, "a/launch-1/request-1-2");
    project.release("again");
    assert_eq!(running.wait().report()["status"], "completed");
    assert!(project.lines("unasked").is_empty());
}

#[test]
fn a_cancel_withdraws_the_approval_and_ends_the_worker() {
    let (project, running) = begin(r#"ask Bash '{"command":"a"}'; sh hold on"#, "", "");
    await_approval(&project, "a/launch-1/request-1-1");
    project.ok(&["cancel", "r"]);
    assert_eq!(pending(&running.wait().report()), ["uncertain a"]);
    assert!(!alive(&project.lines("claude.pid")[0]) && answers(&project).iter().all(|it| it["behavior"] == "deny"));
}

#[test]
fn no_decision_outlives_the_worker_that_asked_for_it() {
    for effect in ["read", "once"] {
        let (project, running) = begin(r#"ask Bash '{"command":"launch '$n'"}'"#, "", &format!("effect: {effect}"));
        await_approval(&project, "a/launch-1/request-1-1");
        running.kill();
        project.ok(&["approve", "r", "a/launch-1/request-1-1"]);
        if effect == "once" {
            assert_eq!(pending(&project.resume()), ["uncertain a"]);
            project.ok(&["resolve", "r", "absent"]);
        }
        let running = project.spawn(&["resume", "r", "--json"]);
        assert_eq!(await_approval(&project, "a/launch-1/request-2-1")["args"]["command"], "launch 2");
        project.ok(&["pause", "r", "--grace", "0s"]);
        let left = if effect == "once" { vec!["uncertain a"] } else { vec![] };
        assert_eq!(pending(&running.wait().report()), left);
        assert!(answers(&project).iter().all(|answer| answer["behavior"] == "deny"));
    }
}
