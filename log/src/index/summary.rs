//! Adds the records of one segment to the table of topics, and gathers the rest of what that
//! segment's index file will hold. It does no I/O.

use minicbor::{Decode, Encode, decode};
use tp_proto::batch::BatchError;
use tp_proto::position::Position;
use tp_proto::record::{Kind, Record};
use tp_proto::time::Timestamp;

use super::digest::{Digest, Spans, TopicDigest};
use super::source::{Clear, PublisherGroups, is_late};
use super::topics::{Content, LOOKUPS, Last, TopicId, Topics};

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
    spans: Spans,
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
    digest: Digest,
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
            // Even a batch that fails may have displaced some values, which `settle` looks up in it.
            let added = self.add_batch(topics, max_topics, offset, &record);
            self.batches.push(record);
            added?;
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
        let times = self.digest.take(body, self.groups.get(envelope.publisher))?;
        for lines in self.digest.lines.chunks(LOOKUPS) {
            let mut found = [None; LOOKUPS];
            topics.find_most(lines.iter().map(|line| line.topic.of(body)), &mut found);
            for (line, found) in lines.iter().zip(found) {
                let (position, logged) =
                    (envelope.position.plus(line.offset.into()), envelope.logged);
                let TopicDigest { id, time, source, spans, .. } = *line;
                let (name, last) =
                    (line.topic.of(body), Last { position, offset, id, time, logged, source });
                let id = match found.or_else(|| topics.find(name)) {
                    Some(id) => id,
                    None if name.is_empty() => Err(BatchError::Malformed("a topic is empty"))?,
                    None if topics.len() >= max_topics => Err(SummaryError::TooManyTopics)?,
                    None => topics.add(name, last),
                };
                let topic = topics.topic_mut(id);
                if topic.count_in_segment == 0 {
                    self.topics.push(id);
                }
                topic.count = topic.count.saturating_add(line.count.into());
                topic.count_in_segment += u32::from(line.count);
                // A batch may spell a topic out twice, which gives it two lines.
                let previous = (topic.last.source, topic.last.id);
                if position < topic.last.position
                    || !line.is_mixed && is_late((source, last.id), previous)
                {
                    continue;
                }
                topic.last = last;
                let displaced = Displaced { topic: id, batch, spans };
                match self.displaced.get_mut((topic.displaced_number as usize).wrapping_sub(1)) {
                    Some(earlier) => *earlier = displaced,
                    None => {
                        self.displaced.push(displaced);
                        topic.displaced_number = self.displaced.len() as u32;
                    }
                }
            }
        }
        if !times.is_empty() {
            let (earliest, latest) = times.into_inner();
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
        self.displaced.sort_unstable_by_key(|it| (it.batch, it.spans.payload.end() as u32));
        for Displaced { topic, batch, spans: Spans { origin, payload, encoding } } in
            self.displaced.drain(..)
        {
            let body = self.batches[batch as usize].body();
            let (origin, payload) = (origin.of(body), payload.of(body));
            let is_copied = payload.len() <= COPIED_PAYLOAD_BYTES;
            topics.set_content(topic, is_copied.then(|| Content::new(encoding, origin, payload)));
            topics.topic_mut(topic).displaced_number = 0;
            topics.list(topic);
        }
        self.batches = Vec::new();
        self.displaced.shrink_to(1 << 15);
    }
}
