//! Generated gRPC code and its conversions.

/// The public API, from `proto/allot/v1`.
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("allot.v1");
}

/// Describes [`v1`] and what it imports, comments included, for reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
