//! Runs the loop that sends one subscriber its messages, from the ring or from disk, along with
//! progress reports, gaps and the notice that it has caught up.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tp_log::LogError;
use tp_net::{FrameWriter, NetError};
use tp_proto::position::Cursor;
use tp_proto::stats::Source;
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;
use tp_proto::wire::{HEARTBEAT, Reply};
use tp_runtime::server::CloseReason;

use super::Reached;
use super::backpressure::write_promptly;
use super::served_replay::ServedReplay;
use super::step::{self, Step, StreamCursors};
use crate::connections::SubscriberSession;
use crate::heartbeats::with_heartbeats;
use crate::replay::refusal;
use crate::selection::{SelectLimits, Selection};
use crate::stream::{Phase, SharedStream, stopping};

/// How much of the ring goes into one frame. A replaying subscriber's turn is just one short frame,
/// so that it does not hold the live ones back.
const LIVE_FRAME_BYTES: usize = 1 << 20;
const REPLAY_FRAME_BYTES: usize = 128 << 10;

/// How long a subscriber may take no bytes before the records queued for it are dropped.
const STALL_TIME: Duration = Duration::from_secs(1);

/// How soon a subscriber hears that its filters have passed over something.
const PROGRESS_TIME: Duration = Duration::from_millis(100);

pub(super) struct Delivery<'a> {
    stream: &'a SharedStream,
    session: &'a SubscriberSession,
    writer: &'a mut FrameWriter,
    filters: Arc<Filters>,
    reached: mpsc::Receiver<Reached>,
    visible: watch::Receiver<Cursor>,
    phase: watch::Receiver<Phase>,
    /// The cursor that the subscriber knows of, and when it was last sent anything.
    reported: (Cursor, Instant),
    /// The time of the last record that it was sent or that its filters passed over.
    logged: Option<Timestamp>,
    /// How much of its turn it has used.
    spent: usize,
    _counted: Option<Rc<()>>,
}

impl<'a> Delivery<'a> {
    pub fn new(
        stream: &'a SharedStream,
        session: &'a SubscriberSession,
        writer: &'a mut FrameWriter,
        filters: Arc<Filters>,
        reached: mpsc::Receiver<Reached>,
    ) -> Self {
        let (visible, phase) =
            (stream.borrow().visible.subscribe(), stream.borrow().phase.subscribe());
        let reported = (session.cursor.get(), Instant::now());
        Self {
            stream,
            session,
            writer,
            _counted: filters.literals().map(|_| stream.borrow().quotas.count_literal()),
            filters,
            reached,
            visible,
            phase,
            reported,
            logged: None,
            spent: 0,
        }
    }

    pub async fn run(mut self) -> Result<(), CloseReason> {
        loop {
            self.flush_with_progress().await?;
            match self.next_step() {
                Step::Gap(until) => self.skip_to(until),
                Step::Disk(until) if self.session.direct.get() => self.send_to_files(until).await?,
                Step::Disk(until) => self.replay(until).await?,
                Step::Ring(until) => self.send_from_ring(until).await?,
                Step::CatchUp => {
                    self.session.source.set(Source::Live);
                    self.report(&Reply::CaughtUp(self.session.cursor.get()));
                }
                Step::Wait => self.wait().await?,
                Step::Idle => return self.idle().await,
            }
        }
    }

    fn next_step(&mut self) -> Step {
        let stream = self.stream.borrow();
        let cursors = StreamCursors {
            oldest: stream.sequencer.oldest(),
            ring_start: stream.ring.start(),
            durable: stream.sequencer.durable().head,
            visible: *self.visible.borrow_and_update(),
        };
        stream.connections.check_overtaken(self.session, cursors.ring_start);
        if self.session.overtaken.take() {
            self.writer.queue(&Reply::Overtaken);
        }
        step::next(self.session.cursor.get(), self.session.source.get(), cursors)
    }

    /// Queues a reply that brings the subscriber up to the session's cursor.
    fn report(&mut self, reply: &Reply) {
        self.writer.queue(reply);
        self.reported = (self.session.cursor.get(), Instant::now());
    }

    fn progress_due(&self) -> Instant {
        self.reported.1
            + if self.reported.0 < self.session.cursor.get() { PROGRESS_TIME } else { HEARTBEAT }
    }

    /// Sends progress if that is due, and waits until the subscriber has taken all that is queued.
    async fn flush_with_progress(&mut self) -> Result<(), NetError> {
        if Instant::now() >= self.progress_due() {
            let cursor = self.session.cursor.get();
            self.report(&Reply::Progress { cursor, logged: self.time_at(cursor).or(self.logged) });
        }
        self.writer.flush().await
    }

    /// The earliest time that anything after `cursor` can have, if there is nothing there yet.
    fn time_at(&self, cursor: Cursor) -> Option<Timestamp> {
        let mut stream = self.stream.borrow_mut();
        (cursor >= stream.sequencer.head()).then(|| stream.sequencer.logged(tp_log::now()))
    }

    async fn wait(&mut self) -> Result<(), CloseReason> {
        let due = self.progress_due();
        tokio::select! {
            biased;
            _ = self.visible.changed() => Ok(()),
            _ = self.phase.wait_for(|&phase| phase == Phase::Closing) => Err(stopping().into()),
            () = sleep_until(due) => Ok(()),
        }
    }

