//! Merges the redundant paths by which one daemon's messages arrive into one ordered sequence with
//! no duplicates, and fails over between them.
//!
//! Every allowed path carries the messages, and the paths are ranked. A subject is taken from the
//! first path that allows it. The others hold each fragment until that path has passed it, and then
//! drop it. A path that has held a fragment too long moves to the front, and goes on from there. So
//! a failover needs no signalling, and loses nothing that the new path has carried.
//!
//! Taking whichever copy comes first would not work, because a new filter reaches each path at a
//! different moment.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{FragmentContent, RouteFragment};

use super::Edge;
use super::subject_filter::SubjectFilter;
use crate::subject_set::SubjectSet;

/// How far ahead a path must be to take over.
const LEAD_TIME: Duration = Duration::from_millis(250);

/// If that may leave a gap, the path in front must have brought nothing for this long.
const SILENCE_TIME: Duration = Duration::from_secs(1);

const MAX_PATHS: usize = 64;

/// How many loss reports with different trails are kept behind one held fragment. A report with no
/// trail goes everywhere, and is kept as well.
const MAX_TRAILS: usize = 16;

/// What a held fragment takes beyond its bytes.
const OVERHEAD_BYTES: usize = 256;

/// The output of path selection, in order.
#[derive(Debug)]
pub(super) enum PathEvent {
    /// Messages for local subscribers, with the fragment's round.
    Deliver(FragmentContent, u64),
    /// This many messages are missing at this point.
    Lose(u64),
    /// Some messages may be missing. The report is passed on with the fragment's trail.
    UnknownLoss(Edge, RouteFragment),
    /// A spare path that follows an older round has taken over. Messages may be missing if the
    /// interest sent over either edge has grown since that round.
    Lag { edge: Edge, next: RouteFragment, spare: Edge, round: u64 },
    /// What follows has come by a path that has applied only the interest of this earlier round.
    OlderRound(u64),
    /// A fragment to offer to the other edges.
    Forward(Edge, Rc<SubjectSet>, RouteFragment),
}

/// What a selector borrows for one step.
pub(super) struct StepContext<'a> {
    pub now: Duration,
    pub subject_filter: &'a mut SubjectFilter,
    pub out: &'a mut Vec<PathEvent>,
}

struct Path {
    edge: Edge,
    lane: u64,
    subjects: Rc<SubjectSet>,
    is_open: bool,
    /// Whether one in front of it allows all that it does.
    is_shadowed: bool,
    /// It has carried all wanted messages from `since` to `reached`.
    since: u64,
    reached: u64,
    /// The end of the last fragment that anything was taken from, now and at the last takeover.
    delivered: u64,
    floor: u64,
    /// The round of the last fragment that was taken from it, or from those that it has displaced.
    round: u64,
    /// When its newest fragment came, and that fragment's round.
    heard: Duration,
    heard_round: u64,
    held: VecDeque<(RouteFragment, Duration)>,
    /// Which path its first fragment waits for, and since when.
    blocked: Option<(usize, Duration)>,
    /// The end of each held fragment that a loss report came behind, with that report's trail.
    reports: VecDeque<(u64, Vec<DaemonId>)>,
}

/// One source's paths.
#[derive(Default)]
pub(super) struct PathSelector {
    paths: Vec<Path>,
    pub held_bytes: usize,
}

impl PathSelector {
    pub fn push(
        &mut self,
        edge: Edge,
        subjects: Rc<SubjectSet>,
        fragment: RouteFragment,
        cx: &mut StepContext<'_>,
    ) {
        let is_it = |it: &Path| it.is_open && (it.edge, it.lane) == (edge, fragment.lane);
        let found = self.paths.iter().position(is_it);
        let Some(index) = found.or_else(|| self.add(edge, &subjects, &fragment)) else { return };
        if self.paths[index].subjects.id != subjects.id {
            self.change_subjects(index, subjects, &fragment, cx);
        }
        self.held_bytes += fragment.bytes() + OVERHEAD_BYTES;
        (self.paths[index].heard, self.paths[index].heard_round) = (cx.now, fragment.round);
        self.paths[index].held.push_back((fragment, cx.now));
        self.advance(cx);
    }

