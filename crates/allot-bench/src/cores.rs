//! How far apart two cores are. That sets the speed of any limiter whose threads share a word, and a virtual machine's
//! host can change it sevenfold from one second to the next.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const SPAN: Duration = Duration::from_millis(10);
/// A slower burst had both threads on one core.
const SLOWEST: Duration = Duration::from_micros(2);

/// The time that a cache line takes from one running thread to another. It is the best of a few bursts, since other
/// threads get in the way. `None` if two threads never ran at once.
pub fn crossing_time() -> Option<Duration> {
    let burst = |_| {
        let (crossings, started) = (AtomicU32::new(0), Instant::now());
        let play = |side| {
            while started.elapsed() < SPAN {
                for _ in 0..10_000 {
                    let seen = crossings.load(Relaxed);
                    if seen % 2 == side {
                        crossings.store(seen + 1, Relaxed);
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| play(1));
            play(0);
        });
        started.elapsed() / crossings.into_inner().max(1)
    };
    (0..50).map(burst).filter(|time| *time < SLOWEST).take(5).min()
}
