//! Publishes and reads whole tables, which pass to and from Python through Arrow's PyCapsule
//! interface.

mod cells;
mod columns;
mod publish;
mod read;

pub use self::publish::{PublishOptions, Rows};
pub use self::read::{ReadOptions, Table, read};
