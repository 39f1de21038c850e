//! `chat` and `code`: a conversation in which each message is one run, and all are in one thread.

mod code;
mod fit;
mod input;
mod parked;
mod turn;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use console::Style;
use sprag_core::plan::{Files, Workflow};
use sprag_core::resources::Swaps;
use sprag_core::value::digest;
use sprag_core::{Error, Map, Value};
use sprag_runtime::store::StoreAddress;
use sprag_runtime::{Disk, Engine, NewRun};

use super::args::Talk;
use super::signals::Signals;
use super::{Exit, Session, check, inputs, invalid, launch, print, terminal, text};
pub use code::code;
use input::{Input, Piped, Typed};

/// The model that a `--model` without a name stands in for.
const MAIN: &str = "main";

const HELP: &str = "Enter sends. Alt-Enter starts a new line, and a paste of several lines is one message.
Up, Down and Ctrl-R find earlier messages. Ctrl-C stops a turn, or clears the line.
/new   starts a new thread
/run   names the last turn's run, for `show`
/exit  leaves, as does Ctrl-D";

struct Opening<'a> {
    file: &'a str,
    files: &'a (dyn Files + Sync),
    talk: Talk,
    first: Option<String>,
    piped: Piped,
    /// The words of a command that goes on with the chat, less its thread.
    again: Vec<String>,
}

struct Chat {
    session: Session,
    /// Every turn's run, less its message.
    template: NewRun,
    message_input: Arc<str>,
    thread: String,
    /// There is none until the store exists.
    engine: Option<Engine>,
    last_run: Option<String>,
    input: Input,
    signals: Signals,
    /// Whether the replies show on a terminal as they come.
    streams: bool,
    has_warned: bool,
}

/// `None` means that the chat goes on.
type Leaving = Option<Exit>;

pub async fn chat(session: &Session, file: &str, talk: Talk) -> Result<Exit, Error> {
    let again = ["chat".into(), file.into()].into_iter().chain(talk.flags_again()).collect();
    let files = Disk(&session.folder);
    converse(session, Opening { file, files: &files, talk, first: None, piped: Piped::Lines, again }).await
}

async fn converse(session: &Session, opening: Opening<'_>) -> Result<Exit, Error> {
    let Some(mut chat) = Chat::open(session, &opening)? else { return Ok(Exit::Refused) };
    let mut first = opening.first;
    let is_one_task = opening.piped == Piped::Whole && !chat.input.is_person;
    if is_one_task {
        let stdin = if io::stdin().is_terminal() { Typed::End } else { chat.input.message(&mut chat.signals).await? };
        let piped = match stdin {
            Typed::Text(text) => Some(text),
            Typed::Stop => return Ok(Exit::Stopped),
            Typed::Interrupt | Typed::End => None,
        };
        let parts: Vec<String> = first.into_iter().chain(piped).filter(|part| !part.trim().is_empty()).collect();
        if parts.is_empty() {
            return Err(invalid("there is no task").hint("give it as an argument or on stdin, or use a terminal"));
        }
        first = Some(parts.join("\n\n"));
    }
    chat.greet(opening.talk.thread.is_some()).await?;
    let exit = chat.talk(first, is_one_task).await;
    if chat.last_run.is_some() && (!session.json || opening.talk.thread.is_none()) {
        let words: Vec<&str> = opening.again.iter().map(String::as_str).chain(["--thread", &chat.thread]).collect();
        print::aside(&format!("\nTo go on with this conversation:\n    {}", session.command(&words)));
    }
    exit
}

impl Talk {
    fn flags_again(&self) -> Vec<String> {
        let file: Vec<String> = self.inputs.input.iter().map(|path| path.display().to_string()).collect();
        let flags =
            [("-i", &self.inputs.pairs), ("--input", &file), ("--model", &self.model), ("--limit", &self.limits.limit)];
        flags.iter().flat_map(|(flag, all)| all.iter().flat_map(|value| [flag.to_string(), value.clone()])).collect()
    }
}

impl Chat {
    /// Refuses all that it can before anything is typed. `None` means that the refusal was told.
    fn open(session: &Session, Opening { file, files, talk, piped, .. }: &Opening<'_>) -> Result<Option<Self>, Error> {
        if talk.inputs.input.as_deref().is_some_and(|path| path == "-") {
            return Err(invalid("stdin is for the messages, so `--input` needs a file"));
        }
        let limits = inputs::limits(&talk.limits)?;
        let named = |flag: &String| if flag.contains('=') { flag.clone() } else { format!("{MAIN}={flag}") };
        let models: Vec<String> = talk.model.iter().map(named).collect();
        let Some(workflow) = check::workflow(session, file, *files, (Swaps::new(), &models))? else { return Ok(None) };
        let mut given = inputs::read(&talk.inputs, workflow.inputs())?;
        let message_input = fit::message_input(&workflow, &given)?;
        // Its type may rule out any text that could stand in for a message, so that only counts at the first one.
        given.insert(message_input.clone(), "Hello");
        let field = workflow.inputs().fields().into_iter().flatten().find(|field| field.name == message_input);
        let takes_any = field.is_some_and(|field| field.ty.conform(&"Hello".into()).is_ok());

        let thread = talk.thread.clone().unwrap_or_else(new_thread);
        let mut template = NewRun::new(workflow.clone(), given.clone().into(), session.folder.clone());
        (template.limits, template.thread, template.traceparent) =
            (limits, Some(thread.clone()), session.traceparent());
        if takes_any {
            workflow
                .conform_inputs(&template.inputs)
                .map_err(|error| launch::with_missing(error, &workflow, &given))?;
            template.check(Some(&session.registry))?;
        }
        let is_watched = terminal::is_watched() && !session.json;
        Ok(Some(Self {
            session: session.clone(),
            template,
            message_input,
            thread,
            engine: session.existing()?,
            last_run: None,
            input: Input::new(
                is_watched && io::stdin().is_terminal(),
                *piped,
                if let StoreAddress::Folder(folder) = session.store()? { Some(folder.join("history")) } else { None },
            )?,
            signals: Signals::listen()?,
            streams: is_watched && io::stdout().is_terminal(),
            has_warned: false,
        }))
    }

