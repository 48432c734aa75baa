//! What follows from all of a log's records. A snapshot is this, in CBOR.
//!
//! The state changes only by applying a record, in the same way while writing and in recovery. So
//! the log is the only truth, and a snapshot merely saves reading it from the start.

use std::collections::{BTreeMap, VecDeque};

use minicbor::{Decode, Encode};
use tp_proto::position::{Bookmark, Cursor, Epoch, PublisherId};
use tp_proto::record::{Envelope, Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::wire::{self, Tally};

/// How many starts of a worker are remembered. A bookmark older than those gives a reset.
const MAX_EPOCHS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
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
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Publisher {
    #[n(0)]
    pub tally: Tally,
    /// The time of its newest record.
    #[n(1)]
    pub active: Timestamp,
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
    OpenPublisher(#[n(0)] PublisherId),
    #[n(2)]
    ForgetPublishers(#[n(0)] Vec<PublisherId>),
}

impl Default for State {
    fn default() -> Self {
        Self {
            head: Cursor::START,
            logged: Timestamp::default(),
            epochs: VecDeque::new(),
            publishers: BTreeMap::new(),
        }
    }
}

impl State {
    /// Applies a record read back from the log.
    pub fn replay(&mut self, record: &Record) -> Result<(), minicbor::decode::Error> {
        match record.envelope().kind {
            Kind::Snapshot => *self = wire::decode(record.body())?,
            Kind::Change => self.change(&wire::decode(record.body())?, record.envelope().logged),
            Kind::Batch | Kind::Mark | Kind::End => {}
        }
        self.advance(record.envelope());
        Ok(())
    }

    /// Applies what an envelope says.
    pub fn advance(&mut self, envelope: &Envelope) {
        self.logged = envelope.logged;
        self.head = envelope.end().unwrap_or(self.head);
        if envelope.kind == Kind::Batch
            && let Some(publisher) = self.publishers.get_mut(&envelope.publisher)
        {
            publisher.active = envelope.logged;
            let tally = &mut publisher.tally;
            tally.batch = envelope.number;
            tally.stored += u64::from(envelope.count);
            tally.position = envelope.end().map(|end| end.next.minus(1)).or(tally.position);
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
            Change::OpenPublisher(id) => {
                self.publishers.insert(*id, Publisher { tally: Tally::default(), active: logged });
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
