//! Framed connections between clients and workers, and the channel between a supervisor and its
//! children.

pub mod control;
pub mod logging;
