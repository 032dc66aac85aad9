//! From PEM files to rustls's configuration.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::Error;

pub(crate) struct Settings {
    pub client: Arc<ClientConfig>,
    pub server: Option<Arc<ServerConfig>>,
    chain: Vec<CertificateDer<'static>>,
    servers: Arc<WebPkiServerVerifier>,
    clients: Arc<dyn ClientCertVerifier>,
}

fn without_byte_order_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn certificates(file: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_byte_order_mark(pem)).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| Error::new(file, "this is not a certificate in PEM form"))
}

impl Settings {
    /// The files are the authorities, and then the certificate and its key if there are any.
    pub fn parse(files: &[(&Path, &[u8])]) -> Result<Self, Error> {
        let (ca_file, ca) = files[0];
        let mut roots = RootCertStore::empty();
        for authority in certificates(ca_file, ca)? {
            roots.add(authority).map_err(|error| Error::new(ca_file, error))?;
        }
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds anywhere")]
        let (roots, provider) = (Arc::new(roots), Arc::new(rustls::crypto::ring::default_provider()));
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone()).build();
        let servers = servers.map_err(|error| Error::new(ca_file, error))?;
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).allow_unauthenticated();
        let clients = clients.build().map_err(|error| Error::new(ca_file, error))?;
        let client =
            ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let client =
            client.expect("ring supports the default versions").with_webpki_verifier(servers.clone());

        let (mut client, server, chain) = match files[1..] {
            [(cert_file, cert), (key_file, key)] => {
                let chain = certificates(cert_file, cert)?;
                let key = PrivateKeyDer::from_pem_slice(without_byte_order_mark(key)).map_err(|_| {
                    Error::new(key_file, "this is not an unencrypted private key in PEM form")
                })?;
                let unusable =
                    |error| Error::new(key_file, format!("not usable with {}: {error}", cert_file.display()));
                let server =
                    ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
                let server = server
                    .expect("ring supports the default versions")
                    .with_client_cert_verifier(clients.clone());
                let mut server = server.with_single_cert(chain.clone(), key.clone_key()).map_err(unusable)?;
                server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
                // A resumed session would outlive the certificate that began it.
                server.session_storage = Arc::new(NoServerSessionStorage {});
                (
                    client.with_client_auth_cert(chain.clone(), key).map_err(unusable)?,
                    Some(Arc::new(server)),
                    chain,
                )
            }
            _ => (client.with_no_client_auth(), None, Vec::new()),
        };
        client.alpn_protocols = vec![b"h2".into()];
        client.resumption = Resumption::disabled();
        Ok(Self { client: Arc::new(client), server, chain, servers, clients })
    }

    pub fn check_own_certificate(&self, host: &str) -> Result<Arc<[String]>, String> {
        let (own, intermediates) = self.chain.split_first().ok_or("there is no certificate")?;
        let name = ServerName::try_from(host).map_err(|error| format!("{host}: {error}"))?;
        let now = UnixTime::now();
        let refused = |error| format!("others would refuse it: {error}");
        self.servers.verify_server_cert(own, intermediates, &name, &[], now).map_err(refused)?;
        self.clients.verify_client_cert(own, intermediates, now).map_err(refused)?;
        Ok(crate::uris(own))
    }
}
