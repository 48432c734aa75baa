//! What crosses a boundary: frames, batches, subjects and typed fields. Nothing here does I/O.

pub mod control;
pub mod settings;
pub mod status;
