//! Calls that read the catalog, as it is or as it was.

use allot_net::run_blocking;
use allot_proto::v1::{self, get_tenant_response::RuleLimit, winning_limit::Origin};
use allot_rules::catalog::{Kind, Moment, Record, Subject};
use allot_rules::{Name, RuleVersion, Staged, TENANT_DIMENSION, winning_limit};
use tonic::Status;

use super::view::{self, View};
use super::{Admin, Principal, refusal};
use crate::bounds::MAX_LISTED;

impl Admin {
    pub(super) async fn read<Q: Send + 'static, R: Send + 'static>(
        &self,
        options: Option<v1::ReadOptions>,
        (_reader, request): (Principal, Q),
        answer: fn(&View, Q) -> Result<R, Status>,
    ) -> Result<R, Status> {
        let allow_stale = options.is_some_and(|options| options.allow_stale);
        let view = self.view(if allow_stale { self.replica() } else { self.current().await? });
        run_blocking(move || answer(&view, request)).await
    }
}

impl View {
    fn moment(&self, at_utc_ms: Option<u64>) -> Moment {
        at_utc_ms.map_or(self.catalog.present(), |at| self.catalog.moment_at(at))
    }

    /// What was in force at `moment`, by kind and name, from `first` on.
    fn in_force(&self, first: Subject, moment: Moment) -> impl Iterator<Item = &Record> {
        let records = self.catalog.histories_from(first).filter_map(move |(_, history)| history.at(moment));
        records.map(|record| &**record).filter(|record| record.change.state.latest().is_some())
    }
}

