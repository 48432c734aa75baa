//! The edges that are links: their comings and goings, and what arrives on them.

use std::time::Duration;

use bytes::{Buf, Bytes};
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{FragmentContent, RouteFragment, RouteMessage};
use tp_proto::bus::stats::LinkCounts;

use super::link::{Link, Outgoing, Shared, is_reply};
use super::subjects::Terms;
use super::{Edge, Routes};

/// Why a connection must end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Breach {
    /// The other end has closed the link.
    Farewell {
        reason: String,
        is_lasting: bool,
    },
    Protocol(&'static str),
}

/// The other end's reason goes into the log and the status.
const MAX_REASON_CHARS: usize = 512;

const OUT_OF_TURN: Breach = Breach::Protocol("it spoke out of turn");

impl Routes {
    /// Takes a new connection to a daemon, in place of any other. `session` must be random.
    pub fn handle_connected(
        &mut self,
        peer: DaemonId,
        session: u64,
        terms: Terms,
        shared: Shared,
        now: Duration,
    ) {
        let new = || Link::new(peer, session, terms.clone(), shared.clone());
        let link = self.links.entry(peer).or_insert_with(new);
        link.shared = shared;
        link.handle_connected();
        self.set_terms(peer, terms);
        self.set_due(Some(now));
    }

    /// The link keeps its wants and fills its backlog, until it has been down for too long.
    pub fn handle_disconnected(&mut self, peer: DaemonId, now: Duration) {
        self.links.entry(peer).and_modify(|link| link.handle_disconnected(now));
    }

    pub fn set_terms(&mut self, peer: DaemonId, terms: Terms) {
        if let Some(link) = self.links.get_mut(&peer) {
            link.set_terms(terms, &mut self.sieve);
            self.is_stirred = true;
        }
    }

    /// Ends a link for good.
    pub fn close(&mut self, peer: DaemonId, now: Duration) {
        if let Some(link) = self.links.remove(&peer) {
            self.retire(peer, &link, now);
        }
    }

    fn retire(&mut self, peer: DaemonId, link: &Link, now: Duration) {
        link.shared.counts.borrow_mut().dropped_messages += link.backlog.messages;
        self.close_edge(Edge::Link(peer), peer, link.inlet.was_served, now);
    }

    /// Gives nothing once the link has ended.
    pub fn counts(&self, peer: DaemonId) -> Option<LinkCounts> {
        self.links.get(&peer).map(Link::counts)
    }

    pub fn is_up(&self, peer: DaemonId) -> bool {
        self.links.get(&peer).is_some_and(Link::is_up)
    }

    /// Whether every link that is up has had all that it was sent.
    pub fn is_drained(&self) -> bool {
        self.links.values().all(|it| !it.is_up() || it.backlog.is_empty())
    }

    /// To be asked on a new connection before anything is read from it.
    pub fn poll_outgoing(&mut self, peer: DaemonId, now: Duration) -> Option<Outgoing> {
        self.links.get_mut(&peer)?.poll_outgoing(now)
    }

    /// When a link will have something to send, at the latest.
    pub fn link_deadline(&self, peer: DaemonId) -> Option<Duration> {
        self.links.get(&peer)?.deadline()
    }

    pub fn handle_word(
        &mut self,
        peer: DaemonId,
        word: RouteMessage,
        now: Duration,
    ) -> Result<(), Breach> {
        let link = self.links.get_mut(&peer).ok_or(OUT_OF_TURN)?;
        match word {
            RouteMessage::Farewell { reason, is_lasting } => {
                self.close(peer, now);
                let printable = reason.chars().filter(|it| !it.is_control());
                let reason = printable.take(MAX_REASON_CHARS).collect();
                return Err(Breach::Farewell { reason, is_lasting });
            }
            RouteMessage::Resume { mine, yours, received } if link.is_resuming() => {
                let old = link.handle_resume(mine, yours, received);
                old.inspect(|old| self.retire(peer, old, now));
            }
            _ if !link.is_up() => return Err(OUT_OF_TURN),
            RouteMessage::Received(count) => link.backlog.confirm(count),
            RouteMessage::InterestUpdate(wants) => {
                if !link.heard.handle(wants) {
                    return Err(Breach::Protocol("its wants are too many, or out of step"));
                }
                self.is_stirred = true;
            }
            RouteMessage::Applied { version, round, .. } => {
                link.inlet.handle_applied(version, round)
            }
            RouteMessage::Lane { id, filters } => {
                link.inlet.handle_lane(id, &filters, &link.terms.import)
            }
            _ => return Err(OUT_OF_TURN),
        }
        Ok(())
    }

    /// Opens a frame of pieces. Give each to [`Self::handle_link_piece`] before any other input.
    pub(crate) fn open_frame(
        &mut self,
        peer: DaemonId,
        mut frame: Bytes,
        now: Duration,
    ) -> Result<Vec<RouteFragment>, Breach> {
        const MALFORMED: Breach = Breach::Protocol("it sent a malformed frame");
        let link = self.links.get_mut(&peer).filter(|it| it.is_up()).ok_or(OUT_OF_TURN)?;
        let (total, bytes) = (frame.try_get_u64_le().map_err(|_| MALFORMED)?, frame.len());
        let mut pieces = Vec::new();
        while !frame.is_empty() {
            pieces.push(RouteFragment::split_from(&mut frame).map_err(|_| MALFORMED)?);
        }
        // Queues and backlogs count a parcel's own bytes, so it must not keep a larger frame alive.
        for piece in &mut pieces {
            if let FragmentContent::BusBatch { bus_batch, .. } = &mut piece.content
                && bus_batch.bytes().len() < bytes - bytes / 8
            {
                *bus_batch = bus_batch.copied();
            }
        }
        link.handle_frame(total, bytes, now);
        Ok(pieces)
    }

    pub(crate) fn handle_link_piece(
        &mut self,
        peer: DaemonId,
        mut piece: RouteFragment,
        now: Duration,
    ) {
        let edge = Edge::Link(peer);
        if self.has_been_here(piece.source, &piece.trail) {
            return;
        }
        if !self.is_valid(&piece) {
            piece.content = FragmentContent::Lost;
        }
        let Some(link) = self.links.get_mut(&peer) else { return };
        link.shared.counts.borrow_mut().received_messages += u64::from(piece.count());
        if !is_reply(&piece) {
            piece.content = self.sieve.allow(&piece.content, &link.terms.import);
        }
        if piece.to.is_some() {
            self.handle_direct(edge, piece, now);
        } else if piece.content == FragmentContent::Unknown {
            self.handle_doubt(edge, piece, now);
        } else if let Some(subjects) = link.inlet.admit(&mut piece, self.round) {
            self.handle_piece(edge, subjects, piece, now);
        }
    }

    /// Drops the oldest of the longest backlog while they hold too much, but never a lone piece.
    pub(super) fn shed(&mut self) {
        while self.links.values().map(|it| it.backlog.bytes).sum::<usize>() > self.reliability_bytes
        {
            let long = self.links.values_mut().filter(|it| it.backlog.len() > 1);
            let Some(longest) = long.max_by_key(|it| it.backlog.bytes) else { break };
            longest.drop_oldest();
        }
    }

    /// Beacons see to it that this is called every second.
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
