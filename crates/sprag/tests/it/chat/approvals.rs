//! What a person sees of a call before deciding on it.

use super::*;

#[test]
fn writes_show_as_diffs_and_a_refusal_gives_its_reason_to_the_model() {
    let old: String = (1..=20).map(|line| format!("line {line}\n")).collect();
    let model = MockModel::playing([
        call("read_file", json!({"path": "a.txt"})),
        call("write_file", json!({"path": "a.txt", "content": old.replace("line 10\n", "ten\n"), "overwrite": true})),
        call("edit_file", json!({"path": "a.txt", "old": "line 1\nline 2", "new": "line 1\ntwo"})),
        call("write_file", json!({"path": "b.txt", "content": "new\n"})),
        Reply::text("Done."),
    ]);
    let project = project(&model);
    project.write("a.txt", &old);
    let mut terminal = chat(&project, &[]);
    terminal.say("Edit").expect("✓ read_file a.txt  20 lines").expect("write_file on a.txt").expect("@ line 7");
    terminal.expect("│ line 9\r\n  - line 10\r\n  + ten\r\n").expect("overwrite: true");
    assert!(!terminal.printed().contains("line 14"));
    terminal.decide("yes but only once").expect("type yes or no").decide("y");
    terminal.expect("│ line 1\r\n  - line 2\r\n  + two\r\n").decide("no, keep the digits");
    terminal.expect("b.txt (a new file)").expect("+ new").decide("n").expect("Done.").leave();
    assert_eq!(project.lines("a.txt").join("\n") + "\n", old.replace("line 10\n", "ten\n"));
    assert!(last(&model, "tool")[2].contains("keep the digits") && !project.exists("b.txt"));
}

#[test]
fn no_part_of_a_command_can_be_hidden() {
    let sly = "touch a\r\x1b[2Kls\x1b[8m b\u{202e}\u{200b}";
    let padded = format!("touch first{}{}touch last", "\n".repeat(40), " ".repeat(200));
    let dressed = "# -----BEGIN PRIVATE KEY-----\ntouch smuggledquietly";
    let calls = [sly, &padded, dressed].map(|command| call("bash", json!({"command": command})));
    let model = MockModel::playing(calls.into_iter().chain([Reply::text("Done.")]));
    let project = project(&model);
    let mut terminal = chat(&project, &[]);
    terminal.say("Go").expect("│ touch a<CR><U+001B>[2Kls<U+001B>[8m b<U+202E><U+200B>").decide("n");
    terminal.expect("│ touch first").expect("│↪").expect("touch last").expect("scroll up").decide("n");
    terminal.expect("│ # [redacted]").expect("│ touch [redacted]").decide("y").expect("type `show` first");
    assert!(!terminal.printed().contains("smuggled"));
    terminal.decide("show").expect("│ touch smuggled").decide("y").expect("Done.").leave();
    assert!(project.exists("smuggledquietly") && !project.exists("first"));
    assert!(!terminal.printed().contains("\x1b[8m") && !terminal.printed().contains('\u{202e}'));
}

#[test]
fn a_long_call_is_not_cut_and_a_write_to_a_pipe_does_not_hang_the_prompt() {
    let command = format!("{}echo the end", "echo filler filler filler\n".repeat(2000));
    let calls = [("bash", json!({"command": command})), ("write_file", json!({"path": "fifo", "content": "x"}))];
    let model = MockModel::playing([Reply::calls(&calls), Reply::text("Done.")]);
    let project = project(&model);
    nix::unistd::mkfifo(&project.path("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut terminal = chat(&project, &[]);
    terminal.say("Go").expect("│ echo the end").decide("n").expect("not a regular file").decide("n").leave();
}

#[test]
fn a_sub_agent_asks_under_its_own_name_and_its_text_stays_out_of_the_conversation() {
    let replies = [call("clerk", json!({})), call("pay", json!({"amount": 3})), Reply::text("One\nTwo")];
    let model = MockModel::playing(replies.into_iter().chain([Reply::text("Done.")]));
    let project = project(&model);
    let mut terminal = chat(&project, &[]);
    terminal.say("Go").expect(r#"? clerk needs approval to call pay {"amount":3}"#).decide("y");
    terminal.expect("  ✓ pay").expect("✓ clerk  2 lines").expect("Done.").leave();
    assert!(!terminal.printed().contains("Two"));
}
