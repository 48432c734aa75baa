//! What crosses a boundary: frames, batches, subjects and typed fields. Nothing here does I/O.

pub mod access;
pub mod batch;
pub mod bus;
pub mod clock;
pub mod control;
pub mod fields;
pub mod frame;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod latency;
pub mod position;
pub mod question;
pub mod record;
pub mod replication;
pub mod settings;
pub mod status;
pub mod subject;
pub mod template;
pub mod time;
pub mod wire;
