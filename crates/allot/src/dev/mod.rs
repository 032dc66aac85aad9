//! `allot dev`: a real deployment on this machine, one process for each node and edge.

mod layout;
mod process;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use allot_proto::v1::{self, region::State};
use allot_server::federation::COORDINATOR;
use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, select_all, try_join_all};
use serde_json::{Value, json};

use self::layout::{Layout, NODES, Place, Ports};
use self::process::{Endpoint, Process};
use crate::client::{Client, NodeArgs};
use crate::output::{Format, count, shell_word, table};

const DEFAULT_BASE_PORT: u16 = 7400;
const REGIONS_READY_WITHIN: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Dev {
    /// A rule file to enforce at once
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Where to keep data, logs and endpoints.json [default: a temporary directory, removed on exit]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How many regions to start. Several also get a coordinator
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=9))]
    regions: u16,
    /// How many sidecars to start in each region
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = clap::value_parser!(u16).range(..=100))]
    edges: u16,
    /// The first port. Region by region, each node and then each edge takes the next two: gRPC and HTTP. The coordinator's come last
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
    coordinators: Vec<Process>,
}

impl Dev {
    pub async fn run(self, format: Format) -> Result<()> {
        let stop = crate::stop::requested()?;
        if let Some(rules) = &self.rules {
            crate::admin::RuleFiles::read(std::slice::from_ref(rules))?;
        }
        let layout = Layout::new(self.regions, self.edges, &self.free_ports().await?);
        let (directory, _removed_on_exit) = match &self.data_dir {
            Some(directory) => (std::path::absolute(directory)?, None),
            None => {
                let temporary = tempfile::Builder::new().prefix("allot-dev-").tempdir()?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
        let mut deployment =
            Deployment { directory, nodes: Vec::new(), edges: Vec::new(), coordinators: Vec::new() };
        deployment.claim_directory(&layout)?;
        let run = async {
            deployment.start(&layout, &self).await?;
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
    async fn free_ports(&self) -> Result<Vec<Ports>> {
        let count = 2 * (self.regions * (NODES + self.edges) + if self.regions > 1 { NODES } else { 0 });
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
    fn claim_directory(&self, layout: &Layout) -> Result<()> {
        let has = |name: &str| self.directory.join(name).is_dir();
        let before =
            (1..).take_while(|region| has(&format!("r{region}-node-1"))).count().max(has("node-1").into());
        ensure!(
            [0, layout.regions.len()].contains(&before),
            "{} has the data of {}; give --regions {before}, or another --data-dir",
            self.directory.display(),
            count(before, "region")
        );
        for node in layout.regions.iter().flat_map(|region| &region.nodes).chain(&layout.coordinators) {
            allot_rocksdb::lock(&self.directory.join(&node.name))?;
        }
        // Its existence says that everything is ready.
        let _ = fs::remove_file(self.endpoints_file());
        Ok(())
    }

    fn start_group(&self, group: &str, members: &[Place], settings: &str) -> Result<Vec<Process>> {
        let listed: String =
            (1..).zip(members).map(|(id, it)| format!("  {id}: {}\n", it.ports[0])).collect();
        let start = |(id, Place { name, ports: [grpc, http] }): (u16, &Place)| {
            let text = format!("{settings}node: {id}\ndata_dir: {name}\nmin_shadow: 0s\nmembers:\n{listed}");
            let config = self.directory.join(format!("{name}.yaml"));
            fs::write(&config, text).with_context(|| format!("cannot write {}", config.display()))?;
            let endpoint = Endpoint::new(group, *grpc, *http, &["serve", "--config", utf8(&config)?])?;
            Process::start(name.clone(), &self.directory, endpoint)
        };
        (1..).zip(members).map(start).collect()
    }

    async fn start(&mut self, layout: &Layout, options: &Dev) -> Result<()> {
        for region in &layout.regions {
            self.nodes.extend(self.start_group(&region.name, &region.nodes, &layout.settings_of(region))?);
        }
        self.coordinators =
            self.start_group(COORDINATOR, &layout.coordinators, &layout.coordinator_settings())?;
        try_join_all(self.nodes.iter_mut().chain(&mut self.coordinators).map(Process::ready)).await?;

        let home =
            if layout.coordinators.is_empty() { &layout.regions[0].nodes } else { &layout.coordinators };
        let home = NodeArgs::loopback(home.iter().map(|node| node.ports[0].into()).collect());
        if let Some(rules) = &options.rules {
            crate::admin::apply_enforced(home.clone(), rules, "allot dev --rules").await?;
        }
        if !layout.coordinators.is_empty() {
            until_regions_are_current(&Client::new(home)?).await?;
        }

        let ask_timeout =
            options.ask_timeout.map(|timeout| format!("--ask-timeout={}us", timeout.as_micros()));
        for region in &layout.regions {
            let nodes = grpc_addresses(&self.nodes, &region.name);
            for Place { name, ports } in &region.edges {
                let (state, listen) = (self.directory.join(name), ports.map(|address| address.to_string()));
                #[rustfmt::skip]
                let mut arguments = vec![
                    "edge", "--addr", &nodes, "--grpc", &listen[0], "--http", &listen[1],
                    "--name", name, "--data-dir", utf8(&state)?, "--drain", "0s",
                ];
                arguments.extend(ask_timeout.as_deref());
                let endpoint = Endpoint::new(&region.name, ports[0], ports[1], &arguments)?;
                self.edges.push(Process::start(name.clone(), &self.directory, endpoint)?);
            }
        }
        try_join_all(self.edges.iter_mut().map(Process::ready)).await.map(drop)
    }

    fn endpoints(&self) -> Value {
        let list = |processes: &[Process]| {
            processes.iter().map(|process| json!(process.endpoint)).collect::<Value>()
        };
        json!({"nodes": list(&self.nodes), "edges": list(&self.edges), "coordinators": list(&self.coordinators)})
    }

    fn announce(&self, format: Format, base_port: u16, has_rules: bool) -> Result<()> {
        let file = tempfile::NamedTempFile::new_in(&self.directory)?;
        fs::write(&file, format!("{:#}\n", self.endpoints()))?;
        file.persist(self.endpoints_file())?;
        if format == Format::Json {
            outln!("{}", self.endpoints());
            return Ok(());
        }
        let rows = self.nodes.iter().chain(&self.edges).chain(&self.coordinators).map(
            |Process { name, endpoint, .. }| {
                [name.clone(), endpoint.grpc.to_string(), endpoint.http.to_string(), endpoint.pid.to_string()]
            },
        );
        outln!("Allot is ready. Data, logs and endpoints.json are in {}\n", self.directory.display());
        outln!("{}\n\nIn another terminal, try:", table(["PROCESS", "GRPC", "HTTP", "PID"], rows));
        if base_port != DEFAULT_BASE_PORT || grpc_addresses(&self.edges, "r1").split(',').count() != 2 {
            outln!(
                "  export ALLOT_ADDR={} ALLOT_EDGE={}",
                grpc_addresses(&self.nodes, "r1"),
                grpc_addresses(&self.edges, "r1")
            );
        }
        let allot = shell_word(&std::env::args().next().unwrap_or_default());
        outln!("  {allot} {}", if self.coordinators.is_empty() { "cluster status" } else { "region list" });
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
        let mut exits: Vec<_> = self
            .nodes
            .iter_mut()
            .chain(&mut self.edges)
            .chain(&mut self.coordinators)
            .map(|it| Box::pin(it.exit_notice()))
            .collect();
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
        join_all(self.nodes.iter_mut().chain(&mut self.coordinators).map(Process::stop)).await;
    }
}

/// Waits until every region has its shares and all the rules. One that someone has evicted gets neither.
async fn until_regions_are_current(coordinator: &Client) -> Result<()> {
    let deadline = Instant::now() + REGIONS_READY_WITHIN;
    loop {
        let listed = crate::regions::list_regions(coordinator).await?;
        let is_behind = |it: &&v1::Region| match it.state() {
            State::Active => it.revisions_behind > 0 || it.revision < listed.revision,
            state => state != State::Evicted,
        };
        match listed.regions.iter().find(is_behind) {
            None if !listed.regions.is_empty() => return Ok(()),
            behind => {
                let (name, problem) = behind.map_or(("a region", ""), |it| (&it.name, &it.problem));
                ensure!(
                    Instant::now() < deadline,
                    "{name} has not caught up with the coordinator. {problem}"
                );
            }
        }
        allot_net::sleep(Duration::from_millis(50)).await;
    }
}

fn grpc_addresses(processes: &[Process], region: &str) -> String {
    let endpoints = processes.iter().map(|process| &process.endpoint).filter(|it| it.region == region);
    endpoints.map(|endpoint| endpoint.grpc.to_string()).collect::<Vec<_>>().join(",")
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str()
        .with_context(|| format!("{} is not UTF-8, so endpoints.json cannot name it", path.display()))
}
