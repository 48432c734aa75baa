//! Sets how many bytes each connection may process in one turn before yielding the network thread.
//!
//! A subscriber's turn costs a system call, however little it sends. With many subscribers that
//! each want a small part of the stream, short turns would spend the thread on those calls. So a
//! publisher's turn grows with their number, and a live subscriber's stays well above that, so that
//! it keeps up. A turn ends early when there is no more to do, so this adds no delay.

use std::rc::Rc;

use tp_proto::record::Envelope;

use crate::topic_map::MAPPED_MESSAGES;

const PUBLISHER_BYTES: usize = 64 << 10;
const SUBSCRIBER_BYTES: usize = 1 << 20;

/// What each subscriber with only literal filters adds to the publishers' turns, and the most that
/// all add. A small ring lowers that, since one turn must not purge records before subscribers run.
const EXTRA_BYTES: usize = 8 << 10;
const MAX_EXTRA_BYTES: usize = 5 << 20;
const TURNS_IN_RING: u64 = 12;

/// The least that a message counts for, so that the topic map holds the longest turn.
const MESSAGE_BYTES: usize = (2 * SUBSCRIBER_BYTES + 2 * MAX_EXTRA_BYTES).div_ceil(MAPPED_MESSAGES);

/// From this many subscribers with only literal filters, the topic map is cheaper than scanning.
const WORTH_MAPPING: usize = 4;

/// How much of a turn a batch takes.
pub(crate) fn weight(envelope: &Envelope) -> usize {
    envelope.record_bytes().max(usize::from(envelope.count) * MESSAGE_BYTES)
}

pub(crate) struct Quotas {
    literal_subscribers: Rc<()>,
    max_extra_bytes: usize,
}

impl Quotas {
    pub fn new(buffer_bytes: u64) -> Self {
        let max_extra_bytes = (buffer_bytes / TURNS_IN_RING).min(MAX_EXTRA_BYTES as u64) as usize;
        Self { literal_subscribers: Rc::default(), max_extra_bytes }
    }

    /// Counts a subscriber that has no wildcard, until it drops the returned handle.
    pub fn count_literal(&self) -> Rc<()> {
        self.literal_subscribers.clone()
    }

    pub fn is_worth_mapping(&self) -> bool {
        Rc::strong_count(&self.literal_subscribers) > WORTH_MAPPING
    }

    /// The turn of one among `publishers`.
    pub fn publisher(&self, publishers: usize) -> usize {
        PUBLISHER_BYTES + self.extra() / publishers.max(1)
    }

    pub fn live_subscriber(&self) -> usize {
        SUBSCRIBER_BYTES + 2 * self.extra()
    }

    fn extra(&self) -> usize {
        ((Rc::strong_count(&self.literal_subscribers) - 1) * EXTRA_BYTES).min(self.max_extra_bytes)
    }
}
