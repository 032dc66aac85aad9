//! The catalog's records as the API shows them.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_proto::v1::{self, version};
use allot_rules::catalog::{
    Action, Catalog, Change, Changeset, Definition, Kind, OverrideEvent, OverrideRecord, Policy, Record,
    Stamp, Subject, Version,
};
use prost::Message;
use prost_types::Timestamp;
use tonic::Status;

use super::{Admin, refusal};
use crate::bounds::{MAX_ADMIN_PAGE_BYTES, MAX_LISTED};
use crate::federation::COORDINATOR;

/// All that one call reads, fixed when it begins.
pub struct View {
    pub catalog: Catalog,
    pub policy: Policy,
    pub now_utc_ms: u64,
    pub has_coordinator: bool,
    /// Override records that `catalog` has only because this node merged them in.
    pub unreplicated: Vec<Arc<OverrideRecord>>,
}

impl Admin {
    pub(super) fn view(&self, mut catalog: Catalog) -> View {
        let mut unreplicated = self.unreplicated.borrow().clone();
        unreplicated.retain(|record| catalog.merge_override(record.clone()));
        View {
            catalog,
            policy: self.home.policy.clone(),
            now_utc_ms: self.home.clock.utc_ms(),
            has_coordinator: self.home.federation.is_some(),
            unreplicated,
        }
    }
}

impl View {
    pub fn revision(&self) -> u64 {
        self.catalog.revision(if self.has_coordinator { COORDINATOR } else { &self.policy.home })
    }

    pub fn record(&self, record: &Record) -> v1::Item {
        self.item(&record.changeset, &record.change)
    }

    pub fn item(&self, changeset: &Changeset, change: &Change) -> v1::Item {
        let Change { subject, action, state, source } = change;
        let (action, rolled_back_to) = match *action {
            Action::Create => (v1::Action::Create, None),
            Action::Change => (v1::Action::Change, None),
            Action::Withdraw => (v1::Action::Withdraw, None),
            Action::Adopt => (v1::Action::Adopt, None),
            Action::Promote => (v1::Action::Promote, None),
            Action::Rollback { to } => (v1::Action::Rollback, Some(to)),
            Action::Delete => (v1::Action::Delete, None),
        };
        let promotable_at =
            |shadow: &Version| timestamp(shadow.since_utc_ms.saturating_add(self.policy.min_shadow_ms));
        v1::Item {
            kind: v1::Kind::from(subject.kind).into(),
            name: subject.name.to_string(),
            enforced: state.enforced.as_ref().map(version),
            shadow: state.shadow.as_ref().map(version),
            promotable_at: state.awaiting_promotion().map(promotable_at),
            source: source.as_deref().unwrap_or_default().to_owned(),
            revision: changeset.id.sequence,
            home: changeset.id.home.to_string(),
            action: action.into(),
            rolled_back_to,
            forced: changeset.forced,
            stamp: Some(stamp(&changeset.stamp)),
        }
    }

