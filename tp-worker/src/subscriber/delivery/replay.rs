//! Takes a subscriber through the log files. It reads them itself or is served from them, and passes
//! over the parts that the index shows to have nothing for it.

use tokio::time::{Instant, sleep};
use tp_log::{LogError, ReplayStep};
use tp_net::NetError;
use tp_proto::position::Cursor;
use tp_proto::wire::{HEARTBEAT, Refusal, Reply};
use tp_runtime::server::CloseReason;

use super::Delivery;
use crate::connection::heartbeats::with_heartbeats;
use crate::subscriber::served_replay::ServedReplay;

/// How far a replay reads where the index has yet to reach, before it asks again.
const UNINDEXED_POSITIONS: u64 = 1 << 22;

/// A shorter replay from the ring takes less time than asking the index.
const SHORT_POSITIONS: u64 = 1 << 16;

impl Delivery<'_> {
    /// Whether to ask the index before replaying up to `until` from the ring.
    pub(super) fn is_far_from(&self, until: Cursor) -> bool {
        until.next.since(self.session.cursor().next) > SHORT_POSITIONS
    }

    /// Returns how far to read on the way to `until`, or `None` if it has had to ask the index.
    pub(super) async fn route(&mut self, until: Cursor) -> Result<Option<Cursor>, NetError> {
        let (from, times) = (self.session.cursor(), self.session.between);
        if self.filters.match_everything() && times.is_none() {
            return Ok(Some(until));
        }
        if let Some(routed) = self.routed.filter(|&it| it > from) {
            return Ok(Some(routed.min(until)));
        }
        let (index, filters) = (self.stream.borrow().indexer.index(), self.filters.clone());
        let is_first = self.routed.is_none();
        let route = index.with(move |index| index.route((&filters, times), from, is_first));
        self.routed = Some(match with_heartbeats(self.writer, route).await? {
            ReplayStep::Read(end) => end,
            ReplayStep::Unknown => Cursor::at(from.next.plus(UNINDEXED_POSITIONS)),
            ReplayStep::Pass(end, markers) => {
                if !markers.is_empty() {
                    self.writer
                        .queue_records(markers.iter().map(|it| it.bytes().clone()).collect());
                }
                self.session.state_mut().cursor = end;
                end
            }
        });
        // The stream has gone on meanwhile, so the next step is chosen afresh.
        Ok(None)
    }

    pub(super) async fn send_to_files(&mut self, until: Cursor) -> Result<(), NetError> {
        let from = self.session.cursor();
        let anchor = self.stream.borrow().sequencer.durable().anchor;
        self.report(&Reply::ReadFiles { from, until, anchor });
        self.writer.flush().await?;
        let reached = with_heartbeats(self.writer, self.reached.recv()).await?;
        let (cursor, obstacle) = reached.ok_or(NetError::Closed)?;
        let cursor = cursor.clamp(from, until);
        self.session.state_mut().cursor = cursor;
        self.session.state_mut().records_end = cursor.next;
        self.reported = (cursor, Instant::now());
        // Losing a race with retention says nothing about whether it can read the files.
        if cursor < until && cursor >= self.stream.borrow().sequencer.oldest() {
            self.session.state_mut().direct = false;
            let subscriber = self.session.name();
            tracing::debug!(subscriber, obstacle, "serving a replay that could not be direct");
        }
        Ok(())
    }

    pub(super) async fn replay(&mut self, until: Cursor) -> Result<(), CloseReason> {
        let mut served =
            ServedReplay::new(self.stream.borrow().replays.begin(self.filters.clone()), until);
        while self.session.cursor() < until {
            if !served.has_read_ahead() {
                self.flush_with_progress().await?;
            }
            match with_heartbeats(self.writer, served.read(self.session.cursor())).await? {
                Ok(read) => {
                    if let Some(selection) = served.send(read, self.writer, self.session).await? {
                        self.advance_past(&selection);
                    }
                }
                Err(LogError::Removed { oldest }) => {
                    self.skip_to(oldest);
                    break;
                }
                Err(error) => {
                    if let LogError::Io { .. } = error {
                        let subscriber = self.session.name();
                        tracing::warn!(subscriber, "a replay must wait: {error}");
                        with_heartbeats(self.writer, sleep(HEARTBEAT)).await?;
                    }
                    return Err(Refusal::from(error).into());
                }
            }
        }
        Ok(())
    }
}
