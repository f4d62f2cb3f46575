//! What `build.rs` makes of the `.proto` files.

/// Both files with their imports, for reflection.
pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every event is a message, and is encoded at once"
)]
pub(crate) mod v1 {
    tonic::include_proto!("nearwire.v1");
}

pub(crate) mod worker_service {
    // It has no package.
    tonic::include_proto!("_");
}
