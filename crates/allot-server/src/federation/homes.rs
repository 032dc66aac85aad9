//! Which changes to the rules a region decides by itself, and passing the rest to the coordinator.

use allot_proto::v1;
use allot_rules::catalog::{Catalog, Kind, Mutation, Request, Subject};
use prost::Message;
use tonic::Status;

use super::link::{Call, is_transient};
use super::{COORDINATOR, Federation};
use crate::access::Principal;
use crate::bounds::{COORDINATOR_WRITES_WITHIN, LINK_CALL_WITHIN};

impl Federation {
    /// Whether the change touches only rules that apply in this region alone, or things that it made itself.
    pub fn is_local(&self, mutation: &Mutation, catalog: &Catalog) -> bool {
        let may_change = |subject: &Subject| {
            let last = catalog.history(subject).map(|history| history.last());
            last.map(|last| {
                last.changeset.id.home == self.region || last.change.state.is_only_for(&self.region)
            })
        };
        match mutation {
            Mutation::Apply { definitions, .. } | Mutation::PromoteAll { definitions, .. } => {
                let is_local = |rule: &allot_rules::Rule| {
                    let subject = Kind::Rule.named(rule.name.clone());
                    rule.regions == [self.region.clone()]
                        && (catalog.live(&subject).is_err() || may_change(&subject) == Some(true))
                };
                let has_only_rules = definitions.templates.is_empty()
                    && definitions.tenants.is_empty()
                    && definitions.dimensions.is_empty();
                has_only_rules && !definitions.rules.is_empty() && definitions.rules.iter().all(is_local)
            }
            Mutation::SetTenant { edit, .. } => {
                let subject = Kind::Tenant.named(edit.name.clone());
                catalog.live(&subject).is_ok() && may_change(&subject) == Some(true)
            }
            Mutation::Promote { subject, .. }
            | Mutation::Rollback { subject, .. }
            | Mutation::Delete { subject } => may_change(subject) == Some(true),
            Mutation::Revert { .. } => false,
        }
    }

    pub async fn write(
        &self,
        principal: Principal,
        request: Request<Mutation>,
        dry_run: bool,
    ) -> Result<v1::ChangeResult, Status> {
        // A large write may take long, so first find a node that answers at all.
        self.coordinator
            .find_leader::<u64>(&Call::Revision, LINK_CALL_WITHIN)
            .await
            .map_err(|status| self.unreachable(status))?;
        let call = Call::Write { principal, request, dry_run };
        let answer = self.coordinator.ask_leader::<Vec<u8>>(&call, COORDINATOR_WRITES_WITHIN).await;
        let encoded = answer.map_err(|status| self.unreachable(status))?;
        v1::ChangeResult::decode(&encoded[..]).map_err(|error| Status::internal(error.to_string()))
    }

    /// The coordinator's own word if it answers quickly, since a rollout may not have brought its latest here.
    pub async fn coordinator_revision(&self, catalog: &Catalog) -> u64 {
        let answer = self.coordinator.find_leader(&Call::Revision, LINK_CALL_WITHIN);
        let answer = allot_net::timeout(LINK_CALL_WITHIN * 2, answer).await;
        answer.ok().and_then(Result::ok).unwrap_or_else(|| catalog.revision(COORDINATOR))
    }

    pub(super) fn unreachable(&self, status: Status) -> Status {
        if !is_transient(&status) {
            return status;
        }
        Status::unavailable(format!(
            "the coordinator does not answer ({}). Until it does, this region takes emergency overrides, and files \
             of rules that all have `regions: [{}]`",
            status.message(),
            self.region
        ))
    }
}
