//! The one way in which a client changes anything: at most once for each idempotency key, and whole even if the client
//! hangs up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use sprag_core::value::digest;
use sprag_core::{Code, Error, Value};
use sprag_runtime::{Done, Recalled, Receipt, in_flight};

use super::Client;
use crate::life::shutting_down;
use crate::{invalid, joined, locked};

const MAX_KEY: usize = 255;

/// The keys of the first requests that this process is at work on, each with what its request says.
#[derive(Clone, Default)]
pub(crate) struct InFlight(Arc<Mutex<HashMap<String, String>>>);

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

    fn refusal(&self, flying: &HashMap<String, String>) -> Result<(), Error> {
        match flying.get(&self.text) {
            None => Ok(()),
            Some(request) if *request == self.request => Err(in_flight()),
            Some(_) => Err(sprag_runtime::key_reused()),
        }
    }

    fn take_off(&self, all: &InFlight) -> Result<(), Error> {
        let mut flying = locked(&all.0);
        self.refusal(&flying)?;
        flying.insert(self.text.clone(), self.request.clone());
        self.flight.get_or_init(|| Flight(all.clone(), self.text.clone()));
        Ok(())
    }
}

impl Client {
    /// Has `write` done, unless the key says that it was. `write` commits the caller's receipt with its effect.
    pub(super) async fn once<F>(&self, write: impl FnOnce(Client) -> F) -> Result<Option<Done>, Error>
    where
        F: Future<Output = Result<Option<Done>, Error>> + Send + 'static,
    {
        if let Some(key) = &self.key {
            // Repeats of a finished request do not get in each other's way.
            if let Recalled::Done(done) = self.engine().recall(&key.receipt()).await? {
                return key.refusal(&locked(&self.desk.in_flight.0)).map(|()| done);
            }
            key.take_off(&self.desk.in_flight)?;
            if let Recalled::Done(done) = self.engine().recall(&key.receipt()).await? {
                return Ok(done);
            }
        }
        if !self.desk.life.is_serving() {
            return Err(shutting_down());
        }
        let (client, write) = (self.clone(), write(self.clone()));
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
