//! Mutual TLS for the transport, from files that can change while it runs.
//!
//! ```no_run
//! let files = allot_tls::Files { ca: "ca.pem".into(), cert: Some("edge.pem".into()), key: Some("edge.key".into()) };
//! let transport: allot_net::Transport = files.transport()?;
//! # Ok::<(), allot_tls::Error>(())
//! ```

#![forbid(unsafe_code)]

mod reloading;
mod settings;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allot_net::{Encryption, Socket, Transport};
use futures_util::future::BoxFuture;
pub use reloading::Reloading;
use rustls::pki_types::{CertificateDer, ServerName};
use serde::Deserialize;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::settings::Settings;

/// PEM files. New connections use their new contents within a second of a change.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Files {
    /// The only authorities that are trusted, for servers and clients alike.
    pub ca: PathBuf,
    /// This process's certificate, and then any intermediates. A client that has a token needs none.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// A file that cannot be used. The message never quotes its contents.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", .file.display())]
pub struct Error {
    file: PathBuf,
    cause: String,
}

impl Error {
    pub fn new(file: &Path, cause: impl ToString) -> Self {
        Self { file: file.to_owned(), cause: cause.to_string() }
    }
}

impl Files {
    /// A transport that encrypts. Its listeners let in clients that show no certificate, and tell the
    /// service so, but never one whose certificate is not trusted.
    pub fn transport(&self) -> Result<Transport, Error> {
        Ok(Transport::encrypted(Tls(self.load()?)))
    }

    /// Checks that others would accept the certificate now, as a client's and as that of a server at `host`,
    /// and returns its URIs.
    pub fn check_for_server(&self, host: &str) -> Result<Arc<[String]>, Error> {
        let cert = self
            .cert
            .as_ref()
            .ok_or_else(|| Error::new(&self.ca, "a server also needs a `cert` and a `key`"))?;
        self.load()?.current().check_own_certificate(host).map_err(|cause| Error::new(cert, cause))
    }

    fn load(&self) -> Result<Reloading<Settings>, Error> {
        let paths = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => vec![self.ca.clone(), cert.clone(), key.clone()],
            (None, None) => vec![self.ca.clone()],
            (Some(cert), None) => return Err(Error::new(cert, "the certificate needs its key as well")),
            (None, Some(key)) => return Err(Error::new(key, "the key needs its certificate as well")),
        };
        Reloading::load(paths, Settings::parse)
    }
}

#[derive(Debug)]
struct Tls(Reloading<Settings>);

impl Encryption for Tls {
    fn connect<'a>(&'a self, socket: Socket, host: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Box::pin(async move {
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            let stream = TlsConnector::from(self.0.current().client.clone()).connect(name, socket).await;
            let stream =
                stream.map_err(|error| io::Error::other(format!("the TLS handshake failed: {error}")))?;
            Ok(Box::new(stream) as Socket)
        })
    }

    fn accept(&self, socket: Socket) -> BoxFuture<'_, io::Result<(Socket, Option<Arc<[String]>>)>> {
        Box::pin(async move {
            let server = self.0.current().server.clone();
            let server = server.ok_or_else(|| io::Error::other("a server needs a certificate"))?;
            let stream = TlsAcceptor::from(server).accept(socket).await?;
            let names = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(uris);
            Ok((Box::new(stream) as Socket, names))
        })
    }
}

fn uris(certificate: &CertificateDer) -> Arc<[String]> {
    let parsed = webpki::EndEntityCert::try_from(certificate);
    parsed.iter().flat_map(|parsed| parsed.valid_uri_names()).map(str::to_owned).collect()
}
