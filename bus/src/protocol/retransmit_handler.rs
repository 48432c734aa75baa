//! Decides which of the datagrams in a NAK are retransmitted, and to whom.
//!
//! A retransmit goes only to the receiver that asked, so a bad receiver costs the others nothing.
//! If a second asks for the same datagram, it goes to everyone, once. However many ask, and
//! whatever they claim, a daemon's retransmits stay within one [`RetransmitBudget`].

use std::collections::BTreeMap;
use std::time::Duration;

use tp_proto::bus::DaemonId;

/// How long repeats of a request are ignored.
const HOLD_TIME: Duration = Duration::from_millis(2);

/// The budget is a token bucket: it refills with time and with each new datagram, up to a burst.
pub const REPAIRS_PER_SECOND: f64 = 5000.0;
const REPAIRS_PER_DATAGRAM: f64 = 2.0;
pub const REPAIR_BURST: f64 = 4096.0;

/// The isolated receivers' joint share of that budget, and what they must leave for the others.
const ISOLATED_PER_SECOND: f64 = 20_000.0;
const ISOLATED_BURST: f64 = 256.0;
const KEPT_FOR_OTHERS: f64 = REPAIR_BURST / 2.0;

/// Their lower rates while new data waits, since the link may then be full, however slow it is.
const ISOLATED_PER_BUSY_SECOND: f64 = 100.0;
const ISOLATED_PER_DATAGRAM: f64 = 0.1;

pub(super) struct RetransmitBudget {
    all: f64,
    isolated: f64,
    filled: Duration,
    /// Whether new data has been waiting since then.
    is_busy: bool,
}

impl Default for RetransmitBudget {
    fn default() -> Self {
        Self { all: REPAIR_BURST, isolated: ISOLATED_BURST, filled: Duration::ZERO, is_busy: false }
    }
}

impl RetransmitBudget {
    /// Records new datagrams, and whether more are waiting.
    pub fn earn(&mut self, datagrams: u64, is_busy: bool, now: Duration) {
        self.fill(now);
        self.is_busy = is_busy;
        self.isolated =
            (self.isolated + datagrams as f64 * ISOLATED_PER_DATAGRAM).min(ISOLATED_BURST);
        self.all = (self.all + datagrams as f64 * REPAIRS_PER_DATAGRAM).min(REPAIR_BURST);
    }

    fn fill(&mut self, now: Duration) {
        let rate = if self.is_busy { ISOLATED_PER_BUSY_SECOND } else { ISOLATED_PER_SECOND };
        let seconds = (now - std::mem::replace(&mut self.filled, now)).as_secs_f64();
        self.all = (self.all + seconds * REPAIRS_PER_SECOND).min(REPAIR_BURST);
        self.isolated = (self.isolated + seconds * rate).min(ISOLATED_BURST);
    }

    /// Returns whether one more retransmit may be sent.
    pub fn spend(&mut self, is_isolated: bool, now: Duration) -> bool {
        self.fill(now);
        let may = if is_isolated {
            self.all > KEPT_FOR_OTHERS && self.isolated >= 1.0
        } else {
            self.all >= 1.0
        };
        if may {
            self.all -= 1.0;
            self.isolated -= f64::from(is_isolated);
        }
        may
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Requester,
    Everyone,
}

/// A channel's latest retransmits, for suppressing duplicates. The budget bounds their number.
#[derive(Default)]
pub(super) struct RecentRetransmits {
    since: Duration,
    /// Who each went to, if not everyone.
    sent: BTreeMap<u64, Option<DaemonId>>,
}

impl RecentRetransmits {
    /// Where a retransmit should go, or `None` if the requester has just been sent it.
    pub fn target(&mut self, sequence: u64, requester: DaemonId, now: Duration) -> Option<Target> {
        if now - self.since >= HOLD_TIME {
            *self = Self { since: now, ..Self::default() };
        }
        match self.sent.get(&sequence) {
            None => Some(Target::Requester),
            Some(Some(other)) if *other != requester => Some(Target::Everyone),
            Some(_) => None,
        }
    }

    pub fn record(&mut self, sequence: u64, requester: DaemonId, target: Target) {
        self.sent.insert(sequence, (target == Target::Requester).then_some(requester));
    }
}
