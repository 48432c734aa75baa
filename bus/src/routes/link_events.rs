//! How the routes handle their links: connects and disconnects, incoming route messages and frames
//! of fragments, and the limits on the backlogs.

use std::time::Duration;

use bytes::{Buf, Bytes};
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{FragmentContent, RouteFragment, RouteMessage};
use tp_proto::bus::stats::LinkCounts;

use super::link_policy::LinkPolicy;
use super::link_session::{LinkHandle, LinkSession, Outgoing};
use super::{Edge, Routes};

/// Why a link is not up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkError {
    pub reason: String,
    /// Whether somebody must put it right.
    pub is_lasting: bool,
}

impl LinkError {
    pub fn transient(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_lasting: false }
    }

    pub fn lasting(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_lasting: true }
    }
}

/// The other end's reason goes into the log and the status.
const MAX_REASON_CHARS: usize = 512;

fn unexpected() -> LinkError {
    LinkError::transient("it spoke out of turn")
}

impl Routes {
    /// Takes a new connection to a daemon, in place of any other. `session` must be random.
    pub fn handle_connected(
        &mut self,
        peer: DaemonId,
        session: u64,
        policy: LinkPolicy,
        handle: LinkHandle,
        now: Duration,
    ) {
        let new = || LinkSession::new(peer, session, policy.clone(), handle.clone());
        let link = self.links.entry(peer).or_insert_with(new);
        link.handle = handle;
        link.handle_connected();
        self.set_policy(peer, policy);
        self.set_due(Some(now));
    }

    /// The link keeps its interest and fills its backlog, until it has been down for too long.
    pub fn handle_disconnected(&mut self, peer: DaemonId, now: Duration) {
        self.links.entry(peer).and_modify(|link| link.handle_disconnected(now));
    }

    pub fn set_policy(&mut self, peer: DaemonId, policy: LinkPolicy) {
        if let Some(link) = self.links.get_mut(&peer) {
            link.set_policy(policy, &mut self.subject_filter);
            self.is_dirty = true;
        }
    }

    /// Ends a link for good.
    pub fn close(&mut self, peer: DaemonId, now: Duration) {
        if let Some(link) = self.links.remove(&peer) {
            self.retire(peer, &link, now);
        }
    }

    fn retire(&mut self, peer: DaemonId, link: &LinkSession, now: Duration) {
        link.handle.counts.borrow_mut().dropped_messages += link.backlog.messages;
        self.close_edge(Edge::Link(peer), peer, link.ingress.was_served, now);
    }

    /// Returns nothing once the link has ended.
    pub fn counts(&self, peer: DaemonId) -> Option<LinkCounts> {
        self.links.get(&peer).map(LinkSession::counts)
    }

    pub fn is_up(&self, peer: DaemonId) -> bool {
        self.links.get(&peer).is_some_and(LinkSession::is_up)
    }

    /// Whether every link that is up has had all that it was sent.
    pub fn is_drained(&self) -> bool {
        self.links.values().all(|it| !it.is_up() || it.backlog.is_empty())
    }

    /// Call this on a new connection before reading anything from it.
    pub fn poll_outgoing(&mut self, peer: DaemonId, now: Duration) -> Option<Outgoing> {
        self.links.get_mut(&peer)?.poll_outgoing(now)
    }

    /// When a link will have something to send, at the latest.
    pub fn link_deadline(&self, peer: DaemonId) -> Option<Duration> {
        self.links.get(&peer).filter(|it| it.is_up()).map(|it| it.receipt_due)
    }

