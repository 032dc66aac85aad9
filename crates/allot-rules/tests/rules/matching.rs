//! Worked examples of matching, and what the naive model does not cover.

use std::sync::Arc;

use allot_rules::{
    Definitions, DimensionType, EmergencyOverride, LimitSource, Match, Matcher, OverrideAction,
};
use allot_rules::{OverrideId, Rate, Rule, RuleBook, Staged, Update};

use crate::{EVERYTHING, load};

const DIRECTORY: &str = include_str!("../../../../cluster/rules/directory.yaml");

fn book(text: &str) -> RuleBook {
    load(text).unwrap().into()
}

/// The name, with `?` after it in shadow, and the count of each bucket.
fn counts(matcher: &Matcher, api: &str, dimensions: &[(&str, &str)]) -> String {
    let mut counts = Vec::new();
    matcher.visit("directory", api, dimensions, |found| {
        if let Match::Bucket { rule, limit, .. } = found {
            counts.push(format!(
                "{}{}={}",
                rule.name,
                if rule.space.shadow { "?" } else { "" },
                limit.limit.count
            ));
        }
    });
    counts.sort();
    counts.join(" ")
}

#[test]
fn the_example_rules_give_each_tenant_its_limit() {
    let matcher = Matcher::new(&book(DIRECTORY), "r1", 0);
    for (dimensions, expected) in [
        (&[("tenant", "fabrikam")][..], "directory-cap=2000000 directory-tenant=1000"),
        (&[("tenant", "contoso")], "directory-cap=2000000 directory-tenant=10000"),
        (&[("tenant", "new")], "directory-cap=2000000 directory-tenant=100"),
        (&[("tenant", "new"), ("template", "premium")], "directory-cap=2000000 directory-tenant=5000"),
        (&[("tenant", "tailspin"), ("template", "premium")], "directory-cap=2000000 directory-tenant=10"),
        (
            &[("tenant", "fabrikam"), ("caller", "billing")],
            "billing-to-directory=50000 directory-cap=2000000",
        ),
        (&[], "directory-cap=2000000"),
    ] {
        assert_eq!(counts(&matcher, "GET /v1/Users/7", dimensions), expected);
    }
}

#[test]
fn each_of_many_templates_gives_its_own_limit() {
    let limit_of = |n: u32| (!n.is_multiple_of(3)).then_some(n + 1);
    let limits = |n| limit_of(n).map(|count| format!("r: {count}/s")).unwrap_or_default();
    let templates: String =
        (0..400).map(|n| format!("- {{name: t{n}, limits: {{{}}}}}\n", limits(n))).collect();
    let text =
        format!("rules: [{{name: r, service: directory, per: tenant, limit: 1/s}}]\ntemplates:\n{templates}");
    let matcher = Matcher::new(&book(&text), "r1", 0);
    for n in 0..400 {
        let found = counts(&matcher, "", &[("tenant", "new"), ("template", &format!("t{n}"))]);
        assert_eq!(found, format!("r={}", limit_of(n).unwrap_or(1)));
    }
}

#[test]
fn a_lowered_template_runs_in_shadow_for_its_tenants_only() {
    let mut book = book(DIRECTORY);
    let enforced = book.templates()["standard"].enforced.clone();
    let shadow = load(DIRECTORY.replace(" 1000/s", " 7/s")).unwrap().templates.remove(1);
    book.apply(Update::Template("standard".into(), Staged { enforced, shadow: Some(shadow.into()) }));
    let matcher = Matcher::new(&book, "r1", 0);
    let of = |tenant| counts(&matcher, "GET /v1/users", &[("tenant", tenant)]);
    assert_eq!(of("fabrikam"), "directory-cap=2000000 directory-tenant=1000 directory-tenant?=7");
    assert_eq!(of("northwind"), "directory-cap=2000000 directory-tenant=5000");
}

