//! Snapshots on the disk.
//!
//! An image is written block by block under a number of its own, and counts only once one record points
//! to it. So a crash at any moment leaves the old snapshot or the new one, and some blocks to sweep up.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Journal;
use super::keys::{self, Record};
use crate::Change;
use crate::types::{Snapshot, SnapshotMeta};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Extent {
    number: u64,
    blocks: u64,
    bytes: u64,
}

/// One snapshot's blocks. They are deleted with the last handle, unless they are the current snapshot's,
/// so a transfer that is under way keeps them.
pub(crate) struct Image {
    journal: Journal,
    extent: Extent,
    is_current: AtomicBool,
}

impl Image {
    pub fn blocks(&self) -> u64 {
        self.extent.blocks
    }

    pub fn bytes(&self) -> u64 {
        self.extent.bytes
    }

    pub async fn read(&self, block: u64) -> io::Result<Bytes> {
        let range = keys::block(self.extent.number, block)..keys::block(self.extent.number, block + 1);
        let missing =
            || io::Error::new(io::ErrorKind::InvalidData, format!("snapshot block {block} is missing"));
        self.journal.read(range).await?.pop().ok_or_else(missing)
    }

    /// Each block is synced by itself, so that the log's syncs never wait for more than one.
    pub async fn push(&mut self, block: Bytes) -> io::Result<()> {
        let key = keys::block(self.extent.number, self.extent.blocks);
        self.extent.blocks += 1;
        self.extent.bytes += block.len() as u64;
        self.journal.write(vec![Change::Put(key, block)]).await
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        if !self.is_current.load(SeqCst) {
            let number = self.extent.number;
            self.journal.write_lazily(vec![Change::Delete(keys::images(number..number + 1))]);
        }
    }
}

#[derive(Clone)]
pub(crate) struct Images(Arc<Shelf>);

struct Shelf {
    journal: Journal,
    next_number: AtomicU64,
    current: Mutex<Option<Snapshot>>,
}

impl Images {
    pub(super) async fn load(journal: Journal) -> io::Result<Self> {
        let record: Option<(SnapshotMeta, Extent)> = journal.read_record(Record::Snapshot).await?;
        let kept = record.as_ref().map_or(1, |(_, extent)| extent.number);
        let leftovers = [0..kept, kept + 1..u64::MAX];
        journal.write_lazily(leftovers.map(|numbers| Change::Delete(keys::images(numbers))).into());
        let current = record.map(|(meta, extent)| {
            let image = Image { journal: journal.clone(), extent, is_current: AtomicBool::new(true) };
            Snapshot { meta, snapshot: Arc::new(image) }
        });
        Ok(Self(Arc::new(Shelf {
            journal,
            next_number: AtomicU64::new(kept + 1),
            current: Mutex::new(current),
        })))
    }

    pub fn current(&self) -> Option<Snapshot> {
        self.0.current.lock().clone()
    }

    pub fn is_current(&self, image: &Arc<Image>) -> bool {
        self.current().is_some_and(|current| Arc::ptr_eq(&current.snapshot, image))
    }

    pub fn begin(&self) -> Image {
        let extent = Extent { number: self.0.next_number.fetch_add(1, SeqCst), blocks: 0, bytes: 0 };
        Image { journal: self.0.journal.clone(), extent, is_current: AtomicBool::new(false) }
    }

    /// The same image on this disk.
    pub(super) async fn adopt(&self, image: Arc<Image>) -> io::Result<Arc<Image>> {
        if image.journal.shares_disk_with(&self.0.journal) {
            return Ok(image);
        }
        let mut copy = self.begin();
        for block in 0..image.blocks() {
            copy.push(image.read(block).await?).await?;
        }
        Ok(Arc::new(copy))
    }

    /// Makes `snapshot` the one that a restart begins from, unless a later one got there first.
    pub async fn make_current(&self, snapshot: Snapshot) -> io::Result<()> {
        let durable = {
            let mut current = self.0.current.lock();
            if current.as_ref().is_some_and(|current| current.meta.last_log_id > snapshot.meta.last_log_id) {
                return Ok(());
            }
            // The record is queued before the old image can queue its own deletion.
            let record = Record::Snapshot.put(&(&snapshot.meta, snapshot.snapshot.extent));
            let durable = self.0.journal.write(vec![record]);
            if let Some(old) = current.replace(snapshot.clone()) {
                old.snapshot.is_current.store(false, SeqCst);
            }
            snapshot.snapshot.is_current.store(true, SeqCst);
            durable
        };
        durable.await
    }
}
