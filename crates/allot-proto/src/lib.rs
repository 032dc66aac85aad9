//! Generated gRPC code and its conversions.

mod admin;
mod error;
mod lease;
mod rules;
mod usage;

pub use admin::USER_METADATA;
pub use error::{DecodeError, required};
pub use lease::{MAX_KEY_VALUES_BYTES, bucket_key};

/// The public API, from `proto/allot/v1`.
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("allot.v1");
}

/// The internal API between regions, from `proto/allot/link`.
pub mod link {
    tonic::include_proto!("allot.link.v1");
}

/// Envoy's rate limit service, from `proto/envoy`.
pub mod envoy {
    tonic::include_proto!("envoy.service.ratelimit.v3");

    /// A descriptor's entry. Envoy copies a client's header into it whatever the bytes are, and fails open
    /// on a call that cannot be decoded, so these `string` fields must not insist on UTF-8.
    #[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
    pub struct Entry {
        #[prost(bytes = "bytes", tag = "1")]
        pub key: bytes::Bytes,
        #[prost(bytes = "bytes", tag = "2")]
        pub value: bytes::Bytes,
    }
}

/// Describes [`v1`], [`envoy`] and what they import, comments included, for reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
