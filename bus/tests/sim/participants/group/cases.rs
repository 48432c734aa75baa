//! Tests of single events in a fault-tolerant group.

use std::time::Duration;

use tp_client::bus::group::MemberSettings;

use super::{TERMS, Team};
use crate::participants::world::World;
use crate::{millis, seconds};

/// Members on hosts of their own, which have joined in turn.
fn team(active_goal: u32, weights: &[u32], seed: u64) -> Team {
    let mut team = Team::new(World::new(4, seed), MemberSettings { active_goal, ..TERMS });
    for (host, &weight) in weights.iter().enumerate() {
        team.join(host, weight);
        team.settle();
    }
    team
}

#[test]
fn an_hour_at_a_tenth_lost_causes_no_takeover() {
    let mut team = team(1, &[1, 1, 1], 0);
    team.world.network.hosts().for_each(|host| team.world.network.link(host).loss = 0.1);
    team.world.run(seconds(3600));
    assert!(team.world.network.traffic.lost > 20_000);
    assert_eq!((team.working(), team.activations()), (vec![0], 1));
    assert!(team.members.iter().all(|it| it.get().prepared.is_none()));
    team.check_monitor();
}

#[test]
fn an_equal_weight_never_displaces_an_active_member() {
    for seed in 0..8 {
        let team = team(2, &[3, 3, 3, 3], seed);
        assert_eq!((team.working(), team.activations()), (vec![0, 1], 2));
    }
}

#[test]
fn of_members_that_join_together_only_the_best_ever_works() {
    for seed in 0..8 {
        let mut team = team(1, &[], seed);
        (0..4).for_each(|host| team.join(host, 1));
        team.settle();
        assert_eq!(team.activations(), 1);
    }
}

#[test]
fn higher_weights_take_over_only_as_the_lower_stop_work() {
    let mut team = team(2, &[1, 1], 0);
    team.world.call(&team.members[0], |it| it.stop_time = millis(400));
    (2..4).for_each(|host| team.join(host, 9));
    team.settle();
    assert_eq!(team.working(), [2, 3]);
    team.check_no_overlap(&[0, 1, 2, 3], Duration::ZERO);
}

#[test]
fn a_weight_that_is_raised_just_as_another_takes_over_causes_no_overlap() {
    let mut team = team(1, &[3, 2, 1], 0);
    team.world.network.link(2).delay = millis(5);
    team.kill(0);
    team.world.run(millis(5));
    team.world.call(&team.members[2], |it| it.set_weight(9));
    team.settle();
    team.check_no_overlap(&[0, 1, 2], Duration::ZERO);
}

#[test]
fn a_standby_whose_weight_keeps_rising_still_takes_over() {
    let mut team = team(1, &[99, 2, 1], 0);
    team.kill(0);
    for weight in 3..10 {
        team.world.call(&team.members[1], |it| it.set_weight(weight));
        team.world.run(millis(100));
    }
    assert_eq!(team.working(), [1]);
}

#[test]
fn a_member_that_is_killed_or_leaves_is_replaced_at_once() {
    for end in [Team::kill, Team::leave] {
        let mut team = team(1, &[2, 1], 0);
        end(&mut team, 0);
        team.world.run(millis(2));
        assert_eq!(team.working(), [1]);
    }
}

#[test]
fn a_standby_prepares_and_then_takes_over_from_a_silent_member() {
    let mut team = team(1, &[3, 2, 1], 0);
    team.world.network.partition(&[0]);
    team.world.run(TERMS.preparation + millis(1));
    assert!(team.members[1].get().prepared.is_some() && team.members[2].get().prepared.is_none());
    team.world.run(TERMS.activation - TERMS.preparation - TERMS.heartbeat - millis(2));
    assert_eq!(team.working(), [0]);
    team.world.run(TERMS.heartbeat + millis(2));
    assert_eq!(team.working(), [0, 1]);
    team.world.heal();
    team.settle();
}

#[test]
fn a_standby_does_not_take_its_own_stall_for_the_silence_of_others() {
    for seed in 0..8 {
        let mut team = team(1, &[1], seed);
        team.terms.activation = seconds(10);
        team.join(1, 1);
        team.settle();
        team.world.stall(&team.members[1], seconds(5));
        team.settle();
        assert_eq!(team.activations(), 1);
    }
}

#[test]
fn an_active_member_with_no_connection_stops_within_a_heartbeat() {
    let mut team = team(1, &[2, 1], 0);
    team.world.kill_daemon(0);
    team.world.run(TERMS.heartbeat + millis(10));
    assert_eq!(team.working(), [0; 0]);
}
