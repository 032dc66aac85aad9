//! A node's configuration file, which `docs/operations.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use allot_net::{Address, Transport};
use allot_raft::{NodeId, Timing};
use allot_server::access::{Access, Principal, Role};
use allot_server::coordinator::{self, Settings};
use allot_server::federation::COORDINATOR;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::security::token::TokenFile;
use crate::yaml;

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// The node's YAML file
    #[arg(long, env = "ALLOT_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// This node's id, in place of the file's `node`, so that all nodes can share one file
    #[arg(long, env = "ALLOT_NODE", value_name = "ID")]
    node: Option<NodeId>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    region: Option<String>,
    /// For a region's node.
    #[serde(default)]
    coordinators: Vec<Address>,
    /// For a coordinator's node, in place of `region`.
    coordinator: Option<super::coordinator::Section>,
    node: Option<Id>,
    data_dir: PathBuf,
    members: BTreeMap<Id, Address>,
    #[serde(default)]
    listen: Listen,
    tls: Option<allot_tls::Files>,
    tokens: Option<PathBuf>,
    #[serde(default)]
    mesh_provides_tls_and_authentication: bool,
    heartbeat: Option<Span>,
    compact_after_entries: Option<std::num::NonZeroU64>,
    min_shadow: Option<Span>,
    max_override_ttl: Option<Span>,
    max_buckets_per_rule: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Listen {
    grpc: Option<Address>,
    http: Option<Address>,
}

/// A node's id, which JSON and templates put in quotes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Id(NodeId);

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("a node's id is a whole number, not {text:?}"))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        crate::args::duration(&text).map(Self)
    }
}

pub struct Loaded {
    pub config: allot_server::Config,
    /// For a coordinator's node.
    pub coordinator: Option<Settings>,
    pub data_dir: PathBuf,
}

pub(super) fn check_region_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    ensure!(
        (1..=63).contains(&name.len()) && name.chars().all(is_plain),
        "`region` must be 1 to 63 letters, digits, dots, dashes or underscores"
    );
    ensure!(
        name != COORDINATOR,
        "no region can be named {COORDINATOR:?}; a coordinator's node has a `coordinator` section instead"
    );
    Ok(())
}

impl ConfigArgs {
    pub fn load(&self) -> Result<Loaded> {
        let mut file: File = yaml::read(&self.config)?;
        let base = self.config.parent().unwrap_or(Path::new(""));
        let data_dir = base.join(&file.data_dir);
        let resolve = || {
            let coordinator = file.coordinator.take().map(|section| section.resolve()).transpose()?;
            anyhow::Ok(Loaded {
                config: file.resolve(self.node, base, coordinator.is_some())?,
                coordinator,
                data_dir,
            })
        };
        resolve().with_context(|| self.config.display().to_string())
    }
}

impl File {
    /// Paths are relative to `base`.
    fn resolve(
        self,
        node: Option<NodeId>,
        base: &Path,
        is_coordinator: bool,
    ) -> Result<allot_server::Config> {
        let group = match (&self.region, is_coordinator) {
            (Some(region), false) => check_region_name(region).map(|()| region.clone())?,
            (None, true) if self.coordinators.is_empty() => COORDINATOR.to_owned(),
            (None, false) => {
                bail!("missing field `region`; a coordinator's node has a `coordinator` section instead")
            }
            (_, true) => bail!(
                "a node with a `coordinator` section takes no `region` or `coordinators`; a region's node takes those two"
            ),
        };
        ensure!(
            !self.data_dir.as_os_str().is_empty(),
            "`data_dir` is empty; name the directory for the node's data"
        );
        let node = node
            .or(self.node.map(|Id(id)| id))
            .context("the node has no id; set `node`, --node or ALLOT_NODE")?;
        let own_address = self.check_members(node)?;
        let grpc = self.listen.grpc.clone().unwrap_or_else(|| own_address.clone());
        let http = self.listen.http.clone().or_else(|| next_loopback_port(&grpc));
        let http = http.context("`listen.http` has no default beside this gRPC address; set it")?;
        ensure!(grpc != http, "`listen.grpc` and `listen.http` are both {grpc}; give each a port of its own");

        let (transport, access) = self.security(base, &own_address, [&grpc, &http])?;
        let members = self.members.into_iter().map(|(Id(id), address)| (id, address)).collect();
        let mut raft = allot_raft::Config::new(group, node, members);
        if let Some(Span(heartbeat)) =
            self.heartbeat.or(is_coordinator.then_some(Span(coordinator::HEARTBEAT)))
        {
            let sensible = Duration::from_millis(10)..=Duration::from_secs(10);
            ensure!(sensible.contains(&heartbeat), "`heartbeat` must be from 10ms to 10s");
            raft.timing = Timing::with_heartbeat(heartbeat);
        }
        if let Some(entries) = self.compact_after_entries {
            raft.compaction.after_entries = entries.get();
        }
        let mut config = allot_server::Config::new(raft, grpc);
        (config.http, config.transport, config.access) = (Some(http), transport, access);
        config.coordinators = self.coordinators;
        let ms = |span: Option<Span>, default| span.map_or(default, |span| span.0.as_millis() as u64);
        config.policy.min_shadow_ms = ms(self.min_shadow, config.policy.min_shadow_ms);
        config.policy.max_override_ttl_ms = ms(self.max_override_ttl, config.policy.max_override_ttl_ms);
        config.max_buckets_per_rule = self.max_buckets_per_rule.unwrap_or(config.max_buckets_per_rule);
        ensure!(config.max_buckets_per_rule > 0, "`max_buckets_per_rule` must be at least 1");
        Ok(config)
    }

