//! Making one flow of the paths by which a daemon's messages arrive.
//!
//! Every path that is allowed carries the messages, and they stand in an order. A subject is taken
//! from the first path that allows it. The others hold each piece until that path has passed it, and
//! then drop it. One that has held a piece too long moves to the front, and goes on from there. So a
//! change of path needs no word to anyone, and loses nothing that the new path has carried.
//!
//! Paths are not simply raced, because a new filter reaches each at another moment.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{FragmentContent, RouteFragment};

use super::Edge;
use super::sieve::Sieve;
use super::subjects::Subjects;

/// How far ahead a path must be to take over.
const LEAD_TIME: Duration = Duration::from_millis(250);

/// If that may leave a gap, the path in front must have brought nothing for this long.
const SILENCE_TIME: Duration = Duration::from_secs(1);

const MAX_PATHS: usize = 64;

/// How many doubts, by different trails, are kept behind one held piece. One with no trail goes
/// everywhere, and is kept as well.
const MAX_TRAILS: usize = 16;

/// What a held piece takes beyond its bytes.
const OVERHEAD_BYTES: usize = 256;

/// What comes of the paths, in order.
#[derive(Debug)]
pub(super) enum Yield {
    /// With the piece's round.
    Deliver(FragmentContent, u64),
    /// So many are missing at this point.
    Lose(u64),
    /// Some may be. The report goes on with the piece's trail.
    Doubt(Edge, RouteFragment),
    /// The same, but only if more has been asked of either since the round that the spare follows.
    Lag { edge: Edge, next: RouteFragment, spare: Edge, round: u64 },
    /// What follows has come by a path that follows only the wants of this earlier round.
    Relapse(u64),
    /// For other networks.
    Forward(Edge, Rc<Subjects>, RouteFragment),
}

/// What the paths are lent for one step.
pub(super) struct Turn<'a> {
    pub now: Duration,
    pub sieve: &'a mut Sieve,
    pub out: &'a mut Vec<Yield>,
}

struct Path {
    edge: Edge,
    lane: u64,
    subjects: Rc<Subjects>,
    is_open: bool,
    /// Whether one in front of it allows all that it does.
    is_shadowed: bool,
    /// It has carried all that is wanted from the first of these to the second.
    since: u64,
    reached: u64,
    /// The end of the last piece that anything was taken from, and the same as of the last takeover.
    delivered: u64,
    floor: u64,
    /// The round of the last piece that was taken from it, or from those that it has displaced.
    round: u64,
    /// When its newest piece came, and that piece's round.
    heard: Duration,
    heard_round: u64,
    held: VecDeque<(RouteFragment, Duration)>,
    /// Which path its first piece waits for, and since when.
    blocked: Option<(usize, Duration)>,
    /// The ends of the held pieces behind which a doubt came by its edge, with each doubt's trail.
    doubted: VecDeque<(u64, Vec<DaemonId>)>,
}

/// One source's paths.
#[derive(Default)]
pub(super) struct Paths {
    paths: Vec<Path>,
    pub held_bytes: usize,
}

impl Paths {
    pub fn push(
        &mut self,
        edge: Edge,
        subjects: Rc<Subjects>,
        piece: RouteFragment,
        turn: &mut Turn<'_>,
    ) {
        let is_it = |it: &Path| it.is_open && (it.edge, it.lane) == (edge, piece.lane);
        let found = self.paths.iter().position(is_it);
        let Some(index) = found.or_else(|| self.add(edge, &subjects, &piece)) else { return };
        if self.paths[index].subjects.id != subjects.id {
            self.change_subjects(index, subjects, &piece, turn);
        }
        self.held_bytes += piece.bytes() + OVERHEAD_BYTES;
        (self.paths[index].heard, self.paths[index].heard_round) = (turn.now, piece.round);
        self.paths[index].held.push_back((piece, turn.now));
        self.advance(turn);
    }

