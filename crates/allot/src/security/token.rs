//! Bearer tokens. Nodes know only their SHA-256 digests, so the file of tokens is no secret.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use allot_server::access::{Principal, Role, Tokens};
use allot_tls::Reloading;
use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{holder_name, replace_file};
use crate::output::{Format, print_json};
use crate::yaml;

/// Lets secret scanners know a token when they see one.
const PREFIX: &str = "allot_";

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    tokens: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    roles: Vec<Role>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    services: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires: Option<Timestamp>,
    sha256: String,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn sha256(token: &str) -> String {
    hex(digest(&SHA256, token.as_bytes()).as_ref())
}

impl Entry {
    fn check(&self) -> Result<()> {
        holder_name(&self.name).map_err(|cause| anyhow!(cause))?;
        ensure!(!self.roles.is_empty(), "it has no roles");
        ensure!(!self.roles.contains(&Role::Peer), "a node needs a certificate; use `allot cert issue`");
        ensure!(
            self.roles.contains(&Role::Owner) != self.services.is_empty(),
            "an owner needs services, and no other role has any"
        );
        let is_digest = self.sha256.len() == 64 && self.sha256.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(
            is_digest,
            "`sha256` must be the 64 hex digits of the token's digest, never the token itself"
        );
        Ok(())
    }
}

impl File {
    fn checked(self) -> Result<Self> {
        let mut digests = BTreeSet::new();
        for entry in &self.tokens {
            entry.check().with_context(|| format!("the token of {:?}", entry.name))?;
            ensure!(
                digests.insert(entry.sha256.to_ascii_lowercase()),
                "the token of {:?} is listed twice",
                entry.name
            );
        }
        Ok(self)
    }
}

/// A file of tokens, as a node follows it.
#[derive(Debug)]
pub struct TokenFile(Reloading<HashMap<String, Entry>>);

impl TokenFile {
    pub fn load(path: PathBuf) -> Result<Self> {
        Ok(Self(Reloading::load(vec![path], |files| {
            let (path, bytes) = files[0];
            let file = yaml::parse(bytes).and_then(File::checked);
            let file = file.map_err(|error| allot_tls::Error::new(path, format!("{error:#}")))?;
            Ok(file.tokens.into_iter().map(|entry| (entry.sha256.to_ascii_lowercase(), entry)).collect())
        })?))
    }
}

impl Tokens for TokenFile {
    /// The time that the look-up takes can only give away part of a digest, which is of no use.
    fn holder_of(&self, token: &str) -> Option<Principal> {
        let entries = self.0.current();
        let entry = entries
            .get(&sha256(token))
            .filter(|entry| entry.expires.is_none_or(|at| Timestamp::now() < at))?;
        let services = entry.services.iter().map(|service| service.as_str().into()).collect();
        Some(Principal { name: entry.name.as_str().into(), roles: entry.roles.clone(), services })
    }
}

#[derive(clap::Args)]
pub struct Token {
    #[command(subcommand)]
    command: Command,
    /// The file that the nodes' `tokens` setting names. Copy it to each node, which needs no restart
    #[arg(long, short, global = true, default_value = "tokens.yaml")]
    file: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a new token, this once, and add its digest to the file
    Create {
        /// Who holds it, as history will record
        #[arg(value_parser = holder_name)]
        name: String,
        /// viewer, owner, on-call, admin or edge; several with commas
        #[arg(long, required = true, value_delimiter = ',')]
        role: Vec<Role>,
        /// For an owner: the services whose rules it may change; several with commas
        #[arg(long, value_delimiter = ',')]
        service: Vec<String>,
        /// How long it is valid, such as 90d [default: until revoked]
        #[arg(long, value_parser = crate::args::duration)]
        ttl: Option<Duration>,
    },
    /// Remove all of a holder's tokens from the file
    Revoke { name: String },
}

fn read(path: &Path) -> Result<File> {
    yaml::read::<File>(path)?.checked().with_context(|| path.display().to_string())
}

impl Token {
    pub fn run(self, format: Format) -> Result<()> {
        let write = |file: &File| replace_file(&self.file, &serde_saphyr::to_string(file)?, 0o644);
        match self.command {
            Command::Create { name, role, service, ttl } => {
                let mut file = if self.file.exists() { read(&self.file)? } else { File::default() };
                let secret =
                    generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| anyhow!("no random numbers"))?;
                let token = format!("{PREFIX}{}", hex(&secret.expose()));
                let expires = ttl.map(|ttl| Timestamp::try_from(SystemTime::now() + ttl)).transpose()?;
                file.tokens.push(Entry {
                    name,
                    roles: role,
                    services: service,
                    expires,
                    sha256: sha256(&token),
                });
                write(&file.checked()?)?;
                match format {
                    Format::Text => outln!("{token}"),
                    Format::Json => print_json(&json!({"token": token})),
                }
            }
            Command::Revoke { name } => {
                let mut file = read(&self.file)?;
                let revoked = file.tokens.extract_if(.., |entry| entry.name == name).count();
                ensure!(revoked > 0, "{} has no token of {name:?}", self.file.display());
                write(&file)?;
                match format {
                    Format::Text => outln!("Revoked {}.", crate::output::count(revoked, "token")),
                    Format::Json => print_json(&json!({"revoked": revoked})),
                }
            }
        }
        Ok(())
    }
}
