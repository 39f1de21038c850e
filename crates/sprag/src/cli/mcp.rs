//! `mcp`: serves one client on stdin and stdout, until it leaves or a signal comes.

use std::time::Duration;

use clap::Args;
use sprag_core::Error;
use sprag_server::{MCP_WAIT, Server, Stdio, parse_wait};

use super::serve::{Log, Served, drain_after, tell_left};
use super::signals::Signals;
use super::{Exit, Session, print};

#[derive(Args)]
pub struct Mcp {
    #[command(flatten)]
    served: Served,
    /// How long a call waits for its run before it says that the run is not done. Keep it below the client's timeout
    #[arg(long, value_name = "DURATION", default_value = MCP_WAIT, value_parser = parse_wait)]
    wait: Duration,
}

pub async fn mcp(session: &Session, Mcp { served, wait }: Mcp) -> Result<Exit, Error> {
    let (log, signals) = (Log::start()?, Signals::listen()?);
    let site = log.site(session, &served);
    log.flush();
    let site = site?;
    if site.workflows().is_empty() {
        print::note(&format!("`{}` holds no workflow yet", served.folder.display()));
    }
    let server = Server::start(site, session.create()?)?;
    let mut client = Stdio::serve(&server, wait)?;
    let left = drain_after(client.left(), &server, served.grace, signals).await;
    client.finish().await;
    log.flush();
    Ok(tell_left(session, &left))
}
