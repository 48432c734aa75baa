//! Fans a batch out to the queues of the subscribers whose filters match it.
//!
//! Subscribers that match every subject share the batch's bytes. The others get it repacked with
//! only their subjects.

use std::time::Duration;

use foldhash::HashMap;
use tp_proto::batch::{BatchBuilder, BatchDecoder, Slot};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::republished::is_trailer;
use tp_proto::bus::visit_matches;
use tp_proto::bus::wire::Loss;

use super::queue::Item;
use super::{Client, Clients, QueueRole};

/// How many repackings of one batch are kept for other subscribers that match the same subjects.
const SHARED_PARTS: usize = 8;

/// Which programs a batch is for, as far as their filters match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipients {
    All,
    /// For a batch that is published on this daemon.
    AllAndDispatchers,
    Participants,
    AllButParticipants,
}

impl Recipients {
    fn include(self, client: &Client) -> bool {
        match (self, client.queue_role) {
            (_, Some(QueueRole::Member)) => false,
            (Self::AllAndDispatchers, _) | (Self::All, None) => true,
            (_, Some(QueueRole::Dispatcher)) => false,
            (_, None) => client.is_participant == (self == Self::Participants),
        }
    }
}

impl Clients {
    /// Queues a valid batch, or the matching part of it, for each subscriber. `decoder` must just
    /// have decoded it. Replies need no grant, and a subscriber to a stream trailer gets every
    /// message before the trailer. Returns whether anything that could reply has been given any.
    pub fn route(
        &mut self,
        batch: &BusBatch,
        decoder: &mut BatchDecoder,
        is_direct: bool,
        recipients: Recipients,
        now: Duration,
    ) -> bool {
        self.excuse_own_stall(now);
        self.largest_bytes = self.largest_bytes.max(batch.bytes().len());
        let addressee = batch.addressee().map(|it| it.secret);
        let is_reply = is_direct && addressee.is_none();
        let has_trailer = decoder.topics(batch.batch()).last().is_some_and(is_trailer);
        let (mut ids, mut subjects) = (Vec::new(), 0);
        for (subject, number) in decoder.topics(batch.batch()).zip(0..u16::MAX) {
            subjects += 1;
            visit_matches(&mut self.trie, subject, &mut |id| {
                if let Some(Some(client)) = self.clients.get_mut(id as usize)
                    && client.wanted.last() != Some(&number)
                    && recipients.include(client)
                    && !(has_trailer && client.is_capture)
                    && addressee.is_none_or(|it| it == client.inbox.secret)
                    && (is_reply || client.granted.covers(subject))
                {
                    ids.extend(client.wanted.is_empty().then_some(id));
                    client.wanted.push(number);
                }
            });
        }
        let (mut whole, mut index, mut parts) = (None, None, HashMap::<_, Item>::default());
        let mut has_responder = false;
        for id in ids {
            let Some(client) = self.client(id) else { continue };
            has_responder |= !client.is_capture;
            let mut wanted = std::mem::take(&mut client.wanted);
            if has_trailer && wanted.last().is_some_and(|&it| usize::from(it) + 1 == subjects) {
                let all = decoder.topics(batch.batch()).zip(0..u16::MAX);
                wanted = all.filter(|it| client.granted.covers(it.0)).map(|it| it.1).collect();
            }
            let item = if wanted.len() == subjects {
                whole.get_or_insert_with(|| self.meter.bus_batch(batch.clone())).clone()
            } else if let Some(part) = parts.get(&wanted) {
                part.clone()
            } else {
                let index =
                    index.get_or_insert_with(|| SubjectIndex::new(batch, decoder, subjects));
                let part = self.meter.bus_batch(index.part(batch, &wanted, &mut self.builder));
                if parts.len() < SHARED_PARTS {
                    parts.insert(wanted.clone(), part.clone());
                }
                part
            };
            wanted.clear();
            wanted.shrink_to(64);
            if let Some(client) = self.client(id) {
                client.wanted = wanted;
            }
            self.push(id, item, now);
        }
        self.shed(now);
        has_responder
    }

    /// Queues a batch for a member of a queue group.
    pub(crate) fn give(&mut self, id: u32, batch: BusBatch, now: Duration) {
        self.push(id, self.meter.bus_batch(batch), now);
        self.shed(now);
    }

    pub(crate) fn give_loss(&mut self, id: u32, loss: Loss, now: Duration) {
        self.push(id, self.meter.loss(loss), now);
        self.shed(now);
    }

    /// Queues a report of a network loss for each subscriber that it may concern.
    pub fn lose(&mut self, loss: Loss, is_of_replies: bool, now: Duration) {
        // A loss of unknown size is how a daemon's end is reported, for all of its channels.
        let (may_be_of_inboxes, item) = (loss.count.is_none(), self.meter.loss(loss));
        let is_concerned = |it: &Client| match is_of_replies {
            _ if it.queue_role == Some(QueueRole::Dispatcher) => false,
            true => it.has_open_inbox || (it.has_sent_request && !it.is_participant),
            false => it.remote_filters > 0 || (it.has_open_inbox && may_be_of_inboxes),
        };
        for id in 0..self.clients.len() as u32 {
            if self.client(id).is_some_and(|it| is_concerned(it)) {
                self.push(id, item.clone(), now);
            }
        }
        self.shed(now);
    }
}

/// A batch's messages by subject, so that a part costs only its own size.
struct SubjectIndex {
    slots: Vec<Slot>,
    /// By subject, its last message, and by message, the one before it on its subject.
    last: Vec<Option<u16>>,
    earlier: Vec<Option<u16>>,
}

impl SubjectIndex {
    fn new(batch: &BusBatch, decoder: &mut BatchDecoder, subjects: usize) -> Self {
        decoder.restart();
        let slots: Vec<_> = std::iter::from_fn(|| decoder.next(batch.batch()).ok()?).collect();
        let mut last = vec![None; subjects];
        let earlier =
            slots.iter().map(|it| last[usize::from(it.topic_number)].replace(it.offset)).collect();
        Self { slots, last, earlier }
    }

    fn part(&self, batch: &BusBatch, subjects: &[u16], builder: &mut BatchBuilder) -> BusBatch {
        let chain = |&it: &u16| {
            std::iter::successors(self.last[usize::from(it)], |&it| self.earlier[usize::from(it)])
        };
        let mut offsets: Vec<_> = subjects.iter().flat_map(chain).collect();
        offsets.sort_unstable();
        for offset in offsets {
            // This cannot be refused, since the whole batch has been validated.
            let _ = builder.push(&self.slots[usize::from(offset)].entry(batch.batch()));
        }
        let (bytes, count) = builder.finish();
        BusBatch::new(count, batch.reply(), &bytes)
    }
}
