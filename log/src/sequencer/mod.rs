//! The sequencer is the log's state machine. It assigns positions and offsets to records, and
//! decides when to rotate, checkpoint and expire. It does no I/O.
//!
//! A call changes the state at once and returns a [`Ticket`]. The caller passes each
//! [`Sequencer::poll_commit`] to the writer, reports each fsync to [`Sequencer::handle_synced`],
//! and replies to its client only when the ticket is durable.

mod archive;
mod checkpoints;
mod groups;
mod ledger;
mod names;
mod publishers;
mod retention;
mod roll;
mod subscribers;
mod tables;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use jiff::civil::Date;
use tp_proto::batch::{BatchBuilder, BatchDecoder};
use tp_proto::position::{Cursor, Epoch, Position, PublisherId, StreamId};
use tp_proto::record::{ENVELOPE_BYTES, Envelope, Kind, Record};
use tp_proto::stats::Positions;
use tp_proto::table::RowChecker;
use tp_proto::time::Timestamp;

pub use self::groups::no_such_group;
pub use self::names::MAX_NAMES;
pub use self::publishers::Accepted;
use crate::clock::Clock;
use crate::commit::{Commit, CommitPoint, Step, Ticket};
use crate::dedup::{Agreement, DedupOutcome};
use crate::maintenance::Maintenance;
use crate::segment::Header;
use crate::segment_list::{SegmentList, Tail};
use crate::settings::StreamSettings;
use crate::state::{self, Change, State};
use crate::{Now, reserve};

/// How long the log must be idle before a sync mark records that all of it is synced. While it is
/// busy, each envelope does that for the records before it.
const QUIET_TIME: Duration = Duration::from_millis(50);

/// A standby must fsync its copy whenever an envelope announces a higher synced offset. So a
/// replicated log announces one only after this much time, or this many bytes.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);
const ANNOUNCE_BYTES: u32 = 4 << 20;

/// The state of an open log, and the records that are waiting for the writer.
pub struct Sequencer {
    settings: StreamSettings,
    state: State,
    epoch: Epoch,
    segments: SegmentList,
    /// The newest record's ticket.
    ticket: Ticket,
    durable: CommitPoint,
    steps: Vec<Step>,
    /// Held back until the record with this ticket is durable.
    checkpoint: Option<(Ticket, Vec<u8>)>,
    /// An upper bound on the state's size without its dedup groups, refreshed every second.
    other_state_bytes: u64,
    /// The oldest segment to keep, if older ones have yet to be removed.
    keep_from: Option<u64>,
    /// When the newest record was appended, if no later envelope says that it is synced.
    sync_mark_due_since: Option<Duration>,
    checkpointed: (Ticket, Duration),
    /// Where in the open segment its newest snapshot or checkpoint ends.
    checkpointed_offset: u32,
    announced_at: Duration,
    /// Publishers that have a connection, and so are never forgotten.
    attached: BTreeMap<PublisherId, Agreement>,
    attached_names: BTreeSet<String>,
    /// Subscriber cursors that a change has replaced. A crash restores them until that is durable.
    replaced_cursors: VecDeque<(Ticket, Cursor)>,
    /// How far the archiver has last found its folder complete, in this run. The state's own record
    /// is no proof, since the folder may have been changed or lost.
    checked_archive: Position,
    /// When old publishers were last swept, and when watermarks and names were last expired.
    swept: Duration,
    expired: Duration,
    watermark_resets: u64,
    next_roll: Option<(Date, Timestamp)>,
    clock: Clock,
    tables_mismatch: Option<String>,
    decoder: BatchDecoder,
    rows: RowChecker,
    dedup: DedupOutcome,
    builder: BatchBuilder,
}

impl Sequencer {
    /// Starts a new epoch on a recovered log, all of which is synced.
    pub(crate) fn resume(
        settings: StreamSettings,
        state: State,
        segments: SegmentList,
        epoch: Epoch,
        now: Now,
    ) -> Self {
        let ticket = Ticket::default();
        let mut sequencer = Self {
            durable: segments.tail.commit_point(ticket, state.head),
            other_state_bytes: state.max_bytes_without_groups(),
            checkpointed_offset: segments.tail.records_start,
            settings,
            state,
            epoch,
            segments,
            ticket,
            steps: Vec::new(),
            checkpoint: None,
            sync_mark_due_since: None,
            checkpointed: (ticket, now.uptime),
            announced_at: now.uptime,
            attached: BTreeMap::new(),
            swept: now.uptime,
            keep_from: None,
            attached_names: BTreeSet::new(),
            replaced_cursors: VecDeque::new(),
            checked_archive: Position::FIRST,
            expired: now.uptime,
            watermark_resets: 0,
            next_roll: None,
            clock: Clock::new(now),
            tables_mismatch: None,
            decoder: BatchDecoder::default(),
            rows: RowChecker::default(),
            dedup: DedupOutcome::default(),
            builder: BatchBuilder::default(),
        };
        sequencer.change(&Change::Epoch(epoch), now);
        sequencer.follow_schedule(now);
        sequencer
    }

