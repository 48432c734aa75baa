//! Framed connections between clients and workers, and the channel between a supervisor and its
//! children.

mod connection;
pub mod control;
mod error;
pub mod logging;
mod reader;
mod writer;

pub use connection::{Connection, HANDSHAKE_TIME};
pub use error::NetError;
pub use reader::{Frame, FrameReader};
pub use writer::FrameWriter;
