//! The connection to Temporal, and waking runs through it.

use std::path::Path;
use std::time::Duration;

use sprag_core::{Code, Error};
use sprag_runtime::BoxFuture;
use sprag_runtime::cluster::{Lane, Scheduler, Settings, Tls, host};
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, Connection, ConnectionOptions, TlsOptions, Url, WorkflowStartOptions,
};

use crate::workflow::{Run, Task};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    /// A worker that has been silent for so long loses its turn. That is of no use before the store's lease has run out.
    pub(crate) patience: Duration,
}

/// The key is left out of whatever the SDK or the server has said.
pub(crate) fn failure(settings: &Settings, what: &str, cause: &dyn std::error::Error) -> Error {
    let deepest = std::iter::successors(Some(cause), |it| it.source()).last().unwrap_or(cause).to_string();
    let cause = settings.api_key.iter().fold(deepest, |text, key| text.replace(key, "[key]"));
    let message = format!("{what} Temporal at {}: {}", settings.address, sprag_core::value::shorten(&cause, 500));
    Error::new(Code::ClusterFailed, message).hint("check that it runs, and `temporal` in `sprag.yaml`")
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let unread =
        |why| Error::new(Code::InvalidResource, format!("`temporal.tls`: cannot read `{}`: {why}", path.display()));
    std::fs::read(path).map_err(unread)
}

fn tls_options(Tls { ca, identity, server_name }: &Tls) -> Result<TlsOptions, Error> {
    let identity = identity.as_ref().map(|(certificate, key)| {
        Ok::<_, Error>(
            ClientTlsOptions::builder().client_cert(read(certificate)?).client_private_key(read(key)?).build(),
        )
    });
    Ok(TlsOptions::builder()
        .maybe_server_root_ca_cert(ca.as_deref().map(read).transpose()?)
        .maybe_domain(server_name.clone())
        .maybe_client_tls_options(identity.transpose()?)
        .build())
}

impl Cluster {
    /// `lease` is that of the store.
    pub async fn connect(settings: Settings, lease: Duration) -> Result<Self, Error> {
        let unreached = |cause: &dyn std::error::Error| failure(&settings, "cannot reach", cause);
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        let url = Url::parse(&format!("{scheme}://{}", settings.address)).map_err(|why| unreached(&why))?;
        let options = ConnectionOptions::new(url)
            .identity(format!("{}@{}", std::process::id(), host()))
            .maybe_tls_options(settings.tls.as_ref().map(tls_options).transpose()?)
            .maybe_api_key(settings.api_key.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .build();
        let connected = tokio::time::timeout(2 * CONNECT_TIMEOUT, Connection::connect(options)).await;
        let connection = connected.map_err(|why| unreached(&why))?.map_err(|why| unreached(&why))?;
        let client = Client::new(connection, ClientOptions::new(&settings.namespace).build());
        let cluster = Self {
            client: client.map_err(|why| unreached(&why))?,
            patience: lease.max(Duration::from_secs(3)),
            settings,
        };
        cluster.check_namespace().await.map(|()| cluster)
    }

    async fn check_namespace(&self) -> Result<(), Error> {
        use temporalio_client::grpc::WorkflowService;
        use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;

        let request = DescribeNamespaceRequest { namespace: self.settings.namespace.clone(), ..Default::default() };
        let described = self.client.clone().describe_namespace(temporalio_client::tonic::Request::new(request)).await;
        described
            .map(drop)
            .map_err(|status| failure(&self.settings, "cannot use", &std::io::Error::other(status.message())))
    }
}

impl Scheduler for Cluster {
    fn wake(&self, run: String) -> BoxFuture<Result<(), Error>> {
        let (client, settings, queue) = (self.client.clone(), self.settings.clone(), &self.settings.task_queue);
        let options = WorkflowStartOptions::new(queue, format!("{queue}/{run}")).build();
        let task = Task { run, lane: Lane::Any, patience_ms: self.patience.as_millis() as u64 };
        Box::pin(async move {
            let signalled = client.signal_with_start_workflow(Run::run, task, Run::wake, (), options).await;
            signalled.map(drop).map_err(|why| failure(&settings, "cannot signal", &why))
        })
    }
}
