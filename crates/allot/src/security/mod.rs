//! Certificates and tokens: making them, and presenting them.

pub mod cert;
pub mod token;

use std::io::Write;
use std::path::{Path, PathBuf};

use allot_net::Transport;
use anyhow::{Context, Result};

/// Not a flag, because every user of a machine can read a process's arguments.
const TOKEN_VARIABLE: &str = "ALLOT_TOKEN";

/// How a command proves itself to a region's nodes.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Credentials {
    /// Connect over TLS, trusting only the authorities in this PEM file
    #[arg(long, global = true, env = "ALLOT_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate that names a role
    #[arg(long, global = true, env = "ALLOT_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, global = true, env = "ALLOT_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// A file with a bearer token, in place of the variable ALLOT_TOKEN
    #[arg(long, global = true, env = "ALLOT_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Credentials {
    pub fn transport(&self) -> Result<Transport> {
        let (cert, key) = (self.tls_cert.clone(), self.tls_key.clone());
        let transport = match self.tls_ca.clone() {
            Some(ca) => allot_tls::Files { ca, cert, key }.transport()?,
            None if cert.is_none() && key.is_none() => Transport::plaintext(),
            None => anyhow::bail!("a client certificate is used only over TLS; give --tls-ca as well"),
        };
        let token = match &self.token_file {
            Some(file) => Some(
                std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?,
            ),
            None => std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()),
        };
        Ok(match token {
            Some(token) => transport.with_token(&token)?,
            None => transport,
        })
    }
}

/// The name of a certificate's or a token's holder, which must also do as a file name and in a URI.
fn holder_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    let is_valid = is_plain && text.len() <= 64 && text.starts_with(|c: char| c.is_ascii_alphanumeric());
    is_valid
        .then(|| text.to_owned())
        .ok_or("use up to 64 letters, digits and - _ . @, starting with a letter or digit")
}

/// Replaces a file in one step, so that a process which reloads it never sees half. A file that is there
/// keeps its mode and its owner.
fn replace_file(path: &Path, contents: &str, new_mode: u32) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    let replace = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        let old = path.metadata().ok();
        if let Some(old) = &old {
            fchown(file.as_file(), Some(old.uid()), Some(old.gid()))?;
        }
        file.as_file()
            .set_permissions(old.map_or(PermissionsExt::from_mode(new_mode), |old| old.permissions()))?;
        file.write_all(contents.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(std::io::Error::from)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
