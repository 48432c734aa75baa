//! These helpers are shared by the fuzz targets. A checksum would reject nearly every random input,
//! so the targets make [`edits`] to the files of a valid [`history`], and then [`seal`] them again.

pub mod edits;
pub mod exercise;
pub mod history;
pub mod seal;
pub mod tables;

pub use tp_log::Memory;

/// Each file's bytes, by name.
pub type Files = std::collections::BTreeMap<String, Vec<u8>>;
