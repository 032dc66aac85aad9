//! Being asked to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// If this is set, a process also stops when its stdin closes. `allot dev` holds the other end, so its
/// children do not outlive it even if it is killed.
pub const STOP_WITH_STDIN: &str = "ALLOT_STOP_WITH_STDIN";

/// Starts listening at once. The future completes on SIGTERM or SIGINT.
pub fn requested() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (closed, stdin_closed) = oneshot::channel();
    if std::env::var_os(STOP_WITH_STDIN).is_some() {
        // Not on the runtime, which would wait for the read to end before the process could exit.
        std::thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    }
    Ok(async move {
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            Ok(_) = stdin_closed => {}
        }
    })
}
