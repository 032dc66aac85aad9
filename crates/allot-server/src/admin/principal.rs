//! Who is calling.

use allot_rules::Name;
use percent_encoding::percent_decode;
use tonic::Request;

/// The author of what a call changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    pub name: Name,
}

impl Principal {
    /// The name that the client states.
    pub fn of<T>(request: &Request<T>) -> Self {
        let stated = request.metadata().get(allot_proto::USER_METADATA).filter(|name| !name.is_empty());
        let name =
            stated.map_or("anonymous".into(), |name| percent_decode(name.as_bytes()).decode_utf8_lossy());
        Self { name: name.into() }
    }
}
