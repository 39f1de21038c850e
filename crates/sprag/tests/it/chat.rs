//! `chat` and `code`, on a pseudo-terminal and through pipes, against a scripted model.

mod approvals;
mod code;
mod parked;
mod piped;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::mock_model::{MockModel, Reply};
use crate::project::{Done, Project};
use crate::terminal::Terminal;

const FLOW: &str = r#"
inputs: {say: string}
tools:
  pay:
    args: {amount: integer}
    shell: {script: 'echo "$N" >> ledger; echo "paid $N"', env: {N: "{{ args.amount }}"}}
  clock: {set: noon}
  hang: {shell: 'echo hung >> ledger; touch hanging; until [ -e go ]; do sleep 0.01; done'}
  clerk: {agent: {model: main, prompt: Pay, tools: [pay]}}
steps:
  - id: bot
    agent:
      model: main
      prompt: "{{ inputs.say }}"
      tools: ["*", bash, read_file, write_file, edit_file]
      policy: {allow: [hang]}
"#;

/// The line editor turns pasting on just before it shows its prompt.
const EDITOR: &str = "\x1b[?2004h";

fn project(model: &MockModel) -> Project {
    let project = model.project("");
    project.write("flow.yaml", FLOW);
    project
}

fn chat(project: &Project, args: &[&str]) -> Terminal {
    Terminal::spawn(project, &[&["chat", "flow.yaml", "--thread", "t"], args].concat())
}

fn piped(project: &Project, args: &[&str], stdin: &[u8]) -> Done {
    project.write_bytes("stdin", stdin);
    let mut command = project.command(env!("CARGO_BIN_EXE_sprag"));
    project.spawn_command(command.args(args).stdin(std::fs::File::open(project.path("stdin")).unwrap())).wait()
}

fn call(tool: &str, args: Value) -> Reply {
    Reply::calls(&[(tool, args)])
}

/// What has this role in the latest request.
fn last(model: &MockModel, role: &str) -> Vec<String> {
    model.requests().last().unwrap().said_by(role)
}

/// Newest first.
fn runs(project: &Project, field: &str) -> Vec<String> {
    let listed = project.sprag(&["list", "--json"]).json();
    listed["runs"].as_array().unwrap().iter().map(|run| run[field].as_str().unwrap().to_owned()).collect()
}

impl Terminal {
    #[track_caller]
    fn say(&mut self, keys: &str) -> &mut Self {
        self.expect(EDITOR).expect("> ").press(keys).press("\r")
    }

    #[track_caller]
    fn decide(&mut self, line: &str) -> &mut Self {
        self.expect("no and why) > ").press(line).press("\n")
    }

    #[track_caller]
    fn leave(&mut self) {
        assert_eq!(self.expect(EDITOR).press("\x04").exit_code(), 0);
    }
}

/// A reply that stops after `start` until the flag is set.
fn held(start: &str) -> (Reply, Arc<AtomicBool>) {
    let go = Arc::new(AtomicBool::new(false));
    let flag = go.clone();
    (Reply::stream().say(start).until(move || flag.load(Ordering::SeqCst)), go)
}

#[test]
fn text_streams_calls_show_and_a_later_chat_goes_on_with_the_thread() {
    let (reply, go) = held("It is \x1b]0;title\x07\x1b[2Jabout");
    let model =
        MockModel::playing([call("clock", json!({})), reply.say(" noon.").end("stop"), Reply::text("You're welcome.")]);
    let project = project(&model);
    let mut terminal = Terminal::spawn(&project, &["chat", "flow.yaml"]);
    terminal.expect("new thread").say("Time?").expect("✓ clock  noon").expect("about");
    go.store(true, Ordering::SeqCst);
    terminal.expect("about noon.").expect("20 tokens in").leave();
    let printed = terminal.expect("sprag chat flow.yaml --thread chat-").expect("\n").printed();
    assert!(!printed.contains("\x1b]") && !printed.contains("\x1b[2J") && terminal.is_cooked());

    let mut terminal =
        Terminal::spawn(&project, &["chat", "flow.yaml", "--thread", printed.split_whitespace().last().unwrap()]);
    terminal.expect("Last message: Time?").say("Thanks").expect("welcome").leave();
    assert_eq!(last(&model, "user"), ["Time?", "Thanks"]);
}

#[test]
fn lines_are_edited_pasted_and_recalled_also_in_a_later_chat() {
    let model = MockModel::answering(|_| Reply::text("Noted."));
    let project = project(&model);
    let mut terminal = chat(&project, &[]);
    terminal.expect(EDITOR).press("never sent\x03").expect("Ctrl-D leaves");
    terminal.say("helo\x1b[Dl").say("\x1b[200~one\r\ttwo\x1b[201~\x1b\rthree").say("/nope").expect("no command");
    assert_eq!(terminal.say(" /tmp").say("/exit").exit_code(), 0);
    chat(&project, &[]).say("\x1b[A\x1b[A").leave();
    assert_eq!(last(&model, "user"), ["hello", "one\n\ttwo\nthree", " /tmp", "one\n\ttwo\nthree"]);
    chat(&project, &[]).say("/new").say("fresh").say("/run").expect("sprag show ").leave();
    assert_eq!(last(&model, "user"), ["fresh"]);
}

