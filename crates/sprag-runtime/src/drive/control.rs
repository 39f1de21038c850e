//! What reaches a driver from outside: requests from this process and from the inbox, and its handle's wishes.

use std::task::{Context, Poll};
use std::time::Duration;

use sprag_core::journal::Body;
use sprag_core::plan::Durability;
use sprag_core::{Address, Code, Error};
use tokio::sync::{mpsc, oneshot};

use super::stop::Stage;
use super::{AfterDisk, Driver};
use crate::inbox::{Letter, Request, answer_letter, judge, message};
use crate::store::RecordChange;

/// How many messages may wait on one channel of a live run.
const MAX_UNREAD: usize = 100_000;

pub(crate) type Sender = mpsc::UnboundedSender<Control>;

pub(crate) enum Control {
    /// The reply names the step that it concerned. It is dropped if the driver stops first.
    Request(Request, oneshot::Sender<Result<Address, Error>>),
    Letter(Letter),
    Pause(Duration),
    KeepLive(bool),
    Fault(Error),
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
                    let is_kept = self.log.durability != Durability::None || !matches!(request, Request::Send { .. });
                    let outcome = self.take_request(request);
                    let seq = if outcome.is_ok() && is_kept { self.log.summary.seq } else { 0 };
                    self.once_on_disk(seq, AfterDisk::Reply(Box::new(|| drop(to.send(outcome)))));
                }
                Control::Letter(letter) => self.take_letter(letter),
                Control::Pause(grace) => self.pause(grace),
                Control::KeepLive(keep_live) => {
                    self.options.keep_live = keep_live;
                    self.options.stay_for_people &= keep_live;
                }
                Control::Fault(error) => self.fail_host(error),
            }
        }
        is_any
    }

    /// Takes a letter that was there before this driver. A pause that its sender has given up on was meant for an
    /// earlier owner, and must not stop the resume that came after it.
    pub(super) fn inherit_letter(&mut self, letter: Letter) {
        if !matches!(letter.request, Request::Pause { .. }) || !letter.is_overdue(self.now) {
            return self.take_letter(letter);
        }
        self.letters.insert(letter.key.clone());
        self.log.change(RecordChange { key: letter.key, expect: None, value: None });
    }

    fn take_letter(&mut self, Letter { key, request }: Letter) {
        if self.letters.insert(key.clone()) {
            let outcome = self.take_request(request);
            if let Err(error) = answer_letter(&mut self.log, key, outcome.as_ref().err()) {
                self.fail_host(error);
            }
        }
    }

    pub(super) fn take_request(&mut self, request: Request) -> Result<Address, Error> {
        self.take_events();
        let (summary, mut about) = (&self.log.summary, Address::root());
        match request {
            Request::Decide { step, seen, verdict, by } => {
                let decision;
                (about, decision) = judge(summary, (step.as_ref(), seen), &verdict, true, self.now)?;
                self.machine.record_outside(self.now, &about, Body::WaitDecided { decision, by });
            }
            Request::Send { channel, .. } if self.machine.unread(&channel) >= MAX_UNREAD => {
                let message = format!("{MAX_UNREAD} messages wait on the channel `{channel}` already");
                return Err(Error::new(Code::InvalidRequest, message).hint("send again when the run has taken some"));
            }
            Request::Send { channel, mut values, close } => {
                let body = message(summary, channel, values.pop(), close)?;
                self.machine.record_outside(self.now, &about, body);
            }
            Request::Report { job, remark } => {
                about = crate::jobs::addressee(summary, job, remark.kind)?;
                self.machine.record_outside(self.now, &about, Body::JobReported(remark));
            }
            Request::Cancel { step, by } => self.machine.cancel(self.now, &step, &by)?,
            Request::Pause { grace_ms } => self.pause(Duration::from_millis(grace_ms)),
        }
        self.take_events();
        Ok(about)
    }
}
