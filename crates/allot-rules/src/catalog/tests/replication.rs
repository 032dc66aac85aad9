use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::overrides::set;
use super::*;
use crate::{OverrideAction, Tenant};

fn tenants(count: usize, template: &str) -> Mutation {
    let tenant =
        |n| Tenant { name: format!("t{n}").into(), template: Some(template.into()), overrides: [].into() };
    let definitions = Definitions { tenants: (0..count).map(tenant).collect(), ..Definitions::default() };
    Mutation::Apply { definitions, source: None, prune: false, enforce: false }
}

fn commands(home: &mut Home, mutation: Mutation) -> Vec<Command> {
    let request = home.request(mutation);
    home.catalog.plan(&request, &home.policy, home.now_utc_ms).unwrap().commands().collect()
}

fn restored(catalog: &Catalog) -> Catalog {
    let mut copy = Catalog::default();
    for command in catalog.replay() {
        assert_ne!(copy.apply(command), Applied::Stale);
    }
    copy
}

#[test]
fn a_large_changeset_takes_effect_with_its_last_part_even_across_a_snapshot() {
    let mut home = Home::with(PLANS);
    let mut parts = commands(&mut home, tenants(3_000, "free"));
    let last = parts.pop().unwrap();
    assert!(parts.len() > 1);
    for part in parts {
        assert_eq!(home.catalog.apply(part), Applied::Staged);
    }
    home.write_override(set(Some("api"), OverrideAction::Disable, &[], false)).unwrap();
    assert_eq!(home.catalog.book().tenants().len(), 2);

    for mut catalog in [restored(&home.catalog), home.catalog] {
        assert_eq!(catalog.apply(last.clone()), Applied::Done);
        assert_eq!(catalog.apply(last.clone()), Applied::Stale);
        assert_eq!((catalog.book().tenants().len(), catalog.book().overrides().len()), (3_002, 1));
    }
}

#[test]
fn parts_from_two_leaders_never_mix() {
    let mut home = Home::with(PLANS);
    let [old, new] = ["free", "premium"].map(|template| commands(&mut home, tenants(1_200, template)));
    assert_eq!(old.len(), 2);
    let outcomes = [&old[0], &new[0], &old[1], &new[1], &old[0]].map(|part| home.catalog.apply(part.clone()));
    assert_eq!(outcomes, [Applied::Staged, Applied::Staged, Applied::Stale, Applied::Done, Applied::Stale]);
    assert_eq!(home.show(&Kind::Tenant.named("t0")), "v1 premium | -");
}

#[test]
fn an_edge_gets_pages_of_everything_and_then_only_what_changed() {
    let mut home = Home::with(PLANS);
    home.write(tenants(1_000, "free")).unwrap();
    let pages: Vec<_> = home.catalog.updates_since(None).collect();
    assert_eq!(
        pages.iter().map(|it| (it.reset, it.cursor.is_some())).collect::<Vec<_>>(),
        [(true, false), (false, true)]
    );

    let cursor = pages[1].cursor;
    assert_eq!(home.catalog.updates_since(cursor).count(), 0);
    home.write(tenants(1, "premium")).unwrap();
    home.write(tenants(1, "free")).unwrap();
    let pages: Vec<_> = home.catalog.updates_since(cursor).collect();
    assert_eq!((pages.len(), pages[0].reset, pages[0].updates.len()), (1, false, 1));

    let mut set_up_again = Home::with(PLANS);
    set_up_again.now_utc_ms += 1;
    set_up_again.write(tenants(1, "free")).unwrap();
    assert!(set_up_again.catalog.updates_since(cursor).next().unwrap().reset);
    assert_eq!(Catalog::default().updates_since(None).count(), 1);
}

