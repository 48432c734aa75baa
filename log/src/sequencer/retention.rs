//! Letting go of old things: segments by `retention`, and watermarks and names by `dedupExpiry`.

use std::time::Duration;

use tp_proto::settings::{Retention, SEGMENT_SIZE_RANGE};
use tp_proto::time::Timestamp;

use super::Sequencer;
use crate::Now;
use crate::state::Change;

/// Only whole segments are removed, so a segment spans no more than this part of a limit.
const SEGMENTS_PER_LIMIT: u32 = 4;

impl Sequencer {
    /// The size at which a segment is closed.
    pub(super) fn segment_size(&self) -> u64 {
        let share = self.settings.retention.size.map(|size| size / u64::from(SEGMENTS_PER_LIMIT));
        share.unwrap_or(u64::MAX).max(*SEGMENT_SIZE_RANGE.start()).min(self.settings.segment_size)
    }

    pub(super) fn retain(&mut self, time: Timestamp, now: Now) {
        let Retention { age, size, keep_unread } = self.settings.retention;
        let is_older = |then: Timestamp, span: Duration| time.since(then) >= span;
        if let (Some(age), Some(began)) = (age, self.state.segment_began)
            && is_older(began, age / SEGMENTS_PER_LIMIT)
        {
            self.rotate(now);
        }
        let age = age.filter(|&age| self.clock.is_sure_of(age, now));
        let mut excess = size.map_or(0, |size| self.log_bytes().saturating_sub(size));
        while let Some(oldest) = self.closed.front() {
            let next = self.closed.get(1).map_or(self.tail.header, |closed| closed.header);
            let is_unread = || {
                let former = self.former_cursors.iter().map(|&(_, cursor)| cursor);
                self.state
                    .names
                    .values()
                    .map(|named| named.cursor)
                    .chain(former)
                    .any(|it| it < next.start)
            };
            let has_aged = age.is_some_and(|age| is_older(next.logged, age));
            // The next segment's snapshot is all that will be left of this one.
            let is_replaced = next.number <= self.durable.anchor.segment;
            if !is_replaced || (excess == 0 && (!has_aged || (keep_unread && is_unread()))) {
                break;
            }
            excess = excess.saturating_sub(oldest.bytes);
            self.closed.pop_front();
            self.keep_from = Some(next.number);
        }
    }

    pub(super) fn expire(&mut self, time: Timestamp, now: Now) {
        let expiry = self.settings.dedup_expiry.filter(|&it| self.clock.is_sure_of(it, now));
        let Some(expiry) = expiry else { return };
        if now.since(self.expired) < (expiry / 8).min(Duration::from_secs(3600)) {
            return;
        }
        self.expired = now.uptime;
        let before = time.minus(expiry);
        if self.state.groups.any_before(before) {
            tracing::info!("dedupExpiry removed the watermarks last used before {before}");
            self.clearings += 1;
            self.change(&Change::ExpireWatermarks(before), now);
        }
        // A name in use is renewed, so that it does not expire the moment that its user restarts.
        let (mut renewals, mut forgotten) = (Vec::new(), Vec::new());
        for (name, named) in &self.state.names {
            match self.attached_names.contains(name) {
                true if named.updated < time.minus(expiry / 4) => {
                    renewals.push(Change::Commit {
                        name: name.clone(),
                        cursor: named.cursor,
                        stamp: named.stamp,
                    });
                }
                false if named.updated < before => forgotten.push(name.clone()),
                _ => {}
            }
        }
        if !forgotten.is_empty() {
            tracing::info!("dedupExpiry removed the subscriber names {forgotten:?}");
        }
        renewals.extend((!forgotten.is_empty()).then_some(Change::ForgetNames(forgotten)));
        renewals.iter().for_each(|change| self.change(change, now));
    }
}
