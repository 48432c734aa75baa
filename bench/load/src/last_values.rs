//! Loads a table with rows over many topics, and times what the index answers about them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep_until};
use tp_client::{Client, Decimal, Event, Start, SubscriberBuilder, Timestamp};

use crate::args::Args;

/// One topic in this many speaks only once, among the first so many rows.
const QUIET_SHARE: usize = 100;
const EARLY_ROWS: usize = 1_000_000;

pub const ROUNDS: usize = 15;

/// Publishes trades of `--topics` symbols at random, each symbol at least once.
pub async fn feed(args: &Args) -> Result<Value> {
    let (count, topics) = (args.messages as usize, args.topics as usize);
    let symbols = Vec::from_iter((0..topics).map(|it| format!("S{it:07}")));
    let (quiet, busy) =
        symbols.split_at(if args.rate.is_some() { 0 } else { topics / QUIET_SHARE });
    let spacing = (EARLY_ROWS.min(count) / quiet.len().max(1)).max(1);
    let (mut quiet, mut unused, mut random) =
        (quiet.iter(), busy.iter(), fastrand::Rng::with_seed(1));
    let publisher = Client::new(&args.address)?.publisher(&args.stream).connect().await?;
    let (table, price) = (publisher.table("trade")?, "231.45".parse::<Decimal>()?);
    let (began, mut time, mut next_quiet) = (Instant::now(), Timestamp::now(), 0);
    for row in 0..count {
        if row % 100 == 0 {
            if let Some(rate) = args.rate {
                sleep_until((began + Duration::from_secs(row as u64) / rate).into()).await;
            }
            time = Timestamp::now();
        }
        let rare =
            if row == next_quiet { quiet.next().inspect(|_| next_quiet += spacing) } else { None };
        let sym =
            rare.or_else(|| unused.next()).unwrap_or_else(|| &busy[random.usize(..busy.len())]);
        let (seq, sym) = (row as i64 + 1, sym.as_str());
        let cells = [time.into(), seq.into(), sym.into(), price.into(), 100.into(), "XNYS".into()];
        publisher.publish_row(&table, &cells).await?;
    }
    ensure!(publisher.close().await?.stored == count as u64, "not every row was stored");
    Ok(json!({"rate": count as f64 / began.elapsed().as_secs_f64()}))
}

/// Gives the median milliseconds of each question about what [`feed`] stored, connecting included.
pub async fn ask(args: &Args) -> Result<Value> {
    let client = Client::new(&args.address)?;
    let stored = client.subscriber(&args.stream).until_end(true);
    let (all, topics) = (stored.clone().start(Start::Earliest), u64::from(args.topics));
    let mut times: [Vec<f64>; 4] = Default::default();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let listed = client.admin(&args.stream).topics([">"]).await?;
        times[0].push(began.elapsed().as_secs_f64() * 1e3);
        let messages: u64 = listed.iter().map(|it| it.messages).sum();
        ensure!(
            (listed.len() as u64, messages) == (topics, args.messages.into()),
            "the list is wrong"
        );
        times[1].push(time_reading(stored.clone().start(Start::Snapshot), topics).await?);
        times[2].push(time_reading(all.clone().filter("trade.absent"), 0).await?);
        times[3].push(time_reading(all.clone(), args.messages.into()).await?);
    }
    let [topics, snapshot, absent, replay] = times.map(median);
    Ok(json!({"topics": topics, "snapshot": snapshot, "absent": absent, "replay": replay}))
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_unstable_by(f64::total_cmp);
    times[times.len() / 2]
}

pub async fn time_reading(builder: SubscriberBuilder, expected: u64) -> Result<f64> {
    let (began, mut count) = (Instant::now(), 0);
    let mut subscriber = builder.connect().await?;
    while let Some(event) = subscriber.next().await? {
        count += u64::from(matches!(event, Event::Message(_)));
        while subscriber.next_in_batch().is_some() {
            count += 1;
        }
    }
    ensure!(count == expected, "{count} messages came, and not {expected}");
    Ok(began.elapsed().as_secs_f64() * 1e3)
}

/// Conflates at `--rate` messages a second, until it has the feed's last row. A topic is as stale as
/// the value that the reader holds is old, which is greatest just before that is replaced.
pub async fn screen(args: &Args) -> Result<Value> {
    let builder = Client::new(&args.address)?.subscriber(&args.stream);
    let mut subscriber = builder.start(Start::Snapshot).conflate(true).connect().await?;
    let mut pace = interval(Duration::from_secs(1) / args.rate.unwrap_or(1));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut held, mut worst, mut taken) = (std::collections::HashMap::new(), Duration::ZERO, 0);
    while let Some(event) = subscriber.next().await? {
        let Event::Message(message) = event else { continue };
        let replaced = held.insert(message.topic().to_owned(), message.time());
        worst = worst.max(Timestamp::now().since(replaced.unwrap_or(message.time())));
        taken += 1;
        if message.position().get() == u64::from(args.messages) {
            break;
        }
        pace.tick().await;
    }
    Ok(json!({"staleMillis": worst.as_secs_f64() * 1e3, "taken": taken}))
}
