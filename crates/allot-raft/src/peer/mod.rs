//! Traffic between the nodes of a group.

mod client;
mod messages;
mod service;

use allot_net::{Address, Transport};
pub(crate) use client::Client;
pub(crate) use messages::{Call, Hello};
use openraft::RaftNetworkFactory;
pub use service::PeerService;
pub(crate) use service::peer_service;

use crate::types::{DiskId, Member, Types};
use crate::{Config, NodeId};

mod wire {
    tonic::include_proto!("allot.peer.v1");
}

/// What it takes to reach any node of the group.
#[derive(Clone)]
pub(crate) struct Peers {
    pub config: std::sync::Arc<Config>,
    pub transport: Transport,
    pub machine_format: u32,
}

impl Peers {
    pub fn address_of(&self, id: NodeId, member: &Member) -> Address {
        self.config.members.get(&id).filter(|_| member.is_founder).unwrap_or(&member.address).clone()
    }

    pub fn member(&self, id: NodeId, member: &Member) -> Client {
        Client::new(self, id, self.address_of(id, member), Some(member.disk))
    }

    /// A client for a node whose disk is not known, which will only answer [`Call::Hello`].
    pub fn stranger(&self, id: NodeId, address: Address) -> Client {
        Client::new(self, id, address, None::<DiskId>)
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Client;

    /// Each client has a connection of its own: heartbeats never queue behind a snapshot, and a campaign
    /// never inherits a connection that has silently died.
    async fn new_client(&mut self, target: NodeId, member: &Member) -> Client {
        self.member(target, member)
    }
}