    /// A path that now allows more takes those subjects from the others at once, though it may not
    /// carry them until its interest has made a round trip.
    fn change_subjects(
        &mut self,
        index: usize,
        new: Rc<SubjectSet>,
        next: &RouteFragment,
        cx: &mut StepContext<'_>,
    ) {
        let old = std::mem::replace(&mut self.paths[index].subjects, new.clone());
        let is_displaced = |(place, it): (usize, &Path)| {
            place > index && !old.contains(&it.subjects) && new.overlaps(&it.subjects)
        };
        if !old.contains(&new) && self.paths.iter().enumerate().any(is_displaced) {
            cx.out.push(PathEvent::UnknownLoss(self.paths[index].edge, next.clone()));
            self.paths.iter_mut().for_each(|it| it.floor = it.delivered);
        }
        self.update_shadowing();
    }

    fn add(
        &mut self,
        edge: Edge,
        subjects: &Rc<SubjectSet>,
        first: &RouteFragment,
    ) -> Option<usize> {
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
            reports: VecDeque::new(),
        });
        self.update_shadowing();
        Some(self.paths.len() - 1)
    }

    /// Records that no more will come this way.
    pub fn close(&mut self, edge: Edge) {
        self.paths.iter_mut().filter(|it| it.edge == edge).for_each(|it| it.is_open = false);
    }

    /// A loss report is delivered at once, and so overtakes the fragments that are held from its
    /// edge. What may be missing comes after those, so it is reported again if they are delivered.
    /// That is a new report, which only its trail keeps from going round a loop, so two trails are
    /// never merged.
    pub fn handle_report(&mut self, edge: Edge, trail: &[DaemonId]) {
        for path in self.paths.iter_mut().filter(|it| it.edge == edge) {
            let Some(((first, _), (last, _))) = path.held.front().zip(path.held.back()) else {
                continue;
            };
            path.reports.retain(|(end, _)| (first.end..=last.end).contains(end));
            let mut others = path.reports.iter().rev().take_while(|(end, _)| *end == last.end);
            if (trail.is_empty() || others.clone().count() < MAX_TRAILS)
                && !others.any(|(_, other)| other.iter().all(|it| trail.contains(it)))
            {
                path.reports.push_back((last.end, trail.to_vec()));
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

    pub fn advance(&mut self, cx: &mut StepContext<'_>) {
        loop {
            // A path waits only for those in front of it, so one pass serves all.
            let has_reordered = (0..self.paths.len()).any(|index| self.drain(index, cx));
            match self.next_takeover() {
                _ if has_reordered => {}
                Some((due, index)) if due <= cx.now => self.promote(index, cx),
                _ => return,
            }
        }
    }

    /// Frees some memory, by a takeover that is not yet due, or by giving up a spare fragment.
    pub fn free_memory(&mut self, cx: &mut StepContext<'_>) {
        let blocked = (0..self.paths.len()).filter(|&index| self.paths[index].blocked.is_some());
        let Some(index) = blocked.max_by_key(|&index| self.paths[index].held.len()) else { return };
        let blocked = self.paths[index].blocked;
        if self.paths[index].is_shadowed && self.may_leave_gap(index) {
            let end = self.pop(index).map_or(0, |fragment| fragment.end);
            let path = &mut self.paths[index];
            (path.since, path.reached) = (path.since.max(end), path.reached.max(end));
            path.blocked = blocked;
        } else {
            self.promote(index, cx);
        }
        self.advance(cx);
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

    fn promote(&mut self, index: usize, cx: &mut StepContext<'_>) {
        let path = &self.paths[index];
        if let Some((fragment, _)) = path.held.front().filter(|_| self.may_leave_gap(index)) {
            cx.out.push(PathEvent::UnknownLoss(path.edge, fragment.clone()));
        }
        let leaders = self.paths[..index].iter().filter(|it| !it.is_shadowed);
        let displaced = leaders.clone().filter(|it| it.subjects.overlaps(&path.subjects));
        let round = displaced.map(|it| it.round).fold(path.round, u64::max);
        let wider = leaders.filter(|it| it.subjects.contains(&path.subjects));
        self.paths[index].reached = wider.map(|it| it.reached).fold(path.reached, u64::max);
        self.paths[index].round = round;
        self.paths.iter_mut().for_each(|it| it.floor = it.delivered);
        self.paths[..=index].rotate_right(1);
        self.update_shadowing();
    }

    /// Works out again which paths are shadowed, after any change in their order.
    fn update_shadowing(&mut self) {
        for index in 0..self.paths.len() {
            let (front, rest) = self.paths.split_at_mut(index);
            let path = &mut rest[0];
            path.is_shadowed = front.iter().any(|it| it.subjects.contains(&path.subjects));
            path.blocked = None;
        }
    }

    /// Deals with as many of a path's fragments as it can. Returns whether that changed the order.
    fn drain(&mut self, index: usize, cx: &mut StepContext<'_>) -> bool {
        while let Some(&(ref fragment, arrived)) = self.paths[index].held.front() {
            let (end, since, resumes) = (fragment.end, fragment.since, resumption(fragment));
            if resumes > self.paths[index].reached && self.skip_to(index, resumes, cx) {
                return true;
            }
            let path = &mut self.paths[index];
            path.since = path.since.max(since);
            if end <= path.reached {
                self.pop(index);
            } else if let Some(front) = self.blocker(index, cx.subject_filter) {
                let blocked = &mut self.paths[index].blocked;
                *blocked = Some((front, blocked.map_or(arrived, |(_, since)| since)));
                return false;
            } else if let Some(fragment) = self.pop(index) {
                self.take(index, fragment, cx);
            }
        }
        self.paths[index].blocked = None;
        false
    }

    /// A path has lost all before `resumes`. Returns whether another has taken over instead.
    fn skip_to(&mut self, index: usize, resumes: u64, cx: &mut StepContext<'_>) -> bool {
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
                    cx.out.push(PathEvent::Lag { edge: path.edge, next, spare: edge, round });
                }
                self.promote(spare, cx);
                return true;
            }
            cx.out.push(PathEvent::Lose(resumes - path.reached));
            if let Some((next, _)) = path.held.front() {
                let (from, end, content) = (path.reached, resumes, FragmentContent::Lost);
                let lost = RouteFragment { from, end, content, ..next.clone() };
                cx.out.push(PathEvent::Forward(path.edge, path.subjects.clone(), lost));
            }
        }
        let path = &mut self.paths[index];
        (path.since, path.reached) = (path.since.max(resumes), resumes);
        false
    }

    /// The path in front that has yet to pass some subject of this one's first fragment.
    fn blocker(&self, index: usize, subject_filter: &mut SubjectFilter) -> Option<usize> {
        let (front, (fragment, _)) = (&self.paths[..index], self.paths[index].held.front()?);
        let batch =
            fragment.bus_batch().filter(|_| front.iter().any(|it| it.reached < fragment.end))?;
        let mut blocker = None;
        subject_filter
            .any(batch, |subject| {
                let owner = front.iter().position(|it| it.subjects.covers(subject));
                blocker = owner.filter(|&it| front[it].reached < fragment.end);
                blocker.is_some() && !self.is_below_floor(subject, fragment.end)
            })
            .then_some(blocker)?
    }

    fn is_below_floor(&self, subject: &[u8], end: u64) -> bool {
        self.paths.iter().any(|it| end <= it.floor && it.subjects.covers(subject))
    }

    fn take(&mut self, index: usize, fragment: RouteFragment, cx: &mut StepContext<'_>) {
        self.paths[index].reached = fragment.end;
        if self.paths[index].is_shadowed {
            return;
        }
        if std::mem::replace(&mut self.paths[index].round, fragment.round) > fragment.round {
            cx.out.push(PathEvent::OlderRound(fragment.round));
        }
        let is_all_new = index == 0 && self.paths.iter().all(|it| it.floor < fragment.end);
        let is_new = |subject: &[u8]| {
            !self.paths[..index].iter().any(|it| it.subjects.covers(subject))
                && !self.is_below_floor(subject, fragment.end)
        };
        let part = fragment.bus_batch().and_then(|batch| match is_all_new {
            true => Some(batch.clone()),
            false => cx.subject_filter.select(batch, is_new),
        });
        let path = &mut self.paths[index];
        if let Some(bus_batch) = part {
            path.delivered = fragment.end;
            let is_cut = matches!(fragment.content, FragmentContent::BusBatch { is_cut: true, .. });
            let content = FragmentContent::BusBatch { bus_batch, is_cut };
            cx.out.push(PathEvent::Deliver(content, fragment.round));
        }
        while path.reports.pop_front_if(|(end, _)| *end < fragment.end).is_some() {}
        let behind =
            std::iter::from_fn(|| path.reports.pop_front_if(|(end, _)| *end == fragment.end));
        let reports: Vec<_> =
            behind.map(|(_, trail)| RouteFragment { trail, ..fragment.clone() }).collect();
        cx.out.push(PathEvent::Forward(path.edge, path.subjects.clone(), fragment));
        cx.out.extend(reports.into_iter().map(|it| PathEvent::UnknownLoss(path.edge, it)));
    }

    fn pop(&mut self, index: usize) -> Option<RouteFragment> {
        let path = &mut self.paths[index];
        let (fragment, _) = path.held.pop_front()?;
        if path.held.is_empty() {
            path.held.shrink_to(4);
        }
        self.held_bytes -= fragment.bytes() + OVERHEAD_BYTES;
        path.blocked = None;
        Some(fragment)
    }
}

