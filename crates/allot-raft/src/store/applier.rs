//! Feeds committed entries and snapshots to the replica.

use std::io;
use std::sync::Arc;

use allot_net::{run_blocking, watch};
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::{Image, Images, Store};
use crate::Context;
use crate::replica::{Blocks, Replica, next_block};
use crate::types::{LogId, Reply, Snapshot, SnapshotMeta, StoredMembership, Types};

pub(crate) struct Applier {
    store: Store,
    replica: Arc<dyn Replica>,
    /// How far the replica has come.
    position: SnapshotMeta,
    applied: watch::Sender<u64>,
}

impl Applier {
    pub fn new(store: Store, replica: Arc<dyn Replica>) -> Self {
        Self { store, replica, position: SnapshotMeta::default(), applied: watch::Sender::new(0) }
    }

    /// The index of the last entry that the replica reflects.
    pub fn applied(&self) -> watch::Receiver<u64> {
        self.applied.subscribe()
    }

    fn announce(&self) {
        self.applied.send(self.position.last_log_id.map_or(0, |id| id.index));
    }
}

fn context(id: LogId, replayed: bool) -> Context {
    Context { term: id.leader_id.term, index: id.index, replayed }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = Arc<Image>;
    type SnapshotBuilder = View;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.position.last_log_id, self.position.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let id = entry.log_id;
            let mut reply = Reply::default();
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => {
                    let replayed = self.store.log.was_on_disk_at_start(id.index);
                    reply = self.replica.apply(&command.0, context(id, replayed))?;
                }
                EntryPayload::Membership(members) => {
                    self.position.last_membership = StoredMembership::new(Some(id), members);
                }
            }
            self.position.last_log_id = Some(id);
            if let Some(responder) = responder {
                responder.send(reply);
            }
            // A long catch-up must not keep heartbeats off this worker.
            tokio::task::coop::consume_budget().await;
        }
        self.announce();
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> View {
        let blocks = parking_lot::Mutex::new(Some(self.replica.snapshot()));
        View { images: self.store.images.clone(), meta: self.position.clone(), blocks }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Arc<Image>) -> io::Result<()> {
        let replayed = self.store.images.is_current(&image);
        let context = meta.last_log_id.map(|id| context(id, replayed)).unwrap_or_default();
        let mut restore = self.replica.begin_restore(context);
        for number in 0..image.blocks() {
            let block = image.read(number).await?;
            restore = run_blocking(move || restore.add(&block).map(|()| restore)).await?;
        }
        if !replayed {
            let snapshot = self.store.images.adopt(image).await?;
            self.store.images.make_current(Snapshot { meta: meta.clone(), snapshot }).await?;
        }
        run_blocking(|| restore.replace_live()).await;
        self.position = meta.clone();
        self.announce();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.store.images.current())
    }
}

/// The replica at one point of the log, on its way to the disk.
pub(crate) struct View {
    images: Images,
    meta: SnapshotMeta,
    /// Never contended: openraft wants a builder to be `Sync`.
    blocks: parking_lot::Mutex<Option<Blocks>>,
}

impl RaftSnapshotBuilder<Types> for View {
    type SnapshotData = Arc<Image>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let mut blocks = self.blocks.get_mut().take().expect("openraft uses a builder once");
        let mut image = self.images.begin();
        while let Some((block, rest)) = next_block(blocks).await? {
            image.push(block).await?;
            blocks = rest;
        }
        let snapshot = Snapshot { meta: self.meta.clone(), snapshot: Arc::new(image) };
        self.images.make_current(snapshot.clone()).await?;
        Ok(snapshot)
    }
}
