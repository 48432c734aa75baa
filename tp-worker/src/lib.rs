//! This crate is the worker, the server process for one stream. Its folders follow a message:
//!
//! 1. [`connection`] signs a client in.
//! 2. [`ingest`] reads a publisher's batch, and gives it to the sequencer in [`stream`].
//! 3. [`commit`] writes and fsyncs it, and releases its acknowledgement.
//! 4. [`fan_out`] keeps it in the ring, and matches it against the live subscribers' filters.
//! 5. [`subscriber`] sends it, from the ring or from a [`replay`] of the files.
//! 6. [`index`] counts it, and keeps it as its topic's last value.
//!
//! All tasks run on one [event loop](event_loop), one at a time, so they share state with no lock.

mod admin;
mod budget;
mod commit;
mod connection;
mod days;
mod event_loop;
mod fan_out;
mod index;
mod ingest;
mod previous_log;
mod process;
mod replay;
mod server;
mod startup;
mod stream;
mod subscriber;
mod supervised;

pub use process::main;
