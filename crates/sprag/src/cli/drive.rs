//! Stays with a run while this process drives it: signals, live output, and the result.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use sprag_core::journal::Status;
use sprag_core::{Error, Value};
use sprag_runtime::{DriveOptions, Driven, Driving, Engine, NewRun};

use super::args::Drive;
use super::signals::Signals;
use super::{Exit, Session, aside, exit, inspect, invalid, print, report, text};

/// How long a reader still gets to take the result after a signal.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Where the results of a batch's rows go.
#[derive(Clone, PartialEq)]
enum Rows {
    NoBatch,
    Stdout,
    File(PathBuf),
}

#[derive(Clone)]
pub struct Attendant {
    session: Session,
    how: Drive,
    rows: Rows,
    pub options: DriveOptions,
}

impl Attendant {
    pub fn of_new(session: &Session, new: &NewRun, how: Drive) -> Result<Self, Error> {
        Self::new(session, new.batch.as_ref().map(|batch| batch.out.clone()), how)
    }

    pub async fn of_recorded(session: &Session, engine: &Engine, run: &str, how: Drive) -> Result<Self, Error> {
        let batch = engine.creation(run).await?.batch;
        Self::new(session, batch.map(|batch| batch.get("out").and_then(Value::as_str).map(PathBuf::from)), how)
    }

    fn new(session: &Session, batch_out: Option<Option<PathBuf>>, how: Drive) -> Result<Self, Error> {
        let rows = batch_out.map_or(Rows::NoBatch, |out| out.map_or(Rows::Stdout, Rows::File));
        if how.events && rows == Rows::Stdout {
            return Err(invalid("a batch without `--out` prints its rows on stdout, so its events cannot go there"));
        }
        let mut options = DriveOptions::default();
        (options.wait_for_timers, options.print_rows, options.watch) = (!how.no_wait, true, how.events);
        Ok(Self { session: session.clone(), how, rows, options })
    }

    pub async fn start(self, engine: Engine, new: NewRun) -> Result<Exit, Error> {
        let signals = Signals::listen()?;
        let driving = engine.start(new, self.options.clone()).await?;
        self.attend(driving, signals).await
    }

    pub async fn resume(self, engine: Engine, run: &str) -> Result<Exit, Error> {
        let mut signals = Signals::listen()?;
        let driving = tokio::select! {
            biased;
            driving = engine.resume(run, self.options.clone()) => driving?,
            // The wait for another owner has no bound of its own.
            () = signals.next(), if self.options.wait_for_owner => {
                let driven = engine.report(run).await?.into();
                return self.print(&driven).map(|()| exit_of(&driven));
            }
        };
        self.attend(driving, signals).await
    }

    async fn attend(self, driving: Driving, mut signals: Signals) -> Result<Exit, Error> {
        // `run_created` is older than any driver, and a new run's events start with it.
        let watcher = self
            .how
            .events
            .then(|| driving.watch(driving.first_seq().checked_sub(1).filter(|seq| *seq > 1).unwrap_or(0)));
        let viewer = watcher.map(|watcher| aside(|| inspect::print_events(watcher)));
        let (mut end, mut grace) = (pin!(driving.end()), self.how.grace);
        let ended = loop {
            tokio::select! {
                ended = &mut end => break ended,
                () = signals.next() => driving.pause(std::mem::take(&mut grace)),
            }
        };
        let exit = ended.as_ref().map_or(Exit::Stopped, exit_of);
        let mut last_words = pin!(async {
            let viewed = match viewer {
                Some(viewer) => viewer.await,
                None => Ok(()),
            };
            aside(move || async move { self.conclude(ended).and(viewed) }).await
        });
        tokio::select! {
            printed = &mut last_words => printed.map(|()| exit),
            () = async { signals.next().await; tokio::time::sleep(LAST_WORDS).await } => Ok(Exit::Stopped),
        }
    }

    fn conclude(&self, ended: Result<Driven, Error>) -> Result<(), Error> {
        match ended {
            Ok(driven) => self.print(&driven),
            Err(error) => {
                exit::refuse(&self.session.localize(error), self.session.json || self.how.events);
                Ok(())
            }
        }
    }

    /// Stdout gets JSON or nothing, so that no program takes words meant for a person for a result.
    fn print(&self, driven: &Driven) -> Result<(), Error> {
        let Driven { report, warnings, tally } = driven;
        warnings.iter().for_each(|warning| print::warning(&self.session.localize(warning.clone())));
        let is_json = self.session.json || self.how.events;
        if let Some(tally) = tally.as_ref().filter(|_| !is_json || self.rows == Rows::Stdout) {
            let out = if let Rows::File(path) = &self.rows { Some(path.as_path()) } else { None };
            print::aside(&report::tally(&self.session, tally, out));
        }
        match &report.outputs {
            _ if is_json && self.rows != Rows::Stdout => print::json(report),
            Some(_) if self.rows == Rows::Stdout => Ok(()),
            Some(outputs) => print::out(&text::harmless_json(format!("{outputs:#}"))),
            None => {
                print::aside(&report::describe(&self.session, report));
                Ok(())
            }
        }
    }
}

fn exit_of(driven: &Driven) -> Exit {
    let has_failed_rows = driven.tally.as_ref().is_some_and(|tally| tally.failed > 0);
    if has_failed_rows { Status::Failed } else { driven.report.status }.into()
}
