//! A live region: `allot dev`, with its three nodes and its sidecars.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use allot_edge::{Config, Limiter};
use allot_net::Transport;
use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use allot_proto::v1::{ClusterStatus, GetStatusRequest};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use serde::Deserialize;
use tempfile::TempDir;

use crate::Bench;
use crate::process::{Process, free_ports, output_of, wait_for};

/// An item of `endpoints.json`.
#[derive(Deserialize)]
pub struct Member {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pid: i32,
    pub argv: Vec<String>,
}

impl Member {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.pid)
    }
}

#[derive(Deserialize)]
struct Endpoints {
    nodes: Vec<Member>,
    edges: Vec<Member>,
}

pub struct Region<'b> {
    bench: &'b Bench,
    pub nodes: Vec<Member>,
    pub sidecars: Vec<Member>,
    _dev: Process,
    directory: TempDir,
}

impl<'b> Region<'b> {
    pub fn start(bench: &'b Bench, rules: &str, sidecars: u16) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("allot-bench-").tempdir()?;
        let (file, data) = (directory.path().join("rules.yaml"), directory.path().join("data"));
        std::fs::write(&file, rules)?;
        let base_port = free_ports(2 * (3 + sidecars))?.port();
        let mut command = Command::new(bench.binaries.join("allot"));
        command.arg("dev").arg("--rules").arg(file).arg("--data-dir").arg(&data).stderr(Stdio::null());
        command.args(["--edges", &sidecars.to_string(), "--base-port", &base_port.to_string()]);
        let mut dev = Process::start(&mut command)?;
        let endpoints =
            dev.wait_until("start a region", || std::fs::read(data.join("endpoints.json")).ok())?;
        let Endpoints { nodes, edges } = serde_json::from_slice(&endpoints)?;
        Ok(Self { bench, nodes, sidecars: edges, _dev: dev, directory })
    }

    /// Writes a file that lasts as long as the region.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.directory.path().join(name);
        std::fs::write(&path, content)?;
        Ok(path)
    }

    /// An edge in this process, with the default settings, once it is ready.
    pub fn edge(&self) -> Result<Edge<'b>> {
        let config = Config::new(self.nodes.iter().map(|node| node.grpc.into()));
        self.bench.runtime.block_on(async {
            let limiter = Limiter::connect(config);
            allot_net::timeout(Duration::from_secs(60), limiter.ready())
                .await
                .context("no edge became ready")?;
            Ok(Edge { limiter, bench: self.bench })
        })
    }

    /// Runs an `allot` command against one node.
    pub fn allot(&self, node: &Member, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(self.bench.binaries.join("allot"));
        command.current_dir(self.directory.path()).env("ALLOT_ADDR", node.grpc.to_string());
        output_of(command.args(arguments))
    }

    /// By the first node's account, once it knows a leader.
    pub fn status(&self) -> Result<ClusterStatus> {
        let mut client = ClusterServiceClient::new(Transport::plaintext().channel(self.nodes[0].grpc.into()));
        wait_for("a leader", || {
            let status = self.bench.runtime.block_on(client.get_status(GetStatusRequest {}))?.into_inner();
            Ok(status.leader.is_some().then_some(status))
        })
    }

    /// The leader, and one of its followers.
    pub fn roles(&self) -> Result<(&Member, &Member)> {
        let leader = self.status()?.leader() as usize;
        Ok((&self.nodes[leader - 1], &self.nodes[leader % self.nodes.len()]))
    }
}

/// Leaves the region when it is dropped, so that it costs the next benchmark nothing.
pub struct Edge<'b> {
    pub limiter: Limiter,
    bench: &'b Bench,
}

impl Drop for Edge<'_> {
    fn drop(&mut self) {
        self.bench.runtime.block_on(self.limiter.shutdown());
    }
}
