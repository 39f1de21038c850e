//! Where the user's words come from: a line editor, a plain terminal, or a pipe.

use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Cmd, Config, DefaultEditor, KeyCode, KeyEvent, Modifiers};
use sprag_core::Error;

use crate::cli::signals::{Came, Signals};
use crate::cli::terminal::{self, LONGEST_LINE, Mode};
use crate::cli::{aside, invalid, print, text};

/// The longest message, in bytes.
const MAX_MESSAGE: usize = 1 << 20;
const HISTORY: usize = 1000;
const PASTE_OFF: &str = "\x1b[?2004l";

/// How stdin makes messages when it is no terminal.
#[derive(Clone, Copy, PartialEq)]
pub enum Piped {
    Lines,
    Whole,
}

pub enum Typed {
    Text(String),
    /// Ctrl-C at a terminal.
    Interrupt,
    End,
    /// A signal that ends the process.
    Stop,
}

pub struct Input {
    /// It is away while it reads.
    editor: Option<DefaultEditor>,
    history: Option<PathBuf>,
    pub is_person: bool,
    piped: Piped,
}

impl Input {
    pub fn new(is_person: bool, piped: Piped, history: Option<PathBuf>) -> Result<Self, Error> {
        let editor = (is_person && print::takes_escapes(&io::stdout())).then(editor).transpose().map_err(unreadable)?;
        let mut input = Self { editor, history, is_person, piped };
        input.with_history(|editor, path| if path.exists() { editor.load_history(path) } else { Ok(()) });
        Ok(input)
    }

    /// Adds a message to the history. The store's folder must exist.
    pub fn remember(&mut self, message: &str) {
        let added = self.editor.as_mut().map(|editor| editor.add_history_entry(text::prose(message)));
        self.with_history(|editor, path| added.transpose().and_then(|_| editor.append_history(path)));
    }

    fn with_history(&mut self, work: impl FnOnce(&mut DefaultEditor, &PathBuf) -> rustyline::Result<()>) {
        let Some((editor, path)) = self.editor.as_mut().zip(self.history.as_ref()) else { return };
        if let Err(why) = work(editor, path) {
            print::note(&format!("messages are not kept in {}: {why}", path.display()));
            self.history = None;
        }
    }

    /// The next message. What was typed during the last turn is its draft.
    pub async fn message(&mut self, signals: &mut Signals) -> Result<Typed, Error> {
        let ahead = if self.editor.is_some() { terminal::typed_ahead() } else { Vec::new() };
        let draft = text::prose(&ahead.utf8_chunks().map(|chunk| chunk.valid()).collect::<String>());
        self.read("> ", draft.trim().to_owned(), signals).await
    }

    /// The answer to a question that has just been shown. What was typed before it is none.
    pub async fn answer(&mut self, prompt: &str, signals: &mut Signals) -> Result<Typed, Error> {
        terminal::typed_ahead();
        self.read(prompt, String::new(), signals).await
    }

    async fn read(&mut self, prompt: &str, draft: String, signals: &mut Signals) -> Result<Typed, Error> {
        let (mut editor, shown, is_person) = (self.editor.take(), prompt.to_owned(), self.is_person);
        let (has_editor, is_whole) = (editor.is_some(), self.piped == Piped::Whole && !io::stdin().is_terminal());
        let _mode = has_editor.then(Mode::keep);
        if is_person && !has_editor {
            print::raw(prompt);
        }
        let mut reading = std::pin::pin!(aside(move || async move {
            let typed = match &mut editor {
                Some(editor) => edit(editor, &shown, &draft),
                None => plain(is_whole),
            };
            Ok((editor, typed))
        }));
        loop {
            tokio::select! {
                read = &mut reading => {
                    let typed;
                    (self.editor, typed) = read?;
                    return typed;
                }
                came = signals.next() => match came {
                    Came::Interrupt if has_editor => {}
                    // The terminal has dropped the line.
                    Came::Interrupt if is_person => print::raw(&format!("\n{prompt}")),
                    _ => {
                        print::raw(if has_editor { PASTE_OFF } else { "" });
                        return Ok(Typed::Stop);
                    }
                },
            }
        }
    }
}

fn editor() -> rustyline::Result<DefaultEditor> {
    let mut editor = DefaultEditor::with_config(Config::builder().max_history_size(HISTORY)?.build())?;
    editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
    Ok(editor)
}

fn edit(editor: &mut DefaultEditor, prompt: &str, draft: &str) -> Result<Typed, Error> {
    match editor.readline_with_initial(prompt, (draft, "")) {
        Ok(text) => Ok(Typed::Text(text)),
        Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
        Err(ReadlineError::Io(why)) if why.kind() == io::ErrorKind::InvalidData => {
            print::note("that is not UTF-8 text, so it was not sent");
            Ok(Typed::Text(String::new()))
        }
        Err(ReadlineError::Eof) => Ok(Typed::End),
        Err(why) => Err(unreadable(why)),
    }
}

fn plain(is_whole: bool) -> Result<Typed, Error> {
    let (mut stdin, mut bytes) = (io::stdin().lock().take(MAX_MESSAGE as u64 + 2), Vec::new());
    let read = if is_whole { stdin.read_to_end(&mut bytes) } else { stdin.read_until(b'\n', &mut bytes) };
    match read.map_err(unreadable)? {
        0 => return Ok(Typed::End),
        size if size > MAX_MESSAGE + 1 => return Err(too_long()),
        size if size > LONGEST_LINE + 1 && io::stdin().is_terminal() => {
            print::note("that is longer than this terminal takes on one line, so it was not sent");
            return Ok(Typed::Text(String::new()));
        }
        _ => {}
    }
    let text = String::from_utf8(bytes).map_err(|_| unreadable("it is not UTF-8 text"))?;
    Ok(Typed::Text(text.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']).to_owned()))
}

pub fn check_size(message: &str) -> Result<(), Error> {
    if message.len() > MAX_MESSAGE { Err(too_long()) } else { Ok(()) }
}

fn too_long() -> Error {
    invalid(format!("a message may have {} MB at most", MAX_MESSAGE >> 20))
        .hint("put the text in a file, and name that")
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    invalid(format!("cannot read stdin: {why}"))
}
