//! Progress and questions on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::Pid;
use serde_json::json;

use crate::mock_model::{MockModel, Reply};
use crate::project::{Project, pending, until};

/// `sprag` with a terminal as its stdin, stdout and stderr.
pub struct Terminal {
    child: Child,
    keys: File,
    printed: Arc<Mutex<Vec<u8>>>,
    /// How much of it `expect` has passed.
    seen: usize,
}

impl Terminal {
    fn run(project: &Project, workflow: &str, args: &[&str]) -> Self {
        project.write("flow.yaml", workflow);
        Self::spawn(project, &[&["run", "flow.yaml", "--id", "r"], args].concat())
    }

    pub fn spawn(project: &Project, args: &[&str]) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let mut command = project.command(env!("CARGO_BIN_EXE_sprag"));
        command.args(args);
        let side = || pty.slave.try_clone().unwrap();
        let child = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let (keys, printed) = (File::from(pty.master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut screen, all) = (keys.try_clone().unwrap(), printed.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(size @ 1..) = screen.read(&mut buffer) {
                all.lock().unwrap().extend(&buffer[..size]);
            }
        });
        Self { child, keys, printed, seen: 0 }
    }

    pub fn printed(&self) -> String {
        self.printed.lock().unwrap().utf8_chunks().map(|chunk| chunk.valid()).collect()
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.seen += until(|| self.printed()[self.seen..].find(text)) + text.len();
        self
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        self
    }

    /// Whether typed keys show, and lines can be edited, as a shell leaves a terminal.
    pub fn is_cooked(&self) -> bool {
        tcgetattr(&self.keys).unwrap().local_flags.contains(LocalFlags::ECHO | LocalFlags::ICANON)
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        until(|| self.child.try_wait().unwrap()).code().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("the terminal showed: {:?}", self.printed());
        }
    }
}

const NAME: &str = "steps: [{id: name, ask: {prompt: Name?}}]\noutputs: {name: '{{ name }}'}";

