//! The filter inside a real Envoy.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use allot_net::Task;
use serde_json::{Value, json};

use super::envoy::{Envoy, Setup};
use super::http::{Client, Service, read_status, write_raw};
use crate::harness::{Deployment, Signal, assert_contains, eventually, run};

const RULES: &str = "
rules:
  - {name: tenant, service: directory, api: GET /v1/users, per: [tenant], limit: 5/hour}
  - {name: address, service: directory, api: GET /address, per: [ip], limit: 1/hour}
  - {name: trial, service: directory, api: GET /shadowed, limit: 1/hour, mode: shadow}
  - {name: tokens, service: directory, api: POST /complete, per: [tenant], unit: tokens, limit: 100/hour}
  - {name: login, service: auth, per: [user, ip], limit: 1/hour, on_missing: refuse, on_outage: closed}
  - name: every-source
    service: sources
    api: named
    when:
      {method: GET, path: /a/b, segment: B, route: rest, plan: gold, zone: eu, state: set, version: '2', ip: 127.0.0.1}
    limit: 10/hour
  - {name: workload, service: directory, when: {identity: 'spiffe://test/billing'}, limit: 0/hour}
";

async fn start(change: impl FnOnce(&mut Setup)) -> (Deployment, Service, Envoy) {
    let (deployment, service) = (Deployment::of_size(1, 1, RULES), Service::start().await);
    let mut setup = Setup::filter(&deployment, &service).without_envoys_defences();
    change(&mut setup);
    let envoy = setup.start();
    (deployment, service, envoy)
}

