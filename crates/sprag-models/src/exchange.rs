//! One HTTP request to a model, from waiting for its rate limit to recording what it consumed.

use std::time::Duration;

use reqwest::Response;
use sprag_core::{Usage, format_duration};
use sprag_runtime::{Context, Failure};
use tokio::time::{Instant, timeout_at};

use crate::auth::Token;
use crate::http::{self, broken, rest_of, unreachable, unsendable};
use crate::meter;
use crate::model::Model;
use crate::rate::Permit;
use crate::wire::{Class, Decoder, Reply, Request, WireError};

/// What a request gives next.
pub enum Next {
    Text(Vec<String>),
    End(Result<Reply, WireError>),
}

/// A request under way. However it ends, by being dropped too, what it may have consumed is reported once.
pub struct Exchange<'a> {
    model: &'a Model,
    context: &'a Context,
    decoder: Box<dyn Decoder>,
    permit: Option<Permit>,
    token: Option<Token>,
    /// The estimate of its input, for as long as it may have consumed tokens that are not reported.
    unreported: Option<u64>,
    /// What is left of the model's `timeout`. Only waiting for the server spends it, so a slow consumer does not.
    time_left: Duration,
    response: Option<Response>,
    /// Held back until the text that came with it has been taken.
    outcome: Option<Result<Reply, WireError>>,
}

impl<'a> Exchange<'a> {
    /// Sends the request when the model's `rate` allows, and returns when the reply begins or cannot.
    pub async fn start(model: &'a Model, request: &Request, context: &'a Context) -> Result<Self, Failure> {
        let estimate = meter::estimate(request);
        let reserved = estimate.saturating_add(request.sampling.max_tokens.unwrap_or(0));
        let mut exchange = Self {
            model,
            context,
            decoder: model.adapter.decoder(&model.target),
            permit: permit(model, reserved, context).await?,
            token: None,
            unreported: None,
            time_left: model.deadlines.total,
            response: None,
            outcome: None,
        };
        match exchange.send(request, estimate).await {
            Ok(response) => exchange.response = Some(response),
            Err(error) => exchange.outcome = Some(Err(error)),
        }
        Ok(exchange)
    }

    async fn send(&mut self, request: &Request, estimate: u64) -> Result<Response, WireError> {
        let Model { adapter, target, auth, deadlines, .. } = self.model;
        let client = http::client(&target.base_url, deadlines.connect)?;
        self.token = auth.token(*deadlines).await?;
        let encoded = adapter.encode(target, request).map_err(|why| unsendable(&why.message))?;
        let headers = self.model.headers_of(&encoded, self.token.as_ref())?;
        let sending = client.post(encoded.url).headers(headers).body(encoded.body).send();
        self.unreported = Some(estimate);
        self.permit.iter_mut().for_each(|permit| permit.spend(0));
        let response = match self.in_time(Instant::now(), sending).await? {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                self.unreported = None;
                return Err(unreachable(&error));
            }
            Err(error) => return Err(broken(&error)),
        };
        if response.status().is_success() {
            return Ok(response);
        }
        self.unreported = None;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Err(self.model.rejection(status, &headers, &rest_of(response).await))
    }

    /// Waits for more of the answer.
    pub async fn next(&mut self) -> Next {
        let mut text = Vec::new();
        if let Some(mut response) = self.response.take() {
            self.outcome = self.read(&mut response, &mut text).await.transpose();
            if self.outcome.is_none() {
                self.response = Some(response);
            } else if self.decoder.is_done() {
                // A connection is used again only if its body was read to the end.
                tokio::spawn(rest_of(response));
            }
        }
        match self.outcome.take_if(|_| text.is_empty()) {
            Some(outcome) => {
                Next::End(outcome.map_err(|error| self.token.iter().fold(error, |error, it| it.mind(error))))
            }
            None => Next::Text(text),
        }
    }

    /// Reads until the model has made progress, or its reply has ended.
    async fn read(&mut self, response: &mut Response, text: &mut Vec<String>) -> Result<Option<Reply>, WireError> {
        let (idle_since, before) = (Instant::now(), self.decoder.generated());
        while let Some(bytes) = self.in_time(idle_since, response.chunk()).await?.map_err(|error| broken(&error))? {
            self.decoder.feed(&bytes, text)?;
            if self.decoder.is_done() {
                break;
            }
            if self.decoder.generated() > before {
                return Ok(None);
            }
        }
        self.decoder.finish(text).map(Some)
    }

    /// Waits for the server, until the reply has been idle or under way for too long.
    async fn in_time<T>(&mut self, idle_since: Instant, wait: impl Future<Output = T>) -> Result<T, WireError> {
        let (now, deadlines) = (Instant::now(), self.model.deadlines);
        let (stalls_at, ends_at) = (idle_since + deadlines.idle, now + self.time_left);
        let deadline = stalls_at.min(ends_at);
        // A timer never fires while keep-alives come without a pause.
        let waited = if now < deadline { timeout_at(deadline, wait).await.ok() } else { None };
        self.time_left = self.time_left.saturating_sub(now.elapsed());
        waited.ok_or_else(|| match stalls_at <= ends_at {
            true => {
                let message = format!("the reply stalled: no progress for {}", format_duration(deadlines.idle));
                WireError::new(Class::Transient, message, "if the model is only slow, raise its `idle_timeout`")
            }
            false => {
                let message = format!("the reply did not end within {}", format_duration(deadlines.total));
                WireError::new(Class::Transient, message, "if the model is only slow, raise its `timeout`")
            }
        })
    }

    /// Reports what the request consumed and returns it, unless it cannot have consumed anything.
    pub fn settle(&mut self) -> Option<Usage> {
        let estimate = self.unreported.take()?;
        let usage = meter::usage(self.decoder.tokens(), estimate, self.decoder.generated(), self.model.price);
        self.permit.iter_mut().for_each(|permit| permit.spend(usage.charged_tokens));
        self.context.report_usage(usage);
        Some(usage)
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        self.settle();
    }
}

/// Leave to send a request of about `tokens`, for a model that has a `rate`.
pub async fn permit(model: &Model, tokens: u64, context: &Context) -> Result<Option<Permit>, Failure> {
    let Some(limiter) = model.rate.limiter(|| model.identity()) else { return Ok(None) };
    match limiter.try_take(tokens) {
        Some(permit) => Ok(Some(permit)),
        None => {
            context.throttled(format!("the `rate` of model `{}`", model.name), limiter.take(tokens)).await.map(Some)
        }
    }
}
