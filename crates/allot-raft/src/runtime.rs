//! Runs openraft on `allot-net`, and so in the simulator too.

use std::io;
use std::time::{Duration, Instant};

use allot_net::watch;
use futures_util::FutureExt;
use openraft::async_runtime::watch::{RecvError, SendError, Watch, WatchReceiver, WatchSender};
use openraft::{AsyncRuntime, TokioRuntime};

#[derive(Debug)]
pub(crate) struct Runtime(TokioRuntime);

impl AsyncRuntime for Runtime {
    type JoinError = allot_net::JoinError;
    type JoinHandle<T: Send + 'static> = allot_net::JoinHandle<T>;
    type Sleep = allot_net::Sleep;
    type Instant = Instant;
    type TimeoutError = allot_net::TimedOut;
    type Timeout<R, F: Future<Output = R> + Send> = allot_net::Timeout<F>;
    type ThreadLocalRng = allot_net::Rng;
    type Watch = OrderedWatch;
    // These three need no runtime, and are deterministic.
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<F: Future<Output: Send + 'static> + Send + 'static>(future: F) -> Self::JoinHandle<F::Output> {
        allot_net::spawn_detached(future)
    }

    fn spawn_blocking<F, T>(work: F) -> impl Future<Output = io::Result<T>> + Send
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        allot_net::run_blocking(work).map(Ok)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        allot_net::sleep(duration)
    }

    fn sleep_until(deadline: Instant) -> Self::Sleep {
        allot_net::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, future: F) -> Self::Timeout<R, F> {
        allot_net::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Instant, future: F) -> Self::Timeout<R, F> {
        allot_net::timeout_at(deadline, future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        error.is_panic()
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        allot_net::Rng
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}

pub(crate) struct OrderedWatch;

impl Watch for OrderedWatch {
    type Sender<T: Send + Sync> = watch::Sender<T>;
    type Receiver<T: Send + Sync> = watch::Receiver<T>;
    type Ref<'a, T: Send + 'a> = watch::Ref<'a, T>;

    fn channel<T: Send + Sync>(initial: T) -> (watch::Sender<T>, watch::Receiver<T>) {
        watch::channel(initial)
    }
}

impl<T: Send + Sync> WatchSender<OrderedWatch, T> for watch::Sender<T> {
    fn send(&self, value: T) -> Result<(), SendError<T>> {
        if !self.has_receivers() {
            return Err(SendError(value));
        }
        Self::send(self, value);
        Ok(())
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        Self::send_if_modified(self, modify)
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.borrow()
    }

    fn subscribe(&self) -> watch::Receiver<T> {
        Self::subscribe(self)
    }
}

impl<T: Send + Sync> WatchReceiver<OrderedWatch, T> for watch::Receiver<T> {
    async fn changed(&mut self) -> Result<(), RecvError> {
        Self::changed(self).await.map_err(|watch::Closed| RecvError(()))
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.borrow()
    }

    fn borrow_and_update(&mut self) -> watch::Ref<'_, T> {
        Self::borrow_and_update(self)
    }
}
