//! The members of one queue group that are connected to this daemon, which it announces to all.

use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::queue::{MemberEntry, QueueMessage};

use super::coverage::Coverage;
use super::member::Member;
use super::{Outbox, loss_from};
use crate::clients::Clients;
use crate::subject_set::SubjectSet;

const REPEAT_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct LocalMembers {
    pub members: Vec<Member>,
    pub coverage: Coverage,
    announced: Vec<MemberEntry>,
    /// When to announce again, and whether to ask for each daemon's coverage then.
    due: Duration,
    asks: bool,
}

impl LocalMembers {
    pub fn announce_now(&mut self, asks: bool) {
        (self.due, self.asks) = (Duration::ZERO, self.asks || asks);
    }

    pub fn filter_count(&self) -> usize {
        self.announced.iter().map(|it| it.filters.len()).sum()
    }

    /// Reads the members' filters again.
    pub fn refresh(&mut self, clients: &mut Clients) {
        let entry = |it: &Member| {
            let filters = clients.client(it.client)?.granted_filters();
            Some(MemberEntry { member: it.number, filters })
        };
        let entries: Vec<_> = self.members.iter().filter_map(entry).collect();
        if entries != self.announced {
            let filters = entries.iter().flat_map(|it| &it.filters).flat_map(|it| it.parse());
            self.coverage.wanted = SubjectSet::minimal(filters.collect(), false);
            self.announced = entries;
            self.announce_now(!self.members.is_empty());
        }
    }

    pub fn advance(&mut self, clients: &mut Clients, out: &mut Outbox<'_>, now: Duration) {
        for member in &mut self.members {
            let report = |to, progress| out.send(Some(to), QueueMessage::Progress(progress), None);
            member.poll_progress(clients, now, report);
        }
        if now >= self.due {
            let asks = std::mem::take(&mut self.asks) || self.coverage.awaits_answer();
            out.send(None, QueueMessage::Members { members: self.announced.clone(), asks }, None);
            self.due = now + REPEAT_TIME;
            self.members.iter_mut().for_each(|it| it.forget_idle(now));
            for daemon in self.coverage.take_unanswered(self.members.is_empty(), now) {
                self.report_possible_loss(daemon, clients, out, now);
            }
        }
    }

    /// Reports that messages from this daemon may have reached no member.
    pub fn report_possible_loss(
        &self,
        daemon: DaemonId,
        clients: &mut Clients,
        out: &mut Outbox<'_>,
        now: Duration,
    ) {
        out.report_loss(daemon, None);
        self.members.first().inspect(|it| clients.give_loss(it.client, loss_from(daemon), now));
    }
}
