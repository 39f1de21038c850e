//! `read_file`, `write_file` and `edit_file` as tools.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::bash::bash;
use super::{Agent, Call, assert_says};
use crate::mock_model::Reply;
use crate::project::{Project, pending};

fn read(path: &str) -> Call {
    ("read_file", json!({"path": path}))
}

fn write(path: &str, content: &str) -> Call {
    ("write_file", json!({"path": path, "content": content}))
}

fn edit(path: &str, old: &str, new: &str) -> Call {
    ("edit_file", json!({"path": path, "old": old, "new": new}))
}

#[test]
fn the_pages_of_a_long_file_add_up_to_it() {
    let agent = Agent::new();
    let text: String = (1..=15_000).map(|line| format!("{line:09}\n")).collect();
    agent.project.write("long", &text);
    agent.project.write("empty", "");
    agent.project.write("wide", &"é".repeat(1 << 20));
    let from = |line: u32| ("read_file", json!({"path": "long", "start_line": line}));
    let [first, second, past, empty, wide] =
        agent.calls([read("long"), from(9601), from(15_001), read("empty"), read("wide")]);
    let first = first.strip_suffix("[lines 1 to 9600 of 15000; go on with `start_line` 9601]").unwrap();
    assert_eq!(first.to_owned() + second.strip_suffix("[lines 9601 to 15000 of 15000]").unwrap(), text);
    assert_says(&past, "ends with line 15000");
    assert_eq!(empty, "[the file is empty]");
    assert_says(&wide, "ééé");
    assert!(agent.project.store_holds("[cut here: the text is longer than 1 MiB]"));
}

#[test]
fn a_binary_file_is_named_and_an_image_is_shown_when_asked_for() {
    let agent = Agent::new();
    agent.project.write_bytes("a.jpg", b"\x89PNG\r\n");
    agent.project.write_bytes("a.zip", b"PK\0\0");
    let attach = |path: &str| ("read_file", json!({"path": path, "attach": true}));
    let [image, archive, refused] = agent.calls([read("a.jpg"), read("a.zip"), attach("a.zip")]);
    assert_eq!(image, "`a.jpg` is binary (image/png, 6 bytes); `attach` shows it");
    assert_eq!(archive, "`a.zip` is binary (application/zip, 4 bytes)");
    assert_says(&refused, "cannot be attached");
    agent.calls([attach("a.jpg")]);
    assert_says(&agent.model.requests().last().unwrap().body.to_string(), "data:image/png;base64,iVBORw0K");
}

#[test]
fn an_edit_needs_the_file_as_it_was_read_and_keeps_all_other_bytes() {
    let agent = Agent::new();
    agent.project.write_bytes("a", b"caf\xe9\r\none two");
    symlink("a", agent.project.path("alias")).unwrap();
    let [unread, text, first, second, _, stale, _, third] = agent.calls([
        edit("a", "one", "0"),
        read("alias"),
        edit("a", "one", "1"),
        edit("./a", "two", "2"),
        bash("printf ' three' >> a"),
        edit("a", "three", "0"),
        read("a"),
        edit("alias", "three", "3"),
    ]);
    assert_says(&unread, "you have not read it");
    assert_says(&text, "caf\\xe9\r\none two\n[the file is not UTF-8");
    assert_says(&stale, "has changed since you read it");
    assert_eq!([first, second, third], ["Edited `a`.", "Edited `./a`.", "Edited `alias`."]);
    assert_eq!(fs::read(agent.project.path("a")).unwrap(), b"caf\xe9\r\n1 2 3");
    assert!(agent.project.path("alias").is_symlink());
}

#[test]
fn a_write_loses_nothing_that_the_model_has_not_seen_unless_it_says_so() {
    let agent = Agent::new();
    for name in ["kept", "forced", "read"] {
        agent.project.write(name, "old");
    }
    agent.project.write("env", "A=1\npassword=hunter2hunter2\n");
    let [unread, _, _, _, _, _, shown, masked] = agent.calls([
        write("kept", "new"),
        ("write_file", json!({"path": "forced", "content": "new", "overwrite": true})),
        read("read"),
        write("read", "new"),
        write("made/here", "old"),
        edit("made/here", "old", "new"),
        read("env"),
        write("env", "A=2\npassword=[redacted]\n"),
    ]);
    assert_says(&unread, "you have not read it");
    assert_says(&shown, "A=1\npassword=[redacted]\n");
    assert_says(&masked, "would replace a secret");
    let first_lines = ["kept", "forced", "read", "made/here", "env"].map(|name| agent.project.lines(name).remove(0));
    assert_eq!(first_lines, ["old", "new", "new", "new", "A=1"]);
}

