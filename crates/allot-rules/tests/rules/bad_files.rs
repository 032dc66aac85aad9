//! Bad files get an error with the line and the cause.

use allot_rules::bounds::{MAX_FILE_BYTES, MAX_FILE_DEPTH};
use allot_rules::{Matcher, RuleBook, file};
use rand::prelude::*;

use crate::{EVERYTHING, load};

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, line: u32, cause: &str) {
    let error = load(bytes).unwrap_err();
    assert!(
        error.starts_with(&format!("rules.yaml:{line}: ")) && error.contains(cause),
        "{line}, {cause}: {error}"
    );
}

#[test]
fn a_fault_is_reported_on_its_own_line() {
    for (good, bad, cause) in [
        ("burst: 200", "brust: 200", "unknown key `brust` in a rule; did you mean `burst`?"),
        ("on_outage: closed", "onOutage: closed", "did you mean `on_outage`?"),
        ("hidden: true", "zzz: true", "use one of name, description"),
        ("templates:", "template:", "did you mean `templates`?"),
        ("on_outage: closed", "on_outage: close", "`on_outage` cannot be `close`; did you mean `closed`?"),
        ("limit: 5/15m", "limit: 5/15M", "minutes or months"),
        ("limit: 5/15m", "limit: 5", "no period"),
        ("limit: 5/15m", "limit: [5/s, 9/min]", "must be one value"),
        ("service: directory", "service:\u{a0}directory", "no-break space"),
        ("POST /login", "POST\u{a0}/login", "invisible"),
        ("\"*\"", "“*”", "curly quotes"),
        ("crédit-mensuel: 5M", "cre\u{301}dit-mensuel: 5M", "accent as a separate character"),
        ("burst: 200", "burst: 0", "a burst of 0"),
        ("burst: 200", "limit: 9/s", "`limit` is given twice"),
        ("mode: shadow", "burst: 5", "have no burst"),
        (
            "name: login\n",
            "name: cap\n",
            "rule `cap` is defined twice; rename or remove one (the first is on line 3)",
        ),
        ("name: login\n", "name: \"a\\e[2J\"\n", "`a\\u{1b}[2J` has an invisible or control character"),
        ("name: login\n", "description: x\n", "a rule needs a `name`"),
        ("service: llm", "service: llm*", "exact name"),
        ("per: [user]", "per: [user, user]", "twice"),
        ("per: [user]", "per: user, ip", "like `[tenant, user]`"),
        ("api: POST /login", "api: []", "all or none"),
        ("api: POST /login", "api: */login", "quote a pattern"),
        ("{token: \"*\"}", "{token: *}", "quote a pattern"),
        ("{token: \"*\"}", "{token: null}", "`token` has no value"),
        ("{token: \"*\"}", "{token: []}", "`token` has no value"),
        ("{caller: billing}", "{caller: !billing }", "use `unless`"),
        ("{caller: billing}", "caller=billing", "must be a map"),
        ("{caller: billing}", "{api: x}", "`api` is not a dimension"),
        ("{caller: billing}", "{peer: 10.0.0.0/8}", "give `peer` the type `ip`"),
        ("10.0.0.0/8", "10.0.*", "not an address"),
        ("{reads: 10/s", "{raeds: 10/s", "template `free`: there is no rule `raeds`; did you mean `reads`?"),
        ("{reads: 10/s", "{cap: 10/s", "add `tenant` to its `per`"),
        ("8000/s, burst", "8000/day, burst", "add `algorithm: token_bucket`"),
        ("template: enterprise", "template: Enterprise", "did you mean `enterprise`?"),
        ("v6_prefix: 48", "v6_prefix: 300", "128 at most"),
        ("type: ip, ", "", "add `type: ip`"),
        ("    burst: 200", "\tburst: 200", "indented with a tab"),
    ] {
        let line = EVERYTHING[..EVERYTHING.find(good).unwrap()].matches('\n').count() as u32 + 1;
        let text = EVERYTHING.replacen(good, bad, 1);
        assert_refused(&text, line, cause);
        assert_refused(
            format!("\u{feff}{{}}\n---\n{text}").replace('\n', "\r\n"),
            line + 2,
            cause.split('(').next().unwrap(),
        );
    }
}

