//! The statuses of calls that fail.

use std::collections::HashMap;
use std::time::Duration;

use allot_net::Backoff;
use allot_rules::catalog::CatalogError;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::bounds::MAX_STATUS_MESSAGE_BYTES;

pub fn no_leader() -> Status {
    Status::unavailable(
        "this node has no leader: a majority of the region's nodes must be up and able to talk",
    )
}

/// Between attempts that wait for a leader.
pub fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(20), Duration::from_millis(200))
}

pub fn missing(field: &str) -> Status {
    Status::invalid_argument(format!("the request needs `{field}`"))
}

pub fn status(error: CatalogError) -> Status {
    use CatalogError as E;
    use Code::{Aborted, FailedPrecondition, InvalidArgument, NotFound};
    let (code, reason, subject) = match &error {
        E::NotFound { subject, .. } | E::NoSuchVersion { subject, .. } => {
            (NotFound, "NOT_FOUND", Some(subject))
        }
        E::NoSuchOverride(_) => (NotFound, "NOT_FOUND", None),
        E::Conflict { .. } => (Aborted, "CONFLICT", None),
        E::KeyReused(_) => (InvalidArgument, "KEY_REUSED", None),

        E::Malformed { subject, .. } => (InvalidArgument, "INVALID", Some(subject)),
        E::ReasonNeeded(_) => (InvalidArgument, "REASON_NEEDED", None),
        E::Invalid(_) => (InvalidArgument, "INVALID", None),
        E::TooEarly { subject, .. } => (FailedPrecondition, "TOO_EARLY", Some(subject)),
        E::NothingInShadow(subject) => (FailedPrecondition, "NOTHING_IN_SHADOW", Some(subject)),
        E::StaysInShadow(subject) => (FailedPrecondition, "STAYS_IN_SHADOW", Some(subject)),
        E::NotApplied(subject) => (FailedPrecondition, "NOT_APPLIED", Some(subject)),
        E::DimensionInUse { dimension: subject, .. } | E::TemplateInUse { template: subject, .. } => {
            (FailedPrecondition, "IN_USE", Some(subject))
        }
        E::OtherHome { subject, .. } => (FailedPrecondition, "OTHER_HOME", Some(subject)),
        E::Unconfirmed(_) => (FailedPrecondition, "UNCONFIRMED", None),
        E::TooMany { .. } => (FailedPrecondition, "TOO_MANY", None),
    };
    let metadata = subject.into_iter().flat_map(|subject| {
        [
            ("kind".to_owned(), subject.kind.to_string()),
            ("name".to_owned(), shortened(subject.name.to_string())),
        ]
    });
    let path = match &error {
        E::Malformed { invalid, .. } => Some(("path".to_owned(), invalid.path.join("/"))),
        _ => None,
    };
    let details =
        ErrorDetails::with_error_info(reason, "allot", metadata.chain(path).collect::<HashMap<_, _>>());
    Status::with_error_details(code, shortened(error.to_string()), details)
}

/// Cuts out the middle, where the names are, and keeps the cause and the next step.
fn shortened(mut text: String) -> String {
    if text.len() > MAX_STATUS_MESSAGE_BYTES {
        let half = MAX_STATUS_MESSAGE_BYTES / 2;
        text.replace_range(text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half), "...");
    }
    text
}

pub fn bad_page_token() -> Status {
    Status::invalid_argument("`page_token` is not one that this service gave out; start again without one")
}
