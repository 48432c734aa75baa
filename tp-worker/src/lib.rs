//! This crate is the worker, the server process for one stream.
//!
//! A message comes in from a socket ([`publisher`]), is sequenced into the ring ([`stream`]), is
//! written and fsynced ([`disk`]), and goes out to a socket ([`subscriber`]). One thread does all
//! the networking and owns all the state, so the only lock on that path is at the hand-off to the
//! disk. Other threads write and fsync, maintain the log, and read for replays.

mod admin;
mod authorization;
mod budget;
mod connections;
mod disk;
mod disk_space;
mod fairness;
mod handshake;
mod heartbeats;
mod meter;
mod peer;
mod previous_log;
mod process;
mod publisher;
mod replay;
mod replicated;
mod ring;
mod selection;
mod server;
mod startup;
mod stream;
mod subscriber;
mod supervised;
mod topic_map;

pub use process::main;
