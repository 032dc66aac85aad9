use super::*;

fn promote(subject: Subject) -> Mutation {
    Mutation::Promote { subject, force: false }
}

fn from_source(source: &str, prune: bool, yaml: &str) -> Mutation {
    Mutation::Apply { definitions: definitions(yaml), source: Some(source.into()), prune, enforce: false }
}

fn set_tenant(name: &str, template: Option<&str>, api_limit: Option<Option<&str>>) -> Mutation {
    let overrides = api_limit.map(|rate| ("api".into(), rate.map(limit))).into_iter().collect();
    let edit = TenantEdit { name: name.into(), template: template.map(|name| Some(name.into())), overrides };
    Mutation::SetTenant { edit, enforce: false }
}

#[test]
fn a_change_runs_in_shadow_until_it_is_promoted() {
    let mut home = Home::new();
    home.write(apply(&api_at("100/s"))).unwrap();
    assert_eq!(home.show(&api()), "- | v1 100/s");
    home.now_utc_ms += 23 * HOUR_MS;
    assert!(matches!(home.write(promote(api())), Err(CatalogError::TooEarly { .. })));
    home.now_utc_ms += HOUR_MS;
    home.write(promote(api())).unwrap();
    assert_eq!(home.show(&api()), "v1 100/s | -");
    assert_eq!(home.write(promote(api())), Err(CatalogError::NothingInShadow(api())));

    home.write(apply(&api_at("10/s"))).unwrap();
    assert_eq!(home.show(&api()), "v1 100/s | v2 10/s");
    let book = &home.catalog.book().rules()["api"];
    assert_eq!((book.enforced.as_ref().unwrap().version, book.shadow.as_ref().unwrap().version), (1, 2));
}

#[test]
fn applying_again_changes_nothing_and_keeps_the_time_in_shadow() {
    let mut home = Home::with(PLANS);
    let lowered = PLANS.replace("100/s", "90/s").replace("10/s", "9/s").replace("8000/s", "7000/s");
    assert_eq!(home.write(apply(&lowered)).unwrap().steps.len(), 3);
    let cursor = home.catalog.cursor();
    home.now_utc_ms += 24 * HOUR_MS;
    assert_eq!(home.write(apply(&lowered)).unwrap().steps, []);
    assert_eq!(home.catalog.cursor(), cursor);

    let stale = Mutation::PromoteAll { definitions: definitions(PLANS), force: false };
    assert_eq!(home.write(stale), Err(CatalogError::NotApplied(api())));
    let plan = home.write(Mutation::PromoteAll { definitions: definitions(&lowered), force: false }).unwrap();
    assert_eq!(plan.steps.len(), 3);
    assert_eq!(home.write(enforce(&lowered)).unwrap().steps, []);
}

#[test]
fn another_edit_starts_the_time_in_shadow_again_and_a_revert_withdraws_it() {
    let mut home = Home::with(&api_at("100/s"));
    home.write(apply(&api_at("10/s"))).unwrap();
    home.now_utc_ms += 24 * HOUR_MS;
    home.write(apply(&api_at("1/s"))).unwrap();
    assert!(matches!(home.write(promote(api())), Err(CatalogError::TooEarly { .. })));
    assert_eq!(home.write(apply(&api_at("100/s"))).unwrap().steps[0].change.action, Action::Withdraw);
    assert_eq!(home.show(&api()), "v1 100/s | -");
}

#[test]
fn skipping_shadow_and_deleting_need_a_reason_which_is_recorded() {
    let mut home = Home::new();
    home.write_without_reason(apply(&api_at("100/s"))).unwrap();
    let forced = Mutation::Promote { subject: api(), force: true };
    for mutation in [enforce(&api_at("1/s")), forced.clone(), Mutation::Delete { subject: api() }] {
        assert!(matches!(home.write_without_reason(mutation), Err(CatalogError::ReasonNeeded(_))));
    }
    home.write(forced).unwrap();
    let changeset = &home.catalog.history(&api()).unwrap().last().changeset;
    assert!(changeset.forced);
    assert_eq!((&*changeset.stamp.author, &*changeset.stamp.reason), ("alice", "a test"));
}

#[test]
fn mode_shadow_is_never_enforced() {
    let pinned = api_at("10/s, mode: shadow");
    let mut home = Home::with(&pinned);
    assert_eq!(home.show(&api()), "- | v1 10/s");
    let forced = Mutation::Promote { subject: api(), force: true };
    assert_eq!(home.write(forced.clone()), Err(CatalogError::StaysInShadow(api())));

    home.write(enforce(&api_at("100/s"))).unwrap();
    home.write(apply(&pinned)).unwrap();
    assert_eq!(home.show(&api()), "v2 100/s | v3 10/s");
    home.write(forced).unwrap();
    assert_eq!(home.show(&api()), "- | v3 10/s");
}