/// The number from which a fragment accounts for its source's messages.
fn resumption(fragment: &RouteFragment) -> u64 {
    if fragment.content == FragmentContent::Lost { fragment.end } else { fragment.from }
}

#[cfg(test)]
mod tests {
    use tp_proto::batch::append;
    use tp_proto::bus::bus_batch::BusBatch;

    use super::*;
    use crate::routes::link_policy::all_routable;
    use crate::routes::new_fragment;

    #[derive(Default)]
    struct Scene {
        paths: PathSelector,
        subject_filter: SubjectFilter,
        out: Vec<PathEvent>,
    }

    impl Scene {
        /// Pushes each `(edge, from, end, is_lost)` in turn. A fragment's round is its end.
        fn push(&mut self, fragments: &[(u64, u64, u64, bool)]) {
            let mut bytes = Vec::new();
            append(&mut bytes, b"A", b"o", b"");
            for &(edge, from, end, is_lost) in fragments {
                let bus_batch = BusBatch::new(1, None, &bytes);
                let batch = FragmentContent::BusBatch { bus_batch, is_cut: false };
                let content = if is_lost { FragmentContent::Lost } else { batch };
                let (trail, round) = (vec![DaemonId(edge)], end);
                let fragment =
                    RouteFragment { round, trail, ..new_fragment(DaemonId(9), from..end, content) };
                let Self { paths, subject_filter, out } = self;
                let cx = &mut StepContext { now: Duration::ZERO, subject_filter, out };
                paths.push(Edge::Link(DaemonId(edge)), all_routable(), fragment, cx);
            }
        }

