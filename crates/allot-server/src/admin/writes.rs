//! Calls that make a changeset. They run on the leader.

use allot_net::run_blocking;
use allot_proto::v1::{self, promote_request::Target};
use allot_rules::catalog::{Action, Applied, Mutation, Plan, Request, Step, TenantEdit, Version};
use allot_rules::{Definitions, LimitSpec, Name};
use tonic::Status;

use super::view::{self, View};
use super::{Admin, Principal, refusal};
use crate::access::Role;

pub type Parsed<M> = Result<(Option<v1::WriteOptions>, M), Status>;

impl Principal {
    /// Also gives whether it is a dry run.
    pub(super) fn request<M>(self, options: Option<v1::WriteOptions>, mutation: M) -> (Request<M>, bool) {
        let v1::WriteOptions { reason, idempotency_key, expected_revision, dry_run, .. } =
            options.unwrap_or_default();
        let idempotency_key =
            optional(idempotency_key).unwrap_or_else(|| format!("{:016x}", allot_net::random_u64()).into());
        (Request { author: self.name, reason, idempotency_key, expected_revision, mutation }, dry_run)
    }

    /// An owner may change a rule only if it is for one of its services, both before and after.
    fn check_may_take(&self, step: &Step) -> Result<(), Status> {
        let is_own =
            |version: &Version| version.definition.as_rule().is_some_and(|rule| self.owns(&rule.service));
        if self.has(Role::Admin)
            || step.state_before().versions().chain(step.change.state.versions()).all(is_own)
        {
            return Ok(());
        }
        Err(Status::permission_denied(format!(
            "{:?} may change only the rules of the services {:?}, and this changes {}; nothing was changed",
            self.name, self.services, step.change.subject
        )))
    }
}

impl Admin {
    /// Whatever grows with the size of the request runs off the async workers, which Raft and grants share.
    pub(super) async fn write<Q: Send + 'static>(
        &self,
        (principal, message): (Principal, Q),
        parse: fn(Q) -> Parsed<Mutation>,
    ) -> Result<v1::ChangeResult, Status> {
        let (options, mutation) = run_blocking(move || parse(message)).await?;
        let region_revision = options.as_ref().and_then(|options| options.expected_region_revision);
        let (mut request, dry_run) = principal.clone().request(options, mutation);
        if let Some(federation) = &self.home.federation {
            if !federation.is_local(&request.mutation, &self.current().await?) {
                return federation.write(principal, request, dry_run).await;
            }
            request.expected_revision = region_revision.or(request.expected_revision);
        }
        self.carry_out(principal, request, dry_run).await
    }

    /// Decides a request in this home.
    pub(crate) async fn carry_out(
        &self,
        principal: Principal,
        request: Request<Mutation>,
        dry_run: bool,
    ) -> Result<v1::ChangeResult, Status> {
        let _turn = if dry_run { None } else { Some(self.turn.lock().await) };

        let view = self.view(self.current().await?);
        let (result, plan) = run_blocking(move || {
            let View { catalog, policy, now_utc_ms, .. } = &view;
            let plan = match dry_run {
                true => catalog.preview(&request, policy, *now_utc_ms),
                false => catalog.plan(&request, policy, *now_utc_ms),
            };
            let plan = plan.map_err(refusal::status)?;
            plan.steps.iter().try_for_each(|step| principal.check_may_take(step))?;
            Ok::<_, Status>((view.result(&plan, dry_run), plan))
        })
        .await?;

        let logged = if dry_run { Ok(()) } else { self.log(&plan).await };
        run_blocking(move || drop(plan)).await;
        logged.map(|()| result)
    }

    /// One part at a time, so that grants get into the log between them.
    async fn log(&self, plan: &Plan) -> Result<(), Status> {
        for command in plan.commands() {
            match (self.home.propose)(command).await? {
                Applied::Staged => {}
                Applied::Stale => {
                    return Err(Status::unavailable("another leader's change came first; try again"));
                }
                Applied::Done => {
                    let changeset = &plan.changeset;
                    tracing::info!(
                        revision = changeset.id.sequence,
                        author = ?changeset.stamp.author,
                        reason = ?changeset.stamp.reason,
                        forced = changeset.forced,
                        changes = changeset.change_count,
                        first = plan.steps.first().map(|step| step.change.subject.to_string()),
                        "rules changed"
                    );
                }
            }
        }
        Ok(())
    }
}

