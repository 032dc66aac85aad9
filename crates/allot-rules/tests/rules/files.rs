//! Good files, as people save them.

use allot_rules::catalog::Kind;
use allot_rules::{Definitions, RuleBook, describe, file};

use crate::{EVERYTHING, load};

#[test]
fn each_rule_is_described_as_written() {
    let described: Vec<String> = load(EVERYTHING).unwrap().rules.iter().map(describe).collect();
    assert_eq!(
        described,
        [
            "2,000,000 requests per second (up to 2,000,000 at once) in each region, on directory",
            "100 requests per second (up to 200 at once) in each region, for each tenant, on directory \
             GET /v1/users* or GET /v1/*/members, unless caller is billing; requests with no tenant skip it",
            "5 requests per 15 minutes (up to 5 at once) in each region, for each user, on auth POST /login; \
             requests with no user are refused; fails closed in an outage; kept out of headers",
            "60 requests per minute (a sliding window) in each region, for each ip, on auth, when (country is no \
             or se and version is 1.10) or (token is present), unless ip is 10.0.0.0/8, only in eu; requests \
             with no ip skip it; stays in shadow, so it refuses nothing",
            "unlimited tokens, for each tenant and model, on llm; requests with no tenant or no model share a bucket",
        ]
    );
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let expected = load(EVERYTHING).unwrap();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    for (way, bytes) in [
        ("BOM", format!("\u{feff}{EVERYTHING}").into_bytes()),
        ("CRLF", EVERYTHING.replace('\n', "\r\n").into_bytes()),
        ("UTF-16", utf16(&format!("\u{feff}{EVERYTHING}"))),
        ("comments", EVERYTHING.replace('\n', "  # é\n\n").into_bytes()),
        ("no last newline", EVERYTHING.trim_end().into()),
        ("documents", format!("---\n{}---\n", EVERYTHING.replace("\n\n", "\n---\n")).into_bytes()),
        ("words", EVERYTHING.replace("sliding_window", "Sliding-Window").replace("true", "yes").into_bytes()),
    ] {
        assert_eq!(load(bytes).as_ref(), Ok(&expected), "{way}");
    }
}

#[test]
fn json_is_read() {
    let json = "{\n\t\"$schema\": \"x\",\n\t\"rules\": [{\"name\":\"a\\u00e9\",\"service\":\"s\",\"api\":null,\
                \"when\":{\"v\":2.50},\"limit\":\"5\\/s\",\"burst\":7,\"hidden\":true}]\n}";
    let yaml = "rules: [{name: aé, service: s, when: {v: '2.50'}, limit: 5/s, burst: 7, hidden: true}]";
    assert_eq!(load(json).unwrap(), load(yaml).unwrap());
}

/// Text that YAML likes to read as something else.
const TRAPS: [&str; 18] = [
    "no",
    "Yes",
    "off",
    "True",
    "007",
    "0x1F",
    "0o17",
    "1.10",
    "1e3",
    "1e999",
    "+1",
    "-0",
    "1_000",
    ".inf",
    ".NaN",
    "12:30",
    "2027-01-02",
    "123456789012345678901234567890123456789012345",
];

#[test]
fn values_are_the_text_that_was_written() {
    for trap in TRAPS {
        let text = format!(
            "# é\nx-é: &v {trap}\nx-m: &m {{c: {trap}}}\nrules:\n- name: {trap}\n  service: s\n  limit: 1/s\n  \
             when: {{a: *v, b: [{trap}], <<: *m, {trap}: x}}"
        );
        let rule = load(text).unwrap().rules.remove(0);
        assert_eq!(&*rule.name, trap);
        for dimension in ["a", "b", "c"] {
            assert_eq!(rule.when[0][dimension], [trap]);
        }
        assert_eq!(rule.when[0][trap], ["x"]);
    }
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    let short = "
x-defaults: &defaults {service: s, per: &key [tenant], limit: 1/s}
rules:
  - &a {<<: *defaults, name: a, limit: 2/s}
  - {<<: *a, name: b}
  - {name: c, service: t, per: *key, limit: 3/s}";
    let long = "
rules:
  - {name: a, service: s, per: tenant, limit: 2/s}
  - {name: b, service: s, per: tenant, limit: 2/s}
  - {name: c, service: t, per: tenant, limit: 3/s}";
    assert_eq!(load(short).unwrap(), load(long).unwrap());
}

#[test]
fn an_empty_file_or_section_defines_nothing() {
    for text in ["", "# nothing\n", "---\n", "{}", "rules:\ntenants: []\ndimensions:\n"] {
        assert_eq!(load(text), Ok(Definitions::default()), "{text:?}");
    }
}

#[test]
fn a_written_file_reads_back_the_same() {
    let mut definitions = load(EVERYTHING).unwrap();
    let awkward = [
        "null", "~", "*", "*a", "a: b", "a #b", "{x}", "[x", "'", "\"", "\\n", "<<", "- a", "!a", "&a", "?",
        "---",
    ];
    for text in TRAPS.into_iter().chain(awkward) {
        let mut rule = definitions.rules[1].clone();
        rule.name = text.into();
        rule.description = format!(" {text}\n\t{}", "a long line ".repeat(20).trim_end());
        rule.api = vec![text.into()];
        rule.per.push(text.into());
        rule.when = vec![[(text.into(), vec![text.into(), String::new(), " a ".into()])].into()];
        definitions.templates[0].limits.insert(text.into(), rule.limit);
        definitions.rules.push(rule);
    }
    assert_eq!(load(file::write(&definitions)), Ok(definitions));
    assert_eq!(load(file::write(&Definitions::default())), Ok(Definitions::default()));
}

#[test]
fn a_written_file_is_as_short_as_a_typed_one() {
    let text = "\
rules:
  - name: reads
    service: directory
    api: GET /v1/users*
    unless:
      caller: billing
    per: [tenant]
    limit: 5/15m
tenants:
  - name: contoso
    overrides:
      reads: 100/s
";
    assert_eq!(file::write(&load(text).unwrap()), text);
}

#[test]
fn a_file_may_refer_to_what_exists_already() {
    let existing = RuleBook::from(load(EVERYTHING).unwrap());
    let text = "rules: [{name: a, service: s, limit: 1/s, when: {ip: 10.0.0.0/8}}]\n\
                tenants: [{name: t, template: free, overrides: {reads: 1/s}}]";
    let file = file::parse("more.yaml", text.as_bytes()).unwrap();
    assert_eq!(file.check_references(&existing), Ok(()));
    assert!(file.check_references(&RuleBook::default()).is_err());
    assert_eq!(
        (
            file.line_of(Kind::Rule, "a", &[]),
            file.line_of(Kind::Tenant, "t", &[]),
            file.line_of(Kind::Template, "t", &[])
        ),
        (Some(1), Some(2), None)
    );
}

#[test]
fn thousands_of_items_may_share_an_anchor() {
    let tenants: String = (0..3000).map(|n| format!("- {{name: t{n}, <<: *plan}}\n")).collect();
    let text = format!("x-plan: &plan {{template: free}}\ntemplates: [{{name: free}}]\ntenants:\n{tenants}");
    assert_eq!(load(text).unwrap().tenants.len(), 3000);
}
