//! Where the limit of an episode came from, by asking a matcher for the catalog as it was.

use std::sync::Arc;

use allot_proto::v1::episode;
use allot_rules::catalog::{Catalog, Kind, Moment, OverrideRecord, Record, Stamp, Subject};
use allot_rules::{
    LimitSource, Matcher, Name, Rule, RuleBook, TEMPLATE_DIMENSION, TENANT_DIMENSION, Update, VALUE_SEPARATOR,
};
use allot_usage::Episode;

/// How long after a change an edge in contact may still be counting what it refused before it.
const COUNTED_WITHIN_MS: u64 = 2000;

pub struct Origin<'a> {
    pub kind: episode::Origin,
    pub name: String,
    /// Its last change before the episode ended.
    pub stamp: &'a Stamp,
    /// Of an emergency override.
    pub expires_utc_ms: Option<u64>,
}

/// `None` if no layer gave that limit during the episode.
pub fn find<'a>(catalog: &'a Catalog, region: &str, rule: &Rule, episode: &Episode) -> Option<Origin<'a>> {
    let span = episode.throttling.span;
    let times = [
        span.last_ms,
        span.last_ms.saturating_sub(COUNTED_WITHIN_MS),
        span.first_ms.saturating_sub(COUNTED_WITHIN_MS),
    ];
    times.into_iter().find_map(|utc_ms| {
        Past { catalog, utc_ms, moment: catalog.moment_at(utc_ms) }.origin(region, rule, episode)
    })
}

struct Past<'a> {
    catalog: &'a Catalog,
    utc_ms: u64,
    moment: Moment,
}

impl<'a> Past<'a> {
    fn record(&self, subject: &Subject) -> Option<&'a Record> {
        self.catalog.history(subject)?.at(self.moment).map(Arc::as_ref)
    }

    fn overrides(&self) -> impl Iterator<Item = &'a OverrideRecord> {
        let histories = self.catalog.overrides().histories();
        let standing = histories
            .filter_map(|history| history.iter().rfind(|record| record.stamp.time_utc_ms <= self.utc_ms));
        standing.map(Arc::as_ref).filter(|record| record.is_active(self.utc_ms))
    }

    fn templates(&self) -> impl Iterator<Item = &'a Record> {
        let histories = self.catalog.histories_from(Kind::Template.named(""));
        histories
            .take_while(|(subject, _)| subject.kind == Kind::Template)
            .filter_map(|(subject, _)| self.record(subject))
    }

    fn origin(&self, region: &str, rule: &Rule, episode: &Episode) -> Option<Origin<'a>> {
        let values = episode.values.split(|byte| *byte == VALUE_SEPARATOR).map(str::from_utf8);
        let key: Vec<_> =
            rule.per.iter().zip(values).filter_map(|(name, value)| Some((&**name, value.ok()?))).collect();
        let tenant = key.iter().find(|(name, _)| *name == TENANT_DIMENSION);
        let tenant = tenant.and_then(|(_, value)| self.record(&Kind::Tenant.named(*value)));
        let own = self.record(&Kind::Rule.named(rule.name.clone()))?;

        let mut book = RuleBook::default();
        self.templates().chain(tenant).chain([own]).for_each(|record| book.apply(record.change.update()));
        self.overrides()
            .for_each(|it| book.apply(Update::Override(it.emergency.id, Some(it.emergency.clone()))));
        let (matcher, space) = (Matcher::new(&book, region, self.utc_ms), episode.rule.space);
        let found = |limit: Option<allot_rules::CompiledLimit>| {
            limit.filter(|it| it.limit == episode.throttling.limit)
        };

        let bucket = allot_rules::BucketKey { space, values: episode.values.clone() };
        let (source, template) = match found(matcher.limit_of(&bucket)) {
            Some(limit) => (limit.source, tenant.and_then(|tenant| template_of(tenant, space.shadow))),
            // A key does not say which template its requests claimed.
            None => book.templates().keys().find_map(|template| {
                let claim = [&key[..], &[(TEMPLATE_DIMENSION, &**template)]].concat();
                let limit = found(matcher.bucket(&rule.name, space.shadow, &claim).ok()?.limit)?;
                Some((limit.source, Some(template.clone())))
            })?,
        };
        let named = |kind, record: &'a Record| Origin {
            kind,
            name: record.change.subject.name.to_string(),
            stamp: &record.changeset.stamp,
            expires_utc_ms: None,
        };
        Some(match source {
            LimitSource::Rule => named(episode::Origin::Rule, self.setter(own, space.shadow)),
            LimitSource::Tenant => named(episode::Origin::TenantOverride, self.setter(tenant?, space.shadow)),
            LimitSource::Template => {
                let template = self.setter(self.record(&Kind::Template.named(template?))?, space.shadow);
                // Moving a tenant to another template changes its limit as surely as editing the template.
                let changes =
                    tenant.map(|tenant| self.setter(tenant, space.shadow)).into_iter().chain([template]);
                let stamp = &changes.max_by_key(|record| record.moment)?.changeset.stamp;
                Origin { stamp, ..named(episode::Origin::Template, template) }
            }
            LimitSource::Override(id) => {
                let OverrideRecord { stamp, emergency, .. } =
                    self.overrides().find(|it| it.emergency.id == id)?;
                let expires_utc_ms = Some(emergency.expires_utc_ms);
                Origin {
                    kind: episode::Origin::EmergencyOverride,
                    name: id.to_string(),
                    stamp,
                    expires_utc_ms,
                }
            }
        })
    }

    /// The change that put in force what `record` has in force: a later edit that is only in shadow is not it.
    fn setter(&self, record: &'a Record, is_shadow: bool) -> &'a Record {
        let in_force = |record: &'a Record| {
            let state = &record.change.state;
            if is_shadow { state.latest() } else { state.enforced.as_ref() }
        };
        let records =
            self.catalog.history(&record.change.subject).into_iter().flat_map(|history| history.records());
        records.map(Arc::as_ref).find(|earlier| in_force(earlier) == in_force(record)).unwrap_or(record)
    }
}

fn template_of(tenant: &Record, is_shadow: bool) -> Option<Name> {
    let Update::Tenant(_, staged) = tenant.change.update() else { return None };
    let version = if is_shadow { staged.latest() } else { staged.enforced.as_ref() };
    version?.template.clone()
}
