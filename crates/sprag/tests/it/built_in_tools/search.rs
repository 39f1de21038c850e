//! `glob` and `grep` as tools.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{Agent, assert_says};
use crate::project::Project;

#[test]
fn a_search_names_all_that_it_left_out() {
    let (agent, outside) = (Agent::new(), Project::new());
    outside.write("note", "needle, private");
    for name in ["t/a.txt", "t/sub/.b", "t/out/c.txt", "t/.git/d"] {
        agent.project.write(name, "hay\nneedle\n");
    }
    agent.project.write(".gitignore", "out\n");
    agent.project.write_bytes("t/blob", b"needle\0");
    agent.project.write_bytes("t/latin", b"needle \xe9");
    symlink(outside.root(), agent.project.path("t/folder")).unwrap();
    symlink(outside.path("note"), agent.project.path("t/file")).unwrap();
    symlink("gone", agent.project.path("t/broken")).unwrap();
    let [found, all, named, listed, none] = agent.calls([
        ("grep", json!({"pattern": "needle", "path": "t"})),
        ("glob", json!({"pattern": "**/*.txt", "include_ignored": true})),
        ("glob", json!({"pattern": "t/out/*"})),
        ("glob", json!({"pattern": "[as]*", "path": "t"})),
        ("grep", json!({"pattern": "absent", "path": "t/sub"})),
    ]);
    let expected = [
        "t/a.txt:2:needle",
        r"t/latin:1:needle \xe9",
        "t/sub/.b:2:needle",
        "[binary files that match: t/blob]",
        "[skipped, unreadable: t/broken (a link that leads nowhere)]",
        "[skipped, links that lead out of reach: t/file, t/folder/]",
        "[skipped unless `include_ignored`: t/out/]",
        "[skipped: t/.git/]",
    ];
    assert_eq!(found, expected.join("\n"));
    assert!(all.starts_with("t/a.txt\nt/out/c.txt\n["), "{all}");
    assert_eq!([named, listed, none], ["t/out/c.txt", "t/a.txt\nt/sub/", "[no match]"]);
}

#[test]
fn a_cut_list_and_a_cut_line_say_so() {
    let agent = Agent::new();
    agent.project.write("full", &"x\n".repeat(500));
    agent.project.write("over", &"x\n".repeat(501));
    agent.project.write("wide", &format!("{0}x{0}", "é".repeat(5000)));
    (0..1001).for_each(|number| agent.project.write(&format!("many/{number}"), ""));
    let grep = |path: &str| ("grep", json!({"pattern": "x", "path": path}));
    let [full, over, wide, many] =
        agent.calls([grep("full"), grep("over"), grep("wide"), ("glob", json!({"pattern": "many/*"}))]);
    assert!(full.ends_with("full:500:x"));
    assert!(over.ends_with("over:500:x\n[these are the first 500, and there are more; narrow the search]"));
    assert_says(&wide, "éxé");
    assert_says(&wide, "[bytes 9901 to 10299 of a line of 20001]");
    assert_says(many.lines().nth(1000).unwrap(), "the first 1000, and there are more");
}
