//! Tells a client when the served workflows have changed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::{Value as Json, json};
use sprag_core::Value;
use sprag_core::plan::Workflow;

use super::message::{Fault, Kind, Outgoing, Request};
use super::methods::Outbox;
use crate::Server;
use crate::api::Client;
use crate::life::Phase;

/// The server reads the folder by itself. This is only a look at what it found.
const POLL: Duration = Duration::from_millis(250);

fn served(server: &Server) -> Vec<Arc<Workflow>> {
    server.shelf.contents().workflows().map(|(_, workflow)| workflow.clone()).collect()
}

fn are_same(old: &[Arc<Workflow>], new: &[Arc<Workflow>]) -> bool {
    old.len() == new.len() && old.iter().zip(new).all(|(old, new)| Arc::ptr_eq(old, new) || old.bundle == new.bundle)
}

/// A notification with these `params` for each change from now on. It never ends.
pub fn notifications(server: &Arc<Server>, params: Json) -> BoxStream<'static, Outgoing> {
    let changes = stream::unfold((server.clone(), served(server)), |(server, old)| async move {
        loop {
            tokio::time::sleep(POLL).await;
            let new = served(&server);
            if !are_same(&old, &new) {
                return Some(((), (server, new)));
            }
        }
    });
    changes.map(move |()| Outgoing::Notification("notifications/tools/list_changed", params.clone())).boxed()
}

/// `subscriptions/listen`, which has its result when the server drains.
pub async fn listen(client: &Client, request: &Request, outbox: &Outbox) -> Result<Json, Fault> {
    let filter = request.params.get("notifications").and_then(Value::as_object);
    let filter = filter.ok_or_else(|| Fault::params("`notifications` must be an object"))?;
    let is_wanted = filter.get("toolsListChanged") == Some(&true.into());
    let _permit = client.desk.open_stream().map_err(|error| Fault::of(Kind::Internal, &error))?;
    let marked = json!({"_meta": {"io.modelcontextprotocol/subscriptionId": request.id}});
    let (mut changes, mut granted) = (notifications(&client.server, marked.clone()), marked.clone());
    granted["notifications"] = if is_wanted { json!({"toolsListChanged": true}) } else { json!({}) };
    outbox.send(Outgoing::Notification("notifications/subscriptions/acknowledged", granted)).await;
    loop {
        tokio::select! {
            Some(change) = changes.next(), if is_wanted => outbox.send(change).await,
            () = client.server.life.reaches(Phase::Draining) => return Ok(marked),
        }
    }
}