    pub fn handle_message(
        &mut self,
        peer: DaemonId,
        message: RouteMessage,
        now: Duration,
    ) -> Result<(), LinkError> {
        let link = self.links.get_mut(&peer).ok_or_else(unexpected)?;
        match message {
            RouteMessage::Farewell { reason, is_lasting } => {
                self.close(peer, now);
                let printable = reason.chars().filter(|it| !it.is_control());
                let reason = printable.take(MAX_REASON_CHARS).collect();
                return Err(LinkError { reason, is_lasting });
            }
            RouteMessage::Resume { mine, yours, received } if link.is_resuming() => {
                let old = link.handle_resume(mine, yours, received);
                old.inspect(|old| self.retire(peer, old, now));
            }
            _ if !link.is_up() => return Err(unexpected()),
            RouteMessage::Received(count) => link.backlog.confirm(count),
            RouteMessage::InterestUpdate(update) => {
                if !link.remote.handle(update) {
                    return Err(LinkError::transient("its wants are too many, or out of step"));
                }
                self.is_dirty = true;
            }
            RouteMessage::Applied { version, round, .. } => {
                link.ingress.handle_applied(version, round)
            }
            RouteMessage::Lane { id, filters } => {
                link.ingress.handle_lane(id, &filters, &link.policy.import)
            }
            _ => return Err(unexpected()),
        }
        Ok(())
    }

    /// Pass each fragment that this returns to [`Self::handle_link_fragment`] before other input.
    pub(crate) fn decode_frame(
        &mut self,
        peer: DaemonId,
        mut frame: Bytes,
        now: Duration,
    ) -> Result<Vec<RouteFragment>, LinkError> {
        let malformed = || LinkError::transient("it sent a malformed frame");
        let link = self.links.get_mut(&peer).filter(|it| it.is_up()).ok_or_else(unexpected)?;
        let (total, bytes) = (frame.try_get_u64_le().map_err(|_| malformed())?, frame.len());
        let mut fragments = Vec::new();
        while !frame.is_empty() {
            fragments.push(RouteFragment::split_from(&mut frame).map_err(|_| malformed())?);
        }
        // Queues and backlogs count a batch's own bytes, so it must not keep a larger frame alive.
        for fragment in &mut fragments {
            if let FragmentContent::BusBatch { bus_batch: batch, .. } = &mut fragment.content
                && batch.bytes().len() < bytes - bytes / 8
            {
                *batch = batch.copied();
            }
        }
        link.handle_frame(total, bytes, now);
        Ok(fragments)
    }

    pub(crate) fn handle_link_fragment(
        &mut self,
        peer: DaemonId,
        mut fragment: RouteFragment,
        now: Duration,
    ) {
        let edge = Edge::Link(peer);
        if self.has_been_here(fragment.source, &fragment.trail) {
            return;
        }
        if !self.is_valid(&fragment) {
            fragment.content = FragmentContent::Lost;
        }
        let Some(link) = self.links.get(&peer) else { return };
        link.handle.counts.borrow_mut().received_messages += u64::from(fragment.count());
        fragment.content = self.subject_filter.select_allowed(&fragment, &link.policy.import);
        match fragment.to {
            Some(_) => self.handle_direct(edge, fragment, now),
            None => self.handle_fragment(edge, fragment, now),
        }
    }

    /// Drops the oldest of the longest backlog while they hold too much, but never a lone fragment.
    pub(super) fn shed(&mut self) {
        while self.links.values().map(|it| it.backlog.bytes).sum::<usize>() > self.reliability_bytes
        {
            let long = self.links.values_mut().filter(|it| it.backlog.len() > 1);
            let Some(longest) = long.max_by_key(|it| it.backlog.bytes) else { break };
            longest.drop_oldest();
        }
    }

    /// Drops old backlog entries, and the links that have been down too long. The beacon timer
    /// ensures a call every second.
    pub(super) fn expire(&mut self, now: Duration) {
        let is_old = |time: Duration| now.saturating_sub(time) > self.reliability;
        for link in self.links.values_mut() {
            while link.backlog.oldest().is_some_and(is_old) {
                link.drop_oldest();
            }
        }
        let ended = self.links.extract_if(.., |_, link| link.down_since().is_some_and(is_old));
        for (peer, link) in ended.collect::<Vec<_>>() {
            self.retire(peer, &link, now);
        }
    }
}
