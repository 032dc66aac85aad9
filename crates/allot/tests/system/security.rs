//! Who may do what, over TLS and without it.

use std::fs;

use allot_net::Transport;
use allot_server::access::routes;
use prost::Message;
use serde_json::json;
use tonic::Code;
use tower::ServiceExt;

use crate::harness::{Deployment, Outcome, assert_contains, eventually, get_status, http, run};

const RULES: &str = "rules: [{name: once, service: search, limit: 1/hour, on_outage: closed}]";
const ROLES: [&str; 6] = ["peer", "edge", "viewer", "owner", "on-call", "admin"];

/// Nodes with TLS and tokens. Each role but owner has a certificate, and each but peer a token.
pub fn secured(nodes: usize) -> Deployment {
    let mut region = Deployment::empty();
    region.allot("cert ca").ok();
    region.allot("cert issue peer --role peer --host 127.0.0.1,localhost").ok();
    for role in &ROLES[1..] {
        let services = if *role == "owner" { "--service search" } else { "" };
        let token = region.allot(&format!("token create {role}-by-token --role {role} {services}")).ok();
        region.write(&format!("{role}.token"), &token);
        if *role != "owner" {
            region.allot(&format!("cert issue {role} --role {role}")).ok();
        }
    }
    region.settings +=
        "tls: {ca: certs/ca.pem, cert: certs/peer.pem, key: certs/peer.key}\ntokens: tokens.yaml\n";
    region.start_nodes(nodes);
    region.write("rules.yaml", RULES);
    let apply = || with_token(&region, "admin", "apply -f rules.yaml --enforce --reason test");
    eventually("the rules applied", || (apply().code == Some(0)).then_some(()));
    region
}

fn with_token(region: &Deployment, role: &str, line: &str) -> Outcome {
    region.allot(&format!("{line} --tls-ca certs/ca.pem --token-file {role}.token"))
}

fn certificate_flags(name: &str) -> String {
    format!("--tls-ca certs/ca.pem --tls-cert certs/{name}.pem --tls-key certs/{name}.key")
}

fn transport(region: &Deployment, certificate: Option<&str>) -> Transport {
    let file = |extension| certificate.map(|name| region.path(&format!("certs/{name}.{extension}")));
    allot_tls::Files { ca: region.path("certs/ca.pem"), cert: file("pem"), key: file("key") }
        .transport()
        .unwrap()
}

/// Every method that a node serves.
fn grpc_paths() -> Vec<String> {
    let files = prost_types::FileDescriptorSet::decode(allot_proto::FILE_DESCRIPTOR_SET).unwrap().file;
    let methods = files.iter().filter(|file| file.package().starts_with("allot.")).flat_map(|file| {
        let services = file.service.iter().filter(|service| service.name() != "CheckService");
        services.flat_map(|service| {
            service
                .method
                .iter()
                .map(|method| format!("/{}.{}/{}", file.package(), service.name(), method.name()))
        })
    });
    let others = [
        "/allot.peer.v1.PeerService/Call",
        "/allot.peer.v1.PeerService/InstallSnapshot",
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ];
    methods.chain(others.map(str::to_owned)).collect()
}

/// Every path of the HTTP port, with one of the dashboard's files.
fn http_paths(grpc: &[String]) -> Vec<String> {
    let unary = grpc.iter().filter(|path| !path.ends_with("/Lease") && !path.ends_with("/Backup"));
    let as_json = unary.filter_map(|path| Some(format!("/api/v1/{}", path.strip_prefix("/allot.v1.")?)));
    let others = ["/healthz", "/readyz", "/metrics", "/", "/assets/app.js", "/openapi.json", "/no-such-path"];
    as_json.chain(others.map(str::to_owned)).collect()
}

/// What `docs/security.md` promises, stated apart from the node's own table.
fn roles_that_may_use(path: &str) -> &'static [&'static str] {
    let (service, method) = path.rsplit_once('/').unwrap();
    match (service.rsplit(['.', '/']).next().unwrap(), method) {
        ("Health", _) | ("", "healthz" | "readyz" | "" | "openapi.json") | ("assets", _) => {
            &["nobody", "peer", "edge", "viewer", "owner", "on-call", "admin"]
        }
        ("ServerReflection", _) => &ROLES,
        ("", "metrics") => &["viewer", "owner", "on-call", "admin"],
        ("PeerService" | "LinkService", _) => &["peer"],
        ("LeaseService", _) => &["peer", "edge"],
        ("UsageService", _) | ("ClusterService", "GetStatus") => {
            &["peer", "viewer", "owner", "on-call", "admin"]
        }
        (_, "Apply" | "Promote" | "Rollback" | "Delete") => &["owner", "admin"],
        (_, "SetOverride" | "ExtendOverride" | "ClearOverride" | "ResetBucket") => &["on-call", "admin"],
        _ if method.starts_with("Get") || method.starts_with("List") => {
            &["viewer", "owner", "on-call", "admin"]
        }
        _ => &["admin"],
    }
}

