//! Changes rules as a user would: through the admin API of any node, trying again until one answers.

use std::cell::Cell;
use std::time::Duration;

use allot_net::{Channel, Transport, sleep, timeout};
use allot_proto::v1::admin_service_client::AdminServiceClient;
use allot_proto::v1::control_rollout_request::Action as Control;
use allot_proto::v1::region_service_client::RegionServiceClient;
use allot_proto::v1::usage_service_client::UsageServiceClient;
use allot_proto::v1::{self, override_action, set_override_request};
use allot_rules::catalog::Catalog;
use allot_server::coordinator::State;
use allot_server::federation::COORDINATOR;
use anyhow::{Context, Result, anyhow};
use tonic::{Code, Status};

use super::machine::grpc;
use super::regions::addresses;
use super::{Machine, World};
use crate::history::{Changed, Effect, Injected};
use crate::scenario::{Action, Change, MILLISECOND, Micros, Override, Region, RuleFile, SECOND, seconds};

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// Through the coordinator, or with the other regions' confirmations.
const WAN_CALL_TIMEOUT: Duration = Duration::from_secs(6);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// How long after the traffic has ended the operator gives up.
const PATIENCE: Micros = 15 * SECOND;
/// While there are faults, a new tenant is written this often, to be looked for at the end.
const CANARY_EVERY: Micros = 500 * MILLISECOND;
/// The region's counts are up to this far behind the traffic.
const USAGE_LAG: Duration = Duration::from_secs(3);

pub(super) struct Operator {
    nodes: Vec<Channel>,
    calls: Cell<usize>,
}

#[derive(Default)]
pub(super) struct Operated {
    /// The tenants that the region said it had stored.
    pub acknowledged: Vec<String>,
    pub unacknowledged: Vec<String>,
}

fn options(key: &str) -> Option<v1::WriteOptions> {
    Some(v1::WriteOptions { reason: "simulation".into(), idempotency_key: key.into(), ..Default::default() })
}

impl Operator {
    pub fn new(world: &World) -> Self {
        let client = |node: &Machine| Transport::plaintext().channel(grpc(node.index));
        let topology = &world.scenario.topology;
        let founders =
            world.nodes().iter().take(topology.nodes * topology.founders.unwrap_or(topology.regions));
        Self { nodes: founders.map(client).collect(), calls: Cell::new(0) }
    }

    pub async fn load_rules(&self, world: &World) -> Result<()> {
        let loaded = self.apply(world, &world.scenario.rules, true, "first").await.context("rules")?;
        loaded.context("the region elected no leader; is `round_trip` or `disk_sync` too long for one?")?;
        if world.has_regions() {
            let request = v1::ControlRolloutRequest {
                revision: 1,
                action: Control::Finish.into(),
                reason: "simulation".into(),
            };
            self.call_regions(world, async |mut it| it.control_rollout(request.clone()).await.map(drop))
                .await?;
            reach_edges(world, false).await;
        }
        Ok(())
    }

    pub async fn follow_timeline(&self, world: &World) -> Result<Operated> {
        let (unacknowledged, acknowledged, roster) = futures_util::future::join3(
            self.make_changes(world),
            self.write_canaries(world),
            self.change_roster(world),
        )
        .await;
        roster?;
        Ok(Operated { acknowledged: acknowledged?, unacknowledged: unacknowledged? })
    }

    /// Asks the region how much each shadow rule in `expect` would have throttled.
    pub async fn read_usage(&self, world: &World) -> Result<()> {
        let wanted = world.scenario.expect.iter().enumerate().filter(|(_, it)| it.would_throttle.is_some());
        for (index, expectation) in wanted {
            sleep(USAGE_LAG).await;
            let request = v1::GetUsageRequest {
                rules: expectation.rule.clone().into_iter().collect(),
                key: expectation.key.clone(),
                window: Some(Duration::from_micros(world.origin.now() + 60 * SECOND).try_into()?),
                ..Default::default()
            };
            for region in world.regions() {
                let channel = Transport::plaintext().channel(grpc(world.nodes_of(region)[0].index));
                let Ok(usage) = UsageServiceClient::new(channel).get_usage(request.clone()).await else {
                    continue;
                };
                let shadows = usage.into_inner().rules.into_iter().filter(|rule| rule.shadow);
                let throttled: u64 = shadows.filter_map(|rule| Some(rule.counts?.throttled)).sum();
                let readings = &mut world.history.borrow_mut().readings;
                *readings.entry(index).or_default().would_throttle.get_or_insert(0) += throttled;
            }
        }
        Ok(())
    }

