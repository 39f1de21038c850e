//! Asks a server about texts, a batch at a time. Only the batch that failed is sent again.

use std::sync::Arc;
use std::time::Duration;

use sprag_core::{Code, Error, Value};
use sprag_runtime::{Context, Failure};

use crate::auth::Auth;
use crate::http::{self, broken, rest_of, unreachable};
use crate::meter::{self, Tab};
use crate::model::Model;
use crate::retry::PATIENCE;
use crate::wire::texts::{Numbers, Task, Wording};
use crate::wire::{Class, Encoded, WireError};

/// A request ends before the text that would take it past this, which keeps it within providers' limits on tokens.
const BATCH_BYTES: usize = 256 << 10;
const MAX_REPLY: usize = 256 << 20;

pub(super) async fn numbers(
    context: &Context,
    model: &Model,
    (task, mut texts): (Task<'_>, &[Arc<str>]),
    has_fallback: bool,
) -> Result<Vec<Vec<f64>>, Failure> {
    let invalid = |why: String| model.error(Code::InvalidArguments, &why, context.secrets());
    let wording = Wording::of(model.adapter.api(), &model.target.model, task).map_err(invalid)?;
    let (usual, most) = wording.batch_sizes();
    let (size, mut rows) = (model.texts.batch_size.unwrap_or(usual).min(most), Vec::new());
    while !texts.is_empty() {
        let mut bytes = 0;
        let fitting = texts.iter().take(size).take_while(|text| {
            bytes += text.len();
            bytes <= BATCH_BYTES
        });
        let (batch, rest) = texts.split_at(fitting.count().max(1));
        let place = (&model.target, model.api_version.as_deref());
        let request = wording.encode(place, (&model.texts, &model.options), task, batch).map_err(invalid)?;
        rows.extend(Batch { context, model, wording, request, count: batch.len() }.ask(has_fallback).await?);
        texts = rest;
    }
    Ok(rows)
}

struct Batch<'a> {
    context: &'a Context,
    model: &'a Model,
    wording: Wording,
    request: Encoded,
    count: usize,
}

impl Batch<'_> {
    /// A short wait keeps the earlier batches. A long one parks the run, and its memo counts the failures so far.
    async fn ask(&self, has_fallback: bool) -> Result<Vec<Vec<f64>>, Failure> {
        let (model, context) = (self.model, self.context);
        let parked = context.memo().and_then(Value::as_u64).and_then(|it| it.try_into().ok());
        let (mut failures, mut may_renew) = (parked.unwrap_or(0_u32), matches!(model.auth, Auth::Client(_)));
        loop {
            let failed = match self.attempt().await? {
                Ok(rows) => return Ok(rows),
                Err(failed) if failed.class == Class::Unauthorized && std::mem::take(&mut may_renew) => continue,
                Err(failed) => failed,
            };
            failures += 1;
            let (after, error) =
                (failed.retry_after.unwrap_or_else(|| model.retry.backoff(failures)), self.error(&failed));
            match after > PATIENCE {
                is_long
                    if !failed.class.is_transient() || failures >= model.retry.attempts || is_long && has_fallback =>
                {
                    let tries = if failures > 1 { format!(" (after {failures} tries)") } else { String::new() };
                    return Err(Error { message: error.message + &tries, ..error }.into());
                }
                true => return Err(Failure::Again { after, reason: error, memo: u64::from(failures).into() }),
                false => context.throttled(format!("a retry: {}", error.message), tokio::time::sleep(after)).await?,
            }
        }
    }

    fn error(&self, failed: &WireError) -> Error {
        let hint = if failed.class == Class::ContextOverflow { super::SHORTER } else { failed.hint };
        self.model.error(failed.class.code(), &failed.message, self.context.secrets()).hint(hint)
    }

    async fn attempt(&self) -> Result<Result<Vec<Vec<f64>>, WireError>, Failure> {
        let estimate = meter::estimate_bytes(self.request.body.len());
        let mut permit = crate::exchange::permit(self.model, estimate, self.context).await?;
        let (mut tab, most) = (Tab::new(self.context, self.model.price), self.model.texts.timeout);
        let outcome =
            tokio::time::timeout(most, self.send(&mut tab, estimate)).await.unwrap_or_else(|_| Err(late(most)));
        tab.tokens.input = outcome.as_ref().ok().and_then(|numbers| numbers.tokens);
        let charged = tab.settle().map_or(0, |usage| usage.charged_tokens);
        permit.iter_mut().for_each(|permit| permit.spend(charged));
        Ok(outcome.map(|numbers| numbers.rows))
    }

    async fn send(&self, tab: &mut Tab<'_>, estimate: u64) -> Result<Numbers, WireError> {
        let Model { target, auth, deadlines, .. } = self.model;
        let (client, token) = (http::client(&target.base_url, deadlines.connect)?, auth.token(*deadlines).await?);
        let headers = self.model.headers_of(&self.request, token.as_ref())?;
        tab.estimate = Some(estimate);
        let sent = client.post(self.request.url.clone()).headers(headers).body(self.request.body.clone()).send().await;
        if sent.as_ref().map_or_else(reqwest::Error::is_connect, |response| !response.status().is_success()) {
            tab.estimate = None;
        }
        let mut response =
            sent.map_err(|error| if error.is_connect() { unreachable(&error) } else { broken(&error) })?;
        let (status, headers, mut body) = (response.status(), response.headers().clone(), Vec::new());
        if !status.is_success() {
            let rejection = self.model.rejection(status.as_u16(), &headers, &rest_of(response).await);
            return Err(token.iter().fold(rejection, |error, token| token.mind(error)));
        }
        while let Some(bytes) = response.chunk().await.map_err(|error| broken(&error))? {
            body.extend(bytes);
            if body.len() > MAX_REPLY {
                let message = format!("the reply is larger than {} MB", MAX_REPLY >> 20);
                return Err(WireError::new(Class::Permanent, message, "lower the model's `batch_size`"));
            }
        }
        self.wording.decode(&headers, &body, self.count)
    }
}

fn late(most: Duration) -> WireError {
    let message = format!("there was no reply within {}", sprag_core::format_duration(most));
    WireError::new(Class::Transient, message, "if the model is only slow, raise its `timeout`")
}
