//! Finds the cursor at which a subscription begins. A start at a time, a day or the last N messages,
//! needs a search of the ring, the index or the log files.

use std::sync::Arc;
use std::time::Duration;

use tp_log::LogError;
use tp_proto::position::Cursor;
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;
use tp_proto::wire::{Code, Refusal, Start, Subscription};

use crate::days;
use crate::replay::Replay;
use crate::stream::{SharedStream, Stream};

/// A start time up to this far in the future is taken for clock skew, and waited for.
const CLOCK_SKEW: Duration = Duration::from_secs(2);

/// How many positions the search for the last N looks at first. Each later step takes four times
/// as many, so it reads little more than lies between the answer and the end.
const FIRST_SPAN: u64 = 4096;

pub(super) struct Found {
    pub cursor: Cursor,
    /// Why its bookmark is not in this log's history, if it is not.
    pub reset: Option<String>,
    /// The end of the day, if it starts at one.
    pub end: Option<Cursor>,
}

pub(super) async fn find(
    stream: &SharedStream,
    subscription: &Subscription,
    filters: &Arc<Filters>,
) -> Result<Found, Refusal> {
    if let Start::Day(date) = subscription.start {
        let found = tp_log::find_day(&days::read(stream).await?, date);
        let (cursor, end) = found.map_err(|reason| {
            let list = stream.borrow().sequencer.day_list(Vec::new());
            let is_archived =
                list.archived.is_some_and(|it| it.days.iter().any(|it| it.date == date));
            Code::NOT_FOUND.because(match list.archive.filter(|_| is_archived) {
                Some(path) => {
                    format!("{date} is no longer in the log; the archive at {path} has it")
                }
                None => reason,
            })
        })?;
        return Ok(Found { cursor, reset: None, end: Some(end) });
    }
    if let Start::Time(time) = subscription.start {
        wait_for_time(stream, time).await?;
    }
    let (mut replay, (cursor, reset)) = {
        let stream = stream.borrow();
        let (name, end) = (subscription.name.as_deref(), stream.fan_out.visible());
        let located = stream.sequencer.locate(subscription.start, name, end)?;
        (stream.replays.begin(filters.clone()), located)
    };
    let cursor = match subscription.start {
        Start::Time(time) => find_time(stream, &mut replay, cursor, time).await,
        Start::Last(count) => match find_last(stream, &mut replay, filters, count).await {
            Err(LogError::Removed { oldest }) => Ok(oldest),
            other => other,
        },
        _ if reset.is_some() && subscription.snapshot.is_some() => {
            Ok(stream.borrow().sequencer.oldest())
        }
        _ => Ok(cursor),
    };
    Ok(Found { cursor: cursor?, reset, end: None })
}

async fn wait_for_time(stream: &SharedStream, time: Timestamp) -> Result<(), Refusal> {
    let now = stream.borrow_mut().change(|log, now| log.logged(now));
    if time.since(now) > CLOCK_SKEW {
        return Err(Code::INVALID.because(format!(
            "{time} is beyond the end of the stream, where the time is {now}; start earlier"
        )));
    }
    if time > now {
        tokio::time::sleep(time.since(now)).await;
    }
    Ok(())
}

async fn find_time(
    stream: &SharedStream,
    replay: &mut Replay,
    from: Cursor,
    time: Timestamp,
) -> Result<Cursor, LogError> {
    let (in_ring, ring_start) = {
        let ring = &stream.borrow().ring;
        (ring.last_before(time), ring.start())
    };
    if let Some(cursor) = in_ring {
        return Ok(cursor);
    }
    match replay.find_time(from, ring_start, time).await {
        // The subscription then begins with a gap.
        Err(LogError::Removed { .. }) => Ok(from),
        other => other,
    }
}

async fn find_last(
    stream: &SharedStream,
    replay: &mut Replay,
    filters: &Arc<Filters>,
    mut wanted: u64,
) -> Result<Cursor, LogError> {
    let oldest = || stream.borrow().sequencer.oldest();
    let visible = stream.borrow().fan_out.visible();
    if wanted == 0 {
        return Ok(visible);
    }
    if filters.match_everything() {
        return Ok(Cursor::at(visible.next.minus(wanted)).max(oldest()));
    }
    if stream.borrow().sequencer.durable().head < visible {
        Stream::all_durable(stream).await;
    }
    let (mut until, mut span) = (visible.next, FIRST_SPAN);
    while until > oldest().next {
        let (index, filters) = (stream.borrow().indexer.index(), filters.clone());
        let segment = index.with(move |it| it.count(&filters, until.minus(1))).await;
        let first = match segment {
            Some((all, found)) if found == 0 || (found < wanted && all.end == until) => {
                (wanted, until) = (wanted - found, all.start);
                continue;
            }
            Some((all, _)) => all.start.max(oldest().next),
            None => oldest().next,
        };
        let from = until.minus(span).max(first).min(until);
        let (found, _) = replay.count(from..until, u64::MAX).await?;
        if found >= wanted {
            return Ok(Cursor::at(replay.count(from..until, found - wanted).await?.1));
        }
        (wanted, until, span) = (wanted - found, from, span.saturating_mul(4));
    }
    Ok(oldest())
}
