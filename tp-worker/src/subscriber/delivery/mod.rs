//! Runs the loop that sends one subscriber its messages, along with progress reports, gaps and the
//! notice that it has caught up. This file sends from the ring, [`replay`] from the disk, and
//! [`last_values`] from the index.

mod last_values;
mod replay;

use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tp_net::{FrameWriter, NetError};
use tp_proto::position::Cursor;
use tp_proto::stats::Source;
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;
use tp_proto::wire::{HEARTBEAT, Reply};
use tp_runtime::server::CloseReason;

use super::Reached;
use super::backpressure::write_promptly;
use super::opening::Opening;
use super::session::SubscriberSession;
use super::step::{self, Step, StreamCursors};
use crate::fan_out::matcher::MemberId;
use crate::fan_out::selection::Selection;
use crate::stream::{Phase, SharedStream, stopping};

/// How much of the ring goes into one frame. A replaying subscriber's turn is just one short frame,
/// so that it does not hold the live ones back.
const LIVE_FRAME_BYTES: usize = 1 << 20;
const REPLAY_FRAME_BYTES: usize = 128 << 10;

/// How long a subscriber may take no bytes before the records queued for it are dropped.
const STALL_TIME: Duration = Duration::from_secs(1);

/// How soon a subscriber hears that its filters have passed over something. Among many subscribers
/// it takes longer, so that the worker's reports to all of them stay about the spacing apart.
const PROGRESS_TIME: Duration = Duration::from_millis(100);
const PROGRESS_SPACING: Duration = Duration::from_millis(1);

pub(super) struct Delivery<'a> {
    stream: &'a SharedStream,
    session: &'a SubscriberSession,
    member: MemberId,
    writer: &'a mut FrameWriter,
    filters: Arc<Filters>,
    reached: mpsc::Receiver<Reached>,
    phase: watch::Receiver<Phase>,
    /// The cursor that the subscriber knows of, and when it was last sent anything.
    reported: (Cursor, Instant),
    /// The time of the last record that it was sent or that its filters passed over.
    logged: Option<Timestamp>,
    /// Whether the stream stood still during its last wait.
    is_quiet: bool,
    /// How far its replay can go before the index is asked again.
    routed: Option<Cursor>,
}

