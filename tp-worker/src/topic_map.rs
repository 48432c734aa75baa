//! Indexes the newest batches by topic, to speed up filtering for many live subscribers.
//!
//! A filtered subscriber would otherwise walk every message of every batch. With this, a batch is
//! walked once, and each subscriber then pays only for its own messages.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use tp_proto::batch::{BatchDecoder, Slot};
use tp_proto::position::Position;
use tp_proto::record::Record;
use tp_proto::subject::Filters;

/// The most messages that are mapped, each at up to about 60 bytes.
pub(crate) const MAPPED_MESSAGES: usize = 128 << 10;

/// A smaller batch is walked as quickly as it is looked up.
const LEAST_MESSAGES: u16 = 16;

#[derive(Default)]
pub(crate) struct TopicMap {
    /// In the order of their positions.
    batches: VecDeque<Mapped>,
    messages: usize,
    decoder: BatchDecoder,
    hasher: RandomState,
}

struct Mapped {
    position: Position,
    /// Each topic's messages lie together, in order.
    slots: Vec<Slot>,
    /// Where each topic's slots begin.
    topics: HashTable<u16>,
}

impl TopicMap {
    /// Adds the wanted messages of a batch to `wanted`, in order. Returns false, and adds none, if
    /// the batch is not one to map.
    pub fn select(&mut self, record: &Record, filters: &Filters, wanted: &mut Vec<Slot>) -> bool {
        let Some(index) = self.find_or_add(record) else { return false };
        let (Mapped { slots, topics, .. }, batch) = (&self.batches[index], record.body());
        let spelling = |start: &u16| slots[usize::from(*start)].topic.of(batch);
        let mut take = |start: &u16| {
            let run = &slots[usize::from(*start)..];
            let own = run.iter().take_while(|slot| slot.topic_number == run[0].topic_number);
            wanted.extend(own.inspect(|slot| slot.payload.prefetch(batch)));
        };
        match filters.literals().filter(|literals| literals.len() <= topics.len()) {
            Some(literals) => literals
                .filter_map(|topic| {
                    topics.find(self.hasher.hash_one(topic), |start| spelling(start) == topic)
                })
                .for_each(&mut take),
            None => topics.iter().filter(|it| filters.matches(spelling(it))).for_each(&mut take),
        }
        wanted.sort_unstable_by_key(|slot| slot.offset);
        true
    }

    /// The oldest batches make way for newer ones and never for older ones, so that a subscriber
    /// which lags cannot spoil the map for those that keep up.
    fn find_or_add(&mut self, record: &Record) -> Option<usize> {
        let (position, count) = (record.envelope().position, record.envelope().count);
        if count < LEAST_MESSAGES {
            return None;
        }
        if self.batches.back().is_some_and(|newest| position <= newest.position) {
            return self.batches.binary_search_by_key(&position, |it| it.position).ok();
        }
        self.messages += usize::from(count);
        while self.messages > MAPPED_MESSAGES
            && let Some(oldest) = self.batches.pop_front()
        {
            self.messages -= oldest.slots.len();
        }
        let mapped = self.map(record);
        self.batches.push_back(mapped);
        Some(self.batches.len() - 1)
    }

