//! The production code's logs, stamped with the scenario's time and the machine. `RUST_LOG` turns them on.

use std::collections::BTreeMap;
use std::sync::{Once, OnceLock};

use madsim::plugin::{self, Simulator};
use madsim::rand::GlobalRng;
use madsim::task::NodeId;
use madsim::time::TimeHandle;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use super::{Origin, World};
use crate::checkers::GrantListener;
use crate::scenario::seconds;

pub(super) struct Names(OnceLock<(Origin, BTreeMap<NodeId, String>)>);

impl Simulator for Names {
    fn new(_: &GlobalRng, _: &TimeHandle, _: &madsim::Config) -> Self {
        Self(OnceLock::new())
    }
}

pub(super) fn name_machines(world: &World) {
    let names = world.machines.iter().map(|machine| (machine.id(), machine.name.clone()));
    plugin::simulator::<Names>().0.get_or_init(|| (world.origin, names.collect()));
}

fn stamp(out: &mut Writer<'_>) -> std::fmt::Result {
    let names = TimeHandle::try_current().map(|_| plugin::simulator::<Names>());
    let Some((origin, names)) = names.as_ref().and_then(|names| names.0.get()) else { return Ok(()) };
    write!(
        out,
        "{:10.6} {:8}",
        seconds(origin.now()),
        names.get(&plugin::node()).map_or("world", String::as_str)
    )
}

pub(super) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let wanted: Targets =
            std::env::var("RUST_LOG").ok().and_then(|text| text.parse().ok()).unwrap_or_default();
        let printer = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(false)
            .with_timer(stamp as fn(&mut Writer<'_>) -> std::fmt::Result)
            // madsim's spans carry task numbers, which differ between a run alone and in a batch.
            .with_filter(wanted.with_target("madsim", tracing::level_filters::LevelFilter::OFF));
        tracing_subscriber::registry().with(GrantListener::layer()).with(printer).init();
    });
}