impl<'a> Delivery<'a> {
    pub fn new(
        stream: &'a SharedStream,
        (session, member): (&'a SubscriberSession, MemberId),
        writer: &'a mut FrameWriter,
        filters: Arc<Filters>,
        reached: mpsc::Receiver<Reached>,
    ) -> Self {
        let (phase, reported) =
            (stream.borrow().phase.subscribe(), (session.cursor(), Instant::now()));
        Self {
            stream,
            session,
            member,
            writer,
            filters,
            reached,
            phase,
            reported,
            logged: None,
            is_quiet: false,
            routed: None,
        }
    }

    pub async fn run(mut self, opening: Option<Opening>) -> Result<(), CloseReason> {
        if let Some(opening) = opening {
            self.open(opening).await?;
        }
        loop {
            self.flush_with_progress().await?;
            match self.next_step() {
                Step::Gap(until) => self.skip_to(until),
                Step::Disk(until) => match self.route(until).await? {
                    Some(until) if self.session.state().direct => self.send_to_files(until).await?,
                    Some(until) => self.replay(until).await?,
                    None => {}
                },
                Step::Ring(until) => {
                    let is_replay = self.session.state().source != Source::Live;
                    if !(is_replay && self.is_far_from(until)) || self.route(until).await?.is_some()
                    {
                        self.send_from_ring(until).await?;
                    }
                }
                Step::LastValues => self.conflate().await?,
                Step::CatchUp => {
                    self.session.state_mut().source = Source::Live;
                    self.report(&Reply::CaughtUp(self.session.cursor()));
                }
                Step::Wait => self.wait().await?,
                Step::Idle => return self.idle().await,
            }
        }
    }

    fn next_step(&mut self) -> Step {
        let mut stream = self.stream.borrow_mut();
        let cursors = StreamCursors {
            oldest: stream.sequencer.oldest(),
            ring_start: stream.ring.start(),
            durable: stream.sequencer.durable().head,
            // A closing worker has no time for more rounds.
            matched: match *self.phase.borrow() {
                Phase::Closing => stream.fan_out.visible(),
                _ => stream.fan_out.matched(),
            },
            visible: stream.fan_out.visible(),
        };
        stream.connections.check_overtaken(self.session, cursors.ring_start);
        let mut state = self.session.state_mut();
        if replace(&mut state.overtaken, false) {
            self.writer.queue(&Reply::Overtaken);
        }
        step::next(state.cursor, state.source, cursors)
    }

    /// Queues a reply that brings the subscriber up to the session's cursor.
    fn report(&mut self, reply: &Reply) {
        self.writer.queue(reply);
        self.reported = (self.session.cursor(), Instant::now());
    }

    fn progress_time(&self) -> Duration {
        let subscribers = self.stream.borrow().fan_out.members() as u32;
        (PROGRESS_SPACING * subscribers).clamp(PROGRESS_TIME, HEARTBEAT)
    }

    fn progress_due(&self) -> Instant {
        let has_moved = self.reported.0 < self.session.cursor();
        self.reported.1 + if has_moved { self.progress_time() } else { HEARTBEAT }
    }

    /// Sends progress if that is due, and waits until the subscriber has taken all that is queued.
    async fn flush_with_progress(&mut self) -> Result<(), NetError> {
        if Instant::now() >= self.progress_due() {
            let cursor = self.session.cursor();
            self.report(&Reply::Progress { cursor, logged: self.time_at(cursor).or(self.logged) });
        }
        self.writer.flush().await
    }

    /// The earliest time that anything after `cursor` can have, if there is nothing there yet.
    fn time_at(&self, cursor: Cursor) -> Option<Timestamp> {
        let mut stream = self.stream.borrow_mut();
        (cursor >= stream.sequencer.head()).then(|| stream.sequencer.logged(tp_log::now()))
    }

    /// Waits for a round that has something for it, or until it may be due a progress report.
    ///
    /// Other rounds move its cursor without waking it, so while the stream is busy it looks at
    /// intervals. Once a look finds that nothing has moved, it sleeps until something does.
    async fn wait(&mut self) -> Result<(), CloseReason> {
        let (cursor, has_moved) =
            (self.session.cursor(), self.stream.borrow().fan_out.has_moved.clone());
        let is_filtered = !self.filters.match_everything();
        let due = match is_filtered && !self.is_quiet {
            true => self.progress_due().min(Instant::now() + self.progress_time()),
            false => self.progress_due(),
        };
        let is_listening = is_filtered && self.is_quiet && self.progress_time() < HEARTBEAT;
        self.stream.borrow_mut().fan_out.wait(self.member);
        let is_closing = tokio::select! {
            biased;
            () = self.session.has_records.notified() => false,
            () = has_moved.notified(), if is_listening => false,
            _ = self.phase.wait_for(|&phase| phase == Phase::Closing) => true,
            () = sleep_until(due) => false,
        };
        let fan_out = &mut self.stream.borrow_mut().fan_out;
        self.logged = fan_out.stop_waiting(self.member).or(self.logged);
        self.is_quiet = cursor >= fan_out.visible();
        let has_all = self.session.cursor() >= fan_out.visible();
        if is_closing && has_all { Err(stopping().into()) } else { Ok(()) }
    }

    /// Sends only heartbeats, or the stream's end. To get records again, a subscriber reconnects.
    async fn idle(&mut self) -> Result<(), CloseReason> {
        loop {
            let closing = self.phase.wait_for(|&phase| phase == Phase::Closing);
            if timeout(HEARTBEAT, closing).await.is_ok() {
                return Err(stopping().into());
            }
            let cursor = self.stream.borrow().fan_out.visible();
            let reply = match self.session.state().source {
                Source::Bus => Reply::End { cursor, logged: self.time_at(cursor) },
                _ => Reply::Heartbeat(None),
            };
            self.writer.send(&reply).await?;
        }
    }

    /// Reports the messages before `until` as gone. A roll that follows them is still delivered,
    /// so that nobody takes a new day's messages for the old day's.
    fn skip_to(&mut self, until: Cursor) {
        let from = replace(&mut self.session.state_mut().cursor, until).next;
        if from < until.next {
            self.report(&Reply::Gap { from, until: Cursor::at(until.next) });
        }
        let roll = self.stream.borrow().sequencer.removed_roll();
        if let Some(roll) = roll.filter(|roll| roll.envelope().end() == Some(until)) {
            self.writer.queue_records(vec![roll.bytes().clone()]);
        }
    }

    async fn send_from_ring(&mut self, until: Cursor) -> Result<(), NetError> {
        let is_live = self.session.state().source == Source::Live;
        if !is_live {
            self.session.state_mut().source = Source::Ring;
        }
        let frame_bytes = if is_live { LIVE_FRAME_BYTES } else { REPLAY_FRAME_BYTES };
        let shares = self.select_shares(frame_bytes);
        // Its shares last only as long as the round, so it takes them all in one turn.
        let may_go_on = shares.is_some();
        let mut selection = shares.unwrap_or_else(|| self.select_from_ring(until, frame_bytes));
        if self.deliver(&mut selection).await? {
            self.advance_past(&selection);
        }
        if selection.cursor < until && !may_go_on {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn select_shares(&self, frame_bytes: usize) -> Option<Selection> {
        let (stream, from) = (&mut *self.stream.borrow_mut(), self.session.cursor());
        let shares =
            stream.fan_out.shares(self.member).filter(|_| from < stream.fan_out.matched())?;
        Some(stream.selector.select_shares(from, shares, &self.filters, frame_bytes))
    }

    fn select_from_ring(&self, until: Cursor, frame_bytes: usize) -> Selection {
        let (stream, from) = (&mut *self.stream.borrow_mut(), self.session.cursor());
        let records = stream.ring.between(from, until).map(|(_, record)| record);
        stream.selector.select(from, records, &self.filters, frame_bytes)
    }

    /// Sends records from the ring, and returns false if the subscriber is overtaken first.
    async fn deliver(&mut self, selection: &mut Selection) -> Result<bool, NetError> {
        if selection.records.is_empty() {
            return Ok(true);
        }
        let bytes = selection.bytes();
        self.writer.queue_records(std::mem::take(&mut selection.records));
        while let owed @ 1.. = self.offer(selection.copied_bytes).await? {
            let is_in_ring = !self.session.state().overtaken;
            let again = is_in_ring.then(|| self.select_from_ring(selection.cursor, usize::MAX));
            match again.filter(|again| again.bytes() == bytes) {
                Some(again) => self.writer.continue_records(again.records_from(bytes - owed)),
                None => return Ok(!self.writer.abandon_records()),
            }
        }
        Ok(true)
    }

    /// Writes the queued frame of records, and returns how many of its bytes must be queued again.
    ///
    /// A subscriber that takes its copy at once needs no reservation. If it is slow and the budget
    /// is full, or it stalls, the rest is dropped until it has room. So it blocks no other.
    async fn offer(&mut self, copied_bytes: usize) -> Result<usize, NetError> {
        let (stream, mut reservation) = (self.stream, None);
        let may_wait = || {
            let reserve = || stream.borrow().copies.try_reserve(copied_bytes);
            reservation = reservation.take().or_else(reserve);
            reservation.is_some()
        };
        if write_promptly(self.writer, self.session, STALL_TIME, may_wait).await? {
            return Ok(0);
        }
        self.writer.recall_records();
        drop(reservation);
        self.writer.flush().await?;
        Ok(self.writer.records_missing())
    }

    /// Moves the cursor over what has been sent.
    fn advance_past(&mut self, selection: &Selection) {
        if selection.implied_cursor
            > replace(&mut self.session.state_mut().cursor, selection.cursor)
        {
            self.reported = (selection.implied_cursor, Instant::now());
            self.session.state_mut().records_end = selection.implied_cursor.next;
        }
        self.logged = selection.logged.or(self.logged);
    }
}
