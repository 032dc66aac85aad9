//! The process's limiter, which outlives any one configuration.
//!
//! On a reload Envoy makes the new configuration while the old one still serves. The new one takes over the
//! old one's limiter, with its tokens, its shares and all that it has spent in an outage.

use std::io;
use std::sync::{Arc, Weak};

use allot_edge::{Config, Limiter};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::bounds::DEFAULT_STARTUP_WAIT;
use crate::settings::EdgeSettings;

static EDGES: Mutex<Vec<(EdgeSettings, Weak<Edge>)>> = Mutex::new(Vec::new());

pub struct Edge {
    pub limiter: Limiter,
    /// One thread, which talks to the region. Requests are decided on Envoy's workers.
    runtime: Option<Runtime>,
}

impl Edge {
    /// The running edge with these settings, or else a new one.
    pub fn shared(settings: EdgeSettings) -> io::Result<Arc<Self>> {
        let mut edges = EDGES.lock();
        edges.retain(|(_, edge)| edge.strong_count() > 0);
        let running = edges.iter().find(|(held, _)| *held == settings).and_then(|(_, edge)| edge.upgrade());
        if let Some(edge) = running {
            return Ok(edge);
        }
        let edge = Arc::new(Self::start(&settings)?);
        edges.push((settings, Arc::downgrade(&edge)));
        Ok(edge)
    }

    /// Holds up Envoy's main thread until there are rules, so that the listener does not open unprotected.
    fn start(settings: &EdgeSettings) -> io::Result<Self> {
        let mut config = Config::new(settings.addr.clone());
        config.name = settings.name.clone().unwrap_or_else(|| "envoy".to_owned());
        if let Some(files) = &settings.tls {
            config.transport = files.transport().map_err(io::Error::other)?;
        }
        config.state_dir = settings.data_dir.clone();
        config.ask_timeout = settings.ask_timeout.unwrap_or(config.ask_timeout);
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("allot").enable_all().build()?;
        let limiter = runtime.block_on(async {
            let limiter = Limiter::connect(config);
            let wait = settings.startup_wait.unwrap_or(DEFAULT_STARTUP_WAIT);
            if allot_net::timeout(wait, limiter.ready()).await.is_err() {
                tracing::warn!(
                    ?wait,
                    "no node has answered; without saved rules, all is admitted until one does"
                );
            }
            limiter
        });
        Ok(Self { limiter, runtime: Some(runtime) })
    }
}

/// Runs when the last configuration goes, as it does when Envoy stops.
impl Drop for Edge {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        runtime.block_on(self.limiter.shutdown());
        runtime.shutdown_timeout(crate::bounds::THREAD_EXIT_WAIT);
    }
}
