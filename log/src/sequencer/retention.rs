//! Decides which old segments `retention` removes, and which unused watermarks and subscriber names
//! `dedupExpiry` removes.

use std::time::Duration;

use tp_proto::time::Timestamp;

use super::Sequencer;
use crate::clock::Jump;
use crate::settings::{Retention, SEGMENT_SIZE_RANGE};
use crate::state::Change;
use crate::{AUDIT_EVENT, Now};

/// Only whole segments are removed, so a segment spans no more than this part of a limit.
const SEGMENTS_PER_LIMIT: u32 = 4;

impl Sequencer {
    /// The size at which a segment is closed.
    pub(super) fn segment_size(&self) -> u64 {
        let share = self.settings.retention.size.map(|size| size / u64::from(SEGMENTS_PER_LIMIT));
        share.unwrap_or(u64::MAX).max(*SEGMENT_SIZE_RANGE.start()).min(self.settings.segment_size)
    }

    /// Stores a forward clock jump, so that no later run overestimates the age of older records.
    pub(super) fn store_jump(&mut self, jump: Option<Jump>, now: Now) {
        let stored = self.state.jump;
        let Some(jump) = jump.filter(|it| stored.is_none_or(|old| it.follows(old))) else { return };
        let oldest = self.segments.oldest().logged;
        self.state.jump = Some(stored.map_or(jump, |old| jump.including(old, oldest)));
        self.rotate(now);
    }

    /// Forgets a jump that a steady clock shows to have been a mistake, since it holds up retention.
    pub(super) fn forget_undone_jump(&mut self, time: Timestamp, now: Now) {
        let is_steady = self.clock.trusts_age(Duration::MAX, now);
        if self.state.jump.take_if(|jump| is_steady && jump.is_undone_at(time)).is_some() {
            self.rotate(now);
        }
    }

    /// The latest timestamp that is certainly at least `age` old at `time`.
    pub(super) fn cutoff(&self, time: Timestamp, age: Duration) -> Timestamp {
        let then = time.minus(age);
        self.state.jump.map_or(then, |jump| jump.surely_before(then))
    }

    pub(super) fn retain(&mut self, time: Timestamp, now: Now) {
        let Retention { age, size, keep_unread } = self.settings.retention;
        if let (Some(age), Some(began)) = (age, self.state.segment_began)
            && time.since(began) >= age / SEGMENTS_PER_LIMIT
        {
            self.rotate(now);
        }
        let age = age.filter(|&age| self.clock.trusts_age(age, now));
        let cutoff = age.map(|age| self.cutoff(time, age));
        let mut excess = size.map_or(0, |size| self.log_bytes().saturating_sub(size));
        let unarchived = self.unarchived();
        let keep_from = self.segments.drop_oldest_while(|bytes, next| {
            let is_unread = || {
                let present = self.state.names.values().map(|named| named.cursor);
                let former = self.replaced_cursors.iter().map(|&(_, cursor)| cursor);
                present.chain(former).any(|it| it < next.start)
            };
            let has_aged = cutoff.is_some_and(|cutoff| next.logged <= cutoff);
            let is_due = excess > 0 || (has_aged && !(keep_unread && is_unread()));
            excess = excess.saturating_sub(bytes);
            let is_held = unarchived.is_some_and(|it| it < next.start.next);
            // Only the next segment's snapshot will be left of this one, so that must be durable.
            is_due && !is_held && next.number <= self.durable.anchor.segment
        });
        self.keep_from = keep_from.or(self.keep_from);
    }

    pub(super) fn expire(&mut self, time: Timestamp, now: Now) {
        let expiry = self.settings.dedup_expiry.filter(|&it| self.clock.trusts_age(it, now));
        let Some(expiry) = expiry else { return };
        if now.since(self.expired) < (expiry / 8).min(Duration::from_secs(3600)) {
            return;
        }
        self.expired = now.uptime;
        let before = self.cutoff(time, expiry);
        if self.state.groups.any_before(before) {
            tracing::info!(name: AUDIT_EVENT, "dedupExpiry removed the watermarks last used before {before}");
            self.watermark_resets += 1;
            self.change(&Change::ExpireWatermarks(before), now);
        }
        // A name in use is renewed, so that it does not expire the moment that its user restarts.
        let (mut changes, mut forgotten) = (Vec::new(), Vec::new());
        for (name, named) in &self.state.names {
            match self.attached_names.contains(name) {
                true if named.updated < time.minus(expiry / 4) => {
                    let (name, cursor, stamp) = (name.clone(), named.cursor, named.stamp);
                    changes.push(Change::Commit { name, cursor, stamp });
                }
                false if named.updated < before => forgotten.push(name.clone()),
                _ => {}
            }
        }
        if !forgotten.is_empty() {
            tracing::info!(name: AUDIT_EVENT, "dedupExpiry removed the subscriber names {forgotten:?}");
            changes.push(Change::ForgetNames(forgotten));
        }
        changes.iter().for_each(|change| self.change(change, now));
    }
}
