//! The receiving end of a channel that has been joined.

use std::time::Duration;

use tp_proto::batch::BatchDecoder;
use tp_proto::bus::Scope;
use tp_proto::bus::bus_batch::{BusBatch, BusBatchError};
use tp_proto::bus::datagram::{
    self, Body, DATA_HEAD_BYTES, Data, FULL_BYTES, Fragment, Heartbeat, Resume, Status, Welcome,
};

use super::assembly::Assembly;
use super::fragments::Reassembly;
use super::gaps::{Gaps, Held};
use super::line::Large;
use super::{Channel, Event, Output, span};

/// How soon progress is reported, and how often a heartbeat is answered when there is none.
const PROGRESS_TIME: Duration = Duration::from_millis(100);
const IDLE_TIME: Duration = Duration::from_millis(500);

/// A new gap is named after a random delay up to this, in case it is only reordering or another
/// receiver's request brings the repair.
const NAK_DELAY_MICROS: u64 = 1000;

/// A throttled sender gets room for one datagram this often, so that it goes on waiting for this
/// daemon, and does not isolate it.
const TRICKLE_TIME: Duration = Duration::from_millis(100);

/// What the kernel charges a socket for a datagram beyond its bytes.
const KERNEL_OVERHEAD_BYTES: usize = 1024;

/// What a flow is lent for one step.
pub(super) struct Turn<'a> {
    pub now: Duration,
    /// How many channels are busy, and so share the sockets' buffers and the memory.
    pub busy: u64,
    /// The largest datagram that this daemon's interface carries.
    pub datagram_bytes: usize,
    pub random: &'a mut fastrand::Rng,
    pub decoder: &'a mut BatchDecoder,
    pub out: &'a mut Output,
}

pub(super) struct Flow {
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
    /// When a status last gave the sender more room.
    raised: Duration,
    gaps: Gaps,
    fragments: Reassembly,
    assembly: Assembly,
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

impl Flow {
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
            gaps: Gaps::new(welcome.place.sequence, span(datagram_bytes)),
            fragments: Reassembly::default(),
            assembly: Assembly::new(welcome.place.message),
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

    /// The memory in datagrams that came early, and in an unfinished parcel.
    pub fn held_bytes(&self) -> (usize, usize) {
        (self.gaps.held_bytes + self.fragments.held_bytes(), self.assembly.held_bytes())
    }

    /// The first datagram that is lacking.
    pub fn next(&self) -> u64 {
        self.gaps.next
    }

    pub fn large(&self) -> Option<Large> {
        self.assembly.large
    }

    /// While its parcel waits in line, it gives the sender no more room and names no new gaps.
    pub fn set_waiting(&mut self, is_waiting: bool) {
        self.assembly.set_waiting(is_waiting);
    }

    /// Frees the early datagrams, and the unfinished parcel too if `all`. They are asked for again.
    pub fn shed(&mut self, all: bool) {
        self.fragments = Reassembly::default();
        let began = if all { self.assembly.rewind() } else { None };
        self.gaps.shed(began.unwrap_or(self.gaps.next));
    }

    pub fn is_whole(&self) -> bool {
        self.gaps.next >= self.gaps.seen && !self.is_damaged && self.assembly.held_bytes() == 0
    }

    /// Whether the sender has stopped, and all that it sent has been dealt with.
    pub fn is_done(&self) -> bool {
        self.last == Some(self.gaps.next) && !self.is_damaged
    }

    /// Takes note that the sender has not stopped after all.
    pub fn reopen(&mut self) {
        self.last = None;
    }

    /// Takes note that the datagrams before `end` have been sent.
    pub fn expect(&mut self, end: u64) {
        self.gaps.learn_end(end);
    }

    pub fn handle_data(&mut self, data: Data<'_>, turn: &mut Turn<'_>) {
        self.last = self.last.filter(|&last| data.sequence < last);
        if !self.is_damaged && self.gaps.arrive(data, turn.now) && self.read(data, turn) {
            let next = self.gaps.pass();
            self.read_held(next, turn);
        }
        self.report_by(turn.now + PROGRESS_TIME);
        self.plan(turn);
    }

    pub fn handle_fragment(&mut self, fragment: Fragment<'_>, turn: &mut Turn<'_>) {
        let Some(whole) = self.fragments.push(fragment) else { return };
        match datagram::decode(&whole) {
            Ok((head, Body::Data(data))) if head.from == self.channel.peer.id => {
                self.handle_data(data, turn);
            }
            _ => turn.out.counts.rejected += 1,
        }
    }

    /// `is_last` says whether it is the sender's last word to this daemon.
    pub fn handle_heartbeat(&mut self, heartbeat: &Heartbeat, is_last: bool, turn: &mut Turn<'_>) {
        self.gaps.learn_end(heartbeat.next);
        self.last =
            is_last.then_some(heartbeat.next).or(self.last.filter(|&last| heartbeat.next <= last));
        // A channel to one daemon has heartbeats only until it hears that all has arrived.
        let is_asked = heartbeat.is_urgent || self.channel.is_direct;
        if is_asked || self.is_stuck(heartbeat) || turn.now - self.reported.1 >= IDLE_TIME {
            self.report_by(turn.now);
        }
        self.plan(turn);
    }

    /// Whether it cannot go on without a resume.
    pub fn is_stuck(&self, heartbeat: &Heartbeat) -> bool {
        heartbeat.oldest > self.gaps.next || self.is_damaged
    }