        fn outcome(self) -> Vec<String> {
            let show = |it| match it {
                PathEvent::Deliver(_, end) => Some(end.to_string()),
                PathEvent::Lose(count) => Some(format!("lost {count}")),
                PathEvent::UnknownLoss(_, next) => {
                    Some(format!("doubt {:?}", Vec::from_iter(next.trail.iter().map(|it| it.0))))
                }
                PathEvent::Lag { round, .. } => Some(format!("lag {round}")),
                PathEvent::OlderRound(round) => Some(format!("relapse {round}")),
                PathEvent::Forward(..) => None,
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
    fn a_gap_is_told_if_it_is_left_to_a_spare_that_may_not_follow_the_latest_interest() {
        let mut scene = Scene::default();
        scene.push(&[(1, 0, 1, false), (2, 0, 1, false), (1, 1, 2, false), (1, 2, 5, true)]);
        scene.push(&[(2, 1, 6, false)]);
        assert_eq!(scene.outcome(), ["1", "2", "lag 1", "6"]);
    }

    #[test]
    fn loss_reports_behind_one_fragment_keep_their_trails_unless_an_earlier_one_goes_further() {
        let mut scene = Scene::default();
        scene.push(&[(1, 0, 1, false), (2, 0, 1, false), (2, 1, 2, false)]);
        for trail in [&[3, 2][..], &[4, 2], &[3, 2], &[5, 4, 2]] {
            let trail = Vec::from_iter(trail.iter().copied().map(DaemonId));
            scene.paths.handle_report(Edge::Link(DaemonId(2)), &trail);
        }
        scene.push(&[(1, 1, 5, true)]);
        assert_eq!(scene.outcome(), ["1", "2", "doubt [3, 2]", "doubt [4, 2]"]);
    }

    #[test]
    fn the_loss_reports_behind_a_fragment_are_bounded_but_the_edges_own_is_always_kept() {
        let mut scene = Scene::default();
        scene.push(&[(1, 0, 1, false), (2, 0, 1, false), (2, 1, 2, false)]);
        for router in 3..100 {
            scene.paths.handle_report(Edge::Link(DaemonId(2)), &[DaemonId(router), DaemonId(2)]);
        }
        (0..2).for_each(|_| scene.paths.handle_report(Edge::Link(DaemonId(2)), &[]));
        scene.push(&[(1, 1, 5, true)]);
        assert_eq!(scene.outcome()[2 + MAX_TRAILS..], ["doubt []"]);
    }
}
