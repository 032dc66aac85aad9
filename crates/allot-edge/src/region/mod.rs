//! The edge's dealings with its region, in three background tasks.
//!
//! ```text
//!                  ┌─ rules ──► RuleSync ──► the engine's matcher, and the disk
//!  a node ◄─► Link ┤
//!                  └─ sessions, replies, recalls ──► Driver ◄── waiters and wallets that are due
//! ```

mod agenda;
mod batching;
mod driver;
mod identity;
mod idle;
mod link;
mod rule_sync;
mod saved_rules;
mod usage;
mod waiters;

use std::sync::Arc;

use allot_net::watch;
use tokio::sync::mpsc;

use self::driver::Driver;
use self::link::Link;
use self::rule_sync::RuleSync;
use crate::Config;
use crate::engine::Engine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Starting,
    Ready,
    Stopped,
}

/// Runs until `stop` is set or its sender is dropped.
pub fn start(engine: Arc<Engine>, mut config: Config, stop: watch::Receiver<bool>) -> watch::Receiver<Phase> {
    let (phase, phases) = watch::channel(Phase::Starting);
    allot_net::spawn_detached(async move {
        let (to_driver, events) = mpsc::channel(crate::bounds::MAX_BATCHES_IN_FLIGHT);
        let (to_rule_sync, rule_events) = mpsc::channel(crate::bounds::MAX_QUEUED_RULE_PAGES);
        let driver = Driver::new(engine.clone());
        let rule_sync = RuleSync::start(engine.clone(), config.state_dir.clone(), phase.clone()).await;
        let identity = claim_identity(&config).await;
        config.identity = config.identity.or(identity.as_ref().map(|identity| identity.id));
        let tasks = [
            allot_net::spawn(rule_sync.run(rule_events)),
            allot_net::spawn(Link::new(engine, &config, to_driver, to_rule_sync).run()),
        ];
        driver.run(events, stop).await;
        drop((tasks, identity));
        phase.send(Phase::Stopped);
    });
    phases
}

async fn claim_identity(config: &Config) -> Option<identity::Identity> {
    let (dir, name) = (config.state_dir.clone()?, config.name.clone());
    let claimed = allot_net::run_blocking(move || identity::claim(&dir, &name)).await;
    claimed.inspect_err(|error| tracing::warn!(%error, "cannot claim the identity in the state directory, so this edge starts as a new one")).ok()
}