    /// A path that now allows more takes those subjects from the others at once, though it may not
    /// carry them until its wants have made a round trip.
    fn change_subjects(
        &mut self,
        index: usize,
        new: Rc<Subjects>,
        next: &RouteFragment,
        turn: &mut Turn<'_>,
    ) {
        let old = std::mem::replace(&mut self.paths[index].subjects, new.clone());
        let is_displaced = |(place, it): (usize, &Path)| {
            place > index && !old.contains(&it.subjects) && new.overlaps(&it.subjects)
        };
        if !old.contains(&new) && self.paths.iter().enumerate().any(is_displaced) {
            turn.out.push(Yield::Doubt(self.paths[index].edge, next.clone()));
            self.paths.iter_mut().for_each(|it| it.floor = it.delivered);
        }
        self.survey();
    }

    fn add(&mut self, edge: Edge, subjects: &Rc<Subjects>, first: &RouteFragment) -> Option<usize> {
        if self.paths.len() >= MAX_PATHS {
            let idle = self.paths.iter().enumerate().filter(|(_, it)| it.held.is_empty());
            let (index, _) = idle.min_by_key(|(_, it)| (!it.is_shadowed, it.heard))?;
            self.paths.remove(index);
        }
        self.paths.push(Path {
            edge,
            lane: first.lane,
            subjects: subjects.clone(),
            is_open: true,
            is_shadowed: false,
            since: first.from,
            reached: first.from,
            delivered: 0,
            floor: 0,
            round: 0,
            heard: Duration::ZERO,
            heard_round: 0,
            held: VecDeque::new(),
            blocked: None,
            doubted: VecDeque::new(),
        });
        self.survey();
        Some(self.paths.len() - 1)
    }

    /// Takes note that no more will come this way.
    pub fn close(&mut self, edge: Edge) {
        self.paths.iter_mut().filter(|it| it.edge == edge).for_each(|it| it.is_open = false);
    }

    /// A doubt is told at once, and so overtakes the pieces that are held from its edge. What may be
    /// missing comes after those, so it is told again if they are delivered. It is then a new doubt,
    /// which only its trail keeps from going round a loop. So two trails are never merged.
    pub fn handle_doubt(&mut self, edge: Edge, trail: &[DaemonId]) {
        for path in self.paths.iter_mut().filter(|it| it.edge == edge) {
            let Some(((first, _), (last, _))) = path.held.front().zip(path.held.back()) else {
                continue;
            };
            path.doubted.retain(|(end, _)| (first.end..=last.end).contains(end));
            let mut others = path.doubted.iter().rev().take_while(|(end, _)| *end == last.end);
            if (trail.is_empty() || others.clone().count() < MAX_TRAILS)
                && !others.any(|(_, other)| other.iter().all(|it| trail.contains(it)))
            {
                path.doubted.push_back((last.end, trail.to_vec()));
            }
        }
    }

    /// Whether a message has come by some path already.
    pub fn has_passed(&self, subject: &[u8], end: u64) -> bool {
        self.paths.iter().any(|it| end <= it.delivered && it.subjects.covers(subject))
    }

    /// Whether the paths allow different subjects.
    pub fn is_mixed(&self) -> bool {
        self.paths.windows(2).any(|it| it[0].subjects.id != it[1].subjects.id)
    }

    /// Whether a path by this edge allows all that any other does.
    pub fn is_widest(&self, edge: Edge) -> bool {
        let is_widest =
            |path: &Path| self.paths.iter().all(|it| path.subjects.contains(&it.subjects));
        self.paths.iter().any(|it| it.edge == edge && is_widest(it))
    }

    /// When a path will next take over.
    pub fn deadline(&self) -> Option<Duration> {
        self.next_takeover().map(|(due, _)| due)
    }

    pub fn advance(&mut self, turn: &mut Turn<'_>) {
        loop {
            // A path waits only for those in front of it, so one pass serves all.
            let has_reordered = (0..self.paths.len()).any(|index| self.drain(index, turn));
            match self.next_takeover() {
                _ if has_reordered => {}
                Some((due, index)) if due <= turn.now => self.promote(index, turn),
                _ => return,
            }
        }
    }

    /// Frees some memory, by a takeover that is not yet due, or by giving up a spare piece.
    pub fn relieve(&mut self, turn: &mut Turn<'_>) {
        let blocked = (0..self.paths.len()).filter(|&index| self.paths[index].blocked.is_some());
        let Some(index) = blocked.max_by_key(|&index| self.paths[index].held.len()) else { return };
        let blocked = self.paths[index].blocked;
        if self.paths[index].is_shadowed && self.may_leave_gap(index) {
            let end = self.pop(index).map_or(0, |piece| piece.end);
            let path = &mut self.paths[index];
            (path.since, path.reached) = (path.since.max(end), path.reached.max(end));
            path.blocked = blocked;
        } else {
            self.promote(index, turn);
        }
        self.advance(turn);
    }

