//! Accepts and reads client connections for the workers and the bus daemon. Each of those serves
//! many connections on one thread, within a bound on its memory.

mod acceptor;
mod connection;
mod frame_limits;
mod memory_budget;

pub use acceptor::{ConnectionSlot, accept, accept_with_greeting, bind, listen};
pub use connection::{CloseReason, serve_connection, unexpected_request};
pub use frame_limits::{read_frame, read_hello, read_request};
pub use memory_budget::{MemoryBudget, Reservation};
