//! What a promotion would throttle, and what a deleted rule was throttling.

use std::collections::{BTreeMap, BTreeSet};

use allot_proto::v1::{self, Action, Kind, version::Definition};

use crate::client::Client;
use crate::usage::effect;

pub struct Impact {
    pub usage: v1::GetUsageResponse,
    /// It is of what is in shadow, rather than of what is enforced.
    pub shadow: bool,
}

impl Impact {
    /// Of a promotion that has not happened yet: afterwards there is no shadow version to ask about.
    pub async fn of_promotion(client: &Client, preview: &v1::ChangeResult) -> Option<Self> {
        let promoted = || replaced(preview, Action::Promote);
        let entered_shadow = promoted().filter_map(|item| item.shadow.as_ref()?.since);
        let since = entered_shadow.min_by_key(|time| (time.seconds, time.nanos));
        Self::fetch(client, promoted().flat_map(rules_changed_in_shadow).collect(), true, since).await
    }

    pub async fn of_deletion(client: &Client, result: &v1::ChangeResult) -> Option<Self> {
        let rules = replaced(result, Action::Delete).filter(|item| item.kind() == Kind::Rule);
        Self::fetch(client, rules.map(|item| &item.name).collect(), false, None).await
    }

    async fn fetch(
        client: &Client,
        rules: BTreeSet<&String>,
        shadow: bool,
        since: Option<prost_types::Timestamp>,
    ) -> Option<Self> {
        if rules.is_empty() {
            return None;
        }
        // Missing counts must not stand between an operator and a rule that is doing harm.
        let usage = effect::fetch(client, rules.into_iter().cloned().collect(), shadow, since).await;
        let usage = usage.inspect_err(|error| errln!("warning: cannot show the effect on traffic: {error}"));
        Some(Self { usage: usage.ok()?, shadow })
    }

    pub fn print(&self) {
        effect::print(&self.usage, self.shadow);
    }
}

/// The items as they were before `action` was done to them.
fn replaced(result: &v1::ChangeResult, action: Action) -> impl Iterator<Item = &v1::Item> {
    let changes =
        result.changes.iter().filter(move |it| it.after.as_ref().is_some_and(|it| it.action() == action));
    changes.filter(|_| !result.replayed).filter_map(|change| change.before.as_ref())
}

fn rules_changed_in_shadow(item: &v1::Item) -> Vec<&String> {
    fn limits(version: &Option<v1::Version>) -> Option<&BTreeMap<String, v1::LimitSpec>> {
        match version.as_ref()?.definition.as_ref()? {
            Definition::Template(template) => Some(&template.limits),
            Definition::Tenant(tenant) => Some(&tenant.overrides),
            Definition::Rule(_) | Definition::Dimension(_) => None,
        }
    }
    match limits(&item.enforced).zip(limits(&item.shadow)) {
        Some((old, new)) => {
            old.keys().chain(new.keys()).filter(|rule| old.get(*rule) != new.get(*rule)).collect()
        }
        None => vec![&item.name],
    }
}
