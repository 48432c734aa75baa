//! Loads a table with a session of trades whose prices wander, and times a query by header time.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use tp_client::{Client, Decimal, Start, Timestamp};

use crate::args::Args;
use crate::last_values::{ROUNDS, median, time_reading};

const OPEN: Timestamp = Timestamp::from_nanos(1_768_487_400_000_000_000);

/// With this mean, 50 million trades take six and a half hours.
const GAP_NANOS: u64 = 468_000;

const WINDOW: Duration = Duration::from_secs(300);
const VENUES: [&str; 4] = ["XNYS", "XNAS", "ARCX", "BATS"];

/// The time and the symbol's number of each trade. Times are up to a millisecond out of order.
fn trades(args: &Args) -> impl Iterator<Item = (Timestamp, usize)> {
    let (mut random, topics) = (Rng::with_seed(1), args.topics as usize);
    (0..u64::from(args.messages)).map(move |row| {
        let nanos = row * GAP_NANOS + random.u64(..1_000_000);
        (OPEN.plus(Duration::from_nanos(nanos)), random.usize(..topics))
    })
}

pub async fn feed(args: &Args) -> Result<Value> {
    let mut random = Rng::with_seed(2);
    let symbol = |it| (format!("S{it:07}"), random.i64(1000..50_000));
    let mut symbols = Vec::from_iter((0..args.topics).map(symbol));
    let publisher = Client::new(&args.address)?.publisher(&args.stream).connect().await?;
    let table = publisher.table("trade")?;
    for (seq, (time, at)) in (1_i64..).zip(trades(args)) {
        let (sym, cents) = &mut symbols[at];
        *cents = (*cents + random.i64(-2..=2)).max(1);
        let price = Decimal::new(i128::from(*cents) * 100, 4)?;
        let (size, venue) = (100 * random.i32(1..=10), VENUES[random.usize(..VENUES.len())]);
        let sym = sym.as_str();
        let cells = [time.into(), seq.into(), sym.into(), price.into(), size.into(), venue.into()];
        publisher.publish_row(&table, &cells).await?;
    }
    ensure!(
        publisher.close().await?.stored == u64::from(args.messages),
        "not every row was stored"
    );
    Ok(json!({}))
}

/// Gives the median milliseconds of each, connecting included.
pub async fn ask(args: &Args) -> Result<Value> {
    let from = OPEN.plus(Duration::from_nanos(u64::from(args.messages) * GAP_NANOS / 2));
    let until = from.plus(WINDOW);
    let rows = trades(args).filter(|it| it.1 == 0 && (from..until).contains(&it.0)).count() as u64;
    let all = Client::new(&args.address)?.subscriber(&args.stream);
    let all = all.start(Start::Earliest).until_end(true);
    let (mut window, mut replay) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let one = all.clone().filter("trade.S0000000").between(from, until);
        window.push(time_reading(one, rows).await?);
        replay.push(time_reading(all.clone(), args.messages.into()).await?);
    }
    Ok(json!({"window": median(window), "replay": median(replay), "rows": rows}))
}
