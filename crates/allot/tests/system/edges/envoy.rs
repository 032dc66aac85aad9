//! A real Envoy, on the configurations that `cluster/envoy` ships.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::{Client, Service};
use super::{repository, tool};
use crate::harness::{Deployment, Outcome, Process, eventually, free_ports, get_status, http, run};

/// A shipped configuration, with the test's addresses and with timeouts that a busy machine cannot reach.
#[derive(Clone)]
pub struct Setup(Value);

impl Setup {
    pub fn filter(deployment: &Deployment, service: &Service) -> Self {
        let mut setup = Self::shipped("filter").proxying_to(service);
        let nodes: Vec<_> = deployment.nodes.iter().map(|node| &node.grpc).collect();
        setup.settings()["edge"] = json!({"addr": nodes, "ask_timeout": "60s", "startup_wait": "60s"});
        setup
    }

    pub fn sidecar(deployment: &Deployment, service: &Service) -> Self {
        let mut setup = Self::shipped("sidecar").proxying_to(service);
        setup.set_endpoints("allot", deployment.edges.iter().map(|edge| socket_address(&edge.grpc)));
        setup.cluster("allot")["health_checks"][0]["timeout"] = "60s".into();
        for filter in 0..2 {
            setup.manager()["http_filters"][filter]["typed_config"]["timeout"] = "60s".into();
        }
        setup
    }

    pub fn shipped(name: &str) -> Self {
        let yaml = fs::read_to_string(repository(&format!("cluster/envoy/{name}.yaml"))).unwrap();
        Self(serde_saphyr::from_str(&yaml).unwrap())
    }

    fn proxying_to(mut self, service: &Service) -> Self {
        self.set_endpoints("service", [socket_address(&service.address)]);
        self.cluster("service")["circuit_breakers"] =
            json!({"thresholds": [{"max_requests": 1 << 20, "max_pending_requests": 1 << 20}]});
        self
    }

    pub fn set_endpoints(&mut self, cluster: &str, addresses: impl IntoIterator<Item = Value>) {
        let endpoints = addresses.into_iter().map(|address| json!({"endpoint": {"address": address}}));
        self.cluster(cluster)["load_assignment"]["endpoints"][0]["lb_endpoints"] = endpoints.collect();
    }

    fn cluster(&mut self, name: &str) -> &mut Value {
        let clusters = self.0["static_resources"]["clusters"].as_array_mut().unwrap();
        clusters.iter_mut().find(|cluster| cluster["name"] == name).unwrap()
    }

    pub fn chain(&mut self) -> &mut Value {
        &mut self.0["static_resources"]["listeners"][0]["filter_chains"][0]
    }

    pub fn manager(&mut self) -> &mut Value {
        &mut self.chain()["filters"][0]["typed_config"]
    }

    /// The first is for `/login`, and the second for the rest.
    pub fn route(&mut self, position: usize) -> &mut Value {
        &mut self.manager()["route_config"]["virtual_hosts"][0]["routes"][position]
    }

    /// The filter's.
    pub fn settings(&mut self) -> &mut Value {
        &mut self.manager()["http_filters"][0]["typed_config"]["filter_config"]["value"]
    }

    /// The filter's, for `/login`.
    pub fn set_route_settings(&mut self, settings: &Value) {
        self.route(0)["typed_per_filter_config"]["allot"]["filter_config"]["value"] =
            settings.to_string().into();
    }

    /// Adds a copy of the first descriptor of the route to the service, with more fields and fixed entries.
    pub fn add_descriptor(&mut self, mut fields: Value, entries: &[(&str, &str)]) {
        let descriptors = &mut self.route(1)["typed_per_filter_config"]["allot_open"]["rate_limits"];
        let fixed = entries
            .iter()
            .map(|(key, value)| json!({"generic_key": {"descriptor_key": key, "descriptor_value": value}}));
        fields["actions"] =
            descriptors[0]["actions"].as_array().unwrap().iter().cloned().chain(fixed).collect();
        descriptors.as_array_mut().unwrap().push(fields);
    }

