//! The life cycle of a channel that another daemon sends on: joining it, watching for silence, and
//! noticing that the daemon has gone.
//!
//! Nothing is accepted from a channel until its sender has answered a join, which shows that it is
//! a daemon at that address and says where to begin. What was sent meanwhile is then retransmitted.

use std::time::Duration;

use tp_proto::bus::datagram::{Body, Head, Heartbeat, Join, Welcome};
use tp_proto::bus::{DaemonId, Scope};
use tp_runtime::config::bus::RELIABILITY_RANGE;

use super::receiver::{Receiver, StepContext};
use super::{Channel, Departure, Event, MOST_LINGER};

/// The pause between joins doubles from the first to the longest.
const FIRST_JOIN_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_JOIN_PAUSE: Duration = Duration::from_millis(64);

/// How many joins follow a datagram, whose address may be forged.
const JOIN_TRIES: u8 = 4;

/// A daemon that is heard this long after another took its address is there after all.
const REPLACED_TIME: Duration = Duration::from_secs(2);

pub(super) struct Source {
    pub channel: Channel,
    /// The head of the datagrams that are sent to it.
    head: Head,
    pub nonce: u64,
    pub first_heard: Duration,
    pub heard: Duration,
    /// Since when its heartbeats have shown a need for a welcome or a resume.
    stuck: Option<Duration>,
    /// How long it may be silent, which is the time for which it can retransmit.
    silence_timeout: Duration,
    pub receiver: Option<Receiver>,
    /// Until it is joined: when to try, and the pause after that.
    join: (Duration, Duration),
    tries: u8,
    /// Until it is joined: the first datagram that this daemon is known to have been there for, and
    /// how many are known to have been sent.
    first: u64,
    shown: u64,
    /// It stopped without ever sending anything.
    never_sent: bool,
    /// How and when it went.
    pub gone: Option<(Departure, Duration)>,
}

impl Source {
    pub fn new(channel: Channel, head: Head, timeout: Duration, cx: &mut StepContext<'_>) -> Self {
        Self {
            channel,
            head,
            nonce: cx.random.u64(..),
            first_heard: cx.now,
            heard: cx.now,
            stuck: None,
            silence_timeout: timeout,
            receiver: None,
            join: (cx.now, FIRST_JOIN_PAUSE),
            tries: 0,
            first: u64::MAX,
            shown: 0,
            never_sent: false,
            gone: None,
        }
    }

    /// Whether its daemon is known to have ended, and is not merely silent.
    pub fn has_ended(&self) -> bool {
        matches!(self.gone, Some((Departure::Stopped | Departure::Replaced, _)))
    }

    pub fn held_bytes(&self) -> usize {
        let (early, partial) = self.receiver.as_ref().map_or((0, 0), Receiver::held_bytes);
        early + partial
    }

    /// Takes data, a fragment, a heartbeat or a resume.
    pub fn handle(&mut self, body: &Body<'_>, cx: &mut StepContext<'_>) {
        if matches!(self.gone, Some((Departure::Replaced, when)) if cx.now - when < REPLACED_TIME) {
            return;
        }
        (self.heard, self.tries) = (cx.now, JOIN_TRIES);
        match body {
            Body::Heartbeat(heartbeat) => self.detect_one_way_link(heartbeat, cx),
            Body::Resume(_) => self.stuck = None,
            _ => {}
        }
        let is_last = |it: &Heartbeat| it.is_last && !it.owed.contains(&self.head.from);
        match (&mut self.receiver, body) {
            (Some(receiver), Body::Data(data)) => receiver.handle_data(*data, cx),
            (Some(receiver), Body::Heartbeat(heartbeat)) => {
                // No daemon lingers so long, so what said that it had stopped was forged.
                if !heartbeat.is_last
                    && self.gone.is_some_and(|(_, when)| cx.now - when > MOST_LINGER)
                {
                    receiver.reopen();
                }
                receiver.handle_heartbeat(heartbeat, is_last(heartbeat), cx);
            }
            (Some(receiver), Body::Fragment(fragment)) => receiver.handle_fragment(*fragment, cx),
            (Some(receiver), Body::Resume(resume)) => receiver.handle_resume(*resume, cx),
            (None, Body::Data(data)) => {
                self.first = self.first.min(data.sequence);
                self.shown = self.shown.max(data.sequence + 1);
            }
            (None, Body::Heartbeat(heartbeat)) => {
                self.first = self.first.min(heartbeat.next);
                self.shown = self.shown.max(heartbeat.next);
                self.never_sent |= is_last(heartbeat) && heartbeat.next == 0;
            }
            _ => {}
        }
        match (self.receiver.as_ref().map(Receiver::is_done), self.gone) {
            (Some(true), Some((Departure::Stopped, _))) | (Some(false), None) => {}
            (Some(true), _) => self.depart(Departure::Stopped, cx),
            (Some(false), Some(_)) => self.arrive(cx),
            (None, _) => self.gone = None,
        }
    }