#[test]
fn a_rollback_is_immediate_only_to_what_was_once_enforced() {
    let mut home = Home::with(&api_at("100/s"));
    home.write(apply(&api_at("1/s"))).unwrap();
    home.write(enforce(&api_at("10/s"))).unwrap();
    let to = |to| Mutation::Rollback { subject: api(), to };
    home.write_without_reason(to(1)).unwrap();
    assert_eq!(home.show(&api()), "v4 100/s | -");
    assert_eq!(home.write(to(1)).unwrap().steps, []);
    home.write(to(2)).unwrap();
    assert_eq!(home.show(&api()), "v4 100/s | v5 1/s");
    home.write(to(4)).unwrap();
    assert_eq!(home.show(&api()), "v4 100/s | -");
    assert_eq!(home.write(to(9)), Err(CatalogError::NoSuchVersion { subject: api(), number: 9, last: 5 }));
}

#[test]
fn buckets_outlive_versions_and_deletions() {
    let mut home = Home::with(PLANS);
    let space = |home: &Home, name: &str| {
        let version = home.catalog.book().rules()[name].latest().unwrap();
        (version.id, version.generation)
    };
    let (id, first) = space(&home, "api");
    home.write(enforce(&api_at("5/min, burst: 9, on_outage: closed"))).unwrap();
    assert_eq!(space(&home, "api"), (id, first));
    home.write(enforce(&api_at("5/min, unit: tokens"))).unwrap();
    assert_eq!(space(&home, "api"), (id, first + 1));
    home.write(Mutation::Delete { subject: api() }).unwrap();
    home.write(enforce("rules: [{name: other, service: directory, limit: 1/s}]")).unwrap();
    home.write(enforce(&api_at("100/s"))).unwrap();
    assert_eq!(space(&home, "api"), (id, first));
    assert_ne!(space(&home, "other").0, id);
    // Ids are stored in the ledger, so the hash may never change.
    assert_eq!(id, RuleId(4_504_520_698_072_798_239));
}

#[test]
fn a_template_edit_raises_at_once_and_lowers_in_shadow() {
    let free = Kind::Template.named("free");
    for (limits, expected) in [
        ("api: 20/s, search: 5/s", "v2 api=20/s search=5/s | -"),
        ("api: 9/s, search: 5/s", "v1 api=10/s search=5/s | v2 api=9/s search=5/s"),
        ("api: 20/s, search: 1/s", "v2 api=20/s search=5/s | v3 api=20/s search=1/s"),
        ("search: unlimited", "v2 search=unlimited | -"),
        ("api: 599/min", "v2 api=10/s | v3 api=599/min"),
        ("api: 600/min", "v2 api=600/min | -"),
        ("api: {limit: 20/s, burst: 9}", "v2 api=10/s | v3 api=20/s"),
        ("api: {limit: 10/s, scope: global}", "v2 api=10/s | v3 api=10/s"),
    ] {
        let mut home = Home::with(PLANS);
        home.write(apply(&format!("templates: [{{name: free, limits: {{{limits}}}}}]"))).unwrap();
        assert_eq!(home.show(&free), expected, "{limits}");
    }

    let mut home = Home::with(PLANS);
    home.write(apply("templates: [{name: premium, limits: {search: 60/s}}]")).unwrap();
    let premium = Kind::Template.named("premium");
    assert_eq!(home.show(&premium), "v2 api=5000/s search=60/s | v3 search=60/s");
    home.now_utc_ms += 24 * HOUR_MS;
    assert!(matches!(home.write(promote(Kind::Rule.named("search"))), Err(CatalogError::NothingInShadow(_))));
    home.write(promote(api())).unwrap();
    assert_eq!(home.show(&premium), "v3 search=60/s | -");
}

#[test]
fn a_tenant_changes_template_at_once_and_loses_an_override_in_shadow() {
    for (name, template, api_limit, expected) in [
        ("new", Some("free"), None, "v1 free | -"),
        ("new", None, Some(Some("101/s")), "v1 api=101/s | -"),
        ("new", None, Some(Some("99/s")), "v1 | v2 api=99/s"),
        ("new", Some("free"), Some(Some("50/s")), "v1 free api=50/s | -"),
        ("fabrikam", Some("premium"), Some(Some("11/s")), "v2 premium api=11/s | -"),
        ("contoso", Some("free"), None, "v2 free api=8000/s | -"),
        ("contoso", Some("free"), Some(Some("1/s")), "v2 free api=8000/s | v3 free api=1/s"),
        ("contoso", None, Some(None), "v1 premium api=8000/s | v2 premium"),
    ] {
        let mut home = Home::with(PLANS);
        home.write_without_reason(set_tenant(name, template, api_limit)).unwrap();
        assert_eq!(home.show(&Kind::Tenant.named(name)), expected);
    }
}

#[test]
fn a_change_of_template_does_not_enforce_an_override_that_waits() {
    let mut home = Home::with(PLANS);
    home.write(set_tenant("contoso", None, Some(Some("1/s")))).unwrap();
    home.write(set_tenant("contoso", Some("free"), None)).unwrap();
    assert_eq!(home.show(&Kind::Tenant.named("contoso")), "v3 free api=8000/s | v4 free api=1/s");
}