    fn next_takeover(&self) -> Option<(Duration, usize)> {
        let due = |(index, path): (usize, &Path)| {
            let (front, since) = path.blocked.map(|(it, since)| (&self.paths[it], since))?;
            let is_alone = || self.paths.iter().filter(|it| it.is_open).count() <= 1;
            let due = match (self.may_leave_gap(index), front.is_open) {
                (false, true) => since + LEAD_TIME,
                (false, false) => since,
                (true, false) if is_alone() => since,
                (true, _) => since.max(front.heard) + SILENCE_TIME,
            };
            Some((due, index))
        };
        self.paths.iter().enumerate().filter_map(due).min()
    }

    /// Whether some message could fall between the paths, if this one went to the front.
    fn may_leave_gap(&self, index: usize) -> bool {
        let path = &self.paths[index];
        self.paths.iter().enumerate().any(|(place, other)| {
            let is_short = place < index && !other.is_shadowed && other.reached < path.since;
            // What the other has delivered would hide what it never carried.
            let is_hiding = other.subjects.id != path.subjects.id
                && other.delivered > path.reached
                && other.since > path.reached;
            (is_short || is_hiding) && other.subjects.overlaps(&path.subjects)
        })
    }

    fn promote(&mut self, index: usize, turn: &mut Turn<'_>) {
        let path = &self.paths[index];
        if let Some((piece, _)) = path.held.front().filter(|_| self.may_leave_gap(index)) {
            turn.out.push(Yield::Doubt(path.edge, piece.clone()));
        }
        let leaders = self.paths[..index].iter().filter(|it| !it.is_shadowed);
        let displaced = leaders.clone().filter(|it| it.subjects.overlaps(&path.subjects));
        let round = displaced.map(|it| it.round).fold(path.round, u64::max);
        let wider = leaders.filter(|it| it.subjects.contains(&path.subjects));
        self.paths[index].reached = wider.map(|it| it.reached).fold(path.reached, u64::max);
        self.paths[index].round = round;
        self.paths.iter_mut().for_each(|it| it.floor = it.delivered);
        self.paths[..=index].rotate_right(1);
        self.survey();
    }

    /// Follows any change in the order.
    fn survey(&mut self) {
        for index in 0..self.paths.len() {
            let (front, rest) = self.paths.split_at_mut(index);
            let path = &mut rest[0];
            path.is_shadowed = front.iter().any(|it| it.subjects.contains(&path.subjects));
            path.blocked = None;
        }
    }

    /// Deals with as many of a path's pieces as it can. Gives whether that changed the order.
    fn drain(&mut self, index: usize, turn: &mut Turn<'_>) -> bool {
        while let Some(&(ref piece, arrived)) = self.paths[index].held.front() {
            let (end, since, resumes) = (piece.end, piece.since, resumption(piece));
            if resumes > self.paths[index].reached && self.skip_to(index, resumes, turn) {
                return true;
            }
            let path = &mut self.paths[index];
            path.since = path.since.max(since);
            if end <= path.reached {
                self.pop(index);
            } else if let Some(front) = self.blocker(index, turn.sieve) {
                let blocked = &mut self.paths[index].blocked;
                *blocked = Some((front, blocked.map_or(arrived, |(_, since)| since)));
                return false;
            } else if let Some(piece) = self.pop(index) {
                self.take(index, piece, turn);
            }
        }
        self.paths[index].blocked = None;
        false
    }

