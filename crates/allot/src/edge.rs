//! `allot edge`: the sidecar.

use std::path::PathBuf;
use std::time::Duration;

use allot_edge::{Config, Limiter};
use allot_net::{Address, Listener, Transport};
use allot_sidecar::Sidecar;

use crate::args;
use crate::logging::LogArgs;
use crate::security::Credentials;

#[derive(clap::Args)]
pub struct Args {
    /// The gRPC host:port of the region's nodes, with commas
    #[arg(long, env = "ALLOT_ADDR", value_delimiter = ',', default_value = crate::client::DEV_NODES)]
    addr: Vec<Address>,
    /// Where to serve gRPC and Envoy: host:port or unix:PATH, or several with commas
    #[arg(long, value_delimiter = ',', value_name = "ADDR", default_value = "127.0.0.1:7406")]
    grpc: Vec<Address>,
    /// Where to serve HTTP, in the same form
    #[arg(long, value_delimiter = ',', value_name = "ADDR", default_value = "127.0.0.1:7407")]
    http: Vec<Address>,
    /// What operators see this edge as [default: the host's name]
    #[arg(long)]
    name: Option<String>,
    /// Where to keep the last rules, so that the edge can start during an outage
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How long a request may wait for the region before on_outage decides it [default: 15ms]
    #[arg(long, value_parser = args::duration, value_name = "TIME")]
    ask_timeout: Option<Duration>,
    /// How long to go on serving after SIGTERM, with readiness down, so that callers can move away
    #[arg(long, value_parser = args::duration, value_name = "TIME", default_value = "2s")]
    drain: Duration,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    log: LogArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        self.log.install();
        let stop = crate::stop::requested()?;
        let mut config = Config::new(self.addr);
        config.transport = self.credentials.transport()?;
        let grpc = listen(&self.grpc, "gRPC").await?;
        let http = listen(&self.http, "HTTP").await?;
        config.name =
            self.name.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into());
        config.state_dir = self.data_dir;
        config.ask_timeout = self.ask_timeout.unwrap_or(config.ask_timeout);
        Sidecar { limiter: Limiter::connect(config), grpc, http, drain: self.drain }.serve(stop).await;
        Ok(())
    }
}

async fn listen(addresses: &[Address], protocol: &str) -> anyhow::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for address in addresses {
        let listener = Transport::plaintext().listen(address).await?;
        if !address.is_loopback() {
            tracing::warn!(%address, "a sidecar has no authentication: whoever reaches this can spend and refund tokens");
        }
        tracing::info!(address = %listener.address(), "serving {protocol}");
        listeners.push(listener);
    }
    Ok(listeners)
}
