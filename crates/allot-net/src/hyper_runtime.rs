//! Runs hyper's tasks and timers on this crate's runtime.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt;

#[derive(Clone, Copy, Debug)]
pub(crate) struct HyperRuntime;

impl<F: Future<Output: Send + 'static> + Send + 'static> rt::Executor<F> for HyperRuntime {
    fn execute(&self, future: F) {
        crate::spawn_detached(future);
    }
}

impl rt::Timer for HyperRuntime {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(HyperSleep { timer: crate::sleep(duration) })
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(HyperSleep { timer: crate::sleep_until(deadline) })
    }
}

pin_project_lite::pin_project! {
    struct HyperSleep {
        #[pin]
        timer: crate::Sleep,
    }
}

impl Future for HyperSleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.project().timer.poll(context)
    }
}

impl rt::Sleep for HyperSleep {}
