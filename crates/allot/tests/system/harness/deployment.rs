use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Outcome, Process, allot, check, eventually, free_ports, get_status, run};

/// A node or an edge.
pub struct Server {
    pub grpc: String,
    pub http: String,
    pub process: Process,
}

impl Server {
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        eventually("readiness", || {
            assert!(self.process.is_running(), "the process has ended");
            get_status(&self.http, "/readyz").filter(|&status| status == 200)
        });
    }

    /// Asks an edge.
    #[track_caller]
    pub fn check(&self, request: &Value) -> Value {
        check(&self.http, request)
    }

    #[track_caller]
    pub fn allows(&self, request: &Value) -> bool {
        self.check(request)["allowed"] == true
    }
}

/// A region. Node `id` is `nodes[id - 1]`, with the files `node-ID.yaml` and `node-ID/` in the directory.
pub struct Deployment {
    pub edges: Vec<Server>,
    pub nodes: Vec<Server>,
    /// Lines for each node's configuration file.
    pub settings: String,
    first_port: u16,
    directory: TempDir,
}

impl Deployment {
    /// Three nodes that enforce `rules`, and two edges, all ready.
    pub fn start(rules: &str) -> Self {
        Self::of_size(3, 2, rules)
    }

    pub fn of_size(nodes: usize, edges: usize, rules: &str) -> Self {
        Self::empty().launch(nodes, edges, rules)
    }

    /// Does the same from an empty deployment, whose `settings` may have been changed.
    pub fn launch(mut self, nodes: usize, edges: usize, rules: &str) -> Self {
        self.start_nodes(nodes);
        self.nodes.iter_mut().for_each(Server::wait_until_ready);
        if !rules.is_empty() {
            self.enforce(rules).ok();
        }
        for _ in 0..edges {
            // However slow the machine, a request gets the region's answer and not an outage decision.
            let edge = self.start_edge(&["--ask-timeout", "10s", "--drain", "0s"]);
            self.edges.push(edge);
        }
        self.edges.iter_mut().for_each(Server::wait_until_ready);
        self
    }

    /// A directory and ports, with nothing running.
    pub fn empty() -> Self {
        // A slow heartbeat, so that a busy machine causes no elections.
        let settings = "heartbeat: 300ms\nmin_shadow: 0s\n".to_owned();
        let directory = tempfile::tempdir().unwrap();
        Self { edges: Vec::new(), nodes: Vec::new(), settings, first_port: free_ports(), directory }
    }

    /// Starts `count` more nodes, whose files list all nodes so far. It does not wait for them.
    pub fn start_nodes(&mut self, count: usize) {
        let size = self.nodes.len() + count;
        for id in self.nodes.len() + 1..=size {
            let mut command = allot();
            command.arg("serve").arg("--config").arg(self.write_config(id, size));
            let [grpc, http] = loopback_pair(self.first_port + 2 * (id as u16 - 1));
            self.nodes.push(Server {
                grpc,
                http,
                process: Process::start(command, &self.path(&format!("node-{id}.log"))),
            });
        }
    }

    /// Writes the file of node `id` of `size`.
    pub fn write_config(&self, id: usize, size: usize) -> PathBuf {
        let member = |index: usize| {
            format!("  {}: {}\n", index + 1, loopback_pair(self.first_port + 2 * index as u16)[0])
        };
        let members: String = (0..size).map(member).collect();
        let text =
            format!("region: r1\nnode: {id}\ndata_dir: node-{id}\n{}members:\n{members}", self.settings);
        self.write(&format!("node-{id}.yaml"), &text)
    }

    /// Starts an edge with more flags. It does not wait for it.
    pub fn start_edge(&self, flags: &[&str]) -> Server {
        let port = free_ports();
        let ([grpc, http], name) = (loopback_pair(port), format!("edge-{port}"));
        let mut command = allot();
        // From the environment, so that `flags` can name other nodes.
        command.current_dir(self.directory.path()).arg("edge").env("ALLOT_ADDR", addresses(&self.nodes));
        command.args(["--grpc", &grpc, "--http", &http, "--name", &name, "--data-dir", &name]).args(flags);
        Server { grpc, http, process: Process::start(command, &self.path(&format!("{name}.log"))) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// The program, in the deployment's directory and pointed at its nodes and edges.
    pub fn command(&self) -> Command {
        let mut command = allot();
        command.current_dir(self.directory.path());
        for (name, servers) in [("ALLOT_ADDR", &self.nodes), ("ALLOT_EDGE", &self.edges)] {
            if !servers.is_empty() {
                command.env(name, addresses(servers));
            }
        }
        command
    }

    /// Runs `allot` with the words of `line`.
    pub fn allot(&self, line: &str) -> Outcome {
        run(self.command().args(line.split_whitespace()))
    }

    pub fn enforce(&self, rules: &str) -> Outcome {
        self.write("rules.yaml", rules);
        self.allot("apply -f rules.yaml --enforce --reason test --timeout 90s")
    }

    /// Waits for a leader that answers, and returns its index in `nodes`.
    #[track_caller]
    pub fn leader(&self) -> usize {
        eventually("a leader", || {
            let status: Value =
                serde_json::from_str(&self.allot("cluster status --output json").stdout).ok()?;
            let is_leader = |node: &&Value| node["id"] == status["leader"] && node["role"] == "leader";
            Some(status["nodes"].as_array()?.iter().find(is_leader)?["id"].as_u64()? as usize - 1)
        })
    }

    /// The index of a node that does not lead.
    pub fn follower(&self) -> usize {
        (self.leader() + 1) % self.nodes.len()
    }
}

fn loopback_pair(first_port: u16) -> [String; 2] {
    [first_port, first_port + 1].map(|port| format!("127.0.0.1:{port}"))
}

fn addresses(servers: &[Server]) -> String {
    servers.iter().map(|server| &*server.grpc).collect::<Vec<_>>().join(",")
}