    /// Sends only heartbeats, or the stream's end. To get records again, a subscriber reconnects.
    async fn idle(&mut self) -> Result<(), CloseReason> {
        loop {
            let closing = self.phase.wait_for(|&phase| phase == Phase::Closing);
            if timeout(HEARTBEAT, closing).await.is_ok() {
                return Err(stopping().into());
            }
            let cursor = *self.visible.borrow();
            let reply = match self.session.source.get() {
                Source::Bus => Reply::End { cursor, logged: self.time_at(cursor) },
                _ => Reply::Heartbeat(None),
            };
            self.writer.send(&reply).await?;
        }
    }

    /// Reports the messages before `until` as gone. A roll that follows them is still delivered,
    /// so that nobody takes a new day's messages for the old day's.
    fn skip_to(&mut self, until: Cursor) {
        let from = self.session.cursor.replace(until).next;
        if from < until.next {
            self.report(&Reply::Gap { from, until: Cursor::at(until.next) });
        }
        let roll = self.stream.borrow().sequencer.removed_roll();
        if let Some(roll) = roll.filter(|roll| roll.envelope().end() == Some(until)) {
            self.writer.queue_records(vec![roll.bytes().clone()]);
        }
    }

    async fn send_from_ring(&mut self, until: Cursor) -> Result<(), NetError> {
        let is_live = self.session.source.get() == Source::Live;
        if !is_live {
            self.session.source.set(Source::Ring);
        }
        let turn = if is_live { self.stream.borrow().quotas.live_subscriber() } else { 0 };
        let is_mapped = is_live && self.stream.borrow().quotas.is_worth_mapping();
        let limits = SelectLimits {
            frame_bytes: if is_live { LIVE_FRAME_BYTES } else { REPLAY_FRAME_BYTES },
            mapped_weight: is_mapped.then(|| turn.saturating_sub(self.spent)),
        };
        let mut selection = self.select_from_ring(until, limits);
        self.spent += selection.weight;
        if self.deliver(&mut selection, is_mapped).await? {
            self.advance_past(&selection);
        }
        if selection.cursor >= until {
            self.spent = 0;
        } else if self.spent >= turn {
            self.spent = 0;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn select_from_ring(&self, until: Cursor, limits: SelectLimits) -> Selection {
        let (stream, from) = (&mut *self.stream.borrow_mut(), self.session.cursor.get());
        let records = stream.ring.between(from, until).map(|(_, record)| record);
        stream.selector.select(from, records, &self.filters, limits)
    }

    /// Sends records from the ring, and returns false if the subscriber is overtaken first.
    ///
    /// A subscriber that takes its copy at once needs no reservation. If it is slow and the budget
    /// is full, or it stalls, the rest is dropped and selected again later. So it blocks no other.
    async fn deliver(
        &mut self,
        selection: &mut Selection,
        is_mapped: bool,
    ) -> Result<bool, NetError> {
        if selection.records.is_empty() {
            return Ok(true);
        }
        let (bytes, stream) = (selection.bytes(), self.stream);
        self.writer.queue_records(std::mem::take(&mut selection.records));
        loop {
            let mut reservation = None;
            let may_wait = || {
                let reserve = || stream.borrow().copies.try_reserve(selection.copied_bytes);
                reservation = reservation.take().or_else(reserve);
                reservation.is_some()
            };
            if write_promptly(self.writer, self.session, STALL_TIME, may_wait).await? {
                return Ok(true);
            }
            self.writer.recall_records();
            drop(reservation);
            self.writer.flush().await?;
            let owed = self.writer.records_missing();
            if owed == 0 {
                return Ok(true);
            }
            let mapped_weight = is_mapped.then_some(usize::MAX);
            let limits = SelectLimits { mapped_weight, ..SelectLimits::ALL };
            let again = (!self.session.overtaken.get())
                .then(|| self.select_from_ring(selection.cursor, limits));
            match again.filter(|again| again.bytes() == bytes) {
                Some(again) => self.writer.continue_records(again.records_from(bytes - owed)),
                None => return Ok(!self.writer.abandon_records()),
            }
        }
    }

    /// Moves the cursor over what has been sent.
    fn advance_past(&mut self, selection: &Selection) {
        if selection.implied_cursor > self.session.cursor.replace(selection.cursor) {
            self.reported = (selection.implied_cursor, Instant::now());
            self.session.records_end.set(selection.implied_cursor.next);
        }
        self.logged = selection.logged.or(self.logged);
    }

    async fn send_to_files(&mut self, until: Cursor) -> Result<(), NetError> {
        let from = self.session.cursor.get();
        let anchor = self.stream.borrow().sequencer.durable().anchor;
        self.report(&Reply::ReadFiles { from, until, anchor });
        self.writer.flush().await?;
        let reached = with_heartbeats(self.writer, self.reached.recv()).await?;
        let (cursor, obstacle) = reached.ok_or(NetError::Closed)?;
        let cursor = cursor.clamp(from, until);
        self.session.cursor.set(cursor);
        self.session.records_end.set(cursor.next);
        self.reported = (cursor, Instant::now());
        // Losing a race with retention says nothing about whether it can read the files.
        if cursor < until && cursor >= self.stream.borrow().sequencer.oldest() {
            self.session.direct.set(false);
            let subscriber = self.session.name();
            tracing::debug!(subscriber, obstacle, "serving a replay that could not be direct");
        }
        Ok(())
    }

    async fn replay(&mut self, until: Cursor) -> Result<(), CloseReason> {
        let mut served =
            ServedReplay::new(self.stream.borrow().replays.begin(self.filters.clone()), until);
        while self.session.cursor.get() < until {
            if !served.has_read_ahead() {
                self.flush_with_progress().await?;
            }
            match with_heartbeats(self.writer, served.read(self.session.cursor.get())).await? {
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
                    return Err(refusal(error).into());
                }
            }
        }
        Ok(())
    }
}
