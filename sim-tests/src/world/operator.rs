//! Changes rules as a user would: through the admin API of any node, trying again until one answers.

use std::cell::Cell;
use std::time::Duration;

use allot_net::{Channel, Transport, sleep, timeout};
use allot_proto::v1::admin_service_client::AdminServiceClient;
use allot_proto::v1::usage_service_client::UsageServiceClient;
use allot_proto::v1::{self, override_action, set_override_request};
use anyhow::{Context, Result, anyhow};
use tonic::{Code, Status};

use super::machine::grpc;
use super::{Machine, World};
use crate::history::Changed;
use crate::scenario::{Action, Change, MILLISECOND, Micros, Override, RuleFile, SECOND, seconds};

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// How long after the traffic has ended the operator gives up.
const PATIENCE: Micros = 15 * SECOND;
/// While there are faults, a new tenant is written this often, to be looked for at the end.
const CANARY_EVERY: Micros = 500 * MILLISECOND;
/// The region's counts are up to this far behind the traffic.
const USAGE_LAG: Duration = Duration::from_secs(3);

pub(super) struct Operator {
    nodes: Vec<AdminServiceClient<Channel>>,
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
        let client =
            |node: &Machine| AdminServiceClient::new(Transport::plaintext().channel(grpc(node.index)));
        Self { nodes: world.nodes().iter().map(client).collect(), calls: Cell::new(0) }
    }

    pub async fn load_rules(&self, world: &World) -> Result<()> {
        let loaded = self.apply(world, &world.scenario.rules, true, "first").await.context("rules")?;
        loaded.context("the region elected no leader; is `round_trip` or `disk_sync` too long for one?")
    }

    pub async fn follow_timeline(&self, world: &World) -> Result<Operated> {
        let (unacknowledged, acknowledged) =
            futures_util::future::join(self.make_changes(world), self.write_canaries(world)).await;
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
            let channel = Transport::plaintext().channel(grpc(0));
            let Ok(usage) = UsageServiceClient::new(channel).get_usage(request).await else { continue };
            let shadows = usage.into_inner().rules.into_iter().filter(|rule| rule.shadow);
            let throttled = shadows.filter_map(|rule| Some(rule.counts?.throttled)).sum();
            world.history.borrow_mut().readings.entry(index).or_default().would_throttle = Some(throttled);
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
            let reached_edges = if is_acknowledged { Some(reach_edges(world).await) } else { None };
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

    /// `None` if no node ever answered. A refusal is a mistake in the scenario.
    async fn call(
        &self,
        world: &World,
        attempt: impl AsyncFn(AdminServiceClient<Channel>) -> Result<(), Status>,
    ) -> Result<Option<()>> {
        while world.origin.now() < world.scenario.duration.0 + PATIENCE {
            let node = self.calls.replace(self.calls.get() + 1) % self.nodes.len();
            match timeout(CALL_TIMEOUT, attempt(self.nodes[node].clone())).await {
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

/// Waits until every serving edge has what the nodes have now, or for longer than the contract allows.
async fn reach_edges(world: &World) -> Micros {
    let sequence_of = |node: &Machine| node.inspect(|node| node.replica().catalog.cursor().sequence);
    let wanted = world.nodes().iter().filter_map(sequence_of).max();
    let has_it = |edge: &Machine| {
        edge.serving()
            .is_none_or(|(limiter, _)| limiter.stats().rules.map(|cursor| cursor.sequence) >= wanted)
    };
    let give_up = world.origin.now() + 6 * SECOND;
    // A fault is no reason to hold up the next change, and nothing is timed during one.
    while !world.edges().iter().all(has_it) && world.origin.now() < give_up && !world.has_faults() {
        sleep(Duration::from_millis(1)).await;
    }
    world.origin.now()
}
