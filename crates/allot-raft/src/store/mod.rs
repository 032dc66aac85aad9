//! The log and the snapshots, on a [`Disk`].

mod applier;
mod images;
mod journal;
mod keys;
mod log;

use std::sync::Arc;

pub(crate) use applier::Applier;
pub(crate) use images::{Image, Images};
pub(crate) use journal::Journal;
pub(crate) use log::Log;
use serde::{Deserialize, Serialize};

use self::keys::Record;
use crate::types::{DiskId, RAFT_FORMAT};
use crate::{Disk, Fault, NodeId};

/// Whose a disk is. Written once, before anything else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub cluster: String,
    pub node: NodeId,
    pub disk: DiskId,
}

#[derive(Clone)]
pub(crate) struct Store {
    pub identity: Identity,
    pub journal: Journal,
    pub log: Log,
    pub images: Images,
}

impl Store {
    /// Claims an empty disk for this node, or checks that it is this node's and loads it.
    pub async fn open(
        disk: Arc<dyn Disk>,
        cluster: &str,
        node: NodeId,
        machine_format: u32,
    ) -> Result<Self, Fault> {
        let journal = Journal::start(disk);
        let format = (RAFT_FORMAT, machine_format);
        if let Some(found) = journal.read_record::<(u32, u32)>(Record::Format).await?
            && found != format
        {
            let show = |(raft, machine)| format!("{raft}.{machine}");
            return Err(Fault::Format { found: show(found), expected: show(format) });
        }
        let identity = match journal.read_record::<Identity>(Record::Identity).await? {
            Some(identity) if identity.cluster == cluster && identity.node == node => identity,
            Some(Identity { cluster, node, .. }) => return Err(Fault::ForeignDisk { cluster, node }),
            None => {
                let identity = Identity { cluster: cluster.to_owned(), node, disk: allot_net::random_u64() };
                journal.write(vec![Record::Format.put(&format), Record::Identity.put(&identity)]).await?;
                identity
            }
        };
        let log = Log::load(journal.clone()).await?;
        let images = Images::load(journal.clone()).await?;
        Ok(Self { identity, journal, log, images })
    }

    pub async fn renew_disk_id(&mut self) -> std::io::Result<DiskId> {
        self.identity.disk = allot_net::random_u64();
        self.journal.write(vec![Record::Identity.put(&self.identity)]).await?;
        Ok(self.identity.disk)
    }
}