pub fn item(view: &View, request: v1::GetItemRequest) -> Result<v1::GetItemResponse, Status> {
    let (subject, at_utc_ms) = (view::subject(request.subject)?, view::utc_ms(request.at)?);
    let moment = view.moment(at_utc_ms);
    let history = view.catalog.known(&subject).map_err(refusal::status)?;
    let record = history.at(moment).filter(|record| record.change.state.latest().is_some());
    let record = record.ok_or_else(|| {
        let when = if at_utc_ms.is_some() { "did not exist at that time" } else { "was deleted" };
        Status::not_found(format!("{subject} {when}; its history has its versions"))
    })?;
    let mut response = v1::GetItemResponse {
        revision: view.revision(),
        item: Some(view.record(record)),
        ..Default::default()
    };

    let rules: Vec<_> = record.change.state.versions().filter_map(|it| it.definition.as_rule()).collect();
    if rules.iter().any(|rule| rule.is_per_tenant()) {
        for record in view.in_force(Kind::Template.named(""), moment) {
            let limits = record.change.state.enforced.as_ref().and_then(|it| it.definition.limits());
            let Some(limit) = limits.and_then(|limits| limits.get(&subject.name)) else { continue };
            let entry = (record.change.subject.name.to_string(), (*limit).into());
            if record.change.subject.kind == Kind::Template {
                response.template_limits.extend([entry]);
            } else {
                response.tenant_override_count += 1;
                response
                    .tenant_overrides
                    .extend((response.tenant_overrides.len() < MAX_LISTED).then_some(entry));
            }
        }
    }
    let covering = view.catalog.overrides().histories().filter(|history| {
        history.iter().take(1).any(|record| rules.iter().any(|rule| record.emergency.covers(rule)))
    });
    let overrides = covering.filter_map(|history| view.emergency(history, at_utc_ms));
    response.emergency_overrides =
        view::page(overrides.filter(|it| it.state() == v1::r#override::State::Active)).0;
    Ok(response)
}

pub fn version(view: &View, request: v1::GetVersionRequest) -> Result<v1::GetVersionResponse, Status> {
    let (record, version) =
        view.catalog.version(&view::subject(request.subject)?, request.number).map_err(refusal::status)?;
    Ok(v1::GetVersionResponse { version: Some(view::version(version)), made_by: Some(view.record(record)) })
}

pub fn history(view: &View, request: v1::GetHistoryRequest) -> Result<v1::GetHistoryResponse, Status> {
    let history = view.catalog.known(&view::subject(request.subject)?).map_err(refusal::status)?;
    let records = history.records().iter().map(|record| view.record(record));
    let (records, next_page_token) = view::page_from(&request.page_token, records)?;
    Ok(v1::GetHistoryResponse { revision: view.revision(), records, next_page_token })
}

pub fn items(view: &View, request: v1::ListItemsRequest) -> Result<v1::ListItemsResponse, Status> {
    let only = Option::<Kind>::from(request.kind());
    let (moment, revision, first) = match request.page_token.as_str() {
        "" => {
            (view.moment(view::utc_ms(request.at)?), view.revision(), only.unwrap_or(Kind::ALL[0]).named(""))
        }
        token => parse_token(token).ok_or_else(refusal::bad_page_token)?,
    };
    let records = view.in_force(first, moment);
    let records = records.take_while(|record| only.is_none_or(|kind| record.change.subject.kind == kind));
    let records = records.filter(|record| {
        let change = &record.change;
        (!request.in_shadow || change.state.shadow.is_some())
            && change.subject.name.contains(&request.name_contains)
    });
    let mut found = records.map(|record| view.record(record));
    let most = if request.page_size == 0 { usize::MAX } else { request.page_size as usize };
    let (items, next) = view::page(found.by_ref().take(most));
    let token = next
        .or_else(|| found.next())
        .map(|next| format!("{}/{revision}/{}/{}", moment.0, next.kind, next.name));
    Ok(v1::ListItemsResponse { revision, items, next_page_token: token.unwrap_or_default() })
}

fn parse_token(token: &str) -> Option<(Moment, u64, Subject)> {
    let mut fields = token.splitn(4, '/');
    let (moment, revision) = (Moment(fields.next()?.parse().ok()?), fields.next()?.parse().ok()?);
    let kind = v1::Kind::try_from(fields.next()?.parse::<i32>().ok()?).ok()?;
    Some((moment, revision, Option::<Kind>::from(kind)?.named(fields.next()?)))
}

pub fn tenant(view: &View, request: v1::GetTenantRequest) -> Result<v1::GetTenantResponse, Status> {
    let history = view.catalog.live(&Kind::Tenant.named(request.name.as_str())).map_err(refusal::status)?;
    let limits = view.catalog.book().rules().iter().filter_map(|(name, staged)| {
        let [enforced, shadow] = [false, true].map(|shadow| winner(view, staged, &request.name, shadow));
        let shadow = shadow.filter(|shadow| Some(shadow) != enforced.as_ref());
        (enforced.is_some() || shadow.is_some()).then(|| RuleLimit {
            rule: name.to_string(),
            enforced,
            shadow,
        })
    });
    Ok(v1::GetTenantResponse {
        revision: view.revision(),
        item: Some(view.record(history.last())),
        limits: view::page(limits).0,
    })
}

/// What a tenant gets from a rule in the enforced world, or in the one where everything is promoted.
fn winner(view: &View, rule: &Staged<RuleVersion>, tenant: &str, shadow: bool) -> Option<v1::WinningLimit> {
    fn pick<T>(staged: Option<&Staged<T>>, shadow: bool) -> Option<&T> {
        if shadow { staged?.latest() } else { staged?.enforced.as_ref() }.map(|value| &**value)
    }
    let (book, region) = (view.catalog.book(), &view.policy.home);
    let rule = pick(Some(rule), shadow).map(|version| &version.rule);
    let rule = rule.filter(|rule| rule.is_per_tenant() && rule.applies_in(region))?;
    let tenant = pick(book.tenants().get(tenant), shadow)?;
    let template = pick(tenant.template.as_ref().and_then(|name| book.templates().get(name)), shadow);
    let limit = winning_limit(rule, template, Some(tenant));

    let kind = book.dimensions().get(TENANT_DIMENSION).copied().unwrap_or_default();
    let is_tenant = |(name, value): (&Name, &String)| {
        &**name == TENANT_DIMENSION && kind.normalize(value) == kind.normalize(&tenant.name)
    };
    let emergencies = book.overrides().values().filter(|emergency| {
        view.now_utc_ms < emergency.expires_utc_ms
            && emergency.region.as_ref().is_none_or(|only| only == region)
            && emergency.covers(rule)
            && emergency.key.iter().all(is_tenant)
    });
    let (limit, origin) = match emergencies.max_by_key(|emergency| emergency.rank()) {
        Some(emergency) => (emergency.action.apply(limit), Origin::EmergencyOverride),
        None if tenant.overrides.contains_key(&rule.name) => (limit, Origin::TenantOverride),
        None if template.is_some_and(|it| it.limits.contains_key(&rule.name)) => (limit, Origin::Template),
        None => (limit, Origin::Rule),
    };
    Some(v1::WinningLimit { limit: Some(limit.into()), origin: origin.into() })
}
