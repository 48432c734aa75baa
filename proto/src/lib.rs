//! This crate defines the wire and record formats: frames, batches, subjects, typed fields, tables
//! and the messages of each protocol. Nothing here does I/O.

pub mod admin;
pub mod batch;
pub mod bus;
pub mod calendar;
mod cbor;
pub mod days;
pub mod decimal;
pub mod fields;
pub mod frame;
pub mod latency;
pub mod packed;
pub mod position;
pub mod record;
mod refusal;
pub mod stats;
pub mod subject;
pub mod table;
pub mod template;
pub mod time;
pub mod token;
pub mod utf8;
pub mod varint;
pub mod wire;
pub mod word;