    /// Shares are cut to the even split for a moment, so a change of roster counts as a fault.
    async fn change_roster(&self, world: &World) -> Result<()> {
        let mut steps: Vec<_> = world.scenario.timeline.iter().collect();
        steps.sort_by_key(|step| step.at);
        for step in steps {
            let (Action::Join(region) | Action::Evict(region)) = step.action else { continue };
            world.origin.wait_until(step.at).await;
            let (name, from, joins) =
                (region.to_string(), world.origin.now(), matches!(step.action, Action::Join(_)));
            let addresses = addresses(world.nodes_of(region)).iter().map(ToString::to_string).collect();
            let add = v1::AddRegionRequest { name: name.clone(), addresses };
            let evict = v1::EvictRegionsRequest { names: vec![name], reason: "simulation".into() };
            world.evicted.borrow_mut().extend((!joins).then_some(region));
            let changed = self.call_regions(world, async |mut regions| {
                let changed = if joins {
                    regions.add_region(add.clone()).await
                } else {
                    regions.evict_regions(evict.clone()).await
                };
                // It is refused while another region is away.
                changed.map(drop).map_err(|status| Status::unavailable(status.message()))
            });
            changed.await?;
            let what = format!("{} {region}", if joins { "add" } else { "evict" });
            let faults = &mut world.history.borrow_mut().faults;
            faults.push(Injected { what, from, until: world.origin.now(), effect: Effect::Other });
        }
        Ok(())
    }

    async fn make_changes(&self, world: &World) -> Result<Vec<String>> {
        let mut changes = Vec::new();
        for (index, step) in world.scenario.timeline.iter().enumerate() {
            if let Action::Change(change) = &step.action {
                changes.extend(step.starts().map(|at| (at, index + 1, change)));
            }
        }
        changes.sort_by_key(|change| change.0);
        for (serial, (at, step, change)) in changes.into_iter().enumerate() {
            world.origin.wait_until(at).await;
            let (issued, key) = (world.origin.now(), format!("change-{serial}"));
            let outcome = match change {
                Change::Enforce(file) => self.apply(world, file, true, &key).await,
                Change::Shadow(file) => self.apply(world, file, false, &key).await,
                Change::Override(emergency) => self.set_override(world, emergency, &key).await,
            };
            let is_acknowledged = outcome.with_context(|| format!("timeline step {step}"))?.is_some();
            let acknowledged = world.origin.now();
            let is_override = matches!(change, Change::Override(_));
            let reached_edges =
                if is_acknowledged { Some(reach_edges(world, is_override).await) } else { None };
            world.history.borrow_mut().changes.push(Changed {
                change: change.clone(),
                issued,
                acknowledged,
                reached_edges,
            });
            if !is_acknowledged {
                return Ok(vec![format!("the change at {:.3} s was never acknowledged", seconds(issued))]);
            }
        }
        Ok(Vec::new())
    }

    async fn write_canaries(&self, world: &World) -> Result<Vec<String>> {
        let mut written = Vec::new();
        let has_faults = world.scenario.timeline.iter().any(|step| matches!(step.action, Action::Fault(..)));
        while has_faults && world.origin.now() + 2 * CANARY_EVERY < world.scenario.duration.0 {
            sleep(Duration::from_micros(CANARY_EVERY).mul_f64(2.0 * allot_net::random_fraction())).await;
            let name = format!("simulator-canary-{}", written.len());
            let request =
                v1::SetTenantRequest { options: options(&name), name: name.clone(), ..Default::default() };
            let outcome =
                self.call(world, async |mut node| node.set_tenant(request.clone()).await.map(drop)).await;
            written.extend(outcome?.map(|()| name));
        }
        Ok(written)
    }

    async fn apply(&self, world: &World, file: &RuleFile, enforce: bool, key: &str) -> Result<Option<()>> {
        let parsed =
            allot_rules::file::parse(&file.name, file.text.as_bytes()).map_err(|error| anyhow!("{error}"))?;
        let definitions = Some((&parsed.definitions).into());
        let request = v1::ApplyRequest { options: options(key), definitions, enforce, ..Default::default() };
        self.call(world, async |mut node| node.apply(request.clone()).await.map(drop)).await
    }

    async fn set_override(&self, world: &World, emergency: &Override, key: &str) -> Result<Option<()>> {
        let action = match (&emergency.limit, emergency.multiply) {
            (Some(limit), _) => {
                let rate = limit.parse::<allot_rules::Rate>().map_err(|error| anyhow!("{error}"))?;
                override_action::Action::Limit(allot_rules::LimitSpec::from(rate).into())
            }
            (_, Some(factor)) => override_action::Action::Multiply(factor.to_string()),
            _ => override_action::Action::Disable(true),
        };
        let request = v1::SetOverrideRequest {
            options: options(key),
            target: Some(set_override_request::Target::Rule(emergency.rule.clone())),
            action: Some(v1::OverrideAction { action: Some(action) }),
            key: emergency.key.clone(),
            ttl: Some(Duration::from_micros(emergency.ttl.0).try_into()?),
            confirmed: true,
            ..Default::default()
        };
        self.call(world, async |mut node| {
            let set = node.set_override(request.clone()).await?.into_inner().r#override;
            // A node with no quorum passes it to its own edges, but would forget it in a restart.
            if set.is_some_and(|set| set.replicated) {
                Ok(())
            } else {
                Err(Status::unavailable("not replicated"))
            }
        })
        .await
    }

