//! The receiving end of a joined channel. It delivers batches in order, and sends the status
//! datagrams that carry its progress, its window and its NAKs.

use std::time::Duration;

use tp_proto::batch::BatchDecoder;
use tp_proto::bus::Scope;
use tp_proto::bus::bus_batch::{BusBatch, BusBatchError};
use tp_proto::bus::datagram::{
    self, Body, DATA_HEAD_BYTES, Data, FULL_BYTES, Fragment, Heartbeat, Resume, Status, Welcome,
};

use super::batch_assembler::BatchAssembler;
use super::fragmentation::Reassembly;
use super::loss_detector::{Held, LossDetector};
use super::{Channel, Event, Output, span};

/// How soon progress is reported, and how often a heartbeat is answered when there is none.
const PROGRESS_TIME: Duration = Duration::from_millis(100);
const IDLE_TIME: Duration = Duration::from_millis(500);

/// The NAK for a new gap waits a random time up to this, in case the gap is only reordering or
/// another receiver's NAK brings the retransmit.
const NAK_DELAY_MICROS: u64 = 1000;

/// A throttled sender gets room for one datagram this often, so that it goes on waiting for this
/// daemon, and does not isolate it.
const TRICKLE_TIME: Duration = Duration::from_millis(100);

/// What the kernel charges a socket for a datagram beyond its bytes.
const KERNEL_OVERHEAD_BYTES: usize = 1024;

/// What a source or a receiver borrows for one step.
pub(super) struct StepContext<'a> {
    pub now: Duration,
    /// How many channels are busy, and so share the sockets' buffers and the memory.
    pub busy: u64,
    /// The largest datagram that this daemon's interface carries.
    pub datagram_bytes: usize,
    pub random: &'a mut fastrand::Rng,
    pub decoder: &'a mut BatchDecoder,
    pub out: &'a mut Output,
}

pub(super) struct Receiver {
    channel: Channel,
    /// The only scope that this channel carries.
    scope: Scope,
    nonce: u64,
    cookie: u64,
    /// The size of a socket's buffer, and of the sender's full datagrams.
    buffer_bytes: usize,
    full_bytes: usize,
    /// Whether subscribers here have no room for more of its messages.
    pub is_throttled: bool,
    /// When a status last opened the sender's window further.
    raised: Duration,
    pub losses: LossDetector,
    fragments: Reassembly,
    /// While its large batch waits its turn, the window stays closed and no new NAKs are sent.
    pub assembler: BatchAssembler,
    pub received: u64,
    pub lost: u64,
    /// Where a stopping sender's datagrams end.
    last: Option<u64>,
    is_damaged: bool,
    serial: u64,
    /// A resume that answers an earlier status than this is out of date.
    valid_from: u64,
    /// The last status's limit and time.
    reported: (u64, Duration),
    due: Option<Duration>,
}

impl Receiver {
    pub fn new(channel: Channel, scope: Scope, welcome: &Welcome, buffer_bytes: usize) -> Self {
        let datagram_bytes = usize::from(welcome.datagram_bytes);
        Self {
            channel,
            scope,
            nonce: welcome.nonce,
            cookie: welcome.cookie,
            buffer_bytes,
            full_bytes: datagram_bytes,
            is_throttled: false,
            raised: Duration::ZERO,
            losses: LossDetector::new(welcome.place.sequence, span(datagram_bytes)),
            fragments: Reassembly::default(),
            assembler: BatchAssembler::new(welcome.place.message),
            received: 0,
            lost: 0,
            last: None,
            is_damaged: false,
            serial: 0,
            valid_from: 0,
            reported: (0, Duration::ZERO),
            due: Some(Duration::ZERO),
        }
    }

    /// The memory in datagrams that came early, and in an unfinished batch.
    pub fn held_bytes(&self) -> (usize, usize) {
        (self.losses.held_bytes + self.fragments.held_bytes(), self.assembler.held_bytes())
    }

