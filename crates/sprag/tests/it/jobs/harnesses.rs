//! Codex and Claude Code as workers: flags, events and usage.

use serde_json::{Value, json};

use super::{CLAUDE, CODEX, assert_has};
use crate::project::{Project, pending};

const WRITE: &str = r#"echo "result $SPRAG_ATTEMPT" > "$SPRAG_OUTPUT""#;

fn with(harness: &str, script: &str) -> Project {
    let mut project = Project::new();
    project.stand_in(harness, &format!("{}{script}", if harness == "codex" { CODEX } else { CLAUDE }));
    project
}

fn flow(worker: &str, launch: &str) -> String {
    format!(
        "{{workers: {{w: {{harness: {worker}}}}}, outputs: {{text: '{{{{ a.text }}}}'}},
          steps: [{{id: a, job: {{prompt: Work., worker: w, launch: {{{launch}}}}}}}]}}"
    )
}

#[test]
fn codex_gets_its_flags_and_its_usage_is_priced() {
    let project = with("codex", &format!("work; {WRITE}; finish"));
    let worker = "codex, args: [--ephemeral], price: {input: 10000, cached: 0, output: 40000}";
    let report = project.run(&flow(worker, "model: m, effort: high"), &["--limit", "cost=5"]);
    assert_eq!(report["usage"], json!({"input_tokens": 100, "output_tokens": 10, "cost": 1.0, "writes": 1}));
    let root = project.root().display();
    let flags = format!(
        "exec --json --skip-git-repo-check --sandbox workspace-write --cd {root} --model m \
         --config model_reasoning_effort=\"high\" --ephemeral -"
    );
    assert_eq!((project.lines("codex.args"), &*project.lines("codex.prompt")[0]), (vec![flags], "Work."));
}

#[test]
fn the_sandbox_of_a_reading_codex_is_its_attempts_folder() {
    let project = with("codex", &format!("work; {WRITE}; finish"));
    project.outputs(&flow("codex", "").replace("id: a,", "id: a, effect: read,"), &[]);
    assert!(project.lines("codex.args")[0].ends_with("/a/1 -"));
}

#[test]
fn claude_gets_its_flags_and_the_usage_of_all_its_models_counts() {
    let project = with("claude", &format!("work; {WRITE}; finish"));
    let report = project.run(&flow("claude", "model: m, effort: max"), &[]);
    assert_eq!(report["usage"], json!({"input_tokens": 30, "output_tokens": 8, "cost": 0.25, "writes": 1}));
    let flags = "--print --verbose --input-format stream-json --output-format stream-json --permission-mode default \
                 --permission-prompt-tool stdio --model m --effort max";
    assert_eq!(project.lines("claude.args"), [flags]);
    let heard: Vec<Value> =
        project.lines("claude.heard").iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&heard[0]["request"]["subtype"], &heard[1]["type"]), (&json!("initialize"), &json!("user")));
    assert!(heard[1]["message"]["content"].as_str().unwrap().starts_with("Work.\n"));
}

#[test]
fn a_parameter_that_cannot_be_applied_launches_nothing() {
    for (harness, launch) in [("codex", "temperature: 0"), ("claude", "effort: minimal"), ("codex", "model: --oss")] {
        let project = with(harness, "finish");
        assert_eq!(project.run(&flow(harness, launch), &[])["status"], "blocked");
        assert_has(&project.read("a", "record_path"), &["3 launches in a row failed", "cannot be applied"]);
        assert!(!project.exists(&format!("{harness}.args")));
    }
}

#[test]
fn success_needs_the_terminal_event_and_a_clean_exit() {
    let result = |fields: &str| format!(r#"echo '{{"type":"result",{fields}}}'"#);
    let cases = [
        ("codex", "exit 0".to_owned(), "gave no final event"),
        ("codex", "fail 'stream disconnected'".into(), "stream disconnected"),
        ("codex", "finish; exit 1".into(), "after it reported success"),
        ("claude", "exit 0".into(), "gave no final event"),
        (
            "claude",
            result(r#""subtype":"error_max_turns","is_error":true,"errors":["too long"]"#),
            "error_max_turns: too long",
        ),
        ("claude", result(r#""subtype":"success","is_error":true,"result":"API Error""#), "API Error"),
        ("claude", result(r#""subtype":"success","is_error":false,"terminal_reason":"hook_stopped""#), "hook_stopped"),
    ];
    for (harness, ending, reason) in cases {
        let project = with(harness, &format!("work; {WRITE}; {ending}"));
        let report = project.run(&flow(harness, ""), &[]);
        assert_has(&project.read("a", "record_path"), &["2 attempts failed", reason]);
        assert_eq!(report["usage"]["input_tokens"].is_null(), !ending.starts_with("finish"), "{report}");
    }
}

#[test]
fn a_usage_limit_and_a_failure_before_any_work_spend_no_attempt() {
    let limited = r#"work; echo '{"type":"assistant","error":"rate_limit"}'; echo '{"type":"result","subtype":"success","is_error":true}'; exit 1"#;
    let unknown = r#"echo '{"type":"assistant","error":"model_not_found"}'; exit 1"#;
    for (harness, first, second) in
        [("codex", "work; fail 'You have hit your usage limit.'", "fail 'no such model'"), ("claude", limited, unknown)]
    {
        let project = with(harness, &format!("case $n in 1) {first};; 2) {second};; esac; work; {WRITE}; finish"));
        assert_eq!(project.outputs(&flow(harness, ""), &[])["text"], "result 1\n");
        assert_eq!(project.lines(&format!("{harness}.args")).len(), 3);
    }
}

#[test]
fn spent_tokens_hold_the_next_launch_back() {
    let project = with("codex", &format!("work; [ $n = 2 ] && {WRITE}; finish"));
    let report = project.run(&flow("codex", ""), &["--limit", "tokens=100"]);
    assert_eq!((pending(&report), project.lines("codex.args").len()), (vec!["limit a/launch-2".into()], 1));
    assert_has(&project.step("blocked")[0], &["stop (the limit on tokens is reached)"]);
    assert_eq!(project.drive(&["resume", "r", "--limit", "tokens=500"])["outputs"]["text"], "result 2\n");
}

#[test]
fn the_replies_of_a_claude_that_ends_badly_count_against_the_limit() {
    let reply = r#"echo '{"type":"assistant","message":{"id":"m","usage":{"input_tokens":5000,"output_tokens":9}}}'"#;
    let zeros =
        r#"echo '{"type":"result","subtype":"error_during_execution","usage":{"input_tokens":0,"output_tokens":0}}'"#;
    for ending in ["exit 1", zeros] {
        let project = with("claude", &format!("{reply}; {ending}"));
        let report = project.run(&flow("claude", ""), &["--limit", "tokens=4000"]);
        assert_eq!(
            (pending(&report), &report["usage"]["input_tokens"]),
            (vec!["limit a/launch-2".into()], &json!(null))
        );
    }
}

#[test]
fn a_result_that_more_work_follows_is_not_the_end() {
    for (more, reason) in [("work", "gave no final event"), ("request q Bash '{}'; finish", "after its final event")] {
        let project = with("claude", &format!("work; {WRITE}; finish; {more}"));
        project.run(&flow("claude", ""), &[]);
        assert_has(&project.read("a", "record_path"), &["2 attempts failed", reason]);
    }
}

#[test]
fn a_harness_that_stays_after_its_final_event_is_ended() {
    let project = with("codex", &format!("work; {WRITE}; finish; exec sleep 600"));
    assert_eq!(project.outputs(&flow("codex", ""), &[])["text"], "result 1\n");
}
