//! Keeps the log short, by count and by size.

use allot_net::watch;
use openraft::LogIdOptionExt;

use crate::Compaction;
use crate::bounds::MAX_DEFERRED_LOG_BYTES;
use crate::store::Store;
use crate::types::Raft;

/// Ends when Raft stops.
pub(super) async fn run(raft: Raft, store: Store, policy: Compaction, mut applied: watch::Receiver<u64>) {
    while applied.changed().await.is_ok() {
        let index = *applied.borrow();
        if is_due(&store, policy, index) && compact(&raft, &store, policy, index).await.is_none() {
            return;
        }
    }
}

fn is_due(store: &Store, policy: Compaction, applied: u64) -> bool {
    let (first_uncovered, snapshot_bytes) = store
        .images
        .current()
        .map_or((0, 0), |current| (current.meta.last_log_id.next_index(), current.snapshot.bytes()));
    let entries = (applied + 1).saturating_sub(first_uncovered);
    let bytes = store.log.bytes_of(first_uncovered..applied + 1);
    let is_long = entries >= policy.after_entries || bytes >= policy.after_bytes;
    is_long && bytes >= (snapshot_bytes / 2).min(MAX_DEFERRED_LOG_BYTES)
}

async fn compact(raft: &Raft, store: &Store, policy: Compaction, applied: u64) -> Option<()> {
    let mut progress = raft.watch_snapshot_progress();
    raft.trigger().snapshot().await.ok()?;
    let covered = progress.wait_until(|covered| covered.index() >= Some(applied)).await.ok()??.index;
    if let Some(last_dropped) =
        store.log.purge_point(covered, policy.after_entries / 4, policy.after_bytes / 4)
    {
        raft.trigger().purge_log(last_dropped).await.ok()?;
    }
    tracing::debug!(index = covered, "took a snapshot");
    Some(())
}
