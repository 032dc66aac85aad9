//! How an edge is set up.

use std::path::PathBuf;
use std::time::Duration;

use allot_net::{Address, Clock, Transport};

use crate::bounds::{DEFAULT_ASK_TIMEOUT, DEFAULT_MAX_WALLETS};

/// Make one with [`Config::new`], and change the fields that you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The gRPC addresses of the region's nodes. Any one will do, but list them all to ride out the loss of one.
    pub nodes: Vec<Address>,
    /// What operators see this edge as.
    pub name: String,
    /// How long a request may wait for the region before `on_outage` decides it.
    pub ask_timeout: Duration,
    /// Where the edge keeps its last rules, so that it can start during an outage, and its identity.
    pub state_dir: Option<PathBuf>,
    /// Lets a restarted edge take back its shares of `closed` rules, which otherwise lie idle for half a minute.
    /// No two running edges may have the same. By default it is kept in `state_dir`.
    pub identity: Option<u64>,
    /// Past this many wallets, idle ones are dropped early.
    pub max_wallets: usize,
    pub transport: Transport,
    pub clock: Clock,
}

impl Config {
    pub fn new(nodes: impl IntoIterator<Item = Address>) -> Self {
        Self {
            nodes: nodes.into_iter().collect(),
            name: String::new(),
            ask_timeout: DEFAULT_ASK_TIMEOUT,
            state_dir: None,
            identity: None,
            max_wallets: DEFAULT_MAX_WALLETS,
            transport: Transport::plaintext(),
            clock: Clock::system(),
        }
    }
}
