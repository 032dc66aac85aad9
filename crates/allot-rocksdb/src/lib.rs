//! The Raft disk on RocksDB.

#![forbid(unsafe_code)]

use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allot_net::run_blocking;
use allot_raft::{Change, Disk, Key};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use rocksdb::{
    BlockBasedOptions, DB, DBCompressionType, DBRecoveryMode, Options, ReadOptions, WriteBatch, WriteOptions,
};

const MIB: usize = 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the data directory {} is in use by another process; give each node its own", .0.display())]
    InUse(PathBuf),

    #[error("cannot use the data directory {}: {cause}", .directory.display())]
    Inaccessible { directory: PathBuf, cause: io::Error },

    #[error(
        "cannot open the database in {}: {cause}. If the disk is full, free some space; if it is damaged, \
         replace the node",
        .directory.display()
    )]
    Unreadable { directory: PathBuf, cause: rocksdb::Error },
}

/// A node's data directory, which this process has to itself until the last clone is dropped.
#[derive(Clone)]
pub struct RocksDisk(Arc<Database>);

struct Database {
    db: DB,
    _lock: File,
}

impl RocksDisk {
    /// Opens the directory, and creates it for the current user alone if it is missing. This blocks.
    pub fn open(directory: &Path) -> Result<Self, OpenError> {
        let inaccessible = |cause| OpenError::Inaccessible { directory: directory.to_owned(), cause };
        let lock = lock(directory)?;
        let db = DB::open(&options(), directory.join("raft"))
            .map_err(|cause| OpenError::Unreadable { directory: directory.to_owned(), cause })?;
        // RocksDB syncs its own directory, but not that directory's name.
        File::open(directory).and_then(|directory| directory.sync_all()).map_err(inaccessible)?;
        Ok(Self(Arc::new(Database { db, _lock: lock })))
    }
}

/// Keeps other processes out of a data directory while the file is open.
///
/// RocksDB has a lock too, but rotates the running node's log file before it finds that out.
pub fn lock(directory: &Path) -> Result<File, OpenError> {
    let inaccessible = |cause| OpenError::Inaccessible { directory: directory.to_owned(), cause };
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(inaccessible)?;
    let lock = File::create(directory.join("lock")).map_err(inaccessible)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(directory.to_owned())),
        Err(TryLockError::Error(cause)) => Err(inaccessible(cause)),
    }
}

/// Tuned for a queue: values are written once, read at most once, and soon deleted by range.
fn options() -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    // The default drops all that follows damage in the write-ahead log, acknowledged or not.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_compression_type(DBCompressionType::Lz4);
    // Or compaction would rewrite the snapshot again and again as the log goes by, with half of a busy node's CPU time.
    options.set_enable_blob_files(true);
    options.set_min_blob_size(1024);
    options.set_blob_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(16 * MIB);
    options.set_max_write_buffer_number(4);
    options.set_level_zero_file_num_compaction_trigger(2);
    // A sync of the log must not find a whole table file waiting to be written out.
    options.set_bytes_per_sync(MIB as u64);
    options.set_max_open_files(256);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(4 * MIB);
    let mut tables = BlockBasedOptions::default();
    tables.disable_cache();
    tables.set_block_size(64 * 1024);
    options.set_block_based_table_factory(&tables);
    options
}

impl Database {
    fn write(&self, changes: Vec<Change>, sync: bool) -> Result<(), rocksdb::Error> {
        let mut batch = WriteBatch::default();
        for change in changes {
            match change {
                Change::Put(key, value) => batch.put(key, value),
                Change::Delete(range) => batch.delete_range(range.start, range.end),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        self.db.write_opt(batch, &options)
    }

    fn read(&self, range: Range<Key>) -> Result<Vec<Bytes>, rocksdb::Error> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(range.end);
        let mut cursor = self.db.raw_iterator_opt(options);
        cursor.seek(range.start);
        let mut values = Vec::new();
        while let Some(value) = cursor.value() {
            values.push(Bytes::copy_from_slice(value));
            cursor.next();
        }
        cursor.status().map(|()| values)
    }
}

impl Disk for RocksDisk {
    fn write(&self, changes: Vec<Change>, sync: bool) -> BoxFuture<'_, io::Result<()>> {
        let database = self.0.clone();
        Box::pin(run_blocking(move || database.write(changes, sync).map_err(io::Error::other)))
    }

    fn read(&self, range: Range<Key>) -> BoxFuture<'_, io::Result<Vec<Bytes>>> {
        let database = self.0.clone();
        Box::pin(run_blocking(move || database.read(range).map_err(io::Error::other)))
    }
}