impl View {
    fn result(&self, plan: &Plan, dry_run: bool) -> v1::ChangeResult {
        let (deleted, kept): (Vec<_>, Vec<_>) =
            plan.steps.iter().partition(|step| step.change.action == Action::Delete);
        let (in_shadow, rest): (Vec<&Step>, Vec<_>) =
            kept.into_iter().partition(|step| step.change.state.shadow.is_some());
        let changes = deleted.iter().chain(&in_shadow).chain(&rest).map(|step| v1::Change {
            before: step.before.as_deref().map(|record| self.record(record)),
            after: Some(self.item(&plan.changeset, &step.change)),
        });
        let newly = in_shadow.iter().map(|step| (&plan.changeset, &step.change));
        let still = plan.still_waiting.iter().map(|record| (&record.changeset, &record.change));
        let mut waiting =
            newly.chain(still).filter(|(_, change)| change.state.awaiting_promotion().is_some());
        let made_one = plan.replayed || !(dry_run || plan.steps.is_empty());
        v1::ChangeResult {
            revision: if made_one {
                plan.changeset.id.sequence
            } else {
                self.catalog.revision(&self.policy.home)
            },
            dry_run,
            replayed: plan.replayed,
            change_count: plan.steps.len() as u64,
            deleted_count: deleted.len() as u64,
            awaiting_promotion_count: waiting.clone().count() as u64,
            first_awaiting_promotion: waiting.next().map(|(changeset, change)| self.item(changeset, change)),
            changes: view::page(changes).0,
            coordinated: &*self.policy.home == crate::federation::COORDINATOR,
        }
    }
}

pub fn optional(text: String) -> Option<Name> {
    (!text.is_empty()).then(|| text.into())
}

pub fn apply(request: v1::ApplyRequest) -> Parsed<Mutation> {
    let v1::ApplyRequest { options, definitions, source, prune, enforce } = request;
    // Not defaulted: with `prune`, a forgotten field would delete everything.
    let definitions = Definitions::try_from(definitions.ok_or_else(|| refusal::missing("definitions"))?)?;
    Ok((options, Mutation::Apply { definitions, source: optional(source), prune, enforce }))
}

pub fn promote(v1::PromoteRequest { options, target, force }: v1::PromoteRequest) -> Parsed<Mutation> {
    let mutation = match target.ok_or_else(|| refusal::missing("subject"))? {
        Target::Subject(subject) => Mutation::Promote { subject: view::subject(Some(subject))?, force },
        Target::Definitions(definitions) => {
            Mutation::PromoteAll { definitions: definitions.try_into()?, force }
        }
    };
    Ok((options, mutation))
}

pub fn rollback(request: v1::RollbackRequest) -> Parsed<Mutation> {
    Ok((
        request.options,
        Mutation::Rollback { subject: view::subject(request.subject)?, to: request.to_version },
    ))
}

pub fn delete(request: v1::DeleteRequest) -> Parsed<Mutation> {
    Ok((request.options, Mutation::Delete { subject: view::subject(request.subject)? }))
}

pub fn set_tenant(request: v1::SetTenantRequest) -> Parsed<Mutation> {
    let mut edit = TenantEdit {
        name: request.name.into(),
        template: request.template.map(optional),
        overrides: request.remove_overrides.into_iter().map(|rule| (rule.into(), None)).collect(),
    };
    for (rule, limit) in request.overrides {
        if edit.overrides.insert(rule.as_str().into(), Some(LimitSpec::try_from(limit)?)).is_some() {
            return Err(Status::invalid_argument(format!(
                "the override of {rule:?} is both set and removed"
            )));
        }
    }
    Ok((request.options, Mutation::SetTenant { edit, enforce: request.enforce }))
}
