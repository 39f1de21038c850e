//! The one way in which a client changes anything: at most once for each idempotency key, and whole even if the client
//! hangs up.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, OnceLock};

use sprag_core::value::digest;
use sprag_core::{Code, Error, Value};
use sprag_runtime::{Done, Recalled, Receipt, in_flight, key_reused};

use super::Client;
use crate::desk::Desk;
use crate::life::shutting_down;
use crate::{invalid, joined, locked};

const MAX_KEY: usize = 255;

/// The keys that this process is at work on. One that has turned out to be new has what its request says.
#[derive(Clone, Default)]
pub(crate) struct InFlight(Arc<Mutex<HashMap<String, Option<String>>>>);

#[derive(Clone)]
pub(crate) struct Key {
    text: String,
    request: String,
    /// It lasts for as long as the write goes on or the client waits for its response.
    flight: Arc<OnceLock<Flight>>,
}

struct Flight(InFlight, String);

impl Drop for Flight {
    fn drop(&mut self) {
        locked(&self.0.0).remove(&self.1);
    }
}

/// A body is the same however its fields are ordered or spaced.
fn sorted(value: &Value) -> Value {
    match value {
        Value::List(list) => list.iter().map(sorted).collect(),
        Value::Object(map) => {
            let mut fields: Vec<_> = map.iter().map(|(name, field)| (name.clone(), sorted(field))).collect();
            fields.sort_by(|one, other| one.0.cmp(&other.0));
            Value::object(fields)
        }
        other => other.clone(),
    }
}

impl Key {
    /// `target` names the operation and what it acts on.
    pub fn new(text: &str, target: &str, body: &Value) -> Result<Self, Error> {
        if text.is_empty() || text.len() > MAX_KEY || !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(invalid(format!("an idempotency key is 1 to {MAX_KEY} printable ASCII characters")));
        }
        Ok(Self { text: text.to_owned(), request: digest([target, &sorted(body).to_string()]), flight: Arc::default() })
    }

    pub(super) fn receipt(&self) -> Receipt {
        Receipt::new(&self.text, &self.request)
    }

    /// Finds the request that the key stands for, or else makes this one the first.
    async fn recall(&self, desk: &Desk) -> Result<Recalled, Error> {
        let flight = match locked(&desk.in_flight.0).entry(self.text.clone()) {
            Entry::Vacant(entry) => {
                entry.insert(None);
                Some(Flight(desk.in_flight.clone(), self.text.clone()))
            }
            Entry::Occupied(entry) => match entry.get() {
                Some(request) if *request == self.request => return Err(in_flight()),
                Some(_) => return Err(key_reused()),
                // Repeats of a finished request do not get in each other's way.
                None => None,
            },
        };
        let recalled = desk.engine.recall(&self.receipt()).await?;
        if let Recalled::Nothing = recalled {
            let flight = flight.ok_or_else(in_flight)?;
            locked(&desk.in_flight.0).insert(self.text.clone(), Some(self.request.clone()));
            self.flight.get_or_init(|| flight);
        }
        Ok(recalled)
    }
}

impl Client {
    /// Has `write` done, unless the key says that it was. `write` commits the caller's receipt with its effect.
    pub(super) async fn once<F>(&self, write: impl FnOnce(Client) -> F) -> Result<Option<Done>, Error>
    where
        F: Future<Output = Result<Option<Done>, Error>> + Send + 'static,
    {
        if let Some(key) = &self.key
            && let Recalled::Done(done) = key.recall(&self.desk).await?
        {
            return Ok(done);
        }
        if !self.desk.life.is_serving() {
            return Err(shutting_down());
        }
        let (client, write) = (self.clone(), Box::pin(write(self.clone())));
        joined(tokio::spawn(async move { client.settle(write.await).await })).await
    }

    async fn settle(&self, outcome: Result<Option<Done>, Error>) -> Result<Option<Done>, Error> {
        let Some(receipt) = self.key.as_ref().map(Key::receipt) else { return outcome };
        match outcome {
            // Only the commit that holds the receipt gives an overview.
            Ok(Some(done)) if done.overview.is_some() => Ok(Some(done)),
            Ok(done) => self.engine().acknowledge(&receipt, done).await,
            Err(error) if error.code == Code::NotSettled => Err(error),
            // Another server may have been quicker with the same request.
            Err(error) => match self.engine().recall(&receipt).await? {
                Recalled::Done(done) => Ok(done),
                Recalled::Nothing => Err(error),
            },
        }
    }

    /// `once`, for a write that always concerns a run. The run is then looked at, in case it can go on.
    pub(super) async fn once_on_run<F>(&self, write: impl FnOnce(Client) -> F) -> Result<Done, Error>
    where
        F: Future<Output = Result<Done, Error>> + Send + 'static,
    {
        let desk = self.desk.clone();
        let done = self.once(|client| {
            let write = write(client);
            async move { write.await.inspect(|done| desk.look_at(done)).map(Some) }
        });
        done.await?.ok_or_else(|| Error::new(Code::StoreDamaged, "the receipt of the idempotency key names no run"))
    }
}
