//! A simulated fault-tolerant group with a monitor, and the checks that tests make of it.

use std::collections::BTreeSet;
use std::time::Duration;

use tp_client::bus::group::{MemberSettings, Membership, MonitorState};
use tp_proto::bus::participant::{Participant, Role};

use super::programs::{Watcher, Worker};
use crate::millis;
use crate::participants::world::{Started, World};

/// A member's defaults.
pub const TERMS: MemberSettings = MemberSettings {
    weight: 1,
    active_goal: 1,
    heartbeat: millis(500),
    preparation: millis(1500),
    activation: millis(3000),
};

pub struct Team {
    pub world: World,
    /// For those that join from now on.
    pub terms: MemberSettings,
    pub stop_time: Duration,
    /// All that have ever joined.
    pub members: Vec<Started<Worker>>,
    monitor: Started<Watcher>,
}

impl Team {
    pub fn new(mut world: World, terms: MemberSettings) -> Self {
        let machine =
            MonitorState::new(Participant::new(Role::Monitor, "g").unwrap(), terms.preparation);
        let monitor = world.start(0, Watcher { machine, members: Vec::new() });
        Self { world, terms, stop_time: millis(10), members: Vec::new(), monitor }
    }

    pub fn join(&mut self, host: usize, weight: u32) {
        let (participant, id) =
            (Participant::new(Role::Member, "g").unwrap(), self.world.random.u64(1..));
        let machine =
            Membership::new(participant, MemberSettings { weight, ..self.terms }, "worker", id);
        self.members.push(self.world.start(host, Worker::new(machine, id, weight, self.stop_time)));
    }

    pub fn kill(&mut self, index: usize) {
        let time = self.world.time();
        self.world.call(&self.members[index], |it| it.stop_work(time));
        self.world.kill(&self.members[index]);
    }

    pub fn leave(&mut self, index: usize) {
        let time = self.world.time();
        self.world.call(&self.members[index], |it| {
            it.stop_work(time);
            it.machine.leave();
        });
    }

    /// Kills its daemon first, so that nobody is told.
    pub fn kill_silently(&mut self, index: usize) {
        self.world.kill_daemon(self.members[index].host);
        self.kill(index);
    }

    pub fn living(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|&it| self.world.is_running(&self.members[it])).collect()
    }

    pub fn working(&self) -> Vec<usize> {
        self.living().into_iter().filter(|&it| self.members[it].get().is_working()).collect()
    }

    pub fn weight(&self, index: usize) -> u32 {
        self.members[index].get().weight
    }

    pub fn activations(&self) -> usize {
        self.members.iter().map(|it| it.get().shifts.len()).sum()
    }

    /// Runs for as long as a group may take after its last fault. Then the best must be working, as
    /// many as the goal.
    #[track_caller]
    pub fn settle(&mut self) {
        self.world.run(self.terms.activation + 2 * self.terms.heartbeat);
        let best = |members: Vec<usize>| {
            let mut weights: Vec<_> = members.into_iter().map(|it| self.weight(it)).collect();
            weights.sort_unstable_by(|a, b| b.cmp(a));
            weights
        };
        let mut wanted = best(self.living());
        wanted.truncate(self.terms.active_goal as usize);
        assert_eq!(best(self.working()), wanted, "the weights at work at {:?}", self.world.time());
    }

    #[track_caller]
    pub fn check_monitor(&self) {
        let living = self.living().into_iter().map(|it| self.members[it].get());
        let truth: BTreeSet<_> = living.map(|it| (it.id, it.weight, it.is_working())).collect();
        let seen = &self.monitor.get().members;
        assert_eq!(
            BTreeSet::from_iter(seen.iter().map(|it| (it.id, it.weight, it.is_active))),
            truth
        );
        assert!(seen.is_sorted_by(|a, b| a.weight >= b.weight));
    }

    /// Requires that of these members no more than the goal have worked at once since then.
    #[track_caller]
    pub fn check_no_overlap(&self, members: &[usize], since: Duration) {
        let shifts: Vec<_> =
            members.iter().flat_map(|&it| self.members[it].get().shifts.clone()).collect();
        for start in shifts.iter().map(|it| it.start).filter(|&start| start >= since) {
            let working = shifts.iter().filter(|it| it.contains(&start)).count();
            assert!(working <= self.terms.active_goal as usize, "{working} worked at {start:?}");
        }
    }
}