    /// An override as it was at `at_utc_ms`, or is now. `None` before it was set.
    pub fn emergency(&self, history: &[Arc<OverrideRecord>], at_utc_ms: Option<u64>) -> Option<v1::Override> {
        use v1::r#override::{Event, State, event};

        let made = |record: &&Arc<OverrideRecord>| at_utc_ms.is_none_or(|at| record.stamp.time_utc_ms <= at);
        let records: Vec<_> = history.iter().filter(made).collect();
        let (last, at_utc_ms) = (*records.last()?, at_utc_ms.unwrap_or(self.now_utc_ms));
        let emergency = &last.emergency;
        let (state, remaining_ms) = match last.event {
            _ if last.is_active(at_utc_ms) => (State::Active, emergency.expires_utc_ms - at_utc_ms),
            OverrideEvent::Clear => (State::Cleared, 0),
            OverrideEvent::Set | OverrideEvent::Extend => (State::Expired, 0),
        };
        let events = records[records.len().saturating_sub(MAX_LISTED)..].iter().map(|record| Event {
            kind: match record.event {
                OverrideEvent::Set => event::Kind::Set,
                OverrideEvent::Extend => event::Kind::Extend,
                OverrideEvent::Clear => event::Kind::Clear,
            }
            .into(),
            stamp: Some(stamp(&record.stamp)),
            expires_at: Some(timestamp(record.emergency.expires_utc_ms)),
        });
        Some(v1::Override {
            id: emergency.id.to_string(),
            rule: emergency.rule.as_deref().unwrap_or_default().to_owned(),
            action: Some(emergency.action.into()),
            key: emergency.key.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
            region: emergency.region.as_deref().unwrap_or_default().to_owned(),
            state: state.into(),
            expires_at: Some(timestamp(emergency.expires_utc_ms)),
            remaining: Duration::from_millis(remaining_ms).try_into().ok(),
            revision: last.revision,
            replicated: !self.unreplicated.contains(last),
            events: events.collect(),
        })
    }
}

pub fn version(version: &Version) -> v1::Version {
    let definition = match &version.definition {
        Definition::Dimension(_, kind) => version::Definition::Dimension((*kind).into()),
        Definition::Rule(rule) => version::Definition::Rule(rule.as_ref().into()),
        Definition::Template(template) => version::Definition::Template(template.as_ref().into()),
        Definition::Tenant(tenant) => version::Definition::Tenant(tenant.as_ref().into()),
    };
    v1::Version {
        number: version.number,
        since: Some(timestamp(version.since_utc_ms)),
        definition: Some(definition),
    }
}

fn stamp(stamp: &Stamp) -> v1::Stamp {
    v1::Stamp {
        time: Some(timestamp(stamp.time_utc_ms)),
        author: stamp.author.to_string(),
        reason: stamp.reason.clone(),
    }
}

pub fn timestamp(utc_ms: u64) -> Timestamp {
    (UNIX_EPOCH + Duration::from_millis(utc_ms)).into()
}

pub fn utc_ms(time: Option<Timestamp>) -> Result<Option<u64>, Status> {
    let time = time.map(SystemTime::try_from).transpose();
    let time = time.map_err(|error| Status::invalid_argument(format!("`at` is not a time: {error}")))?;
    Ok(time.map(|time| {
        time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
    }))
}

/// `None` if it is negative. prost's own conversion overflows on the most negative one.
pub fn millis(span: prost_types::Duration) -> Option<u64> {
    let nanos = i128::from(span.seconds) * 1_000_000_000 + i128::from(span.nanos);
    (nanos >= 0).then(|| (nanos / 1_000_000).try_into().unwrap_or(u64::MAX))
}

pub fn subject(subject: Option<v1::Subject>) -> Result<Subject, Status> {
    let subject = subject.ok_or_else(|| refusal::missing("subject"))?;
    let kind = Option::<Kind>::from(subject.kind()).ok_or_else(|| refusal::missing("subject.kind"))?;
    Ok(kind.named(subject.name))
}

/// The messages that fit one response, and the first that does not.
pub fn page<M: Message>(messages: impl Iterator<Item = M>) -> (Vec<M>, Option<M>) {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for message in messages {
        bytes += message.encoded_len();
        if bytes > MAX_ADMIN_PAGE_BYTES && !page.is_empty() {
            return (page, Some(message));
        }
        page.push(message);
    }
    (page, None)
}

/// A page of a list that only grows at its end, and the token of the next.
pub fn page_from<M: Message>(
    token: &str,
    messages: impl Iterator<Item = M>,
) -> Result<(Vec<M>, String), Status> {
    let start = if token.is_empty() { 0 } else { token.parse().map_err(|_| refusal::bad_page_token())? };
    let (page, next) = page(messages.skip(start));
    let token = next.map(|_| (start + page.len()).to_string());
    Ok((page, token.unwrap_or_default()))
}