#[test]
fn tenants_that_fold_to_one_name_clash() {
    assert_refused(
        "dimensions: {tenant: {fold_case: true}}\ntenants:\n- name: Acme\n- name: ACME",
        4,
        "defined twice",
    );
    let existing = load("dimensions: {tenant: {fold_case: true}}\ntenants: [{name: Acme}]").unwrap().into();
    let check = |text: &str| file::parse("more.yaml", text.as_bytes()).unwrap().check_references(&existing);
    assert_eq!(check("tenants: [{name: Acme}, {name: Other}]"), Ok(()));
    assert!(check("tenants: [{name: ACME}]").unwrap_err().cause.contains("exists already as `Acme`"));
}

#[test]
fn a_file_of_the_wrong_shape_or_encoding_is_refused() {
    assert_refused("- name: a", 1, "must be a map");
    assert_refused("\nrules: {a: {limit: 1/s}}", 2, "must be a list");
    assert_refused(b"rules:\n- name: caf\xe9", 2, "UTF-8");
    assert_refused("rules: []\n\0\ntenants: [{name: lost}]", 2, "UTF-8");
}

#[test]
fn oversized_and_deep_files_are_refused() {
    assert!(load(vec![b' '; MAX_FILE_BYTES + 1]).unwrap_err().contains("larger than 32 MiB"));
    let nested = |depth: usize| format!("x-a: {}1{}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert!(load(nested(MAX_FILE_DEPTH)).is_ok());
    assert_refused(nested(MAX_FILE_DEPTH + 1), 1, "nested");
    assert_refused(nested(100_000), 1, "nested");
    assert_refused("- ".repeat(100_000), 1, "nested");
    let values: Vec<String> = (0..1000).map(|n| format!("{n:x>500}")).collect();
    assert_refused(
        format!("rules: [{{name: a, service: s, limit: 1/s, api: [{}]}}]", values.join(",")),
        1,
        "256 KiB",
    );
}

#[test]
fn alias_bombs_are_refused() {
    let levels = |item: fn(usize) -> String| (1..10).map(item).collect::<String>();
    let lists = levels(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let merges = levels(|n| format!("x-{n}: &a{n} {{<<: [{}]}}\n", format!("*a{},", n - 1).repeat(9)));
    let long_text = format!("x-0: &a \"\\t{}\"\nx-1: [{}]", "x".repeat(100_000), "*a,".repeat(10_000));
    for bomb in [format!("x-0: &a0 lol\n{lists}"), format!("x-0: &a0 {{a: b}}\n{merges}"), long_text] {
        let error = load(bomb).unwrap_err();
        assert!(error.contains("aliases make the file"), "{error}");
    }
    assert!(load("x-a: &a [*a]").is_err());
}

#[test]
fn a_mangled_file_is_refused_cleanly_or_works() {
    let scraps = [
        "", "*", "&a ", "*a", "<<: ", "- ", ": ", "\n", "\n---\n", "[", "}", "\"", "\u{1b}", "é", "!!int ",
        "0", "? ",
    ];
    let (mut loaded, mut refused) = (0, 0);
    for seed in 0..600 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut bytes = EVERYTHING.as_bytes().to_vec();
        for _ in 0..rng.random_range(1..3) {
            let start = rng.random_range(0..bytes.len());
            let end = bytes.len().min(start + rng.random_range(0..4));
            bytes.splice(start..end, scraps.choose(&mut rng).unwrap().bytes());
        }
        match load(&bytes) {
            Ok(definitions) => {
                assert_eq!(load(file::write(&definitions)).as_ref(), Ok(&definitions), "seed {seed}");
                Matcher::new(&RuleBook::from(definitions), "eu", 0).visit(
                    "auth",
                    "",
                    &[("ip", "::1")],
                    |_| {},
                );
                loaded += 1;
            }
            Err(error) => {
                let has_line = error["rules.yaml:".len()..].starts_with(|c| ('1'..='9').contains(&c));
                assert!(has_line && !error.contains(char::is_control), "seed {seed}: {error:?}");
                refused += 1;
            }
        }
    }
    assert!(loaded > 20 && refused > 200, "{loaded} loaded, {refused} refused");
}
