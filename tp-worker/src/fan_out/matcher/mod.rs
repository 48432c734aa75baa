//! Matches a round's batches against the filters of all waiting subscribers at once. Each batch is
//! decoded once, and each of its topics is looked up once in a trie. It does no I/O.

use tp_proto::batch::{BatchDecoder, Slot};
use tp_proto::record::{Kind, Record};
use tp_proto::subject::SubjectTrie;

/// A round takes no more batches once it has decoded this many messages, of 48 bytes each.
const MAX_MESSAGES: usize = 96 << 10;

/// The same for shares, of 12 bytes each. One batch adds at most as many again.
const MAX_SHARES: usize = 256 << 10;

/// The most elements in the trie, and the most filters. A subscriber whose filters would pass either
/// is woken for every round, and filters the batches itself.
const MAX_ELEMENTS: usize = 128 << 10;
const MAX_FILTERS: usize = 512 << 10;

pub(crate) type MemberId = u32;

/// What a subscriber gets of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    /// One message, by its index in [`Shares::slots`]. A record can have several such shares.
    Message(u32),
    /// Too many messages to list, so that a scan of the batch costs little more than sending them.
    Many,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    /// An index in [`Shares::records`].
    pub record: u32,
    pub part: Part,
}

/// What one subscriber gets of a round, in order.
#[derive(Clone, Copy)]
pub(crate) struct Shares<'a> {
    pub shares: &'a [Share],
    pub records: &'a [Record],
    pub slots: &'a [Slot],
}

struct Member<T> {
    value: T,
    /// Its filters, if they are in the trie.
    filters: Option<Vec<String>>,
    is_waiting: bool,
    shares: Vec<Share>,
    /// How many messages of the present batch it matches, and the last topic that was counted.
    wanted: usize,
    last_topic: usize,
}

pub(crate) struct Matcher<T> {
    /// By id. The limit on connections bounds them.
    members: Vec<Option<Member<T>>>,
    free_ids: Vec<MemberId>,
    trie: SubjectTrie,
    filters: usize,
    /// The members that are not in the trie, and how many of the others are waiting.
    unindexed: Vec<MemberId>,
    waiting: usize,
    /// The present round, and the members that have a share of it.
    records: Vec<Record>,
    slots: Vec<Slot>,
    shares: usize,
    recipients: Vec<MemberId>,
    scratch: Scratch,
}

/// Working memory for one batch.
#[derive(Default)]
struct Scratch {
    decoder: BatchDecoder,
    /// By topic number, its count of messages, and the range of `owners` that match it.
    counts: Vec<u16>,
    bounds: Vec<u32>,
    owners: Vec<MemberId>,
    /// The members that match any topic.
    matched: Vec<MemberId>,
}

impl<T> Default for Matcher<T> {
    fn default() -> Self {
        let (members, free_ids, trie, filters, unindexed, waiting) = Default::default();
        let (records, slots, shares, recipients, scratch) = Default::default();
        Self {
            members,
            free_ids,
            trie,
            filters,
            unindexed,
            waiting,
            records,
            slots,
            shares,
            recipients,
            scratch,
        }
    }
}

impl<T> Matcher<T> {
    pub fn members(&self) -> usize {
        self.members.len() - self.free_ids.len()
    }

