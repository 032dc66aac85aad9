//! What differs between production and simulation. Both modules export the same names.

use tokio::io::{AsyncRead, AsyncWrite};

#[cfg(not(madsim))]
mod production;
#[cfg(not(madsim))]
pub use production::*;

#[cfg(madsim)]
mod network;
#[cfg(madsim)]
mod simulation;
#[cfg(madsim)]
pub use {network::*, simulation::*};

/// A stream of bytes in both directions.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connected socket of any kind.
pub type Socket = Box<dyn Duplex>;
