//! Includes the gRPC code that is generated from `discovery.proto` and `admin.proto`.

/// `tpo.discovery.v1`: where a node's streams are.
pub mod discovery {
    tonic::include_proto!("tpo.discovery.v1");
}

/// `tpo.admin.v1`: what an operator asks of a running node.
pub mod admin {
    tonic::include_proto!("tpo.admin.v1");
}

/// The encoded `FileDescriptorSet` of both files, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
