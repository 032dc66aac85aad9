use serde_json::{Value, json};

use super::{RULES, post};
use crate::harness::{Deployment, assert_contains, get_status, http};

#[test]
fn the_json_api_is_the_grpc_api() {
    let deployment = Deployment::of_size(3, 0, RULES);
    let follower = &deployment.nodes[deployment.follower()];

    let change =
        json!({"name": "größe", "template": "free", "options": {"reason": "signup", "idempotencyKey": "k"}});
    let (status, result) = post(follower, "AdminService/SetTenant", &format!("\u{feff}{change}\r\n"));
    assert_eq!(
        (status, &result["changes"][0]["after"]["stamp"]["author"]),
        (200, &json!("renée")),
        "{result}"
    );
    let (_, tenant) = post(follower, "AdminService/GetTenant", r#"{"name": "größe"}"#);
    assert_eq!(tenant, deployment.allot("tenant get größe --output json").json());
    assert_eq!(
        post(follower, "AdminService/GetRevision", ""),
        (200, json!({"revision": result["revision"]}))
    );

    let mut listing = json!({"kind": "KIND_RULE", "name_contains": "a", "page_size": 3});
    let pages = [(); 2].map(|()| {
        let (_, page) = post(follower, "AdminService/ListItems", &listing.to_string());
        listing["page_token"] = page["next_page_token"].clone();
        page["items"].as_array().unwrap().iter().map(|item| item["name"].clone()).collect::<Value>()
    });
    assert_eq!(pages, [json!(["by-address", "cap", "per-tenant"]), json!(["trial"])]);

    let nested = "[".repeat(100_000);
    for (method, body, expected_status, code, words) in [
        ("AdminService/GetTenant", r#"{"name": "nobody"}"#, 404, "NOT_FOUND", "nobody"),
        ("AdminService/GetTenant", r#"{"nmae": "x"}"#, 400, "INVALID_ARGUMENT", "nmae"),
        ("AdminService/GetTenant", "{} {}", 400, "INVALID_ARGUMENT", "trailing"),
        ("AdminService/GetTenant", &nested, 400, "INVALID_ARGUMENT", "GetTenantRequest"),
        (
            "AdminService/SetTenant",
            r#"{"name": "größe", "template": "", "options": {"expected_revision": 1}}"#,
            409,
            "ABORTED",
            "größe",
        ),
        ("UsageService/Why", "{}", 400, "INVALID_ARGUMENT", "tenant=contoso"),
        ("UsageService/GetUsage", r#"{"window": "-1s"}"#, 400, "INVALID_ARGUMENT", "negative"),
        ("AdminService/Nothing", "{}", 404, "NOT_FOUND", "openapi.json"),
        ("LeaseService/Lease", "{}", 404, "NOT_FOUND", "openapi.json"),
        ("PeerService/Call", "{}", 404, "NOT_FOUND", "openapi.json"),
    ] {
        let (status, error) = post(follower, method, body);
        assert_eq!((status, &error["code"]), (expected_status, &json!(code)), "{method}: {error}");
        assert_contains(error["message"].as_str().unwrap(), &[words]);
    }
    for extreme in [
        r#"{"window": "315576000000s", "series": 9}"#,
        r#"{"since": "9999-12-31T00:00:00Z"}"#,
        r#"{"until": "0001-01-01T00:00:00Z"}"#,
    ] {
        assert_eq!(post(follower, "UsageService/GetUsage", extreme).0, 200, "{extreme}");
    }
    assert_eq!(get_status(&follower.http, "/api/v1/AdminService/GetRevision"), Some(405));
    let url = format!("http://{}/api/v1/AdminService/GetRevision", follower.http);
    assert_eq!(http().post(url).header("origin", "http://elsewhere.example").send("").unwrap().status(), 403);
}

#[test]
fn the_description_is_whole_and_lists_what_is_served() {
    let deployment = Deployment::of_size(1, 0, "");
    let url = format!("http://{}/openapi.json", deployment.nodes[0].http);
    let description: Value = http().get(url).call().unwrap().body_mut().read_json().unwrap();
    for reference in description.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some_and(Value::is_object), "{pointer}");
    }
    let schemas = &description["components"]["schemas"];
    assert_contains(
        schemas["WhyRequest"]["properties"]["service"]["description"].as_str().unwrap(),
        &["Only this service"],
    );
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.contains_key("/api/v1/AdminService/Apply"));
    for path in paths.keys() {
        let (_, answer) =
            post(&deployment.nodes[0], path.trim_start_matches("/api/v1/"), r#"{"no_such_field": 1}"#);
        assert_eq!(answer["code"], "INVALID_ARGUMENT", "{path}");
    }
}
