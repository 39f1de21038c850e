//! The requests of a batch API, with a model's address, credentials and deadlines.

use reqwest::{Method, Response};
use serde_json::Value as Json;
use sprag_core::format_duration;
use tokio::time::timeout;

use crate::http::{self, broken, rest_of, unreachable};
use crate::model::Model;
use crate::wire::batch::Batches;
use crate::wire::{Class, Encoded, WireError};

const MAX_OBJECT: usize = 16 << 20;

pub struct Client<'a> {
    pub model: &'a Model,
    pub api: Box<dyn Batches>,
}

pub struct Failed {
    pub error: WireError,
    /// The server may have acted on the request all the same.
    pub is_unsure: bool,
}

impl From<Failed> for WireError {
    fn from(failed: Failed) -> Self {
        failed.error
    }
}

impl<'a> Client<'a> {
    pub fn new(model: &'a Model) -> Result<Self, WireError> {
        Ok(Self { model, api: model.adapter.batches().ok_or_else(|| http::unsendable("its `api` has no batches"))? })
    }

    pub async fn json(&self, request: &Encoded) -> Result<Json, Failed> {
        let unreadable = |why| unsure(WireError::transient(format!("the batch API's reply is no JSON: {why}")));
        serde_json::from_slice(&self.bytes(request, MAX_OBJECT).await?).map_err(unreadable)
    }

    /// The body of a successful response, of at most `limit` bytes.
    pub async fn bytes(&self, request: &Encoded, limit: usize) -> Result<Vec<u8>, Failed> {
        let (idle, total) = (self.model.deadlines.idle, self.model.deadlines.total);
        let read = async {
            let (mut response, mut body) =
                (timeout(idle, self.send(request)).await.map_err(|_| self.late())??, Vec::new());
            while let Some(bytes) =
                timeout(idle, response.chunk()).await.map_err(|_| self.late())?.map_err(|it| unsure(broken(&it)))?
            {
                if body.len() + bytes.len() > limit {
                    let message = format!("the batch API's reply is larger than the limit of {} MB", limit >> 20);
                    return Err(unsure(WireError::new(Class::Permanent, message, "put fewer calls in one batch")));
                }
                body.extend(bytes);
            }
            Ok(body)
        };
        timeout(total, read).await.map_err(|_| self.late())?
    }

    pub fn late(&self) -> Failed {
        let limit = format_duration(self.model.deadlines.idle.min(self.model.deadlines.total));
        let hint = "if the network is only slow, raise the model's `idle_timeout`";
        unsure(WireError::new(Class::Transient, format!("the batch API did not answer within {limit}"), hint))
    }

    /// A token that is turned down is renewed once.
    async fn send(&self, request: &Encoded) -> Result<Response, Failed> {
        let (model, mut is_renewed) = (self.model, false);
        let method = if request.body.is_empty() { Method::GET } else { Method::POST };
        loop {
            let token = model.auth.token(model.deadlines).await.map_err(sure)?;
            let headers = model.headers_of(request, token.as_ref()).map_err(sure)?;
            let client = http::client(&request.url, model.deadlines.connect).map_err(sure)?;
            let sending =
                client.request(method.clone(), request.url.clone()).headers(headers).body(request.body.clone());
            let response = sending.send().await;
            let response =
                response.map_err(|it| if it.is_connect() { sure(unreachable(&it)) } else { unsure(broken(&it)) })?;
            let (status, headers) = (response.status(), response.headers().clone());
            if status.is_success() {
                return Ok(response);
            }
            let mut error = model.rejection(status.as_u16(), &headers, &rest_of(response).await);
            if let Some(token) = token {
                error = token.mind(error);
                if error.class == Class::Unauthorized && !std::mem::replace(&mut is_renewed, true) {
                    continue;
                }
            }
            return Err(Failed {
                error,
                is_unsure: status.is_server_error() && !matches!(status.as_u16(), 501 | 503 | 529),
            });
        }
    }
}

pub fn sure(error: WireError) -> Failed {
    Failed { error, is_unsure: false }
}

pub fn unsure(error: WireError) -> Failed {
    Failed { error, is_unsure: true }
}
