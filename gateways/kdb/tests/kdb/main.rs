//! The parts of the gateway that do no I/O.

mod codec;
mod q;
mod requests;
mod rows;
