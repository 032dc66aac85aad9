//! The platform on madsim.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

pub(crate) use madsim::task::spawn;
pub use madsim::task::{JoinError, JoinHandle};
use madsim::time::TimeHandle;
use parking_lot::Mutex;

pub(crate) fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    spawn(async move { work() })
}

/// Simulated tasks take no time, so none can delay another.
pub(crate) fn spawn_on_overflow<F: Future<Output: Send + 'static> + Send + 'static>(
    future: F,
) -> JoinHandle<F::Output> {
    spawn(future)
}

/// A panic has already ended the simulation by the time that anyone could wait for it.
pub(crate) fn resume_panic(_: JoinError) {}

/// The future of [`sleep`](crate::sleep).
///
/// madsim's own sets another timer on every poll, which piles up under a long timeout in a busy loop.
#[derive(Debug)]
pub struct Sleep {
    timer: madsim::time::Sleep,
    registered: Option<Waker>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.timer.is_elapsed() {
            return Poll::Ready(());
        }
        if self.registered.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            return Poll::Pending;
        }
        self.registered = Some(context.waker().clone());
        Pin::new(&mut self.timer).poll(context)
    }
}

pub(crate) fn sleep_until(deadline: Instant) -> Sleep {
    // madsim's floor of 1 ms is longer than a round trip. Some floor must stay, or a loop that sleeps
    // until a time in the past would never let simulated time advance.
    const SHORTEST: Duration = Duration::from_micros(20);
    let mut timer = madsim::time::sleep_until(deadline);
    Pin::new(&mut timer).reset(deadline.max(Instant::now() + SHORTEST));
    Sleep { timer, registered: None }
}

pub(crate) fn random_u64() -> u64 {
    madsim::rand::random()
}

/// Always 0: every simulated process shares one thread.
pub fn thread_slot() -> usize {
    0
}

const MILLION: i128 = 1_000_000;

/// A real monotonic clock does not start at zero either.
const UPTIME_AT_START: Duration = Duration::from_secs(3_600);

/// How far one simulated machine's clocks are from true time, in nanoseconds.
#[derive(Debug, Default)]
struct Distortion {
    drift_ppm: i128,
    drifting_since: Duration,
    /// The error that the monotonic clock had gathered by `drifting_since`.
    offset_ns: i128,
    wall_offset_ns: i128,
}

impl Distortion {
    fn offset_ns_at(&self, true_time: Duration) -> i128 {
        self.offset_ns + (true_time - self.drifting_since).as_nanos() as i128 * self.drift_ppm / MILLION
    }
}

/// Distorts a [`Clock`](crate::Clock) and all its clones.
#[derive(Clone, Debug, Default)]
pub struct ClockFaults(Arc<Mutex<Distortion>>);

impl ClockFaults {
    /// From now on, both monotonic and wall time run fast (or slow, if negative) by parts per million.
    pub fn set_drift_ppm(&self, ppm: i64) {
        assert!(i128::from(ppm) > -MILLION, "a clock must run forwards");
        let true_time = TimeHandle::current().elapsed();
        let mut distortion = self.0.lock();
        distortion.offset_ns = distortion.offset_ns_at(true_time);
        distortion.drifting_since = true_time;
        distortion.drift_ppm = ppm.into();
    }

    /// Steps the wall clock, which is also how to skew it. Monotonic time is untouched.
    pub fn jump_wall_ms(&self, ms: i64) {
        self.0.lock().wall_offset_ns += i128::from(ms) * MILLION;
    }

    /// Steps monotonic time forwards, as when the machine gets another origin by booting.
    pub fn jump_monotonic(&self, by: Duration) {
        let mut distortion = self.0.lock();
        distortion.offset_ns += by.as_nanos() as i128;
        distortion.wall_offset_ns -= by.as_nanos() as i128;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TimeSource {
    pub(crate) faults: ClockFaults,
}

fn shifted(time: Duration, by_ns: i128) -> Duration {
    Duration::from_nanos((time.as_nanos() as i128 + by_ns).max(0) as u64)
}

impl TimeSource {
    pub(crate) fn now(&self) -> Duration {
        let true_time = TimeHandle::current().elapsed();
        shifted(UPTIME_AT_START + true_time, self.faults.0.lock().offset_ns_at(true_time))
    }

    /// Lags as Linux's does at 250 Hz, so that code which mixes the two readings is put to the test.
    pub(crate) fn now_coarse(&self) -> Duration {
        const TICK_NS: u64 = 4_000_000;
        Duration::from_nanos(self.now().as_nanos() as u64 / TICK_NS * TICK_NS)
    }

    pub(crate) fn utc(&self) -> SystemTime {
        let time = TimeHandle::current();
        let distortion = self.faults.0.lock();
        let since_epoch = time.now_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let offset_ns = distortion.offset_ns_at(time.elapsed()) + distortion.wall_offset_ns;
        SystemTime::UNIX_EPOCH + shifted(since_epoch, offset_ns)
    }

    /// How long the runtime's timer must run for this clock to advance by `span`.
    pub(crate) fn timer_span(&self, span: Duration) -> Duration {
        let rate = (MILLION + self.faults.0.lock().drift_ppm) as u128;
        Duration::from_nanos(
            (span.as_nanos() * MILLION as u128).div_ceil(rate).try_into().unwrap_or(u64::MAX),
        )
    }
}