    /// Reports a loss for a sender that is heard but cannot hear, as behind a firewall, since it
    /// will never say what was lost.
    fn detect_one_way_link(&mut self, heartbeat: &Heartbeat, cx: &mut StepContext<'_>) {
        let is_stuck =
            self.receiver.as_ref().map_or(heartbeat.next > 0, |it| it.is_stuck(heartbeat));
        self.stuck = is_stuck.then(|| self.stuck.unwrap_or(cx.now));
        if self.stuck.take_if(|since| cx.now - *since >= self.silence_timeout).is_some() {
            cx.out.lose(self.channel, None);
        }
    }

    /// `may_have_forgotten` says that the daemon may have had and forgotten this channel.
    pub fn handle_welcome(
        &mut self,
        welcome: &Welcome,
        may_have_forgotten: bool,
        buffer_bytes: usize,
        cx: &mut StepContext<'_>,
    ) {
        let scope =
            if self.channel.is_direct { Scope::Daemon(self.head.from) } else { Scope::Everywhere };
        let receiver = Receiver::new(self.channel, scope, welcome, buffer_bytes);
        self.receiver.insert(receiver).losses.learn_end(self.shown);
        let (shortest, longest) = RELIABILITY_RANGE.into_inner();
        self.silence_timeout =
            Duration::from_micros(welcome.reliability_micros).clamp(shortest, longest);
        (self.heard, self.stuck) = (cx.now, None);
        self.arrive(cx);
        if welcome.has_lost || (may_have_forgotten && welcome.place.message > 0) {
            cx.out.lose(self.channel, None);
        }
    }

    fn arrive(&mut self, cx: &mut StepContext<'_>) {
        self.gone = None;
        if !self.channel.is_direct {
            cx.out.events.push_back(Event::Arrived(self.channel.peer));
        }
    }

    /// Records that the daemon has gone. Unless it stopped cleanly, an unknown number of its last
    /// messages may be lost, which is reported. A direct channel is normally idle, so there a loss
    /// is reported only if it has a gap.
    pub fn depart(&mut self, departure: Departure, cx: &mut StepContext<'_>) {
        let was_here = self.gone.replace((departure, cx.now)).is_none();
        let may_have_lost = match &mut self.receiver {
            Some(receiver) => {
                let may_have_lost = !self.channel.is_direct || !receiver.is_whole();
                receiver.shed(true);
                may_have_lost
            }
            None => {
                cx.out.counts.rejected += u64::from(was_here);
                !self.never_sent
            }
        };
        if was_here && may_have_lost && departure != Departure::Stopped {
            cx.out.lose(self.channel, None);
        }
        if was_here && self.receiver.is_some() && !self.channel.is_direct {
            cx.out.events.push_back(Event::Left(self.channel.peer, departure));
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        let silence = self.gone.is_none().then_some(self.heard + self.silence_timeout);
        [self.next_send(), silence].into_iter().flatten().min()
    }

    fn next_send(&self) -> Option<Duration> {
        match (&self.receiver, self.gone) {
            (Some(receiver), None | Some((Departure::Stopped, _))) => receiver.deadline(),
            (None, None) => (self.tries > 0).then_some(self.join.0),
            _ => None,
        }
    }

    /// Nothing that was sent before `horizon` may be asked for.
    pub fn advance(&mut self, horizon: Option<Duration>, cx: &mut StepContext<'_>) {
        if self.gone.is_none() && cx.now >= self.heard + self.silence_timeout {
            self.depart(Departure::Silent, cx);
        }
        if self.next_send().is_none_or(|due| due > cx.now) {
            return;
        }
        let body = match &mut self.receiver {
            Some(receiver) => receiver.poll_status(cx).map(Body::Status),
            None => {
                self.join = (cx.now + self.join.1, (self.join.1 * 2).min(LONGEST_JOIN_PAUSE));
                self.tries -= 1;
                let (listened, first) = match horizon {
                    Some(horizon) => (cx.now - horizon, u64::MAX),
                    // All of a channel to this daemon was sent after it started.
                    None => (cx.now, if self.channel.is_direct { 0 } else { self.first }),
                };
                let listened_micros = listened.as_micros() as u64;
                Some(Body::Join(Join { nonce: self.nonce, listened_micros, first }))
            }
        };
        if let Some(body) = body {
            cx.out.send(self.channel.peer.address, self.head, &body);
        }
    }

    pub fn id(&self) -> DaemonId {
        self.channel.peer.id
    }
}
