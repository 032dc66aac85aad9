//! `allot serve`: one node of a region, or of the coordinator.

pub mod config;
mod coordinator;

use std::pin::pin;
use std::sync::Arc;

use allot_net::Clock;
use allot_raft::Fault;
use allot_rocksdb::RocksDisk;
use allot_server::Node;
use allot_server::coordinator::Coordinator;
use anyhow::Result;

use self::config::{ConfigArgs, Loaded};
use crate::logging::LogArgs;
use crate::output::{Format, print_json};

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    config: ConfigArgs,
    /// Check the configuration, and exit without touching the data directory
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    log: LogArgs,
}

enum Running {
    Region(Node),
    Coordinator(Coordinator),
}

impl Running {
    async fn stopped(&self) -> Fault {
        match self {
            Self::Region(node) => node.stopped().await,
            Self::Coordinator(node) => node.stopped().await,
        }
    }

    async fn shutdown(self) {
        match self {
            Self::Region(node) => node.shutdown().await,
            Self::Coordinator(node) => node.shutdown().await,
        }
    }
}

impl Serve {
    pub async fn run(self, format: Format) -> Result<()> {
        let Loaded { config, coordinator, data_dir } = self.config.load()?;
        let (region, id, grpc) = (config.raft.cluster.clone(), config.raft.node, config.grpc.clone());
        if self.check {
            match format {
                Format::Text => {
                    outln!("The configuration is valid: node {id} of {region}, with gRPC on {grpc}.")
                }
                Format::Json => print_json(&serde_json::json!({"region": region, "node": id, "grpc": grpc})),
            }
            return Ok(());
        }
        self.log.install();
        allow_many_connections();
        let mut stop = pin!(crate::stop::requested()?);
        let start = async {
            let directory = data_dir.clone();
            let disk = allot_net::run_blocking(move || RocksDisk::open(&directory)).await?;
            let (disk, clock) = (Arc::new(disk), Clock::system());
            anyhow::Ok(match coordinator {
                None => Running::Region(Node::start(config, disk, clock).await?),
                Some(settings) => {
                    Running::Coordinator(Coordinator::start(config, settings, disk, clock).await?)
                }
            })
        };
        let node = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            node = start => node?,
        };
        tracing::info!(region, node = id, %grpc, ?data_dir, version = env!("CARGO_PKG_VERSION"), "serving");
        tokio::select! {
            biased;
            fault = node.stopped() => {
                return Err(anyhow::Error::new(fault).context(format!("node {id} on {} has stopped", data_dir.display())));
            }
            () = stop => tracing::info!("stopping"),
        }
        node.shutdown().await;
        Ok(())
    }
}

/// Each edge takes a file descriptor, and shells and service managers still start a process with 1,024.
fn allow_many_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = 2 * u64::from(allot_net::bounds::MAX_CONNECTIONS);
    let raised = limit.maximum.map_or(wanted, |maximum| maximum.min(wanted));
    if limit.current.is_some_and(|current| current < raised)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit })
    {
        tracing::warn!(%error, limit = limit.current, "cannot raise the limit on open files");
    }
}
