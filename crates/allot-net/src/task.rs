//! Tasks.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::platform::{self, JoinHandle};

/// A running task, which is stopped when this handle is dropped. Awaiting it gives its output, and
/// resumes its panic if it had one.
#[derive(Debug)]
#[must_use = "dropping a Task stops it; use spawn_detached for one that nobody owns"]
pub struct Task<T = ()>(Option<JoinHandle<T>>);

impl<T> Task<T> {
    /// Whether the task has ended.
    pub fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Lets the task run on by itself.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(handle) = &mut self.0 else { return Poll::Pending };
        let outcome = ready!(Pin::new(handle).poll(context));
        self.0 = None;
        outcome.map(Poll::Ready).unwrap_or_else(|error| {
            platform::resume_panic(error);
            // Only a runtime that is shutting down cancels a task, and it is about to drop the waiter too.
            Poll::Pending
        })
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
    }
}

/// Starts a task that lives as long as the returned handle.
#[track_caller]
pub fn spawn<F>(future: F) -> Task<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    Task(Some(platform::spawn(future)))
}

/// Starts a task that runs to its end, whatever becomes of the handle.
#[track_caller]
pub fn spawn_detached<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    platform::spawn(future)
}

/// Runs work that blocks, or computes for long, off the async workers. In simulation it runs on the
/// one thread and takes no time.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    Task(Some(platform::spawn_blocking(work))).await
}

/// Lets other tasks run before this one goes on.
pub async fn yield_now() {
    tokio::task::yield_now().await;
}