    async fn greet(&mut self, is_named: bool) -> Result<(), Error> {
        if let Some(engine) = &self.engine {
            self.last_run = engine.last_in_thread(&self.thread).await?;
        }
        let workflow = self.template.workflow.clone();
        if self.input.is_person {
            let age = if self.last_run.is_some() { "thread" } else { "new thread" };
            let facts = format!("{}{age} {}, /help for keys", model_of(&workflow), self.thread);
            let name = print::paint(Style::new().bold(), &text::one_line(&workflow.name));
            print::aside(&format!("{name}  {}", dim(&text::one_line(&facts))));
        }
        match self.last_run.clone().filter(|_| is_named) {
            Some(run) => self.recap(&run).await,
            None => Ok(()),
        }
    }

    async fn talk(&mut self, mut first: Option<String>, is_one_task: bool) -> Result<Exit, Error> {
        if let Some(exit) = self.free_thread().await? {
            return Ok(exit);
        }
        if let Some(first) = first.as_ref().filter(|_| self.input.is_person) {
            print::aside(&format!("\n> {}", text::prose(first)));
        }
        loop {
            let typed = match first.take() {
                Some(first) => Typed::Text(first),
                None if is_one_task => Typed::End,
                None => {
                    print::raw(if self.input.is_person { "\n" } else { "" });
                    self.input.message(&mut self.signals).await?
                }
            };
            let message = match typed {
                Typed::Text(text) if text.trim().is_empty() => continue,
                Typed::Text(text) => text,
                Typed::Interrupt => {
                    print::aside(&dim("Ctrl-D leaves."));
                    continue;
                }
                Typed::End => return Ok(Exit::Done),
                Typed::Stop => return Ok(Exit::Stopped),
            };
            match self.take(&message).await {
                Ok(None) => {}
                Ok(Some(exit)) => return Ok(exit),
                Err(error) if self.input.is_person => print::error(&self.session.localize(error)),
                Err(error) => return Err(error),
            }
        }
    }

    /// Carries out a person's command, or sends a message.
    async fn take(&mut self, message: &str) -> Result<Leaving, Error> {
        let word = message.trim().strip_prefix('/').filter(|word| word.chars().all(|c| c.is_ascii_alphabetic()));
        match word.filter(|_| self.input.is_person && !message.starts_with(' ')) {
            None => return self.send(message).await,
            Some("exit" | "quit") => return Ok(Some(Exit::Done)),
            Some("help") => print::aside(HELP),
            Some("new") => {
                let old = std::mem::replace(&mut self.thread, new_thread());
                self.last_run = None;
                print::aside(&dim(&format!("This is the new thread {}. The last one was {old}.", self.thread)));
            }
            Some("run") => {
                let run = self.last_run.as_ref().ok_or_else(|| invalid("this thread has had no turn"))?;
                print::aside(&self.session.command(&["show", run]));
            }
            Some(other) => {
                let hint = "/help lists the commands; put a space first to send it as a message";
                return Err(invalid(format!("there is no command `/{other}`")).hint(hint));
            }
        }
        Ok(None)
    }

    async fn send(&mut self, message: &str) -> Result<Leaving, Error> {
        input::check_size(message)?;
        let mut new = self.template.clone();
        let mut inputs = new.inputs.as_object().map_or_else(Map::new, Map::clone);
        inputs.insert(self.message_input.clone(), message);
        (new.inputs, new.thread) = (inputs.into(), Some(self.thread.clone()));
        new.check(Some(&self.session.registry))?;
        let engine = self.engine.clone().map_or_else(|| self.session.create(), Ok)?;
        self.engine = Some(engine.clone());
        self.input.remember(message);
        match self.free_thread().await? {
            Some(exit) => Ok(Some(exit)),
            None => self.start(&engine, new).await,
        }
    }
}

fn new_thread() -> String {
    format!("chat-{:.8}", digest([format!("{:?} {}", std::time::SystemTime::now(), std::process::id())]))
}

/// The model of the workflow's agents, if they have the same, with a comma after it.
fn model_of(workflow: &Workflow) -> String {
    let name_of = |used: &sprag_core::plan::OpUse| {
        let name = used.known.get("model")?.as_str()?;
        let name = used.resources.swaps.get(name).map_or(name, String::as_str);
        let entry = used.resources.get("models", name).and_then(|entry| entry.get("model")).and_then(Value::as_str);
        Some(entry.map_or_else(|| format!("{name}, "), |model| format!("{name} ({model}), ")))
    };
    let mut names: Vec<_> = fit::agents(workflow).map(name_of).collect();
    names.dedup();
    if let [Some(only)] = names.as_slice() { only.clone() } else { String::new() }
}

fn dim(words: &str) -> String {
    print::paint(Style::new().dim(), words)
}
