//! The Raft disk on RocksDB.
