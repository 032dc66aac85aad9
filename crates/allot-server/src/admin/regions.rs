//! What the admin service does only among several regions.

use std::sync::Arc;

use allot_lease::Micro;
use allot_lease::global::{Stake, Subject};
use allot_net::{timeout, watch};
use allot_proto::v1::{self, bucket_state::RegionShare, override_result::Confirmation};
use allot_rules::catalog::{Catalog, Command, OverrideRecord};
use allot_rules::{Bucket, Limit, Name, Scope};
use tonic::Status;

use super::{Admin, Ledger, Principal};
use crate::bounds::LEADER_WAIT;
use crate::federation::Federation;

impl Admin {
    /// Logs parts of the coordinator's changesets. One that is stale is had already, or will be sent again.
    pub(crate) async fn import(&self, commands: Vec<Command>) -> Result<(), Status> {
        let _turn = self.turn.lock().await;
        for command in commands {
            (self.home.propose)(command).await?;
        }
        Ok(())
    }

    /// Puts another region's records in force on this node's edges, and says whether they were then committed.
    pub(crate) async fn import_overrides(&self, records: &[Arc<OverrideRecord>]) -> Result<bool, Status> {
        let mut replica = self.home.catalog.clone();
        let known = replica.borrow().overrides().clone();
        records.iter().filter(|record| !known.includes(record)).try_for_each(|record| self.accept(record))?;
        let has_all = |catalog: &Catalog| records.iter().all(|record| catalog.overrides().includes(record));
        Ok(matches!(timeout(LEADER_WAIT, replica.wait_for(has_all)).await, Ok(Ok(_))))
    }

    /// The replica, and the records that it lacks.
    pub(crate) fn watch_overrides(
        &self,
    ) -> (watch::Receiver<Catalog>, watch::Receiver<Vec<Arc<OverrideRecord>>>) {
        (self.home.catalog.clone(), self.unreplicated.subscribe())
    }

    pub(super) async fn read_revision(
        &self,
        _: (Principal, v1::GetRevisionRequest),
    ) -> Result<v1::GetRevisionResponse, Status> {
        let catalog = self.current().await?;
        let own = catalog.revision(&self.home.policy.home);
        Ok(match &self.home.federation {
            None => v1::GetRevisionResponse { revision: own, region_revision: None },
            Some(federation) => v1::GetRevisionResponse {
                revision: federation.coordinator_revision(&catalog).await,
                region_revision: Some(own),
            },
        })
    }

    pub(super) fn check_takes_overrides(&self, region: Option<&Name>) -> Result<(), Status> {
        if self.home.ledger.is_none() {
            return Err(Status::failed_precondition(
                "overrides do without the coordinator; ask a node of a region",
            ));
        }
        let others = self.home.federation.iter().flat_map(|federation| federation.neighbours());
        let known: Vec<_> =
            [self.home.policy.home.clone()].into_iter().chain(others.map(|it| it.name.clone())).collect();
        match region.filter(|region| !known.contains(region)) {
            None => Ok(()),
            Some(region) => Err(Status::invalid_argument(match &known[..] {
                [here] => format!("there is no region {region:?}; this one is {here:?}"),
                _ => format!("there is no region {region:?}; they are {known:?}"),
            })),
        }
    }

    /// The other regions' part of the answer to an override.
    pub(super) async fn confirm_elsewhere(&self, record: &Arc<OverrideRecord>) -> Vec<Confirmation> {
        let Some(federation) = &self.home.federation else { return Vec::new() };
        let confirmation =
            |(region, confirmed): (Name, bool)| Confirmation { region: region.to_string(), confirmed };
        federation.confirm_override(record).await.into_iter().map(confirmation).collect()
    }

    /// The federation, and the bucket as regions name it to each other, if its limit is global.
    fn shared(&self, bucket: &Bucket) -> Option<(&Federation, Subject)> {
        let limit = bucket.limit.map(|it| it.limit).filter(|limit| limit.scope == Scope::Global)?;
        Some((self.home.federation.as_deref()?, Subject { key: bucket.key.clone(), limit }))
    }

    pub(super) async fn reset_elsewhere(&self, bucket: &Bucket) -> Result<(), Status> {
        match self.shared(bucket) {
            Some((federation, subject)) => federation.reset(subject.key).await,
            None => Ok(()),
        }
    }

    /// Adds each region's part of a global bucket to the answer.
    pub(super) async fn add_shares(
        &self,
        ledger: &Ledger,
        buckets: &[Option<Bucket>; 2],
        response: &mut v1::BucketResponse,
    ) {
        for (bucket, state) in buckets.iter().zip([&mut response.enforced, &mut response.shadow]) {
            if let (Some((federation, subject)), Some(state)) =
                (bucket.as_ref().and_then(|it| self.shared(it)), state)
            {
                let (limit, own) = (subject.limit, ledger.granter.stake(subject.clone()).await);
                let mut stakes = federation.stakes(subject).await;
                stakes.push((self.home.policy.home.clone(), own));
                stakes.sort_by(|a, b| a.0.cmp(&b.0));
                state.regions =
                    stakes.into_iter().map(|(region, stake)| region_share(&region, &limit, stake)).collect();
                state.region = self.home.policy.home.to_string();
            }
        }
    }
}

fn region_share(region: &str, limit: &Limit, stake: Result<Stake, Status>) -> RegionShare {
    let region = region.to_owned();
    match stake {
        Err(status) => RegionShare { region, problem: status.message().to_owned(), ..Default::default() },
        Ok(stake) => RegionShare {
            region,
            problem: String::new(),
            share: stake.share.fraction(),
            demand_per_second: stake.demand.into(),
            free: stake.free_tokens(limit).0.div_euclid(Micro::tokens(1).0),
            throttling: stake.is_refusing(),
        },
    }
}
