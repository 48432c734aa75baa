//! Publishes the trades of `tpo sample` with one call each, as rows of a table or as typed fields.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tp_client::{
    Client, Decimal, Event, Fields, Header, Publisher, Start, Timestamp, Value, topic,
};

use crate::args::{Args, Work};

pub struct Trade<'a> {
    pub time: Timestamp,
    pub sym: &'a str,
    topic: String,
    price: Decimal,
    /// The same price.
    pub float: f64,
    pub size: i64,
    pub venue: &'a str,
}

/// The file's trades are sent over and over, until there have been `--messages`.
pub async fn run(args: &Args) -> Result<serde_json::Value> {
    let text = std::fs::read_to_string(args.file.as_ref().context("give the trades as --file")?)?;
    let trades = text.lines().skip(1).map(parse).collect::<Result<Vec<_>>>()?;
    let (client, count) = (Client::new(&args.address)?, i64::from(args.messages));
    let publisher = client.publisher(&args.stream).connect().await?;
    let (began, numbered) = (Instant::now(), (1..=count).zip(trades.iter().cycle()));
    match args.work {
        Work::LoneRows => return time_rows(&client, &args.stream, &publisher, numbered).await,
        Work::Rows => publish_rows(&publisher, numbered).await?,
        _ => publish_fields(&publisher, numbered).await?,
    }
    let stored = publisher.close().await?.stored;
    let rate = count as f64 / began.elapsed().as_secs_f64();

    let mut end = client.subscriber(&args.stream).start(Start::Last(1)).connect().await?;
    let Some(Event::Message(last)) = end.next().await? else { bail!("nothing was stored") };
    let is_last = last.fields()?.get("seq") == Some(&count.into());
    ensure!(is_last && stored == count as u64, "what was stored is not what was sent");
    Ok(json!({"rate": rate}))
}

pub fn parse(line: &str) -> Result<Trade<'_>> {
    let [time, _, sym, price, size, venue] = Vec::from_iter(line.split(','))[..] else {
        bail!("{line:?} is not a line of `tpo sample`")
    };
    let time = Timestamp::from_nanos(time.parse::<jiff::Timestamp>()?.as_nanosecond().try_into()?);
    let topic = topic("trade.{sym}", &Fields::new().with("sym", sym))?;
    Ok(Trade {
        time,
        sym,
        topic,
        price: price.parse()?,
        float: price.parse()?,
        size: size.parse()?,
        venue,
    })
}

async fn publish_rows<'a>(
    publisher: &Publisher,
    trades: impl Iterator<Item = (i64, &'a Trade<'a>)>,
) -> Result<()> {
    let table = publisher.table("trade")?;
    for (seq, &Trade { time, sym, price, size, venue, .. }) in trades {
        let cells = [time.into(), seq.into(), sym.into(), price.into(), size.into(), venue.into()];
        publisher.publish_row(&table, &cells).await?;
    }
    Ok(())
}

async fn time_rows<'a>(
    client: &Client,
    stream: &str,
    publisher: &Publisher,
    trades: impl Iterator<Item = (i64, &'a Trade<'a>)>,
) -> Result<serde_json::Value> {
    let (mut subscriber, mut times) = (client.subscriber(stream).connect().await?, Vec::new());
    for trade in trades {
        let began = Instant::now();
        publish_rows(publisher, [trade].into_iter()).await?;
        while !matches!(subscriber.next().await?, Some(Event::Message(_))) {}
        times.push(began.elapsed());
    }
    Ok(median(times))
}

pub fn median(mut times: Vec<Duration>) -> serde_json::Value {
    times.sort_unstable();
    json!({"p50Micros": times.get(times.len() / 2).map(|it| it.as_secs_f64() * 1e6)})
}

/// This is the quickest way with fields: the topics are ready, and nothing is allocated.
async fn publish_fields<'a>(
    publisher: &Publisher,
    trades: impl Iterator<Item = (i64, &'a Trade<'a>)>,
) -> Result<()> {
    let mut fields = Fields::new();
    let set_text = |fields: &mut Fields, name, text: &str| match fields.get_mut(name) {
        Some(Value::Text(old)) => text.clone_into(old),
        _ => fields.set(name, text),
    };
    for (seq, trade) in trades {
        fields.set("time", trade.time);
        fields.set("seq", seq);
        set_text(&mut fields, "sym", trade.sym);
        fields.set("price", trade.float);
        fields.set("size", trade.size);
        set_text(&mut fields, "venue", trade.venue);
        publisher.publish_with(&trade.topic, &fields, Header::new().time(trade.time)).await?;
    }
    Ok(())
}
