//! A call with `batch: true`: its first start submits it, and each later one asks what has become of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprag_core::value::digest;
use sprag_core::{Code, Usage, Value};
use sprag_runtime::Failure;

use super::call::Call;
use crate::batch::{self, Progress, Submitted, Ticket};
use crate::http::unsendable;
use crate::message::Source;
use crate::meter::{self, Price};
use crate::wire::{Reply, Target, Tokens, WireError};

/// A run that stays asks again after a quarter of the batch's age, within these bounds.
const POLLS: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));
/// Providers keep results for about this long, so after it a failure to get them is final.
const RETENTION: Duration = Duration::from_secs(29 * 86_400);
const KEEP_OR_CANCEL: &str = "restore what the call was submitted with and resume, or cancel the run and `rerun` it";

/// What a call keeps while it is in a batch. It is in journals, so it only ever gains optional fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parked {
    ticket: Ticket,
    /// A digest of the model and the attached files.
    basis: String,
    /// The tokens that were charged ahead against limits.
    estimate: u64,
    /// How submitting failed, if that left it open whether the batch exists.
    doubt: Option<String>,
}

impl Call<'_> {
    pub(super) async fn run_in_batch(self) -> Result<Value, Failure> {
        match self.memo.parked.clone() {
            Some(parked) => self.collect(parked).await,
            None => self.submit().await,
        }
    }

    async fn submit(mut self) -> Result<Value, Failure> {
        let _aside = self.context.step_aside();
        let (request, target) = (self.request(), Target { stream: false, ..self.model.target.clone() });
        let estimate = meter::estimate(&request);
        let seat = match self.model.adapter.encode(&target, &request) {
            Ok(encoded) => batch::join(&self.model, encoded.body, self.context.token()).await,
            Err(why) => Err(unsendable(&why.message)),
        };
        let seat = match seat {
            Ok(seat) => seat,
            Err(error) => return self.end(Err(error), None).await,
        };
        let mut parked = Parked { ticket: seat.ticket.clone(), basis: self.basis(), estimate, doubt: None };
        self.memo.parked = Some(parked.clone());
        self.context.commit(self.recorded_memo()?, self.deposit(estimate)).await?;
        match seat.take().await {
            Submitted::Yes(batch) => parked.ticket = parked.ticket.with_receipt(batch),
            Submitted::Maybe(error) => parked.doubt = Some(self.model.scrubbed(&error.message, self.context.secrets())),
            Submitted::No(error) => return self.end(Err(error), None).await,
        }
        Err(self.park(parked, None))
    }

    async fn collect(mut self, mut parked: Parked) -> Result<Value, Failure> {
        if parked.basis != self.basis() {
            let message = "the model's settings or an attached file changed while the call was in a batch";
            return Err(Failure::Fault(self.error(Code::InvalidResource, message).hint(KEEP_OR_CANCEL)));
        }
        match batch::progress(&self.model, &mut parked.ticket).await {
            Ok(Progress::Pending) => Err(self.park(parked, None)),
            Ok(Progress::Ended(outcome)) => {
                let usage = outcome.consumed.map(|(tokens, generated)| self.settle(tokens, generated, parked.estimate));
                self.end(outcome.reply, usage).await
            }
            Ok(Progress::NeverSubmitted) => match parked.doubt {
                Some(why) => self.end(Err(WireError::transient(why)), None).await,
                // Starting again after a crash spends no retry.
                None => {
                    self.memo.parked = None;
                    let reason = self.error(Code::Interrupted, "the call was stopped before it was submitted");
                    Err(self.again(Duration::ZERO, reason))
                }
            },
            Err(error) if parked.ticket.age() > RETENTION => self.end(Err(error), None).await,
            Err(error) if error.class.is_transient() => Err(self.park(parked, Some(error))),
            // The reply may be there and paid for, so the call is neither failed nor made again.
            Err(error) => {
                let message = format!("cannot ask for {}: {}", name(&parked), error.message);
                Err(Failure::Fault(self.error(Code::InvalidResource, &message).hint(KEEP_OR_CANCEL)))
            }
        }
    }

    async fn end(mut self, reply: Result<Reply, WireError>, usage: Option<Usage>) -> Result<Value, Failure> {
        self.memo.parked = None;
        self.conclude(reply, usage).await
    }

    fn park(mut self, parked: Parked, trouble: Option<WireError>) -> Failure {
        let state = match (&trouble, parked.ticket.batch()) {
            (Some(error), _) => format!("cannot ask for {}: {}", name(&parked), error.message),
            (None, Some(_)) => format!("{} has not ended", name(&parked)),
            (None, None) => "no receipt came for the batch, so it is being looked for".to_owned(),
        };
        let reason = self.error(Code::ModelFailed, &state);
        let asked = trouble.and_then(|error| error.retry_after).unwrap_or(Duration::ZERO);
        let after = (parked.ticket.age() / 4).clamp(POLLS.0, POLLS.1).max(asked);
        self.memo.parked = Some(parked);
        self.recorded_memo().map_or_else(Failure::from, |memo| Failure::Pending { after, reason, memo })
    }

    fn price(&self) -> Option<Price> {
        self.model.price.map(Price::halved)
    }

    /// Counts the estimated input against limits, and nothing as consumed. Without this, no limit could hold back any
    /// call of a batch.
    fn deposit(&self, estimate: u64) -> Usage {
        let zero = Some(0);
        let charged = meter::usage(Tokens::default(), estimate, 0, self.price());
        Usage {
            input_tokens: zero,
            output_tokens: zero,
            cached_tokens: zero,
            cost: self.price().map(|_| 0.0),
            ..charged
        }
    }

    /// Reports what a reply consumed, and charges what that comes to beyond the deposit.
    fn settle(&self, tokens: Tokens, generated: usize, estimate: u64) -> Usage {
        let (usage, deposit) = (meter::usage(tokens, estimate, generated, self.price()), self.deposit(estimate));
        self.context.report_usage(Usage {
            charged_tokens: usage.charged_tokens.saturating_sub(deposit.charged_tokens),
            charged_cost: (usage.charged_cost - deposit.charged_cost).max(0.0),
            ..usage
        });
        usage
    }

    /// What the request is made of besides the step's arguments, which cannot change.
    fn basis(&self) -> String {
        let attachments = self.arguments.request.messages.iter().flat_map(|message| message.attachments());
        let files = attachments.filter_map(|attachment| match &attachment.source {
            Source::Bytes(bytes) => Some(bytes.data()),
            Source::Url { .. } => None,
        });
        let identity = self.model.identity();
        digest([identity.as_bytes()].into_iter().chain(files))
    }
}

fn name(parked: &Parked) -> String {
    parked.ticket.batch().map_or("the list of batches".to_owned(), |batch| format!("the batch `{batch}`"))
}
