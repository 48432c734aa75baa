//! The clients through which `tp-load` drives each server.
//!
//! tpo is driven through its public client. Redis and NATS are driven in their own text protocols,
//! with no allocation for each message, so that no client library can be their bottleneck. ZeroMQ
//! has no server, so its library is what is measured.

pub mod bus;
pub mod certified;
pub mod epgm;
pub mod nats;
pub mod nats_cluster;
pub mod packed;
pub mod redis;
pub mod relay;
pub mod rendezvous;
mod socket;
pub mod stream;
mod zmq;
