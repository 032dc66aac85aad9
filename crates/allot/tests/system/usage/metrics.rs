use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{RULES, request, scrape, send};
use crate::harness::{Deployment, eventually, run};

/// Every word that begins with `allot_`.
fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("allot_"))
        .collect()
}

#[test]
fn promtool_accepts_the_metrics_and_all_that_is_built_on_them() {
    let deployment = Deployment::of_size(1, 1, RULES);
    deployment.enforce(r#"rules: [{name: 'a "quoted\" <name>', service: odd, limit: 1/23h}]"#).ok();
    eventually("the odd rule", || (!deployment.edges[0].allows(&json!({"service": "odd"}))).then_some(()));
    send(&deployment.edges, &request("contoso"), 60);
    let mut served = String::new();
    for server in [&deployment.nodes[0], &deployment.edges[0]] {
        let is_complete = |text: &String| text.contains("shadow_throttled_total{") && text.contains("<name>");
        let text = eventually("counts in the metrics", || Some(scrape(server)).filter(is_complete));
        let file = File::open(deployment.write("metrics.txt", &text)).unwrap();
        let checked = Command::new("promtool").args(["check", "metrics"]).stdin(file).output().unwrap();
        assert!(checked.status.success(), "{}\n{text}", String::from_utf8_lossy(&checked.stderr));
        served += &text;
    }

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let promtool = |arguments: &[&str]| {
        run(Command::new("promtool").current_dir(root.join("cluster/monitoring")).args(arguments)).ok()
    };
    promtool(&["check", "config", "prometheus.yaml"]);
    promtool(&["test", "rules", "alerts.test.yaml"]);

    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap();
    let grafana: Value = serde_json::from_str(&read("cluster/monitoring/grafana.json")).unwrap();
    let targets = grafana["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let as_rule = |target: &Value| json!({"record": "panel", "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")});
    let queries = json!({"groups": [{"name": "grafana", "rules": targets.map(as_rule).collect::<Vec<_>>()}]})
        .to_string();
    promtool(&[
        "check",
        "rules",
        "--lint=none",
        deployment.write("queries.json", &queries).to_str().unwrap(),
    ]);

    let (served, used) = (metric_names(&served), queries + &read("cluster/monitoring/alerts.yaml"));
    assert_eq!(metric_names(&used).difference(&served).collect::<Vec<_>>(), [&""; 0], "these are not served");
    let manual = read("docs/observability.md");
    let is_documented = |name: &&str| manual.contains(&format!("`{}", name.splitn(3, '_').last().unwrap()));
    assert_eq!(
        served.into_iter().filter(|name| !is_documented(name)).collect::<Vec<_>>(),
        [""; 0],
        "these are not documented"
    );
}
