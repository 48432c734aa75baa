//! Sending a subscriber its messages, from wherever they are.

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
use super::send::write_promptly;
use super::served::Served;
use super::step::{self, Landmarks, Step};
use crate::connection::{stopping, with_heartbeats};
use crate::pick::{Picked, Reach};
use crate::replay::refusal;
use crate::roster::Seat;
use crate::stream::{Phase, Shared};

/// How much of the ring goes into one frame. A replaying subscriber's turn is just one short frame,
/// so that it does not hold the live ones back.
const LIVE_FRAME_BYTES: usize = 1 << 20;
const REPLAY_FRAME_BYTES: usize = 128 << 10;

/// How long a subscriber may take no bytes before the records on their way to it are let go.
const STALL_TIME: Duration = Duration::from_secs(1);

/// How soon a subscriber hears that its filters have passed over something.
const PROGRESS_TIME: Duration = Duration::from_millis(100);

pub(super) struct Feed<'a> {
    stream: &'a Shared,
    seat: &'a Seat,
    writer: &'a mut FrameWriter,
    filters: Arc<Filters>,
    reached: mpsc::Receiver<Reached>,
    visible: watch::Receiver<Cursor>,
    phase: watch::Receiver<Phase>,
    /// The cursor that the subscriber knows of, and when it last heard anything.
    told: (Cursor, Instant),
    /// The time of the last record that it was sent or that its filters passed over.
    logged: Option<Timestamp>,
    /// How much of its turn it has used.
    spent: usize,
    _counted: Option<Rc<()>>,
}

impl<'a> Feed<'a> {
    pub fn new(
        stream: &'a Shared,
        seat: &'a Seat,
        writer: &'a mut FrameWriter,
        filters: Arc<Filters>,
        reached: mpsc::Receiver<Reached>,
    ) -> Self {
        let (visible, phase) =
            (stream.borrow().visible.subscribe(), stream.borrow().phase.subscribe());
        let told = (seat.cursor.get(), Instant::now());
        Self {
            stream,
            seat,
            writer,
            _counted: filters.literals().map(|_| stream.borrow().shares.count_narrow()),
            filters,
            reached,
            visible,
            phase,
            told,
            logged: None,
            spent: 0,
        }
    }

    pub async fn run(mut self) -> Result<(), CloseReason> {
        loop {
            self.keep_in_touch().await?;
            match self.next_step() {
                Step::Gap(until) => self.skip_to(until),
                Step::Disk(until) if self.seat.direct.get() => self.send_to_files(until).await?,
                Step::Disk(until) => self.replay(until).await?,
                Step::Ring(until) => self.send_from_ring(until).await?,
                Step::CatchUp => {
                    self.seat.source.set(Source::Live);
                    self.tell(&Reply::CaughtUp(self.seat.cursor.get()));
                }
                Step::Wait => self.wait().await?,
                Step::Rest => return self.rest().await,
            }
        }
    }

    fn next_step(&mut self) -> Step {
        let stream = self.stream.borrow();
        let landmarks = Landmarks {
            oldest: stream.sequencer.oldest(),
            ring_start: stream.ring.start(),
            durable: stream.sequencer.durable().head,
            visible: *self.visible.borrow_and_update(),
        };
        stream.roster.check_overtaken(self.seat, landmarks.ring_start);
        if self.seat.overtaken.take() {
            self.writer.queue(&Reply::Overtaken);
        }
        step::next(self.seat.cursor.get(), self.seat.source.get(), landmarks)
    }

    /// Queues a reply that brings the subscriber up to the seat's cursor.
    fn tell(&mut self, reply: &Reply) {
        self.writer.queue(reply);
        self.told = (self.seat.cursor.get(), Instant::now());
    }

    fn progress_due(&self) -> Instant {
        self.told.1 + if self.told.0 < self.seat.cursor.get() { PROGRESS_TIME } else { HEARTBEAT }
    }

    /// Sends progress if that is due, and waits until the subscriber has taken all that is queued.
    async fn keep_in_touch(&mut self) -> Result<(), NetError> {
        if Instant::now() >= self.progress_due() {
            let cursor = self.seat.cursor.get();
            self.tell(&Reply::Progress { cursor, logged: self.time_at(cursor).or(self.logged) });
        }
        self.writer.flush().await
    }