/// Sends an empty message, or a GET, and returns the gate's refusal if there is one.
async fn refusal(transport: &Transport, address: &str, path: &str, headers: &[(&str, &str)]) -> Option<Code> {
    let is_grpc = path.starts_with("/allot.") || path.starts_with("/grpc.");
    let (request, body) = match is_grpc {
        true => (http::Request::post(path).header("content-type", "application/grpc"), "\0\0\0\0\0"),
        false if path.starts_with("/api/") => {
            (http::Request::post(path).header("content-type", "application/json"), "{}")
        }
        false => (http::Request::get(path), ""),
    };
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let request = request.body(tonic::body::Body::new(body.to_owned())).unwrap();
    let response = transport.channel(address.parse().unwrap()).oneshot(request).await.unwrap();
    let code = match response.status().as_u16() {
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        _ => tonic::Status::from_header_map(response.headers())?.code(),
    };
    matches!(code, Code::Unauthenticated | Code::PermissionDenied).then_some(code)
}

#[tokio::test]
async fn every_route_is_tried_with_every_role_and_with_none() {
    let region = secured(1);
    let node = &region.nodes[0];
    let mut callers = vec![("nobody", transport(&region, None))];
    callers.push(("nobody", transport(&region, None).with_token("allot_0000").unwrap()));
    for role in ROLES {
        if let Ok(token) = fs::read_to_string(region.path(&format!("{role}.token"))) {
            callers.push((role, transport(&region, None).with_token(&token).unwrap()));
        }
        if role != "owner" {
            callers.push((role, transport(&region, Some(role))));
        }
    }
    let grpc = grpc_paths();
    assert_eq!(
        grpc.iter().find(|path| routes::audience(path).is_none()),
        None,
        "it needs a row in the table"
    );
    let http = http_paths(&grpc);
    let routes =
        grpc.iter().map(|path| (&node.grpc, &**path)).chain(http.iter().map(|path| (&node.http, &**path)));
    for (address, path) in routes {
        for (role, transport) in &callers {
            let code = if *role == "nobody" { Code::Unauthenticated } else { Code::PermissionDenied };
            let expected = (!roles_that_may_use(path).contains(role)).then_some(code);
            assert_eq!(refusal(transport, address, path, &[]).await, expected, "{role} on {path}");
        }
    }

    // Only a node is believed when it says for whom it calls.
    let admin = allot_raft::codec::encode(&("mallory", vec![5_u8], Vec::<String>::new()));
    let claim = percent_encoding::percent_encode(&admin, percent_encoding::NON_ALPHANUMERIC).to_string();
    let (backup, claim) = ("/allot.v1.ClusterService/Backup", [("allot-on-behalf-of", &*claim)]);
    for (certificate, expected) in [
        (Some("peer"), None),
        (Some("viewer"), Some(Code::PermissionDenied)),
        (None, Some(Code::Unauthenticated)),
    ] {
        assert_eq!(refusal(&transport(&region, certificate), &node.grpc, backup, &claim).await, expected);
    }
}

#[test]
fn a_secured_region_limits_traffic_and_records_who_changed_what() {
    let region = secured(3);
    let flags = format!("--ask-timeout 10s {}", certificate_flags("edge"));
    let mut edge = region.start_edge(&flags.split(' ').collect::<Vec<_>>());
    edge.wait_until_ready();
    assert_eq!([(); 2].map(|()| edge.allows(&json!({"service": "search"}))), [true, false]);

    // Through every node, so that most of these are passed on to the leader.
    for (number, node) in region.nodes.iter().enumerate() {
        let apply =
            format!("apply -f change.yaml --enforce --reason test --user impostor --addr {}", node.grpc);
        region.write("change.yaml", &format!("rules: [{{name: own-{number}, service: search, limit: 5/s}}]"));
        with_token(&region, "owner", &apply).ok();
        region
            .write("change.yaml", &format!("rules: [{{name: own-{number}, service: billing, limit: 5/s}}]"));
        with_token(&region, "owner", &apply).fails_with(&["only the rules of", "search", "own-"]);
        region.allot(&format!("{apply} {}", certificate_flags("admin"))).ok();
        with_token(&region, "owner", &format!("rule delete own-{number} --reason test"))
            .fails_with(&["only the rules of"]);

        let history = with_token(&region, "viewer", &format!("rule history own-{number}")).ok();
        assert_contains(&history, &["owner-by-token", "admin"]);
        assert!(!history.contains("impostor"), "{history}");
    }
    with_token(&region, "viewer", "apply -f change.yaml")
        .fails_with(&["has the role viewer", "owner or admin"]);
    region.allot("rule list --tls-ca certs/ca.pem").fails_with(&["needs a token"]);
    region.allot("rule list --timeout 1s").fails_with(&["--tls-ca"]);
}

