//! Runs a randomized test for many seeds.
//!
//! `TPO_BUS_SEED` is the first seed, and `TPO_BUS_SEEDS` is how many to run. One seed alone is
//! traced.

use std::collections::BTreeMap;

/// How often each thing has happened.
pub type Counts = BTreeMap<&'static str, u64>;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// `run` is given a seed, and whether to trace it.
pub fn sweep(quick_seeds: u64, run: fn(u64, bool) -> Counts) {
    let (first, mut totals) = (setting("TPO_BUS_SEED"), Counts::new());
    let seeds = setting("TPO_BUS_SEEDS").unwrap_or(if first.is_some() { 1 } else { quick_seeds });
    for seed in (first.unwrap_or(0)..).take(seeds as usize) {
        let counts = std::panic::catch_unwind(|| run(seed, seeds == 1));
        for (name, count) in
            counts.unwrap_or_else(|_| panic!("replay this with TPO_BUS_SEED={seed}"))
        {
            *totals.entry(name).or_default() += count;
        }
    }
    println!("{seeds} seeds: {totals:#?}");
    assert!(
        seeds < quick_seeds || totals.values().all(|&count| count > 0),
        "some fault never happened"
    );
}
