//! Checks at start-up that a stream's directory still holds the log that the stream last served, so
//! that a deleted, replaced or rolled-back log is not served by accident.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tp_log::{Directory, LogError, Sequencer, Storage, StreamMarker};
use tp_proto::position::StreamId;
use tp_runtime::control::{Assignment, PreviousLog};

const RETRY_TIME: Duration = Duration::from_secs(10);

/// Says what to do, if the stream is known to have had a log and its directory holds none.
pub(crate) fn explain_missing_log(
    assignment: &Assignment,
    directory: &Directory,
    marker: Option<&StreamMarker>,
) -> Result<Option<String>, LogError> {
    let id = match &assignment.previous_log {
        PreviousLog::Reset => None,
        PreviousLog::Served(id, _) | PreviousLog::Restored(id) => Some(id.clone()),
        PreviousLog::Unknown => marker.map(StreamMarker::id).transpose()?.flatten(),
    };
    let (name, path) = (&assignment.name, directory.path().display());
    match id {
        Some(id) if !tp_log::has_log(directory)? => Ok(Some(format!(
            "the log {id} has gone from {path}. To restore it, run `tpo stream stop {name}`, put it \
             back, and run `tpo stream start {name}`. To begin an empty one, run `tpo stream reset \
             {name}`"
        ))),
        _ => Ok(None),
    }
}

/// Refuses another log, or an earlier copy, since it would give out acknowledged positions again.
pub(crate) fn check_continuity(previous: &PreviousLog, name: &str, log: &Sequencer) -> Result<()> {
    let PreviousLog::Served(id, durable) = previous else { return Ok(()) };
    let (found, end) = (log.stream().to_string(), log.positions().current);
    if found != *id || end < *durable {
        bail!(
            "the log {id} had reached position {durable}, but has been replaced by the log {found}, \
             which ends at {end}. Put the right one back, or run `tpo stream start {name}` to go on \
             with this one"
        );
    }
    Ok(())
}

/// Stores the log's id in the log root. A full or read-only disk there does not stop the stream.
pub(crate) fn remember(marker: StreamMarker, id: StreamId) {
    let Err(error) = marker.remember(id) else { return };
    tracing::warn!("the log root does not yet remember this stream: {error}");
    tokio::spawn(async move {
        loop {
            sleep(RETRY_TIME).await;
            let marker = marker.clone();
            if let Ok(Ok(())) = spawn_blocking(move || marker.remember(id)).await {
                return;
            }
        }
    });
}
