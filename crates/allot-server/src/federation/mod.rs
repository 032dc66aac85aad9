//! A region among others. None of this runs on a node that has no coordinator configured.
//!
//! ```text
//!  coordinator ──► inbound    terms, exchanges of shares, changesets to import
//!  coordinator ◄── homes      changes to the rules that are not this region's alone
//!  regions     ◄─► overrides  emergency overrides, with no coordinator
//! ```

mod homes;
mod inbound;
pub mod link;
mod overrides;
mod proxy;
mod throttling;

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_lease::global::{Stake, Subject};
use allot_net::{Address, Clock, Transport};
use allot_raft::Host;
use allot_rules::{BucketKey, Name};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tonic::Status;

pub use self::inbound::Inbound;
pub use self::link::COORDINATOR;
use self::link::{Call, Remote};
pub use self::proxy::ToCoordinator;
use crate::bounds::LINK_CALL_WITHIN;
use crate::region::Region;

pub struct Federation {
    region: Name,
    coordinator: Remote,
    host: Host<Region>,
    transport: Transport,
    clock: Clock,
    /// Connections to the other regions of the directory.
    neighbours: Mutex<BTreeMap<Name, Arc<Remote>>>,
}

impl Federation {
    /// `None` with no coordinators.
    pub fn new(
        coordinators: &[Address],
        host: &Host<Region>,
        transport: &Transport,
        clock: &Clock,
    ) -> Option<Arc<Self>> {
        (!coordinators.is_empty()).then(|| {
            Arc::new(Self {
                region: host.group().config().cluster.as_str().into(),
                coordinator: Remote::new(COORDINATOR.into(), coordinators, transport),
                host: host.clone(),
                transport: transport.clone(),
                clock: clock.clone(),
                neighbours: Mutex::default(),
            })
        })
    }

    /// The other regions, as this node's replica has them.
    pub fn neighbours(&self) -> Vec<Arc<Remote>> {
        let (directory, mut known) = (self.host.read().directory.clone(), self.neighbours.lock());
        let connect = |(name, addresses): (Name, Vec<Address>)| {
            let kept = known.remove(&name).filter(|remote| remote.has_addresses(&addresses));
            (name.clone(), kept.unwrap_or_else(|| Arc::new(Remote::new(name, &addresses, &self.transport))))
        };
        *known =
            directory.regions.into_iter().filter(|(name, _)| *name != self.region).map(connect).collect();
        known.values().cloned().collect()
    }

    /// What each of the other regions has of a bucket.
    pub async fn stakes(&self, subject: Subject) -> Vec<(Name, Result<Stake, Status>)> {
        self.ask_neighbours(&Call::Stake(subject)).await
    }

    /// Fills a bucket in the other regions.
    pub async fn reset(&self, key: BucketKey) -> Result<(), Status> {
        for (region, answer) in self.ask_neighbours::<()>(&Call::Reset(key)).await {
            answer.map_err(|cause| {
                Status::failed_precondition(format!(
                    "the bucket was filled in the regions that answered, but not in {region}: {}; try again",
                    cause.message()
                ))
            })?;
        }
        Ok(())
    }

    async fn ask_neighbours<R: DeserializeOwned>(&self, call: &Call) -> Vec<(Name, Result<R, Status>)> {
        let ask = |remote: Arc<Remote>| async move {
            (remote.name.clone(), remote.find_leader(call, LINK_CALL_WITHIN).await)
        };
        join_all(self.neighbours().into_iter().map(ask)).await
    }
}
