//! Adds the sequencer operations that only a [ledger](crate::ledger) uses: storing a certified
//! sender's batches, storing confirmed positions, and dropping segments that are confirmed.

use tp_proto::bus::control_message::Stamp;
use tp_proto::position::{Cursor, Position};
use tp_proto::record::{Envelope, Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::wire::Refusal;

use super::Sequencer;
use crate::Now;
use crate::segment::Header;
use crate::state::{Change, Owner};

impl Sequencer {
    /// Whose ledger this is. A stream's log has no owner.
    pub fn owner(&self) -> Option<&Owner> {
        self.state.owner.as_ref()
    }

    pub fn claim(&mut self, owner: Owner, now: Now) {
        self.change(&Change::Claim(owner), now);
    }

    /// Appends a valid batch, and returns its record.
    pub fn append_batch(
        &mut self,
        batch: &[u8],
        count: u16,
        deadline: Option<Timestamp>,
        now: Now,
    ) -> Record {
        let number = deadline.map_or(0, |time| time.as_nanos().max(1).cast_unsigned());
        let envelope = Envelope { count, number, ..Envelope::new(Kind::Batch, batch) };
        self.make_room(envelope.record_bytes(), now);
        self.append(envelope, now, |envelope| Record::new(envelope, batch))
    }

    /// Stores a name's position, which may refer to another log.
    pub fn store_position(
        &mut self,
        name: &str,
        next: Position,
        stamp: Option<Stamp>,
        now: Now,
    ) -> Result<(), Refusal> {
        self.store_name(name, Cursor::at(next), stamp, now)
    }

    /// The stamp that was stored with a name's position.
    pub fn stamp_of(&self, name: &str) -> Option<Stamp> {
        self.state.names.get(name)?.stamp
    }

    /// The epoch that stored the message with this number, unless that is too long ago.
    pub fn epoch_of(&self, number: u64) -> Option<u64> {
        let epochs = &self.state.epochs;
        let later = epochs.partition_point(|(_, began)| began.next.get() <= number);
        epochs.get(later.checked_sub(1)?).map(|(epoch, _)| epoch.0)
    }

    /// Drops the segments that hold nothing from `position` on. If that is all of them and space
    /// `is_short`, it closes the open segment, so that a later call can drop that too.
    pub fn release(&mut self, position: Position, is_short: bool, now: Now) {
        if is_short && position >= self.head().next && self.segments.tail.header.start < self.head()
        {
            self.rotate(now);
        }
        let synced_segment = self.durable.anchor.segment;
        let may_drop =
            |_, next: Header| next.start.next <= position && next.number <= synced_segment;
        self.keep_from = self.segments.drop_oldest_while(may_drop).or(self.keep_from);
    }
}
