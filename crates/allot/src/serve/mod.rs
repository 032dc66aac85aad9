//! `allot serve`: one node of a region.

pub mod config;

use std::pin::pin;
use std::sync::Arc;

use allot_net::Clock;
use allot_rocksdb::RocksDisk;
use allot_server::Node;
use anyhow::Result;

use self::config::ConfigArgs;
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

impl Serve {
    pub async fn run(self, format: Format) -> Result<()> {
        let (config, data_dir) = self.config.load()?;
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
        let mut stop = pin!(crate::stop::requested()?);
        let start = async {
            let directory = data_dir.clone();
            let disk = allot_net::run_blocking(move || RocksDisk::open(&directory)).await?;
            anyhow::Ok(Node::start(config, Arc::new(disk), Clock::system()).await?)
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
