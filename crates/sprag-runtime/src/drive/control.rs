//! What reaches a driver from outside: requests from this process and from the inbox, and its handle's wishes.

use std::task::{Context, Poll};
use std::time::Duration;

use sprag_core::plan::Durability;
use sprag_core::{Address, Code, Error};
use tokio::sync::{mpsc, oneshot};

use super::stop::Stage;
use super::{AfterDisk, Driver};
use crate::request::{Action, Done, Letter, Request, answer_letter};
use crate::store::RecordChange;

/// How many messages may wait on one channel of a live run.
const MAX_UNREAD: usize = 100_000;

pub(crate) type Sender = mpsc::UnboundedSender<Control>;

/// It is kept small, since the channel of each run has room for dozens from the start.
pub(crate) enum Control {
    /// The reply is dropped if the driver stops first.
    Request(Box<Request>, oneshot::Sender<Result<Done, Error>>),
    Letter(Box<Letter>),
    Pause(Duration),
    /// A pause because this process shuts down.
    Drain(Duration),
    KeepLive(bool),
    Fault(Box<Error>),
}

impl Driver {
    /// Returns whether anything came.
    pub(super) fn poll_control(&mut self, cx: &mut Context<'_>) -> bool {
        let mut is_any = false;
        while !matches!(self.stage, Stage::Leaving { .. })
            && let Poll::Ready(Some(control)) = self.control.poll_recv(cx)
        {
            (self.now, is_any) = (crate::now(), true);
            match control {
                Control::Request(request, to) => {
                    let is_fleeting = matches!(request.action, Action::Send { .. }) && request.by.receipt.is_none();
                    let is_kept = self.log.durability != Durability::None || !is_fleeting;
                    let outcome = self.take_request(*request);
                    let seq = if outcome.is_ok() && is_kept { self.log.summary.seq } else { 0 };
                    self.once_on_disk(seq, AfterDisk::Reply(Box::new(|| drop(to.send(outcome)))));
                }
                Control::Letter(letter) => self.take_letter(*letter),
                Control::Pause(grace) => self.pause_as_asked(grace),
                Control::Drain(grace) => self.pause(grace),
                Control::KeepLive(keep_live) => {
                    self.options.keep_live = keep_live;
                    self.options.stay_for_people &= keep_live;
                }
                Control::Fault(error) => self.fail_host(*error),
            }
        }
        is_any
    }

    /// Takes a letter that was there before this driver. A pause that its sender has given up on was meant for an
    /// earlier owner, and must not stop the resume that came after it.
    pub(super) fn inherit_letter(&mut self, letter: Letter) {
        if !matches!(letter.request.action, Action::Pause { .. }) || !letter.is_overdue(self.now) {
            return self.take_letter(letter);
        }
        self.letters.insert(letter.key.clone());
        self.log.change(RecordChange { key: letter.key, expect: None, value: None });
    }

    fn take_letter(&mut self, Letter { key, request }: Letter) {
        if self.letters.insert(key.clone()) {
            let outcome = self.take_request(request);
            if let Err(error) = answer_letter(&mut self.log, key, &outcome) {
                self.fail_host(error);
            }
        }
    }

    fn pause_as_asked(&mut self, grace: Duration) {
        self.is_pause_asked = true;
        self.pause(grace);
    }

    pub(super) fn take_request(&mut self, request: Request) -> Result<Done, Error> {
        self.take_events();
        request.check_is_new(&self.log.summary, self.now)?;
        match &request.action {
            Action::Send { channel, .. } if self.machine.unread(channel) >= MAX_UNREAD => {
                let message = format!("{MAX_UNREAD} messages wait on the channel `{channel}` already");
                return Err(Error::new(Code::TooMany, message).hint("send again when the run has taken some"));
            }
            Action::Cancel { step } => self.machine.cancel(self.now, step, &request.by.name)?,
            Action::Pause { grace_ms } => self.pause_as_asked(Duration::from_millis(*grace_ms)),
            Action::Resume { .. } if !self.stage.is_going() => {
                return Err(Error::new(Code::RunBusy, "the run is busy: it is pausing").hint("ask again when it has"));
            }
            Action::Resume { .. } => self.end_repairs(&request.by.name),
            _ => {}
        }
        let mut about = Address::root();
        if let Some((step, body)) = request.event(&self.log.summary, true, self.now)? {
            self.machine.record_outside(self.now, &step, body);
            about = step;
        }
        for body in request.by.upkeep(&self.log.summary) {
            self.machine.record_outside(self.now, &Address::root(), body);
        }
        self.take_events();
        request.by.conclude(&mut self.log, about)
    }
}
