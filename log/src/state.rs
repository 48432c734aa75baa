//! Holds the state that results from applying all of a log's records: publishers, dedup groups,
//! subscriber cursors, epochs, rolls and tables. A snapshot or checkpoint is this state in CBOR.
//!
//! The state changes only by applying a record, in the same way while writing and in recovery. So
//! the log is the only truth, and a snapshot merely saves reading it from the start.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use minicbor::{Decode, Encode, decode};
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::control_message::Stamp;
use tp_proto::days::{Archived, ArchivedDay};
use tp_proto::position::{Bookmark, Cursor, Epoch, PublisherId};
use tp_proto::record::{Envelope, Kind, Record, Roll};
use tp_proto::table::Catalog;
use tp_proto::time::Timestamp;
use tp_proto::wire::{self, GroupSpec, Tally, is_default};

use crate::clock::Jump;
use crate::dedup::{DedupOutcome, Groups};
use crate::segment::{FIRST_VERSION, TABLES_VERSION};
use crate::tables::StoredTables;

/// How many starts of a worker are remembered. A bookmark older than those gives a reset.
const MAX_EPOCHS: usize = 4096;

/// How many archived days are remembered, so that a reader can be told which ones it lacks.
const MAX_ARCHIVED_DAYS: usize = 4096;

/// Upper bounds on the snapshot bytes for an epoch, for a day, for a publisher or name without its text, and
/// for the fixed fields.
const MAX_EPOCH_BYTES: usize = 29;
const MAX_DAY_BYTES: usize = 42;
const MAX_ENTRY_BYTES: usize = 96;
const MAX_FIXED_BYTES: usize = 512;

#[derive(Debug, Encode, Decode)]
pub(crate) struct State {
    /// The end of the log.
    #[n(0)]
    pub head: Cursor,
    /// The time of the newest record.
    #[n(1)]
    pub logged: Timestamp,
    /// Each epoch and where it began, oldest first.
    #[n(2)]
    pub epochs: VecDeque<(Epoch, Cursor)>,
    #[n(3)]
    pub publishers: BTreeMap<PublisherId, Publisher>,
    #[n(4)]
    pub groups: Groups,
    #[n(5)]
    pub names: BTreeMap<String, NamedCursor>,
    /// Just after the newest roll, or the start if there has been none.
    #[n(6)]
    pub last_roll: Cursor,
    /// The last date that a schedule has ended.
    #[n(7)]
    pub rolled_day: Option<String>,
    /// The time of the newest message or roll.
    #[n(8)]
    pub newest: Timestamp,
    /// The time of the first message or roll in the present segment.
    #[n(9)]
    pub segment_began: Option<Timestamp>,
    /// Whether each date after `rolled_day` is owed a roll.
    #[n(10)]
    pub is_scheduled: bool,
    /// Only a ledger has one.
    #[n(11)]
    pub owner: Option<Owner>,
    /// The clock's last large step forward. The record that sets this is a snapshot.
    #[n(12)]
    pub jump: Option<Jump>,
    #[n(13)]
    #[cbor(skip_if = "is_default")]
    pub tables: StoredTables,
    /// As in the settings.
    #[n(14)]
    #[cbor(skip_if = "is_default")]
    pub has_q_days: bool,
    /// The last date that has ended while that held.
    #[n(15)]
    pub last_q_day: Option<String>,
    #[n(16)]
    pub archived: Option<Archived>,
    /// The time of the newest message.
    #[n(17)]
    pub last_message: Option<Timestamp>,
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct NamedCursor {
    #[n(0)]
    pub cursor: Cursor,
    #[n(1)]
    pub updated: Timestamp,
    /// Only a listener's ledger stores a stamp.
    #[n(2)]
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Publisher {
    #[n(0)]
    pub tally: Tally,
    /// The time of its newest record.
    #[n(1)]
    pub active: Timestamp,
    #[n(2)]
    pub group: Option<GroupSpec>,
    /// The user that opened it, on a node with users.
    #[n(3)]
    pub owner: Option<String>,
    #[n(4)]
    pub client: Option<ClientInfo>,
}

/// What a publisher's client calls itself, and the address from which it first connected.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ClientInfo {
    #[n(0)]
    pub label: String,
    #[n(1)]
    pub address: String,
}

/// The certified sender or listener that a [ledger](crate::ledger) belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Owner {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub is_sender: bool,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", if self.is_sender { "sender" } else { "listener" }, self.name)
    }
}

