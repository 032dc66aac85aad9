//! A Raft host and store, generic over a state machine and a disk.