    /// The earliest time that anything after `cursor` can have, if there is nothing there yet.
    fn time_at(&self, cursor: Cursor) -> Option<Timestamp> {
        let mut stream = self.stream.borrow_mut();
        let now = stream.now();
        (cursor >= stream.sequencer.head()).then(|| stream.sequencer.logged(now))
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

    /// A subscriber that wants records again asks on a new connection.
    async fn rest(&mut self) -> Result<(), CloseReason> {
        loop {
            let closing = self.phase.wait_for(|&phase| phase == Phase::Closing);
            if timeout(HEARTBEAT, closing).await.is_ok() {
                return Err(stopping().into());
            }
            let cursor = *self.visible.borrow();
            let reply = match self.seat.source.get() {
                Source::Bus => Reply::End { cursor, logged: self.time_at(cursor) },
                _ => Reply::Heartbeat(None),
            };
            self.writer.send(&reply).await?;
        }
    }

    /// Reports the messages before `until` as gone. A roll that follows them is still delivered,
    /// so that nobody takes a new day's messages for the old day's.
    fn skip_to(&mut self, until: Cursor) {
        let from = self.seat.cursor.replace(until).next;
        if from < until.next {
            self.tell(&Reply::Gap { from, until: Cursor::at(until.next) });
        }
        let roll = self.stream.borrow().sequencer.removed_roll();
        if let Some(roll) = roll.filter(|roll| roll.envelope().end() == Some(until)) {
            self.writer.queue_records(vec![roll.bytes().clone()]);
        }
    }

    async fn send_from_ring(&mut self, until: Cursor) -> Result<(), NetError> {
        let is_live = self.seat.source.get() == Source::Live;
        if !is_live {
            self.seat.source.set(Source::Ring);
        }
        let turn = if is_live { self.stream.borrow().shares.live_subscriber() } else { 0 };
        let is_mapped = is_live && self.stream.borrow().shares.is_worth_mapping();
        let reach = Reach {
            frame_bytes: if is_live { LIVE_FRAME_BYTES } else { REPLAY_FRAME_BYTES },
            mapped_weight: is_mapped.then(|| turn.saturating_sub(self.spent)),
        };
        let mut picked = self.pick_from_ring(until, reach);
        self.spent += picked.weight;
        if self.deliver(&mut picked, is_mapped).await? {
            self.pass(&picked);
        }
        if picked.cursor >= until {
            self.spent = 0;
        } else if self.spent >= turn {
            self.spent = 0;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn pick_from_ring(&self, until: Cursor, reach: Reach) -> Picked {
        let (stream, from) = (&mut *self.stream.borrow_mut(), self.seat.cursor.get());
        let records = stream.ring.between(from, until).map(|(_, record)| record);
        stream.picker.pick(from, records, &self.filters, reach)
    }

    /// Sends records from the ring, and gives false if the subscriber is overtaken first.
    ///
    /// A subscriber that takes its copy at once needs no claim. If it has to be waited for and there
    /// is no room, or it stalls, the rest is let go and picked again. So slow ones hold up no other.
    async fn deliver(&mut self, picked: &mut Picked, is_mapped: bool) -> Result<bool, NetError> {
        if picked.records.is_empty() {
            return Ok(true);
        }
        let (bytes, stream) = (picked.bytes(), self.stream);
        self.writer.queue_records(std::mem::take(&mut picked.records));
        loop {
            let mut claim = None;
            let may_wait = || {
                claim =
                    claim.take().or_else(|| stream.borrow().copies.try_claim(picked.copied_bytes));
                claim.is_some()
            };
            if write_promptly(self.writer, self.seat, STALL_TIME, may_wait).await? {
                return Ok(true);
            }
            self.writer.recall_records();
            drop(claim);
            self.writer.flush().await?;
            let owed = self.writer.records_owed();
            if owed == 0 {
                return Ok(true);
            }
            let reach = Reach { mapped_weight: is_mapped.then_some(usize::MAX), ..Reach::ALL };
            let again =
                (!self.seat.overtaken.get()).then(|| self.pick_from_ring(picked.cursor, reach));
            match again.filter(|again| again.bytes() == bytes) {
                Some(again) => self.writer.continue_records(again.records_from(bytes - owed)),
                None => return Ok(!self.writer.abandon_records()),
            }
        }
    }

    /// Moves the cursor over what has been sent.
    fn pass(&mut self, picked: &Picked) {
        if picked.evident > self.seat.cursor.replace(picked.cursor) {
            self.told = (picked.evident, Instant::now());
            self.seat.records_end.set(picked.evident.next);
        }
        self.logged = picked.logged.or(self.logged);
    }

    async fn send_to_files(&mut self, until: Cursor) -> Result<(), NetError> {
        let from = self.seat.cursor.get();
        let anchor = self.stream.borrow().sequencer.durable().anchor;
        self.tell(&Reply::ReadFiles { from, until, anchor });
        self.writer.flush().await?;
        let reached = with_heartbeats(self.writer, self.reached.recv()).await?;
        let (cursor, obstacle) = reached.ok_or(NetError::Closed)?;
        let cursor = cursor.clamp(from, until);
        self.seat.cursor.set(cursor);
        self.seat.records_end.set(cursor.next);
        self.told = (cursor, Instant::now());
        // Losing a race with retention says nothing about whether it can read the files.
        if cursor < until && cursor >= self.stream.borrow().sequencer.oldest() {
            self.seat.direct.set(false);
            let subscriber = self.seat.name();
            tracing::debug!(subscriber, obstacle, "serving a replay that could not be direct");
        }
        Ok(())
    }

    async fn replay(&mut self, until: Cursor) -> Result<(), CloseReason> {
        let mut served =
            Served::new(self.stream.borrow().replays.begin(self.filters.clone()), until);
        while self.seat.cursor.get() < until {
            if !served.has_read_ahead() {
                self.keep_in_touch().await?;
            }
            match with_heartbeats(self.writer, served.read(self.seat.cursor.get())).await? {
                Ok(read) => {
                    if let Some(picked) = served.send(read, self.writer, self.seat).await? {
                        self.pass(&picked);
                    }
                }
                Err(LogError::Removed { oldest }) => {
                    self.skip_to(oldest);
                    break;
                }
                Err(error) => {
                    if let LogError::Io { .. } = error {
                        tracing::warn!(
                            subscriber = self.seat.name(),
                            "a replay must wait: {error}"
                        );
                        with_heartbeats(self.writer, sleep(HEARTBEAT)).await?;
                    }
                    return Err(refusal(error).into());
                }
            }
        }
        Ok(())
    }
}
