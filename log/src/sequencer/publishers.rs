//! Validates publishers' batches and appends each to the log exactly once.
//!
//! A publisher numbers its batches from 1, and the state holds the last number of each. Only the
//! next number is accepted, so a resend is recognised and batches stay in order. An accepted batch
//! then goes through the publisher's dedup group.

use std::time::Duration;

use tp_proto::batch;
use tp_proto::position::PublisherId;
use tp_proto::record::{ENVELOPE_BYTES, Envelope, Kind, Record, RecordError};
use tp_proto::stats::PublisherStats;
use tp_proto::subject::{Filters, check_name};
use tp_proto::time::Timestamp;
use tp_proto::wire::{Code, GroupSpec, Refusal, Tally};

use super::Sequencer;
use crate::Now;
use crate::commit::Ticket;
use crate::state::{Change, ClientInfo, Publisher};

/// How long a publisher that went away without closing can come back and resend.
const PUBLISHER_MEMORY: Duration = Duration::from_secs(7 * 24 * 3600);

/// How many publishers are remembered. Past this, those that have been away longest are forgotten.
const MAX_PUBLISHERS: usize = 65_536;

/// The first sweep of a run waits this long too, so publishers have time to come back.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// What to tell a publisher, once `ticket` is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted {
    pub ticket: Ticket,
    pub tally: Tally,
}

impl Sequencer {
    /// Checks that a user may resume a publisher. One that was opened before the node had users has
    /// no owner, and is treated as forgotten.
    pub fn check_owner(&self, user: Option<&str>, id: PublisherId) -> Result<(), Refusal> {
        match self.state.publishers.get(&id).map(|it| it.owner.as_deref()) {
            Some(None) if user.is_some() => {
                Err(Code::UNKNOWN_PUBLISHER
                    .because("this publisher began before the node had users"))
            }
            Some(owner) if user.is_some() && owner != user => {
                Err(Code::DENIED.because("that publisher is another user's"))
            }
            _ => Ok(()),
        }
    }

    /// Starts or resumes a publisher, which is then attached until [`Self::detach_publisher`]. Its
    /// `opener` is any user that it has signed in as, and its client.
    pub fn open_publisher(
        &mut self,
        opener: Option<(Option<&str>, ClientInfo)>,
        id: PublisherId,
        resume: bool,
        group: Option<GroupSpec>,
        now: Now,
    ) -> Result<Accepted, Refusal> {
        let (user, client) = opener.map_or((None, None), |(user, client)| (user, Some(client)));
        self.check_owner(user, id)?;
        if !resume && !self.state.publishers.contains_key(&id) {
            if let Some(spec) = &group {
                check_name("group", spec.name.as_bytes())
                    .map_err(|why| Code::INVALID.because(why))?;
                self.state.groups.check(spec)?;
            }
            if self.state.publishers.len() >= MAX_PUBLISHERS {
                self.forget_publishers(MAX_PUBLISHERS / 16, None, now);
            }
            self.change(&Change::OpenPublisher(id, group, user.map(str::to_owned), client), now);
        }
        let accepted = self.accepted(id)?;
        self.attached.entry(id).or_default();
        Ok(accepted)
    }

    pub fn detach_publisher(&mut self, id: PublisherId) {
        self.attached.remove(&id);
    }

    /// Forgets a publisher that has nothing more to send.
    pub fn close_publisher(&mut self, id: PublisherId, now: Now) -> Ticket {
        if self.state.publishers.contains_key(&id) {
            self.change(&Change::ForgetPublishers(vec![id]), now);
        }
        self.ticket
    }

    /// Appends one batch, which comes in its publisher's envelope. It is refused if any of its
    /// topics is not `allowed`. A refused batch changes nothing.
    pub fn publish(
        &mut self,
        allowed: Option<&Filters>,
        id: PublisherId,
        record: Vec<u8>,
        now: Now,
    ) -> Result<Accepted, Refusal> {
        let envelope = Envelope::decode(&record).map_err(corrupt_batch)?;
        let body = record.get(ENVELOPE_BYTES..).unwrap_or_default();
        envelope.check(body).map_err(corrupt_batch)?;
        if envelope.kind != Kind::Batch || envelope.publisher != id {
            return Err(Code::INVALID.because("that record is not a batch of this publisher's"));
        }
        let so_far = self.accepted(id)?;
        if envelope.number <= so_far.tally.batch {
            return Ok(so_far);
        }
        if envelope.number - 1 != so_far.tally.batch {
            let (number, last) = (envelope.number, so_far.tally.batch);
            return Err(Code::INVALID.because(format!("batch {number} came after batch {last}")));
        }
        self.validate(body, envelope.count)?;
        if let Some(allowed) = allowed.filter(|allowed| !allowed.match_everything())
            && let Some(topic) = self.decoder.topics(body).find(|topic| !allowed.matches(topic))
        {
            return Err(Code::DENIED.because(format!(
                "this user may not publish to {:?}, so nothing in that batch was written; see \
                 `users` in the node's ems.yaml",
                String::from_utf8_lossy(topic)
            )));
        }
        // This may clear the group's watermarks.
        self.roll_if_due(now);
        self.check_group(id, body, envelope.count)?;
        self.make_room(record.len(), now);
        self.store(envelope, record, now);
        self.accepted(id)
    }

