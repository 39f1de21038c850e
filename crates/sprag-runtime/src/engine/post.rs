//! Gets a request to a run's owner, whoever that is: a driver in this process, another process, or nobody yet.

use std::time::{Duration, Instant};

use sprag_core::journal::{Status, Summary};
use sprag_core::{Address, Code, Error, format_duration};
use tokio::sync::oneshot;

use super::owner::{MOMENT, POLL};
use super::requests::what_is_left;
use super::{Engine, Owned, random, status_of};
use crate::drive::Control;
use crate::journal::{from_record, to_record};
use crate::request::{Action, Done, Letter, PATIENCE, Request, reply_key};
use crate::store::{RecordChange, Topic};

pub(super) enum Posted {
    /// The owner has recorded it.
    Taken(Done),
    /// The run had no owner, so this process is the owner now and the request is still to be done.
    Unowned(Owned),
}

impl Engine {
    /// Has a request recorded that needs no scheduler.
    pub(super) async fn ask(&self, run: &str, request: Request) -> Result<Done, Error> {
        match self.post(run, &request).await? {
            Posted::Taken(done) => Ok(done),
            Posted::Unowned(owned) => owned.record(request).await,
        }
    }

    /// The outcome of a request, if a driver in this process takes it.
    pub(super) async fn post_here(&self, run: &str, request: &Request) -> Option<Result<Done, Error>> {
        let (reply, outcome) = oneshot::channel();
        self.driver(run)?.sender.send(Control::Request(request.clone().into(), reply)).ok()?;
        outcome.await.into_iter().next()
    }

    pub(super) async fn post(&self, run: &str, request: &Request) -> Result<Posted, Error> {
        let began = Instant::now();
        loop {
            if let Some(outcome) = self.post_here(run, request).await {
                return outcome.map(Posted::Taken);
            }
            if let Some(owned) = self.try_own(run).await? {
                return Ok(Posted::Unowned(owned));
            }
            // An owner that only records a request, or is about to drive or to let go, is quicker than a letter.
            let is_passing = self.driver(run).is_some() || status_of(&self.row(run).await?)? != Status::Running;
            if !is_passing || began.elapsed() > MOMENT {
                return self.write_letter(run, request).await;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn write_letter(&self, run: &str, request: &Request) -> Result<Posted, Error> {
        let (key, mut alarm) = (Letter::key(run, &random(8)?), self.alarm(Topic::Run(run)));
        self.change(vec![RecordChange { key: key.clone(), expect: None, value: Some(to_record(request)?) }]).await?;
        let began = Instant::now();
        loop {
            alarm.wait(POLL).await;
            let wanted = key.clone();
            if self.with_store(move |store| store.record(&wanted)).await?.is_none() {
                return self.take_reply(run, request, &key).await.map(Posted::Taken);
            }
            // Only the owner takes letters, so an owner can take its own back without a race.
            if let Some(owned) = self.try_own(run).await? {
                if self.change(vec![RecordChange { key: key.clone(), expect: Some(1), value: None }]).await? {
                    return Ok(Posted::Unowned(owned));
                }
            } else if began.elapsed() > PATIENCE {
                return Err(not_taken(run, request, &self.standing(run).await?.summary));
            }
        }
    }

    async fn take_reply(&self, run: &str, request: &Request, letter: &str) -> Result<Done, Error> {
        let key = reply_key(letter);
        let Some(record) = self.with_store(move |store| store.record(&key)).await? else {
            // An owner drops a pause that it finds overdue.
            return Err(not_taken(run, request, &self.standing(run).await?.summary));
        };
        let outcome = from_record(&record.value, || "the reply to the request".into())?;
        self.change(vec![RecordChange { key: record.key, expect: None, value: None }]).await?;
        outcome
    }
}

fn not_taken(run: &str, request: &Request, summary: &Summary) -> Error {
    let (left, for_whom) = match &request.action {
        Action::Cancel { step } => (what_is_left(summary, step), "for it or for the next owner"),
        Action::Pause { .. } => (what_is_left(summary, &Address::root()), "for when it wakes"),
        _ => (String::new(), "for it or for the next owner"),
    };
    let message =
        format!("the process that owns `{run}` has not taken the request in {}{left}", format_duration(PATIENCE));
    Error::new(Code::NotSettled, message)
        .hint(format!("it may be suspended; the request stays in the run's inbox, {for_whom}"))
}
