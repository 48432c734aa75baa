//! The commands for certified delivery: `--certified` on `pub` and `sub`, and `tpo bus ledger`.

mod args;
pub mod ledger;
mod listen;
mod publish;
mod remove_listener;
mod reporter;

pub use self::args::{ParticipantArgs, SenderArgs};
pub use self::listen::listen;
pub use self::publish::publish;
