//! What operators see: counts, explanations, metrics, the JSON API and the dashboard.

mod counts;
mod dashboard;
mod json_api;
mod metrics;
mod why;

use serde_json::{Value, json};

use crate::harness::{Deployment, Server, eventually, http};

/// Nothing refills while a test runs, and no window ends.
const RULES: &str = "
rules:
  - {name: cap, service: directory, limit: 1000000/s}
  - {name: per-tenant, service: directory, per: [tenant], limit: 20/23h}
  - {name: trial, service: directory, per: [tenant], limit: 10/23h, mode: shadow}
  - {name: login, service: auth, per: [user], limit: 3/23h, on_missing: refuse}
  - {name: by-address, service: auth, per: [ip], limit: 9/23h, on_missing: refuse, mode: shadow}
templates:
  - {name: free, limits: {per-tenant: 5/23h}}
tenants:
  - {name: tailspin, template: free}
  - {name: contoso, overrides: {per-tenant: 50/23h}}
dimensions:
  user: {fold_case: true}
";

/// Markup, a terminal's escapes, a line break, and what quotes a label.
const HOSTILE: &str = "<script>alert(1)</script>\x1b[31m\n\"}\\";

fn request(tenant: &str) -> Value {
    json!({"service": "directory", "dimensions": {"tenant": tenant}})
}

/// Sends to the edges in turn, and returns how many were admitted and how many refused.
fn send(edges: &[Server], request: &Value, count: usize) -> (u64, u64) {
    let admitted = edges.iter().cycle().take(count).filter(|edge| edge.allows(request)).count();
    (admitted as u64, (count - admitted) as u64)
}

fn post(node: &Server, method: &str, body: &str) -> (u16, Value) {
    let post =
        http().post(format!("http://{}/api/v1/{method}", node.http)).header("allot-user", "ren%C3%A9e");
    let mut response = post.send(body).unwrap();
    (response.status().as_u16(), response.body_mut().read_json().unwrap())
}

fn pair(counts: &Value) -> (u64, u64) {
    (counts["admitted"].as_u64().unwrap_or(0), counts["throttled"].as_u64().unwrap_or(0))
}

/// What `allot top` says of a rule in the last hour. `null` if nothing.
fn usage_of(deployment: &Deployment, rule: &str) -> Value {
    deployment.allot(&format!("top --rule {rule} --window 1h --output json")).json()["rules"][0].clone()
}

#[track_caller]
fn wait_for_counts(deployment: &Deployment, rule: &str, (admitted, throttled): (u64, u64)) -> Value {
    let usage = eventually(&format!("{admitted} admitted and {throttled} throttled by {rule}"), || {
        let usage = usage_of(deployment, rule);
        let counts = pair(&usage["counts"]);
        (counts.0 + counts.1 >= admitted + throttled && counts.1 >= throttled).then_some(usage)
    });
    assert_eq!(pair(&usage["counts"]), (admitted, throttled), "{usage}");
    usage
}

fn scrape(server: &Server) -> String {
    http().get(format!("http://{}/metrics", server.http)).call().unwrap().body_mut().read_to_string().unwrap()
}

/// The admitted and throttled requests of a rule in a scrape.
fn scraped(server: &Server, metric: &str, rule: &str) -> (u64, u64) {
    let text = scrape(server);
    let value = |result| {
        let series = format!("{metric}{{rule=\"{rule}\",result=\"{result}\"}} ");
        text.lines().find_map(|line| line.strip_prefix(&series)).map_or(0, |value| value.parse().unwrap())
    };
    (value("admitted"), value("throttled"))
}
