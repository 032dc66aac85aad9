//! Looking at one bucket, and filling it. These calls run on the leader, which has the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_lease::{BucketView, Micro};
use allot_proto::v1::{self, bucket_state::Holding, winning_limit::Origin};
use allot_rules::{Bucket, CompiledLimit, LimitSource, LimitSpec, LookupError, Rate};
use tonic::Status;

use super::{Admin, Principal};
use crate::bounds::MAX_LISTED;
use crate::lease::{ConnectedEdge, Granter};
use crate::region::Matching;

/// What a region has and a coordinator does not.
pub struct Ledger {
    pub granter: Granter,
    pub matching: Arc<Matching>,
}

impl Admin {
    pub(super) async fn read_bucket(
        &self,
        (_reader, request): (Principal, v1::GetBucketRequest),
    ) -> Result<v1::BucketResponse, Status> {
        let (ledger, buckets) = self.find_buckets(&request.rule, &request.key).await?;
        let mut response = ledger.describe(request.rule, request.key, &buckets).await?;
        self.add_shares(ledger, &buckets, &mut response).await;
        Ok(response)
    }

    pub(super) async fn fill_bucket(
        &self,
        (principal, request): (Principal, v1::ResetBucketRequest),
    ) -> Result<v1::BucketResponse, Status> {
        let (ledger, buckets) = self.find_buckets(&request.rule, &request.key).await?;
        for bucket in buckets.iter().flatten() {
            ledger.granter.reset(bucket.key.clone()).await?;
            self.reset_elsewhere(bucket).await?;
        }
        let v1::ResetBucketRequest { rule, key, reason } = request;
        tracing::warn!(?rule, ?key, author = ?principal.name, ?reason, "bucket reset");
        let mut response = ledger.describe(rule, key, &buckets).await?;
        self.add_shares(ledger, &buckets, &mut response).await;
        Ok(response)
    }

    /// The enforced bucket, and the shadow one if its limit differs.
    async fn find_buckets(
        &self,
        rule: &str,
        key: &BTreeMap<String, String>,
    ) -> Result<(&Ledger, [Option<Bucket>; 2]), Status> {
        let no_ledger =
            || Status::failed_precondition("a coordinator has no buckets; ask a node of a region");
        let ledger = self.home.ledger.as_ref().ok_or_else(no_ledger)?;
        self.current().await?;
        let matcher = ledger.matching.current().await;
        let key: Vec<_> = key.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let buckets = match [false, true].map(|shadow| matcher.bucket(rule, shadow, &key)) {
            [Err(LookupError::NotInForce { .. }), Err(error)] | [Err(error), Err(_)] => {
                return Err(match error {
                    LookupError::UnknownRule { .. } | LookupError::NotInForce { .. } => {
                        Status::not_found(error.to_string())
                    }
                    _ => Status::invalid_argument(error.to_string()),
                });
            }
            found => found.map(Result::ok),
        };
        let [enforced, mut shadow] = buckets;
        let has_new_version = matcher.book().rules().get(rule).is_some_and(|staged| staged.shadow.is_some());
        shadow.take_if(|shadow| {
            !has_new_version && enforced.as_ref().is_some_and(|it| it.limit == shadow.limit)
        });
        Ok((ledger, [enforced, shadow]))
    }
}

impl Ledger {
    async fn describe(
        &self,
        rule: String,
        key: BTreeMap<String, String>,
        buckets: &[Option<Bucket>; 2],
    ) -> Result<v1::BucketResponse, Status> {
        let edges = self.granter.edges().await?;
        let mut states = [None, None];
        for (state, bucket) in states.iter_mut().zip(buckets) {
            *state = match bucket {
                Some(Bucket { key, limit: Some(limit) }) => {
                    Some(bucket_state(*limit, self.granter.inspect(key.clone(), limit.limit).await?, &edges))
                }
                Some(Bucket { limit: None, .. }) => {
                    let limit =
                        v1::WinningLimit { limit: Some(LimitSpec::from(Rate::Unlimited).into()), origin: 0 };
                    Some(v1::BucketState { limit: Some(limit), unlimited: true, ..Default::default() })
                }
                None => None,
            };
        }
        let [enforced, shadow] = states;
        Ok(v1::BucketResponse { rule, key, enforced, shadow })
    }
}

fn bucket_state(
    CompiledLimit { limit, source, .. }: CompiledLimit,
    mut view: BucketView,
    edges: &[ConnectedEdge],
) -> v1::BucketState {
    let spec = LimitSpec {
        rate: Rate::Limited { count: limit.count, period: limit.period },
        burst: (limit.burst != limit.count).then_some(limit.burst),
        algorithm: Some(limit.algorithm),
        scope: Some(limit.scope),
    };
    let origin = match source {
        LimitSource::Rule => Origin::Rule,
        LimitSource::Template => Origin::Template,
        LimitSource::Tenant => Origin::TenantOverride,
        LimitSource::Override(_) => Origin::EmergencyOverride,
    };
    view.holdings.sort_by(|a, b| b.demand.total_cmp(&a.demand));
    let holdings = view.holdings.iter().take(MAX_LISTED).map(|holding| {
        let connected = edges.iter().find(|edge| edge.id == holding.edge);
        Holding {
            edge: connected.map_or_else(|| format!("{:016x}", holding.edge.0), |edge| edge.name.clone()),
            connected: connected.is_some(),
            held: holding.held,
            share: holding.share.fraction(),
            demand_per_second: holding.demand.into(),
            reported_ago: holding.reported_ago.try_into().ok(),
        }
    });
    let remaining = view.level.0.div_euclid(Micro::tokens(1).0);
    v1::BucketState {
        limit: Some(v1::WinningLimit { limit: Some(spec.into()), origin: origin.into() }),
        unlimited: false,
        capacity: view.capacity.whole(),
        remaining,
        used: view.capacity.whole().saturating_add_signed(-remaining),
        held: view.held,
        full_in: view.until_full.try_into().ok(),
        throttling: view.dry,
        edge_count: view.holdings.len() as u64,
        holdings: holdings.collect(),
        ..Default::default()
    }
}
