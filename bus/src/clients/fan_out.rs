//! Fans a batch out to the queues of the subscribers whose filters match it.
//!
//! Subscribers that match every subject share the batch's bytes. The others get it repacked with
//! only their subjects.

use std::time::Duration;

use foldhash::HashMap;
use tp_proto::batch::{BatchBuilder, BatchDecoder, Slot};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::republished::is_trailer;
use tp_proto::bus::wire::Loss;
use tp_proto::bus::{speaker, visit_matches};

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

/// The form in which a program takes its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Native,
    Rendezvous,
}

impl Client {
    fn dialect(&self) -> Dialect {
        if self.rendezvous.is_some() { Dialect::Rendezvous } else { Dialect::Native }
    }
}

/// All but the filters that decides who gets a batch. It also holds for the batch's translations.
#[derive(Clone, Copy)]
pub(super) struct Audience {
    pub recipients: Recipients,
    /// `None` stands for both.
    pub dialect: Option<Dialect>,
    addressee: Option<u64>,
    pub is_reply: bool,
    has_trailer: bool,
    /// Whether the batch's inbox is a participant's, which is not for replies.
    pub is_of_participant: bool,
    /// Whether a Rendezvous program has sent it.
    pub is_of_session: bool,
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
        let last = decoder.topics(batch.batch()).next_back().unwrap_or_default();
        let audience = Audience {
            recipients,
            dialect: None,
            addressee,
            is_reply: is_direct && addressee.is_none(),
            has_trailer: is_trailer(last),
            is_of_participant: speaker(last).is_some(),
            is_of_session: decoder.has_rendezvous() && batch.reply().is_some(),
        };
        let found = self.find_subscribers(batch, decoder, audience);
        let has_responder =
            found.iter().flatten().any(|&id| self.client(id).is_some_and(|it| !it.is_capture));
        for (dialect, ids) in [Dialect::Native, Dialect::Rendezvous].into_iter().zip(found) {
            let audience = Audience { dialect: Some(dialect), ..audience };
            if ids.is_empty() || self.is_ready_for(&ids, batch, audience) {
                self.share(batch, decoder, &ids, now);
            } else {
                self.translate(batch, &ids, audience, now);
            }
        }
        self.shed(now);
        has_responder
    }

    /// Returns the subscribers of each dialect, and leaves in each the topics that it wants.
    pub(super) fn find_subscribers(
        &mut self,
        batch: &BusBatch,
        decoder: &BatchDecoder,
        audience: Audience,
    ) -> [Vec<u32>; 2] {
        let mut ids = [Vec::new(), Vec::new()];
        for (subject, number) in decoder.topics(batch.batch()).zip(0..u16::MAX) {
            visit_matches(&mut self.trie, subject, &mut |id| {
                if let Some(Some(client)) = self.clients.get_mut(id as usize)
                    && client.wanted.last() != Some(&number)
                    && audience.recipients.include(client)
                    && audience.dialect.is_none_or(|it| it == client.dialect())
                    && !(audience.has_trailer && client.is_capture)
                    && audience.addressee.is_none_or(|it| it == client.inbox.secret)
                    && (audience.is_reply || client.granted.covers(subject))
                {
                    ids[client.dialect() as usize].extend(client.wanted.is_empty().then_some(id));
                    client.wanted.push(number);
                }
            });
        }
        ids
    }

    /// Queues for each of these clients the part of a batch that it wants.
    pub(super) fn share(
        &mut self,
        batch: &BusBatch,
        decoder: &mut BatchDecoder,
        ids: &[u32],
        now: Duration,
    ) {
        if ids.is_empty() {
            return;
        }
        let subjects = decoder.topics(batch.batch()).len();
        let has_trailer = decoder.topics(batch.batch()).next_back().is_some_and(is_trailer);
        let (mut whole, mut index, mut parts) = (None, None, HashMap::<_, Item>::default());
        for &id in ids {
            let Some(client) = self.client(id) else { continue };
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
    }

    /// Queues a batch for one client, whatever its filters.
    pub(crate) fn enqueue(&mut self, id: u32, batch: BusBatch, now: Duration) {
        self.push(id, self.meter.bus_batch(batch), now);
        self.shed(now);
    }

    pub(crate) fn give_loss(&mut self, id: u32, loss: Loss, now: Duration) {
        self.push(id, self.meter.loss(loss), now);
        self.shed(now);
    }

    /// Queues a report of a network loss for each subscriber that it may concern.
    pub fn lose(&mut self, loss: Loss, is_of_replies: bool, now: Duration) {
        let loss = Loss { is_of_replies, ..loss };
        // A loss of unknown size is how a daemon's end is reported, for all of its channels.
        let (may_be_of_inboxes, item) = (loss.count.is_none(), self.meter.loss(loss));
        let is_concerned = |it: &Client| match is_of_replies {
            _ if it.queue_role == Some(QueueRole::Dispatcher) => false,
            _ if it.rendezvous.is_some() => true,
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
