//! Certified delivery: `tpo bus pub` and `tpo bus sub` with `--certified`, and `tpo bus ledger`.

mod args;
pub mod ledger;
mod listen;
mod publish;
mod removal;
mod reporter;

pub use self::args::{ParticipantArgs, SenderArgs};
pub use self::listen::listen;
pub use self::publish::publish;