    /// Leaves the path and the client's address as Envoy does by default.
    pub fn without_envoys_defences(mut self) -> Self {
        let manager = self.manager().as_object_mut().unwrap();
        for key in
            ["use_remote_address", "normalize_path", "merge_slashes", "path_with_escaped_slashes_action"]
        {
            manager.remove(key).unwrap();
        }
        self
    }

    pub fn validate(&self) -> Outcome {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("envoy.json"), self.0.to_string()).unwrap();
        run(command(&directory).args(["--mode", "validate"]))
    }

    /// The listener is in a file of its own, so that it can be reloaded.
    pub fn start(&self) -> Envoy {
        let (directory, port) = (tempfile::tempdir().unwrap(), free_ports());
        let [address, admin] = [port, port + 1].map(|port| format!("127.0.0.1:{port}"));
        let listeners = directory.path().join("listeners.json");
        let mut bootstrap = self.0.clone();
        bootstrap["static_resources"]["listeners"] = json!([]);
        bootstrap["node"] = json!({"id": "test", "cluster": "test"});
        bootstrap["admin"]["address"] = socket_address(&admin);
        bootstrap["dynamic_resources"] = json!({"lds_config": {"path_config_source": {"path": listeners}}});
        fs::write(directory.path().join("envoy.json"), bootstrap.to_string()).unwrap();
        self.write_listener(&listeners, &address);

        let mut command = command(&directory);
        command.args(["--concurrency", "2", "--drain-time-s", "1", "--file-flush-interval-msec", "50"]);
        let mut process = Process::start(command, &directory.path().join("envoy.log"));
        eventually("Envoy ready", || {
            assert!(process.is_running(), "Envoy has ended");
            get_status(&admin, "/ready").filter(|status| *status == 200)
        });
        Envoy { client: Client::new(&address), address, admin, listeners, process, _directory: directory }
    }

    fn write_listener(&self, path: &std::path::Path, address: &str) {
        let mut listener = self.0["static_resources"]["listeners"][0].clone();
        listener["@type"] = "type.googleapis.com/envoy.config.listener.v3.Listener".into();
        listener["address"] = socket_address(address);
        // Envoy reloads when the file is replaced by a rename.
        let draft = path.with_extension("draft");
        fs::write(&draft, json!({"resources": [listener]}).to_string()).unwrap();
        fs::rename(draft, path).unwrap();
    }
}

fn command(directory: &TempDir) -> Command {
    let mut command = Command::new(tool("envoy"));
    // The filter is a dev-dependency, so cargo has built it beside the tests.
    command.env("ENVOY_DYNAMIC_MODULES_SEARCH_PATH", std::env::current_exe().unwrap().parent().unwrap());
    command.current_dir(directory).args(["-c", "envoy.json", "--disable-hot-restart"]);
    command
}

pub fn socket_address(address: &str) -> Value {
    let (host, port) = address.rsplit_once(':').unwrap();
    json!({"socket_address": {"address": host, "port_value": port.parse::<u16>().unwrap()}})
}

pub struct Envoy {
    pub address: String,
    pub client: Client,
    pub process: Process,
    admin: String,
    listeners: PathBuf,
    _directory: TempDir,
}

impl Envoy {
    pub fn reload(&self, setup: &Setup) {
        let modified = "listener_manager.listener_modified";
        let before = self.stat(modified);
        setup.write_listener(&self.listeners, &self.address);
        self.wait_for_stat(modified, before + 1);
    }

    /// Zero for a stat that Envoy has not made yet.
    pub fn stat(&self, name: &str) -> u64 {
        let stats = http().get(format!("http://{}/stats", self.admin)).query("filter", name).call();
        let stats = stats.unwrap().body_mut().read_to_string().unwrap();
        let value = stats.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.map_or(0, |value| value.parse().unwrap())
    }

    #[track_caller]
    pub fn wait_for_stat(&self, name: &str, value: u64) {
        eventually(&format!("{name} at {value}"), || (self.stat(name) == value).then_some(()));
    }
}
