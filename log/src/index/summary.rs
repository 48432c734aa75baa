//! Adds the records of one segment to the table of topics, and gathers the rest of what that
//! segment's index file will hold. It does no I/O.

use minicbor::{Decode, Encode, decode};
use tp_proto::batch::{BatchDecoder, BatchError, Encoding, Span};
use tp_proto::position::Position;
use tp_proto::record::{Kind, Record};
use tp_proto::time::Timestamp;

use super::source::{Clear, PublisherGroups, Source};
use super::topics::{Content, Last, TopicId, Topics};

/// A stretch ends at the first batch that begins this far after it does.
const STRETCH_BYTES: u32 = 1 << 20;

/// A larger last value is copied only once it is asked for, so that publishing does not pay for it.
const COPIED_PAYLOAD_BYTES: usize = 512;

/// The range of header times in one part of a segment. It reaches to the next stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) struct Stretch {
    /// Of its first batch.
    #[n(0)]
    pub offset: u32,
    #[n(1)]
    pub first: Position,
    #[n(2)]
    pub earliest: Timestamp,
    #[n(3)]
    pub latest: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SummaryError {
    #[error("too many topics")]
    TooManyTopics,
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    State(#[from] decode::Error),
}

/// A new last value, whose content is still only in its batch.
struct Displaced {
    topic: TopicId,
    /// An index into `batches`.
    batch: u32,
    origin: Span,
    payload: Span,
    encoding: Encoding,
}

#[derive(Default)]
pub(super) struct Summary {
    /// The topics that have a message in the segment.
    pub topics: Vec<TopicId>,
    pub stretches: Vec<Stretch>,
    pub clears: Vec<Clear>,
    groups: PublisherGroups,
    /// What has been added since the last [`Self::settle`]. A topic's `note` is its place in
    /// `displaced`, counted from 1.
    batches: Vec<Record>,
    displaced: Vec<Displaced>,
    decoder: BatchDecoder,
    /// The present batch's topics, by their numbers in it.
    numbered: Vec<TopicId>,
}

impl Summary {
    /// Adds the record at `offset`. After an error, the table is of no more use.
    pub fn add(
        &mut self,
        topics: &mut Topics,
        max_topics: usize,
        (offset, record): (u32, Record),
    ) -> Result<(), SummaryError> {
        if record.envelope().kind == Kind::Batch {
            self.add_batch(topics, max_topics, offset, &record)?;
            self.batches.push(record);
        } else if let Some(clear) = self.groups.apply(&record)? {
            topics.clear(&[clear]);
            if !self.clears.contains(&clear) {
                self.clears.push(clear);
            }
        }
        Ok(())
    }

    fn add_batch(
        &mut self,
        topics: &mut Topics,
        max_topics: usize,
        offset: u32,
        record: &Record,
    ) -> Result<(), SummaryError> {
        let (envelope, body, batch) = (record.envelope(), record.body(), self.batches.len() as u32);
        let group = self.groups.get(envelope.publisher);
        let (mut known, mut times) = ((None, Source::default()), (i64::MAX, i64::MIN));
        self.decoder.restart();
        self.numbered.clear();
        while let Some(slot) = self.decoder.next(body)? {
            if known.0 != Some(slot.origin) {
                known = (Some(slot.origin), group.with_origin(slot.origin.of(body)));
            }
            times = (times.0.min(slot.time.as_nanos()), times.1.max(slot.time.as_nanos()));
            let (position, logged) = (envelope.position.plus(slot.offset.into()), envelope.logged);
            let last =
                Last { position, offset, id: slot.id, time: slot.time, logged, source: known.1 };
            let id = match self.numbered.get(usize::from(slot.topic_number)) {
                Some(&id) => id,
                None => {
                    let name = slot.topic.of(body);
                    let id = match topics.find(name) {
                        Some(id) => id,
                        None if name.is_empty() => Err(BatchError::Malformed("a topic is empty"))?,
                        None if topics.len() >= max_topics => Err(SummaryError::TooManyTopics)?,
                        None => topics.add(name, last),
                    };
                    self.numbered.push(id);
                    id
                }
            };
            let topic = topics.topic_mut(id);
            topic.count = topic.count.saturating_add(1);
            topic.count_in_segment += 1;
            if topic.count_in_segment == 1 {
                self.topics.push(id);
            }
            if topic.last.outranks(&last) {
                continue;
            }
            topic.last = last;
            let (origin, payload, encoding) = (slot.origin, slot.payload, slot.encoding);
            let displaced = Displaced { topic: id, batch, origin, payload, encoding };
            match self.displaced.get_mut((topic.note as usize).wrapping_sub(1)) {
                Some(earlier) => *earlier = displaced,
                None => {
                    self.displaced.push(displaced);
                    topic.note = self.displaced.len() as u32;
                }
            }
        }
        if times.0 <= times.1 {
            let (earliest, latest) =
                (Timestamp::from_nanos(times.0), Timestamp::from_nanos(times.1));
            self.add_times(Stretch { offset, first: envelope.position, earliest, latest });
        }
        Ok(())
    }

    fn add_times(&mut self, batch: Stretch) {
        match self.stretches.last_mut().filter(|it| batch.offset - it.offset < STRETCH_BYTES) {
            Some(stretch) => {
                stretch.earliest = stretch.earliest.min(batch.earliest);
                stretch.latest = stretch.latest.max(batch.latest);
            }
            None => self.stretches.push(batch),
        }
    }

    /// Copies and lists the new last values, and lets go of their batches. A topic's value is so
    /// copied once for many batches. The table must not be read between an `add` and this.
    pub fn settle(&mut self, topics: &mut Topics) {
        self.displaced.sort_unstable_by_key(|it| (it.batch, it.payload.end()));
        for Displaced { topic, batch, origin, payload, encoding } in self.displaced.drain(..) {
            let body = self.batches[batch as usize].body();
            let (origin, payload) = (origin.of(body), payload.of(body));
            let is_copied = payload.len() <= COPIED_PAYLOAD_BYTES;
            topics.set_content(topic, is_copied.then(|| Content::new(encoding, origin, payload)));
            topics.topic_mut(topic).note = 0;
            topics.list(topic);
        }
        self.batches = Vec::new();
        self.displaced.shrink_to(1 << 15);
    }
}