    async fn call(
        &self,
        world: &World,
        attempt: impl AsyncFn(AdminServiceClient<Channel>) -> Result<(), Status>,
    ) -> Result<Option<()>> {
        self.retry(world, async |channel| attempt(AdminServiceClient::new(channel)).await).await
    }

    async fn call_regions(
        &self,
        world: &World,
        attempt: impl AsyncFn(RegionServiceClient<Channel>) -> Result<(), Status>,
    ) -> Result<Option<()>> {
        self.retry(world, async |channel| attempt(RegionServiceClient::new(channel)).await).await
    }

    /// `None` if no node ever answered. A refusal is a mistake in the scenario.
    async fn retry(
        &self,
        world: &World,
        attempt: impl AsyncFn(Channel) -> Result<(), Status>,
    ) -> Result<Option<()>> {
        let patience = if world.has_regions() { WAN_CALL_TIMEOUT } else { CALL_TIMEOUT };
        while world.origin.now() < world.scenario.duration.0 + PATIENCE {
            let node = self.calls.replace(self.calls.get() + 1) % self.nodes.len();
            match timeout(patience, attempt(self.nodes[node].clone())).await {
                Ok(Ok(())) => return Ok(Some(())),
                Ok(Err(status))
                    if matches!(
                        status.code(),
                        Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition
                    ) =>
                {
                    return Err(anyhow!("the region refused it: {}", status.message()));
                }
                _ => sleep(RETRY_AFTER).await,
            }
        }
        Ok(None)
    }
}

/// The latest revision that went in waves. The canaries do not.
fn last_staged(state: &State) -> u64 {
    state.rollouts.keys().last().copied().unwrap_or(0)
}

/// Waits until every serving edge has what has just been acknowledged, or for longer than that should take.
async fn reach_edges(world: &World, is_override: bool) -> Micros {
    let most = |region: Region, count: fn(&Catalog) -> u64| {
        world
            .nodes_of(region)
            .iter()
            .filter_map(|node| node.inspect(|node| count(&node.replica().catalog)))
            .max()
    };
    let overrides: fn(&Catalog) -> u64 = |catalog| catalog.overrides().histories().flatten().count() as u64;
    let (coordinator, all_overrides) =
        (world.coordinator_state(), world.regions().map(|it| most(it, overrides)).max());
    let is_member =
        |region: &Region| coordinator.as_ref().is_none_or(|state| world.is_member(state, *region));
    let has_arrived = |region: Region| match &coordinator {
        _ if is_override => Some(most(region, overrides)) >= all_overrides,
        None => true,
        Some(state) => world.nodes_of(region).iter().any(|node| {
            node.inspect(|node| node.replica().catalog.holdings(COORDINATOR).has(last_staged(state)))
                == Some(true)
        }),
    };
    let is_disturbed =
        || if is_override { world.has_faults_beyond_coordinator() } else { world.has_faults() };
    let staged = if is_override { 0 } else { 2 * world.scenario.topology.bake_time.0 };
    let give_up =
        (world.origin.now() + staged).min(world.scenario.duration.0.max(world.origin.now())) + 6 * SECOND;
    // For each region, its nodes' place in their catalog once they have it.
    let mut wanted: Vec<_> = world.regions().filter(is_member).map(|region| (region, None)).collect();
    loop {
        for (region, sequence) in
            wanted.iter_mut().filter(|(region, it)| it.is_none() && has_arrived(*region))
        {
            *sequence = Some(most(*region, |catalog| catalog.cursor().sequence));
        }
        let has_it = |edge: &Machine, wanted| {
            edge.serving()
                .is_none_or(|(limiter, _)| limiter.stats().rules.map(|cursor| cursor.sequence) >= wanted)
        };
        wanted.retain(|(region, it)| {
            !it.is_some_and(|it| world.edges_of(*region).iter().all(|edge| has_it(edge, it)))
        });
        // A fault is no reason to hold up the next change, and nothing is timed during one.
        if wanted.is_empty() || world.origin.now() >= give_up || is_disturbed() {
            return world.origin.now();
        }
        sleep(Duration::from_millis(1)).await;
    }
}
