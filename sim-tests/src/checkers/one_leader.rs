//! One leader grants at a time. Nodes log each batch of answers at the target `allot::grant`.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use allot_server::bounds::MAX_ROUNDS_IN_FLIGHT;
use madsim::plugin::{self, Simulator};
use madsim::rand::GlobalRng;
use madsim::time::TimeHandle;
use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::{Layer, Registry};

/// By term, then by node: how many batches it sent once a later term had begun to grant.
type Terms = BTreeMap<u64, BTreeMap<u64, usize>>;

pub(crate) struct Grants {
    regions: Mutex<BTreeMap<u64, Terms>>,
    /// Nodes are numbered from 1, region by region.
    region_size: OnceLock<u64>,
}

impl Grants {
    pub fn set_region_size(nodes: usize) {
        plugin::simulator::<Self>().region_size.get_or_init(|| nodes as u64);
    }
}

impl Simulator for Grants {
    fn new(_: &GlobalRng, _: &TimeHandle, _: &madsim::Config) -> Self {
        Self { regions: Mutex::default(), region_size: OnceLock::new() }
    }
}

#[derive(Default)]
struct Grant {
    node: u64,
    term: u64,
}

impl Visit for Grant {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "node" => self.node = value,
            "term" => self.term = value,
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

pub(crate) struct GrantListener;

impl GrantListener {
    pub fn layer() -> impl Layer<Registry> {
        Self.with_filter(Targets::new().with_target("allot::grant", Level::TRACE))
    }
}

impl Layer<Registry> for GrantListener {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, Registry>) {
        let mut grant = Grant::default();
        event.record(&mut grant);
        let grants = plugin::simulator::<Grants>();
        let mut regions = grants.regions.lock();
        let region = grants.region_size.get().map_or(0, |size| (grant.node - 1) / size);
        let terms = regions.entry(region).or_default();
        let is_late = terms.last_key_value().is_some_and(|(latest, _)| *latest > grant.term);
        *terms.entry(grant.term).or_default().entry(grant.node).or_default() += usize::from(is_late);
    }
}

pub(super) fn violations() -> Vec<String> {
    let grants = plugin::simulator::<Grants>();
    let regions = grants.regions.lock();
    let mut violations = Vec::new();
    if regions.values().all(|terms| terms.range(1..).next().is_none()) {
        violations.push("no grant was logged with its term, so there was nothing to check".into());
    }
    for (term, nodes) in regions.values().flatten() {
        if nodes.len() > 1 {
            violations.push(format!("{} nodes granted in term {term}", nodes.len()));
        }
        // Rounds that were committed before the election are in the successor's ledger, so they may be answered late.
        let deposed = nodes.iter().filter(|(_, late)| **late > MAX_ROUNDS_IN_FLIGHT);
        violations.extend(
            deposed.map(|(node, late)| format!("node-{node} sent {late} batches after term {term} was over")),
        );
    }
    violations
}
