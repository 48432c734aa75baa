//! Asks the worker what a query wants, and writes the answer.

use std::io::Write;
use std::time::Duration;

use tokio::time::timeout;
use tp_client::{Admin, Client, Event, Start, SubscriberBuilder, print};
use tp_table::Exporter;

use super::events;
use super::output::{Failure, Output};
use super::query::{Query, Wanted};

/// How long to wait for a worker that is away, and for a turn to list topics.
const WAIT_TIME: Duration = Duration::from_secs(10);

/// A list is held whole, to be sorted.
const MAX_TOPICS: usize = 200_000;

/// Others wait meanwhile, so a reader has only this long to take a list.
const LIST_TIME: Duration = Duration::from_secs(15);

const READ_AHEAD_BYTES: usize = 32 << 10;

pub async fn write(client: &Client, query: &Query, out: &mut Output) -> Result<(), Failure> {
    let mut admin = client.admin(&query.stream).timeout(WAIT_TIME).max_topics(MAX_TOPICS);
    let snapshot = client.subscriber(&query.stream).filters(&query.filters).start(Start::Snapshot);
    let snapshot = snapshot.queue_bytes(READ_AHEAD_BYTES).timeout(WAIT_TIME);
    match &query.wanted {
        Wanted::Topics => write_topics(&mut admin, &query.filters, out).await,
        Wanted::LastAsJson => write_last(snapshot, None, out).await,
        Wanted::LastAsCsv(columns) => {
            write_last(snapshot, Some(Exporter::new(columns.clone(), true)), out).await
        }
        Wanted::Events => events::write(snapshot, query.has_wildcard(), out).await,
        Wanted::Tables => Ok(writeln!(out.buffer, "{}", print::tables(&admin.tables().await?))?),
        Wanted::Days => {
            Ok(writeln!(out.buffer, "{}", print::days(&admin.all_days().await?, true))?)
        }
    }
}

async fn write_topics(
    admin: &mut Admin,
    filters: &[String],
    out: &mut Output,
) -> Result<(), Failure> {
    let limits = out.limits.clone();
    let turn = timeout(WAIT_TIME, limits.topic_lists.acquire()).await;
    let _turn =
        turn.map_err(|_| Failure::unavailable("others are listing topics; try again later"))?;
    let topics = admin.topics(filters).await?;
    let writing = async {
        out.buffer.extend(br#"{"topics":["#);
        for (index, topic) in topics.into_iter().enumerate() {
            out.buffer.extend((index > 0).then_some(b','));
            print::write_topic(&mut out.buffer, &topic)?;
            out.send_if_full().await?;
        }
        Ok(writeln!(out.buffer, "]}}")?)
    };
    timeout(LIST_TIME, writing).await.map_err(|_| Failure::unavailable("the reader is too slow"))?
}

async fn write_last(
    snapshot: SubscriberBuilder,
    mut csv: Option<Exporter>,
    out: &mut Output,
) -> Result<(), Failure> {
    let (mut subscriber, mut is_first) = (snapshot.until_end(true).connect().await?, true);
    if csv.is_none() {
        out.buffer.extend(br#"{"messages":["#);
    }
    while let Some(event) = subscriber.next().await? {
        match (event, &mut csv) {
            (Event::Message(it), Some(csv)) => {
                _ = print::view(&it).write_csv(&mut out.buffer, csv)?
            }
            (Event::Message(it), None) => {
                out.buffer.extend((!std::mem::take(&mut is_first)).then_some(b','));
                print::view(&it).write_json(&mut out.buffer)?;
            }
            (Event::Reset(reset), _) => return Err(Failure::unavailable(reset.reason)),
            _ => {}
        }
        out.send_if_full().await?;
    }
    match &mut csv {
        Some(csv) => Ok(csv.finish(&mut out.buffer).map(drop)?),
        None => Ok(writeln!(out.buffer, "]}}")?),
    }
}
