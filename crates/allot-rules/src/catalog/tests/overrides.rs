use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::*;
use crate::OverrideAction;

pub(super) fn set(
    rule: Option<&str>,
    action: OverrideAction,
    key: &[(&str, &str)],
    confirmed: bool,
) -> OverrideMutation {
    let key = key.iter().map(|&(dimension, value)| (dimension.into(), value.to_owned())).collect();
    OverrideMutation::Set {
        rule: rule.map(Name::from),
        action,
        key,
        region: None,
        ttl_ms: HOUR_MS,
        confirmed,
    }
}

fn to(rate: &str) -> OverrideAction {
    OverrideAction::Limit(limit(rate))
}

#[test]
fn lowering_names_those_it_lowers_unless_it_is_for_one_key() {
    let lowered = |rule, action, key| match Home::with(PLANS).write_override(set(rule, action, key, false)) {
        Ok(_) => String::new(),
        Err(CatalogError::Unconfirmed(lowered)) => lowered.to_string(),
        Err(other) => panic!("{other}"),
    };
    assert_eq!(lowered(Some("api"), to("8000/s"), &[]), "");
    assert_eq!(lowered(Some("api"), to("6000/s"), &[]), r#"tenant "contoso""#);
    assert_eq!(
        lowered(Some("api"), to("200/s"), &[]),
        r#"tenant "contoso", and of everyone on template "premium""#
    );
    assert_eq!(
        lowered(Some("search"), to("20/s"), &[]),
        r#"tenant "contoso", and of everyone who has the default limit of "search""#
    );
    assert_eq!(lowered(Some("api"), to("0/s"), &[("tenant", "contoso")]), "");
    assert_eq!(lowered(None, OverrideAction::Disable, &[]), "");
    assert!(lowered(None, OverrideAction::Multiply("0.5".parse().unwrap()), &[]).contains("fabrikam"));
}

#[test]
fn replacing_a_generous_override_counts_as_lowering_even_on_a_slow_clock() {
    let mut home = Home::with(PLANS);
    let first = home.write_override(set(Some("cap"), OverrideAction::Disable, &[], false)).unwrap().record;
    home.now_utc_ms -= 2_000;
    let second = |confirmed| set(Some("cap"), to("99999/s"), &[], confirmed);
    assert!(matches!(home.write_override(second(false)), Err(CatalogError::Unconfirmed(_))));
    assert!(home.write_override(second(true)).unwrap().record.emergency.rank() > first.emergency.rank());
}

#[test]
fn one_that_would_match_nothing_or_last_too_long_is_refused() {
    let mut home = Home::with(PLANS);
    let mut error = |mutation| home.write_override(mutation).unwrap_err().to_string();
    assert!(error(set(Some("apj"), to("1/s"), &[], true)).contains("did you mean `api`"));
    assert!(error(set(Some("api"), to("1/s"), &[("user", "u")], true)).contains("would match nothing"));
    assert!(error(set(None, to("1/s"), &[("user", "u")], true)).contains("would match nothing"));
    for ttl in [0, 24 * HOUR_MS + 1, u64::MAX] {
        let mut mutation = set(Some("api"), OverrideAction::Disable, &[], true);
        if let OverrideMutation::Set { ttl_ms, .. } = &mut mutation {
            *ttl_ms = ttl;
        }
        assert!(error(mutation).contains("at most 24h"));
    }
}

#[test]
fn only_an_active_one_can_be_extended_and_expired_ones_leave_the_book() {
    let mut home = Home::with(PLANS);
    let disable = set(Some("api"), OverrideAction::Disable, &[], false);
    let id = home.write_override(disable.clone()).unwrap().record.emergency.id;
    let extend = OverrideMutation::Extend { id, ttl_ms: 2 * HOUR_MS };
    home.write_override(extend.clone()).unwrap();
    assert_eq!(home.catalog.book().overrides()[&id].expires_utc_ms, home.now_utc_ms + 2 * HOUR_MS);

    home.now_utc_ms += 3 * HOUR_MS;
    assert_eq!(home.write_override(extend), Err(CatalogError::NoSuchOverride(id)));
    home.write_override(disable).unwrap();
    assert!(!home.catalog.book().overrides().contains_key(&id));
    assert_eq!(home.catalog.overrides().history(id).len(), 2);
}

#[test]
fn records_made_apart_merge_the_same_in_any_order() {
    let mut here = Home::with(PLANS);
    let mut records = Vec::new();
    let mut ids = Vec::new();
    for rule in ["api", "search"] {
        let request = here.request(set(Some(rule), OverrideAction::Disable, &[], false));
        // The caller gave up on one node and tried another.
        let [first, retry] = [0, 500]
            .map(|late| here.catalog.plan_override(&request, &here.policy, here.now_utc_ms + late).unwrap());
        here.catalog.apply(Command::Override(first.record.clone()));
        ids.push(first.record.emergency.id);
        records.extend([first.record, retry.record]);
    }
    let mut there = Home { catalog: here.catalog.clone(), policy: Policy::new("r2"), ..here };
    there.now_utc_ms += 1_000;
    let extend = |id, hours| OverrideMutation::Extend { id, ttl_ms: hours * HOUR_MS };
    records.push(here.write_override(OverrideMutation::Clear { id: ids[0] }).unwrap().record);
    records.push(here.write_override(extend(ids[1], 9)).unwrap().record);
    for mutation in [extend(ids[0], 2), extend(ids[0], 3), extend(ids[1], 4)] {
        records.push(there.write_override(mutation).unwrap().record);
    }

    let merged = |records: &[Arc<OverrideRecord>]| {
        let mut catalog = Catalog::default();
        for record in records.iter().chain(records) {
            catalog.apply(Command::Override(record.clone()));
        }
        (catalog.overrides().clone(), catalog.book().clone())
    };
    let expected = merged(&records);
    let standing: Vec<_> = expected.1.overrides().values().map(|it| (it.id, it.expires_utc_ms)).collect();
    assert_eq!(standing, [(ids[1], there.now_utc_ms + 4 * HOUR_MS)]);
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..200 {
        records.shuffle(&mut random);
        assert_eq!(merged(&records), expected);
    }
}
