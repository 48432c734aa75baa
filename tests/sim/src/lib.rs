//! Runs the real log and the real publisher window on a simulated disk, from a seed.
//!
//! A [`World`] has one stream, a few publishers and a [`Disk`]. Each step picks one thing to happen:
//! a message, a hop on a connection, a write, a sync, a tick, or a fault. All that becomes durable
//! is read back into a plain model, which holds the log to one rule: each acknowledged
//! message is there once, in its publisher's order; a durable position never changes; a loss is
//! reported; and service returns when the faults end. The [`index`] is held to the log. The same seed always does the same.

mod damage;
mod disk;
mod index;
mod model;
mod publisher;
mod table;
mod worker;
mod world;

use std::collections::BTreeMap;

use anyhow::{Context, Result};

pub use crate::damage::{Damage, corrupt_and_repair, inspect};
pub use crate::disk::{Disk, Fault, Tampering};
pub use crate::world::World;

/// How often each thing has happened.
pub type Counts = BTreeMap<&'static str, u64>;

/// Runs one seed's whole history.
pub fn run(seed: u64) -> Result<Counts> {
    let mut world = World::new(seed);
    world.changes_tables = seed % 2 == 1;
    let history = |world: &mut World| {
        world.run_with_faults()?;
        world.drain()?;
        damage::corrupt_at_random(world)
    };
    let replay = format!("replay it with `cargo run -p tp-sim -- --from {seed} --seeds 1 --trace`");
    history(&mut world).with_context(|| format!("seed {seed} failed; {replay}"))?;
    Ok(world.disk.counts())
}

/// Adds one seed's counts to a total.
pub fn add(total: &mut Counts, counts: Counts) {
    for (name, count) in counts {
        *total.entry(name).or_default() += count;
    }
}

thread_local! {
    /// Whether to print each thing as it is counted.
    pub static TRACE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}