#[test]
fn tokens_and_certificates_change_without_a_restart_and_never_reach_the_log() {
    let mut region = secured(1);
    let mut command = region.command();
    command.args("serve --config node-1.yaml --log trace,h2=trace,hyper=trace".split(' '));
    region.nodes[0].process.kill();
    region.nodes[0].process = crate::harness::Process::start(command, &region.path("node-1.log"));
    let works = |role: &str| with_token(&region, role, "rule list").code == Some(0);
    eventually("the node", || works("viewer").then_some(()));

    region.write("brief.token", &region.allot("token create brief --role viewer --ttl 0s").ok());
    region.write("new.token", &region.allot("token create new --role viewer").ok());
    region.allot("token revoke viewer-by-token").ok();
    eventually("the new tokens", || (works("new") && !works("viewer")).then_some(()));
    with_token(&region, "brief", "rule list").fails_with(&["unknown or has expired"]);
    region.write("tokens.yaml", "tokens: [{name: half");
    eventually("the complaint", || {
        assert!(works("new"), "a broken file leaves the tokens as they were");
        region.nodes[0].process.log().contains("cannot reload").then_some(())
    });

    fs::rename(region.path("certs"), region.path("old")).unwrap();
    region.allot("cert ca").ok();
    region.allot("cert issue peer --role peer --host 127.0.0.1").ok();
    eventually("the new certificate", || works("new").then_some(()));
    region
        .allot("rule list --tls-ca old/ca.pem --token-file new.token")
        .fails_with(&["TLS handshake failed"]);
    let stranger =
        "rule list --timeout 1s --tls-ca certs/ca.pem --tls-cert old/admin.pem --tls-key old/admin.key";
    region.allot(stranger).fails_with(&["lost the connection"]);

    let log = region.nodes[0].process.log();
    for secret in ["new.token", "viewer.token", "certs/peer.key"] {
        let text = fs::read_to_string(region.path(secret)).unwrap();
        assert!(
            !log.contains(text.lines().find(|line| !line.starts_with('-')).unwrap()),
            "{secret} is in the log"
        );
    }
}

/// `--check` opens no socket.
#[test]
fn a_node_will_not_face_other_machines_without_authentication() {
    let place = Deployment::empty();
    for line in [
        "ca",
        "issue peer --role peer --host 127.0.0.1",
        "issue far --role peer --host far",
        "issue edge --role edge",
    ] {
        place.allot(&format!("cert {line}")).ok();
    }
    place.allot("cert ca").fails_with(&["exists"]);
    let check = |settings: &str| {
        place.write(
            "node.yaml",
            &format!("region: r1\nnode: 1\ndata_dir: d\nmembers: {{1: 127.0.0.1:7400}}\n{settings}"),
        );
        place.allot("serve --config node.yaml --check")
    };
    let tls = |cert: &str, key: &str| {
        format!("tls: {{ca: certs/ca.pem, cert: certs/{cert}.pem, key: certs/{key}.key}}\n")
    };
    for listen in ["listen: {grpc: 0.0.0.0:7400}\n", "listen: {http: '[::]:7401'}\n"] {
        check(listen).fails_with(&[
            "other machines can reach",
            "`tls`",
            "mesh_provides_tls_and_authentication",
        ]);
        check(&format!("{listen}mesh_provides_tls_and_authentication: true")).ok();
        check(&format!("{listen}{}", tls("peer", "peer"))).ok();
    }
    check("tokens: tokens.yaml").fails_with(&["needs `tls`"]);
    check(&tls("far", "far")).fails_with(&["far.pem", "127.0.0.1"]);
    check(&tls("edge", "edge")).fails_with(&["edge.pem", "would refuse"]);
    check(&tls("peer", "far")).fails_with(&["far.key", "not usable with"]);
    check(&tls("gone", "peer")).fails_with(&["gone.pem", "No such file"]);
    run(place.command().env("ALLOT_TOKEN", "two words").args(["rule", "list"])).fails_with(&["not one word"]);
}

#[test]
fn a_web_page_cannot_reach_an_open_loopback_port() {
    let region = Deployment::of_size(1, 1, RULES);
    let (node, edge) = (&region.nodes[0], &region.edges[0]);
    let post = |address: &str, path: &str, (name, value): (&str, &str)| {
        let request = http().post(format!("http://{address}{path}")).header(name, value);
        request.send(r#"{"service": "search"}"#).unwrap().status().as_u16()
    };
    let targets = [
        (&node.grpc, "/allot.v1.AdminService/Apply"),
        (&node.http, "/anything"),
        (&edge.http, "/v1/check"),
        (&edge.http, "/v1/adjust"),
        (&edge.http, "/v1/forward-auth?service=search&api=any"),
    ];
    for (address, path) in targets {
        assert_eq!(post(address, path, ("origin", "https://page.example")), 403, "{path}");
        assert_eq!(post(address, path, ("host", "page.example")), 403, "{path}");
    }
    assert_eq!(
        get_status(&edge.grpc, "/allot.v1.CheckService/Adjust"),
        None,
        "gRPC is not served over HTTP/1"
    );
    assert_eq!(post(&node.http, "/anything", ("origin", &format!("http://{}", node.http))), 404);
    assert!(edge.allows(&json!({"service": "search"})), "nothing was spent");
}