    /// A publisher may define one topic twice in a batch, so topics are compared by their text.
    fn map(&mut self, record: &Record) -> Mapped {
        let (batch, hasher) = (record.body(), &self.hasher);
        let mut in_order = Vec::with_capacity(record.envelope().count.into());
        self.decoder.restart();
        // Every batch was validated on its way in.
        while let Ok(Some(slot)) = self.decoder.next(batch) {
            in_order.push(slot);
        }
        let spellings: Vec<_> = self.decoder.topics(batch).collect();
        let hash = |number: &u16| hasher.hash_one(spellings[usize::from(*number)]);
        let mut topics = HashTable::with_capacity(spellings.len());
        let first_numbers: Vec<u16> = (spellings.iter().zip(0..u16::MAX))
            .map(|(spelling, number)| {
                let same = |other: &u16| spellings[usize::from(*other)] == *spelling;
                *topics.entry(hash(&number), same, hash).or_insert(number).get()
            })
            .collect();

        // A counting sort, which leaves each topic's start in `bounds`.
        let mut bounds = vec![0_u16; spellings.len()];
        for slot in &mut in_order {
            slot.topic_number = first_numbers[usize::from(slot.topic_number)];
            bounds[usize::from(slot.topic_number)] += 1;
        }
        (1..bounds.len()).for_each(|number| bounds[number] += bounds[number - 1]);
        let mut slots = vec![Slot::default(); in_order.len()];
        for slot in in_order.into_iter().rev() {
            let bound = &mut bounds[usize::from(slot.topic_number)];
            *bound -= 1;
            slots[usize::from(*bound)] = slot;
        }
        topics.iter_mut().for_each(|number| *number = bounds[usize::from(*number)]);
        Mapped { position: record.envelope().position, slots, topics }
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::batch::{BatchBuilder, Encoding, Entry, Selector};
    use tp_proto::record::{Envelope, Kind};
    use tp_proto::time::Timestamp;

    use super::*;

    fn batch(position: u64, count: u16, topic: impl Fn(u16) -> String) -> Record {
        let mut builder = BatchBuilder::default();
        for index in 0..count {
            let (topic, time) = (topic(index), Timestamp::from_nanos(index.into()));
            let (topic, encoding) = (topic.as_bytes(), Encoding::RAW);
            let entry = Entry { topic, origin: b"o", id: 1, time, encoding, payload: b"" };
            builder.push(&entry).unwrap();
        }
        record(position, count, &builder.finish().0)
    }

    fn record(position: u64, count: u16, body: &[u8]) -> Record {
        let position = Position::new(position).unwrap();
        Record::new(Envelope { position, count, ..Envelope::new(Kind::Batch, body) }, body)
    }

    fn mapped(map: &mut TopicMap, record: &Record, filters: &[&str]) -> Option<Vec<u16>> {
        let mut slots = Vec::new();
        let is_mapped = map.select(record, &Filters::parse(filters).unwrap(), &mut slots);
        is_mapped.then(|| slots.iter().map(|slot| slot.offset).collect())
    }

    #[test]
    fn the_map_selects_just_what_a_walk_does() {
        let (mut map, mut random) = (TopicMap::default(), fastrand::Rng::with_seed(7));
        let names = ["A", "B", "A.B", "A.C", "B.C", "A.B.C", "Z"];
        let filters = ["A", "B", "A.B", "A.C", "Y", "X", "A.>", "*", "*.C"];
        for round in 1..200 {
            let (count, kinds) = (random.u16(16..200), random.usize(1..=names.len()));
            let topics: Vec<_> = (0..count).map(|_| names[random.usize(..kinds)]).collect();
            let record = batch(round * 1000, count, |index| topics[usize::from(index)].into());
            for _ in 0..8 {
                let some: Vec<_> = filters.into_iter().filter(|_| random.u8(..4) == 0).collect();
                let (mut selector, parsed) = (Selector::default(), Filters::parse(&some).unwrap());
                let walk = std::iter::from_fn(|| selector.next(record.body(), &parsed).unwrap());
                let walked = walk.map(|slot| slot.offset).collect();
                assert_eq!(mapped(&mut map, &record, &some), Some(walked), "{some:?}");
            }
        }
    }

    #[test]
    fn a_topic_that_is_spelled_twice_is_one_topic() {
        let half = batch(1, 16, |index| ["A", "B"][usize::from(index % 2)].into());
        let twice = record(1, 32, &half.body().repeat(2));
        let even = (0..32).step_by(2).collect();
        assert_eq!(mapped(&mut TopicMap::default(), &twice, &["A"]), Some(even));
    }

    #[test]
    fn the_map_is_bounded_and_an_old_batch_displaces_no_new_one() {
        let mut map = TopicMap::default();
        let largest = |position| batch(position, u16::MAX, |index| format!("T.{index}"));
        let records = [1, 100_000, 200_000].map(largest);
        for record in &records {
            assert_eq!(mapped(&mut map, record, &["T.65534"]), Some(vec![65_534]));
        }
        assert!(map.batches.iter().map(|it| it.slots.len()).sum::<usize>() <= MAPPED_MESSAGES);
        assert_eq!(mapped(&mut map, &records[0], &["T.1"]), None);
        assert_eq!(mapped(&mut map, &records[1], &["T.1"]), Some(vec![1]));
    }
}
