//! The node's own matcher, for callers that keep no rules.

use std::sync::Arc;

use allot_net::{Clock, run_blocking, watch};
use allot_rules::catalog::Catalog;
use allot_rules::{Cursor, Matcher};
use tokio::sync::Mutex;

/// Compiles on demand, so a region whose edges all keep their own rules never does.
pub struct Matching {
    region: String,
    catalog: watch::Receiver<Catalog>,
    clock: Clock,
    compiled: Mutex<Option<(Cursor, Arc<Matcher>)>>,
}

impl Matching {
    pub fn new(region: String, catalog: watch::Receiver<Catalog>, clock: Clock) -> Self {
        Self { region, catalog, clock, compiled: Mutex::new(None) }
    }

    /// For this node's replica as it is now.
    pub async fn current(&self) -> Arc<Matcher> {
        let mut compiled = self.compiled.lock().await;
        let (cursor, now_ms) = (self.catalog.borrow().cursor(), self.clock.utc_ms());
        let before = compiled.clone();
        if let Some((at, matcher)) = &before
            && *at == cursor
            && matcher.valid_until().is_none_or(|until| now_ms < until)
        {
            return matcher.clone();
        }
        let (catalog, region) = (self.catalog.borrow().clone(), self.region.clone());
        let compile = move || match before {
            Some((_, before)) => (catalog.cursor(), Arc::new(before.recompile(catalog.book(), now_ms))),
            None => (catalog.cursor(), Arc::new(Matcher::new(catalog.book(), &region, now_ms))),
        };
        compiled.insert(run_blocking(compile).await).1.clone()
    }
}
