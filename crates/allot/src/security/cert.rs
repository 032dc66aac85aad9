//! `allot cert`: a small certificate authority, for those who have none.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use allot_server::access::Role;
use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SanType,
};
use serde_json::json;

use super::{holder_name, replace_file};
use crate::output::{Format, print_json};

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY: &str = "ca";
const AUTHORITY_DAYS: u32 = 3_650;

#[derive(clap::Args)]
pub struct Cert {
    #[command(subcommand)]
    command: Command,
    /// Where ca.pem and ca.key are, and where to write
    #[arg(long, global = true, default_value = "certs")]
    dir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make an authority that lasts ten years: ca.pem for everyone, and ca.key to keep offline
    Ca,
    /// Make NAME.pem and NAME.key, or renew them
    Issue(Issue),
}

#[derive(clap::Args)]
struct Issue {
    /// Who holds it, as history will record
    #[arg(value_parser = holder_name)]
    name: String,
    /// peer (a node), edge, viewer, on-call or admin; several with commas
    #[arg(long, required = true, value_delimiter = ',')]
    role: Vec<Role>,
    /// For a node: each name or IP address that it is reached at; several with commas
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    /// How long it is valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..=AUTHORITY_DAYS.into()))]
    days: u32,
}

fn file(directory: &Path, name: &str, extension: &str) -> PathBuf {
    directory.join(format!("{name}.{extension}"))
}

fn parameters(common_name: &str, days: u32) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    // Valid at once, even to a machine whose clock is behind.
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
    parameters
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = parameters("Allot CA", AUTHORITY_DAYS);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

impl Cert {
    pub fn run(self, format: Format) -> Result<()> {
        let key = KeyPair::generate()?;
        let (name, certificate, days) = match &self.command {
            Command::Ca => {
                let existing = ["pem", "key"].map(|extension| file(&self.dir, AUTHORITY, extension));
                let existing = existing.iter().find(|file| file.exists());
                if let Some(file) = existing {
                    anyhow::bail!("{} exists; use that authority, or choose another --dir", file.display());
                }
                std::fs::create_dir_all(&self.dir)
                    .with_context(|| format!("cannot create {}", self.dir.display()))?;
                (AUTHORITY, authority_parameters().self_signed(&key)?, AUTHORITY_DAYS)
            }
            Command::Issue(issue) => {
                (&*issue.name, issue.parameters()?.signed_by(&key, &self.authority()?)?, issue.days)
            }
        };
        let [cert_file, key_file] = ["pem", "key"].map(|extension| file(&self.dir, name, extension));
        replace_file(&key_file, &key.serialize_pem(), 0o600)?;
        replace_file(&cert_file, &certificate.pem(), 0o644)?;
        match format {
            Format::Text => {
                outln!("Wrote {} and {}, valid for {days} days.", cert_file.display(), key_file.display())
            }
            Format::Json => print_json(&json!({"cert": cert_file, "key": key_file, "days": days})),
        }
        Ok(())
    }

    fn authority(&self) -> Result<Issuer<'static, KeyPair>> {
        let path = file(&self.dir, AUTHORITY, "key");
        let advice = || format!("cannot use {}; `allot cert ca` makes an authority", path.display());
        let key =
            KeyPair::from_pem(&std::fs::read_to_string(&path).with_context(advice)?).with_context(advice)?;
        Ok(Issuer::new(authority_parameters(), key))
    }
}

impl Issue {
    fn parameters(&self) -> Result<CertificateParams> {
        ensure!(
            !self.name.eq_ignore_ascii_case(AUTHORITY),
            "that would overwrite the authority; choose another name"
        );
        ensure!(
            !self.role.contains(&Role::Owner),
            "a certificate cannot name an owner's services; use `allot token create`"
        );
        let is_node = self.role.contains(&Role::Peer);
        ensure!(
            !is_node || !self.host.is_empty(),
            "a node's certificate needs --host, with the host that `members` has for it"
        );
        ensure!(
            is_node || self.host.is_empty(),
            "--host would let the holder pose as a node; it goes only with --role peer"
        );

        let mut parameters = parameters(&self.name, self.days);
        for role in &self.role {
            parameters.subject_alt_names.push(SanType::URI(role.certificate_uri(&self.name).try_into()?));
        }
        for host in &self.host {
            let is_name =
                !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._*".contains(c));
            parameters.subject_alt_names.push(match host.parse() {
                Ok(address) => SanType::IpAddress(address),
                Err(_) if is_name => SanType::DnsName(host.clone().try_into()?),
                Err(_) => anyhow::bail!("{host:?} is not a host name or an IP address; leave out any port"),
            });
        }
        parameters.use_authority_key_identifier_extension = true;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        parameters.extended_key_usages.extend(is_node.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        Ok(parameters)
    }
}
