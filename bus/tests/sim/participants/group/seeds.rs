//! Randomized tests of fault-tolerant groups. A seed chooses rounds of faults, each followed by an
//! orderly change.

use std::time::Duration;

use tp_client::bus::group::MemberSettings;

use super::{TERMS, Team};
use crate::millis;
use crate::network::Link;
use crate::participants::world::World;
use crate::sweep::{Counts, sweep};

const QUICK_SEEDS: u64 = 60;
const ROUNDS: usize = 4;
const WEIGHTS: [u32; 5] = [1, 1, 1, 2, 5];

struct History {
    team: Team,
    /// When the last stall ends.
    stalled_until: Duration,
    is_traced: bool,
    counts: Counts,
}

impl History {
    fn new(seed: u64, is_traced: bool) -> Self {
        let mut world = World::new(2 + seed as usize % 4, seed);
        let [heartbeat, preparation, activation] =
            world.pick(&[[500, 1500, 3000], [250, 600, 1000]]).map(millis);
        let active_goal = world.pick(&[1, 1, 2, 3]);
        let team = Team::new(
            world,
            MemberSettings { active_goal, heartbeat, preparation, activation, ..TERMS },
        );
        Self { team, stalled_until: Duration::ZERO, is_traced, counts: Counts::new() }
    }

    fn run(&mut self) {
        (0..self.team.world.random.u8(1..6)).for_each(|_| self.join());
        for _ in 0..ROUNDS {
            self.suffer();
            self.change();
        }
        self.team.world.check_quiet(self.team.terms.heartbeat);
        self.counts.insert("activations", self.team.activations() as u64);
    }

    fn join(&mut self) {
        let (host, weight) = (self.team.world.any_host(), self.team.world.pick(&WEIGHTS));
        self.team.stop_time =
            self.team.terms.heartbeat.mul_f64(self.team.world.pick(&[0.0, 0.02, 0.6]));
        self.team.join(host, weight);
    }

    fn any_member(&mut self) -> Option<usize> {
        let living = self.team.living();
        (!living.is_empty()).then(|| self.team.world.pick(&living))
    }

    fn set_links(&mut self, loss: f64) {
        for host in self.team.world.network.hosts() {
            let delay = Duration::from_micros(self.team.world.pick(&[20, 200, 5000]));
            *self.team.world.network.link(host) = Link { loss, delay, ..Link::default() };
        }
    }

    /// Faults, after the last of which the group must settle in time, and stay so.
    fn suffer(&mut self) {
        for _ in 0..self.team.world.random.u8(1..12) {
            let world = &mut self.team.world;
            let longest = world.pick(&[0, 10, 300, 1000, 5000]);
            let span = Duration::from_micros(world.random.u64(..=longest * 1000));
            world.run(span);
            let fault = self.fault();
            self.count(fault);
        }
        self.team.world.run(self.stalled_until.saturating_sub(self.team.world.time()));
        self.team.world.heal();
        let loss = self.team.world.pick(&[0.0, 0.1]);
        self.set_links(loss);
        self.count("rounds of faults");
        self.team.settle();
        let settled = (self.team.working(), self.team.activations());
        self.team.world.run(2 * self.team.terms.activation);
        assert_eq!((self.team.working(), self.team.activations()), settled, "it did not last");
        self.team.check_monitor();
    }

    fn fault(&mut self) -> &'static str {
        let (member, team) = (self.any_member(), &mut self.team);
        match (team.world.random.u8(..16), member) {
            (0..3, _) | (_, None) => {
                self.join();
                "joins"
            }
            (3, Some(member)) => {
                team.kill(member);
                "members killed"
            }
            (4, Some(member)) => {
                team.kill_silently(member);
                "members killed with their daemons"
            }
            (5..7, Some(member)) => {
                let span = team.terms.activation.mul_f64(2.0 * team.world.random.f64());
                team.world.stall(&team.members[member], span);
                self.stalled_until = self.stalled_until.max(team.world.time() + span);
                "members stalled"
            }
            (7, Some(member)) => {
                team.world.hang_up(&team.members[member]);
                "connections broken"
            }
            (8, Some(member)) => self.reweigh(member),
            (9, _) => {
                team.world.heal();
                "healings"
            }
            _ => {
                let host = team.world.any_host();
                team.world.disturb(host)
            }
        }
    }

    fn reweigh(&mut self, member: usize) -> &'static str {
        let weight = self.team.world.pick(&WEIGHTS);
        self.team.world.call(&self.team.members[member], |it| it.set_weight(weight));
        "changes of weight"
    }

    /// With no faults, no more than the goal ever work, and only a higher weight displaces one.
    fn change(&mut self) {
        self.set_links(0.0);
        let (began, before, mut all) =
            (self.team.world.time(), self.team.working(), self.team.living());
        let change = match (self.team.world.random.u8(..4), self.any_member()) {
            (0, Some(member)) => {
                self.team.leave(member);
                "members that left"
            }
            (1, Some(member)) => self.reweigh(member),
            _ => {
                for _ in 0..self.team.world.random.u8(1..=3) {
                    all.push(self.team.members.len());
                    self.join();
                }
                "joins"
            }
        };
        self.count(change);
        self.team.settle();
        let team = &self.team;
        team.check_no_overlap(&all, began);
        let has_stopped = |it: &usize| {
            team.members[*it].get().shifts.iter().any(|it| (began..Duration::MAX).contains(&it.end))
        };
        let (living, after) = (team.living(), team.working());
        for displaced in before.iter().filter(|it| living.contains(it)).filter(|it| has_stopped(it))
        {
            let is_better = |it: &usize| team.weight(*it) > team.weight(*displaced);
            let is_due =
                after.iter().all(|it| is_better(it) || (before.contains(it) && it != displaced));
            assert!(
                is_due,
                "{displaced} was displaced by no higher weight: {before:?} to {after:?}"
            );
            *self.counts.entry("handovers to a higher weight").or_default() += 1;
        }
        team.check_monitor();
    }

    fn count(&mut self, name: &'static str) {
        *self.counts.entry(name).or_default() += 1;
        if self.is_traced {
            let team = &self.team;
            let describe = |it: usize| (it, team.members[it].host, team.weight(it));
            let living: Vec<_> = team.living().into_iter().map(describe).collect();
            println!("{:?}: {name}; {:?} work, of {living:?}", team.world.time(), team.working());
        }
    }
}

fn run(seed: u64, is_traced: bool) -> Counts {
    let mut history = History::new(seed, is_traced);
    history.run();
    history.counts
}

#[test]
fn a_group_has_its_goal_of_active_members_soon_after_the_last_fault() {
    sweep(QUICK_SEEDS, run);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    assert_eq!(run(7, false), run(7, false));
    assert_ne!(run(7, false), run(8, false));
}
