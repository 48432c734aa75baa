//! Putting records in order. This decides everything about the log, and does none of it.
//!
//! A call changes the state at once and returns a [`Ticket`]. The caller passes each
//! [`Sequencer::poll_commit`] to the writer, reports what that has synced to
//! [`Sequencer::committed`], and answers its client only when the ticket is durable.

mod checkpoints;
mod groups;
mod ledger;
mod names;
mod publishers;
mod retention;
mod roll;
mod subscribers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::clock::Clock;
use crate::settings::StreamSettings;
use jiff::civil::Date;
use tp_proto::batch::{BatchBuilder, BatchDecoder};
use tp_proto::position::{Cursor, Epoch, PublisherId, StreamId};
use tp_proto::record::{ENVELOPE_BYTES, Envelope, Kind, Record};
use tp_proto::stats::Positions;
use tp_proto::time::Timestamp;

pub use self::groups::no_such_group;
pub use self::names::MAX_NAMES;
pub use self::publishers::Accepted;
use crate::Now;
use crate::commit::{Commit, CommitPoint, Step, Tail, Ticket};
use crate::dedup::{Agreement, Sifted};
use crate::maintenance::Maintenance;
use crate::reserve;
use crate::segment::Header;
use crate::state::{self, Change, State};

/// How long the log must be quiet before a mark records that all of it is synced. While it is
/// busy, each envelope does that for the records before it.
const QUIET_TIME: Duration = Duration::from_millis(50);

/// A standby must sync its copy wherever an envelope says that more is synced. So a replicated log
/// says so only after this long, or this much.
const VOUCH_TIME: Duration = Duration::from_secs(1);
const VOUCH_BYTES: u32 = 4 << 20;

/// A segment that has a successor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Closed {
    pub header: Header,
    pub bytes: u64,
}

/// The deciding half of an open log.
pub struct Sequencer {
    settings: StreamSettings,
    state: State,
    epoch: Epoch,
    closed: VecDeque<Closed>,
    tail: Tail,
    /// The newest record's.
    ticket: Ticket,
    durable: CommitPoint,
    steps: Vec<Step>,
    /// Held back until the record with this ticket is durable.
    checkpoint: Option<(Ticket, Vec<u8>)>,
    /// The most that the state takes apart from its dedup groups, as of the last second.
    other_state_bytes: u64,
    /// The oldest segment to keep, if older ones have yet to be removed.
    keep_from: Option<u64>,
    /// When the newest record was appended, if no later envelope says that it is synced.
    unmarked_since: Option<Duration>,
    checkpointed: (Ticket, Duration),
    /// Where in the open segment its newest snapshot or checkpoint ends.
    checkpointed_offset: u32,
    vouched: Duration,
    /// Publishers that have a connection, and so are never forgotten.
    attached: BTreeMap<PublisherId, Agreement>,
    attached_names: BTreeSet<String>,
    /// Where names stood before changes that are not yet durable, and would stand after a crash.
    former_cursors: VecDeque<(Ticket, Cursor)>,
    /// When publishers, and when watermarks and names, were last looked over.
    swept: Duration,
    expired: Duration,
    watermark_resets: u64,
    next_roll: Option<(Date, Timestamp)>,
    clock: Clock,
    decoder: BatchDecoder,
    sifted: Sifted,
    builder: BatchBuilder,
}

impl Sequencer {
    /// Goes on from a recovered log, all of which is synced, in a new epoch.
    pub(crate) fn resume(
        settings: StreamSettings,
        state: State,
        closed: VecDeque<Closed>,
        tail: Tail,
        epoch: Epoch,
        now: Now,
    ) -> Self {
        let ticket = Ticket::default();
        let mut sequencer = Self {
            durable: CommitPoint {
                ticket,
                head: state.head,
                anchor: tail.last,
                offset: tail.offset,
            },
            other_state_bytes: state.max_bytes_without_groups(),
            checkpointed_offset: tail.records_start,
            settings,
            state,
            epoch,
            closed,
            tail,
            ticket,
            steps: Vec::new(),
            checkpoint: None,
            unmarked_since: None,
            checkpointed: (ticket, now.uptime),
            vouched: now.uptime,
            attached: BTreeMap::new(),
            swept: now.uptime,
            keep_from: None,
            attached_names: BTreeSet::new(),
            former_cursors: VecDeque::new(),
            expired: now.uptime,
            watermark_resets: 0,
            next_roll: None,
            clock: Clock::new(now),
            decoder: BatchDecoder::default(),
            sifted: Sifted::default(),
            builder: BatchBuilder::default(),
        };
        sequencer.change(&Change::Epoch(epoch), now);
        sequencer.follow_schedule(now);
        sequencer
    }

