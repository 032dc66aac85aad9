//! Backups, and the two ways to start a cluster from what is left of another.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use allot_proto::v1::{BackupRequest, GetStatusRequest};
use allot_raft::backup::{Reader, Summary};
use allot_raft::offline;
use allot_rocksdb::RocksDisk;
use allot_server::coordinator::Machine;
use allot_server::region::Region;
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::status::size;
use crate::client::{CallError, Client};
use crate::output::{Clean, Format, print_json};
use crate::serve::config::{ConfigArgs, Loaded};

#[derive(clap::Args)]
pub struct Backup {
    /// Where to write it. A file that is there is replaced only by a whole backup
    #[arg(long, short)]
    file: PathBuf,
    /// Take what one node has, even if no leader confirms that it is everything
    #[arg(long)]
    allow_stale: bool,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file made by `allot cluster backup`
    #[arg(long, short)]
    file: PathBuf,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(clap::Args)]
pub struct Recover {
    #[command(flatten)]
    config: ConfigArgs,
    /// Confirm that the other nodes' data is gone, and that writes which never reached this node are lost
    #[arg(long)]
    yes: bool,
}

fn open(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).with_context(|| format!("cannot read {}", path.display()))
}

fn verify(path: &Path) -> Result<Summary> {
    Reader::open(open(path)?).and_then(Reader::verify).with_context(|| path.display().to_string())
}

impl Backup {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let cannot_write = || format!("cannot write {}", self.file.display());
        let path = std::path::absolute(&self.file).with_context(cannot_write)?;
        let directory = path.parent().with_context(cannot_write)?;
        let mut partial = tempfile::NamedTempFile::new_in(directory).with_context(cannot_write)?;
        let request = BackupRequest { allow_stale: self.allow_stale };
        let call = client.call(&request, async |channel, mut request| {
            // A large state takes as long as it takes. The connection's pings notice a dead node.
            request.metadata_mut().remove("grpc-timeout");
            let limit = allot_raft::bounds::MAX_MESSAGE_BYTES;
            ClusterServiceClient::new(channel).max_decoding_message_size(limit).backup(request).await
        });
        let (mut pieces, mut bytes) = (call.await?, 0);
        while let Some(piece) = pieces.message().await.map_err(CallError)? {
            partial.write_all(&piece.data).with_context(cannot_write)?;
            bytes += piece.data.len() as u64;
        }
        partial.as_file().sync_all().with_context(cannot_write)?;
        let Summary { cluster, index, .. } = verify(partial.path())?;
        partial.persist(&path).with_context(cannot_write)?;
        File::open(directory).and_then(|directory| directory.sync_all()).with_context(cannot_write)?;
        match format {
            Format::Text => {
                outln!(
                    "Saved region {} up to entry {index} in {} ({}).",
                    Clean(cluster),
                    self.file.display(),
                    size(bytes)
                );
            }
            Format::Json => print_json(&json!({"region": cluster, "index": index, "bytes": bytes})),
        }
        Ok(())
    }
}

impl Restore {
    pub async fn run(self, format: Format) -> Result<()> {
        let Loaded { config, coordinator, data_dir } = self.config.load()?;
        let Summary { cluster, index, .. } = verify(&self.file)?;
        ensure!(
            cluster == config.raft.cluster,
            "the backup is of region {cluster:?}, and the configuration is for {:?}. To copy rules to another \
             region, use `allot export` and `allot apply`",
            config.raft.cluster
        );
        let disk = Arc::new(RocksDisk::open(&data_dir)?);
        let restored = match coordinator {
            None => offline::restore::<Region>(&config.raft, disk, open(&self.file)?).await,
            Some(_) => offline::restore::<Machine>(&config.raft, disk, open(&self.file)?).await,
        };
        restored.with_context(|| format!("cannot restore into {}", data_dir.display()))?;
        report_sole_member(&config.raft, index, format);
        Ok(())
    }
}

impl Recover {
    pub async fn run(self, format: Format) -> Result<()> {
        let Loaded { config, coordinator, data_dir } = self.config.load()?;
        ensure!(data_dir.is_dir(), "there is no data directory {}", data_dir.display());
        for address in config.raft.members.values() {
            let mut request = tonic::Request::new(GetStatusRequest {});
            request.set_timeout(Duration::from_secs(3));
            let status = ClusterServiceClient::new(config.transport.channel(address.clone()))
                .get_status(request)
                .await;
            if let Some(leader) = status.ok().and_then(|status| status.into_inner().leader) {
                bail!(
                    "the cluster is working, with node {leader} as its leader, and recovering would split it in two"
                );
            }
        }
        ensure!(
            self.yes,
            "this makes node {} a cluster by itself, and loses every write that had not reached it. If a majority \
             of the nodes can be started again, do that. Otherwise repeat this with --yes",
            config.raft.node
        );
        let disk = Arc::new(RocksDisk::open(&data_dir)?);
        let recovered = match coordinator {
            None => offline::recover::<Region>(&config.raft, disk).await,
            Some(_) => offline::recover::<Machine>(&config.raft, disk).await,
        };
        let index = recovered.with_context(|| format!("cannot recover {}", data_dir.display()))?;
        report_sole_member(&config.raft, index, format);
        Ok(())
    }
}

fn report_sole_member(config: &allot_raft::Config, index: u64, format: Format) {
    let allot_raft::Config { cluster, node, members, .. } = config;
    if format == Format::Json {
        return print_json(&json!({"region": cluster, "node": node, "index": index}));
    }
    outln!("Node {node} is now the only member of {cluster}, with everything up to entry {index}. Start it.");
    if members.len() > 1 {
        outln!("Then start each other node on an empty data directory, and add it:");
    }
    for (id, address) in members.iter().filter(|(id, _)| *id != node) {
        outln!("  allot cluster add {id} {address} --addr {}", members[node]);
    }
}
