//! How a process listens and connects.

use std::io;

use crate::platform::{self, Socket};
use crate::{Address, Channel, Listener};

/// Makes listeners and channels that share one way of securing connections. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Transport {}

impl Transport {
    /// Connections with no encryption.
    pub fn plaintext() -> Self {
        Self::default()
    }

    /// A channel to one server. It connects when first used.
    pub fn channel(&self, address: Address) -> Channel {
        Channel::new(self.clone(), address)
    }

    /// Starts listening. Connections queue up until the listener is served.
    pub async fn listen(&self, address: &Address) -> io::Result<Listener> {
        Listener::bind(address)
            .await
            .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))
    }

    pub(crate) async fn connect(&self, address: &Address) -> io::Result<Socket> {
        platform::connect(address).await
    }
}
