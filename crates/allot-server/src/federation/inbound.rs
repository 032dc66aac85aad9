//! A region's answers to the coordinator and to the other regions.

use std::sync::Arc;
use std::time::Duration;

use allot_lease::global::bounds::REBALANCE_EVERY;
use allot_lease::global::{Concern, Exchange, Receipt};
use allot_raft::codec::encode;
use parking_lot::Mutex;
use tonic::Status;

use super::link::{Call, Callee, Standing, Visit};
use super::{COORDINATOR, Federation, throttling};
use crate::admin::Admin;
use crate::lease::Granter;
use crate::region::Command;
use crate::usage::Usage;

pub struct Inbound {
    region: String,
    federation: Option<Arc<Federation>>,
    admin: Arc<Admin>,
    granter: Granter,
    usage: Arc<Usage>,
    /// When the coordinator is next told of every bucket that is in demand.
    period_ends_at: Mutex<Duration>,
}

impl Inbound {
    pub fn new(
        region: String,
        federation: Option<Arc<Federation>>,
        admin: Arc<Admin>,
        granter: Granter,
        usage: Arc<Usage>,
    ) -> Arc<Self> {
        Arc::new(Self { region, federation, admin, granter, usage, period_ends_at: Mutex::default() })
    }

    async fn exchange(&self, exchange: Exchange) -> Result<Receipt, Status> {
        let mut receipt = Receipt::default();
        for page in exchange.into_pages() {
            let handled = self
                .granter
                .with_ledger(move |ledger, now, committed| ledger.handle_exchange(&page, now, committed));
            receipt.append(handled.await?);
        }
        Ok(receipt)
    }

    async fn visit(
        &self,
        federation: &Federation,
        Visit { terms, directory, baking }: Visit,
    ) -> Result<Standing, Status> {
        let receipt = self.exchange(Exchange::empty(terms)).await?;
        if federation.host.read().directory.revision < directory.revision {
            federation.host.propose(&Command::Directory(directory)).await?;
        }
        let mut throttling = Vec::new();
        for baking in &baking {
            throttling.push((
                baking.revision,
                throttling::worst(&self.usage, baking, federation.clock.utc_ms()).await?,
            ));
        }
        let holdings = federation.host.read().catalog.holdings(COORDINATOR);
        Ok(Standing { receipt, holdings, throttling })
    }

    /// Waits for a shortage or for the end of the period.
    async fn concerns(&self, federation: &Federation) -> Result<Vec<Concern>, Status> {
        let clock = &federation.clock;
        let ends_at = *self.period_ends_at.lock();
        tokio::select! {
            biased;
            () = clock.sleep_until(ends_at) => {}
            shortage = self.granter.shortage() => shortage?,
        }
        let is_periodic = {
            let (mut ends_at, now) = (self.period_ends_at.lock(), clock.now());
            let has_ended = now >= *ends_at;
            *ends_at = if has_ended { now + REBALANCE_EVERY } else { *ends_at };
            has_ended
        };
        let taken = self.granter.with_ledger(move |ledger, now, committed| {
            (ledger.take_concerns(is_periodic, now, committed), is_periodic && ledger.has_more_concerns())
        });
        let (concerns, has_more) = taken.await?;
        if has_more {
            *self.period_ends_at.lock() = clock.now();
        }
        Ok(concerns)
    }
}

impl Callee for Inbound {
    fn name(&self) -> &str {
        &self.region
    }

    async fn answer(&self, call: Call) -> Result<Vec<u8>, Status> {
        let alone = || {
            Status::failed_precondition(format!(
                "a node of {} has no `coordinators` in its file; add them",
                self.region
            ))
        };
        let federation = self.federation.as_deref().ok_or_else(alone)?;
        Ok(match call {
            Call::Hello => encode(&()),
            Call::Visit(visit) => encode(&self.visit(federation, visit).await?),
            Call::Concerns => encode(&self.concerns(federation).await?),
            Call::Exchange(exchange) => encode(&self.exchange(exchange).await?),
            Call::Import(commands) => encode(&self.admin.import(commands).await?),
            Call::Stake(subject) => encode(&self.granter.stake(subject).await?),
            Call::Reset(key) => encode(&self.granter.reset(key).await?),
            Call::Overrides(records) => encode(&self.admin.import_overrides(&records).await?),
            Call::RelayOverride { to, record } => encode(&federation.relay_override(&to, record).await),
            Call::Revision | Call::Write { .. } => {
                return Err(Status::invalid_argument("only the coordinator takes this call"));
            }
        })
    }
}