#[test]
fn questions_and_approvals_are_asked_in_place_until_the_answer_fits() {
    let project = Project::new();
    let workflow = "
        policy: {ask: [shell]}
        steps:
          - {id: nap, sleep: 50ms}
          - {id: count, ask: {prompt: How many?, type: integer}}
          - {id: size, ask: {prompt: Size?, default: small, timeout: 1h}}
          - {id: pay, shell: touch paid}
        outputs: {order: '{{ count }} {{ size }}'}";
    let mut terminal = Terminal::run(&project, workflow, &[]);
    terminal.expect("How many?").expect("> ").press("several\n").expect("must be an integer");
    terminal.expect("> ").press("3\n").expect("Size?").expect("> ").press("\n");
    terminal.expect("touch paid").expect("> ").press("\n").expect("type an answer").expect("> ");
    assert!(!project.exists("paid"));
    assert_eq!(terminal.press("y\n").expect(r#""order": "3 small""#).exit_code(), 0);
    assert!(project.exists("paid"));
}

#[test]
fn what_was_typed_earlier_or_cut_by_the_terminal_is_no_answer() {
    let project = Project::new();
    let workflow = NAME.replace("[{", "[{id: hold, shell: 'until [ -e go ]; do sleep 0.01; done'}, {");
    let mut terminal = Terminal::run(&project, &workflow, &[]);
    terminal.press("early\n").expect("early");
    project.write("go", "");
    terminal.expect("> ").press(&"x".repeat(5000)).press("\n").expect("longer than a terminal takes");
    assert_eq!(terminal.expect("> ").press("Ada\n").exit_code(), 0);
    assert_eq!(project.status()["outputs"], json!({"name": "Ada"}));
}

#[test]
fn a_question_that_is_answered_elsewhere_or_withdrawn_goes_away() {
    let project = Project::new();
    let workflow = "
        steps:
          - {id: first, ask: {prompt: First?}}
          - {id: either, race: [{id: second, ask: {prompt: Second?}}, {id: mail, receive: {channel: c, count: 1}}]}
        outputs: {all: '{{ first }} {{ either.winner }}'}";
    let mut terminal = Terminal::run(&project, workflow, &[]);
    terminal.expect("First?").expect("> ");
    project.ok(&["answer", "r", "--value", "elsewhere"]);
    terminal.expect("It was settled by").expect("Second?").expect("> ");
    project.ok(&["send", "r", "c", "--value", "1"]);
    assert_eq!(terminal.expect("no longer asked").expect("elsewhere mail").exit_code(), 0);
}

#[test]
fn an_interrupt_or_the_end_of_input_at_a_prompt_leaves_the_run_resumable() {
    let project = Project::new();
    let mut terminal = Terminal::run(&project, NAME, &[]);
    terminal.expect("> ").signal(Signal::SIGINT);
    assert_eq!(terminal.expect("sprag answer r name").exit_code(), 6);
    assert_eq!(Terminal::run(&project, NAME, &[]).expect("> ").press("\x04").exit_code(), 3);
    assert_eq!(Terminal::run(&project, NAME, &[]).expect("> ").press("Ada\n").exit_code(), 0);
}

#[test]
fn nothing_is_asked_with_json_or_about_an_uncertain_write() {
    assert_eq!(Terminal::run(&Project::new(), NAME, &["--json"]).exit_code(), 3);
    let project = Project::new();
    let mut terminal = Terminal::run(&project, "steps: [{id: pay, shell: 'kill -9 $$'}]", &[]);
    assert_eq!(terminal.expect("sprag resolve r pay absent").exit_code(), 5);
    assert_eq!(pending(&project.status()), ["uncertain pay"]);
}

#[test]
fn a_models_text_shows_while_it_streams() {
    let was_seen = Arc::new(AtomicBool::new(false));
    let seen = was_seen.clone();
    let reply = Reply::stream().say("Once \x1b]0;title\x07upon a time").until(move || seen.load(Ordering::SeqCst));
    let mock = MockModel::playing([reply.say(".").end("stop")]);
    let project = mock.project("");
    let mut terminal = Terminal::run(&project, "steps: [{id: tale, llm: {model: main, prompt: Tell}}]", &[]);
    terminal.expect("upon a time");
    was_seen.store(true, Ordering::SeqCst);
    assert_eq!(terminal.expect("✓ tale  llm").exit_code(), 0);
    assert!(!terminal.printed().contains("\x1b]"));
}

#[test]
fn a_dumb_terminal_gets_lines_and_questions_and_no_escapes() {
    let mut project = Project::new();
    project.env.extend([("TERM".into(), "dumb".into()), ("NO_COLOR".into(), String::new())]);
    let mut terminal = Terminal::run(&project, NAME, &[]);
    assert_eq!(terminal.expect("> ").press("Ada\n").expect("✓ name").expect("}").exit_code(), 0);
    assert!(!terminal.printed().contains('\x1b'));
}

#[test]
fn a_batch_shows_a_bar_and_then_asks_for_its_rows() {
    let project = Project::new();
    project.write("rows.csv", "n\n1\n2\n3\n");
    let workflow = "
        inputs: {n: integer}
        steps:
          - {id: bad, when: inputs.n == 1, fail: one}
          - {id: hold, shell: 'until [ -e go ]; do sleep 0.01; done'}
          - {id: keep, ask: {prompt: 'Keep {{ inputs.n }}?', type: boolean}}
        outputs: {keep: '{{ keep }}'}";
    let mut terminal = Terminal::run(&project, workflow, &["--each", "rows.csv", "--out", "out.csv"]);
    terminal.expect(" 1/3").expect("rows/").expect("1 failed");
    project.write("go", "");
    terminal.expect("Keep 2?").expect("> ").press("y\n").expect("Keep 3?").expect("> ").press("n\n");
    assert_eq!(terminal.expect("3 rows: 2 completed, 1 failed").exit_code(), 1);
    assert_eq!(project.lines("out.csv")[2..], ["2,completed,2,true,,r.2", "3,completed,3,false,,r.3"]);
}
