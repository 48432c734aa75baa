//! Tells a user of `tpo sub` when a range of times is unlikely to give what was meant.

use std::time::Duration;

use tp_client::{Admin, Error, Event, Message, Start, SubscriberBuilder, Timestamp};
use tp_proto::days::Between;

use crate::failure::note;

/// A live feed's header times are a little before its `logged` times, which is nothing to remark on.
const USUAL_DELAY: Duration = Duration::from_secs(60);

/// Names `--between` if `since` or `until` is before all that was logged, and header times fall there.
pub async fn suggest_between(
    stream: SubscriberBuilder,
    filters: &[String],
    (since, until): (Option<Timestamp>, Option<Timestamp>),
) -> Result<(), Error> {
    let Some(earliest) = since.or(until) else { return Ok(()) };
    let stream = stream.start(Start::Earliest).until_end(true);
    let Some(logged) = first(stream.clone()).await?.map(|it| it.logged()) else { return Ok(()) };
    let from = since.unwrap_or(Timestamp::from_nanos(i64::MIN));
    let until = until.filter(|it| *it < logged).map(|it| it.plus(Duration::from_nanos(1)));
    let until = until.unwrap_or(logged.minus(USUAL_DELAY));
    if earliest < logged && from < until {
        let found = first(stream.filters(filters).between(from, until)).await?;
        found.inspect(|it| {
            note(format_args!(
                "--since and --until go by when messages were logged, and this log begins at \
                 {logged}. Some messages have earlier times of their own, such as {}; choose by \
                 those with --between TIME TIME",
                it.time()
            ));
        });
    }
    Ok(())
}

async fn first(builder: SubscriberBuilder) -> Result<Option<Message>, Error> {
    let mut subscriber = builder.connect().await?;
    while let Some(event) = subscriber.next().await? {
        if let Event::Message(message) = event {
            return Ok(Some(message));
        }
    }
    Ok(None)
}

/// Says if messages with these times may have been removed from the log.
pub async fn mention_removed(mut admin: Admin, times: Between) -> Result<(), Error> {
    let list = admin.day_list().await?;
    let days =
        list.archived_before(list.oldest()).filter(|it| times.overlaps(it.earliest, it.latest));
    let mut dates = Vec::from_iter(days.map(|day| day.date.to_string()));
    dates.dedup();
    if let Some(path) = list.archive.as_ref().filter(|_| !dates.is_empty()) {
        let dates = dates.join(", ");
        note(format_args!(
            "the log no longer has all of {dates}; the archive at {path} has the rest"
        ));
    } else if !dates.is_empty() {
        note(format_args!("the log no longer has all of {}", dates.join(", ")));
    }
    for lost in list.unarchived_losses(times.from) {
        let (first, last) = (lost.start, lost.end.before());
        note(format_args!(
            "positions {first} to {last} have been removed, and may have had such times"
        ));
    }
    Ok(())
}
