//! Runs the log simulation for many seeds from the command line, and prints each fault's count.

use anyhow::{Result, anyhow};
use clap::Parser;
use tp_sim::Counts;

/// Runs the log on a simulated disk, and stops at the first seed that breaks a guarantee.
#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Print each event
    #[arg(long)]
    trace: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    tp_sim::TRACE.set(args.trace);
    let mut total = Counts::new();
    for seed in args.from..args.from.saturating_add(args.seeds) {
        let outcome = std::panic::catch_unwind(|| tp_sim::run(seed));
        tp_sim::add(&mut total, outcome.map_err(|_| anyhow!("seed {seed} panicked"))??);
    }
    for (name, count) in total {
        println!("{count:>12}  {name}");
    }
    println!("{} seeds, no violation", args.seeds);
    Ok(())
}
