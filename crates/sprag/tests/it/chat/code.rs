//! The built-in coding agent.

use super::*;

#[test]
fn it_reads_agents_md_edits_and_runs_with_approval_and_then_talks_on() {
    let model = MockModel::playing([
        call("read_file", json!({"path": "n.txt"})),
        call("edit_file", json!({"path": "n.txt", "old": "1", "new": "2"})),
        call("bash", json!({"command": "cat n.txt; exit 3"})),
        Reply::text("Fixed."),
        Reply::text("Glad to."),
    ]);
    let project = model.project("");
    project.write("n.txt", "n = 1\n");
    project.write("AGENTS.md", "Never write {{ braces }}.");
    let mut terminal = Terminal::spawn(&project, &["code", "Fix n"]);
    terminal.expect("main (m)").expect("+ 2").decide("y").expect("│ cat n.txt").decide("y");
    terminal.expect("✗ bash").expect("│ n = 2").expect("Fixed.").say("Thanks").expect("Glad to.").leave();
    terminal.expect("sprag code --thread chat-");
    assert!(last(&model, "system")[0].contains("Never write {{ braces }}."));
    assert_eq!(last(&model, "user"), ["Fix n", "Thanks"]);
}

#[test]
fn piped_it_takes_one_task_and_its_printed_workflow_is_the_same_agent() {
    let model = MockModel::answering(|_| Reply::text("Looks fine."));
    let project = model.project("");
    assert!(project.refused(&["code"]).contains("there is no task"));
    assert_eq!(piped(&project, &["code", "Review"], b"a\nb\n").stdout, "Looks fine.\n");
    assert_eq!(last(&model, "user"), ["Review\n\na\nb"]);
    assert!(!last(&model, "system")[0].contains("AGENTS.md"));

    project.write("coder.yaml", &project.ok(&["code", "--print"]));
    assert_eq!(piped(&project, &["chat", "coder.yaml"], b"Hi").stdout, "Looks fine.\n");
    let requests = model.requests();
    assert!(
        requests[0].tools() == requests[1].tools() && requests[0].said_by("system") == requests[1].said_by("system")
    );

    project.write_bytes("AGENTS.md", b"\xff\x00");
    let done = project.sprag(&["code", "Go"]);
    assert!(done.code == Some(1) && done.stderr.contains("Make AGENTS.md a readable text file in UTF-8"), "{done:?}");
    assert!(!done.stderr.contains("parse: bytes"), "{done:?}");
}

#[test]
fn its_model_is_the_flags_or_the_projects_or_that_of_a_key() {
    let model = MockModel::answering(|_| Reply::error(400, "bad", "no"));
    let asked = |project: &Project, args: &[&str]| {
        assert_eq!(project.sprag(&[&["code", "Go"], args].concat()).code, Some(1));
        model.requests().last().unwrap().body["model"].as_str().unwrap().to_owned()
    };
    let mut bare = Project::new();
    assert!(bare.refused(&["code", "Go"]).contains("ANTHROPIC_API_KEY"));
    bare.set_env("OPENAI_BASE_URL", &model.url());
    bare.set_env("OPENAI_API_KEY", "key-of-openai");
    assert!(bare.refused(&["code", "Go"]).contains("--model openai/MODEL"));
    assert_eq!(asked(&bare, &["--model", "openai/mine"]), "mine");
    bare.set_env("ANTHROPIC_BASE_URL", &model.origin());
    bare.set_env("ANTHROPIC_API_KEY", "key-of-anthropic");
    assert!(asked(&bare, &[]).starts_with("claude-"));

    let mut project = model.project("");
    project.env.extend(bare.env);
    assert_eq!(asked(&project, &[]), "m");
    assert_eq!(asked(&project, &["--model", "main=openai/mine"]), "mine");
    project.write("sprag.yaml", "models: [");
    assert!(project.refused(&["code", "Go"]).contains("sprag.yaml"));
}
