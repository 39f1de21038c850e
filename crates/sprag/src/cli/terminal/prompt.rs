//! Asks one question or approval in place. The terminal keeps its own line editing, so there is no mode to restore.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use console::Style;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{FlushArg, tcflush};
use sprag_core::journal::{Decision, Wait};
use sprag_core::redact::redact;
use sprag_core::{Address, Code, Error, Type, Value};
use sprag_runtime::{Caller, Engine, Verdict};

use super::screen;
use crate::cli::call::{self, Whole};
use crate::cli::{invalid, print, report, text};

/// A terminal drops what is typed past its line buffer without a word, so a line that fills it may have been cut.
pub const LONGEST_LINE: usize = if cfg!(target_os = "linux") { 4094 } else { 1022 };

pub struct Prompt {
    run: String,
    pub step: Address,
    wait: Wait,
    typed: Vec<u8>,
    title: String,
    workspace: PathBuf,
    /// Whether the call was shown with what looks like a credential.
    is_revealed: bool,
}

#[derive(PartialEq)]
pub enum Reply {
    NoneYet,
    /// It was answered, here or elsewhere.
    Settled,
    /// Stdin has ended, so nothing more can be asked.
    NoInput,
}

impl Prompt {
    /// Shows the question under the name `title`. `None` if stdin cannot be used.
    pub fn open(run: &str, step: &Address, wait: &Wait, title: &str, workspace: &Path) -> Option<Self> {
        let (run, step, wait, workspace) = (run.to_owned(), step.clone(), wait.clone(), workspace.to_owned());
        let title = text::one_line(title);
        let prompt = Self { run, step, wait, typed: Vec::new(), title, workspace, is_revealed: false };
        prompt.show();
        // What was typed before a question was shown is no answer to it.
        tcflush(io::stdin(), FlushArg::TCIFLUSH).ok()?;
        prompt.invite();
        Some(prompt)
    }

    /// The arguments of the call that is to be approved.
    fn args(&self) -> Option<&Value> {
        if let Wait::Approval { args, .. } | Wait::Replay { args, .. } = &self.wait { Some(args) } else { None }
    }

    /// A call is shown whole, however long it is.
    fn show(&self) {
        let (height, width) = screen::size();
        let asked = report::wait_with(&self.wait, |tool, args| {
            let read = if self.is_revealed { Whole::revealed } else { Whole::of };
            let Whole { heading, rows } = read(tool, args, &|path| Some(Ok(self.workspace.join(path))));
            let rows = rows.iter().flat_map(|row| call::painted(row, width.saturating_sub(2)));
            [heading].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
        });
        let (mark, title) =
            (print::paint(Style::new().yellow().bold(), "?"), print::paint(Style::new().bold(), &self.title));
        let shown = format!("{mark} {title} {}", text::indent(&asked, "  "));
        print::aside(&shown);
        let warn = |words: &str| print::aside(&format!("  {}", print::paint(Style::new().yellow(), words)));
        let lines: usize = shown.lines().map(|line| console::measure_text_width(line).div_ceil(width + 1).max(1)).sum();
        if lines + 3 > height {
            warn(&format!("That is {lines} lines: scroll up to read them all."));
        }
        if self.args().is_some_and(|args| !self.is_revealed && redact(args) != *args) {
            warn("[redacted] stands for what looks like a credential. Type `show` to see it.");
        }
    }

    fn invite(&self) {
        let expected = match self.wait.answer_type() {
            Some(ty) => report::expected(&ty),
            None if self.args().is_some() => "yes, no, or no and why".into(),
            None => report::expected(&Type::Boolean),
        };
        let default = match &self.wait {
            Wait::Question { default: Some(value), .. } => format!("; Enter for {}", text::value(value, 60)),
            _ => String::new(),
        };
        print::raw(&format!("  {} > ", print::paint(Style::new().dim(), &format!("({expected}{default})"))));
    }

    /// Takes the prompt back, with the reason if there is one to give.
    pub fn close(self, why: Option<&str>) {
        // Half an answer must not reach the shell. A terminal that cannot be flushed has gone.
        tcflush(io::stdin(), FlushArg::TCIFLUSH).unwrap_or(());
        print::aside(&why.map_or(String::new(), |why| format!("\n  {}", text::one_line(why))));
    }

    /// Records the answer if a whole line has been typed, and asks again if that does not fit. It does not wait.
    pub async fn poll(&mut self, engine: &Engine) -> Reply {
        let line = match self.read() {
            Ok(Some(line)) => line,
            Ok(None) => return Reply::NoneYet,
            Err(NoInput) => return Reply::NoInput,
        };
        if self.args().is_some() && line.trim_ascii().eq_ignore_ascii_case(b"show") {
            self.is_revealed = true;
            self.show();
            self.invite();
            return Reply::NoneYet;
        }
        let decided = match self.verdict(line) {
            Ok(verdict) => engine.decide(&self.run, Some(self.step.clone()), verdict, &Caller::user()).await,
            Err(error) => Err(error),
        };
        let Err(error) = decided else { return Reply::Settled };
        print::aside(&format!("  {}", print::paint(Style::new().red(), &text::one_line(&error.message))));
        if matches!(error.code, Code::NotPending | Code::RunEnded) {
            return Reply::Settled;
        }
        self.invite();
        Reply::NoneYet
    }

    fn read(&mut self) -> Result<Option<Vec<u8>>, NoInput> {
        let (stdin, mut buffer) = (io::stdin(), [0; 8192]);
        let read = match poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) {
            Ok(0) => return Ok(None),
            ready => ready.and_then(|_| nix::unistd::read(&stdin, &mut buffer)),
        };
        match read {
            Err(Errno::EINTR | Errno::EAGAIN) => {}
            Ok(0) | Err(_) => return Err(NoInput),
            Ok(size) => self.typed.extend(&buffer[..size]),
        }
        let end = self.typed.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        Ok(end.map(|end| std::mem::take(&mut self.typed)[..end].to_vec()))
    }

    fn verdict(&self, line: Vec<u8>) -> Result<Verdict, Error> {
        if line.len() > LONGEST_LINE {
            return Err(invalid("that is longer than a terminal takes on one line: use the `answer` command for it"));
        }
        let line = String::from_utf8(line).map_err(|_| invalid("that is not UTF-8 text"))?;
        match &self.wait {
            Wait::Question { default: Some(value), .. } if line.is_empty() => {
                Ok(Verdict::Decision(Decision::Answered { value: value.clone() }))
            }
            _ if line.is_empty() => Err(invalid("type an answer, or press Ctrl-D to answer later")),
            Wait::Question { .. } if line.contains('\x1b') => {
                Err(invalid("that holds an arrow key or another control sequence: type it again"))
            }
            Wait::Question { .. } => Ok(Verdict::Text(line)),
            _ => self.approval(line.trim()).map(Verdict::Decision),
        }
    }

    /// A yes with more words is refused, since nobody would read its conditions.
    fn approval(&self, line: &str) -> Result<Decision, Error> {
        let (word, why) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
        let is_veiled = self.args().is_some_and(|args| !self.is_revealed && call::hides_structure(args, &redact(args)));
        match (word.to_lowercase().as_str(), why.trim()) {
            ("y" | "yes", "") if is_veiled => Err(invalid("more than a word is hidden here: type `show` first")),
            ("y" | "yes", "") => Ok(Decision::Approved),
            ("n" | "no", why) => Ok(Decision::Denied { reason: (!why.is_empty()).then(|| why.to_owned()) }),
            _ => Err(invalid("type yes or no")),
        }
    }
}

struct NoInput;
