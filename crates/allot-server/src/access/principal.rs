//! Who is calling.

use std::fmt;
use std::str::FromStr;

use allot_raft::codec;
use allot_rules::Name;
use axum::http::{HeaderMap, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Peer,
    Edge,
    Viewer,
    Owner,
    OnCall,
    Admin,
}

impl Role {
    pub const ALL: [Self; 6] = [Self::Peer, Self::Edge, Self::Viewer, Self::Owner, Self::OnCall, Self::Admin];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Peer => "peer",
            Self::Edge => "edge",
            Self::Viewer => "viewer",
            Self::Owner => "owner",
            Self::OnCall => "on-call",
            Self::Admin => "admin",
        }
    }

    pub fn join(roles: &[Self], separator: &str) -> String {
        roles.iter().map(|role| role.name()).collect::<Vec<_>>().join(separator)
    }

    /// The URI by which a certificate gives this role to `name`.
    pub fn certificate_uri(self, name: &str) -> String {
        format!("allot://{self}/{name}")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let role = Self::ALL.into_iter().find(|role| role.name() == text);
        role.ok_or_else(|| format!("the roles are {}", Self::join(&Self::ALL, ", ")))
    }
}

/// A caller. Its name is recorded as the author of what it changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    pub name: Name,
    pub roles: Vec<Role>,
    /// The services of an owner.
    pub services: Vec<Name>,
}

impl Principal {
    /// The caller that the gate let in. A request that has not passed the gate has no roles.
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        let nobody = || Self { name: "anonymous".into(), roles: Vec::new(), services: Vec::new() };
        request.extensions().get().cloned().unwrap_or_else(nobody)
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Whether it may change the rules of `service`.
    pub fn owns(&self, service: &str) -> bool {
        self.has(Role::Admin)
            || (self.has(Role::Owner) && self.services.iter().any(|owned| &**owned == service))
    }

    /// Reads URIs made by [`Role::certificate_uri`], and ignores any others.
    pub fn from_certificate(uris: &[String]) -> Option<Self> {
        let grants = uris.iter().filter_map(|uri| {
            let (role, name) = uri.strip_prefix("allot://")?.split_once('/')?;
            Some((role.parse::<Role>().ok()?, name)).filter(|_| !name.is_empty())
        });
        let (roles, names): (Vec<_>, Vec<_>) = grants.unzip();
        Some(Self { name: (*names.first()?).into(), roles, services: Vec::new() })
    }

    pub(super) fn self_declared(headers: &HeaderMap) -> Self {
        let stated = headers.get(allot_proto::USER_METADATA).filter(|name| !name.is_empty());
        let name =
            stated.map_or("anonymous".into(), |name| percent_decode(name.as_bytes()).decode_utf8_lossy());
        Self { name: name.into(), roles: Role::ALL.into(), services: Vec::new() }
    }

    pub(super) fn to_header(&self) -> HeaderValue {
        let text = percent_encode(&codec::encode(self), NON_ALPHANUMERIC).to_string();
        text.try_into().expect("percent-encoding leaves only printable ASCII")
    }

    pub(super) fn from_header(header: &HeaderValue) -> Option<Self> {
        codec::decode(&percent_decode(header.as_bytes()).collect::<Vec<_>>()).ok()
    }
}
