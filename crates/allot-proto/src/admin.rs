//! Conversions for the admin service.

use allot_rules::catalog::Kind;

use crate::v1;

/// The request metadata that names the caller, percent-encoded.
pub const USER_METADATA: &str = "allot-user";

impl From<Kind> for v1::Kind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Dimension => Self::Dimension,
            Kind::Rule => Self::Rule,
            Kind::Template => Self::Template,
            Kind::Tenant => Self::Tenant,
        }
    }
}

impl From<v1::Kind> for Option<Kind> {
    fn from(wire: v1::Kind) -> Self {
        Kind::ALL.into_iter().find(|kind| v1::Kind::from(*kind) == wire)
    }
}
