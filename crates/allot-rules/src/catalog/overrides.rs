//! Emergency overrides, as a set of records that merges in any order.
//!
//! They skip the changesets because they must work when little else does: a node with no quorum, or a region
//! with no coordinator, makes a record and hands it on by whatever link is up.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::error::span;
use super::{Catalog, CatalogError, Kind, Lowered, Policy, Request, Stamp, digest};
use crate::bounds::MAX_ACTIVE_OVERRIDES;
use crate::{EmergencyOverride, Name, OverrideAction, OverrideId, Update};

/// Ids are typed by people in a hurry, so they are kept to twelve hexadecimal digits.
const ID_BITS: u32 = 48;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum OverrideMutation {
    Set {
        /// `None` is every rule.
        rule: Option<Name>,
        action: OverrideAction,
        key: BTreeMap<Name, String>,
        region: Option<Name>,
        ttl_ms: u64,
        /// The caller accepts that it lowers limits.
        confirmed: bool,
    },
    /// Makes it expire `ttl_ms` from now.
    Extend {
        id: OverrideId,
        ttl_ms: u64,
    },
    Clear {
        id: OverrideId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OverrideEvent {
    Set,
    Extend,
    /// The tombstone. It outranks every other record of its override, even a later extension.
    Clear,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OverrideRecord {
    pub event: OverrideEvent,
    /// One more than that of the record which its author saw.
    pub revision: u64,
    pub stamp: Stamp,
    /// The whole override, so that the record means something if it arrives first.
    pub emergency: Arc<EmergencyOverride>,
}

impl OverrideRecord {
    pub fn is_active(&self, now_utc_ms: u64) -> bool {
        self.event != OverrideEvent::Clear && now_utc_ms < self.emergency.expires_utc_ms
    }

    fn rank(&self) -> impl Ord {
        (self.event == OverrideEvent::Clear, self.revision, &self.stamp)
    }

    fn answers(&self, stamp: &Stamp) -> bool {
        self.stamp.author == stamp.author && self.stamp.idempotency_key == stamp.idempotency_key
    }
}

/// The same records give the same set, in whatever order and however often they are merged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OverrideSet(OrdMap<OverrideId, Vec<Arc<OverrideRecord>>>);

impl OverrideSet {
    /// The records of each override, in order of rank: the last one decides.
    pub fn histories(&self) -> impl Iterator<Item = &[Arc<OverrideRecord>]> {
        self.0.values().map(Vec::as_slice)
    }

    pub fn history(&self, id: OverrideId) -> &[Arc<OverrideRecord>] {
        self.0.get(&id).map_or(&[], Vec::as_slice)
    }

    /// Whether merging the record would change nothing.
    pub fn includes(&self, record: &OverrideRecord) -> bool {
        // A request that was retried on another node has two records, and the earlier stands.
        let mut history = self.history(record.emergency.id).iter();
        history.any(|known| known.answers(&record.stamp) && known.stamp <= record.stamp)
    }

    pub(super) fn merge(&mut self, record: Arc<OverrideRecord>) -> bool {
        if self.includes(&record) {
            return false;
        }
        let history = self.0.entry(record.emergency.id).or_default();
        history.retain(|known| !known.answers(&record.stamp));
        history.insert(history.partition_point(|known| known.rank() < record.rank()), record);
        true
    }

    /// What a book should hold for this override.
    pub fn update(&self, id: OverrideId) -> Update {
        let standing = self.history(id).last().filter(|record| record.event != OverrideEvent::Clear);
        Update::Override(id, standing.map(|record| record.emergency.clone()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OverridePlan {
    /// To be applied as a [`Command::Override`](super::Command::Override). For a retry, the first attempt's.
    pub record: Arc<OverrideRecord>,
    pub lowered: Lowered,
}

impl Catalog {
    /// Decides a request.
    pub fn plan_override(
        &self,
        request: &Request<OverrideMutation>,
        policy: &Policy,
        now_utc_ms: u64,
    ) -> Result<OverridePlan, CatalogError> {
        let plan = self.preview_override(request, policy, now_utc_ms)?;
        if let OverrideMutation::Set { confirmed, .. } = request.mutation {
            request.require_reason("an emergency override")?;
            if !confirmed && !plan.lowered.is_empty() {
                return Err(CatalogError::Unconfirmed(plan.lowered));
            }
        }
        Ok(plan)
    }

    /// What a request would do once it has its reason and its confirmation: a dry run.
    pub fn preview_override(
        &self,
        request: &Request<OverrideMutation>,
        policy: &Policy,
        now_utc_ms: u64,
    ) -> Result<OverridePlan, CatalogError> {
        let stamp = request.stamp(now_utc_ms)?;
        let id = match request.mutation {
            OverrideMutation::Set { .. } => {
                OverrideId(digest::of(&(&stamp.author, &stamp.idempotency_key)) >> (u64::BITS - ID_BITS))
            }
            OverrideMutation::Extend { id, .. } | OverrideMutation::Clear { id } => id,
        };
        let history = self.overrides.history(id);
        if let Some(record) = history.iter().find(|record| record.answers(&stamp)) {
            stamp.check_is_retry_of(&record.stamp)?;
            return Ok(OverridePlan { record: record.clone(), lowered: Lowered::default() });
        }

        let expiry = |ttl_ms: u64| {
            if (1..=policy.max_override_ttl_ms).contains(&ttl_ms) {
                return Ok(now_utc_ms + ttl_ms);
            }
            Err(CatalogError::Invalid(format!(
                "an override needs a TTL of more than 0 and at most {}; for a lasting change, apply a rule",
                span(policy.max_override_ttl_ms)
            )))
        };
        let standing = || {
            let active = history.last().filter(|record| record.is_active(now_utc_ms));
            let record = active.ok_or(CatalogError::NoSuchOverride(id))?;
            match request.expected_revision.filter(|expected| *expected != record.revision) {
                None => Ok(EmergencyOverride::clone(&record.emergency)),
                Some(expected) => Err(CatalogError::Conflict {
                    what: "the override".to_owned(),
                    author: record.stamp.author.clone(),
                    revision: record.revision,
                    expected,
                }),
            }
        };
        let mut lowered = Lowered::default();
        let (event, emergency) = match request.mutation.clone() {
            OverrideMutation::Set { rule, action, key, region, ttl_ms, .. } => {
                // The newer of two overrides wins, so this one must be newer even if this clock is behind.
                let others = self.book().overrides().values();
                let created_utc_ms = others.map(|other| other.created_utc_ms + 1).fold(now_utc_ms, u64::max);
                let expires_utc_ms = expiry(ttl_ms)?;
                let emergency =
                    EmergencyOverride { id, rule, action, key, region, created_utc_ms, expires_utc_ms };
                self.check_new_override(&emergency)?;
                if emergency.key.is_empty() {
                    lowered = Lowered::by(&emergency, self.book());
                }

                (OverrideEvent::Set, emergency)
            }
            OverrideMutation::Extend { ttl_ms, .. } => {
                (OverrideEvent::Extend, EmergencyOverride { expires_utc_ms: expiry(ttl_ms)?, ..standing()? })
            }
            OverrideMutation::Clear { .. } => (OverrideEvent::Clear, standing()?),
        };
        let revision = history.last().map_or(0, |record| record.revision) + 1;
        let record = Arc::new(OverrideRecord { event, revision, stamp, emergency: Arc::new(emergency) });
        Ok(OverridePlan { record, lowered })
    }

    /// An override that matches nothing would leave its author believing that the emergency is dealt with.
    fn check_new_override(&self, emergency: &EmergencyOverride) -> Result<(), CatalogError> {
        emergency.validate().map_err(|invalid| CatalogError::Invalid(invalid.cause))?;
        for (name, value) in &emergency.key {
            if self.book().dimensions().get(name).is_some_and(|kind| kind.normalize(value).is_none()) {
                return Err(CatalogError::Invalid(format!(
                    "{name:?} is an address, and {value:?} is not one"
                )));
            }
        }
        let known = self.book().overrides().values();
        if known.filter(|other| other.expires_utc_ms > emergency.created_utc_ms).count()
            >= MAX_ACTIVE_OVERRIDES
        {
            let cause =
                format!("{MAX_ACTIVE_OVERRIDES} overrides are active, which is the most; clear some first");
            return Err(CatalogError::Invalid(cause));
        }
        let mut versions =
            self.book().rules().values().flat_map(|staged| staged.enforced.iter().chain(&staged.shadow));
        if versions.any(|version| emergency.covers(&version.rule)) {
            return Ok(());
        }
        let key = emergency.key.keys().collect::<Vec<_>>();
        let cause = match &emergency.rule {
            None => format!("no rule has all of {key:?} in its `per`"),
            Some(name) => {
                let latest = self.live(&Kind::Rule.named(name.clone()))?.state().latest();
                let per =
                    latest.and_then(|version| version.definition.as_rule()).map_or(&[][..], |rule| &rule.per);
                format!("the buckets of rule {name:?} are per {per:?}, not per {key:?}")
            }
        };
        Err(CatalogError::Invalid(format!("this override would match nothing: {cause}")))
    }
}
