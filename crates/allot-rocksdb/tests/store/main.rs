//! The store and the host, on RocksDB and real sockets.

mod cluster;
mod replication;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use allot_rocksdb::{OpenError, RocksDisk};

#[tokio::test]
async fn the_store_passes_the_conformance_suite_of_openraft() {
    let root = tempfile::tempdir().unwrap();
    let count = AtomicU32::new(0);
    allot_raft::conformance::check(|| {
        let directory = root.path().join(count.fetch_add(1, Ordering::Relaxed).to_string());
        Arc::new(RocksDisk::open(&directory).unwrap())
    })
    .await;
}

#[test]
fn a_directory_has_one_user_at_a_time() {
    let directory = tempfile::tempdir().unwrap();
    let first = RocksDisk::open(directory.path()).unwrap();
    assert!(matches!(RocksDisk::open(directory.path()), Err(OpenError::InUse(_))));
    drop(first);
    assert!(RocksDisk::open(directory.path()).is_ok());
}
