//! A call of a tool, and its bounded wait for a run.

use std::time::Duration;

use serde_json::json;
use sprag_core::journal::{Body, Overview, Status, Wait};
use sprag_core::value::shorten;
use sprag_core::{Error, Map, Time, Value};
use sprag_runtime::{Seen, now};
use tokio::time::{Instant, interval, timeout};

use super::message::Outgoing;
use super::methods::Outbox;
use crate::api::{Client, Key, Piece, Tail, Until};

/// How often a client that asked for progress hears that the run is still going.
const PULSE: Duration = Duration::from_secs(10);
const LONGEST_MESSAGE: usize = 1000;

pub struct Call<'a> {
    pub client: Client,
    pub tool: &'a str,
    /// The idempotency key in its `_meta`.
    pub key: Option<&'a str>,
    pub wait: Duration,
    /// Its `progressToken`.
    pub token: Option<&'a Value>,
    pub outbox: &'a Outbox,
}

/// Which of a run's emits are progress.
#[derive(Clone, Copy, PartialEq)]
pub enum Since {
    Start,
    Now,
}

/// Whether it waits only for timers, which all run out by `end`.
fn wakes_by(overview: &Overview, end: Time) -> bool {
    let (report, is_due) = (&overview.report, |wait: &Wait| matches!(wait, Wait::Timer { until, .. } if *until <= end));
    report.status == Status::Waiting && report.pending.iter().all(|entry| is_due(&entry.wait))
}

impl Call<'_> {
    /// The client for a write, with the call's idempotency key. `own` takes the place of that in `_meta`.
    pub fn writer(&self, own: Option<&str>, arguments: &Map) -> Result<Client, Error> {
        let key = |text| Key::new(text, &format!("tools/call {}", self.tool), &arguments.clone().into());
        Ok(Client { key: own.or(self.key).map(key).transpose()?, ..self.client.clone() })
    }

    /// Does a write, and gives the run's report once it has ended or parked, or as it is when the time is up. A repeat
    /// under the same key thus tells how the run stands now.
    pub async fn wait_after(
        &self,
        since: Since,
        write: impl Future<Output = Result<Overview, Error>>,
    ) -> Result<Overview, Error> {
        let _permit = self.client.desk.open_stream()?;
        let run = write.await?.report.run;
        let overview = match timeout(self.wait, self.follow(&run, since)).await {
            Ok(stopped) => stopped,
            Err(_) => self.client.engine().overview(&run).await,
        };
        overview.map_err(|error| {
            let message = format!("the run {run} took the request, and then could not be read: {}", error.message);
            Error { message, ..error }.hint("do not ask for it again: look at the run with `sprag_get_run`")
        })
    }

    async fn follow(&self, run: &str, since: Since) -> Result<Overview, Error> {
        let (engine, began, mut pulse) = (self.client.engine(), Instant::now(), interval(PULSE));
        let (end, mut from) = (now().after(self.wait), engine.latest(run).await?);
        let (mut told, mut count) = (if since == Since::Start { 0 } else { from.seq }, 0_u64);
        let mut tail = Tail::new(&self.client.desk, &from, Until::Stopped, engine.follow(run, 0).await?, None);
        let mut message = Some(format!("waiting for the run {run}"));
        pulse.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        pulse.reset();
        loop {
            if let Some((token, message)) = self.token.zip(message.take()) {
                count += 1;
                let params = json!({"progressToken": token, "progress": count, "message": message});
                self.outbox.send(Outgoing::Notification("notifications/progress", params)).await;
            }
            let piece = tokio::select! {
                piece = tail.next() => piece?,
                _ = pulse.tick() => {
                    message = Some(format!("waiting for the run {run}, for {}s so far", began.elapsed().as_secs()));
                    continue;
                }
            };
            match piece {
                Piece::Report(overview) if wakes_by(&overview, end) && self.client.server.life.is_serving() => {
                    from.seq = engine.latest(run).await?.seq.max(from.seq + 1);
                    tail = Tail::new(&self.client.desk, &from, Until::Stopped, engine.follow(run, 0).await?, None);
                }
                Piece::Report(overview) => return Ok(*overview),
                Piece::Event(seen) if seen.seq() > told && is_emit(&seen) => {
                    told = seen.seq();
                    message = seen.to_value()?.get("value").map(|value| shorten(&value.to_text(), LONGEST_MESSAGE));
                }
                Piece::Event(_) => {}
            }
        }
    }
}

fn is_emit(seen: &Seen) -> bool {
    matches!(seen, Seen::Event(event) if matches!(event.body, Body::Emit { .. }))
}
