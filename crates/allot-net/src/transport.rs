//! How a process listens and connects.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

use crate::platform::{self, Socket};
use crate::{Address, Channel, Listener};

/// Makes listeners and channels that share one way of securing connections. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Transport {
    encryption: Option<Arc<dyn Encryption>>,
    authorization: Option<HeaderValue>,
}

/// The handshakes of TLS. `allot-tls` implements them, so that a program which needs none links none.
pub trait Encryption: Debug + Send + Sync {
    /// Also verifies that the server is `host`.
    fn connect<'a>(&'a self, socket: Socket, host: &'a str) -> BoxFuture<'a, io::Result<Socket>>;

    /// Also returns the URIs in the client's certificate, if it showed one.
    #[expect(clippy::type_complexity)]
    fn accept(&self, socket: Socket) -> BoxFuture<'_, io::Result<(Socket, Option<Arc<[String]>>)>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the token is not one word of printable ASCII; give it as `allot token create` printed it")]
pub struct InvalidToken;

impl Transport {
    /// Connections with no encryption.
    pub fn plaintext() -> Self {
        Self::default()
    }

    pub fn encrypted(encryption: impl Encryption + 'static) -> Self {
        Self { encryption: Some(Arc::new(encryption)), authorization: None }
    }

    /// Sends a bearer token with every call.
    pub fn with_token(self, token: &str) -> Result<Self, InvalidToken> {
        let token = token.trim_start_matches('\u{feff}').trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(InvalidToken);
        }
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| InvalidToken)?;
        // Which also keeps it out of `Debug`.
        authorization.set_sensitive(true);
        Ok(Self { authorization: Some(authorization), ..self })
    }

    pub fn is_encrypted(&self) -> bool {
        self.encryption.is_some()
    }

    /// A channel to one server. It connects when first used.
    pub fn channel(&self, address: Address) -> Channel {
        Channel::new(self.clone(), address)
    }

    /// Starts listening. Connections queue up until the listener is served.
    pub async fn listen(&self, address: &Address) -> io::Result<Listener> {
        Listener::bind(address, self.encryption.clone())
            .await
            .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))
    }

    pub(crate) async fn connect(&self, address: &Address) -> io::Result<Socket> {
        match &self.encryption {
            Some(encryption) => encryption.connect(platform::connect(address).await?, address.host()).await,
            None if self.authorization.is_some() && !address.is_loopback() => {
                Err(io::Error::other("a token is sent only over TLS; name the cluster's CA certificate"))
            }
            None => platform::connect(address).await,
        }
    }

    pub(crate) fn add_token(&self, headers: &mut HeaderMap) {
        if let Some(authorization) = &self.authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
    }
}
