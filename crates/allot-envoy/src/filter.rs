//! One request's way through the filter.
//!
//! A request that must wait for the region is paused. Its check is a future that Envoy's own worker polls,
//! with a waker that has Envoy call back, so no task is spawned and no worker blocks.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use allot_edge::{Check, Explained, Headers, Pending, Protocol, Reply};
use parking_lot::Mutex;

use crate::abi::{self, HeaderMap, NewConfig, Scheduler, Stream};
use crate::call::{Call, Invalid, Layers};
use crate::edge::Edge;
use crate::settings::Settings;
use crate::stats::Stats;

/// Of the dynamic metadata, as in `%DYNAMIC_METADATA(allot:verdict)%`.
const METADATA_NAMESPACE: &str = "allot";

/// One entry in a listener's list of filters.
pub struct Config {
    settings: Settings,
    stats: Stats,
    /// `None` when Envoy only validates its configuration, and so serves no request.
    edge: Option<Arc<Edge>>,
}

/// Every worker reads the configuration, through a pointer that the compiler cannot follow.
const _: fn(&Config) -> &(dyn Send + Sync) = |config| config;

impl Config {
    pub fn new(envoy: &mut NewConfig, json: &[u8]) -> Result<Self, String> {
        let (settings, edge) = Settings::of_filter(json)?;
        let edge = (!abi::is_validating(envoy)).then(|| Edge::shared(edge)).transpose();
        let edge = edge.map_err(|error| format!("cannot start the edge: {error}"))?;
        Ok(Self { settings, stats: Stats::define(envoy), edge })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Admitted,
    /// The filter has replied in the service's place.
    Answered,
    Paused,
}

/// The state is in cells and is taken out to be used, because Envoy may call a hook from inside another.
pub struct Filter<'c> {
    config: &'c Config,
    wait: Cell<Option<Wait>>,
    /// For the response to an admitted request.
    headers: Cell<Option<Headers>>,
    /// Kept only if there are actual costs to settle.
    estimate: Cell<Option<Box<Call<'static>>>>,
}

impl<'c> Filter<'c> {
    pub fn new(config: &'c Config) -> Self {
        Self { config, wait: Cell::new(None), headers: Cell::new(None), estimate: Cell::new(None) }
    }

    pub fn on_request(&self, stream: &mut Stream) -> Flow {
        let layers = self.layers(stream);
        let Some(edge) = self.config.edge.as_ref().filter(|_| !layers.is_disabled()) else {
            return Flow::Admitted;
        };
        let check = Call::read(stream, layers).and_then(|call| {
            let check = call.begin(&edge.limiter)?;
            self.estimate.set(layers.has_actual_costs().then(|| Box::new(call.into_owned())));
            Ok(check)
        });
        match check {
            Ok(Check::Decided(explained)) => self.conclude(stream, &explained),
            Ok(Check::Waiting(pending)) => {
                stream.count(self.config.stats.paused, []);
                let resumer = Arc::new(Resumer(Mutex::new(Some(stream.scheduler()))));
                self.wait.set(Some(Wait { pending, resumer }));
                self.on_wake(stream)
            }
            Err(cause) => self.reject(stream, &cause),
        }
    }

    /// A wake that comes after the verdict changes nothing, and is `Paused` like any other such wake.
    pub fn on_wake(&self, stream: &mut Stream) -> Flow {
        let Some(mut wait) = self.wait.take() else { return Flow::Paused };
        let waker = Waker::from(wait.resumer.clone());
        match Pin::new(&mut wait.pending).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(explained) => self.conclude(stream, &explained),
            Poll::Pending => {
                self.wait.set(Some(wait));
                Flow::Paused
            }
        }
    }

    pub fn on_response(&self, stream: &mut Stream) {
        // Envoy can answer a paused request itself, as on a timeout. It must then never be resumed.
        self.abandon(stream);
        for (name, value) in self.headers.take().iter().flat_map(Headers::iter) {
            stream.add_response_header(name, value);
        }
    }

    pub fn on_complete(&self, stream: &mut Stream) {
        self.abandon(stream);
        if let (Some(call), Some(edge)) = (self.estimate.take(), &self.config.edge)
            && call.settle(stream, self.layers(stream), &edge.limiter).is_err()
        {
            stream.count(self.config.stats.invalid, []);
        }
    }

    pub fn on_panic(&self, stream: &Stream) {
        stream.count(self.config.stats.panics, []);
    }

    fn layers<'a>(&'a self, stream: &'a Stream) -> Layers<'a> {
        Layers { route: stream.route_settings(), filter: &self.config.settings }
    }

    fn conclude(&self, stream: &mut Stream, explained: &Explained) -> Flow {
        self.config.stats.count(stream, explained);
        for (key, value) in explained.log_fields() {
            stream.set_metadata(METADATA_NAMESPACE, key, value);
        }
        if !explained.decision.is_allowed()
            && let Some(reply) = Reply::refusal(explained, protocol(stream))
        {
            self.estimate.set(None);
            stream.reply(&reply, "allot_refused");
            return Flow::Answered;
        }
        self.headers.set(Some(explained.headers()));
        Flow::Admitted
    }

    fn reject(&self, stream: &mut Stream, cause: &Invalid) -> Flow {
        stream.count(self.config.stats.invalid, []);
        stream.set_metadata(METADATA_NAMESPACE, "verdict", "invalid");
        stream.reply(&Reply::invalid(cause, protocol(stream)), "allot_invalid");
        Flow::Answered
    }

    /// Dropping a check that is still waiting gives back whatever it had reserved.
    fn abandon(&self, stream: &Stream) {
        if self.wait.take().is_some() {
            self.estimate.set(None);
            stream.count(self.config.stats.abandoned, []);
        }
    }
}

fn protocol(stream: &Stream) -> Protocol {
    Protocol::of(stream.header(HeaderMap::Request, "content-type").unwrap_or_default())
}

struct Wait {
    pending: Pending,
    resumer: Arc<Resumer>,
}

/// Envoy forbids a commit once its workers are shutting down, and a waker can be kept for any time. So
/// the scheduler goes with the wait, which never outlives its stream, which never outlives its worker.
impl Drop for Wait {
    fn drop(&mut self) {
        *self.resumer.0.lock() = None;
    }
}

struct Resumer(Mutex<Option<Scheduler>>);

impl Wake for Resumer {
    fn wake(self: Arc<Self>) {
        if let Some(scheduler) = &*self.0.lock() {
            scheduler.commit();
        }
    }
}
