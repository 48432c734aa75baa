//! Serves q's connections, on one thread.
//!
//! Each connection is a `session` with a publisher and a subscriber of its own, which sign in to the
//! worker with that connection's token. So the worker enforces every grant, and a slow subscriber is
//! one more cursor there. Only the `day_log` is shared.

mod answer;
mod context;
mod day_log;
mod feed;
mod inbox;
mod log_files;
mod outbox;
mod peer;
mod process;
mod reply;
mod selection;
mod session;
mod subscription;

pub use process::main;
