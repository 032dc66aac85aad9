//! Waiting for tokens, so that a client can pace its own calls.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use parking_lot::Mutex;

use crate::bounds::{MAX_ACQUIRE_SLEEP, MIN_ACQUIRE_SLEEP};
use crate::{Limiter, Refusal, Request};

impl Limiter {
    /// Waits until the request is admitted. It fails only where no wait can help, as when the cost is more
    /// than the burst.
    ///
    /// Callers in this process with the same service, API and dimensions are admitted in the order in
    /// which they came, so small costs cannot starve a large one. Dropping the future gives up its place and
    /// spends nothing: to bound the wait, put a timeout around it.
    ///
    /// ```
    /// # use allot_edge::{Limiter, Refusal, Request};
    /// # async fn send(_: &str) {}
    /// async fn send_all(limiter: &Limiter, messages: &[&str]) -> Result<(), Refusal> {
    ///     let request = Request::new("mail-provider").dimensions(&[("account", "newsletter")]);
    ///     for message in messages {
    ///         limiter.acquire(&request).await?;
    ///         send(message).await;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn acquire(&self, request: &Request<'_>) -> Result<(), Refusal> {
        let place = self.lines.join(request);
        let _turn = place.turn().lock().await;
        loop {
            let Some(refusal) = self.check(request).await.refusal else { return Ok(()) };
            let Some(wait) = refusal.retry_after else { return Err(refusal) };
            allot_net::sleep(wait.clamp(MIN_ACQUIRE_SLEEP, MAX_ACQUIRE_SLEEP)).await;
        }
    }
}

/// tokio's mutex is fair, so it is the queue. Only its holder checks, however many wait.
type Line = Arc<tokio::sync::Mutex<()>>;

/// A line for each kind of request that is being acquired, so never more lines than callers.
#[derive(Debug, Default)]
pub(crate) struct Lines(Mutex<BTreeMap<u64, Line>>);

impl Lines {
    fn join(&self, request: &Request<'_>) -> Place<'_> {
        // A collision only puts two kinds of request in one line.
        let kind = FixedState::default().hash_one((request.service, request.api, request.dimensions));
        Place { lines: self, kind, line: Some(self.0.lock().entry(kind).or_default().clone()) }
    }
}

struct Place<'a> {
    lines: &'a Lines,
    kind: u64,
    /// Taken on drop, so that it is let go under the lock and the last to leave knows that it is.
    line: Option<Line>,
}

impl Place<'_> {
    fn turn(&self) -> &Line {
        self.line.as_ref().expect("held until the drop")
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        if self.line.take().is_some_and(|line| Arc::strong_count(&line) == 2) {
            lines.remove(&self.kind);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_shared_by_equal_requests_and_goes_with_the_last() {
        let lines = Lines::default();
        let request = Request::new("s").dimensions(&[("user", "a")]);
        let (first, second) = (lines.join(&request), lines.join(&request.cost(9)));
        let other = lines.join(&request.dimensions(&[("user", "b")]));
        assert!(Arc::ptr_eq(first.turn(), second.turn()));
        assert!(!Arc::ptr_eq(first.turn(), other.turn()));
        drop((first, other));
        assert_eq!(lines.0.lock().len(), 1);
        drop(second);
        assert!(lines.0.lock().is_empty());
    }
}