    fn validate(&mut self, batch: &[u8], count: u16) -> Result<(), Refusal> {
        let (tables, limit) = (&self.state.tables.catalog, self.settings.max_message_size);
        if tables.is_empty() {
            return Ok(batch::validate(&mut self.decoder, batch, count, limit)?);
        }
        self.rows.restart();
        batch::validate_each(&mut self.decoder, batch, count, limit, |slot| {
            self.rows.check(tables, slot, batch).map_err(|misfit| Code::INVALID.because(misfit))
        })
    }

    /// Refuses a valid batch that is past a group's limits, or that reuses ids for other messages.
    fn check_group(&mut self, id: PublisherId, batch: &[u8], count: u16) -> Result<(), Refusal> {
        let Some(Publisher { group: Some(spec), tally, .. }) = self.state.publishers.get(&id)
        else {
            return Ok(());
        };
        let groups = &mut self.state.groups;
        groups.check_batch(spec, batch, count)?;
        if !spec.trust_ids {
            let so_far = self.attached.get(&id).copied().unwrap_or_default();
            let is_starting = tally.stored == tally.late;
            let tables = &self.state.tables.catalog;
            let agreement =
                groups.compare(spec, batch, tables, so_far, is_starting, &mut self.dedup)?;
            self.attached.entry(id).and_modify(|it| *it = agreement);
        }
        Ok(())
    }

    /// Appends what the group lets through. Even a batch of nothing but duplicates leaves an
    /// envelope, which holds its number and its counts.
    fn store(&mut self, envelope: Envelope, record: Vec<u8>, now: Now) {
        let (body, logged) = (&record[ENVELOPE_BYTES..], self.logged(now));
        self.state.dedup(envelope.publisher, body, logged, &mut self.dedup);
        let (dropped, unverifiable) = (self.dedup.dropped.len() as u16, self.dedup.unverifiable);
        let count = envelope.count - dropped;
        let envelope =
            Envelope { count, duplicates: dropped - unverifiable, unverifiable, ..envelope };
        if dropped == 0 {
            if !self.tables().is_empty() {
                let end = self.state.head.next.plus(count.into());
                self.state.tables.count_rows(self.decoder.topics(body), end);
            }
            self.append(envelope, now, |envelope| Record::restamp(envelope, record));
            return;
        }
        let mut dropped = self.dedup.dropped.iter().peekable();
        self.decoder.restart();
        while count > 0
            && let Ok(Some(slot)) = self.decoder.next(body)
        {
            if dropped.next_if_eq(&&slot.offset).is_none() {
                // This cannot be refused, since the whole batch has been validated.
                let _ = self.builder.push(&slot.entry(body));
            }
        }
        let (kept, _) = self.builder.finish();
        let kept = self.append(envelope.around(&kept), now, |it| Record::new(it, &kept));
        self.state.count_rows(&kept, &mut self.decoder);
    }

    /// The dedup group that a publisher was opened in.
    pub fn group_of(&self, id: PublisherId) -> Option<&GroupSpec> {
        self.state.publishers.get(&id)?.group.as_ref()
    }

    /// What a publisher has in the log, synced or not.
    pub fn tally(&self, id: PublisherId) -> Option<Tally> {
        self.state.publishers.get(&id).map(|publisher| publisher.tally)
    }

    /// The part of a publisher's stats that the log knows.
    pub fn publisher_stats(&self, id: PublisherId) -> Option<PublisherStats> {
        let Publisher { tally, active, group, .. } = self.state.publishers.get(&id)?;
        Some(PublisherStats {
            stored: tally.stored,
            duplicates: tally.duplicates,
            group: group.as_ref().map(|it| it.name.clone()),
            last_message: (tally.batch > 0).then_some(*active),
            disagreements: self.attached.get(&id).map_or(0, |it| it.different),
            ..PublisherStats::default()
        })
    }

    /// When the newest message was logged.
    pub fn last_message(&self) -> Option<Timestamp> {
        self.state.last_message
    }

    fn accepted(&self, id: PublisherId) -> Result<Accepted, Refusal> {
        let tally = self.tally(id).ok_or_else(|| {
            Code::UNKNOWN_PUBLISHER.because(
                "the stream has no record of this publisher, so it cannot recognise resends; \
                 the publisher was away too long, or the log was replaced",
            )
        })?;
        Ok(Accepted { ticket: self.ticket, tally })
    }

    pub(super) fn sweep_publishers(&mut self, time: Timestamp, now: Now) {
        if now.since(self.swept) >= SWEEP_INTERVAL {
            self.swept = now.uptime;
            self.forget_publishers(MAX_PUBLISHERS, Some(self.cutoff(time, PUBLISHER_MEMORY)), now);
        }
    }

    /// Forgets up to `most` detached publishers not heard from after `since`, the oldest first.
    fn forget_publishers(&mut self, most: usize, since: Option<Timestamp>, now: Now) {
        let mut away: Vec<_> = (self.state.publishers.iter())
            .map(|(&id, publisher)| (publisher.active, id))
            .filter(|(at, id)| !self.attached.contains_key(id) && since.is_none_or(|it| *at <= it))
            .collect();
        away.sort_unstable();
        let ids: Vec<_> = away.into_iter().take(most).map(|(_, id)| id).collect();
        if !ids.is_empty() {
            self.change(&Change::ForgetPublishers(ids), now);
        }
    }
}

/// The publisher still has the good bytes, so it can send them again.
fn corrupt_batch(error: RecordError) -> Refusal {
    Code::TRY_AGAIN.because(format!("a batch was garbled on its way here: {error}"))
}