    /// A path has lost all before `resumes`. Gives whether another has taken over instead.
    fn skip_to(&mut self, index: usize, resumes: u64, turn: &mut Turn<'_>) -> bool {
        let path = &self.paths[index];
        if !path.is_shadowed {
            let can_fill = |&place: &usize| {
                let it = &self.paths[place];
                let resumes = it.held.front().map_or(0, |(it, _)| it.since.max(resumption(it)));
                it.is_open
                    && it.since.max(resumes) <= path.reached
                    && it.subjects.contains(&path.subjects)
            };
            if let Some(spare) = (index + 1..self.paths.len()).find(can_fill) {
                let Path { edge, heard_round: round, .. } = self.paths[spare];
                if let Some((next, _)) = path.held.front().filter(|_| round < path.round) {
                    let next = next.clone();
                    turn.out.push(Yield::Lag { edge: path.edge, next, spare: edge, round });
                }
                self.promote(spare, turn);
                return true;
            }
            turn.out.push(Yield::Lose(resumes - path.reached));
            if let Some((next, _)) = path.held.front() {
                let (from, end, content) = (path.reached, resumes, FragmentContent::Lost);
                let lost = RouteFragment { from, end, content, ..next.clone() };
                turn.out.push(Yield::Forward(path.edge, path.subjects.clone(), lost));
            }
        }
        let path = &mut self.paths[index];
        (path.since, path.reached) = (path.since.max(resumes), resumes);
        false
    }

    /// The path in front that has yet to pass some subject of this one's first piece.
    fn blocker(&self, index: usize, sieve: &mut Sieve) -> Option<usize> {
        let (front, (piece, _)) = (&self.paths[..index], self.paths[index].held.front()?);
        let bus_batch =
            piece.bus_batch().filter(|_| front.iter().any(|it| it.reached < piece.end))?;
        let mut blocker = None;
        sieve
            .any(bus_batch, |subject| {
                let owner = front.iter().position(|it| it.subjects.covers(subject));
                blocker = owner.filter(|&it| front[it].reached < piece.end);
                blocker.is_some() && !self.is_below_floor(subject, piece.end)
            })
            .then_some(blocker)?
    }

    fn is_below_floor(&self, subject: &[u8], end: u64) -> bool {
        self.paths.iter().any(|it| end <= it.floor && it.subjects.covers(subject))
    }

    fn take(&mut self, index: usize, piece: RouteFragment, turn: &mut Turn<'_>) {
        self.paths[index].reached = piece.end;
        if self.paths[index].is_shadowed {
            return;
        }
        if std::mem::replace(&mut self.paths[index].round, piece.round) > piece.round {
            turn.out.push(Yield::Relapse(piece.round));
        }
        let is_all_new = index == 0 && self.paths.iter().all(|it| it.floor < piece.end);
        let is_new = |subject: &[u8]| {
            !self.paths[..index].iter().any(|it| it.subjects.covers(subject))
                && !self.is_below_floor(subject, piece.end)
        };
        let part = piece.bus_batch().and_then(|bus_batch| match is_all_new {
            true => Some(bus_batch.clone()),
            false => turn.sieve.part(bus_batch, is_new),
        });
        let path = &mut self.paths[index];
        if let Some(bus_batch) = part {
            path.delivered = piece.end;
            let is_cut = matches!(piece.content, FragmentContent::BusBatch { is_cut: true, .. });
            turn.out
                .push(Yield::Deliver(FragmentContent::BusBatch { bus_batch, is_cut }, piece.round));
        }
        while path.doubted.pop_front_if(|(end, _)| *end < piece.end).is_some() {}
        let behind = std::iter::from_fn(|| path.doubted.pop_front_if(|(end, _)| *end == piece.end));
        let doubts: Vec<_> =
            behind.map(|(_, trail)| RouteFragment { trail, ..piece.clone() }).collect();
        turn.out.push(Yield::Forward(path.edge, path.subjects.clone(), piece));
        turn.out.extend(doubts.into_iter().map(|it| Yield::Doubt(path.edge, it)));
    }

    fn pop(&mut self, index: usize) -> Option<RouteFragment> {
        let path = &mut self.paths[index];
        let (piece, _) = path.held.pop_front()?;
        if path.held.is_empty() {
            path.held.shrink_to(4);
        }
        self.held_bytes -= piece.bytes() + OVERHEAD_BYTES;
        path.blocked = None;
        Some(piece)
    }
}

/// The number from which a piece accounts for its source's messages.
fn resumption(piece: &RouteFragment) -> u64 {
    if piece.content == FragmentContent::Lost { piece.end } else { piece.from }
}

#[cfg(test)]
mod tests {
    use tp_proto::batch;
    use tp_proto::bus::bus_batch::BusBatch;

    use super::*;

