//! The platform on tokio and the operating system.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::runtime::{Builder, Runtime};
pub(crate) use tokio::task::spawn;
pub use tokio::task::{JoinError, JoinHandle};
pub use tokio::time::Sleep;

use super::Socket;
use crate::Address;

pub(crate) fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    tokio::task::spawn_blocking(work)
}

/// Runs a task on a second runtime, which starts when it is first needed.
pub(crate) fn spawn_on_overflow<F: Future<Output: Send + 'static> + Send + 'static>(
    future: F,
) -> JoinHandle<F::Output> {
    static OVERFLOW: LazyLock<io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().thread_name("allot-overflow").enable_all().build());
    match &*OVERFLOW {
        Ok(runtime) => runtime.spawn(future),
        // File descriptors have run out. Serving late is better than not serving.
        Err(_) => spawn(future),
    }
}

/// Carries a task's panic over to the task that waits for it.
pub(crate) fn resume_panic(error: JoinError) {
    if let Ok(panic) = error.try_into_panic() {
        std::panic::resume_unwind(panic);
    }
}

pub(crate) fn sleep_until(deadline: Instant) -> Sleep {
    tokio::time::sleep_until(deadline.into())
}

pub(crate) fn random_u64() -> u64 {
    rand::random()
}

/// A small number for the calling thread, counted up from 0 in order of first use, for striping
/// counters. It is always 0 in simulation.
#[inline]
pub fn thread_slot() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static SLOT: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    SLOT.with(|slot| *slot)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TimeSource {}

impl TimeSource {
    #[cfg(target_os = "linux")]
    const COARSE: ClockId = ClockId::MonotonicCoarse;
    #[cfg(not(target_os = "linux"))]
    const COARSE: ClockId = ClockId::Monotonic;

    #[inline]
    fn read(clock: ClockId) -> Duration {
        let time = clock_gettime(clock);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    #[inline]
    pub(crate) fn now(&self) -> Duration {
        Self::read(ClockId::Monotonic)
    }

    #[inline]
    pub(crate) fn now_coarse(&self) -> Duration {
        Self::read(Self::COARSE)
    }

    pub(crate) fn utc(&self) -> SystemTime {
        SystemTime::now()
    }

    /// How long the runtime's timer must run for this clock to advance by `span`.
    pub(crate) fn timer_span(&self, span: Duration) -> Duration {
        span
    }
}

pub(crate) async fn connect(address: &Address) -> io::Result<Socket> {
    match address {
        Address::Tcp(host_and_port) => without_delay(TcpStream::connect(host_and_port).await?),
        Address::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
    }
}

fn without_delay(stream: TcpStream) -> io::Result<Socket> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

#[derive(Debug)]
pub(crate) enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

impl Acceptor {
    /// Also returns the address that was bound, with the port that the system chose for port 0.
    pub(crate) async fn bind(address: &Address) -> io::Result<(Self, Address)> {
        match address {
            Address::Tcp(host_and_port) => {
                let listener = TcpListener::bind(host_and_port).await?;
                let bound = listener.local_addr()?.into();
                Ok((Self::Tcp(listener), bound))
            }
            Address::Unix(path) => {
                remove_abandoned_socket(path).await?;
                Ok((Self::Unix(UnixListener::bind(path)?, path.clone()), address.clone()))
            }
        }
    }

    pub(crate) async fn accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                Ok((without_delay(stream)?, Some(peer)))
            }
            Self::Unix(listener, _) => Ok((Box::new(listener.accept().await?.0), None)),
        }
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            // A file that stays behind is removed by the next `bind`.
            let _ = std::fs::remove_file(path);
        }
    }
}

/// A killed process leaves its socket file behind, which would keep its successor from starting.
async fn remove_abandoned_socket(path: &Path) -> io::Result<()> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).await.is_err_and(is_refused) {
        std::fs::remove_file(path)?;
    }
    Ok(())
}
