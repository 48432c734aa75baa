//! What a log does as a [ledger](crate::ledger), where one program is its only publisher.

use tp_proto::bus::control_message::Stamp;
use tp_proto::position::{Cursor, Position};
use tp_proto::record::{Envelope, Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::wire::Refusal;

use super::Sequencer;
use crate::Now;
use crate::ledger::Owner;
use crate::state::Change;

impl Sequencer {
    /// Whose ledger this is. A stream's log has no owner.
    pub fn owner(&self) -> Option<&Owner> {
        self.state.owner.as_ref()
    }

    pub fn claim(&mut self, owner: Owner, now: Now) {
        self.change(&Change::Claim(owner), now);
    }

    /// Appends a valid batch, and gives its record.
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

    /// Stores a name's place, which need not be one in this log.
    pub fn keep_place(
        &mut self,
        name: &str,
        next: Position,
        stamp: Option<Stamp>,
        now: Now,
    ) -> Result<(), Refusal> {
        self.store_name(name, Cursor::at(next), stamp, now)
    }

    /// The stamp that was kept with a name's place.
    pub fn stamp_of(&self, name: &str) -> Option<Stamp> {
        self.state.names.get(name)?.stamp
    }

    /// The epoch that stored the message with this number, unless that is too long ago.
    pub fn epoch_of(&self, number: u64) -> Option<u64> {
        let epochs = &self.state.epochs;
        let later = epochs.partition_point(|(_, began)| began.next.get() <= number);
        epochs.get(later.checked_sub(1)?).map(|(epoch, _)| epoch.0)
    }

    /// Lets go of the segments that hold nothing from `position` on. If that is all of them and
    /// room `is_short`, the newest is closed, so that a later call can let go of it too.
    pub fn release(&mut self, position: Position, is_short: bool, now: Now) {
        if is_short && position >= self.head().next && self.tail.header.start < self.head() {
            self.rotate(now);
        }
        while !self.closed.is_empty() {
            let next = self.closed.get(1).map_or(self.tail.header, |closed| closed.header);
            if next.start.next > position || next.number > self.durable.anchor.segment {
                break;
            }
            self.closed.pop_front();
            self.keep_from = Some(next.number);
        }
    }
}