    pub fn handle_resume(&mut self, resume: Resume, turn: &mut Turn<'_>) {
        let is_current = (self.valid_from..=self.serial).contains(&resume.serial);
        if !is_current || !(self.is_damaged || resume.place.sequence > self.gaps.next) {
            return;
        }
        let count = resume.place.message.checked_sub(self.assembly.message);
        if count != Some(0) {
            self.lost = self.lost.saturating_add(count.unwrap_or(0));
            turn.out.lose(self.channel, count);
        }
        (self.is_damaged, self.valid_from) = (false, self.serial + 1);
        self.assembly = Assembly::new(resume.place.message);
        let next = self.gaps.go_to(resume.place.sequence);
        self.read_held(next, turn);
        self.report_by(turn.now);
    }

    fn read_held(&mut self, mut next: Option<Held>, turn: &mut Turn<'_>) {
        while next.is_some_and(|held| self.read(held.data(self.gaps.next), turn)) {
            next = self.gaps.pass();
        }
    }

    /// Gives whether the datagram made sense.
    fn read(&mut self, data: Data<'_>, turn: &mut Turn<'_>) -> bool {
        let give = |number, bus_batch: BusBatch| {
            if bus_batch.validate_foreign(turn.decoder)? != self.scope {
                return Err(BusBatchError::Mixed);
            }
            self.received += u64::from(bus_batch.count());
            turn.out.events.push_back(Event::BusBatch(self.channel, number, bus_batch));
            Ok(())
        };
        if self.assembly.push(data, give).is_err() {
            turn.out.counts.rejected += 1;
            (self.is_damaged, self.valid_from) = (true, self.serial + 1);
            self.assembly = Assembly::new(self.assembly.message);
            self.gaps.shed(self.gaps.next);
            self.report_by(turn.now);
        } else if self.assembly.is_within_bus_batch() {
            self.learn_full_size(DATA_HEAD_BYTES + data.bytes.len());
        }
        !self.is_damaged
    }

    /// Room is counted in datagrams, so it follows their size when the sender changes that. Only a
    /// full datagram ends within a parcel.
    fn learn_full_size(&mut self, bytes: usize) {
        if bytes != self.full_bytes && FULL_BYTES.contains(&bytes) && self.gaps.resize(span(bytes))
        {
            self.full_bytes = bytes;
        }
    }

    /// How many datagrams may be on their way.
    fn credit(&self, busy: u64) -> u64 {
        let buffer = (self.buffer_bytes / 2 / (self.full_bytes + KERNEL_OVERHEAD_BYTES)) as u64;
        (buffer.min(self.gaps.span() / 2) / busy).max(8)
    }

    fn has_news(&self, credit: u64) -> bool {
        self.gaps.has_news(credit) && !self.is_damaged && !self.assembly.is_waiting
    }

    fn limit(&self, busy: u64, now: Duration) -> u64 {
        if self.assembly.is_waiting {
            return self.reported.0;
        }
        let span = (self.gaps.span() / busy.div_ceil(2)).max(64);
        let limit = (self.gaps.seen + self.credit(busy)).min(self.gaps.next + span);
        match self.is_throttled {
            false => limit,
            true if now - self.raised < TRICKLE_TIME => limit.min(self.reported.0),
            true => limit.min(self.reported.0.max(self.gaps.seen + 1)),
        }
    }

    /// Brings the next status forward, if there is more room or a new gap to tell of.
    pub fn plan(&mut self, turn: &mut Turn<'_>) {
        let credit = self.credit(turn.busy);
        if self.limit(turn.busy, turn.now) >= self.reported.0 + credit / 4 || self.is_done() {
            self.report_by(turn.now);
        } else if self.has_news(credit) {
            let latest = turn.now + Duration::from_micros(NAK_DELAY_MICROS);
            if self.due.is_none_or(|due| due > latest) {
                self.report_by(
                    latest - Duration::from_micros(turn.random.u64(..NAK_DELAY_MICROS * 3 / 4)),
                );
            }
        }
    }

    fn report_by(&mut self, time: Duration) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub fn deadline(&self) -> Option<Duration> {
        [self.due, self.gaps.retry_due()].into_iter().flatten().min()
    }

    /// The status to send, if one is due.
    pub fn poll_status(&mut self, turn: &mut Turn<'_>) -> Option<Status> {
        self.deadline().filter(|&due| due <= turn.now)?;
        let (credit, limit) = (self.credit(turn.busy), self.limit(turn.busy, turn.now));
        if limit > self.reported.0 {
            self.raised = turn.now;
        }
        let gaps = if self.is_damaged {
            Vec::new()
        } else {
            self.gaps.ask(credit, !self.assembly.is_waiting, turn.now)
        };
        turn.out.counts.naks_sent += u64::from(!gaps.is_empty());
        (self.serial, self.reported, self.due) = (self.serial + 1, (limit, turn.now), None);
        if self.has_news(credit) {
            self.report_by(turn.now);
        }
        Some(Status {
            nonce: self.nonce,
            cookie: self.cookie,
            serial: self.serial,
            next: self.gaps.next,
            limit,
            is_damaged: self.is_damaged,
            is_done: self.is_done(),
            gaps,
            datagram_bytes: Some(turn.datagram_bytes as u16),
        })
    }
}
