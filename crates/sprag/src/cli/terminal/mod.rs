//! What a person at a terminal sees while a run is driven. It works on a thread of its own, so it stalls no run.

mod batch;
mod calls;
mod keyboard;
mod prompt;
mod screen;
mod steps;
mod talk;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use console::Style;
use sprag_core::Error;
use sprag_core::journal::{Body, Event, Report};
use sprag_runtime::{Driving, Engine, Seen, now};
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use super::print::paint;
use super::{Session, downloads, report};
pub use keyboard::{Mode, typed_ahead};
pub use prompt::LONGEST_LINE;
use prompt::{Prompt, Reply};
use screen::Screen;
use steps::Steps;
pub use talk::Talk;

/// How often the screen is drawn and the keyboard looked at.
const TICK: Duration = Duration::from_millis(60);
/// How many emits are shown in one tick. A person could not read more.
const EMITS: u32 = 10;

/// Whether a person may be watching stderr.
pub fn is_watched() -> bool {
    io::stderr().is_terminal() && screen::is_in_front()
}

/// The columns that a line can fill.
pub fn width() -> usize {
    screen::size().1
}

/// A bar of `size` columns.
pub fn bar(done: u64, total: u64, size: usize) -> String {
    let full = (size as u64 * done.min(total) / total.max(1)) as usize;
    paint(Style::new().cyan(), &"█".repeat(full)) + &paint(Style::new().dim(), &"░".repeat(size - full))
}

pub struct Terminal {
    session: Session,
    engine: Engine,
    workspace: PathBuf,
    screen: Screen,
    /// In a chat, the transcript that takes the place of the steps.
    talk: Option<Talk>,
    /// In a chat, it is held while no prompt is open.
    quiet: Option<Mode>,
    /// False once stdin has ended.
    can_ask: bool,
    /// Set by a signal.
    pausing: Arc<AtomicBool>,
    stays: mpsc::Receiver<Report>,
}

/// One run as it is followed.
struct View {
    driving: Driving,
    steps: Steps,
    /// With the number of the event that opened its wait.
    prompt: Option<(u64, Prompt)>,
    emits: u32,
    has_missed: bool,
}

impl Terminal {
    pub fn new(
        session: &Session,
        engine: &Engine,
        workspace: &Path,
        can_ask: bool,
        pausing: Arc<AtomicBool>,
        stays: mpsc::Receiver<Report>,
    ) -> Self {
        let (session, engine, workspace) = (session.clone(), engine.clone(), workspace.to_owned());
        Self { session, engine, workspace, screen: Screen::new(), talk: None, quiet: None, can_ask, pausing, stays }
    }

    fn is_pausing(&self) -> bool {
        self.pausing.load(Ordering::Relaxed)
    }

    /// Shows the run until its driver stops.
    pub async fn watch(&mut self, driving: Driving) -> Result<(), Error> {
        if let Some(tally) = driving.tally() {
            self.watch_batch(tally, driving.end()).await;
            return Ok(());
        }
        let mut view = View { driving, steps: Steps::default(), prompt: None, emits: 0, has_missed: false };
        let followed = self.follow(&mut view).await;
        // Nobody is left to ask.
        view.driving.keep_live(false);
        view.prompt.take().into_iter().for_each(|(_, prompt)| prompt.close(None));
        self.count_emits(&mut view);
        self.screen.draw(&[]);
        followed
    }

    /// Shows the run as a turn of a chat, from where `talk` left off.
    pub async fn watch_turn(&mut self, driving: Driving, talk: Talk) -> (Talk, Result<(), Error>) {
        self.talk = Some(talk);
        let followed = self.watch(driving).await;
        self.quiet = None;
        (self.talk.take().expect("watching leaves the transcript in place"), followed)
    }

    /// It reads the run's history too, which says what is open and how far each list has come.
    async fn follow(&mut self, view: &mut View) -> Result<(), Error> {
        let (mut watcher, mut ticks) = (view.driving.watch(0), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut next = pin!(watcher.next());
            let seen = loop {
                tokio::select! {
                    biased;
                    _ = ticks.tick() => self.tick(view).await?,
                    seen = &mut next => break seen?,
                }
            };
            match seen {
                Some(Seen::Event(event)) => self.take(view, &event),
                Some(Seen::Missed { .. }) => {
                    view.steps.forget();
                    view.has_missed = true;
                }
                None => return Ok(()),
            }
        }
    }

