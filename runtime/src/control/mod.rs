//! Provides the control channel between the supervisor and one child process, and its messages.

mod channel;
mod messages;

pub use channel::*;
pub use messages::*;
