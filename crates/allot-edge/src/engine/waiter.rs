//! A request that waits for the region.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::task::{Context, Poll};

use allot_lease::Moment;
use allot_rules::BucketKey;
use futures_util::future::{Either, Ready, ready};
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::charge::Terms;
use crate::{Decision, Explained};

/// It holds no tokens while it waits, only the names of its buckets.
#[derive(Debug)]
pub struct Waiter {
    pub charges: SmallVec<[(BucketKey, Terms); 2]>,
    pub purpose: Purpose,
    pub deadline: Moment,
    /// The region told it to ask again, so running out of time is no sign of an outage.
    pub was_deferred: bool,
    pub reply: oneshot::Sender<Explained>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Decide,
    Explain,
    /// Only to know that the region has heard of an adjustment.
    Report,
}

/// A check that has begun.
#[derive(Debug)]
#[must_use]
#[allow(clippy::large_enum_variant, reason = "the large variant is the usual one, and must not allocate")]
pub enum Check {
    Decided(Explained),
    Waiting(Pending),
}

impl IntoFuture for Check {
    type Output = Explained;
    type IntoFuture = Either<Ready<Explained>, Pending>;

    fn into_future(self) -> Self::IntoFuture {
        match self {
            Self::Decided(explained) => Either::Left(ready(explained)),
            Self::Waiting(pending) => Either::Right(pending),
        }
    }
}

/// A verdict that comes within the ask timeout. It can be polled on any thread or executor.
/// If it is dropped before the verdict is reached, the request spends nothing.
#[derive(Debug)]
#[must_use]
pub struct Pending(pub(super) oneshot::Receiver<Explained>);

impl Future for Pending {
    type Output = Explained;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Explained> {
        // The driver decides all its waiters even as it is dropped, so this is only for a panic in doing so.
        let undecided = |_| Explained {
            decision: Decision { outage: true, ..Decision::default() },
            ..Explained::default()
        };
        Pin::new(&mut self.0).poll(context).map(|verdict| verdict.unwrap_or_else(undecided))
    }
}