#[test]
fn an_emergency_override_ends_when_the_matcher_says() {
    let mut book = book(DIRECTORY);
    let emergency = EmergencyOverride {
        id: OverrideId(1),
        rule: None,
        action: OverrideAction::Multiply("2".parse().unwrap()),
        key: [("tenant".into(), "fabrikam".to_owned())].into(),
        region: None,
        created_utc_ms: 0,
        expires_utc_ms: 500,
    };
    book.apply(Update::Override(emergency.id, Some(Arc::new(emergency))));
    let during = Matcher::new(&book, "r1", 499);
    let after = during.recompile(&book, 500);
    assert_eq!((during.valid_until(), after.valid_until()), (Some(500), None));
    let of = |matcher| counts(matcher, "GET /v1/users", &[("tenant", "fabrikam")]);
    assert_eq!(of(&during), "directory-cap=2000000 directory-tenant=2000");
    assert_eq!(of(&after), "directory-cap=2000000 directory-tenant=1000");
}

#[test]
fn a_bucket_is_found_by_name_and_read_back_from_its_key() {
    let matcher = Matcher::new(&book(EVERYTHING), "us", 0);
    let bucket = matcher.bucket("crédit-mensuel", false, &[("tenant", "007")]).unwrap();
    assert_eq!(bucket.limit.map(|it| (it.limit.count, it.source)), Some((5_000_000, LimitSource::Template)));
    assert_eq!(matcher.limit_of(&bucket.key), bucket.limit);
    let values = matcher.rule(bucket.key.space).unwrap().decode(&bucket.key.values);
    assert_eq!(values, [("tenant".into(), Some("007".to_owned())), ("model".into(), None)]);

    let error = |rule, shadow, key| matcher.bucket(rule, shadow, key).unwrap_err().to_string();
    assert_eq!(error("raeds", false, &[]), "there is no rule `raeds`; did you mean `reads`?");
    assert!(error("reads", false, &[]).contains("tenant=VALUE"));
    assert!(error("cap", false, &[("tenant", "a")]).contains("do not depend on `tenant`"));
    assert!(error("login-address", true, &[]).contains("no shadow version in this region"));
}

#[test]
fn every_spelling_of_a_value_has_one_bucket() {
    let ip = DimensionType::ip(None, None).unwrap();
    for (kind, normal, spellings) in [
        (ip, "10.0.0.1", ["10.0.0.1:443", "::ffff:10.0.0.1", " 10.0.0.1"]),
        (ip, "2001:db8::/64", ["2001:DB8:0:0:1::1", "[2001:db8::2]:443", "[2001:db8::3]"]),
        (DimensionType::FoldCase, "strasse", ["STRASSE", "Straße", "STRAẞE"]),
        (DimensionType::FoldCase, "οδοσ", ["ΟΔΟΣ", "οδος", "Οδος"]),
    ] {
        for spelling in spellings.into_iter().chain([normal]) {
            assert_eq!(kind.normalize(spelling).as_deref(), Some(normal), "{spelling}");
        }
    }
    assert_eq!(ip.normalize("unknown"), None);
}

#[test]
fn each_of_a_thousand_similar_rules_is_found() {
    let rule = |n: u64| {
        let mut rule =
            Rule::new(&format!("r{n}"), "directory", format!("{n}/s").parse::<Rate>().unwrap().into());
        match n % 4 {
            0 => rule.api = vec![format!("GET /v1/{n}/*"), format!("GET /v1/{n}/x")],
            1 => rule.api = vec![format!("GET /v1/*/{n}")],
            2 => rule.when = vec![[("caller".into(), vec![format!("c{n}")])].into()],
            _ => rule.when = vec![[("ip".into(), vec![format!("10.{}.{}.0/24", n / 256, n % 256)])].into()],
        }
        rule
    };
    let dimensions = [("ip".into(), DimensionType::ip(None, None).unwrap())].into();
    let definitions =
        Definitions { rules: (0..1000).map(rule).collect(), dimensions, ..Definitions::default() };
    let matcher = Matcher::new(&definitions.into(), "r1", 0);
    for n in 0..1000 {
        let api = if n % 2 == 0 { format!("GET /v1/{n}/x") } else { format!("GET /v1/x/{n}") };
        let (caller, ip) = (format!("c{n}"), format!("10.{}.{}.9", n / 256, n % 256));
        assert_eq!(counts(&matcher, &api, &[("caller", &caller), ("ip", &ip)]), format!("r{n}={n}"));
    }
}
