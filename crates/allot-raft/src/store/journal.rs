//! The one writer of a disk. Writes keep their order, and all that queue up behind a sync share the next.

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::keys::Record;
use crate::bounds::{DISK_HANGS_AFTER, LAZY_WRITE_DELAY};
use crate::{Change, Disk, Key, codec};

type OnDurable = Box<dyn FnOnce(io::Result<()>) + Send>;

struct Write {
    changes: Vec<Change>,
    on_durable: Option<OnDurable>,
}

/// The queue needs no bound of its own: appends share their bytes with the log, and every other large
/// write is waited for.
#[derive(Clone)]
pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    queue: mpsc::UnboundedSender<Write>,
    failure: Arc<OnceLock<String>>,
}

impl Journal {
    pub(super) fn start(disk: Arc<dyn Disk>) -> Self {
        let (queue, writes) = mpsc::unbounded_channel();
        let failure = Arc::new(OnceLock::new());
        allot_net::spawn_detached(write_all(disk.clone(), writes, failure.clone()));
        Self { disk, queue, failure }
    }

    /// The first error that a write met. None has been tried since.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub(super) fn shares_disk_with(&self, other: &Self) -> bool {
        self.queue.same_channel(&other.queue)
    }

    /// Queues changes that a crash may lose.
    pub(super) fn write_lazily(&self, changes: Vec<Change>) {
        self.enqueue(Write { changes, on_durable: None });
    }

    pub(super) fn write_then(
        &self,
        changes: Vec<Change>,
        on_durable: impl FnOnce(io::Result<()>) + Send + 'static,
    ) {
        self.enqueue(Write { changes, on_durable: Some(Box::new(on_durable)) });
    }

    /// Queues changes at once. The future tells when they, and all before them, are durable.
    pub fn write(&self, changes: Vec<Change>) -> impl Future<Output = io::Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        self.write_then(changes, |result| drop(done.send(result)));
        async { outcome.await.map_err(|_| io::Error::other("the node is stopping"))? }
    }

    fn enqueue(&self, write: Write) {
        // The writer outlives every sender, unless the whole runtime is going down.
        let _ = self.queue.send(write);
    }

    pub(super) async fn read(&self, range: Range<Key>) -> io::Result<Vec<Bytes>> {
        self.disk.read(range).await
    }

    pub(super) async fn read_record<T: DeserializeOwned>(&self, record: Record) -> io::Result<Option<T>> {
        Ok(self.read(record.range()).await?.first().map(|bytes| codec::decode(bytes)).transpose()?)
    }
}

#[derive(Default)]
struct Batch {
    changes: Vec<Change>,
    waiters: Vec<OnDurable>,
}

impl Batch {
    fn add(&mut self, write: Write) {
        self.changes.extend(write.changes);
        self.waiters.extend(write.on_durable);
    }

    async fn fill_until_awaited(&mut self, writes: &mut mpsc::UnboundedReceiver<Write>) {
        while self.waiters.is_empty()
            && let Some(write) = writes.recv().await
        {
            self.add(write);
        }
    }
}

/// A leader goes on committing through its followers while its own disk hangs, and its log would fill its memory.
async fn unless_hung(write: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    const STEPS: u32 = 10;
    let mut write = std::pin::pin!(write);
    // In steps, so that a pause of the whole process is not taken for it.
    for _ in 0..STEPS {
        if let Ok(result) = allot_net::timeout(DISK_HANGS_AFTER / STEPS, &mut write).await {
            return result;
        }
    }
    Err(io::Error::other(format!("the disk has not finished a write in {} s", DISK_HANGS_AFTER.as_secs())))
}

async fn write_all(
    disk: Arc<dyn Disk>,
    mut writes: mpsc::UnboundedReceiver<Write>,
    failure: Arc<OnceLock<String>>,
) {
    while let Some(first) = writes.recv().await {
        let mut batch = Batch::default();
        batch.add(first);
        let _ = allot_net::timeout(LAZY_WRITE_DELAY, batch.fill_until_awaited(&mut writes)).await;
        while let Ok(write) = writes.try_recv() {
            batch.add(write);
        }
        // After a failed write the disk's contents are unknown, and a later success could hide a hole.
        if failure.get().is_none()
            && let Err(error) = unless_hung(disk.write(batch.changes, !batch.waiters.is_empty())).await
        {
            failure.get_or_init(|| error.to_string());
        }
        for on_durable in batch.waiters {
            on_durable(failure.get().map_or(Ok(()), |cause| Err(io::Error::other(cause.clone()))));
        }
    }
}