    /// Frees the early datagrams, and the unfinished batch too if `all`. They are asked for again.
    pub fn shed(&mut self, all: bool) {
        self.fragments = Reassembly::default();
        let began = if all { self.assembler.rewind() } else { None };
        self.losses.shed(began.unwrap_or(self.losses.next));
    }

    pub fn is_whole(&self) -> bool {
        self.losses.next >= self.losses.seen && !self.is_damaged && self.assembler.held_bytes() == 0
    }

    /// Whether the sender has stopped, and all that it sent has been dealt with.
    pub fn is_done(&self) -> bool {
        self.last == Some(self.losses.next) && !self.is_damaged
    }

    /// Records that the sender has not stopped after all.
    pub fn reopen(&mut self) {
        self.last = None;
    }

    pub fn handle_data(&mut self, data: Data<'_>, cx: &mut StepContext<'_>) {
        self.last = self.last.filter(|&last| data.sequence < last);
        if !self.is_damaged && self.losses.arrive(data, cx.now) && self.read(data, cx) {
            let next = self.losses.advance();
            self.read_held(next, cx);
        }
        self.report_by(cx.now + PROGRESS_TIME);
        self.schedule_status(cx);
    }

    pub fn handle_fragment(&mut self, fragment: Fragment<'_>, cx: &mut StepContext<'_>) {
        let Some(whole) = self.fragments.push(fragment) else { return };
        match datagram::decode(&whole) {
            Ok((head, Body::Data(data))) if head.from == self.channel.peer.id => {
                self.handle_data(data, cx);
            }
            _ => cx.out.counts.rejected += 1,
        }
    }

