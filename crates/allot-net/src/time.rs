//! Timers. They follow the runtime's own time; see [`Clock`](crate::Clock) for time that protocols use.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::platform::{self, Sleep};

/// Stands in for longer waits, which would overflow an `Instant`.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// Waits for `duration`, rounded up to the timer's millisecond.
pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(Instant::now() + duration.min(FOREVER))
}

/// Waits until `deadline`.
pub fn sleep_until(deadline: Instant) -> Sleep {
    platform::sleep_until(deadline)
}

/// Gives up `future` after `duration`. A future that is ready wins, however late it is polled.
pub fn timeout<F: Future>(duration: Duration, future: F) -> Timeout<F> {
    Timeout { future, timer: sleep(duration) }
}

/// Gives up `future` at `deadline`.
pub fn timeout_at<F: Future>(deadline: Instant, future: F) -> Timeout<F> {
    Timeout { future, timer: sleep_until(deadline) }
}

/// The time ran out first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out")]
pub struct TimedOut;

pin_project_lite::pin_project! {
    /// The future of [`timeout`].
    #[must_use = "futures do nothing unless awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        #[pin]
        timer: Sleep,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimedOut>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            // A future that always uses up the task's budget would otherwise starve its own timer.
            Poll::Pending => {
                std::pin::pin!(tokio::task::unconstrained(this.timer)).poll(context).map(|()| Err(TimedOut))
            }
        }
    }
}
