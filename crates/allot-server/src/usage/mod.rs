//! The region's record of usage: taking in the edges' reports, logging them, and answering questions from them.

mod acquired;
mod edges;
mod names;
mod origin;
mod reading;
mod service;
mod summary;
mod why;
mod words;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allot_lease::EdgeId;
use allot_net::{Channel, Clock, Task, Transport};
use allot_proto::v1;
use allot_raft::Host;
use allot_rules::Name;
use allot_usage::bounds::ROLLUP_EVERY_MS;
use allot_usage::{Digest, Entry, Intake, Report};
use parking_lot::Mutex;
use tonic::Status;

use crate::bounds::{LAST_ROLLUP_WITHIN, MAX_EDGE_VERSION_BYTES};
use crate::region::{Command, Region};

pub struct Usage {
    host: Host<Region>,
    region: Name,
    clock: Clock,
    transport: Transport,
    to_leader: Mutex<Option<Channel>>,
    /// Locked before the replica, never after.
    live: Mutex<Live>,
}

/// What only the leader knows.
#[derive(Default)]
struct Live {
    intake: Option<Intake>,
    connected: BTreeMap<EdgeId, ConnectedEdge>,
    /// When the latest report ends.
    reported_until_ms: u64,
}

#[derive(Clone)]
struct ConnectedEdge {
    name: Name,
    /// An old one may linger while the next begins.
    streams: u32,
    heard_ms: u64,
    health: Option<v1::EdgeHealth>,
}

/// Where one stream's reports go. The edge counts as connected for as long as this lives.
pub struct Inlet {
    usage: Arc<Usage>,
    edge: EdgeId,
    name: Name,
}

impl Usage {
    /// The task logs a rollup every ten seconds while this node leads.
    pub fn start(host: Host<Region>, region: Name, transport: Transport, clock: Clock) -> (Arc<Self>, Task) {
        let usage = Arc::new(Self {
            host,
            region,
            clock,
            transport,
            to_leader: Mutex::default(),
            live: Mutex::default(),
        });
        let rolling = usage.clone();
        let task = allot_net::spawn(async move {
            loop {
                rolling.clock.sleep(Duration::from_millis(ROLLUP_EVERY_MS)).await;
                rolling.log_rollup().await;
            }
        });
        (usage, task)
    }

    /// How many edges are connected, and how many silent. `None` unless this node leads.
    pub fn edge_counts(&self) -> Option<(u64, u64)> {
        let edges = edges::answer(&self.reading(), v1::ListEdgesRequest {}).ok()?;
        (!edges.coverage?.stale).then_some((edges.connected_count, edges.silent_count))
    }

    pub fn inlet(self: &Arc<Self>, edge: EdgeId, name: &str) -> Inlet {
        let name = Name::from(if name.is_empty() { format!("{:016x}", edge.0) } else { name.to_owned() });
        let new =
            ConnectedEdge { name: name.clone(), streams: 0, heard_ms: self.clock.utc_ms(), health: None };
        self.live.lock().connected.entry(edge).or_insert(new).streams += 1;
        Inlet { usage: self.clone(), edge, name }
    }

    /// Counts what the leader itself decided. `count` is given the time.
    fn record(&self, count: impl FnOnce(&mut Digest, u64)) {
        let now_ms = self.clock.utc_ms();
        if let Some(intake) = self.intake(&mut self.live.lock()) {
            count(intake.present_slot(now_ms), now_ms);
        }
    }

    /// Before an orderly stop: edges that have left, and callers of `Acquire`, cannot tell the next leader again.
    pub async fn flush(&self) {
        _ = allot_net::timeout(LAST_ROLLUP_WITHIN, self.log_rollup()).await;
    }

    /// `None` unless this node leads.
    fn intake<'a>(&self, live: &'a mut Live) -> Option<&'a mut Intake> {
        let leadership = self.host.group().leadership();
        let term = Some(leadership.borrow()).filter(|now| now.is_leading).map(|now| now.term);
        live.intake.take_if(|intake| Some(intake.term()) != term);
        term.map(|term| live.intake.get_or_insert_with(|| Intake::new(term)))
    }

    async fn log_rollup(&self) {
        let sealed = self.intake(&mut self.live.lock()).and_then(|intake| {
            let history = self.host.read().usage.clone();
            Some((intake.term(), intake.seal(&history, self.clock.utc_ms())?))
        });
        if let Some((term, rollup)) = sealed {
            // One that fails is sealed again next time, or else the edges tell the next leader.
            _ = self.host.propose_in_term(term, &Command::Usage(Entry::Rollup(rollup))).await;
        }
    }
}

impl Inlet {
    pub fn receive(&self, mut report: v1::UsageReport) -> Result<v1::UsageReceipt, Status> {
        let health = report.health.take().filter(|health| health.version.len() <= MAX_EDGE_VERSION_BYTES);
        let (report, now_ms) = (Report::try_from(report)?, self.usage.clock.utc_ms());
        let mut live = self.usage.live.lock();
        if let Some(edge) = live.connected.get_mut(&self.edge) {
            (edge.heard_ms, edge.health) = (now_ms, health);
        }
        live.reported_until_ms = live.reported_until_ms.max(report.span.last_ms).min(now_ms);
        let receive = |intake: &mut Intake| {
            intake.receive(self.edge, &self.name, &report, &self.usage.host.read().usage, now_ms)
        };
        Ok(self.usage.intake(&mut live).map(receive).unwrap_or_default().into())
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        let connected = &mut self.usage.live.lock().connected;
        if let Some(edge) = connected.get_mut(&self.edge).filter(|edge| edge.streams > 1) {
            edge.streams -= 1;
        } else {
            connected.remove(&self.edge);
        }
    }
}
