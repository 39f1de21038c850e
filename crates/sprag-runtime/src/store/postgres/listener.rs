//! Notifications. Topics are hashed into buckets, so a payload stays short and names nothing.

use std::collections::BTreeSet;
use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::fault::Fault;
use super::pool::Pool;
use crate::store::Topic;

/// All of them, with commas, fit in the 8,000 bytes of a payload.
const BUCKETS: usize = 1024;
const CHECK: Duration = Duration::from_millis(250);

pub(super) fn bucket(topic: Topic<'_>) -> usize {
    let (kind, name) = match topic {
        Topic::Run(name) => (0, name),
        Topic::Queue(name) => (1, name),
        Topic::Records(name) => (2, name),
    };
    let hash = blake3::Hasher::new().update(&[kind]).update(name.as_bytes()).finalize();
    usize::from(u16::from_le_bytes([hash.as_bytes()[0], hash.as_bytes()[1]])) % BUCKETS
}

pub(super) fn payload(buckets: &BTreeSet<usize>) -> String {
    buckets.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

pub(super) struct Listener {
    pool: Arc<Pool>,
    buckets: Vec<watch::Sender<()>>,
    started: Once,
}

impl Listener {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { pool, buckets: (0..BUCKETS).map(|_| watch::Sender::new(())).collect(), started: Once::new() }
    }

    pub fn subscribe(self: &Arc<Self>, runtime: &Handle, topic: Topic<'_>) -> watch::Receiver<()> {
        let news = self.buckets[bucket(topic)].subscribe();
        self.started.call_once(|| drop(runtime.spawn(self.clone().keep_listening())));
        news
    }

    /// Whoever waits looks for itself every so often, and meets any fault of the server there.
    async fn keep_listening(self: Arc<Self>) {
        loop {
            let (Ok(()) | Err(_)) = self.listen().await;
            tokio::time::sleep(CHECK).await;
        }
    }

    async fn listen(self: &Arc<Self>) -> Result<(), Fault> {
        let listener = self.clone();
        let ring = move |payload: &str| {
            let named = payload.split(',').filter_map(|bucket| listener.buckets.get(bucket.parse::<usize>().ok()?));
            named.for_each(|bucket| bucket.send_replace(()));
        };
        let link = self.pool.connect(ring).await?;
        link.client.batch_execute(&format!("LISTEN \"{}\"", self.pool.url.schema)).await?;
        // Anything may have happened while nobody listened.
        self.buckets.iter().for_each(|bucket| bucket.send_replace(()));
        while !link.client.is_closed() {
            tokio::time::sleep(CHECK).await;
        }
        Ok(())
    }
}
