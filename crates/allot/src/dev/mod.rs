//! `allot dev`: a real deployment on this machine, one process for each node and edge.

mod process;

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, select_all, try_join_all};
use serde_json::{Value, json};

use self::process::{Endpoint, Process};
use crate::client::NodeArgs;
use crate::output::{Format, shell_word, table};

const REGION: &str = "r1";
const NODES: u16 = 3;
const DEFAULT_BASE_PORT: u16 = 7400;

#[derive(clap::Args)]
pub struct Dev {
    /// A rule file to enforce at once
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Where to keep data, logs and endpoints.json [default: a temporary directory, removed on exit]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How many sidecars to start
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = clap::value_parser!(u16).range(..=100))]
    edges: u16,
    /// The first port. Each node, and then each edge, takes the next two: gRPC and HTTP
    #[arg(long, default_value_t = DEFAULT_BASE_PORT, value_name = "P", value_parser = clap::value_parser!(u16).range(1..))]
    base_port: u16,
    /// How long the sidecars let a request wait for the region
    #[arg(long, value_name = "DURATION", value_parser = crate::args::duration)]
    ask_timeout: Option<Duration>,
}

struct Deployment {
    directory: PathBuf,
    nodes: Vec<Process>,
    edges: Vec<Process>,
}

impl Dev {
    pub async fn run(self, format: Format) -> Result<()> {
        let stop = crate::stop::requested()?;
        if let Some(rules) = &self.rules {
            crate::admin::RuleFiles::read(std::slice::from_ref(rules))?;
        }
        let ports = self.free_ports().await?;
        let (directory, _removed_on_exit) = match &self.data_dir {
            Some(directory) => (std::path::absolute(directory)?, None),
            None => {
                let temporary = tempfile::Builder::new().prefix("allot-dev-").tempdir()?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
        let mut deployment = Deployment { directory, nodes: Vec::new(), edges: Vec::new() };
        deployment.claim_directory()?;
        let run = async {
            deployment.start(&ports, &self).await?;
            deployment.announce(format, self.base_port, self.rules.is_some())?;
            deployment.report_exits().await
        };
        let outcome = tokio::select! {
            biased;
            () = stop => Ok(()),
            outcome = run => outcome,
        };
        deployment.stop().await;
        outcome
    }

    /// A gRPC and an HTTP address for each node and edge.
    async fn free_ports(&self) -> Result<Vec<[SocketAddr; 2]>> {
        let count = 2 * (NODES + self.edges);
        let last = self.base_port.checked_add(count - 1);
        let last = last.with_context(|| format!("{count} ports are needed; choose a lower --base-port"))?;
        let addresses: Vec<_> =
            (self.base_port..=last).map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).collect();
        // The children of an earlier run may still be on their way out.
        let mut tries_left = 20;
        for address in &addresses {
            while let Err(error) = tokio::net::TcpListener::bind(address).await {
                ensure!(
                    tries_left > 0,
                    "cannot listen on {address}: {error}; stop what uses it, or choose another --base-port"
                );
                tries_left -= 1;
                allot_net::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(addresses.as_chunks().0.to_vec())
    }
}

impl Deployment {
    fn endpoints_file(&self) -> PathBuf {
        self.directory.join("endpoints.json")
    }

    /// Makes sure that no node runs here, before its files are written anew.
    fn claim_directory(&self) -> Result<()> {
        for id in 1..=NODES {
            allot_rocksdb::lock(&self.directory.join(format!("node-{id}")))?;
        }
        // Its existence says that everything is ready.
        let _ = fs::remove_file(self.endpoints_file());
        Ok(())
    }

    async fn start(&mut self, ports: &[[SocketAddr; 2]], options: &Dev) -> Result<()> {
        let (node_ports, edge_ports) = ports.split_at(NODES.into());
        let members: BTreeMap<u16, _> = (1..).zip(node_ports.iter().map(|[grpc, _]| *grpc)).collect();
        for (id, &[grpc, http]) in (1..).zip(node_ports) {
            let name = format!("node-{id}");
            let members: String =
                members.iter().map(|(id, address)| format!("  {id}: {address}\n")).collect();
            let text = format!(
                "region: {REGION}\nnode: {id}\ndata_dir: {name}\nmin_shadow: 0s\nmembers:\n{members}"
            );
            let config = self.directory.join(format!("{name}.yaml"));
            fs::write(&config, text).with_context(|| format!("cannot write {}", config.display()))?;
            let arguments = ["serve", "--config", utf8(&config)?];
            self.nodes.push(Process::start(
                name,
                &self.directory,
                Endpoint::new(REGION, grpc, http, &arguments)?,
            )?);
        }
        try_join_all(self.nodes.iter_mut().map(Process::ready)).await?;

        if let Some(rules) = &options.rules {
            let nodes = NodeArgs::loopback(members.values().map(|&address| address.into()).collect());
            crate::admin::apply_enforced(nodes, rules, "allot dev --rules").await?;
        }

        let nodes = grpc_addresses(&self.nodes);
        let ask_timeout =
            options.ask_timeout.map(|timeout| format!("--ask-timeout={}us", timeout.as_micros()));
        for (number, &[grpc, http]) in (1..).zip(edge_ports) {
            let name = format!("edge-{number}");
            let (state, listen) =
                (self.directory.join(&name), [grpc, http].map(|address| address.to_string()));
            #[rustfmt::skip]
            let mut arguments = vec![
                "edge", "--addr", &nodes, "--grpc", &listen[0], "--http", &listen[1],
                "--name", &name, "--data-dir", utf8(&state)?, "--drain", "0s",
            ];
            arguments.extend(ask_timeout.as_deref());
            let endpoint = Endpoint::new(REGION, grpc, http, &arguments)?;
            self.edges.push(Process::start(name, &self.directory, endpoint)?);
        }
        try_join_all(self.edges.iter_mut().map(Process::ready)).await.map(drop)
    }

    fn endpoints(&self) -> Value {
        let list = |processes: &[Process]| {
            processes.iter().map(|process| json!(process.endpoint)).collect::<Value>()
        };
        json!({"nodes": list(&self.nodes), "edges": list(&self.edges), "coordinators": []})
    }

    fn announce(&self, format: Format, base_port: u16, has_rules: bool) -> Result<()> {
        let file = tempfile::NamedTempFile::new_in(&self.directory)?;
        fs::write(&file, format!("{:#}\n", self.endpoints()))?;
        file.persist(self.endpoints_file())?;
        if format == Format::Json {
            outln!("{}", self.endpoints());
            return Ok(());
        }
        let rows = self.nodes.iter().chain(&self.edges).map(|Process { name, endpoint, .. }| {
            [name.clone(), endpoint.grpc.to_string(), endpoint.http.to_string(), endpoint.pid.to_string()]
        });
        outln!("Allot is ready. Data, logs and endpoints.json are in {}\n", self.directory.display());
        outln!("{}\n\nIn another terminal, try:", table(["PROCESS", "GRPC", "HTTP", "PID"], rows));
        if base_port != DEFAULT_BASE_PORT || self.edges.len() != 2 {
            outln!(
                "  export ALLOT_ADDR={} ALLOT_EDGE={}",
                grpc_addresses(&self.nodes),
                grpc_addresses(&self.edges)
            );
        }
        let allot = shell_word(&std::env::args().next().unwrap_or_default());
        outln!("  {allot} cluster status");
        outln!(
            "  {allot} {}",
            if has_rules { "rule list" } else { "apply -f RULES.yaml --enforce --reason trial" }
        );
        if let Some(edge) = self.edges.first() {
            let body =
                r#"{"service": "directory", "api": "GET /v1/users", "dimensions": {"tenant": "contoso"}}"#;
            outln!(
                "  curl -i {}/v1/check -H 'content-type: application/json' \\\n    -d '{body}'",
                edge.endpoint.http
            );
        }
        outln!("\nKill a process to see what happens: it is not restarted. Ctrl-C stops everything.");
        Ok(())
    }

    /// Never returns.
    async fn report_exits(&mut self) -> Result<()> {
        let mut exits: Vec<_> =
            self.nodes.iter_mut().chain(&mut self.edges).map(|it| Box::pin(it.exit_notice())).collect();
        while !exits.is_empty() {
            let notice;
            (notice, _, exits) = select_all(exits).await;
            errln!("{notice}");
        }
        std::future::pending().await
    }

    async fn stop(&mut self) {
        // A later run on this directory may have written its own by now.
        let written =
            fs::read(self.endpoints_file()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if written == Some(self.endpoints()) {
            let _ = fs::remove_file(self.endpoints_file());
        }
        // Edges first, so that there is a leader to take back their tokens.
        join_all(self.edges.iter_mut().map(Process::stop)).await;
        join_all(self.nodes.iter_mut().map(Process::stop)).await;
    }
}

fn grpc_addresses(processes: &[Process]) -> String {
    processes.iter().map(|process| process.endpoint.grpc.to_string()).collect::<Vec<_>>().join(",")
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str()
        .with_context(|| format!("{} is not UTF-8, so endpoints.json cannot name it", path.display()))
}
