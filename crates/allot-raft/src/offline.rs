//! Work on the disk of a node that is not running. Both operations leave the node as the only member of
//! its group, to which others are then added.

use std::io::{self, Read};
use std::sync::Arc;

use allot_net::run_blocking;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{EntryPayload, LogIdOptionExt, Membership, RaftLogReader};

use crate::backup::{Reader, Summary};
use crate::store::Store;
use crate::types::{Entry, LogId, Member, Snapshot, SnapshotMeta, Vote};
use crate::{Config, Disk, Fault, StateMachine};

#[derive(Debug, thiserror::Error)]
pub enum OfflineError {
    #[error(transparent)]
    Store(#[from] Fault),

    #[error(transparent)]
    Backup(io::Error),

    #[error("the data directory already holds a cluster's data; restore into an empty one")]
    NotEmpty,

    #[error("the data directory holds no cluster's data; recover a node that has some, or restore a backup")]
    Empty,

    #[error("the node is not among `members` in its configuration, so its address is not known")]
    NoAddress,
}

impl From<io::Error> for OfflineError {
    fn from(error: io::Error) -> Self {
        Self::Store(error.into())
    }
}

/// Fills an empty disk from a backup, which may be of a group with another name.
pub async fn restore<M: StateMachine>(
    config: &Config,
    disk: Arc<dyn Disk>,
    backup: impl Read + Send + 'static,
) -> Result<Summary, OfflineError> {
    restore_format(config, disk, Box::new(backup), M::FORMAT).await
}

async fn restore_format(
    config: &Config,
    disk: Arc<dyn Disk>,
    backup: Box<dyn Read + Send>,
    machine_format: u32,
) -> Result<Summary, OfflineError> {
    let mut reader = run_blocking(|| Reader::open(backup)).await.map_err(OfflineError::Backup)?;
    if reader.machine_format != machine_format {
        let reason =
            format!("the backup's state has format {}; run the release that wrote it", reader.machine_format);
        return Err(OfflineError::Backup(io::Error::other(reason)));
    }
    let mut store = Store::open(disk, &config.cluster, config.node, machine_format).await?;
    if store.log.get_log_state().await?.last_log_id.is_some() {
        return Err(OfflineError::NotEmpty);
    }
    let mut image = store.images.begin();
    loop {
        let block;
        (block, reader) = run_blocking(move || (reader.next_block(), reader)).await;
        let Some(block) = block.map_err(OfflineError::Backup)? else { break };
        image.push(block).await?;
    }
    let last = LogId::new(reader.summary.term.into(), reader.summary.index);
    let meta = SnapshotMeta { last_log_id: Some(last), ..SnapshotMeta::default() };
    store.images.make_current(Snapshot { meta, snapshot: Arc::new(image) }).await?;
    store.log.purge(last).await?;
    make_sole_member(config, store, last).await?;
    Ok(reader.summary)
}

/// Starts the group anew from this node's log, after a majority of the disks have been lost for good.
/// Returns the index of the last entry that the node had. Anything later is lost.
pub async fn recover<M: StateMachine>(config: &Config, disk: Arc<dyn Disk>) -> Result<u64, OfflineError> {
    let mut store = Store::open(disk, &config.cluster, config.node, M::FORMAT).await?;
    // A crash just after a snapshot arrived leaves the log behind it.
    let covered = store.images.current().and_then(|current| current.meta.last_log_id);
    if let Some(covered) = covered
        && store.log.get_log_state().await?.last_log_id < Some(covered)
    {
        store.log.purge(covered).await?;
    }
    let last = store.log.get_log_state().await?.last_log_id.ok_or(OfflineError::Empty)?;
    make_sole_member(config, store, last).await?;
    Ok(last.index)
}

async fn make_sole_member(config: &Config, mut store: Store, last: LogId) -> Result<(), OfflineError> {
    let address = config.members.get(&config.node).ok_or(OfflineError::NoAddress)?.clone();
    // With a new disk id, a member of the old group that comes back cannot talk to this node.
    let member = Member { address, disk: store.renew_disk_id().await?, is_founder: true };
    let voted_term = store.log.read_vote().await?.map_or(0, |vote| vote.leader_id.term);
    let term = voted_term.max(last.leader_id.term) + 1;
    let log_id = LogId::new(term.into(), Some(last).next_index());
    let payload =
        EntryPayload::Membership(Membership::from(std::collections::BTreeMap::from([(config.node, member)])));
    store.log.save_vote(&Vote::new_committed(term, config.node)).await?;
    store.log.blocking_append([Entry { log_id, payload }]).await.map_err(io::Error::other)?;
    store.log.save_committed(Some(log_id)).await?;
    Ok(store.journal.write(Vec::new()).await?)
}
