//! Certified senders and listeners. Their programs report all that they do to the `audit`.

mod audit;
mod listener;
mod sender;
mod stage;
mod store;

mod cases;
mod limits;
mod seeds;

pub use self::audit::SharedAudit;
pub use self::listener::ListenerPlan;
pub use self::sender::{Draft, SenderPlan};
pub use self::stage::{Stage, up_to};
