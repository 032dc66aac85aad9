//! The handle that callers hold.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, slice};

use allot_net::watch;

use crate::acquire::Lines;
use crate::engine::{Engine, Pending, Purpose, Verdict};
use crate::region::{self, Phase};
use crate::{Check, Config, Decision, Explained, Request, Stats};

/// An edge. Clones share its tokens, so make one for a process.
///
/// When the last clone is dropped, the edge returns its tokens in the background.
#[derive(Clone)]
pub struct Limiter {
    engine: Arc<Engine>,
    phase: watch::Receiver<Phase>,
    stop: Arc<watch::Sender<bool>>,
    pub(crate) lines: Arc<Lines>,
}

impl Limiter {
    /// Starts an edge, which connects in the background and keeps reconnecting. Until it has rules it admits
    /// everything, so wait for [`ready`](Self::ready) before taking traffic.
    ///
    /// # Panics
    /// Outside a tokio runtime. Only this call needs one: checks can be made on any thread.
    pub fn connect(config: Config) -> Self {
        let engine = Arc::new(Engine::new(&config));
        let (stop, stop_requested) = watch::channel(false);
        let phase = region::start(engine.clone(), config, stop_requested);
        Self { engine, phase, stop: Arc::new(stop), lines: Arc::default() }
    }

    /// Waits until the edge has rules and a leader. With rules saved by an earlier run, it waits for a leader
    /// for five seconds at most.
    pub async fn ready(&self) {
        _ = self.phase.clone().wait_for(|phase| *phase != Phase::Starting).await;
    }

    /// An outage does not make an edge unready: it goes on deciding.
    pub fn is_ready(&self) -> bool {
        *self.phase.borrow() == Phase::Ready
    }

    /// Decides a request. With tokens on hand that takes nanoseconds, and the future is ready when first polled.
    /// Otherwise it waits for the region, for the ask timeout at most.
    #[inline]
    pub fn check<'a>(&'a self, request: &'a Request<'a>) -> impl Future<Output = Decision> + Send {
        Checking { engine: &self.engine, request, pending: None }
    }

    /// Decides a request without ever waiting. Where [`check`](Self::check) would wait, the rule's `on_outage`
    /// decides, so small limits are not exact and a `closed` rule refuses until the edge holds tokens.
    #[inline]
    pub fn try_check(&self, request: &Request<'_>) -> Decision {
        if let Some(decision) = self.engine.decide_at_once(request) {
            return decision;
        }
        let mut verdict = Verdict::default();
        self.try_wallets(request, &mut verdict);
        verdict.into_decision()
    }

    #[inline(never)]
    fn try_wallets(&self, request: &Request<'_>, verdict: &mut Verdict) {
        match self.engine.begin(slice::from_ref(request), Purpose::Decide, false) {
            Check::Decided(explained) => verdict.set(explained.decision),
            Check::Waiting(_) => unreachable!("the check was not allowed to wait"),
        }
    }

    /// Begins one all-or-nothing decision for several requests, with what reply headers need. A bucket that more
    /// than one of them matches is charged once, the largest cost. The result can be awaited.
    pub fn begin(&self, requests: &[Request<'_>]) -> Check {
        let mut explained = Explained::default();
        match requests {
            [request] if self.engine.explain_at_once(request, &mut explained.quotas) => {
                Check::Decided(explained)
            }
            _ => self.engine.begin(requests, Purpose::Explain, true),
        }
    }

    /// Charges or refunds every matching bucket, whatever it holds: to settle an estimate, to charge afterwards, or
    /// to give tokens back. It takes effect here at once. Await the result to have other edges feel it too.
    ///
    /// ```
    /// # use allot_edge::{Limiter, Refusal, Request};
    /// # async fn generate() -> i64 { 812 }
    /// async fn complete(limiter: &Limiter, tenant: &str) -> Result<(), Refusal> {
    ///     let dimensions = [("tenant", tenant)];
    ///     let estimate = Request::new("llm").dimensions(&dimensions).costs(&[("tokens", 1000)]);
    ///     if let Some(refusal) = limiter.check(&estimate).await.refusal {
    ///         return Err(refusal);
    ///     }
    ///     let difference = [("tokens", generate().await - 1000)];
    ///     limiter.adjust(&[Request::adjustment("llm").dimensions(&dimensions).costs(&difference)]).await;
    ///     Ok(())
    /// }
    /// ```
    pub fn adjust(&self, requests: &[Request<'_, i64>]) -> impl Future<Output = ()> + Send + use<> {
        let reported = self.engine.adjust(requests);
        async move {
            if let Some(reported) = reported {
                _ = reported.await;
            }
        }
    }

    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// The same, and each rule's counts up to a second ago, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        crate::metrics::text(&self.engine)
    }

    /// Returns the edge's tokens and shares to the region, within a second. `on_outage` decides later checks.
    pub async fn shutdown(&self) {
        self.stop.send(true);
        _ = self.phase.clone().wait_for(|phase| *phase == Phase::Stopped).await;
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Limiter").field(&self.stats()).finish()
    }
}

/// Written by hand, so that all of the usual way through it is inlined.
struct Checking<'a> {
    engine: &'a Engine,
    request: &'a Request<'a>,
    pending: Option<Pending>,
}

impl Future for Checking<'_> {
    type Output = Decision;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Decision> {
        if self.pending.is_none()
            && let Some(decision) = self.engine.decide_at_once(self.request)
        {
            return Poll::Ready(decision);
        }
        let mut verdict = Verdict::default();
        ready!(self.poll_wallets(&mut verdict, context));
        Poll::Ready(verdict.into_decision())
    }
}

impl Checking<'_> {
    #[inline(never)]
    fn poll_wallets(&mut self, verdict: &mut Verdict, context: &mut Context<'_>) -> Poll<()> {
        let begin = || self.engine.begin(slice::from_ref(self.request), Purpose::Decide, true);
        let explained = match self.pending.take().map_or_else(begin, Check::Waiting) {
            Check::Decided(explained) => explained,
            Check::Waiting(pending) => ready!(Pin::new(self.pending.insert(pending)).poll(context)),
        };
        verdict.set(explained.decision);
        Poll::Ready(())
    }
}
