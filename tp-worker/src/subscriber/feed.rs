//! Sending a subscriber its messages, from wherever they are.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tp_log::LogError;
use tp_net::{FrameWriter, NetError};
use tp_proto::position::Cursor;
use tp_proto::status::Source;
use tp_proto::subject::Filters;
use tp_proto::wire::{Code, HEARTBEAT, Reply};

use super::Reached;
use super::step::{self, Landmarks, Step};
use crate::connection::{Ending, stopping, with_heartbeats};
use crate::pick::Picked;
use crate::roster::Seat;
use crate::stream::{Phase, Shared};

/// How much of the ring one turn takes. A live subscriber's turn is longer than a publisher's, so
/// that it keeps up, and a replaying one's is short, so that it does not hold the live ones back.
const LIVE_TURN_BYTES: usize = 1 << 20;
const REPLAY_TURN_BYTES: usize = 128 << 10;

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
}

impl<'a> Feed<'a> {
    pub fn new(
        stream: &'a Shared,
        seat: &'a Seat,
        writer: &'a mut FrameWriter,
        filters: Filters,
        reached: mpsc::Receiver<Reached>,
    ) -> Self {
        let (visible, phase) =
            (stream.borrow().visible.subscribe(), stream.borrow().phase.subscribe());
        let told = (seat.cursor.get(), Instant::now());
        Self { stream, seat, writer, filters: Arc::new(filters), reached, visible, phase, told }
    }

    pub async fn run(mut self) -> Result<(), Ending> {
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
        self.seat.check_overtaken(landmarks.ring_start);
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
            let mut stream = self.stream.borrow_mut();
            let now = stream.now();
            let logged = (cursor >= stream.sequencer.head()).then(|| stream.sequencer.logged(now));
            drop(stream);
            self.tell(&Reply::Progress { cursor, logged });
        }
        self.writer.flush().await
    }

    async fn wait(&mut self) -> Result<(), Ending> {
        let due = self.progress_due();
        tokio::select! {
            biased;
            _ = self.visible.changed() => Ok(()),
            _ = self.phase.wait_for(|&phase| phase == Phase::Closing) => Err(stopping().into()),
            () = sleep_until(due) => Ok(()),
        }
    }

    fn skip_to(&mut self, until: Cursor) {
        let from = self.seat.cursor.replace(until).next;
        if from < until.next {
            self.tell(&Reply::Gap { from, until });
        }
    }

    async fn send_from_ring(&mut self, until: Cursor) -> Result<(), NetError> {
        let live = self.seat.source.get() == Source::Live;
        let picked = {
            let (stream, from) = (&mut *self.stream.borrow_mut(), self.seat.cursor.get());
            let records = stream.ring.between(from, until).map(|(_, record)| record);
            let turn = if live { LIVE_TURN_BYTES } else { REPLAY_TURN_BYTES };
            stream.picker.pick(from, records, &self.filters, turn)
        };
        if !live {
            self.seat.source.set(Source::Ring);
        }
        let more = picked.cursor < until;
        self.deliver(picked).await?;
        if more {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Moves the cursor over `picked`, unless the subscriber stalls before it has all of it.
    async fn deliver(&mut self, picked: Picked) -> Result<(), NetError> {
        let before = self.seat.cursor.replace(picked.cursor);
        if picked.records.is_empty() {
            return Ok(());
        }
        self.writer.queue_records(picked.records);
        while self.writer.queued_bytes() > 0 {
            match timeout(STALL_TIME, self.writer.advance()).await {
                Ok(written) => written?,
                Err(_) if self.writer.abandon_records() => {
                    self.seat.cursor.set(before);
                    return Ok(());
                }
                Err(_) => {}
            }
        }
        self.told = (picked.evident, Instant::now());
        Ok(())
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
        self.told = (cursor, Instant::now());
        // Losing a race with retention says nothing about whether it can read the files.
        if cursor < until && cursor >= self.stream.borrow().sequencer.oldest() {
            self.seat.direct.set(false);
            let subscriber = &self.seat.peer.name;
            tracing::debug!(subscriber, obstacle, "serving a replay that could not be direct");
        }
        Ok(())
    }

    async fn replay(&mut self, until: Cursor) -> Result<(), Ending> {
        let mut replay = self.stream.borrow().replays.begin(self.filters.clone());
        while self.seat.cursor.get() < until {
            self.keep_in_touch().await?;
            let reading = replay.read(self.seat.cursor.get(), until);
            match with_heartbeats(self.writer, reading).await? {
                Ok((picked, _memory)) => self.deliver(picked).await?,
                Err(LogError::Removed { oldest }) => {
                    let ring_start = self.stream.borrow().ring.start();
                    self.skip_to(oldest.min(ring_start).max(self.seat.cursor.get()));
                    break;
                }
                Err(error @ LogError::Io { .. }) => {
                    tracing::warn!(subscriber = self.seat.peer.name, "a replay must wait: {error}");
                    with_heartbeats(self.writer, sleep(HEARTBEAT)).await?;
                    return Err(Code::TRY_AGAIN.because(error).into());
                }
                Err(error) => return Err(Code::DAMAGED.because(error).into()),
            }
        }
        Ok(())
    }
}
