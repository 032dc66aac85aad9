//! From a request to the changeset that it asks for: retries, conflicts and the approvals it needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lifecycle::Draft;
use super::{
    Action, Catalog, CatalogError, Change, Changeset, ChangesetId, Command, Event, History, Kind, Record,
    Stamp, State, Subject, Version, digest,
};
use crate::bounds::{MAX_DESCRIPTION_BYTES, MAX_NAME_BYTES};
use crate::{Definitions, LimitSpec, Name, suggestion};

const DAY_MS: u64 = 24 * 3_600_000;

/// What the operator of a home has decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The region or coordinator that plans.
    pub home: Name,
    /// How long a version runs in shadow before it can be promoted without force.
    pub min_shadow_ms: u64,
    pub max_override_ttl_ms: u64,
}

impl Policy {
    pub fn new(home: &str) -> Self {
        Self { home: home.into(), min_shadow_ms: DAY_MS, max_override_ttl_ms: DAY_MS }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request<M> {
    pub author: Name,
    pub reason: String,
    /// A request with the author and key of an earlier one gets that one's answer, and changes nothing.
    pub idempotency_key: Name,
    /// The revision that the author last saw. The request conflicts if it would change something that has
    /// changed since; changes to anything else do not matter.
    pub expected_revision: Option<u64>,
    pub mutation: M,
}

impl<M: Serialize> Request<M> {
    pub(super) fn stamp(&self, time_utc_ms: u64) -> Result<Stamp, CatalogError> {
        for (what, text, sizes) in [
            ("author", &*self.author, 1..=MAX_NAME_BYTES),
            ("idempotency key", &*self.idempotency_key, 1..=MAX_NAME_BYTES),
            ("reason", &*self.reason, 0..=MAX_DESCRIPTION_BYTES),
        ] {
            if !sizes.contains(&text.len()) {
                let (length, (min, max)) = (text.len(), sizes.into_inner());
                return Err(CatalogError::Invalid(format!(
                    "the {what} has {length} bytes, and needs {min} to {max}"
                )));
            }
        }
        Ok(Stamp {
            time_utc_ms,
            author: self.author.clone(),
            reason: self.reason.trim().to_owned(),
            idempotency_key: self.idempotency_key.clone(),
            fingerprint: digest::of(&self.mutation),
        })
    }

    pub(super) fn require_reason(&self, what: &'static str) -> Result<(), CatalogError> {
        if self.reason.trim().is_empty() { Err(CatalogError::ReasonNeeded(what)) } else { Ok(()) }
    }
}

impl Stamp {
    pub(super) fn check_is_retry_of(&self, first: &Self) -> Result<(), CatalogError> {
        if self.fingerprint == first.fingerprint {
            Ok(())
        } else {
            Err(CatalogError::KeyReused(self.idempotency_key.clone()))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mutation {
    Apply {
        definitions: Definitions,
        source: Option<Name>,
        /// Deletes what `source` applied before and no longer has.
        prune: bool,
        /// Skips shadow.
        enforce: bool,
    },
    SetTenant {
        edit: TenantEdit,
        enforce: bool,
    },
    /// For a rule with no shadow version of its own, promotes the templates and tenants that change its limit.
    Promote {
        subject: Subject,
        force: bool,
    },
    /// Promotes all that a file has in shadow.
    PromoteAll {
        definitions: Definitions,
        force: bool,
    },
    Rollback {
        subject: Subject,
        to: u32,
    },
    Delete {
        subject: Subject,
    },
    /// Puts back what one of this home's changesets replaced, except where a later one has replaced that in turn.
    Revert {
        sequence: u64,
    },
}

/// Creates a tenant or changes part of one. What it does not mention stays.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantEdit {
    pub name: Name,
    /// `Some(None)` takes the tenant off its template.
    pub template: Option<Option<Name>>,
    /// By rule name. `None` removes the override.
    pub overrides: BTreeMap<Name, Option<LimitSpec>>,
}

/// One change, with what it replaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub before: Option<Arc<Record>>,
    pub change: Change,
}

impl Step {
    pub fn state_before(&self) -> &State {
        static NOTHING: State = State { enforced: None, shadow: None };
        self.before.as_ref().map_or(&NOTHING, |record| &record.change.state)
    }
}

/// What a request comes to. With no steps, it asks for what is already so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub changeset: Arc<Changeset>,
    pub steps: Vec<Step>,
    /// What the request names and leaves as it is, but which waits for promotion from an earlier one.
    pub still_waiting: Vec<Arc<Record>>,
    /// The request is a retry, and this is what its first attempt did.
    pub replayed: bool,
}

impl Plan {
    /// What to log, in order, with no other changeset in between. If one comes out
    /// [`Stale`](super::Applied::Stale), none has had any effect: plan again.
    pub fn commands(&self) -> impl Iterator<Item = Command> + Send {
        let steps = if self.replayed { &[] } else { &self.steps[..] };
        Command::parts(&self.changeset, steps.iter().map(|step| &step.change))
    }
}

impl Catalog {
    /// Decides a request.
    pub fn plan(
        &self,
        request: &Request<Mutation>,
        policy: &Policy,
        now_utc_ms: u64,
    ) -> Result<Plan, CatalogError> {
        let plan = self.preview(request, policy, now_utc_ms)?;
        if !plan.replayed {
            check_approvals(request, &plan, policy, now_utc_ms)?;
        }
        Ok(plan)
    }

    /// What a request would do once it has its reason and its time in shadow: a dry run.
    pub fn preview(
        &self,
        request: &Request<Mutation>,
        policy: &Policy,
        now_utc_ms: u64,
    ) -> Result<Plan, CatalogError> {
        let mut stamp = request.stamp(now_utc_ms)?;
        if let Some(plan) = self.first_attempt(&stamp) {
            stamp.check_is_retry_of(&plan.changeset.stamp)?;
            return Ok(plan);
        }
        let revision = self.revision(&policy.home);
        if let Some(expected) = request.expected_revision.filter(|expected| *expected > revision) {
            return Err(CatalogError::Invalid(format!(
                "there is no revision {expected} yet; the last is {revision}"
            )));
        }

        let Draft { steps, still_waiting, .. } =
            Draft::new(self, now_utc_ms).carry_out(&request.mutation, &policy.home)?;
        for before in steps.iter().filter_map(|step| step.before.as_deref()) {
            check_may_replace(before, policy, request.expected_revision)?;
        }
        if let Mutation::Apply { source: Some(source), .. } = &request.mutation
            && stamp.reason.is_empty()
            && steps.iter().any(|step| step.change.action == Action::Delete)
        {
            stamp.reason = format!("pruned what the source {source} no longer has");
        }
        let changeset = Changeset {
            id: ChangesetId { home: policy.home.clone(), sequence: revision + 1 },
            stamp,
            forced: request.mutation.is_forced(),
            change_count: steps.len() as u32,
        };
        Ok(Plan { changeset: Arc::new(changeset), steps, still_waiting, replayed: false })
    }

    /// The history of something that exists, or did.
    pub fn known(&self, subject: &Subject) -> Result<&History, CatalogError> {
        self.history(subject).ok_or_else(|| self.not_found(subject))
    }

    /// The history of something that exists now.
    pub fn live(&self, subject: &Subject) -> Result<&History, CatalogError> {
        let history = self.history(subject).filter(|history| history.state().latest().is_some());
        history.ok_or_else(|| self.not_found(subject))
    }

    /// A version, and the record that made it.
    pub fn version(&self, subject: &Subject, number: u32) -> Result<(&Arc<Record>, &Version), CatalogError> {
        let history = self.known(subject)?;
        history.version(number).ok_or_else(|| CatalogError::NoSuchVersion {
            subject: subject.clone(),
            number,
            last: history.last_version_number(),
        })
    }

    /// The subjects of one kind that exist now, by name.
    pub fn all_live(&self, kind: Kind) -> impl Iterator<Item = (&Subject, &History)> {
        let of_kind =
            self.histories_from(kind.named("")).take_while(move |(subject, _)| subject.kind == kind);
        of_kind.filter(|(_, history)| history.state().latest().is_some())
    }

    fn not_found(&self, subject: &Subject) -> CatalogError {
        // Tenants are too many and too alike to guess among.
        let names = self.all_live(subject.kind).take_while(|_| subject.kind != Kind::Tenant);
        let suggestion = suggestion(&subject.name, names.map(|(known, _)| &*known.name));
        CatalogError::NotFound { subject: subject.clone(), suggestion }
    }

    fn first_attempt(&self, stamp: &Stamp) -> Option<Plan> {
        let place = self.answered.get(&(stamp.author.clone(), stamp.idempotency_key.clone()))?;
        let Event::Changeset(changeset, records) = &self.journal[*place].event else { return None };
        let steps = records.iter().map(|record| {
            let history = self.history(&record.change.subject).map_or(&[][..], History::records);
            let before = history.iter().rev().skip_while(|later| !Arc::ptr_eq(later, record)).nth(1);
            Step { before: before.cloned(), change: record.change.clone() }
        });
        Some(Plan {
            changeset: changeset.clone(),
            steps: steps.collect(),
            still_waiting: Vec::new(),
            replayed: true,
        })
    }
}

impl Mutation {
    fn is_forced(&self) -> bool {
        match *self {
            Self::Apply { enforce, .. } | Self::SetTenant { enforce, .. } => enforce,
            Self::Promote { force, .. } | Self::PromoteAll { force, .. } => force,
            Self::Rollback { .. } | Self::Delete { .. } | Self::Revert { .. } => false,
        }
    }
}

fn check_may_replace(last: &Record, policy: &Policy, expected: Option<u64>) -> Result<(), CatalogError> {
    let (ChangesetId { home, sequence }, subject) = (&last.changeset.id, &last.change.subject);
    if *home != policy.home {
        return match last.change.action {
            Action::Delete => Ok(()),
            _ if last.change.state.is_only_for(&policy.home) => Ok(()),
            _ => Err(CatalogError::OtherHome { subject: subject.clone(), home: home.clone() }),
        };
    }
    match expected.filter(|expected| expected < sequence) {
        None => Ok(()),
        Some(expected) => Err(CatalogError::Conflict {
            what: subject.to_string(),
            author: last.changeset.stamp.author.clone(),
            revision: *sequence,
            expected,
        }),
    }
}

fn check_approvals(
    request: &Request<Mutation>,
    plan: &Plan,
    policy: &Policy,
    now_utc_ms: u64,
) -> Result<(), CatalogError> {
    match &request.mutation {
        mutation if mutation.is_forced() => request.require_reason("skipping the time in shadow"),
        // A billing system deletes tenants all day.
        Mutation::Delete { subject } if subject.kind != Kind::Tenant => request.require_reason("a deletion"),
        Mutation::Promote { .. } | Mutation::PromoteAll { .. } => plan.steps.iter().try_for_each(|step| {
            let since_utc_ms = step.state_before().shadow.as_ref().map_or(0, |shadow| shadow.since_utc_ms);
            let (elapsed_ms, required_ms) = (now_utc_ms.saturating_sub(since_utc_ms), policy.min_shadow_ms);
            if elapsed_ms < required_ms {
                return Err(CatalogError::TooEarly {
                    subject: step.change.subject.clone(),
                    elapsed_ms,
                    required_ms,
                });
            }
            Ok(())
        }),
        _ => Ok(()),
    }
}
