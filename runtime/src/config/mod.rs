//! Defines the settings that the supervisor reads from `ems.yaml` and sends to its children. Those
//! of a stream's own log are in [`tp_log::settings`].

pub mod bus;
pub mod forwarding;
pub mod jetstream;
pub mod kdb;
