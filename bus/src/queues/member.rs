//! A member of a queue group whose program is connected to this daemon: what each dispatcher has
//! delivered to it, and how much of that it has taken.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::queue::{Delivery, Progress};
use tp_proto::bus::wire::Loss;

use super::window::Window;
use super::{FORGET_TIME, loss_from};
use crate::clients::Clients;

/// How far one dispatcher's deliveries have come.
struct DeliveryProgress {
    lease: u64,
    arrived: u64,
    taken: u64,
    /// The end of each delivery that is not yet taken, with the member's `given` after it.
    untaken: VecDeque<(u64, u64)>,
    is_report_due: bool,
    heard: Duration,
}

pub(super) struct Member {
    pub number: u64,
    pub client: u32,
    /// How many messages have been queued for it, and how many of those it has taken or dropped.
    given: u64,
    finished: u64,
    window: Window,
    positions: BTreeMap<DaemonId, DeliveryProgress>,
    /// Whether anything has been delivered since the last poll.
    has_news: bool,
}

impl Member {
    pub fn new(number: u64, client: u32) -> Self {
        let (window, positions) = Default::default();
        Self { number, client, given: 0, finished: 0, window, positions, has_news: false }
    }

    /// Queues the messages for the program, behind a report of any that are missing before them.
    pub fn handle_delivery(
        &mut self,
        from: DaemonId,
        Delivery { lease, taken, end, may_have_lost, .. }: Delivery,
        messages: Option<BusBatch>,
        clients: &mut Clients,
        now: Duration,
    ) {
        if self.positions.get(&from).is_some_and(|it| it.lease != lease) {
            self.positions.remove(&from);
        }
        let position = self.positions.entry(from).or_insert_with(|| {
            let untaken = VecDeque::new();
            DeliveryProgress {
                lease,
                arrived: taken,
                taken,
                untaken,
                is_report_due: false,
                heard: now,
            }
        });
        let count = messages.as_ref().map_or(0, |it| u64::from(it.count()));
        let Some(missing) = end.checked_sub(count).and_then(|it| it.checked_sub(position.arrived))
        else {
            return;
        };
        let exact = (missing > 0).then(|| Loss { count: Some(missing), ..loss_from(from) });
        for loss in exact.into_iter().chain(may_have_lost.then(|| loss_from(from))) {
            clients.give_loss(self.client, loss, now);
        }
        if let Some(messages) = messages {
            if self.given == self.finished {
                self.window.handle_busy(now);
            }
            self.given += count;
            clients.enqueue(self.client, messages, now);
        }
        position.untaken.pop_back_if(|(_, given)| *given == self.given);
        position.untaken.push_back((end, self.given));
        // A delivery with no messages asks for a report, in case the last one was lost.
        position.is_report_due |= count == 0;
        (position.arrived, position.heard, self.has_news) = (end, now, true);
    }

    /// Reports to each dispatcher whose messages the program has got further with.
    pub fn poll_progress(
        &mut self,
        clients: &mut Clients,
        now: Duration,
        mut report: impl FnMut(DaemonId, Progress),
    ) {
        let lag = clients.client(self.client).and_then(|it| it.queue.lag());
        let finished = lag.map_or(self.finished, |lag| self.given.saturating_sub(lag));
        if finished > self.finished {
            self.window.handle_finished(finished - self.finished, now);
            self.finished = finished;
        } else if !self.has_news {
            return;
        }
        self.has_news = false;
        for (&daemon, it) in &mut self.positions {
            while let Some((end, _)) = it.untaken.pop_front_if(|(_, given)| *given <= self.finished)
            {
                (it.taken, it.is_report_due) = (end, true);
            }
            if std::mem::take(&mut it.is_report_due) {
                let (member, window) = (self.number, self.window.size);
                report(daemon, Progress { member, lease: it.lease, taken: it.taken, window });
            }
        }
    }

    pub fn forget_idle(&mut self, now: Duration) {
        self.positions.retain(|_, it| !it.untaken.is_empty() || now < it.heard + FORGET_TIME);
    }
}
