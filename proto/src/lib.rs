//! What crosses a boundary: frames, batches, subjects and typed fields. Nothing here does I/O.

pub mod control;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod settings;
pub mod status;
