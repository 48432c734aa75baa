//! The table of a log's topics in memory, each with its count and its last value. It does no I/O.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use tp_proto::batch::{Encoding, Entry};
use tp_proto::position::Position;
use tp_proto::time::Timestamp;
use tp_proto::word;

use super::source::{Clear, Source};

/// The memory for all the copies of last values. Any other is read from the log when it is wanted.
const CONTENT_BYTES: usize = 32 << 20;

/// The allocator's share of each copy.
const CONTENT_OVERHEAD_BYTES: usize = 24;

/// How many names are looked up together.
pub(super) const LOOKUPS: usize = 32;

/// A topic's place in the table. A later topic may be given that of one which has been removed.
pub(super) type TopicId = u32;

/// A topic's last value, apart from its [`Content`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Last {
    pub position: Position,
    /// Where its batch is in its segment.
    pub offset: u32,
    pub id: u64,
    pub time: Timestamp,
    pub logged: Timestamp,
    pub source: Source,
}

/// A message's encoding, the length of its origin, the origin and the payload.
pub(super) struct Content(Box<[u8]>);

impl Content {
    pub fn new(encoding: Encoding, origin: &[u8], payload: &[u8]) -> Self {
        Self([&[encoding.0, origin.len() as u8], origin, payload].concat().into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([_, length], rest) = bytes.split_first_chunk()?;
        (usize::from(*length) <= rest.len()).then(|| Self(bytes.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn weight(&self) -> usize {
        self.0.len() + CONTENT_OVERHEAD_BYTES
    }
}

pub(super) struct Topic {
    /// Where its name is in `names`, times 256, plus its length. It is 0 in a free place.
    name: u64,
    /// Its messages in the whole log, and in the segment that is being read.
    pub count: u64,
    pub count_in_segment: u32,
    /// Its place, from 1, among the values that the segment being read has displaced, or else 0.
    pub displaced_number: u32,
    pub last: Last,
    pub content: Option<Content>,
}

#[inline]
fn name_at(place: u64, names: &[u8]) -> &[u8] {
    &names[(place >> 8) as usize..][..usize::from(place as u8)]
}

#[derive(Default)]
pub(super) struct Topics {
    topics: Vec<Topic>,
    free: Vec<TopicId>,
    by_name: HashTable<TopicId>,
    hasher: RandomState,
    names: Vec<u8>,
    unused_name_bytes: usize,
    /// The last values in position order, among others that have since been displaced.
    by_position: Vec<(Position, TopicId)>,
    content_bytes: usize,
}

impl Topics {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    /// One more than the highest id.
    pub fn places(&self) -> usize {
        self.topics.len()
    }

    #[inline]
    pub fn get(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(id as usize).filter(|topic| topic.name != 0)
    }

    #[inline]
    pub fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        &mut self.topics[id as usize]
    }

    #[inline]
    pub fn name(&self, topic: &Topic) -> &[u8] {
        name_at(topic.name, &self.names)
    }

    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<TopicId> {
        let is_it = |&id: &TopicId| word::same(self.name(&self.topics[id as usize]), name);
        self.by_name.find(self.hasher.hash_one(name), is_it).copied()
    }

    /// Looks several names up, a stage at a time, so that their cache misses overlap. It can miss a
    /// name that [`Self::find`] would find.
    #[inline]
    pub fn find_most<'a>(
        &self,
        names: impl Iterator<Item = &'a [u8]> + Clone,
        found: &mut [Option<TopicId>; LOOKUPS],
    ) {
        for (name, id) in names.clone().zip(&mut *found) {
            *id = self.by_name.iter_hash(self.hasher.hash_one(name)).next().copied();
        }
        let places = found.map(|id| id.map_or(0, |id| self.topics[id as usize].name));
        for ((name, id), place) in names.zip(found).zip(places) {
            *id = id.filter(|_| word::same(name_at(place, &self.names), name));
        }
    }

    /// Adds a topic that has no count yet. Its name must be new, and of 1 to 255 bytes.
    pub fn add(&mut self, name: &[u8], last: Last) -> TopicId {
        let place = (self.names.len() as u64) << 8 | name.len() as u64;
        self.names.extend_from_slice(name);
        let topic = Topic {
            name: place,
            count: 0,
            count_in_segment: 0,
            displaced_number: 0,
            last,
            content: None,
        };
        let id = self.free.pop().unwrap_or(self.topics.len() as TopicId);
        match self.topics.get_mut(id as usize) {
            Some(free) => *free = topic,
            None => self.topics.push(topic),
        }
        let rehash = |&id: &TopicId| {
            self.hasher.hash_one(name_at(self.topics[id as usize].name, &self.names))
        };
        self.by_name.insert_unique(self.hasher.hash_one(name), id, rehash);
        id
    }

    pub fn remove(&mut self, id: TopicId) {
        self.set_content(id, None);
        let name = name_at(self.topics[id as usize].name, &self.names);
        self.unused_name_bytes += name.len();
        if let Ok(entry) = self.by_name.find_entry(self.hasher.hash_one(name), |&it| it == id) {
            entry.remove();
        }
        self.topic_mut(id).name = 0;
        self.free.push(id);
        if self.unused_name_bytes > self.names.len() / 2 + self.topics.len() {
            self.pack_names();
        }
    }

    fn pack_names(&mut self) {
        let old = std::mem::take(&mut self.names);
        for topic in self.topics.iter_mut().filter(|topic| topic.name != 0) {
            let name = name_at(topic.name, &old);
            topic.name = (self.names.len() as u64) << 8 | name.len() as u64;
            self.names.extend_from_slice(name);
        }
        self.unused_name_bytes = 0;
    }

    /// Keeps a copy of a topic's last value, if there is room.
    pub fn set_content(&mut self, id: TopicId, content: Option<Content>) {
        let kept = &mut self.topics[id as usize].content;
        self.content_bytes -= kept.as_ref().map_or(0, Content::weight);
        *kept = content.filter(|it| self.content_bytes + it.weight() <= CONTENT_BYTES);
        self.content_bytes += kept.as_ref().map_or(0, Content::weight);
    }

    /// Lists a topic's new last value, which must come after all that have been listed.
    pub fn list(&mut self, id: TopicId) {
        if self.by_position.len() >= self.len() + self.len() / 2 + 4096 {
            let mut all = std::mem::take(&mut self.by_position);
            all.retain(|&(position, id)| self.at(position, id).is_some());
            self.by_position = all;
        }
        self.by_position.push((self.topics[id as usize].last.position, id));
    }

    /// The topic, if its last value is still the one at `position`.
    #[inline]
    pub fn at(&self, position: Position, id: TopicId) -> Option<&Topic> {
        self.get(id).filter(|topic| topic.last.position == position)
    }

    /// The topics whose last values are among these positions, in position order.
    pub fn within(&self, positions: Range<Position>) -> impl Iterator<Item = (TopicId, &Topic)> {
        let first = self.by_position.partition_point(|it| it.0 < positions.start);
        let listed = self.by_position[first..].iter().take_while(move |it| it.0 < positions.end);
        listed.filter_map(|&(position, id)| Some((id, self.at(position, id)?)))
    }

    /// A topic's last value, if there is a copy of it.
    pub fn entry<'a>(&'a self, topic: &'a Topic) -> Option<Entry<'a>> {
        let ([encoding, length], rest) = topic.content.as_ref()?.0.split_first_chunk()?;
        let (origin, payload) = rest.split_at_checked(usize::from(*length))?;
        let (Last { id, time, .. }, encoding) = (topic.last, Encoding(*encoding));
        Some(Entry { topic: self.name(topic), origin, id, time, encoding, payload })
    }

    /// Lets any later message displace the last values that these cover.
    pub fn clear(&mut self, clears: &[Clear]) {
        if clears.is_empty() {
            return;
        }
        for Topic { last, .. } in &mut self.topics {
            if last.source.is_ordered()
                && clears.iter().any(|it| it.covers(last.source, last.logged))
            {
                last.source = Source::default();
            }
        }
    }
}
