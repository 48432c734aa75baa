//! Lists a stream's days, and removes the earlier ones on request.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tp_log::Extent;
use tp_proto::calendar::Date;
use tp_proto::days::DaySpan;
use tp_proto::position::Position;
use tp_proto::wire::Refusal;

use crate::replay::on_replay_thread;
use crate::stream::{SharedStream, Stream};

/// How long a trim's answer waits for the files to go. Their removal is retried in any case.
const REMOVAL_TIME: Duration = Duration::from_secs(20);

/// How long a trim waits for the archiver's check, after which it goes by the last one.
const CHECK_TIME: Duration = Duration::from_secs(10);

/// The days of all that has been logged so far.
pub(crate) async fn read(stream: &SharedStream) -> Result<Vec<DaySpan>, Refusal> {
    // A subscriber may have been told of a roll that is not yet synced.
    if stream.borrow().sequencer.durable().head < stream.borrow().fan_out.visible() {
        Stream::all_durable(stream).await;
    }
    let (directory, extent, schedule) = {
        let Stream { directory, sequencer: log, .. } = &*stream.borrow();
        (directory.clone(), (log.oldest_segment(), log.durable()), log.settings().roll.clone())
    };
    Ok(on_replay_thread(move || tp_log::read_days(&directory, extent, schedule.as_ref())).await?)
}

/// Waits for the archiver's next report, so that a file which has gone since its last is noticed.
async fn check_archive(stream: &SharedStream) {
    if stream.borrow().sequencer.settings().archive.is_some() {
        let mut reports = stream.borrow().archive_reports.subscribe();
        stream.borrow().archive_check.notify_one();
        let _ = timeout(CHECK_TIME, reports.changed()).await;
    }
}

/// Returns the log's first position before and after.
pub(crate) async fn trim(
    stream: &SharedStream,
    before: Date,
) -> Result<(Position, Position), Refusal> {
    check_archive(stream).await;
    let days = read(stream).await?;
    let (was, now, segment) = {
        let stream = &mut *stream.borrow_mut();
        let was = stream.sequencer.oldest().next;
        stream.sequencer.trim(&days, before)?;
        stream.hand_over_maintenance();
        (was, stream.sequencer.oldest().next, stream.sequencer.oldest_segment())
    };
    if now > was {
        tracing::info!(name: tp_log::AUDIT_EVENT, "trimmed by hand: the days before {before} are removed");
    }
    let removed = async {
        loop {
            let directory = stream.borrow().directory.clone();
            let found = on_replay_thread(move || Extent::of_closed_segments(&directory)).await;
            if found.is_none_or(|it| it.oldest >= segment) {
                break;
            }
            sleep(Duration::from_millis(10)).await;
        }
    };
    let _ = timeout(REMOVAL_TIME, removed).await;
    Ok((was, now))
}
