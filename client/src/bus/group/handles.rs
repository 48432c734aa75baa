//! The public [`Member`] and [`Monitor`] of a fault-tolerant group, and the builder that makes
//! them.

use std::fmt;
use std::time::Duration;

use tp_proto::bus::participant::{Participant, Role};

use super::member_table::LONGEST_INTERVAL;
use super::{Event, MemberInfo, MemberSettings, Membership, MonitorState};
use crate::bus::BusBuilder;
use crate::bus::driver::Driver;
use crate::error::{invalid, random_id};
use crate::{BoxFuture, Error, ErrorKind};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

impl Default for MemberSettings {
    fn default() -> Self {
        let [heartbeat, preparation, activation] = [500, 1500, 3000].map(Duration::from_millis);
        Self { weight: 1, active_goal: 1, heartbeat, preparation, activation }
    }
}

/// Makes a [`Member`] or a [`Monitor`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupBuilder {
    bus: BusBuilder,
    name: String,
    terms: MemberSettings,
}

impl BusBuilder {
    /// Starts building a member or a monitor of the fault-tolerant group with this name.
    pub fn group(self, name: &str) -> GroupBuilder {
        GroupBuilder { bus: self, name: name.to_owned(), terms: MemberSettings::default() }
    }
}

impl GroupBuilder {
    /// Sets the weight. The members with the highest weights are the active ones, but an equal
    /// weight never displaces an active member. The default is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.terms.weight = weight;
        self
    }

    /// How many members are to be active. All must agree. The default is 1.
    pub fn active_goal(mut self, active_goal: u32) -> Self {
        self.terms.active_goal = active_goal;
        self
    }

    /// How often the member sends a heartbeat. The default is 500 ms.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.terms.heartbeat = interval;
        self
    }

    /// How long it may be silent before its standby prepares. The default is 1.5 s.
    pub fn preparation(mut self, interval: Duration) -> Self {
        self.terms.preparation = interval;
        self
    }

    /// How long it may be silent before it is replaced, and how long it listens on joining before
    /// it can be active. The default is 3 s.
    pub fn activation(mut self, interval: Duration) -> Self {
        self.terms.activation = interval;
        self
    }

    /// Connects, and joins the group.
    pub async fn join(self) -> Result<Member, Error> {
        self.join_boxed().await
    }

    fn join_boxed(self) -> BoxFuture<'static, Result<Member, Error>> {
        Box::pin(async move {
            let (participant, id) = (self.participant(Role::Member)?, random_id()?.max(1));
            let membership = Membership::new(participant, self.terms, self.bus.label(), id);
            Ok(Member(Driver::open(membership, None, self.bus.connect_options(Vec::new())?).await?))
        })
    }

    /// Connects, and watches the group without joining it.
    pub async fn monitor(self) -> Result<Monitor, Error> {
        self.monitor_boxed().await
    }

    fn monitor_boxed(self) -> BoxFuture<'static, Result<Monitor, Error>> {
        Box::pin(async move {
            let listen_time = self.terms.preparation.min(LONGEST_INTERVAL);
            let state = MonitorState::new(self.participant(Role::Monitor)?, listen_time);
            Ok(Monitor(Driver::open(state, None, self.bus.connect_options(Vec::new())?).await?))
        })
    }

    fn participant(&self, role: Role) -> Result<Participant, Error> {
        let MemberSettings { heartbeat, preparation, activation, active_goal, .. } = self.terms;
        let is_rising = heartbeat < preparation && preparation < activation;
        let is_valid =
            is_rising && heartbeat >= SHORTEST_INTERVAL && activation <= LONGEST_INTERVAL;
        if role == Role::Member && !is_valid {
            return Err(ErrorKind::Invalid.because(format_args!(
                "the intervals must rise from heartbeat to preparation to activation, between 10ms \
                 and 1h, and they are {heartbeat:?}, {preparation:?} and {activation:?}"
            )));
        } else if active_goal == 0 {
            return Err(ErrorKind::Invalid.because("the active goal must be at least 1"));
        }
        Participant::new(role, &self.name).map_err(invalid)
    }
}

/// One program's membership of a group. Dropping it leaves the group, and another member takes over
/// at once.
///
/// A tokio task sends its heartbeats, so a program that blocks all of the runtime's threads counts
/// as silent.
pub struct Member(Driver<Membership>);

impl Member {
    /// Waits for the next event. An error is final, and comes after any `Deactivate`.
    pub async fn next(&mut self) -> Result<Event, Error> {
        self.0.until(Membership::poll_event).await
    }

    /// Whether it is active at this moment. This turns false even in a program that has been
    /// stalled for so long that it has been replaced, before any event can say so.
    pub fn is_active(&self) -> bool {
        self.0.call(|it| it.is_active(self.0.now().uptime))
    }

    /// Returns a function that answers as [`Self::is_active`] does, for use while another task
    /// waits in [`Self::next`].
    pub fn activity(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        self.0.viewer(|it, now| it.is_active(now.uptime))
    }

    /// Changes its weight, which may make it active or take that away.
    pub fn set_weight(&self, weight: u32) {
        self.0.call(|it| it.set_weight(weight));
    }

    /// Leaves the group, and waits until its daemon knows.
    pub async fn leave(self) {
        self.0.call(Membership::leave);
        self.0.ended().await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Watches a group without joining it. The members cannot see it.
pub struct Monitor(Driver<MonitorState>);

impl Monitor {
    /// Returns the members, highest ranked first. The first call waits for the preparation
    /// interval, and each later one waits for a change. An error is final.
    pub async fn next(&mut self) -> Result<Vec<MemberInfo>, Error> {
        self.0.until(MonitorState::poll_members).await
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Member").field(&self.0.name()).finish()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.0.name()).finish()
    }
}
