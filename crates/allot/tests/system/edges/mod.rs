//! Every way in to an edge, with a real Envoy, nginx and gRPC client.

mod commands;
mod envoy;
mod filter;
mod http;
mod library;
mod load;
mod overload;
mod rate_limit_service;
mod same_everywhere;
mod sidecar;

use std::env;
use std::path::{Path, PathBuf};

use allot_edge::{Config, Limiter};

use crate::harness::{Deployment, PATIENCE};

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn example_rules() -> String {
    std::fs::read_to_string(repository("cluster/rules/directory.yaml")).unwrap()
}

/// A program from the Python environment that `scripts/test` makes.
fn tool(name: &str) -> PathBuf {
    let cache = env::var_os("ALLOT_CACHE")
        .map_or_else(|| env::home_dir().unwrap().join(".cache/allot"), PathBuf::from);
    let path =
        env::var_os("ALLOT_VENV").map_or_else(|| cache.join("venv"), PathBuf::from).join("bin").join(name);
    assert!(path.exists(), "{} is missing; scripts/test installs it", path.display());
    path
}

/// An edge in the tests' own process.
async fn limiter(deployment: &Deployment) -> Limiter {
    let mut config = Config::new(deployment.nodes.iter().map(|node| node.grpc.parse().unwrap()));
    config.ask_timeout = PATIENCE;
    let limiter = Limiter::connect(config);
    allot_net::timeout(PATIENCE, limiter.ready()).await.unwrap();
    limiter
}