#[test]
fn what_is_typed_during_a_turn_is_the_next_draft() {
    let (reply, go) = held("Thinking");
    let model = MockModel::playing([reply.end("stop"), Reply::text("Fine.")]);
    let project = project(&model);
    let mut terminal = chat(&project, &[]);
    terminal.say("First").expect("Thinking").press("and\nthen");
    go.store(true, Ordering::SeqCst);
    terminal.say(" this").expect("Fine.").leave();
    assert_eq!(last(&model, "user"), ["First", "and\nthen this"]);
}

#[test]
fn an_interrupt_stops_the_turn_wherever_it_is_and_the_thread_goes_on() {
    let calls = [call("pay", json!({"amount": 1})), call("hang", json!({}))];
    let model = MockModel::playing([held("Endless").0].into_iter().chain(calls).chain([Reply::text("Still here.")]));
    let project = project(&model);
    let mut terminal = chat(&project, &[]);
    terminal.say("Talk").expect("Endless").signal(Signal::SIGINT).expect("was stopped").expect("does not hold it");
    terminal.say("Pay").expect("no and why) > ").signal(Signal::SIGINT).expect("not run").expect("was stopped");
    terminal.say("Hang");
    project.await_file("hanging");
    terminal.signal(Signal::SIGINT).expect("may or may not have happened").leave();

    chat(&project, &[]).expect("may or may not have happened").say("Well?").expect("Still here.").leave();
    assert_eq!(last(&model, "user"), ["Pay", "Hang", "Well?"]);
    let told = last(&model, "tool");
    assert!(told[0].contains("Not run") && told[1].contains("Outcome unknown"), "{told:?}");
    assert_eq!(project.lines("ledger"), ["hung"]);
    assert_eq!(runs(&project, "status"), ["completed", "cancelled", "cancelled", "cancelled"]);
}

#[test]
fn a_failed_turn_is_told_and_a_reply_that_starts_again_voids_its_first_text() {
    let broken = Reply::stream().say("A false start\n");
    let model = MockModel::playing([Reply::error(400, "bad", "no such luck"), broken, Reply::text("The real one.")]);
    let project = project(&model);
    let mut terminal = chat(&project, &[]);
    terminal.say("One").expect("no such luck").say("Two").expect("false start").expect("is void");
    terminal.expect("The real one.").leave();
}

#[test]
fn a_long_reply_that_does_not_stream_is_shown_whole_and_so_is_the_workflows_own() {
    let text: String = (0..3000).map(|line| format!("line {line}\n")).collect();
    let whole = json!({"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]});
    let model = MockModel::playing([Reply::json(200, whole)]);
    let project = model.project("stream: false");
    project.write("flow.yaml", &format!("{FLOW}outputs: {{reply: 'It took {{{{ bot.turns }}}}'}}"));
    let mut terminal = chat(&project, &[]);
    terminal.say("Count").expect("It took 1").leave();
    assert!(terminal.printed().replace('\r', "").contains(&text));
}

#[test]
fn a_signal_at_the_prompt_restores_the_terminal_and_a_dumb_one_gets_no_escapes() {
    let model = MockModel::playing([Reply::text("Plain.")]);
    let mut project = project(&model);
    let mut terminal = chat(&project, &[]);
    assert!(!terminal.expect(EDITOR).is_cooked());
    assert_eq!(terminal.signal(Signal::SIGTERM).exit_code(), 6);
    assert!(terminal.is_cooked() && !project.exists(".sprag"));

    project.set_env("TERM", "dumb");
    let mut terminal = chat(&project, &[]);
    assert_eq!(terminal.expect("> ").press("Hi\n").expect("Plain.").expect("> ").press("\x04").exit_code(), 0);
    assert!(!terminal.printed().contains('\x1b'));
}

#[test]
fn run_and_show_name_an_agents_calls() {
    let (reply, go) = held("Paid in");
    let pay = call("pay", json!({"amount": 4}));
    let model = MockModel::playing([call("bash", json!({"command": "seq 9"})), pay, reply.say(" full.").end("stop")]);
    let project = project(&model);
    let mut terminal = Terminal::spawn(&project, &["run", "flow.yaml", "--id", "r", "-i", "say=Go"]);
    terminal.expect("│ seq 9").decide("y").expect("bot ✓ bash seq 9  9 lines").expect("│ 9");
    terminal.decide("y").expect(r#"bot ✓ pay {"amount":4}  paid 4"#).expect("Paid in");
    go.store(true, Ordering::SeqCst);
    assert_eq!(terminal.exit_code(), 0);

    let shown = project.ok(&["show", "r"]);
    let row =
        |name: &str| shown.lines().find(|line| line.trim().starts_with(name)).unwrap_or_else(|| panic!("{shown}"));
    assert!(
        row("turn[0]/call[0]").ends_with("seq 9 → 9 lines") && row("turn[0]/model").ends_with("(1 call)"),
        "{shown}"
    );
    assert!(row("turn[1]/call[0]").contains(" pay ") && row("turn[2]/model").ends_with("Paid in full."), "{shown}");
}
