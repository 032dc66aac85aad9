//! `allot cluster`: looking after a region's nodes.

mod backup;
mod status;

use allot_net::Address;
use allot_proto::v1;
use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use allot_raft::NodeId;
use anyhow::Result;

use crate::client::{Client, NodeArgs};
use crate::output::Format;

#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    nodes: NodeArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the leader and the state of every node
    Status,
    /// Add a node that is running on an empty data directory, or change a member's address
    Add {
        /// The `node` of its configuration
        id: NodeId,
        /// The host:port at which the other nodes reach its gRPC port
        address: Address,
    },
    /// Remove a node, running or not
    Remove { id: NodeId },
    /// Move leadership to another node
    TransferLeader {
        /// [default: the follower that is furthest along]
        id: Option<NodeId>,
    },
    /// Save the rules, their history and the buckets to a file, while the cluster runs
    Backup(backup::Backup),
    /// Fill a stopped node's empty data directory from a backup, as the first node of a new cluster
    Restore(backup::Restore),
    /// Make a stopped node a cluster by itself, after most of the nodes' data has been lost for good
    Recover(backup::Recover),
}

impl Cluster {
    pub async fn run(self, format: Format) -> Result<()> {
        let client = Client::new(self.nodes)?;
        macro_rules! call {
            ($method:ident, $message:expr) => {
                client.call(&$message, async |channel, request| {
                    ClusterServiceClient::new(channel).$method(request).await
                })
            };
        }
        let status = match self.command {
            Command::Status => call!(get_status, v1::GetStatusRequest {}).await?,
            Command::Add { id, address } => {
                call!(add_node, v1::AddNodeRequest { id, address: address.into() }).await?
            }
            Command::Remove { id } => call!(remove_node, v1::RemoveNodeRequest { id }).await?,
            Command::TransferLeader { id } => {
                call!(transfer_leader, v1::TransferLeaderRequest { to: id }).await?
            }
            Command::Backup(backup) => return backup.run(&client, format).await,
            Command::Restore(restore) => return restore.run(format).await,
            Command::Recover(recover) => return recover.run(format).await,
        };
        format.show(&status, |status| {
            outln!("{}", status::describe(status));
            Ok(())
        })
    }
}