#[test]
fn what_another_home_decided_is_imported_and_cannot_be_changed_here() {
    let mut coordinator = Home { policy: Policy::new("coordinator"), ..Home::new() };
    coordinator.write(enforce(PLANS)).unwrap();
    let mut region = Home::with("rules: [{name: local, service: s, limit: 1/s}]");
    for command in coordinator.catalog.replay() {
        assert_eq!(region.catalog.apply(command), Applied::Done);
    }
    assert_eq!(region.catalog.book().rules()["api"], coordinator.catalog.book().rules()["api"]);
    assert!(matches!(region.write(apply(&api_at("1/s"))), Err(CatalogError::OtherHome { .. })));
    region.write(Mutation::Delete { subject: Kind::Rule.named("local") }).unwrap();
}

#[test]
fn changesets_may_arrive_in_any_order_and_a_revert_puts_back_what_was_there() {
    let mut coordinator = Home { policy: Policy::new("coordinator"), ..Home::new() };
    coordinator.write(enforce(PLANS)).unwrap();
    let original = coordinator.catalog.book().clone();
    coordinator.write(enforce(&api_at("1/s"))).unwrap();
    coordinator.write(enforce("rules: [{name: new, service: s, limit: 1/s}]")).unwrap();
    coordinator.write(Mutation::Revert { sequence: 3 }).unwrap();
    coordinator.write(Mutation::Revert { sequence: 2 }).unwrap();
    assert_eq!(coordinator.catalog.book(), &original);

    for (order, lacking) in
        [(&[1, 2, 3, 4, 5][..], vec![]), (&[5, 4, 3, 2, 1], vec![]), (&[1, 5], vec![2, 3, 4])]
    {
        let mut region = Catalog::default();
        for command in order.iter().flat_map(|sequence| coordinator.catalog.export("coordinator", *sequence))
        {
            assert_eq!(
                [region.apply(command.clone()), region.apply(command)],
                [Applied::Done, Applied::Stale]
            );
        }
        assert_eq!(region.book(), &original, "{order:?}");
        assert_eq!(region.holdings("coordinator").lacking(5).collect::<Vec<_>>(), lacking);
    }
}

#[test]
fn after_random_writes_snapshots_edges_and_the_past_all_agree() {
    for seed in 0..20 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut home = Home::with(PLANS);
        let mut past = Vec::new();
        for _ in 0..40 {
            home.now_utc_ms += random.random_range(0..HOUR_MS);
            let subjects = [api(), Kind::Template.named("free"), Kind::Tenant.named("contoso")];
            let subject = subjects[random.random_range(0..3)].clone();
            let rate = ["7/s", "70/s", "7000/s"][random.random_range(0..3)];
            let file = PLANS.replace(["100/s", "10/s", "8000/s"][random.random_range(0..3)], rate);
            // Many of these are refused, which must change nothing.
            let _ = match random.random_range(0..7) {
                0 | 1 => home.write(apply(&file)).map(drop),
                2 => home.write(enforce(&file)).map(drop),
                3 => home.write(Mutation::Promote { subject, force: true }).map(drop),
                4 => home.write(Mutation::Rollback { subject, to: random.random_range(1..5) }).map(drop),
                5 => home.write(Mutation::Delete { subject }).map(drop),
                _ => home.write_override(set(None, OverrideAction::Disable, &[], false)).map(drop),
            };
            past.push((home.now_utc_ms, home.catalog.clone()));
        }

        let copy = restored(&home.catalog);
        assert_eq!((copy.cursor(), copy.book()), (home.catalog.cursor(), home.catalog.book()));
        assert_eq!(copy.current.histories, home.catalog.current.histories);
        for (time, then) in past {
            let mut edge = then.book().clone();
            for page in copy.updates_since(Some(then.cursor())) {
                assert!(!page.reset);
                edge.apply_page(page);
            }
            assert_eq!(edge, *copy.book(), "seed {seed}");
            for (subject, history) in &then.current.histories {
                assert_eq!(copy.history(subject).unwrap().at(copy.moment_at(time)), Some(history.last()));
            }
        }
    }
}