    fn take(&mut self, view: &mut View, event: &Event) {
        let is_new = event.seq >= view.driving.first_seq();
        let is_emit = matches!(event.body, Body::Emit { .. });
        let (line, width) = (view.steps.apply(event), self.screen.width);
        let call = view.steps.calls.apply(event, width);
        if let Some(talk) = &mut self.talk {
            self.screen.keep(talk.apply(event, call, width));
        } else if is_new {
            view.emits += u32::from(is_emit);
            // The calls of every item of a list would bury the rest.
            let agent = event.step.as_str().split_once("/turn[").map(|(agent, _)| agent).filter(|it| !it.contains('['));
            let call = call.zip(agent).map(|(call, agent)| format!("  {agent} {}", call.replace('\n', "\n    ")));
            line.filter(|_| !is_emit || view.emits <= EMITS).or(call).into_iter().for_each(|it| self.screen.say(it));
        }
        let waits = &view.steps.summary.waits;
        let is_gone = |(seq, prompt): &mut (u64, Prompt)| waits.get(&prompt.step).is_none_or(|(open, _)| open > seq);
        if let Some((_, prompt)) = view.prompt.take_if(is_gone) {
            let why = match &event.body {
                Body::WaitDecided { by, .. } => format!("It was settled by {by}."),
                _ => "It is no longer asked.".into(),
            };
            prompt.close((!self.is_pausing()).then_some(&why));
        }
    }

    async fn tick(&mut self, view: &mut View) -> Result<(), Error> {
        if !screen::is_in_front() || view.steps.summary.seq < view.driving.first_seq() {
            return Ok(());
        }
        if std::mem::take(&mut view.has_missed) {
            let Report { pending, .. } = self.engine.report(view.driving.run()).await?;
            let summary = &mut view.steps.summary;
            summary.waits = pending.into_iter().map(|entry| (entry.id, (0, entry.wait))).collect();
        }
        self.count_emits(view);
        self.converse(view).await;
        if view.prompt.is_none() {
            let (height, width) = self.screen.room();
            let room = (height.saturating_sub(1).max(1), width);
            let live = match &self.talk {
                Some(talk) => talk.live(&view.steps, now(), room, self.is_pausing()),
                None => view.steps.live(now(), room),
            };
            if self.talk.is_some() && self.can_ask && self.screen.can_redraw && self.quiet.is_none() {
                self.quiet = Mode::quiet();
            }
            self.draw(live, self.screen.can_redraw);
        }
        Ok(())
    }

    fn count_emits(&mut self, view: &mut View) {
        if let more @ 1.. = std::mem::take(&mut view.emits).saturating_sub(EMITS) {
            self.screen.say(format!("» … and {more} more"));
        }
    }

    /// Moves the open prompt on, or opens one for the oldest wait that a person can settle.
    async fn converse(&mut self, view: &mut View) {
        let waits = &mut view.steps.summary.waits;
        match view.prompt.take() {
            Some((_, prompt)) if self.is_pausing() => prompt.close(None),
            Some((seq, mut prompt)) => match prompt.poll(&self.engine).await {
                Reply::NoneYet => view.prompt = Some((seq, prompt)),
                // The event that says so may be a tick behind.
                Reply::Settled => drop(waits.remove(&prompt.step)),
                Reply::NoInput => {
                    prompt.close(None);
                    self.can_ask = false;
                }
            },
            None if !self.can_ask || self.is_pausing() => return,
            None => {
                let asked = waits.iter().filter(|(_, (_, wait))| wait.asks());
                let Some((step, (seq, wait))) = asked.min_by_key(|(_, (seq, _))| *seq) else { return };
                self.screen.draw(&[]);
                self.quiet = None;
                let caller = view.steps.calls.caller(step).filter(|_| self.talk.is_some());
                let title = caller.unwrap_or_else(|| step.to_string());
                view.prompt =
                    Prompt::open(view.driving.run(), step, wait, &title, &self.workspace).map(|it| (*seq, it));
                self.can_ask = view.prompt.is_some();
            }
        }
        if !self.can_ask {
            view.driving.keep_live(false);
        }
    }

    fn draw(&mut self, mut live: Vec<String>, counts_down: bool) {
        // A live line counts a timer down. It does not say how to answer from elsewhere, and a bar says nothing.
        let is_news = |report: &Report| !counts_down || report.pending.iter().any(|entry| entry.wait.asks());
        if let Some(report) = self.stays.try_recv().ok().filter(is_news) {
            // An approval is asked for in place where that can be done, and every row of a batch would say the same.
            let is_approval = report::is_about_approvals(&report);
            if !(is_approval && self.can_ask) {
                self.screen.say(report::staying(&self.session, &report));
            }
            if !is_approval {
                self.stays = mpsc::channel(1).1;
            }
        }
        live.splice(..0, downloads::bars(self.screen.width));
        live.extend(self.is_pausing().then(|| match self.talk {
            Some(_) => "Stopping. Ctrl-C again stops whatever still runs.".into(),
            None => "Pausing: running steps may finish. Ctrl-C again stops them now.".into(),
        }));
        if screen::is_in_front() {
            self.screen.draw(&live);
        }
    }
}
