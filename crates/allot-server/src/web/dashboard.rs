//! The dashboard's files, which are in the binary. They hold no data: the page reads that through the JSON API.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

macro_rules! assets {
    ($($name:literal,)+) => { [$(($name, include_str!(concat!("../../dashboard/assets/", $name)))),+] };
}

const ASSETS: &[(&str, &str)] = &assets![
    "api.js",
    "app.js",
    "chart.js",
    "definition.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "index.html",
    "pages/health.js",
    "pages/item.js",
    "pages/overrides.js",
    "pages/overview.js",
    "pages/regions.js",
    "pages/rules.js",
    "pages/shadow.js",
    "pages/why.js",
    "style.css",
    "vendor/uplot/LICENSE",
    "vendor/uplot/uPlot.iife.min.js",
    "vendor/uplot/uPlot.min.css",
    "widgets.js",
];

/// Even if a name did become markup, it could run nothing and send nothing away.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn router() -> Router {
    ASSETS.iter().fold(Router::new(), |router, &(name, content)| {
        let content_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        };
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        let path = if name == "index.html" { "/".to_owned() } else { format!("/assets/{name}") };
        router.route(&path, get(async move || (headers, content)))
    })
}
