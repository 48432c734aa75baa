//! Members and monitors of a fault-tolerant group.

mod programs;
mod team;

mod cases;
mod seeds;

pub use self::team::{TERMS, Team};
