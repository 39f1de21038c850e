//! A chat without a terminal, and what is refused.

use super::*;

const CHAT: [&str; 4] = ["chat", "flow.yaml", "--thread", "t"];

#[test]
fn each_line_is_a_message_and_stdout_gets_only_the_replies() {
    let lead_up = Reply::stream()
        .say("Let me look.")
        .delta(json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "clock", "arguments": "{}"}}]}));
    let model = MockModel::playing([lead_up.end("tool_calls"), Reply::text("\x1b[31mNoon\t!"), Reply::text("Bye.")]);
    let done = piped(&project(&model), &CHAT, b"Time?\r\n\n/exit");
    assert_eq!((done.code, done.stdout.as_str()), (Some(0), "Noon\t!\nBye.\n"), "{done:?}");
    assert!(done.stderr.starts_with("Let me look.\n✓ clock  noon\n") && !done.stderr.contains('\x1b'), "{done:?}");
    assert_eq!(last(&model, "user"), ["Time?", "/exit"]);
}

#[test]
fn an_approval_parks_with_its_diff_and_no_message_passes_it() {
    let write = call("write_file", json!({"path": "a", "content": "new\n", "overwrite": true}));
    let model = MockModel::playing([write, Reply::text("Written."), Reply::text("Yes.")]);
    let project = project(&model);
    project.write("a", "old\n");
    for _ in 0..2 {
        let done = piped(&project, &CHAT, b"Write\nyes\n");
        assert!(done.code == Some(3) && done.stdout.is_empty(), "{done:?}");
        assert!(done.stderr.contains("  - old\n  + new\n") && done.stderr.contains("sprag approve"), "{done:?}");
    }
    let [run] = runs(&project, "run").try_into().unwrap();
    assert!(project.ok(&["show", &run]).contains("- old") && project.ok(&["status", &run]).contains("- old"));
    project.ok(&["approve", &run, "--resume"]);
    assert_eq!(piped(&project, &[&CHAT[..], &["--json"]].concat(), b"Done?").report()["status"], "completed");
    assert_eq!(last(&model, "user"), ["Write", "Done?"]);
}

#[test]
fn a_failed_turn_or_a_limit_ends_it_with_that_status() {
    let model = MockModel::playing([Reply::error(400, "bad", "no"), call("clock", json!({}))]);
    let project = project(&model);
    assert_eq!(piped(&project, &CHAT, b"One\nTwo\n").code, Some(1));
    assert_eq!(piped(&project, &[&CHAT[..], &["--limit", "tokens=5"]].concat(), b"One\nTwo\n").code, Some(4));
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn what_cannot_be_chatted_with_is_refused_before_anything_is_recorded() {
    let model = MockModel::answering(|_| Reply::text("Hi."));
    let project = project(&model);
    let agent = |inputs: &str| format!("inputs: {{{inputs}}}\nsteps: [{{id: a, agent: {{model: main, prompt: Hi}}}}]");
    for (workflow, args, why) in [
        ("inputs: {a: string}\nsteps: [{id: s, set: 1}]".into(), &[][..], "no `agent` step"),
        (agent(""), &[], "no input is left"),
        (agent("a: string, b: string"), &[], "give all but one"),
        (agent("message: integer"), &[], "is not text"),
        (agent("message: string"), &["-i", "message=x"], "cannot be given beforehand"),
        (agent("message: string, n: integer"), &[], "-i n=VALUE"),
        (agent("message: string"), &["--input", "-"], "needs a file"),
        (agent("message: string"), &["--model", "other=main"], "no step uses"),
    ] {
        project.write("other.yaml", &workflow);
        let told = project.refused(&[&["chat", "other.yaml"], args].concat());
        assert!(told.contains(why), "{told}");
    }
    for (stdin, why) in [(vec![b'x'; 2 << 20], "1 MB at most"), (vec![0xff], "not UTF-8")] {
        let done = piped(&project, &CHAT, &stdin);
        assert!(done.code == Some(2) && done.stderr.contains(why), "{done:?}");
    }
    assert!(!project.exists(".sprag"));

    project.write(
        "other.yaml",
        &agent("a: string, b: string").replace("Hi", "'{{ inputs.a }}-{{ inputs.b }}', thread: false"),
    );
    let done = piped(&project, &["chat", "other.yaml", "-i", "a=given"], b"said\n");
    assert!(done.stderr.contains("will be forgotten"), "{done:?}");
    assert_eq!(last(&model, "user"), ["given-said"]);
}
