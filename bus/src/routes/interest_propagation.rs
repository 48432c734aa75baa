//! Propagates interest: works out what to send over each edge, and what to ask of it.
//!
//! Both change in one step, a *round*. So a fragment that follows this daemon's interest as of a
//! round also follows all that other daemons had asked of it by then.

use std::collections::BTreeMap;
use std::time::Duration;

use tp_proto::bus::DaemonId;

use super::Routes;
use super::interest::{Interest, MAX_INTEREST, MAX_SIBLINGS, Subscription};
use crate::clients::Clients;

/// The pause after a round, and its increase for each interest entry handled. That keeps a program
/// with many changing filters from monopolizing the daemon's thread.
const ROUND_PAUSE: Duration = Duration::from_millis(1);
const ROUND_PAUSE_PER_ENTRY: Duration = Duration::from_micros(5);

impl Routes {
    /// Runs one round. Returns how long to pause before the next.
    pub(super) fn propagate_interest(&mut self, clients: &Clients) -> Duration {
        let own: Vec<Subscription> = clients.filters().map(|it| (it.clone(), Vec::new())).collect();
        self.round += 1;
        let (id, round, lan) = (self.id, self.round, &mut self.lan);
        self.history.set(&clients.filters().collect(), round);
        let is_here = |router: &u64| *router == id.0 || lan.is_local(DaemonId(*router));

        let mut far = BTreeMap::<DaemonId, Vec<Subscription>>::new();
        for (&peer, link) in &mut self.links {
            let subscriptions =
                link.remote.subscriptions.iter().filter(|(_, it)| !it.first().is_some_and(is_here));
            let allowed = subscriptions.flat_map(|(filter, trail)| {
                link.policy.export.narrow(filter).into_iter().map(move |it| (it, trail.clone()))
            });
            let mut allowed: Vec<Subscription> = allowed.take(MAX_INTEREST + 1).collect();
            if allowed.len() > MAX_INTEREST {
                let all = link.policy.export.filters.iter();
                allowed = all.map(|it| (it.clone(), Vec::new())).collect();
            }
            link.egress.set_wanted(allowed.iter().map(|(filter, _)| filter.clone()).collect());
            if link.applied.0 != link.remote.version {
                link.applied = (link.remote.version, round);
            }
            far.insert(peer, allowed);
        }

        let mut handled = own.len() + far.values().map(Vec::len).sum::<usize>();
        let siblings: Vec<_> = lan.routers().take(MAX_SIBLINGS).map(|it| it.0).collect();
        handled += lan.subscriptions().count();
        for (peer, link) in &mut self.links {
            let others = far.iter().filter(|(other, _)| *other != peer).flat_map(|(_, it)| it);
            let subscriptions = own.iter().chain(lan.subscriptions()).chain(others);
            let entries = Interest::gather(subscriptions, &link.policy.import, Some(id.0));
            link.ingress.request(Interest { entries, siblings: siblings.clone() }, round);
            link.handle.wake.notify_one();
        }
        lan.apply(own.iter().chain(far.values().flatten()), round, &mut self.actions);
        let edges = 1 + self.links.len() + siblings.len();
        ROUND_PAUSE
            + ROUND_PAUSE_PER_ENTRY.saturating_mul((handled * edges).try_into().unwrap_or(u32::MAX))
    }
}
