//! Another daemon's channel, from first hearing it until it has gone.
//!
//! Nothing is taken from a channel until its sender has answered a join, which shows that it is a
//! daemon at that address and says where to begin. What came meanwhile is then repaired.

use std::time::Duration;

use tp_proto::bus::datagram::{Body, Head, Heartbeat, Join, Welcome};
use tp_proto::bus::{DaemonId, Scope};
use tp_runtime::config::bus::RELIABILITY_RANGE;

use super::flow::{Flow, Turn};
use super::{Channel, Event, MOST_LINGER, Parting, Settings};

/// The pause between joins doubles from the first to the longest.
const FIRST_JOIN_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_JOIN_PAUSE: Duration = Duration::from_millis(64);

/// How many joins follow a datagram, whose address may be forged.
const JOIN_TRIES: u8 = 4;

/// A daemon that is heard this long after another took its address is there after all.
const REPLACED_TIME: Duration = Duration::from_secs(2);

pub(super) struct Source {
    pub channel: Channel,
    /// For what is sent to it.
    head: Head,
    nonce: u64,
    pub first_heard: Duration,
    pub heard: Duration,
    /// Since when its heartbeats have shown a need for a welcome or a resume.
    stuck: Option<Duration>,
    /// How long it may be silent: the time for which it can repair.
    patience: Duration,
    pub flow: Option<Flow>,
    /// Until it is joined: when to try, and the pause after that.
    join: (Duration, Duration),
    tries: u8,
    /// Until it is joined: the first datagram that this daemon is known to have been there for, and
    /// how many are known to have been sent.
    first: u64,
    shown: u64,
    /// It stopped without ever sending anything.
    was_mute: bool,
    /// How and when it went.
    pub gone: Option<(Parting, Duration)>,
}

impl Source {
    pub fn new(channel: Channel, head: Head, settings: &Settings, turn: &mut Turn<'_>) -> Self {
        Self {
            channel,
            head,
            nonce: turn.random.u64(..),
            first_heard: turn.now,
            heard: turn.now,
            stuck: None,
            patience: settings.reliability,
            flow: None,
            join: (turn.now, FIRST_JOIN_PAUSE),
            tries: 0,
            first: u64::MAX,
            shown: 0,
            was_mute: false,
            gone: None,
        }
    }

    pub fn is_ours(&self, nonce: u64) -> bool {
        nonce == self.nonce
    }

    /// Whether its daemon is known to be no more, and not merely out of hearing.
    pub fn has_ended(&self) -> bool {
        matches!(self.gone, Some((Parting::Stopped | Parting::Replaced, _)))
    }

    pub fn held_bytes(&self) -> usize {
        self.flow.as_ref().map(Flow::held_bytes).map_or(0, |(early, partial)| early + partial)
    }

    /// Takes data, a fragment, a heartbeat or a resume.
    pub fn handle(&mut self, body: &Body<'_>, turn: &mut Turn<'_>) {
        if matches!(self.gone, Some((Parting::Replaced, when)) if turn.now - when < REPLACED_TIME) {
            return;
        }
        (self.heard, self.tries) = (turn.now, JOIN_TRIES);
        match body {
            Body::Heartbeat(heartbeat) => self.watch_for_deafness(heartbeat, turn),
            Body::Resume(_) => self.stuck = None,
            _ => {}
        }
        let is_last = |it: &Heartbeat| it.is_last && !it.owed.contains(&self.head.from);
        match (&mut self.flow, body) {
            (Some(flow), Body::Data(data)) => flow.handle_data(*data, turn),
            (Some(flow), Body::Heartbeat(heartbeat)) => {
                // No daemon lingers so long, so what said that it had stopped was forged.
                if !heartbeat.is_last
                    && self.gone.is_some_and(|(_, when)| turn.now - when > MOST_LINGER)
                {
                    flow.reopen();
                }
                flow.handle_heartbeat(heartbeat, is_last(heartbeat), turn);
            }
            (Some(flow), Body::Fragment(fragment)) => flow.handle_fragment(*fragment, turn),
            (Some(flow), Body::Resume(resume)) => flow.handle_resume(*resume, turn),
            (None, Body::Data(data)) => {
                (self.first, self.shown) =
                    (self.first.min(data.sequence), self.shown.max(data.sequence + 1));
            }
            (None, Body::Heartbeat(heartbeat)) => {
                (self.first, self.shown) =
                    (self.first.min(heartbeat.next), self.shown.max(heartbeat.next));
                self.was_mute |= is_last(heartbeat) && heartbeat.next == 0;
            }
            _ => {}
        }
        match (self.flow.as_ref().map(Flow::is_done), self.gone) {
            (Some(true), Some((Parting::Stopped, _))) | (Some(false), None) => {}
            (Some(true), _) => self.part(Parting::Stopped, turn),
            (Some(false), Some(_)) => self.arrive(turn),
            (None, _) => self.gone = None,
        }
    }

