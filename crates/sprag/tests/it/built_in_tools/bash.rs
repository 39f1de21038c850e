//! The `bash` tool, with real shells.

use serde_json::json;

use super::{Agent, Call, assert_says};
use crate::mock_model::KEY;
use crate::project::{Project, alive, pending};

pub fn bash(command: &str) -> Call {
    ("bash", json!({"command": command}))
}

#[test]
fn the_folder_and_exported_variables_carry_over_and_nothing_else() {
    let mut agent = Agent::new();
    agent.project.set_env("GONE", "1");
    agent.project.set_env("UNTOUCHED", "stays out of the journal");
    let [moved, found, failed, after, _, _, back] = agent.calls([
        bash(r#"mkdir "it's"; cd "it's"; export A=$'x\n\'$(y)\\\xff' E=; B=1; unset GONE; f() { :; }; set -u"#),
        bash(
            r#"printf '%s|' "${PWD##*/}" "${E-unset}" "${B-unset}" "${GONE-unset}" "$(type -t f)"; printf %s "$A" > a"#,
        ),
        bash("set -e; export A=2; echo out; echo err >&2; cd ..; (exit 3); echo not reached"),
        bash("echo $A $SPRAG_STEP; ls -d it*"),
        bash("trap 'echo bye' EXIT; SAVED=$PATH; export SAVED PATH=/nowhere; IFS=A"),
        bash("export WAS=$PATH PATH=$SAVED"),
        bash("echo $WAS | cat"),
    ]);
    assert_says(&moved, "it's]");
    assert_eq!(found, "it's||unset|unset||");
    assert_eq!(std::fs::read(agent.project.path("it's/a")).unwrap(), b"x\n'$(y)\\\xff");
    assert_says(&failed, "exited with code 3");
    assert_says(&failed, "out\nerr\n[now in the workspace]");
    assert_eq!([after, back], ["2 a/turn[3]/call[0]\nit's\n", "/nowhere\n"]);
    assert!(!agent.project.store_holds("stays out of the journal"));
}

#[test]
fn the_state_goes_on_with_a_thread_and_not_without_one() {
    for (options, expected) in [("thread: t,", "in sub 1\n"), ("", "in\n")] {
        let mut agent = Agent::new();
        agent.options = options;
        agent.calls([bash("mkdir sub; cd sub; export A=1")]);
        assert_eq!(agent.calls([bash("echo in $(pwd | grep -o sub$) $A")]), [expected]);
    }
}

#[test]
fn state_that_is_lost_is_reported() {
    let agent = Agent::new();
    agent.project.write("key", KEY);
    let [replaced, dropped, left, _, refused, home] = agent.calls([
        bash("export A=1; exec echo hello"),
        bash("export B=2 HUGE=$(printf %200000s) COPY=$(<key)"),
        bash("echo $A,$B,${#HUGE},$COPY,$MODEL_KEY; cat key"),
        bash("mkdir sub; cd sub; rmdir ../sub"),
        bash("touch $HOME/ran"),
        bash("ls key; echo $B"),
    ]);
    assert_says(&replaced, "hello\n[the shell ended without a report");
    assert_says(&dropped, "holding a secret: COPY, HUGE]");
    assert_eq!(left, ",2,0,,\n[redacted]");
    assert_says(&refused, "sub is gone");
    assert_eq!(home, "key\n2\n");
    assert!(!agent.project.exists("ran") && !agent.project.store_holds(KEY));
}

#[test]
fn no_command_or_output_reaches_the_next_call() {
    let agent = Agent::new();
    let long = format!("wc -c <<'END'\n{}\nEND", "x".repeat(300_000));
    let [flood, counted, quiet, unclosed, missing, traced, _, clean] = agent.calls([
        bash("head -c 3000000 /dev/zero | tr '\\0' z; echo end"),
        bash(&long),
        bash("cat"),
        bash("echo 'open"),
        bash("true\nno-such-program"),
        bash("set -x; true"),
        bash("exec >/dev/null 2>&1; export A=1"),
        bash("echo clean $A"),
    ]);
    assert!(flood.contains("Call read_result") && flood.contains("zend\n[only the first and last 512 KiB were kept"));
    assert_says(&unclosed, "exited with code 2");
    assert_says(&missing, "line 2: no-such-program: command not found");
    assert_eq!([counted.trim(), &quiet, &traced, &clean], ["300001", "[no output]", "++ true\n", "clean 1\n"]);
}

#[test]
fn a_background_child_holds_up_nothing_and_ends_with_the_run() {
    let agent = Agent::new();
    let [_, next] = agent.calls([
        bash("(while :; do echo noise; sleep 0.01; done) & echo $! > pid; export A=1"),
        bash("kill -0 $(<pid) && echo alive $A"),
    ]);
    assert_eq!(next, "alive 1\n");
    assert!(!alive(&agent.project.lines("pid")[0]));
}

#[test]
fn a_command_that_is_killed_or_times_out_is_uncertain_and_leaves_nothing_running() {
    let start = "sleep 600 & echo $! > pid; echo so far;";
    let slow = ("bash", json!({"command": format!("{start} wait"), "timeout": 1}));
    for (call, why) in [(slow, "`timeout` of 1s"), (bash(&format!("{start} kill -9 $$")), "SIGKILL")] {
        let agent = Agent::new();
        agent.play(&[call]);
        let report = agent.project.run(&agent.workflow(), &[]);
        assert_eq!(pending(&report), ["uncertain a/turn[0]/call[0]"]);
        assert_says(&report.to_string(), why);
        assert!(agent.project.store_holds("so far\\n") && !alive(&agent.project.lines("pid")[0]));
    }
}

#[test]
fn after_a_crash_the_orphan_is_ended_and_the_state_is_that_of_the_last_finished_call() {
    let mut agent = Agent::new();
    agent.options = "on_uncertain: tell_model,";
    agent.project.write("sub/hold", &Project::with_hold().lines("hold").concat());
    agent.play(&[bash("cd sub; export A=1"), bash("export A=2; sh hold x"), bash("echo $A; ls hold")]);
    agent.project.crash(&agent.workflow(), "sub/x.held", &[]);
    assert!(agent.project.is_held("sub/x"));
    assert_eq!(agent.project.resume()["status"], "completed");
    assert!(!agent.project.is_held("sub/x"));
    assert_eq!(agent.results(), ["1\nhold\n"]);
}

#[test]
fn a_rule_must_match_every_command_of_the_line() {
    let mut agent = Agent::new();
    agent.options = "policy: {allow: ['bash(echo *)']},";
    agent.play(&[bash("echo one"), bash("echo two; touch made")]);
    assert_eq!(pending(&agent.project.run(&agent.workflow(), &[])), ["approval a/turn[1]/call[0]"]);
    assert!(!agent.project.exists("made"));
}
