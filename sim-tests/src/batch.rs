//! Runs one scenario, or many on all cores.

use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::history::History;
use crate::library::Entry;
use crate::report::Report;
use crate::traffic::Traffic;
#[cfg(madsim)]
use crate::world::simulate;

#[cfg(not(madsim))]
fn simulate(_: &Arc<crate::scenario::Scenario>, _: &Arc<Traffic>, _: u64) -> Result<History> {
    anyhow::bail!("this program was built without the simulator; start it with scripts/sim")
}

pub fn run(entry: &Entry, seed: u64) -> Result<(Report, History)> {
    let scenario = Arc::new(entry.parse()?);
    let traffic = Arc::new(Traffic::generate(&scenario, seed));
    let history =
        simulate(&scenario, &traffic, seed).with_context(|| format!("{} with seed {seed}", entry.name))?;
    Ok((Report::new(&entry.name, &scenario, seed, &traffic.calls, &history)?, history))
}

/// Gives each report to `done` as it is finished, and stops at the first scenario that cannot be run.
pub fn run_all(
    runs: impl Iterator<Item = (Entry, u64)> + Send,
    jobs: usize,
    mut done: impl FnMut(Report) -> Result<()>,
) -> Result<()> {
    let runs = &Mutex::new(runs);
    let next = move || runs.lock().next();
    std::thread::scope(|scope| {
        let (sender, reports) = mpsc::channel();
        for sender in vec![sender; jobs] {
            scope.spawn(move || {
                while let Some((entry, seed)) = next()
                    && sender.send(run(&entry, seed).map(|(report, _)| report)).is_ok()
                {}
            });
        }
        reports.into_iter().try_for_each(|report| done(report?))
    })
}
