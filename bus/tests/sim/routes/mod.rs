//! Networks joined by routes.
//!
//! `world` runs real daemons on several networks, with a `wire` for each link. The `audit` holds
//! what each listener got against what was sent, and against the `plan` of what may cross.

mod audit;
mod daemon;
mod plan;
mod wire;
mod world;

mod cases;
mod nonsense;
mod queues;
mod seeds;
