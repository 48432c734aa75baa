//! One stream's server.
//!
//! A message goes one way: socket ([`publisher`]), sequencer and ring ([`stream`]), disk ([`disk`]),
//! socket ([`subscriber`]). One thread does all the networking and owns all the state, so the only
//! lock on that way is at the hand-over to the disk. Other threads write and sync, do chores, and
//! read for replays.

mod budget;
mod connection;
mod disk;
mod meter;
mod peer;
mod permit;
mod pick;
mod previous_log;
mod process;
mod publisher;
mod questions;
mod replay;
mod replicated;
mod ring;
mod room;
mod roster;
mod server;
mod share;
mod startup;
mod stream;
mod subscriber;
mod supervised;
mod topic_map;

pub use process::main;