    /// `is_last` says whether this is the sender's final heartbeat for this daemon.
    pub fn handle_heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        is_last: bool,
        cx: &mut StepContext<'_>,
    ) {
        self.losses.learn_end(heartbeat.next);
        self.last =
            is_last.then_some(heartbeat.next).or(self.last.filter(|&last| heartbeat.next <= last));
        // A channel to one daemon has heartbeats only until it hears that all has arrived.
        let is_asked = heartbeat.is_urgent || self.channel.is_direct;
        if is_asked || self.is_stuck(heartbeat) || cx.now - self.reported.1 >= IDLE_TIME {
            self.report_by(cx.now);
        }
        self.schedule_status(cx);
    }

    /// Whether it cannot go on without a resume.
    pub fn is_stuck(&self, heartbeat: &Heartbeat) -> bool {
        heartbeat.oldest > self.losses.next || self.is_damaged
    }

    pub fn handle_resume(&mut self, resume: Resume, cx: &mut StepContext<'_>) {
        let is_current = (self.valid_from..=self.serial).contains(&resume.serial);
        if !is_current || !(self.is_damaged || resume.place.sequence > self.losses.next) {
            return;
        }
        let count = resume.place.message.checked_sub(self.assembler.message);
        if count != Some(0) {
            self.lost = self.lost.saturating_add(count.unwrap_or(0));
            cx.out.lose(self.channel, count);
        }
        (self.is_damaged, self.valid_from) = (false, self.serial + 1);
        self.assembler = BatchAssembler::new(resume.place.message);
        let next = self.losses.skip_to(resume.place.sequence);
        self.read_held(next, cx);
        self.report_by(cx.now);
    }

    fn read_held(&mut self, mut next: Option<Held>, cx: &mut StepContext<'_>) {
        while next.is_some_and(|held| self.read(held.data(self.losses.next), cx)) {
            next = self.losses.advance();
        }
    }

    /// Returns whether the datagram was valid.
    fn read(&mut self, data: Data<'_>, cx: &mut StepContext<'_>) -> bool {
        let emit = |number, batch: BusBatch| {
            if batch.validate_foreign(cx.decoder)? != self.scope {
                return Err(BusBatchError::Mixed);
            }
            self.received += u64::from(batch.count());
            cx.out.events.push_back(Event::BusBatch(self.channel, number, batch));
            Ok(())
        };
        if self.assembler.push(data, emit).is_err() {
            cx.out.counts.rejected += 1;
            (self.is_damaged, self.valid_from) = (true, self.serial + 1);
            self.assembler = BatchAssembler::new(self.assembler.message);
            self.losses.shed(self.losses.next);
            self.report_by(cx.now);
        } else if self.assembler.has_partial_batch() {
            self.learn_full_size(DATA_HEAD_BYTES + data.bytes.len());
        }
        !self.is_damaged
    }

    /// The window is counted in datagrams, so it follows their size when the sender changes that.
    /// Only a full datagram ends within a batch.
    fn learn_full_size(&mut self, bytes: usize) {
        if bytes != self.full_bytes
            && FULL_BYTES.contains(&bytes)
            && self.losses.resize(span(bytes))
        {
            self.full_bytes = bytes;
        }
    }

    /// How many datagrams may be on their way.
    fn credit(&self, busy: u64) -> u64 {
        let buffer = (self.buffer_bytes / 2 / (self.full_bytes + KERNEL_OVERHEAD_BYTES)) as u64;
        (buffer.min(self.losses.span / 2) / busy).max(8)
    }

    fn has_new_gap(&self, credit: u64) -> bool {
        self.losses.has_new_gap(credit) && !self.is_damaged && !self.assembler.is_waiting
    }

    fn limit(&self, busy: u64, now: Duration) -> u64 {
        if self.assembler.is_waiting {
            return self.reported.0;
        }
        let span = (self.losses.span / busy.div_ceil(2)).max(64);
        let limit = (self.losses.seen + self.credit(busy)).min(self.losses.next + span);
        match self.is_throttled {
            false => limit,
            true if now - self.raised < TRICKLE_TIME => limit.min(self.reported.0),
            true => limit.min(self.reported.0.max(self.losses.seen + 1)),
        }
    }

    /// Brings the next status forward, if the window has grown or there is a new gap to report.
    pub fn schedule_status(&mut self, cx: &mut StepContext<'_>) {
        let credit = self.credit(cx.busy);
        if self.limit(cx.busy, cx.now) >= self.reported.0 + credit / 4 || self.is_done() {
            self.report_by(cx.now);
        } else if self.has_new_gap(credit) {
            let latest = cx.now + Duration::from_micros(NAK_DELAY_MICROS);
            if self.due.is_none_or(|due| due > latest) {
                let jitter = Duration::from_micros(cx.random.u64(..NAK_DELAY_MICROS * 3 / 4));
                self.report_by(latest - jitter);
            }
        }
    }

    fn report_by(&mut self, time: Duration) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub fn deadline(&self) -> Option<Duration> {
        [self.due, self.losses.retry_due()].into_iter().flatten().min()
    }

    /// The status to send, if one is due.
    pub fn poll_status(&mut self, cx: &mut StepContext<'_>) -> Option<Status> {
        self.deadline().filter(|&due| due <= cx.now)?;
        let (credit, limit) = (self.credit(cx.busy), self.limit(cx.busy, cx.now));
        if limit > self.reported.0 {
            self.raised = cx.now;
        }
        let gaps = if self.is_damaged {
            Vec::new()
        } else {
            self.losses.next_nak(credit, !self.assembler.is_waiting, cx.now)
        };
        cx.out.counts.naks_sent += u64::from(!gaps.is_empty());
        (self.serial, self.reported, self.due) = (self.serial + 1, (limit, cx.now), None);
        if self.has_new_gap(credit) {
            self.report_by(cx.now);
        }
        Some(Status {
            nonce: self.nonce,
            cookie: self.cookie,
            serial: self.serial,
            next: self.losses.next,
            limit,
            is_damaged: self.is_damaged,
            is_done: self.is_done(),
            gaps,
            datagram_bytes: Some(cx.datagram_bytes as u16),
        })
    }
}