    pub fn stream(&self) -> StreamId {
        self.tail.header.stream
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn settings(&self) -> &StreamSettings {
        &self.settings
    }

    /// The start of the log.
    pub fn oldest(&self) -> Cursor {
        self.closed.front().map_or(self.tail.header.start, |closed| closed.header.start)
    }

    /// The number of the segment that it starts in.
    pub fn oldest_segment(&self) -> u64 {
        self.closed.front().map_or(self.tail.header.number, |closed| closed.header.number)
    }

    /// The end of the log, synced or not.
    pub fn head(&self) -> Cursor {
        self.state.head
    }

    /// The end of what is synced.
    pub fn durable(&self) -> CommitPoint {
        self.durable
    }

    /// The ticket of the newest record, which covers all before it.
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub fn positions(&self) -> Positions {
        Positions {
            min: self.oldest().next.get(),
            current: self.head().next.before(),
            next: self.head().next.get(),
            durable: self.durable.head.next.before(),
        }
    }

    /// The size of all segments.
    pub fn log_bytes(&self) -> u64 {
        self.closed.iter().map(|closed| closed.bytes).sum::<u64>() + u64::from(self.tail.offset)
    }

    /// How much of the disk to set aside for when it is full.
    pub fn reserve_bytes(&self) -> u64 {
        reserve::size_for(self.state_bytes())
    }

    /// The clock that it goes by. It may be replaced by one that has been watched for longer.
    pub fn clock(&mut self) -> &mut Clock {
        &mut self.clock
    }

    /// The `logged` time for this moment. No later record gets an earlier one.
    pub fn logged(&mut self, now: Now) -> Timestamp {
        self.state.logged = self.state.logged.max(self.clock.read(now));
        self.state.logged
    }

    /// Takes the work that has built up, for the writer.
    pub fn poll_commit(&mut self) -> Option<Commit> {
        if self.steps.is_empty() {
            return None;
        }
        let Tail { last: anchor, offset, .. } = self.tail;
        Some(Commit {
            steps: std::mem::take(&mut self.steps),
            point: CommitPoint { ticket: self.ticket, head: self.state.head, anchor, offset },
            reserve_bytes: self.reserve_bytes(),
        })
    }

    /// Takes the chores that it is now safe to do.
    pub fn poll_maintenance(&mut self) -> Maintenance {
        let checkpoint = self.checkpoint.take_if(|(ticket, _)| *ticket <= self.durable.ticket);
        Maintenance {
            checkpoint: checkpoint.map(|(_, bytes)| bytes),
            keep_from: self.keep_from.take(),
        }
    }

    /// Takes note that the writer has synced everything up to `point`.
    pub fn handle_synced(&mut self, point: CommitPoint) {
        self.durable = point;
        while self.former_cursors.pop_front_if(|(ticket, _)| *ticket <= point.ticket).is_some() {}
        if self.settings.replicas == 0
            || point.offset.saturating_sub(self.tail.synced) >= VOUCH_BYTES
        {
            self.vouch_for_durable();
        }
    }

    fn vouch_for_durable(&mut self) {
        if self.durable.anchor.segment == self.tail.header.number {
            self.tail.synced = self.durable.offset;
        }
    }

    /// Does what is due. Call it every second, and more often while [`Self::is_settling`].
    pub fn tick(&mut self, now: Now) {
        let time = self.clock.read(now);
        if now.since(self.vouched) >= VOUCH_TIME {
            self.vouched = now.uptime;
            self.other_state_bytes = self.state.max_bytes_without_groups();
            self.vouch_for_durable();
        }
        self.store_jump(self.clock.last_jump(), now);
        self.roll_if_due(now);
        self.retain(time, now);
        self.expire(time, now);
        self.sweep_publishers(time, now);
        // These are added only to a log that is moving, so a stuck disk gathers no backlog.
        let synced = self.durable.ticket == self.ticket;
        let quiet = |since| now.since(since) >= QUIET_TIME;
        if synced && self.unmarked_since.is_some_and(quiet) {
            self.mark(now);
        }
        let due = now.since(self.checkpointed.1) >= self.settings.checkpoint_freq;
        if due && self.checkpoint.is_none() && self.is_checkpoint_worthwhile() {
            self.take_checkpoint(now);
        }
    }

    /// Whether the log has yet to record that its newest record is synced.
    pub fn is_settling(&self) -> bool {
        self.unmarked_since.is_some()
    }

    /// Once everything has been committed, does now what an idle log would do later.
    pub(crate) fn settle(&mut self, now: Now) {
        self.vouch_for_durable();
        if self.is_settling() {
            self.mark(now);
        }
        if self.is_checkpoint_worthwhile() {
            self.take_checkpoint(now);
        }
    }

    /// Ends a run, once everything has been committed, so that the next has nothing to redo.
    pub fn finish(&mut self, now: Now) {
        self.store_jump(self.clock.pending_jump(now).or(self.clock.last_jump()), now);
        self.settle(now);
        if self.checkpointed.0 < self.ticket {
            self.take_checkpoint(now);
        }
    }

    fn mark(&mut self, now: Now) {
        self.append(Envelope::new(Kind::SyncMark, &[]), now, |envelope| Record::new(envelope, &[]));
        self.unmarked_since = None;
    }

    fn change(&mut self, change: &Change, now: Now) {
        let body = state::encode(change);
        self.make_room(ENVELOPE_BYTES + body.len(), now);
        let envelope = Envelope::new(Kind::Change, &body);
        self.append(envelope, now, |envelope| Record::new(envelope, &body));
        let moved = match change {
            Change::Commit { name, .. } => std::slice::from_ref(name),
            Change::ForgetNames(names) => names,
            _ => &[],
        };
        let former = moved.iter().filter_map(|name| self.committed_at(name)).min();
        self.former_cursors.extend(former.map(|cursor| (self.ticket, cursor)));
        self.state.change(change, self.state.logged);
    }

    /// Comes before anything changes the state for a record, since it may take a snapshot.
    fn make_room(&mut self, record_bytes: usize, now: Now) {
        if self.tail.is_full(record_bytes, self.segment_size()) {
            self.rotate(now);
        }
    }

    fn rotate(&mut self, now: Now) {
        let (start, logged) = (self.state.head, self.logged(now));
        let envelope = Envelope { position: start.next, logged, ..Envelope::new(Kind::End, &[]) };
        let end = self.tail.place(envelope, |envelope| Record::new(envelope, &[]));
        self.state.advance(end.envelope());
        let old = self.tail.header;
        self.closed.push_back(Closed { header: old, bytes: self.tail.offset.into() });
        let header = Header { number: old.number + 1, start, logged: self.state.newest, ..old };
        let snapshot;
        (self.tail, snapshot) = Tail::begin(header, &self.state);
        self.checkpointed_offset = self.tail.records_start;
        self.ticket.0 += 1;
        self.steps.push(Step::Rotate { end, header, snapshot });
    }

    fn append(
        &mut self,
        envelope: Envelope,
        now: Now,
        make: impl FnOnce(Envelope) -> Record,
    ) -> Record {
        let (position, logged) = (self.state.head.next, self.logged(now));
        let record = self.tail.place(Envelope { position, logged, ..envelope }, make);
        self.state.advance(record.envelope());
        self.ticket.0 += 1;
        self.unmarked_since = Some(now.uptime);
        self.steps.push(Step::Append(record.clone()));
        record
    }
}
