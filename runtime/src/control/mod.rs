//! The control channel between the supervisor and one child process, and the messages on it.

mod channel;
mod messages;

pub use channel::*;
pub use messages::*;
