//! Lists a stream's days, and removes the earlier ones on request.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tp_log::Extent;
use tp_proto::calendar::Date;
use tp_proto::days::DaySpan;
use tp_proto::position::Position;
use tp_proto::wire::{Code, Refusal};

use crate::replay::on_replay_thread;
use crate::stream::{SharedStream, Stream};

/// How long a trim's answer waits for the files to go. Their removal is retried in any case.
const REMOVAL_TIME: Duration = Duration::from_secs(20);

/// How long a trim waits for the archiver's check. This outlasts its longest pause after a failure.
const CHECK_TIME: Duration = Duration::from_secs(60);

/// Says whether the archiver has checked its folder since a trim was asked for.
#[derive(Default)]
pub(crate) struct ArchiveCheck {
    asked: Option<Instant>,
    /// When the check behind its last report began. It makes a new connection for each.
    pub began: Option<Instant>,
}

impl ArchiveCheck {
    pub fn is_due(&self) -> bool {
        self.asked > self.began
    }
}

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

/// Waits for a check that begins from now, since an earlier one may have seen a file that has gone.
async fn check_archive(stream: &SharedStream) -> Result<(), Refusal> {
    if stream.borrow().sequencer.settings().archive.is_none() {
        return Ok(());
    }
    let (mut check, now) = (stream.borrow().archive_check.subscribe(), Some(Instant::now()));
    stream.borrow().archive_check.send_modify(|it| it.asked = now);
    timeout(CHECK_TIME, check.wait_for(|it| it.began >= now)).await.map(drop).map_err(|_| {
        Code::INVALID.because(format!(
            "the archiver has not checked its folder within {CHECK_TIME:?}, so nothing was \
             removed; try again once `tpo status` shows it to be up to date"
        ))
    })
}

/// Returns the log's first position before and after.
pub(crate) async fn trim(
    stream: &SharedStream,
    before: Date,
) -> Result<(Position, Position), Refusal> {
    check_archive(stream).await?;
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