#[test]
fn a_mistake_in_the_settings_is_named_and_fails_validation() {
    Setup::shipped("filter").validate().ok();
    for (key, value, cause) in [
        ("dimension", json!({}), "unknown field `dimension`"),
        ("dimensions", json!({"ip": {"from": "address"}}), "dimensions.ip: unknown variant `address`"),
        ("dimensions", json!({"a": {"response_header": "b"}}), "only `actual_costs` can read a response"),
        ("cost", json!(-1), r#"the cost "-1" is not a whole number"#),
        ("service", Value::Null, "`service` is missing"),
        ("edge", json!({"addr": "node1"}), "the port is missing"),
        ("edge", json!({"addr": []}), "list at least one node"),
        ("edge", json!({"addr": "node1:1", "ask_timeout": "soon"}), "edge.ask_timeout"),
    ] {
        let mut setup = Setup::shipped("filter");
        setup.settings()[key] = value;
        setup.validate().fails_with(&[cause]);
    }
    let mut setup = Setup::shipped("filter");
    setup.set_route_settings(&json!({"edge": {"addr": "node1:1"}}));
    setup.validate().fails_with(&["a route cannot set `edge`"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_leases_from_a_region_that_wants_a_certificate() {
    let (region, service) = (crate::security::secured(1), Service::start().await);
    let mut setup = Setup::filter(&region, &service);
    let [ca, cert, key] = ["ca.pem", "edge.pem", "edge.key"].map(|name| region.path("certs").join(name));
    setup.settings()["edge"]["tls"] = json!({"ca": ca, "cert": cert, "key": key});
    setup.settings()["service"] = "search".into();
    assert_eq!(setup.start().client.repeat(2, "GET /", &[]).await, [200, 429]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forged_forwarded_for_changes_nothing() {
    let (_deployment, _service, envoy) = start(|_| {}).await;
    for (forged, status) in [("192.0.2.1", 200), ("192.0.2.2", 429)] {
        let client = Client::new(&envoy.address);
        assert_eq!(client.send("GET /address", &[("x-forwarded-for", forged)]).await.status, status);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_trusted_proxy_each_forwarded_address_has_a_bucket() {
    let (_deployment, _service, envoy) =
        start(|setup| setup.settings()["dimensions"]["ip"] = json!({"from": "forwarded_address"})).await;
    for address in ["192.0.2.1", "2001:db8::1"] {
        assert_eq!(envoy.client.repeat(2, "GET /address", &[("x-forwarded-for", address)]).await, [200, 429]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_source_reaches_the_rules() {
    let (_deployment, _service, envoy) = start(|setup| {
        let settings = setup.settings();
        (settings["service"], settings["api"]) = (json!({"header": "x-service"}), json!("named"));
        settings["cost"] = json!({"route_metadata": {"namespace": "test", "key": "cost"}});
        settings["dimensions"] = json!({
            "method": {"from": "method"},
            "path": {"from": "path"},
            "segment": {"path_segment": 2},
            "route": {"from": "route"},
            "plan": {"metadata": {"namespace": "test", "key": "plan"}},
            "zone": {"route_metadata": {"namespace": "test", "key": "zone"}},
            "state": {"filter_state": "test.state"},
            "version": 2,
            "ip": {"from": "client_address"},
        });
        setup.route(1)["name"] = "rest".into();
        setup.route(1)["metadata"] = json!({"filter_metadata": {"test": {"zone": "eu", "cost": 3}}});
        let filters = setup.manager()["http_filters"].as_array_mut().unwrap();
        let metadata = json!({
            "@type": "type.googleapis.com/envoy.extensions.filters.http.set_metadata.v3.Config",
            "metadata": [{"metadata_namespace": "test", "value": {"plan": "gold"}}],
        });
        let state = json!({
            "@type": "type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config",
            "on_request_headers": [{
                "object_key": "test.state",
                "factory_key": "envoy.string",
                "format_string": {"text_format_source": {"inline_string": "set"}},
            }],
        });
        filters
            .splice(..0, [metadata, state].map(|config| json!({"name": "earlier", "typed_config": config})));
    })
    .await;
    let answer = envoy.client.send("GET /a/./B/?c", &[("x-service", "sources")]).await;
    assert_contains(answer.header("ratelimit").unwrap(), &[r#""every-source";r=7;"#]);
    let answer = envoy.client.send("GET /a/B", &[]).await;
    assert_eq!((answer.status, &answer.json()["detail"]), (400, &json!("the request names no service")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_certificate_gives_an_identity() {
    let directory = tempfile::tempdir().unwrap();
    let pem = directory.path().join("identity.pem");
    let key = rcgen::KeyPair::generate().unwrap();
    let mut identity = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    identity.subject_alt_names.push(rcgen::SanType::URI("spiffe://test/billing".try_into().unwrap()));
    std::fs::write(&pem, identity.self_signed(&key).unwrap().pem() + &key.serialize_pem()).unwrap();
    let (_deployment, _service, envoy) = start(|setup| {
        let file = json!({"filename": pem});
        setup.settings()["dimensions"]["identity"] = json!({"from": "peer_identity"});
        setup.chain()["transport_socket"] = json!({"name": "tls", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
            "common_tls_context": {
                "tls_certificates": [{"certificate_chain": file, "private_key": file}],
                "validation_context": {"trusted_ca": file},
            },
        }});
    })
    .await;
    let curl = |flags: &[&str]| {
        let mut curl = Command::new("curl");
        curl.current_dir(&directory).args(["-sS", "--noproxy", "*", "--cacert", "identity.pem"]).args(flags);
        run(curl.arg(format!("https://{}/", envoy.address)))
    };
    assert_eq!(curl(&[]).ok(), "0");
    assert_eq!(curl(&["--cert", "identity.pem"]).json()["rule"], "workload");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_changes_some_settings_and_inherits_the_rest() {
    let (deployment, service, envoy) = start(|_| {}).await;
    // The rule needs the route's `user` and the filter's `ip`.
    assert_eq!(envoy.client.repeat(2, "POST /login", &[("x-user", "ada")]).await, [200, 429]);

    let mut setup = Setup::filter(&deployment, &service);
    setup.set_route_settings(&json!({"service": "auth", "disabled": true}));
    assert_eq!(setup.start().client.repeat(2, "POST /login", &[("x-user", "ada")]).await, [200, 200]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_actual_cost_settles_the_estimate() {
    let (_deployment, _service, envoy) = start(|setup| {
        setup.settings()["costs"] = json!({"tokens": {"header": "x-estimate"}});
        setup.settings()["actual_costs"] = json!({"tokens": {"response_header": "x-tokens-used"}});
    })
    .await;
    let complete = async |estimate, used| {
        let headers = [("x-tenant", "a"), ("x-estimate", estimate), ("x-use", used)];
        envoy.client.send("POST /complete", &headers).await.status
    };
    // Each would be refused if the one before it had kept its estimate, and the last runs into debt.
    assert_eq!(
        [complete("90", "10").await, complete("80", "10").await, complete("70", "500").await],
        [200; 3]
    );
    assert_eq!([complete("0", "0").await, complete("many", "0").await], [429, 400]);
}

#[tokio::test(flavor = "multi_thread")]
async fn verdicts_reach_envoys_stats_and_access_log() {
    let (_deployment, _service, envoy) =
        start(|setup| setup.manager()["access_log"][0]["filter"] = Value::Null).await;
    let logged = |fields: Value| {
        let is_it =
            |line: &str| serde_json::from_str::<Value>(line).is_ok_and(|line| line["allot"] == fields);
        envoy.process.log().lines().any(is_it).then_some(())
    };
    assert_eq!(envoy.client.repeat(3, "GET /address", &[]).await, [200, 429, 429]);
    assert_eq!((envoy.stat("allot.allowed"), envoy.stat("allot.refused.rule.address.reason.limit")), (1, 2));
    eventually("an admission", || logged(json!({"verdict": "allowed"})));
    eventually("a refusal", || logged(json!({"verdict": "refused", "rule": "address", "reason": "limit"})));

    let _traffic = Traffic::start(&envoy, "GET /shadowed", |_| "a".to_owned());
    let shadowed = json!({"verdict": "allowed", "shadow_verdict": "refused", "shadow_rule": "trial"});
    eventually("a shadow refusal", || logged(shadowed.clone()));
    assert_ne!(envoy.stat("allot.shadow_refused.rule.trial"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_leave_while_paused_spend_nothing() {
    let (mut deployment, service, envoy) = start(|_| {}).await;
    deployment.nodes[0].process.signal(Signal::STOP);
    let clients: Vec<_> =
        (0..20).map(|_| write_raw(&envoy.address, "GET /v1/users", b"x-tenant: a", b"")).collect();
    envoy.wait_for_stat("allot.paused", 20);
    // No worker is blocked meanwhile.
    assert_eq!(envoy.client.send("GET /unlimited", &[]).await.status, 200);
    drop(clients);
    envoy.wait_for_stat("allot.abandoned", 20);
    deployment.nodes[0].process.signal(Signal::CONT);

    // The region may yet grant what those clients asked for, and the bucket is empty until that is returned.
    let status = || read_status(write_raw(&envoy.address, "GET /v1/users", b"x-tenant: a", b""));
    for _ in 0..5 {
        eventually("an admission", || (status() == 200).then_some(()));
    }
    assert_eq!(status(), 429);
    envoy.wait_for_stat("http.front.downstream_rq_active", 0);
    assert_eq!((service.requests(), envoy.stat("allot.panics")), (6, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn reloads_under_load_hand_out_no_fresh_burst_even_with_the_region_down() {
    let (mut deployment, service) = (Deployment::of_size(1, 0, RULES), Service::start().await);
    let mut setup = Setup::filter(&deployment, &service);
    // The edge takes this long to give up on the region.
    setup.settings()["edge"]["ask_timeout"] = "5s".into();
    let mut envoy = setup.start();
    let traffic = Traffic::start(&envoy, "GET /v1/users", |_| "a".to_owned());
    for reload in 0..6 {
        traffic.wait_for_more();
        if reload == 3 {
            deployment.nodes[0].process.kill();
        }
        setup.settings()["dimensions"]["reload"] = reload.into();
        envoy.reload(&setup);
    }
    // Only the newest configuration is left.
    envoy.wait_for_stat("listener_manager.total_filter_chains_draining", 0);
    traffic.wait_for_more();
    assert_eq!((service.requests(), envoy.stat("allot.panics")), (5, 0));
    assert_eq!(envoy.client.send("POST /login", &[("x-user", "ada")]).await.json()["reason"], "outage");
    envoy.process.terminate();
}

#[tokio::test(flavor = "multi_thread")]
async fn envoy_stops_cleanly_under_load_and_starts_with_no_fresh_burst() {
    let (deployment, service) = (Deployment::of_size(1, 0, RULES), Service::start().await);
    for expected in [[200, 200, 200], [200, 200, 429], [429, 429, 429]] {
        let mut envoy = Setup::filter(&deployment, &service).start();
        assert_eq!(envoy.client.repeat(3, "GET /v1/users", &[("x-tenant", "a")]).await, expected);
        // Every key is new, so requests are being paused and resumed as Envoy stops.
        let port = envoy.address.clone();
        let traffic = Traffic::start(&envoy, "GET /v1/users", move |number| format!("{port}-{number}"));
        traffic.wait_for_more();
        envoy.process.terminate();
        assert!(!envoy.process.log().contains("panicked"));
    }
}

/// Eight clients that keep sending the same request, for the tenant that a request's number gives.
struct Traffic {
    answered: Arc<AtomicUsize>,
    _clients: Vec<Task>,
}

impl Traffic {
    fn start(
        envoy: &Envoy,
        line: &'static str,
        tenant: impl Fn(usize) -> String + Clone + Send + 'static,
    ) -> Self {
        let answered = Arc::new(AtomicUsize::new(0));
        let client = |first: usize| {
            let (client, answered, tenant) = (Client::new(&envoy.address), answered.clone(), tenant.clone());
            allot_net::spawn(async move {
                for number in (first..).step_by(8) {
                    let tenant = tenant(number);
                    if client.try_send(line, &[("x-tenant", &tenant)], "").await.is_ok() {
                        answered.fetch_add(1, SeqCst);
                    }
                    allot_net::sleep(Duration::from_millis(1)).await;
                }
            })
        };
        Self { _clients: (0..8).map(client).collect(), answered }
    }

    fn wait_for_more(&self) {
        let before = self.answered.load(SeqCst);
        eventually("more answers", || (self.answered.load(SeqCst) > before + 200).then_some(()));
    }
}
