//! Finds the connection of a Rendezvous session, on whatever host it is.
//!
//! A session's name does not say which daemon has it. But each of its batches has a native inbox for
//! replies, so a daemon that has received anything from it knows. A message for one of its inboxes
//! then travels as a native reply, with the subject that its sender wrote inside the envelope.

use std::collections::BTreeMap;

use tp_proto::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::rendezvous::{PRESENCE_SUBJECT, session_of};
use tp_proto::bus::{DaemonId, Inbox};
use tp_proto::time::Timestamp;
use tp_rendezvous::envelope::Envelope;
use tp_rendezvous::writer::Writer;

use super::inboxes::{FIRST_REMEMBERED, numbered_inbox};
use crate::lru_map::LruMap;

#[derive(Default)]
pub(crate) struct Directory {
    local: BTreeMap<Vec<u8>, Inbox>,
    remote: LruMap<Vec<u8>, Inbox>,
    /// Whether a daemon has appeared since the local sessions were last announced.
    pub has_arrival: bool,
}

impl Directory {
    /// Returns false if the name is another connection's, whose replies this one would take.
    pub fn add(&mut self, session: &str, inbox: Inbox) -> bool {
        let is_free = self.find(session.as_bytes(), 0).is_none();
        self.local.extend(is_free.then(|| (session.into(), inbox)));
        is_free
    }

    pub fn remove(&mut self, session: &str) {
        self.local.remove(session.as_bytes());
    }

    pub fn local_sessions(&self) -> u64 {
        self.local.len() as u64
    }

    fn find(&self, session: &[u8], request: u64) -> Option<Inbox> {
        let inbox = self.local.get(session).or_else(|| self.remote.get(session))?;
        Some(Inbox { request, ..*inbox })
    }

    /// The native inbox that stands for a reply subject, if it is an inbox of either kind.
    pub fn native_inbox(&self, subject: &[u8]) -> Option<Inbox> {
        match session_of(subject) {
            Some(_) => numbered_inbox(subject).and_then(|(it, number)| self.find(it, number)),
            None => Inbox::parse(subject),
        }
    }

    /// Learns from a valid batch that a session of another daemon has sent.
    pub fn learn(&mut self, batch: &BusBatch, own: DaemonId) -> Option<()> {
        let first = BatchDecoder::default().next(batch.batch()).ok()??.entry(batch.batch());
        let (inbox, envelope) = (batch.reply()?, Envelope::parse(first.payload, &mut Vec::new()));
        // The batch's inbox is its sender's, unless the message names another inbox for replies.
        let session = match envelope.ok()?.and_then(|it| it.reply) {
            Some(reply) if session_of(reply).is_none() && Inbox::parse(reply).is_some() => None,
            Some(reply) if inbox.request < FIRST_REMEMBERED => session_of(reply),
            _ => Some(first.origin),
        };
        // A request that another program has passed on may name a session of this daemon.
        let session = session.filter(|_| inbox.daemon != own)?;
        *self.remote.entry(session.into(), Inbox::default) = inbox;
        Some(())
    }

    /// A batch from each local session, which no program receives but every daemon learns from.
    pub fn announcements(&mut self) -> Vec<BusBatch> {
        self.has_arrival = false;
        let (mut builder, mut empty) = (BatchBuilder::default(), Vec::new());
        drop(Writer::new(&mut empty));
        let announce = |(origin, &inbox): (&Vec<u8>, _)| {
            let (topic, encoding) = (PRESENCE_SUBJECT.as_bytes(), Encoding::RENDEZVOUS);
            let time = Timestamp::now();
            builder.push(&Entry { topic, origin, id: 0, time, encoding, payload: &empty }).ok()?;
            Some(BusBatch::new(1, Some(inbox), &builder.finish().0))
        };
        self.local.iter().filter_map(announce).collect()
    }

    /// Turns a valid batch for sessions' inboxes into batches for native inboxes, each of one
    /// daemon. Also returns how many of its messages have no known destination.
    pub fn resolve(&self, batch: &BusBatch) -> (Vec<BusBatch>, u64) {
        let (mut decoder, mut builder) = (BatchDecoder::default(), BatchBuilder::default());
        let (mut batches, mut daemon, mut unknown) = (Vec::new(), None, 0);
        let mut seal = |builder: &mut BatchBuilder| {
            let (bytes, count) = builder.finish();
            batches.extend((count > 0).then(|| batch.with_batch(count, &bytes)));
        };
        while let Ok(Some(slot)) = decoder.next(batch.batch()) {
            let entry = slot.entry(batch.batch());
            // Only an envelope can say which inbox it is for, if that has no number.
            let named = session_of(entry.topic).filter(|_| entry.encoding == Encoding::RENDEZVOUS);
            let inbox = self.native_inbox(entry.topic).or_else(|| self.find(named?, 0));
            let Some(inbox) = inbox else {
                unknown += 1;
                continue;
            };
            if daemon.replace(inbox.daemon) != Some(inbox.daemon)
                || !builder.has_room(entry.payload.len())
            {
                seal(&mut builder);
            }
            // This cannot be refused, since the whole batch has been validated.
            let _ = builder.push(&Entry { topic: inbox.to_string().as_bytes(), ..entry });
        }
        seal(&mut builder);
        (batches, unknown)
    }
}
