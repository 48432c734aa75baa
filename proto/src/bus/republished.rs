//! Wraps a stream's log records as bus batches for `republish`, and unwraps them for subscribers.
//!
//! A republished batch is the stream's batch plus one more message, whose payload is a
//! [`StreamTrailer`] in CBOR. Only a daemon can publish to a trailer's subject, and no stream
//! captures a batch that has one. A program that listens to that subject gets each such batch
//! whole, as far as its grant allows.

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use super::bus_batch::{self, Addressing, BusBatch};
pub use super::scope::{TRAILER_PREFIX, is_trailer};
use super::{BUS_NAME, MAX_MESSAGE_BYTES, is_reserved};
use crate::batch::{self, BatchBuilder, BatchDecoder, MAX_MESSAGES};
use crate::cbor;
use crate::position::{Bookmark, Position};
use crate::record::{Envelope, Kind, Record};
use crate::time::Timestamp;

pub fn trailer_subject(stream: &str) -> String {
    [TRAILER_PREFIX, stream].concat()
}

/// Where in its stream a bus batch belongs.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct StreamTrailer {
    /// A subscriber's position just before the record. One that is short of this has a gap.
    #[n(0)]
    pub before: Bookmark,
    /// Absent if the bus batch holds only some of its record.
    #[n(1)]
    pub summary: Option<RecordSummary>,
}

/// What a subscriber needs of a record's envelope. The rest would tell of messages and publishers
/// that a listener may not be granted.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct RecordSummary {
    #[n(0)]
    position: Position,
    #[n(1)]
    logged: Timestamp,
    /// How many messages come before the trailer.
    #[n(2)]
    count: u16,
    /// A roll's number and body.
    #[n(3)]
    roll: Option<(u64, ByteVec)>,
}

/// The bus batches for one record.
#[derive(Debug, Default)]
pub struct Enclosed {
    pub bus_batches: Vec<BusBatch>,
    /// How many messages they hold, and how many the bus cannot carry.
    pub messages: u64,
    pub skipped: u64,
    /// How many of the skipped ones are advisories that the stream has captured.
    pub advisories: u64,
}

impl StreamTrailer {
    /// Puts this behind a batch of `count` messages.
    fn bus_batch(&self, subject: &str, count: u16, batch: &[u8]) -> BusBatch {
        let (mut payload, mut message) = (Vec::new(), Vec::new());
        cbor::encode_into(self, &mut payload);
        batch::append(&mut message, subject.as_bytes(), BUS_NAME.as_bytes(), &payload);
        BusBatch::join(count + 1, Addressing::Plain, [batch, &message])
    }
}

/// Wraps a batch or a roll, which a subscriber at `before` would be given next.
pub fn enclose(subject: &str, before: Bookmark, record: &Record) -> Enclosed {
    let Envelope { kind, position, logged, count, number, .. } = *record.envelope();
    let roll = (kind == Kind::Roll).then(|| (number, record.body().to_vec().into()));
    let batch = if roll.is_some() { &[] } else { record.body() };
    let (mut decoder, mut largest) = (BatchDecoder::default(), 0);
    while let Ok(Some(slot)) = decoder.next(batch) {
        largest = largest.max(slot.payload.of(batch).len());
    }
    let fits = count < MAX_MESSAGES && largest <= MAX_MESSAGE_BYTES;
    if fits && !decoder.topics(batch).any(is_reserved) {
        let summary = Some(RecordSummary { position, logged, count, roll });
        let bus_batch = StreamTrailer { before, summary }.bus_batch(subject, count, batch);
        if bus_batch.bytes().len() <= bus_batch::MAX_BYTES {
            return Enclosed {
                bus_batches: vec![bus_batch],
                messages: count.into(),
                ..Enclosed::default()
            };
        }
    }
    enclose_parts(subject, &StreamTrailer { before, summary: None }, batch)
}

/// Splits a record that the bus cannot carry whole. There is always at least one bus batch, so that
/// the stream's subscribers learn of the gap at once.
fn enclose_parts(subject: &str, trailer: &StreamTrailer, batch: &[u8]) -> Enclosed {
    let (mut decoder, mut builder) = (BatchDecoder::default(), BatchBuilder::default());
    let mut enclosed = Enclosed::default();
    let finish = |builder: &mut BatchBuilder| {
        let (part, count) = builder.finish();
        trailer.bus_batch(subject, count, &part)
    };
    while let Ok(Some(slot)) = decoder.next(batch) {
        let entry = slot.entry(batch);
        if !builder.has_room(entry.payload.len()) || builder.count() == MAX_MESSAGES - 1 {
            enclosed.bus_batches.push(finish(&mut builder));
        }
        let is_carried = entry.payload.len() <= MAX_MESSAGE_BYTES && !is_reserved(entry.topic);
        match is_carried && builder.push(&entry).is_ok() {
            true => enclosed.messages += 1,
            false => enclosed.skipped += 1,
        }
        enclosed.advisories += u64::from(entry.topic.starts_with(b"_RV."));
    }
    enclosed.bus_batches.push(finish(&mut builder));
    enclosed
}