    fn security(
        &self,
        base: &Path,
        own_address: &Address,
        listeners: [&Address; 2],
    ) -> Result<(Transport, Access)> {
        let has_mesh = self.mesh_provides_tls_and_authentication;
        let Some(allot_tls::Files { ca, cert, key }) = &self.tls else {
            ensure!(self.tokens.is_none(), "`tokens` needs `tls`, by which the nodes know each other");
            if let Some(exposed) = listeners.iter().find(|address| !has_mesh && !address.is_loopback()) {
                bail!(
                    "other machines can reach {exposed}, and anyone there could change every limit. Set `tls` \
                     (`allot cert` makes certificates), or `mesh_provides_tls_and_authentication: true` if that is so"
                );
            }
            return Ok((Transport::plaintext(), if has_mesh { Access::Mesh } else { Access::Open }));
        };
        ensure!(!has_mesh, "set only one of `tls` and `mesh_provides_tls_and_authentication`");
        let beside_file = |path: &PathBuf| base.join(path);
        let files = allot_tls::Files {
            ca: beside_file(ca),
            cert: cert.as_ref().map(beside_file),
            key: key.as_ref().map(beside_file),
        };
        let holder = Principal::from_certificate(&files.check_for_server(own_address.host())?);
        ensure!(
            holder.is_some_and(|holder| holder.has(Role::Peer)),
            "`tls.cert` is not a node's, which has the URI allot://peer/NAME; use `allot cert issue --role peer`"
        );
        let tokens = self.tokens.as_ref().map(beside_file).map(TokenFile::load).transpose()?;
        Ok((files.transport()?, Access::Authenticated { tokens: tokens.map(|tokens| Arc::new(tokens) as _) }))
    }

    /// Returns the node's own address.
    fn check_members(&self, node: NodeId) -> Result<Address> {
        let most = allot_raft::bounds::MAX_MEMBERS;
        ensure!(self.members.len() <= most, "`members` lists more than {most} nodes; use 3 or 5");
        let mut seen = BTreeSet::new();
        for address in self.members.values() {
            ensure!(seen.insert(address), "two `members` have the address {address}; give each its own");
            let is_wildcard = ["0.0.0.0", "::"].contains(&address.host());
            ensure!(
                !is_wildcard,
                "{address} cannot be connected to; put it under `listen`, and a real host in `members`"
            );
        }
        let own = self.members.get(&Id(node)).cloned();
        own.with_context(|| {
            format!("node {node} is not among `members`; add it, with the address that others reach it at")
        })
    }
}

fn next_loopback_port(grpc: &Address) -> Option<Address> {
    let Address::Tcp(text) = grpc else { return None };
    let port = text.rsplit(':').next()?.parse::<u16>().ok()?.checked_add(1)?;
    Some(Address::Tcp(format!("127.0.0.1:{port}")))
}