    pub fn stream(&self) -> StreamId {
        self.segments.tail.header.stream
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn settings(&self) -> &StreamSettings {
        &self.settings
    }

    /// The start of the log.
    #[inline]
    pub fn oldest(&self) -> Cursor {
        self.segments.oldest().start
    }

    /// The number of the segment that it starts in.
    pub fn oldest_segment(&self) -> u64 {
        self.segments.oldest().number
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
        self.segments.positions(self.head().next, self.durable.head.next)
    }

    /// The size of all segments.
    pub fn log_bytes(&self) -> u64 {
        self.segments.log_bytes()
    }

    /// How much of the disk to set aside for when it is full.
    pub fn reserve_bytes(&self) -> u64 {
        reserve::size_for(self.state_bytes())
    }

    /// The sequencer's clock. The caller may replace it with one that has been running for longer.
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
        (!self.steps.is_empty()).then(|| Commit {
            steps: std::mem::take(&mut self.steps),
            point: self.segments.tail.commit_point(self.ticket, self.state.head),
            reserve_bytes: self.reserve_bytes(),
        })
    }

    /// Takes the maintenance tasks that are now safe to run.
    pub fn poll_maintenance(&mut self) -> Maintenance {
        let checkpoint = self.checkpoint.take_if(|(ticket, _)| *ticket <= self.durable.ticket);
        Maintenance { checkpoint: checkpoint.map(|it| it.1), keep_from: self.keep_from.take() }
    }

    /// Records that the writer has synced everything up to `point`.
    pub fn handle_synced(&mut self, point: CommitPoint) {
        self.durable = point;
        while self.replaced_cursors.pop_front_if(|(ticket, _)| *ticket <= point.ticket).is_some() {}
        if self.settings.replicas == 0
            || point.offset.saturating_sub(self.segments.tail.synced) >= ANNOUNCE_BYTES
        {
            self.announce_synced();
        }
    }

    fn announce_synced(&mut self) {
        if self.durable.anchor.segment == self.segments.tail.header.number {
            self.segments.tail.synced = self.durable.offset;
        }
    }

    /// Does what is due. Call it every second, and more often while [`Self::needs_sync_mark`].
    pub fn tick(&mut self, now: Now) {
        let time = self.clock.read(now);
        if now.since(self.announced_at) >= ANNOUNCE_INTERVAL {
            self.announced_at = now.uptime;
            self.other_state_bytes = self.state.max_bytes_without_groups();
            self.announce_synced();
        }
        self.forget_undone_jump(time, now);
        self.store_jump(self.clock.last_jump(), now);
        self.roll_if_due(now);
        self.retain(time, now);
        self.expire(time, now);
        self.sweep_publishers(time, now);
        // A sync mark is added only once all is synced, so a stalled disk builds up no backlog.
        let synced = self.durable.ticket == self.ticket;
        let quiet = |since| now.since(since) >= QUIET_TIME;
        if synced && self.sync_mark_due_since.is_some_and(quiet) {
            self.append_sync_mark(now);
        }
        let due = now.since(self.checkpointed.1) >= self.settings.checkpoint_freq;
        if due && self.checkpoint.is_none() && self.is_checkpoint_worthwhile() {
            self.take_checkpoint(now);
        }
    }

    /// Whether the log has yet to record that its newest record is synced.
    pub fn needs_sync_mark(&self) -> bool {
        self.sync_mark_due_since.is_some()
    }

    /// Adds the sync mark and checkpoint that an idle log would add later. All must be committed.
    pub(crate) fn flush_idle_work(&mut self, now: Now) {
        self.announce_synced();
        if self.needs_sync_mark() {
            self.append_sync_mark(now);
        }
        if self.is_checkpoint_worthwhile() {
            self.take_checkpoint(now);
        }
    }

    /// Ends a run, once everything has been committed, so that the next has nothing to redo.
    pub fn finish(&mut self, now: Now) {
        self.store_jump(self.clock.pending_jump(now).or(self.clock.last_jump()), now);
        self.flush_idle_work(now);
        if self.checkpointed.0 < self.ticket {
            self.take_checkpoint(now);
        }
    }

    fn append_sync_mark(&mut self, now: Now) {
        self.append(Envelope::new(Kind::SyncMark, &[]), now, |envelope| Record::new(envelope, &[]));
        self.sync_mark_due_since = None;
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
        self.replaced_cursors.extend(former.map(|cursor| (self.ticket, cursor)));
        self.state.change(change, self.state.logged);
    }

    /// Rotates if the record does not fit. That takes a snapshot, so call it before changing state.
    fn make_room(&mut self, record_bytes: usize, now: Now) {
        if self.segments.tail.is_full(record_bytes, self.segment_size()) {
            self.rotate(now);
        }
    }

    fn rotate(&mut self, now: Now) {
        let (start, logged) = (self.state.head, self.logged(now));
        let envelope = Envelope { position: start.next, logged, ..Envelope::new(Kind::End, &[]) };
        let end = self.segments.tail.append(envelope, |envelope| Record::new(envelope, &[]));
        self.state.advance(end.envelope());
        let old = self.segments.tail.header;
        let (number, version) = (old.number + 1, old.version.max(self.state.format_version()));
        let header = Header { version, number, start, logged: self.state.newest, ..old };
        let (tail, snapshot) = Tail::begin(header, &self.state);
        self.segments.rotate(tail);
        self.checkpointed_offset = self.segments.tail.records_start;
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
        let record = self.segments.tail.append(Envelope { position, logged, ..envelope }, make);
        self.state.advance(record.envelope());
        self.ticket.0 += 1;
        self.sync_mark_due_since = Some(now.uptime);
        self.steps.push(Step::Append(record.clone()));
        record
    }
}