    /// A sender that is heard but cannot hear, as behind a firewall, never says what was lost.
    fn watch_for_deafness(&mut self, heartbeat: &Heartbeat, turn: &mut Turn<'_>) {
        let is_stuck =
            self.flow.as_ref().map_or(heartbeat.next > 0, |flow| flow.is_stuck(heartbeat));
        self.stuck = is_stuck.then(|| self.stuck.unwrap_or(turn.now));
        if self.stuck.take_if(|since| turn.now - *since >= self.patience).is_some() {
            turn.out.lose(self.channel, None);
        }
    }

    /// `is_forgetful` says that the daemon may have had and forgotten this channel.
    pub fn handle_welcome(
        &mut self,
        welcome: &Welcome,
        is_forgetful: bool,
        settings: &Settings,
        turn: &mut Turn<'_>,
    ) {
        let scope =
            if self.channel.is_direct { Scope::Daemon(self.head.from) } else { Scope::Everywhere };
        let flow = self.flow.insert(Flow::new(self.channel, scope, welcome, settings.buffer_bytes));
        flow.expect(self.shown);
        let (shortest, longest) = RELIABILITY_RANGE.into_inner();
        self.patience = Duration::from_micros(welcome.reliability_micros).clamp(shortest, longest);
        (self.heard, self.stuck) = (turn.now, None);
        self.arrive(turn);
        if welcome.has_lost || (is_forgetful && welcome.place.message > 0) {
            turn.out.lose(self.channel, None);
        }
    }

    fn arrive(&mut self, turn: &mut Turn<'_>) {
        self.gone = None;
        if !self.channel.is_direct {
            turn.out.events.push_back(Event::Arrived(self.channel.peer));
        }
    }

    /// Unless it stopped in good order, its last messages may never have come, and nothing can say
    /// how many they were. A channel to this daemon alone is known to rest, so there it takes a gap.
    pub fn part(&mut self, parting: Parting, turn: &mut Turn<'_>) {
        let was_here = self.gone.replace((parting, turn.now)).is_none();
        let may_have_lost = match &mut self.flow {
            Some(flow) => {
                let may_have_lost = !self.channel.is_direct || !flow.is_whole();
                flow.shed(true);
                may_have_lost
            }
            None => {
                turn.out.counts.rejected += u64::from(was_here);
                !self.was_mute
            }
        };
        if was_here && may_have_lost && parting != Parting::Stopped {
            turn.out.lose(self.channel, None);
        }
        if was_here && self.flow.is_some() && !self.channel.is_direct {
            turn.out.events.push_back(Event::Left(self.channel.peer, parting));
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        let silence = self.gone.is_none().then_some(self.heard + self.patience);
        [self.next_word(), silence].into_iter().flatten().min()
    }

    fn next_word(&self) -> Option<Duration> {
        match (&self.flow, self.gone) {
            (Some(flow), None | Some((Parting::Stopped, _))) => flow.deadline(),
            (None, None) => (self.tries > 0).then_some(self.join.0),
            _ => None,
        }
    }

    /// Nothing that was sent before `horizon` may be asked for.
    pub fn advance(&mut self, horizon: Option<Duration>, turn: &mut Turn<'_>) {
        if self.gone.is_none() && turn.now >= self.heard + self.patience {
            self.part(Parting::Silent, turn);
        }
        if self.next_word().is_none_or(|due| due > turn.now) {
            return;
        }
        let body = match &mut self.flow {
            Some(flow) => flow.poll_status(turn).map(Body::Status),
            None => {
                self.join = (turn.now + self.join.1, (self.join.1 * 2).min(LONGEST_JOIN_PAUSE));
                self.tries -= 1;
                let (listened, first) = match horizon {
                    Some(horizon) => (turn.now - horizon, u64::MAX),
                    // All of a channel to this daemon was sent after it started.
                    None => (turn.now, if self.channel.is_direct { 0 } else { self.first }),
                };
                Some(Body::Join(Join {
                    nonce: self.nonce,
                    listened_micros: listened.as_micros() as u64,
                    first,
                }))
            }
        };
        if let Some(body) = body {
            turn.out.send(self.channel.peer.address, self.head, &body);
        }
    }

    pub fn id(&self) -> DaemonId {
        self.channel.peer.id
    }
}
