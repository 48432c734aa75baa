//! What a dispatcher knows of one member, on any host: what it wants, and how much it still has.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::queue::{Delivery, Progress};

use super::window::MAX_WINDOW;
use crate::subject_set::SubjectSet;

/// A member with this much on its way is sent no more, whatever its window.
const WINDOW_BYTES: usize = 1 << 20;

/// A member whose daemon is silent for this long has gone.
const SILENCE_TIME: Duration = Duration::from_secs(5);

/// How long the last progress report of a member that has left may take to come.
const LEAVING_TIME: Duration = Duration::from_millis(500);

/// How long a member may have messages and make no report, before it is asked for one.
const PROBE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Lease {
    number: u64,
    pub filters: Rc<SubjectSet>,
    sent: u64,
    taken: u64,
    window: u64,
    /// The end and the size of each delivery that is not yet taken, and the sum of those sizes.
    untaken: VecDeque<(u64, usize)>,
    untaken_bytes: usize,
    /// When it was last chosen, by the dispatcher's count. Members with equal loads take turns.
    pub turn: u64,
    pub heard: Duration,
    last_sent: Duration,
    pub left: Option<Duration>,
}

impl Lease {
    pub fn new(number: u64, now: Duration) -> Self {
        Self {
            number,
            filters: Rc::default(),
            sent: 0,
            taken: 0,
            window: 1,
            untaken: VecDeque::new(),
            untaken_bytes: 0,
            turn: 0,
            heard: now,
            last_sent: now,
            left: None,
        }
    }

    /// How many messages it has been sent, and is not known to have taken.
    pub fn load(&self) -> u64 {
        self.sent - self.taken
    }

    pub fn room(&self) -> u64 {
        if self.untaken_bytes < WINDOW_BYTES { self.window.saturating_sub(self.load()) } else { 0 }
    }

    /// Numbers `count` more messages. If they are not sent, the member reports them as lost.
    pub fn deliver(&mut self, member: u64, count: u64, bytes: usize, now: Duration) -> Delivery {
        (self.sent, self.last_sent) = (self.sent + count, now);
        if bytes > 0 {
            self.untaken.push_back((self.sent, bytes));
            self.untaken_bytes += bytes;
        }
        let (lease, taken, end) = (self.number, self.taken, self.sent);
        Delivery { member, lease, taken, end, may_have_lost: false }
    }

    pub fn handle_progress(&mut self, progress: Progress, now: Duration) {
        if progress.lease == self.number {
            self.taken = progress.taken.clamp(self.taken, self.sent);
            (self.window, self.heard) = (progress.window.clamp(1, MAX_WINDOW), now);
            while let Some((_, bytes)) = self.untaken.pop_front_if(|(end, _)| *end <= self.taken) {
                self.untaken_bytes -= bytes;
            }
        }
    }

    pub fn needs_probe(&self, now: Duration) -> bool {
        self.load() > 0 && now >= self.last_sent + PROBE_TIME
    }

    pub fn has_ended(&self, now: Duration) -> bool {
        match self.left {
            Some(left) => self.load() == 0 || now >= left + LEAVING_TIME,
            None => now >= self.heard + SILENCE_TIME,
        }
    }
}