/// The body of a [`Kind::Change`] record, in CBOR.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) enum Change {
    /// A worker has started.
    #[n(0)]
    Epoch(#[n(0)] Epoch),
    /// Logged before a publisher may send, so that an id which is not in the state is always one
    /// that has been forgotten, and never one whose first batch was lost.
    #[n(1)]
    OpenPublisher(
        #[n(0)] PublisherId,
        #[n(1)] Option<GroupSpec>,
        #[n(2)] Option<String>,
        #[n(3)] Option<ClientInfo>,
    ),
    #[n(2)]
    ForgetPublishers(#[n(0)] Vec<PublisherId>),
    #[n(3)]
    ResetGroup {
        #[n(0)]
        group: String,
        #[n(1)]
        origin: Option<String>,
    },
    /// Those last used before this time.
    #[n(4)]
    ExpireWatermarks(#[n(0)] Timestamp),
    #[n(5)]
    Commit {
        #[n(0)]
        name: String,
        #[n(1)]
        cursor: Cursor,
        #[n(2)]
        stamp: Option<Stamp>,
    },
    #[n(6)]
    ForgetNames(#[n(0)] Vec<String>),
    /// A roll schedule has been set, as if it had ended this date, or has been taken away.
    #[n(7)]
    RolledDay(#[n(0)] Option<String>),
    /// The log has become a ledger.
    #[n(8)]
    Claim(#[n(0)] Owner),
    /// These are all the tables from now on.
    #[n(9)]
    Tables(#[n(0)] Catalog),
    /// Whether days are now kept as kdb+tick keeps them, and what the last that ended is then called.
    #[n(10)]
    QDays(#[n(0)] bool, #[n(1)] Option<String>),
    /// The archive has every day up to here. The last of them is given, unless it is empty.
    #[n(11)]
    Archived(#[n(0)] Cursor, #[n(1)] Option<ArchivedDay>),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Epoch(epoch) => write!(f, "a worker started, with epoch {epoch}"),
            Self::OpenPublisher(id, group, user, client) => {
                write!(f, "publisher {id} opened")?;
                group.iter().try_for_each(|it| write!(f, " in group {:?}", it.name))?;
                client
                    .iter()
                    .try_for_each(|it| write!(f, " by {:?} at {}", it.label, it.address))?;
                user.iter().try_for_each(|it| write!(f, " as user {it:?}"))
            }
            Self::ForgetPublishers(ids) => write!(f, "{} publishers forgotten", ids.len()),
            Self::ResetGroup { group, origin: None } => write!(f, "group {group:?} reset"),
            Self::ResetGroup { group, origin: Some(it) } => {
                write!(f, "origin {it:?} of group {group:?} reset")
            }
            Self::ExpireWatermarks(time) => write!(f, "watermarks from before {time} expired"),
            Self::Commit { name, cursor, .. } => {
                write!(f, "name {name:?} goes on from {}", cursor.next)
            }
            Self::ForgetNames(names) => write!(f, "names {names:?} removed"),
            Self::RolledDay(Some(day)) => write!(f, "rolls scheduled after {}", day.escape_debug()),
            Self::RolledDay(None) => write!(f, "rolls no longer scheduled"),
            Self::QDays(true, _) => write!(f, "days are kept as in kdb+tick"),
            Self::QDays(false, _) => write!(f, "days are no longer kept as in kdb+tick"),
            Self::Archived(end, _) => write!(f, "the days before {} are archived", end.next),
            Self::Claim(owner) => write!(f, "it became the ledger of {owner}"),
            Self::Tables(catalog) => write!(f, "tables: {:?}", Vec::from_iter(catalog.tables())),
        }
    }
}

impl Default for State {
    fn default() -> Self {
        Self {
            head: Cursor::START,
            logged: Timestamp::default(),
            epochs: VecDeque::new(),
            publishers: BTreeMap::new(),
            groups: Groups::default(),
            names: BTreeMap::new(),
            last_roll: Cursor::START,
            rolled_day: None,
            newest: Timestamp::from_nanos(i64::MIN),
            segment_began: None,
            is_scheduled: false,
            owner: None,
            jump: None,
            tables: StoredTables::default(),
            has_q_days: false,
            last_q_day: None,
            archived: None,
            last_message: None,
        }
    }
}

impl State {
    pub fn from_snapshot(record: &Record) -> Result<Self, decode::Error> {
        let state: Self = wire::decode(record.body())?;
        let is_here = state.head.next == record.envelope().position;
        is_here.then_some(state).ok_or(decode::Error::message("it is of another position"))
    }

    /// An upper bound on a snapshot's size, without the dedup groups.
    pub fn max_bytes_without_groups(&self) -> u64 {
        let publisher = |it: &Publisher| {
            let group = it.group.as_ref().map_or(0, |group| group.name.len());
            let client = it.client.as_ref().map_or(0, |it| it.label.len() + it.address.len() + 8);
            MAX_ENTRY_BYTES + group + client + it.owner.as_ref().map_or(0, String::len)
        };
        let publishers: usize = self.publishers.values().map(publisher).sum();
        let names: usize = self.names.keys().map(|name| MAX_ENTRY_BYTES + name.len()).sum();
        let epochs = MAX_EPOCH_BYTES * self.epochs.len();
        let days = self.archived.as_ref().map_or(0, |it| MAX_DAY_BYTES * it.days.len());
        (MAX_FIXED_BYTES + days + epochs + publishers + names + self.tables.max_bytes()) as u64
    }

    /// The lowest version that a segment with this state can have.
    pub fn format_version(&self) -> u32 {
        let is_plain = self.tables.catalog.is_empty() && self.archived.is_none();
        if is_plain { FIRST_VERSION } else { TABLES_VERSION }
    }

    /// Records which tables a stored batch has rows of.
    pub fn count_rows(&mut self, batch: &Record, decoder: &mut BatchDecoder) {
        if !self.tables.catalog.is_empty() {
            decoder.restart();
            while let Ok(Some(_)) = decoder.next(batch.body()) {}
            self.tables.count_rows(decoder.topics(batch.body()), batch.envelope().next());
        }
    }

    /// Applies a record read back from the log.
    pub fn replay(&mut self, record: &Record, out: &mut DedupOutcome) -> Result<(), decode::Error> {
        let (envelope, body) = (record.envelope(), record.body());
        match envelope.kind {
            Kind::Batch => {
                self.dedup(envelope.publisher, body, envelope.logged, out);
                self.count_rows(record, &mut out.decoder);
            }
            Kind::Snapshot => *self = Self::from_snapshot(record)?,
            Kind::Change => self.change(&wire::decode(body)?, envelope.logged),
            Kind::Roll => self.roll(&wire::decode(body)?),
            Kind::SyncMark | Kind::End | Kind::Hole => {}
        }
        self.advance(envelope);
        Ok(())
    }

    /// Passes a batch through its publisher's group, if it has one.
    pub fn dedup(&mut self, id: PublisherId, batch: &[u8], now: Timestamp, out: &mut DedupOutcome) {
        out.clear();
        if let Some(Publisher { group: Some(spec), tally, .. }) = self.publishers.get_mut(&id) {
            self.groups.dedup(spec, batch, &self.tables.catalog, now, out);
            tally.late = tally.late.saturating_add(out.late.into());
        }
    }

    /// Applies what an envelope says.
    pub fn advance(&mut self, envelope: &Envelope) {
        self.logged = envelope.logged;
        if let Some(end) = envelope.end() {
            (self.head, self.newest) = (end, envelope.logged);
            self.segment_began.get_or_insert(envelope.logged);
        }
        match envelope.kind {
            Kind::Batch => self.count_batch(envelope),
            Kind::Roll => self.last_roll = self.head,
            Kind::End => self.segment_began = None,
            Kind::Snapshot | Kind::Change | Kind::SyncMark | Kind::Hole => {}
        }
    }

    fn count_batch(&mut self, envelope: &Envelope) {
        if envelope.count > 0 {
            self.last_message = Some(envelope.logged);
        }
        let Some(publisher) = self.publishers.get_mut(&envelope.publisher) else { return };
        publisher.active = envelope.logged;
        let tally = &mut publisher.tally;
        tally.batch = envelope.number;
        tally.stored = tally.stored.saturating_add(envelope.count.into());
        tally.duplicates = tally.duplicates.saturating_add(envelope.duplicates.into());
        tally.unverifiable = tally.unverifiable.saturating_add(envelope.unverifiable.into());
        tally.position = envelope.end().map(|end| end.next.minus(1)).or(tally.position);
        if let Some(group) = publisher.group.as_ref().and_then(|it| self.groups.get_mut(&it.name)) {
            group.duplicates = group.duplicates.saturating_add(envelope.duplicates.into());
            group.unverifiable = group.unverifiable.saturating_add(envelope.unverifiable.into());
        }
    }

    pub fn roll(&mut self, roll: &Roll) {
        self.groups.reset_at_roll();
        if roll.date.is_some() {
            self.rolled_day.clone_from(&roll.date);
            if self.has_q_days {
                self.last_q_day.clone_from(&roll.date);
            }
        }
    }

    pub fn change(&mut self, change: &Change, logged: Timestamp) {
        match change {
            Change::Epoch(epoch) => {
                if self.epochs.len() >= MAX_EPOCHS {
                    self.epochs.pop_front();
                }
                self.epochs.push_back((*epoch, self.head));
            }
            Change::OpenPublisher(id, group, owner, client) => {
                let (group, owner, client) = (group.clone(), owner.clone(), client.clone());
                let (tally, active) = (Tally::default(), logged);
                self.publishers.insert(*id, Publisher { tally, active, group, owner, client });
            }
            Change::ResetGroup { group, origin } => self.groups.reset(group, origin.as_deref()),
            Change::ExpireWatermarks(before) => self.groups.expire(*before),
            Change::Commit { name, cursor, stamp } => {
                let named = NamedCursor { cursor: *cursor, updated: logged, stamp: *stamp };
                self.names.insert(name.clone(), named);
            }
            Change::ForgetNames(names) => {
                for name in names {
                    self.names.remove(name);
                }
            }
            Change::RolledDay(day) => {
                self.is_scheduled = day.is_some();
                self.rolled_day = self.rolled_day.take().max(day.clone());
            }
            Change::QDays(are_kept, day) => {
                (self.has_q_days, self.rolled_day) = (*are_kept, day.clone())
            }
            Change::Archived(end, day) => {
                let archived =
                    self.archived.get_or_insert(Archived { end: Cursor::START, days: Vec::new() });
                if *end > archived.end {
                    archived.end = *end;
                    archived.days.extend(*day);
                    archived.days.drain(..archived.days.len().saturating_sub(MAX_ARCHIVED_DAYS));
                }
            }
            Change::Claim(owner) => self.owner = Some(owner.clone()),
            Change::Tables(catalog) => {
                if self.tables.declare(catalog) {
                    self.groups.forget_newest_fingerprints();
                }
            }
            Change::ForgetPublishers(ids) => {
                for id in ids {
                    self.publishers.remove(id);
                }
            }
        }
    }

    /// How far this log's history goes in the bookmark's epoch, if it had that epoch.
    pub fn end_of_epoch(&self, bookmark: &Bookmark) -> Option<Cursor> {
        let index = self.epochs.iter().rposition(|&(epoch, _)| epoch == bookmark.epoch)?;
        Some(self.epochs.get(index + 1).map_or(self.head, |&(_, began)| began))
    }
}

/// `value` as CBOR.
pub(crate) fn encode(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::encode_into(value, &mut bytes);
    bytes
}
