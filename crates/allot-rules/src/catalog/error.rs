//! Why a request is refused. A refused request changes nothing.

use super::{Kind, Lowered, Subject};
use crate::{Invalid, Name, OverrideId};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CatalogError {
    #[error("there is no {subject}{suggestion}")]
    NotFound { subject: Subject, suggestion: String },
    #[error("{subject} has no version {number}; its versions are 1 to {last}")]
    NoSuchVersion { subject: Subject, number: u32, last: u32 },
    #[error("there is no active override {0}; `allot override list` shows those there are")]
    NoSuchOverride(OverrideId),

    #[error(
        "conflict: {what} was changed by {author:?} in revision {revision}, after the revision {expected} \
         that this request is based on; look at it again and retry"
    )]
    Conflict { what: String, author: Name, revision: u64, expected: u64 },
    #[error("the idempotency key {0:?} was already used for a different request; give each request its own")]
    KeyReused(Name),

    #[error("{invalid}")]
    Malformed { subject: Subject, invalid: Invalid },
    #[error("{0} needs a reason; give one with --reason")]
    ReasonNeeded(&'static str),
    #[error("{0}")]
    Invalid(String),

    #[error(
        "{subject} has been in shadow for {} of the required {}; wait, or give --force with --reason",
        span(*.elapsed_ms), span(*.required_ms)
    )]
    TooEarly { subject: Subject, elapsed_ms: u64, required_ms: u64 },
    #[error("{0} has no version in shadow, so there is nothing to promote")]
    NothingInShadow(Subject),
    #[error("{0} has `mode: shadow`, so it is never enforced; remove that line and apply the file first")]
    StaysInShadow(Subject),
    #[error("{0} in the file is not the version that was applied last; apply the file first")]
    NotApplied(Subject),
    #[error(
        "the type of {dimension} cannot be tried in shadow, and the enforced rule {rule:?} uses it; \
         give --enforce with --reason"
    )]
    DimensionInUse { dimension: Subject, rule: Name },
    #[error("{template} still has tenants, such as {tenant:?}; move them to another template first")]
    TemplateInUse { template: Subject, tenant: Name },
    #[error("{subject} belongs to {home:?}, and can be changed only there")]
    OtherHome { subject: Subject, home: Name },
    #[error("this override would lower the limit of {0}; give --yes to confirm")]
    Unconfirmed(Lowered),
    #[error("there can be at most {max} {kind}s; delete some first")]
    TooMany { kind: Kind, max: usize },
}

/// In whole seconds, as `1h 5m 3s`.
pub(super) fn span(ms: u64) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs((ms / 1000) as i64))
}
