//! The kdb+ gateway, `tp-kdb`, through which a stream answers as kdb+tick's tickerplant does.
//!
//! [`codec`] reads and writes q's values, frames and logs. [`rows`] converts between those values and
//! the rows of tables, and [`request`] recognises what q's programs ask. None of them does I/O. The
//! `server` joins them to sockets, and to the stream as an ordinary client.

pub mod codec;
pub mod request;
pub mod rows;
mod server;

pub use server::main;
