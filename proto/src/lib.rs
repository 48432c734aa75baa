//! What crosses a boundary: frames, batches, subjects and typed fields. Nothing here does I/O.

pub mod admin;
pub mod batch;
pub mod bus;
pub mod fields;
pub mod frame;
pub mod latency;
pub mod position;
pub mod record;
pub mod stats;
pub mod subject;
pub mod template;
pub mod time;
pub mod token;
pub mod wire;
