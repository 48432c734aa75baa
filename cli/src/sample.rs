//! `tpo sample` prints made-up trades as CSV, to try `tpo import` on.

use std::io::Write;

use jiff::SignedDuration;
use jiff::civil::date;

use crate::format::buffered_stdout;

/// Each symbol, and its opening price in cents.
const STOCKS: [(&str, u32); 6] = [
    ("IBM", 23_140),
    ("AAPL", 25_805),
    ("MSFT", 47_230),
    ("BRK.B", 49_815),
    ("KO", 6_990),
    ("F", 1_325),
];
const VENUES: [&str; 3] = ["NYSE", "NASDAQ", "ARCA"];

#[derive(clap::Args)]
pub struct Args {
    /// How many trades to print. There are about ten to a second
    #[arg(long, value_name = "N", default_value_t = 3000)]
    rows: u32,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (mut out, mut random, mut stocks) =
        (buffered_stdout(), fastrand::Rng::with_seed(1), STOCKS);
    let mut time = date(2026, 1, 15).at(14, 30, 0, 0);
    writeln!(out, "time,seq,sym,price,size,venue")?;
    for number in 1..=args.rows {
        time += SignedDuration::from_micros(random.i64(1..200_000));
        let (symbol, cents) = &mut stocks[random.usize(..STOCKS.len())];
        *cents = cents.saturating_add_signed(random.i32(-3..=3)).max(100);
        let (size, venue) = (100 * random.u32(1..=20), VENUES[random.usize(..VENUES.len())]);
        let (dollars, cents) = (*cents / 100, *cents % 100);
        writeln!(out, "{time:.6}Z,{number},{symbol},{dollars}.{cents:02},{size},{venue}")?;
    }
    Ok(out.flush()?)
}
