//! Drives a catalog the way a leader does, with rule files as the input.

mod lifecycle;
mod overrides;
mod replication;

use super::*;
use crate::{Definitions, Rate, file};

const HOUR_MS: u64 = 3_600_000;

const PLANS: &str = "
rules:
  - {name: api, service: directory, per: [tenant], limit: 100/s}
  - {name: search, service: search, per: [tenant], limit: 50/s}
  - {name: cap, service: directory, limit: 9000/s}
templates:
  - {name: free, limits: {api: 10/s, search: 5/s}}
  - {name: premium, limits: {api: 5000/s}}
tenants:
  - {name: contoso, template: premium, overrides: {api: 8000/s}}
  - {name: fabrikam, template: free}
";

struct Home {
    catalog: Catalog,
    policy: Policy,
    now_utc_ms: u64,
    requests: u64,
}

impl Home {
    fn new() -> Self {
        Self {
            catalog: Catalog::default(),
            policy: Policy::new("r1"),
            now_utc_ms: 1_000 * HOUR_MS,
            requests: 0,
        }
    }

    fn with(yaml: &str) -> Self {
        let mut home = Self::new();
        home.write(enforce(yaml)).unwrap();
        home
    }

    fn request<M>(&mut self, mutation: M) -> Request<M> {
        self.requests += 1;
        self.now_utc_ms += 1;
        Request {
            author: "alice".into(),
            reason: "a test".to_owned(),
            idempotency_key: format!("{}-{}", self.policy.home, self.requests).into(),
            expected_revision: None,
            mutation,
        }
    }

    fn send(&mut self, request: &Request<Mutation>) -> Result<Plan, CatalogError> {
        let plan = self.catalog.plan(request, &self.policy, self.now_utc_ms)?;
        for command in plan.commands() {
            assert_ne!(self.catalog.apply(command), Applied::Stale);
        }
        Ok(plan)
    }

    fn write(&mut self, mutation: Mutation) -> Result<Plan, CatalogError> {
        let request = self.request(mutation);
        self.send(&request)
    }

    fn write_without_reason(&mut self, mutation: Mutation) -> Result<Plan, CatalogError> {
        let request = Request { reason: " ".to_owned(), ..self.request(mutation) };
        self.send(&request)
    }

    fn write_override(&mut self, mutation: OverrideMutation) -> Result<OverridePlan, CatalogError> {
        let request = self.request(mutation);
        let plan = self.catalog.plan_override(&request, &self.policy, self.now_utc_ms)?;
        self.catalog.apply(Command::Override(plan.record.clone()));
        Ok(plan)
    }

    fn state(&self, subject: &Subject) -> &State {
        self.catalog.history(subject).unwrap().state()
    }

    /// The enforced and the shadow version, as `v1 100/s | v2 10/s`.
    fn show(&self, subject: &Subject) -> String {
        let show = |version: &Option<Version>| {
            let Some(Version { number, definition, .. }) = version else { return "-".to_owned() };
            let mut words = vec![format!("v{number}")];
            words.extend(definition.as_rule().map(|rule| rule.limit.rate.to_string()));
            if let Definition::Tenant(tenant) = definition {
                words.extend(tenant.template.as_deref().map(str::to_owned));
            }
            words.extend(
                definition.limits().into_iter().flatten().map(|(rule, it)| format!("{rule}={}", it.rate)),
            );
            words.join(" ")
        };
        format!("{} | {}", show(&self.state(subject).enforced), show(&self.state(subject).shadow))
    }
}

fn definitions(yaml: &str) -> Definitions {
    file::parse("rules.yaml", yaml.as_bytes()).unwrap().definitions
}

fn apply(yaml: &str) -> Mutation {
    Mutation::Apply { definitions: definitions(yaml), source: None, prune: false, enforce: false }
}

fn enforce(yaml: &str) -> Mutation {
    Mutation::Apply { definitions: definitions(yaml), source: None, prune: false, enforce: true }
}

fn api_at(limit: &str) -> String {
    format!("rules: [{{name: api, service: directory, per: [tenant], limit: {limit}}}]")
}

fn api() -> Subject {
    Kind::Rule.named("api")
}

fn limit(rate: &str) -> crate::LimitSpec {
    rate.parse::<Rate>().unwrap().into()
}