#[test]
fn the_ledger_holds_within_a_turn_and_across_an_approval_and_a_thread() {
    let mut agent = Agent::new();
    agent.options = "thread: t, policy: {allow: ['edit_file(src/*)']},";
    agent.project.write("src/a", "one two three");
    agent.project.write("b", "one");
    let turn = [read("src/a"), read("b"), edit("src/a", "one", "1"), edit("src/a", "two", "2")];
    agent.script.lock().unwrap().push_back(Reply::calls(&turn));
    agent.play(&[edit("src/../b", "one", "1")]);
    assert_eq!(pending(&agent.project.run(&agent.workflow(), &[])), ["approval a/turn[1]/call[0]"]);
    assert_eq!(agent.project.drive(&["approve", "r", "--resume"])["status"], "completed");
    agent.calls([edit("src/a", "three", "3")]);
    assert_eq!([agent.project.lines("src/a"), agent.project.lines("b")], [["1 2 3"], ["1"]]);
}

#[test]
fn a_key_that_is_a_common_word_does_not_hide_a_file_from_the_ledger() {
    let mut agent = Agent::new();
    agent.project.set_env("MODEL_KEY", "local-model");
    agent.project.write("local-model/a", "one");
    symlink("local-model/a", agent.project.path("a")).unwrap();
    agent.calls([read("a"), edit("a", "one", "1")]);
    assert_eq!(agent.project.lines("local-model/a"), ["1"]);
}

#[test]
fn no_path_leads_out_of_the_workspace() {
    let (agent, outside) = (Agent::new(), Project::new());
    outside.write("note", "private words");
    agent.project.write("note", "open words");
    symlink(outside.root(), agent.project.path("link")).unwrap();
    symlink(outside.path("new"), agent.project.path("dangling")).unwrap();
    symlink("circle", agent.project.path("circle")).unwrap();
    let beside = format!("../{}/note", outside.root().file_name().unwrap().display());
    let refused = agent.calls([
        read(&beside),
        read(outside.path("note").to_str().unwrap()),
        read("link/note"),
        read("missing/../link/note"),
        read("link/../note"),
        write("link/deep/new", "x"),
        write("dangling", "x"),
        edit("link/note", "private", "x"),
        ("grep", json!({"pattern": "words", "path": "link"})),
        ("glob", json!({"pattern": "*", "path": ".."})),
    ]);
    refused.iter().for_each(|result| assert_says(result, "leads outside the workspace"));
    assert_eq!(fs::read_dir(outside.root()).unwrap().count(), 1);
    let [inside, circle] = agent.calls([read(agent.project.path("note").to_str().unwrap()), read("circle")]);
    assert_eq!(inside, "open words");
    assert_says(&circle, "cannot follow");
}

#[test]
fn no_store_is_in_reach_wherever_it_lies() {
    for (store, database) in [("var/runs", "var/runs/journal.db"), (".", "journal.db")] {
        let mut agent = Agent::new();
        agent.flags = vec!["--store", store];
        agent.project.write("sub/.sprag/journal.db", "x");
        agent.project.write("var/runs.txt", "open words");
        symlink(database, agent.project.path("journal.link")).unwrap();
        let [refused @ .., open, listed, named] = agent.calls([
            read(database),
            read("journal.link"),
            read("sub/.sprag/journal.db"),
            write("new/.SPRAG/x", "x"),
            ("grep", json!({"pattern": "x", "path": "sub/.sprag"})),
            read("var/runs.txt"),
            ("glob", json!({"pattern": "**/journal.*", "include_ignored": true})),
            ("glob", json!({"pattern": "sub/.sprag/*"})),
        ]);
        refused.iter().for_each(|result| assert_says(result, "in sprag's store"));
        assert_eq!(open, "open words");
        assert!(listed.starts_with("[no match]"), "{listed}");
        assert_eq!(named, "[no match]\n[skipped: sub/.sprag/]");
    }
}

#[test]
fn no_tool_writes_a_mark_unless_the_model_means_that_very_text() {
    let agent = Agent::new();
    agent.project.write("env", "A=1\npassword=hunter2hunter2\n");
    let [_, refused @ .., meant, kept] = agent.calls([
        read("env"),
        write("copy", "password=[redacted]"),
        ("write_file", json!({"path": "env", "content": "password=[redacted]", "overwrite": true})),
        edit("env", "A=1", "B=[redacted]"),
        ("write_file", json!({"path": "doc", "content": "a [redacted]", "literal_marks": true})),
        write("doc", "b [redacted]"),
    ]);
    refused.iter().for_each(|result| assert_says(result, "would replace a secret"));
    assert!(meant.starts_with("Wrote") && kept.starts_with("Wrote") && !agent.project.exists("copy"));
    assert_eq!(agent.project.lines("env"), ["A=1", "password=hunter2hunter2"]);
}
