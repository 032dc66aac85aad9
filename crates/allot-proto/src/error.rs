//! Why a message could not be turned into the type that it describes.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the field `{0}` is required")]
    Missing(&'static str),
    #[error("the field `{0}` has a value that this version of Allot does not accept")]
    BadValue(&'static str),
    #[error("{0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Invalid(#[from] allot_rules::Invalid),
}

impl From<DecodeError> for tonic::Status {
    fn from(error: DecodeError) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// Converts a message field that must be present.
pub fn required<W, T>(field: &'static str, wire: Option<W>) -> Result<T, DecodeError>
where
    T: TryFrom<W, Error = DecodeError>,
{
    wire.ok_or(DecodeError::Missing(field))?.try_into()
}
