//! The load generator behind `tpo bench`, `tpo bus bench` and `tp-load`.
//!
//! A [`Plan`] says what to send and when. [`run`] sends it through a [`Driver`], which is the
//! client of one kind of server, and a [`Checker`] verifies and times every message that comes
//! back. The drivers for other products are in `tp-load`, so that `tpo` does not compile them.

#![allow(async_fn_in_trait, reason = "each future stays on the thread that made it")]

mod checker;
mod client;
mod command;
mod driver;
mod packing;
mod plan;
mod progress;
mod run;
mod threads;

pub use self::checker::{Checker, Latencies, micros};
pub use self::command::{measure_bus, measure_stream};
pub use self::driver::{Driver, Receiver, Sender};
pub use self::packing::pack;
pub use self::plan::{BENCH_PREFIX, Format, Load, Plan, Scratch, TRADE_PREFIX};
pub use self::run::{Outcome, replay, run};
pub use self::threads::{block_on, both_ends};
