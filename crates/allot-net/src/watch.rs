//! A channel that keeps only the latest value.
//!
//! It works like tokio's, which wakes its receivers in a random order and so cannot be simulated.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::RwLock;
use tokio::sync::Notify;

/// A borrowed value. It blocks the sender, so never hold it across an `await`.
pub type Ref<'a, T> = parking_lot::RwLockReadGuard<'a, T>;

/// Every sender is gone, and the last value has been seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the sender is gone")]
pub struct Closed;

#[derive(Debug)]
struct Shared<T> {
    value: RwLock<T>,
    /// Advanced under the write lock, so that it matches the value under a read lock.
    version: AtomicU64,
    senders: AtomicUsize,
    changed: Notify,
}

/// Makes a channel whose receiver has already seen `initial`.
pub fn channel<T>(initial: T) -> (Sender<T>, Receiver<T>) {
    let sender = Sender::new(initial);
    let receiver = sender.subscribe();
    (sender, receiver)
}

#[derive(Debug)]
pub struct Sender<T>(Arc<Shared<T>>);

impl<T> Sender<T> {
    pub fn new(initial: T) -> Self {
        Self(Arc::new(Shared {
            value: RwLock::new(initial),
            version: AtomicU64::new(0),
            senders: AtomicUsize::new(1),
            changed: Notify::new(),
        }))
    }

    /// Replaces the value, whether or not anyone is listening.
    pub fn send(&self, value: T) {
        self.send_modify(|current| *current = value);
    }

    pub fn send_modify(&self, modify: impl FnOnce(&mut T)) {
        self.send_if_modified(|current| {
            modify(current);
            true
        });
    }

    /// Wakes the receivers only if `modify` returns true.
    pub fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) -> bool {
        let mut value = self.0.value.write();
        let modified = modify(&mut value);
        if modified {
            self.0.version.fetch_add(1, SeqCst);
            drop(value);
            self.0.changed.notify_waiters();
        }
        modified
    }

    /// Replaces the value unless it is equal to `value`.
    pub fn send_if_different(&self, value: T) -> bool
    where
        T: PartialEq,
    {
        self.send_if_modified(|current| std::mem::replace(current, value) != *current)
    }

    pub fn borrow(&self) -> Ref<'_, T> {
        self.0.value.read_recursive()
    }

    /// A receiver that has already seen the current value.
    pub fn subscribe(&self) -> Receiver<T> {
        Receiver { shared: self.0.clone(), seen: self.0.version.load(SeqCst) }
    }

    pub fn has_receivers(&self) -> bool {
        Arc::strong_count(&self.0) > self.0.senders.load(SeqCst)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        let shared = self.0.clone();
        shared.senders.fetch_add(1, SeqCst);
        Self(shared)
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.0.senders.fetch_sub(1, SeqCst) == 1 {
            self.0.changed.notify_waiters();
        }
    }
}

#[derive(Debug)]
pub struct Receiver<T> {
    shared: Arc<Shared<T>>,
    seen: u64,
}

impl<T> Receiver<T> {
    pub fn borrow(&self) -> Ref<'_, T> {
        self.shared.value.read_recursive()
    }

    /// Borrows the value and marks it as seen.
    pub fn borrow_and_update(&mut self) -> Ref<'_, T> {
        let value = self.shared.value.read_recursive();
        self.seen = self.shared.version.load(SeqCst);
        value
    }

    /// Waits for a value that has not been seen, and marks it as seen. Safe to cancel.
    pub async fn changed(&mut self) -> Result<(), Closed> {
        loop {
            // Made before the checks, so that it hears a change which comes just after them.
            let notified = self.shared.changed.notified();
            let is_closed = self.shared.senders.load(SeqCst) == 0;
            let version = self.shared.version.load(SeqCst);
            if std::mem::replace(&mut self.seen, version) != version {
                return Ok(());
            }
            if is_closed {
                return Err(Closed);
            }
            notified.await;
        }
    }

    /// Waits until the value meets `condition`, and returns a copy. Safe to cancel.
    pub async fn wait_for(&mut self, mut condition: impl FnMut(&T) -> bool) -> Result<T, Closed>
    where
        T: Clone,
    {
        loop {
            {
                let value = self.borrow_and_update();
                if condition(&value) {
                    return Ok(value.clone());
                }
            }
            self.changed().await?;
        }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), seen: self.seen }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_last_value_is_delivered_before_the_close() {
        let (sender, mut receiver) = channel(1);
        assert_eq!(receiver.changed().now_or_never(), None);
        assert!(!sender.send_if_different(1));
        assert_eq!(receiver.changed().now_or_never(), None);
        sender.send(2);
        drop(sender);
        assert_eq!(receiver.changed().now_or_never(), Some(Ok(())));
        assert_eq!(*receiver.borrow(), 2);
        assert_eq!(receiver.changed().now_or_never(), Some(Err(Closed)));
    }
}
