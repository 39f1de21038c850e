//! Makes a server a worker of Temporal.

use std::sync::Arc;
use std::time::Duration;

use sprag_core::Error;
use sprag_runtime::cluster::Settings;
use sprag_server::Server;
use sprag_temporal::Cluster;

pub struct Membership(Arc<Cluster>);

impl Membership {
    pub async fn connect(settings: Settings, lease: Duration) -> Result<Self, Error> {
        Ok(Self(Arc::new(Cluster::connect(settings, lease).await?)))
    }

    /// It ends when the server has drained, or with a fault that no retry cures.
    pub fn work(self, server: &Arc<Server>) -> impl Future<Output = Result<(), Error>> + use<> {
        let (worker, seats, server) = (server.join(self.0.clone()), server.seats(), server.clone());
        self.0.work(worker, seats, async move { server.draining().await })
    }
}