/// Unwraps a bus batch that has a trailer. Returns the bookmark before its record, and the record
/// if all of it is there.
pub fn open(wrapped: &BusBatch, decoder: &mut BatchDecoder) -> Option<(Bookmark, Option<Record>)> {
    let (batch, mut ends, mut last) = (wrapped.batch(), [0; 2], None);
    decoder.restart();
    while let Some(slot) = decoder.next(batch).ok()? {
        (ends, last) = ([ends[1], slot.payload.end()], Some(slot));
    }
    let last = last.filter(|it| is_trailer(it.topic.of(batch)))?;
    let StreamTrailer { before, summary } = cbor::decode(last.payload.of(batch)).ok()?;
    let record = summary.filter(|it| it.count == last.offset).map(|summary| {
        let RecordSummary { position, logged, count, roll } = summary;
        let (kind, number, body) = match &roll {
            Some((number, body)) => (Kind::Roll, *number, &body[..]),
            None => (Kind::Batch, 0, &batch[..ends[0]]),
        };
        Record::new(Envelope { position, logged, count, number, ..Envelope::new(kind, body) }, body)
    });
    Some((before, record))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{Encoding, Entry};
    use crate::bus::Scope;
    use crate::position::{Cursor, Epoch, StreamId};

    const BEFORE: Bookmark =
        Bookmark { stream: StreamId(1), epoch: Epoch(2), cursor: Cursor::START };

    fn record<'a>(messages: impl IntoIterator<Item = (&'a str, usize)>) -> Record {
        let (mut builder, time) = (BatchBuilder::default(), Timestamp::from_nanos(7));
        for ((topic, size), id) in messages.into_iter().zip(1..) {
            let (topic, payload) = (topic.as_bytes(), &vec![b'x'; size]);
            let entry = Entry { topic, origin: b"o", id, time, encoding: Encoding::TEXT, payload };
            builder.push(&entry).unwrap();
        }
        let (body, count) = builder.finish();
        Record::new(Envelope { count, logged: time, ..Envelope::new(Kind::Batch, &body) }, &body)
    }

    /// What a follower makes of each bus batch, and how many messages were sent and skipped.
    fn carry(record: &Record) -> (Vec<Option<Record>>, u64, u64) {
        let (enclosed, decoder) = (enclose("_STREAM.s", BEFORE, record), &mut Default::default());
        let counted: u64 = enclosed.bus_batches.iter().map(|it| u64::from(it.count()) - 1).sum();
        assert_eq!(counted, enclosed.messages);
        let opened = enclosed.bus_batches.iter().map(|bus_batch| {
            BusBatch::split_from(&mut bus_batch.bytes().clone()).unwrap();
            assert_eq!(bus_batch.validate(decoder), Ok(Scope::Everywhere));
            let (before, record) = open(bus_batch, decoder).unwrap();
            assert_eq!(before, BEFORE);
            record
        });
        (opened.collect(), enclosed.messages, enclosed.skipped)
    }

    #[test]
    fn a_batch_and_a_roll_come_back_as_they_were() {
        let roll = Envelope { number: 3, ..Envelope::new(Kind::Roll, b"day") };
        for (record, count) in [
            (record([("A", 5), ("B", 0), ("A", 9)]), 3),
            (record([("A", MAX_MESSAGE_BYTES)]), 1),
            (Record::new(roll, b"day"), 0),
        ] {
            assert_eq!(carry(&record), (vec![Some(record)], count, 0));
        }
    }

    #[test]
    fn what_the_bus_cannot_carry_is_left_out_and_the_rest_does_not_pass_for_whole() {
        let reserved = record([("A", 1), ("_LOCAL.A", 1), ("_STREAM.s", 1), ("_CM.SENDER.x", 1)]);
        assert_eq!(carry(&reserved), (vec![None], 1, 3));
        assert_eq!(carry(&record([("A", MAX_MESSAGE_BYTES + 1)])), (vec![None], 0, 1));
        let wide = record([("A", MAX_MESSAGE_BYTES), ("A", 1 << 20)]);
        assert_eq!(carry(&wide), (vec![None, None], 2, 0));
        let (parts, sent, _) = carry(&record(vec![("A", 0); MAX_MESSAGES.into()]));
        assert!(parts.len() > 1 && parts.iter().all(Option::is_none) && sent == 65_535);
    }

    #[test]
    fn a_bus_batch_that_a_grant_has_thinned_does_not_pass_for_whole() {
        let whole =
            enclose("_STREAM.s", BEFORE, &record([("A", 1), ("B", 1)])).bus_batches.remove(0);
        let (mut decoder, mut builder) = (BatchDecoder::default(), BatchBuilder::default());
        decoder.next(whole.batch()).unwrap();
        while let Some(slot) = decoder.next(whole.batch()).unwrap() {
            builder.push(&slot.entry(whole.batch())).unwrap();
        }
        let thinned = BusBatch::new(2, None, &builder.finish().0);
        assert_eq!(open(&thinned, &mut decoder), Some((BEFORE, None)));
        assert_eq!(open(&BusBatch::new(1, None, record([("A", 1)]).body()), &mut decoder), None);
    }
}