#[test]
fn pruning_touches_only_what_the_same_source_applied() {
    let mut home = Home::with("rules: [{name: by-hand, service: s, limit: 1/s}]");
    home.write(from_source("theirs", false, "rules: [{name: theirs, service: s, limit: 1/s}]")).unwrap();
    home.write(from_source("ours", false, PLANS)).unwrap();
    assert_eq!(home.write(from_source("ours", false, &api_at("100/s"))).unwrap().steps, []);

    let plan = home.write_without_reason(from_source("ours", true, &api_at("100/s"))).unwrap();
    assert_eq!(plan.changeset.stamp.reason, "pruned what the source ours no longer has");
    let book = home.catalog.book();
    assert_eq!(book.rules().keys().map(|name| &**name).collect::<Vec<_>>(), ["api", "by-hand", "theirs"]);
    assert!(book.templates().is_empty() && book.tenants().is_empty());

    let plan = home.write(from_source("theirs", false, &api_at("100/s"))).unwrap();
    assert_eq!(plan.steps[0].change.action, Action::Adopt);
    assert_eq!(home.write(from_source("ours", true, "rules: []")).unwrap().steps, []);
}

#[test]
fn references_are_checked_against_the_catalog() {
    let mut home = Home::with(PLANS);
    let mut error = |mutation| home.write(mutation).unwrap_err().to_string();
    assert_eq!(
        error(set_tenant("new", Some("premuim"), None)),
        "tenant `new`: there is no template `premuim`; did you mean `premium`?"
    );
    assert!(error(apply("templates: [{name: t, limits: {cap: 1/s}}]")).contains("per"));
    assert!(error(Mutation::Delete { subject: Kind::Template.named("free") }).contains("\"fabrikam\""));
    assert!(error(apply("dimensions: {tenant: {fold_case: true}}")).contains("--enforce"));
    assert_eq!(home.catalog.revision("r1"), 1);
    home.write(apply("dimensions: {user: {fold_case: true}}")).unwrap();
}

#[test]
fn undoing_a_deletion_restores_the_limits_of_templates() {
    let mut home = Home::with(PLANS);
    let before = home.catalog.book().templates().clone();
    home.write(Mutation::Delete { subject: api() }).unwrap();
    let exported = "templates: [{name: free, limits: {search: 5/s}}]";
    assert_eq!(home.write(apply(exported)).unwrap().steps, []);
    home.write(Mutation::Rollback { subject: api(), to: 1 }).unwrap();
    assert_eq!(home.show(&api()), "v2 100/s | -");
    assert_eq!(*home.catalog.book().templates(), before);
}

#[test]
fn a_writer_conflicts_only_with_changes_to_what_it_changes() {
    let mut home = Home::with(PLANS);
    let mut based_on_first = |mutation| {
        let request = Request { expected_revision: Some(1), ..home.request(mutation) };
        home.send(&request).map(drop)
    };
    based_on_first(apply(&api_at("1/s"))).unwrap();
    based_on_first(set_tenant("new", Some("free"), None)).unwrap();
    based_on_first(apply(&api_at("1/s"))).unwrap();
    for mutation in [apply(&api_at("2/s")), set_tenant("new", Some("premium"), None), promote(api())] {
        assert!(matches!(based_on_first(mutation), Err(CatalogError::Conflict { expected: 1, .. })));
    }
}

#[test]
fn a_retry_gets_the_first_answer_even_after_later_changes() {
    let mut home = Home::with(&api_at("100/s"));
    let request = Request { expected_revision: Some(1), ..home.request(enforce(&api_at("10/s"))) };
    let first = home.send(&request).unwrap();
    home.write(enforce(&api_at("1/s"))).unwrap();
    assert_eq!(home.send(&request), Ok(Plan { replayed: true, ..first }));
    assert_eq!(home.show(&api()), "v3 1/s | -");

    let other = Request { mutation: enforce(&api_at("20/s")), expected_revision: None, ..request };
    assert!(matches!(home.send(&other), Err(CatalogError::KeyReused(_))));
    assert!(!home.send(&Request { author: "bob".into(), ..other }).unwrap().replayed);
}

#[test]
fn the_past_can_be_read_at_any_time() {
    let mut home = Home::new();
    let mut times = vec![home.now_utc_ms];
    for mutation in [enforce(&api_at("100/s")), enforce(&api_at("10/s")), Mutation::Delete { subject: api() }]
    {
        home.now_utc_ms += HOUR_MS;
        times.push(home.write(mutation).unwrap().changeset.stamp.time_utc_ms);
    }
    let enforced_at = |time| {
        let record = home.catalog.history(&api())?.at(home.catalog.moment_at(time))?;
        Some(record.change.state.enforced.as_ref()?.number)
    };
    assert_eq!(
        times.iter().map(|time| enforced_at(*time)).collect::<Vec<_>>(),
        [None, Some(1), Some(2), None]
    );
    assert_eq!(enforced_at(times[2] - 1), Some(1));
}
