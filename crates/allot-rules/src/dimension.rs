//! What the type of a dimension does to its values.

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use smallvec::SmallVec;

use crate::{DimensionType, Invalid};

/// Room to build a key without allocating. Only an unusually long one spills to the heap.
pub(crate) type Scratch = SmallVec<[u8; 256]>;

impl DimensionType {
    /// By default, one bucket for each IPv4 address, and for each IPv6 /64, which is what one subscriber gets.
    pub fn ip(v4_prefix: Option<u32>, v6_prefix: Option<u32>) -> Result<Self, Invalid> {
        let bits =
            |prefix: Option<u32>, default| prefix.map_or(default, |bits| bits.try_into().unwrap_or(u8::MAX));
        let kind = Self::Ip { v4_prefix: bits(v4_prefix, 32), v6_prefix: bits(v6_prefix, 64) };
        kind.validate().map(|()| kind)
    }

    /// The one spelling of all the values that share a bucket with this one. `None` for a value that is
    /// not of the type, which counts as missing.
    pub fn normalize(self, value: &str) -> Option<String> {
        let mut normal = Scratch::new();
        self.append_normal(value, &mut normal)?;
        Some(String::from_utf8_lossy(&normal).into_owned())
    }

    /// Appends nothing for a value that is not of the type.
    pub(crate) fn append_normal(self, value: &str, out: &mut Scratch) -> Option<()> {
        let start = out.len();
        match self {
            Self::Exact => out.extend_from_slice(value.as_bytes()),
            Self::FoldCase if value.is_ascii() => {
                out.extend_from_slice(value.as_bytes());
                out[start..].make_ascii_lowercase();
            }
            Self::FoldCase => {
                // Going through upper case joins the letters that have two lower cases, such as σ and ς.
                let upper = value.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
                upper.flat_map(char::to_lowercase).try_for_each(|c| Text(out).write_char(c)).ok()?;
            }
            // The parser accepts only one spelling of an IPv4 address, so there is nothing to rewrite.
            Self::Ip { v4_prefix: 32, .. } if value.parse::<Ipv4Addr>().is_ok() => {
                out.extend_from_slice(value.as_bytes());
            }
            Self::Ip { v4_prefix, v6_prefix } => {
                let address = parse_address(value)?;
                let network =
                    IpNet::new(address, if address.is_ipv4() { v4_prefix } else { v6_prefix }).ok()?;
                if network.prefix_len() == network.max_prefix_len() {
                    write!(Text(out), "{address}").ok()?;
                } else {
                    write!(Text(out), "{}", network.trunc()).ok()?;
                }
            }
        }
        Some(())
    }
}

struct Text<'a>(&'a mut Scratch);

impl Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

/// Reads an address as proxies give it, with or without a port, or as a key shows it, with a prefix length.
pub(crate) fn parse_address(value: &str) -> Option<IpAddr> {
    let value = value.trim_ascii();
    let address = (value.parse::<IpAddr>().ok())
        .or_else(|| value.parse::<SocketAddr>().ok().map(|socket| socket.ip()))
        .or_else(|| value.strip_prefix('[')?.strip_suffix(']')?.parse().ok())
        .or_else(|| value.parse::<IpNet>().ok().map(|network| network.addr()))?;
    Some(address.to_canonical())
}

/// Reads a pattern of an `ip` dimension: a network, or one address.
pub(crate) fn parse_network(pattern: &str) -> Option<IpNet> {
    let network =
        pattern.parse::<IpNet>().or_else(|_| pattern.parse::<IpAddr>().map(IpNet::from)).ok()?.trunc();
    match network.addr().to_canonical() {
        // Addresses mapped into IPv6 are read as IPv4, so their networks must be too.
        address if address != network.addr() => IpNet::new(address, network.prefix_len() - 96).ok(),
        _ => Some(network),
    }
}
