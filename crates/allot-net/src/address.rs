//! Where to listen or connect.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `host:port`, or `unix:PATH` for a Unix socket.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Address {
    /// A host name is resolved anew for every connection.
    Tcp(String),
    Unix(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address: {cause}; write host:port, such as 127.0.0.1:7400, or unix:PATH")]
pub struct AddressError {
    text: String,
    cause: &'static str,
}

impl Address {
    /// The host, without the brackets of an IPv6 address. A Unix socket is on `localhost`.
    pub fn host(&self) -> &str {
        match self {
            Self::Tcp(text) => {
                text.rsplit_once(':').map_or(&**text, |(host, _)| host).trim_matches(['[', ']'])
            }
            Self::Unix(_) => "localhost",
        }
    }

    /// Whether only this machine can reach the address.
    pub fn is_loopback(&self) -> bool {
        is_loopback_host(self.host())
    }
}

pub(crate) fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let error = |cause| Err(AddressError { text: text.to_owned(), cause });
        if let Some(path) = text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
            return if path.is_empty() { error("the path is missing") } else { Ok(Self::Unix(path.into())) };
        }
        if text.contains('/') {
            return error("it looks like a URL or a path");
        }
        let Some((host, port)) = text.rsplit_once(':') else { return error("the port is missing") };
        if port.parse::<u16>().is_err() {
            return error("the port is not a number up to 65535");
        }
        let is_name =
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !is_name && text.parse::<SocketAddr>().is_err() {
            return error("the host is not a name, an IPv4 address or an IPv6 address in brackets");
        }
        Ok(Self::Tcp(text.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(text) => formatter.pad(text),
            Self::Unix(path) => formatter.pad(&format!("unix:{}", path.display())),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp(address.to_string())
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_parse_and_know_whether_they_are_local() {
        for (text, is_loopback) in [
            ("127.0.0.1:7400", true),
            (" localhost:1 ", true),
            ("[::1]:7400", true),
            ("unix:/run/allot.sock", true),
            ("0.0.0.0:7400", false),
            ("allot-0.allot.svc:7400", false),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.to_string().as_str(), address.is_loopback()), (text.trim(), is_loopback));
        }
    }

    #[test]
    fn a_bad_address_says_why() {
        for (text, cause) in [
            ("localhost", "port is missing"),
            ("http://localhost:7400", "URL"),
            ("localhost:70000", "65535"),
            (":7400", "host"),
            ("::1:7400", "brackets"),
            ("unix:", "path is missing"),
        ] {
            assert!(text.parse::<Address>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
