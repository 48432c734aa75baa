//! The bus, on real nodes: on one host through the library and the commands, and between hosts that
//! are network namespaces.

mod bursts;
pub mod capture;
mod certified;
mod certified_commands;
mod commands;
mod delivery;
mod encryption;
mod faults;
mod ft;
pub mod grants;
mod groups;
mod hosts;
mod interfaces;
pub mod lan;
mod local;
mod node;
mod peers;
mod programs;
mod queues;
pub mod rendezvous;
mod republish;
mod requests;
mod routes;
mod subjects;
