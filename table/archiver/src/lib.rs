//! This crate is `tp-archive`, which writes a stream's finished days as Parquet files.
//!
//! It is an ordinary client of its stream, and keeps nothing in memory that a crash could lose. The
//! archive's manifests say which messages it has, and the log is told only once they are durable.
//!
//! [`process`] answers the supervisor, while [`archiver`] goes through the days on a thread of its own.
//! [`plan`] decides what a day still needs, [`part_writer`] writes that, and [`folder`] makes it appear.

mod archiver;
mod folder;
mod part_writer;
mod plan;
mod process;

pub use process::main;
