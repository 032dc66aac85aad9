//! Emergency overrides. The node that is asked puts one in force on its own edges first and replicates it
//! afterwards, so that a quorum is never in the way.

use std::sync::Arc;

use allot_net::{run_blocking, timeout};
use allot_proto::v1::{self, r#override::State, override_result, set_override_request::Target};
use allot_rules::catalog::{Command, Lowered, OverrideMutation, OverridePlan, OverrideRecord};
use allot_rules::{Name, OverrideId};
use tonic::Status;

use super::view::{self, View};
use super::writes::{Parsed, optional};
use super::{Admin, Principal, refusal};
use crate::bounds::{LEADER_WAIT, MAX_UNREPLICATED_OVERRIDES, OVERRIDE_READ_WAIT};

impl Admin {
    pub(super) async fn write_override<Q>(
        &self,
        (principal, message): (Principal, Q),
        parse: fn(Q) -> Parsed<OverrideMutation>,
    ) -> Result<v1::OverrideResult, Status> {
        let (options, mutation) = parse(message)?;
        let region =
            if let OverrideMutation::Set { region, .. } = &mutation { region.as_ref() } else { None };
        self.check_takes_overrides(region)?;
        let (request, dry_run) = principal.request(options, mutation);
        let (view, _) = self.best_view().await;
        let planned = run_blocking(move || {
            let plan = match dry_run {
                true => view.catalog.preview_override(&request, &view.policy, view.now_utc_ms),
                false => view.catalog.plan_override(&request, &view.policy, view.now_utc_ms),
            };
            plan.map_err(refusal::status)
        });
        let OverridePlan { record, lowered } = planned.await?;

        let mut regions = Vec::new();
        if !dry_run {
            self.accept(&record)?;
            let mut unreplicated = self.unreplicated.subscribe();
            // Running out of time is not a failure: the answer says that the override is not replicated yet.
            let replicated =
                timeout(LEADER_WAIT, unreplicated.wait_for(|records| !records.contains(&record)));
            (_, regions) = futures_util::future::join(replicated, self.confirm_elsewhere(&record)).await;
        }
        let mut view = self.view(self.replica());
        if view.catalog.merge_override(record.clone()) {
            view.unreplicated.push(record.clone());
        }
        let emergency = view.emergency(view.catalog.overrides().history(record.emergency.id), None);
        Ok(v1::OverrideResult { r#override: emergency, dry_run, lowered: show(lowered), regions })
    }

    pub(super) async fn read_overrides(
        &self,
        (_reader, request): (Principal, v1::ListOverridesRequest),
    ) -> Result<v1::ListOverridesResponse, Status> {
        let (view, stale) = self.best_view().await;
        run_blocking(move || {
            let at_utc_ms = view::utc_ms(request.at)?;
            let mut histories: Vec<_> = view.catalog.overrides().histories().collect();
            histories.sort_by_key(|history| history.first().map(|record| record.emergency.created_utc_ms));
            let overrides =
                histories.into_iter().filter_map(|history| view.emergency(history, at_utc_ms)).filter(|it| {
                    (request.include_ended || it.state() == State::Active)
                        && (request.rule.is_empty() || it.rule.is_empty() || it.rule == request.rule)
                });
            let (overrides, next_page_token) = view::page_from(&request.page_token, overrides)?;
            Ok(v1::ListOverridesResponse { overrides, stale, next_page_token })
        })
        .await
    }

    /// The current catalog if it can be had quickly, or else this node's; and whether it may be stale.
    async fn best_view(&self) -> (View, bool) {
        let current = timeout(OVERRIDE_READ_WAIT, self.current()).await;
        (self.view(self.replica()), !matches!(current, Ok(Ok(_))))
    }

    pub(super) fn accept(&self, record: &Arc<OverrideRecord>) -> Result<(), Status> {
        let mut full = false;
        self.unreplicated.send_if_modified(|records| {
            let is_new = !records.contains(record);
            full = is_new && records.len() >= MAX_UNREPLICATED_OVERRIDES;
            records.extend((is_new && !full).then(|| record.clone()));
            is_new && !full
        });
        if full {
            return Err(Status::resource_exhausted(format!(
                "{MAX_UNREPLICATED_OVERRIDES} changes to overrides already wait on this node for a quorum"
            )));
        }
        let OverrideRecord { event, stamp, emergency, .. } = &**record;
        tracing::warn!(id = %emergency.id, ?event, rule = ?emergency.rule, author = ?stamp.author, reason = ?stamp.reason, "emergency override");
        Ok(())
    }

    pub(super) async fn replicate_overrides(self: Arc<Self>) {
        let mut unreplicated = self.unreplicated.subscribe();
        while let Ok(records) = unreplicated.wait_for(|records| !records.is_empty()).await {
            let (record, mut backoff) = (&records[0], refusal::backoff());
            // It stays listed until this node's own replica has it, or its edges would lose it meanwhile.
            while !self.home.catalog.borrow().overrides().includes(record) {
                let attempt = async {
                    (self.home.propose_via_leader)(Command::Override(record.clone())).await?;
                    self.current().await
                };
                if !matches!(timeout(LEADER_WAIT, attempt).await, Ok(Ok(_))) {
                    backoff.wait().await;
                }
            }
            self.unreplicated.send_modify(|records| records.retain(|other| other != record));
        }
    }
}

fn show(lowered: Lowered) -> Option<override_result::Lowered> {
    let names = |names: &[Name]| names.iter().map(Name::to_string).collect();
    (!lowered.is_empty()).then(|| override_result::Lowered {
        tenants: names(&lowered.tenants),
        tenant_count: lowered.tenant_count as u64,
        templates: names(&lowered.templates),
        rules: names(&lowered.rules),
        summary: lowered.to_string(),
    })
}

pub fn set(request: v1::SetOverrideRequest) -> Parsed<OverrideMutation> {
    let rule = match request.target {
        Some(Target::Rule(rule)) => Some(rule.into()),
        Some(Target::AllRules(true)) => None,
        Some(Target::AllRules(false)) | None => return Err(refusal::missing("rule` or `all_rules")),
    };
    let mutation = OverrideMutation::Set {
        rule,
        action: request.action.ok_or_else(|| refusal::missing("action"))?.try_into()?,
        key: request.key.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        region: optional(request.region),
        ttl_ms: ttl_ms(request.ttl)?,
        confirmed: request.confirmed,
    };
    Ok((request.options, mutation))
}

pub fn extend(request: v1::ExtendOverrideRequest) -> Parsed<OverrideMutation> {
    Ok((request.options, OverrideMutation::Extend { id: id(&request.id)?, ttl_ms: ttl_ms(request.ttl)? }))
}

pub fn clear(request: v1::ClearOverrideRequest) -> Parsed<OverrideMutation> {
    Ok((request.options, OverrideMutation::Clear { id: id(&request.id)? }))
}

fn id(text: &str) -> Result<OverrideId, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("{error}")))
}

/// A negative one counts as zero, which the catalog refuses.
fn ttl_ms(ttl: Option<prost_types::Duration>) -> Result<u64, Status> {
    Ok(view::millis(ttl.ok_or_else(|| refusal::missing("ttl"))?).unwrap_or_default())
}