    /// Adds a subscriber, whose filters must be valid.
    pub fn add(&mut self, value: T, filters: &[String]) -> MemberId {
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.members.push(None);
            self.members.len() as MemberId - 1
        });
        let mut filters = filters.to_vec();
        filters.sort_unstable();
        filters.dedup();
        let elements: usize = filters.iter().map(|it| it.split('.').count()).sum();
        let fits = self.trie.elements() + elements <= MAX_ELEMENTS
            && self.filters + filters.len() <= MAX_FILTERS;
        let filters = (fits && !filters.iter().any(|it| it == ">")).then_some(filters);
        match &filters {
            Some(filters) => {
                filters.iter().for_each(|filter| self.trie.insert(filter, id));
                self.filters += filters.len();
            }
            None => self.unindexed.push(id),
        }
        let (shares, wanted, last_topic) = Default::default();
        let member = Member { value, filters, is_waiting: false, shares, wanted, last_topic };
        self.members[id as usize] = Some(member);
        id
    }

    pub fn remove(&mut self, id: MemberId) {
        self.set_waiting(id, false);
        match self.members[id as usize].take().and_then(|member| member.filters) {
            Some(filters) => {
                filters.iter().for_each(|filter| self.trie.remove(filter, id));
                self.filters -= filters.len();
            }
            None => self.unindexed.retain(|&other| other != id),
        }
        self.free_ids.push(id);
    }

    /// Only a waiting member gets anything of a round.
    pub fn set_waiting(&mut self, id: MemberId, is_waiting: bool) -> &T {
        let member = self.members[id as usize].as_mut().expect("an id is used only until removed");
        if std::mem::replace(&mut member.is_waiting, is_waiting) != is_waiting
            && member.filters.is_some()
        {
            self.waiting = if is_waiting { self.waiting + 1 } else { self.waiting - 1 };
        }
        &member.value
    }

    /// Adds the next record to the round, unless the round is full. An empty one is never full.
    pub fn push(&mut self, record: &Record) -> bool {
        if self.waiting == 0 {
            return true;
        }
        let messages = self.slots.len() + usize::from(record.envelope().count);
        if messages > MAX_MESSAGES || self.shares >= MAX_SHARES {
            return false;
        }
        self.records.push(record.clone());
        if record.envelope().kind == Kind::Batch {
            self.match_batch(record.body());
        } else {
            (0..self.members.len() as MemberId).for_each(|id| self.add_part(id, Part::Whole));
        }
        true
    }

    /// Ends the wait of each member that has something in the round, and passes it to `take`.
    pub fn take_recipients(&mut self, mut take: impl FnMut(&T)) {
        for index in 0..self.unindexed.len() + self.recipients.len() {
            let id = *self
                .unindexed
                .get(index)
                .unwrap_or_else(|| &self.recipients[index - self.unindexed.len()]);
            if self.members[id as usize].as_ref().is_some_and(|member| member.is_waiting) {
                take(self.set_waiting(id, false));
            }
        }
    }

    pub fn shares(&self, id: MemberId) -> Option<Shares<'_>> {
        let shares = &self.members[id as usize].as_ref()?.shares;
        (!shares.is_empty()).then_some(Shares {
            shares,
            records: &self.records,
            slots: &self.slots,
        })
    }

    /// Ends the round.
    pub fn clear(&mut self) {
        for id in self.recipients.drain(..) {
            self.members[id as usize].iter_mut().for_each(|member| member.shares = Vec::new());
        }
        self.records.clear();
        self.slots.clear();
        self.shares = 0;
    }

    /// Frees what large rounds have left allocated. There must be no round.
    pub fn release_memory(&mut self) {
        (self.records, self.slots, self.scratch) = Default::default();
    }

    fn match_batch(&mut self, batch: &[u8]) {
        let (mut scratch, first) = (std::mem::take(&mut self.scratch), self.slots.len());
        let Scratch { decoder, counts, bounds, owners, matched } = &mut scratch;
        decoder.restart();
        counts.clear();
        // Every batch was validated on its way in.
        while let Ok(Some(slot)) = decoder.next(batch) {
            match counts.get_mut(usize::from(slot.topic_number)) {
                Some(count) => *count += 1,
                None => counts.push(1),
            }
            self.slots.push(slot);
        }
        let messages = self.slots.len() - first;
        let most_listed = (MAX_SHARES / self.waiting).min(messages.saturating_sub(1));

        owners.clear();
        bounds.clear();
        bounds.push(0);
        for (number, topic) in decoder.topics(batch).enumerate() {
            self.trie.visit(topic, &mut |id| {
                if let Some(member) = &mut self.members[id as usize]
                    && member.is_waiting
                    && (member.wanted == 0 || member.last_topic != number)
                {
                    matched.extend((member.wanted == 0).then_some(id));
                    member.wanted += usize::from(counts[number]);
                    member.last_topic = number;
                    owners.extend((member.wanted <= most_listed).then_some(id));
                }
            });
            bounds.push(owners.len() as u32);
        }

        let wanted = |it: &Self, id| it.members[id as usize].as_ref().map_or(0, |it| it.wanted);
        if matched.iter().any(|&id| wanted(self, id) <= most_listed) {
            for index in first..self.slots.len() {
                let number = usize::from(self.slots[index].topic_number);
                for &id in &owners[bounds[number] as usize..bounds[number + 1] as usize] {
                    if wanted(self, id) <= most_listed {
                        self.add_part(id, Part::Message(index as u32));
                    }
                }
            }
        } else {
            self.slots.truncate(first);
        }
        for id in matched.drain(..) {
            let Some(member) = &mut self.members[id as usize] else { continue };
            match std::mem::take(&mut member.wanted) {
                all if all == messages => self.add_part(id, Part::Whole),
                many if many > most_listed => self.add_part(id, Part::Many),
                _ => {}
            }
        }
        self.scratch = scratch;
    }

    /// Gives a part of the newest record to a member, if that is waiting in the trie.
    #[inline]
    fn add_part(&mut self, id: MemberId, part: Part) {
        if let Some(member) = &mut self.members[id as usize]
            && member.is_waiting
            && member.filters.is_some()
        {
            if member.shares.is_empty() {
                self.recipients.push(id);
            }
            member.shares.push(Share { record: self.records.len() as u32 - 1, part });
            self.shares += 1;
        }
    }
}

#[cfg(test)]
mod tests;
