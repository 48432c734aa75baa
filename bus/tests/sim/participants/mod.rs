//! The client's state machines, on daemons with the real routing and the real protocol.
//!
//! A `process` drives one machine as the client's port does, a `host` has a daemon and some of
//! those, and the `world` has the hosts. The programs, with their checks and tests, are under
//! `certified` and `group`.

mod bystander;
mod host;
mod process;
mod world;

mod certified;
mod group;
mod nonsense;
