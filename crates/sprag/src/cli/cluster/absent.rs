//! What a build without the feature `temporal` has in place of a worker.

use std::sync::Arc;
use std::time::Duration;

use sprag_core::{Code, Error};
use sprag_runtime::cluster::Settings;
use sprag_server::Server;

pub enum Membership {}

impl Membership {
    pub async fn connect(_: Settings, _: Duration) -> Result<Self, Error> {
        Err(Error::new(Code::InvalidResource, "this sprag was built without the feature `temporal`")
            .hint("build it with `--features temporal`, or take `temporal` out of `sprag.yaml`"))
    }

    pub fn work(self, _: &Arc<Server>) -> std::future::Pending<Result<(), Error>> {
        match self {}
    }
}