    #[derive(Default)]
    struct Scene {
        paths: Paths,
        sieve: Sieve,
        out: Vec<Yield>,
    }

    impl Scene {
        /// Gives the paths each `(edge, from, end, is_lost)` in turn. A piece's round is its end.
        fn push(&mut self, pieces: &[(u64, u64, u64, bool)]) {
            let mut bytes = Vec::new();
            batch::append(&mut bytes, b"A", b"o", b"");
            for &(edge, from, end, is_lost) in pieces {
                let bus_batch = FragmentContent::BusBatch {
                    bus_batch: BusBatch::new(1, None, &bytes),
                    is_cut: false,
                };
                let content = if is_lost { FragmentContent::Lost } else { bus_batch };
                let (source, trail, round) = (DaemonId(9), vec![DaemonId(edge)], end);
                let piece = RouteFragment {
                    source,
                    to: None,
                    lane: 0,
                    from,
                    end,
                    since: 0,
                    round,
                    trail,
                    content,
                };
                let turn =
                    &mut Turn { now: Duration::ZERO, sieve: &mut self.sieve, out: &mut self.out };
                self.paths.push(Edge::Link(DaemonId(edge)), Subjects::all(), piece, turn);
            }
        }

        fn outcome(self) -> Vec<String> {
            let show = |it| match it {
                Yield::Deliver(_, end) => Some(end.to_string()),
                Yield::Lose(count) => Some(format!("lost {count}")),
                Yield::Doubt(_, next) => {
                    Some(format!("doubt {:?}", Vec::from_iter(next.trail.iter().map(|it| it.0))))
                }
                Yield::Lag { round, .. } => Some(format!("lag {round}")),
                Yield::Relapse(round) => Some(format!("relapse {round}")),
                Yield::Forward(..) => None,
            };
            self.out.into_iter().filter_map(show).collect()
        }
    }

    #[test]
    fn a_spare_fills_what_it_can_of_a_gap_and_the_rest_is_told_once() {
        let mut scene = Scene::default();
        scene.push(&[(1, 0, 1, false), (2, 0, 1, false), (2, 1, 2, false), (2, 2, 5, true)]);
        scene.push(&[(1, 1, 5, true), (1, 5, 6, false), (2, 5, 6, false)]);
        assert_eq!(scene.outcome(), ["1", "2", "lost 3", "6"]);
    }

    #[test]
    fn a_gap_is_told_if_it_is_left_to_a_spare_that_may_not_follow_the_latest_wants() {
        let mut scene = Scene::default();
        scene.push(&[(1, 0, 1, false), (2, 0, 1, false), (1, 1, 2, false), (1, 2, 5, true)]);
        scene.push(&[(2, 1, 6, false)]);
        assert_eq!(scene.outcome(), ["1", "2", "lag 1", "6"]);
    }

    #[test]
    fn doubts_behind_one_piece_keep_their_trails_unless_an_earlier_one_goes_further() {
        let mut scene = Scene::default();
        scene.push(&[(1, 0, 1, false), (2, 0, 1, false), (2, 1, 2, false)]);
        for trail in [&[3, 2][..], &[4, 2], &[3, 2], &[5, 4, 2]] {
            let trail = Vec::from_iter(trail.iter().copied().map(DaemonId));
            scene.paths.handle_doubt(Edge::Link(DaemonId(2)), &trail);
        }
        scene.push(&[(1, 1, 5, true)]);
        assert_eq!(scene.outcome(), ["1", "2", "doubt [3, 2]", "doubt [4, 2]"]);
    }

    #[test]
    fn the_doubts_behind_a_piece_are_bounded_but_the_edges_own_is_always_kept() {
        let mut scene = Scene::default();
        scene.push(&[(1, 0, 1, false), (2, 0, 1, false), (2, 1, 2, false)]);
        for router in 3..100 {
            scene.paths.handle_doubt(Edge::Link(DaemonId(2)), &[DaemonId(router), DaemonId(2)]);
        }
        (0..2).for_each(|_| scene.paths.handle_doubt(Edge::Link(DaemonId(2)), &[]));
        scene.push(&[(1, 1, 5, true)]);
        assert_eq!(scene.outcome()[2 + MAX_TRAILS..], ["doubt []"]);
    }
}
