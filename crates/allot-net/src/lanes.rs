//! Keeps a flood of one kind of call from delaying the others.
//!
//! A runtime runs tasks in the order in which they wake, so a heartbeat waits behind thousands of lease
//! calls, once for every task that it passes through. Past a small number in flight, bulk calls and their
//! connections therefore move to threads of their own. Below it nothing moves, and no call pays for
//! crossing threads.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::bounds::BULK_CALLS_BEFORE_OVERFLOW;
use crate::platform::{self, JoinHandle};

/// The bulk work of one listener.
#[derive(Debug, Default)]
pub(crate) struct Bulk {
    path_prefix: Option<&'static str>,
    in_flight: AtomicUsize,
}

struct InFlight(Arc<Bulk>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

impl Bulk {
    pub fn new(path_prefix: &'static str) -> Self {
        Self { path_prefix: Some(path_prefix), in_flight: AtomicUsize::new(0) }
    }

    fn is_overflowing(&self) -> bool {
        self.in_flight.load(Relaxed) > BULK_CALLS_BEFORE_OVERFLOW
    }

    pub fn spawn<F: Future<Output: Send + 'static> + Send + 'static>(
        self: &Arc<Self>,
        work: F,
    ) -> JoinHandle<F::Output> {
        self.in_flight.fetch_add(1, Relaxed);
        let in_flight = InFlight(self.clone());
        let counted = async move {
            let _in_flight = in_flight;
            work.await
        };
        if self.is_overflowing() { platform::spawn_on_overflow(counted) } else { platform::spawn(counted) }
    }
}

/// Runs one connection and its calls.
#[derive(Clone)]
pub(crate) struct Lane {
    bulk: Arc<Bulk>,
    last_call_is_bulk: Arc<AtomicBool>,
    /// If calls are brief, those that have come and not begun.
    brief_calls: Option<Arc<Mutex<Vec<BoxFuture<'static, ()>>>>>,
}

impl Lane {
    pub fn new(bulk: Arc<Bulk>, are_calls_brief: bool) -> Self {
        Self { bulk, last_call_is_bulk: Arc::default(), brief_calls: are_calls_brief.then(Arc::default) }
    }

    /// hyper hands a call to the service, which tells it here, and then at once to the executor.
    pub fn note_call(&self, path: &str) {
        self.last_call_is_bulk
            .store(self.bulk.path_prefix.is_some_and(|prefix| path.starts_with(prefix)), Relaxed);
    }

    /// Runs all that one read has brought, so that one write takes their replies. Returns whether there were any.
    fn run_brief_calls(&self) -> bool {
        let calls =
            self.brief_calls.as_ref().map(|calls| std::mem::take(&mut *calls.lock())).unwrap_or_default();
        let has_calls = !calls.is_empty();
        for mut call in calls {
            // A task polls it again at once, with a real waker.
            if call.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending() {
                platform::spawn(call);
            }
        }
        has_calls
    }

    /// Drives a connection, which once it has moved stays there with all its later calls.
    pub async fn drive(&self, connection: impl Future<Output = ()> + Send + 'static) {
        let mut connection = Box::pin(connection);
        let must_move = poll_fn(|context| {
            loop {
                match connection.as_mut().poll(context) {
                    Poll::Ready(()) => return Poll::Ready(false),
                    Poll::Pending if self.last_call_is_bulk.load(Relaxed) && self.bulk.is_overflowing() => {
                        return Poll::Ready(true);
                    }
                    Poll::Pending if self.run_brief_calls() => {}
                    Poll::Pending => return Poll::Pending,
                }
            }
        });
        if must_move.await {
            // A panic there has ended the connection, and has been printed.
            let _ = platform::spawn_on_overflow(connection).await;
        }
    }
}

impl<F: Future<Output: Send + 'static> + Send + 'static> hyper::rt::Executor<F> for Lane {
    fn execute(&self, call: F) {
        if self.last_call_is_bulk.load(Relaxed) {
            self.bulk.spawn(call);
        } else if let Some(calls) = &self.brief_calls {
            calls.lock().push(call.map(drop).boxed());
        } else {
            platform::spawn(call);
        }
    }
}
