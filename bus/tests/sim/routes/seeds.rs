//! Randomized tests of routing. A seed chooses the networks, filters, traffic and faults.

use super::audit::{audit, audit_replies};
use super::daemon::Heard;
use super::plan::{Plan, link_filters, matches};
use super::world::{Listener, RELIABILITY, World};
use crate::network::Link;
use crate::sweep::{Counts, sweep};
use crate::{millis, seconds};

const SUBJECTS: [&str; 5] = ["FX.EUR", "FX.JPY", "STOCK.IBM", "STOCK.EUR", "NEWS"];
const FILTERS: [&str; 7] =
    [">", ">", "FX.>", "*.EUR", "STOCK.IBM NEWS", "FX.JPY", "STOCK.* FX.EUR"];

/// How much harm a history does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Harm {
    /// Only what loses nothing: connections break for a while, and networks drop datagrams.
    Gentle,
    /// Also daemons die, backlogs overflow, and links stay down until they are given up.
    Harsh,
}

#[test]
fn each_message_comes_once_and_in_order_or_its_gap_is_reported() {
    sweep(36, history);
}

/// In these histories, a router dies while a spare path holds the fragments from before that.
#[test]
fn a_loss_is_told_again_behind_the_fragments_that_its_report_has_overtaken() {
    assert!([416, 712, 826].iter().all(|&seed| history(seed, false)["missed"] > 0));
}

/// In these, a new listener has begun when a path that has yet to hear of it takes over.
#[test]
fn a_change_to_a_path_that_follows_older_interest_is_told_as_a_loss() {
    assert!([550, 707].iter().all(|&seed| history(seed, false)["missed"] > 0));
}

fn draw_plan(random: &mut fastrand::Rng, seed: u64) -> Plan {
    let plans =
        [Plan::two_sites, Plan::line, Plan::triangle, Plan::pair, Plan::line_of_pairs, Plan::mesh];
    let mut plan = plans[seed as usize % plans.len()]();
    let (style, mut any) = (random.u8(..3), || FILTERS[random.usize(..FILTERS.len())]);
    let common = link_filters(any(), any());
    for it in plan.routes.iter_mut().flat_map(|it| &mut it.link_filters) {
        match style {
            0 => {}
            1 => *it = common.clone(),
            _ => *it = link_filters(any(), any()),
        }
    }
    plan
}

fn history(seed: u64, is_traced: bool) -> Counts {
    let (mut random, mut counts) = (fastrand::Rng::with_seed(!seed), Counts::new());
    let harm = if random.u8(..3) == 0 { Harm::Gentle } else { Harm::Harsh };
    let backlog_bytes = if harm == Harm::Gentle || random.bool() { 64 << 20 } else { 40_000 };
    let mut world = World::new(draw_plan(&mut random, seed), backlog_bytes, seed);
    let hosts = Vec::from_iter(world.network.hosts());
    if is_traced {
        let ids: Vec<_> = hosts.iter().map(|&host| world.id(host).unwrap().to_string()).collect();
        println!("{harm:?}, {backlog_bytes} bytes, {ids:?}, {:?}", world.plan);
    }
    let mut listeners = Vec::new();
    for _ in 0..world.random.usize(1..5) {
        let (host, filters) = (world.pick(&hosts), world.pick(&FILTERS));
        listeners.push((world.join(host, filters, false), true, false));
    }
    let (asking, answering) = (world.pick(&hosts), world.pick(&hosts));
    let (requester, replier) = (world.listen(asking, ""), world.join(answering, "NEWS", true));
    world.run(seconds(2));

    let mut requests = 0;
    for step in 0..1500 {
        for _ in 0..world.random.u8(..3) {
            let subjects: Vec<_> =
                (0..world.random.u8(1..5)).map(|_| world.pick(&SUBJECTS)).collect();
            let (host, size) = (world.pick(&hosts), world.pick(&[10, 10, 300, 3000]));
            world.publish(host, &subjects, size, None);
        }
        if step % 20 == 0 && world.is_running(&requester) {
            world.publish(asking, &["NEWS"], 10, Some(requester.inbox));
            requests += 1;
        }
        if world.random.u8(..40) == 0 {
            come_or_go(&mut world, &mut listeners);
        }
        if world.random.u8(..100) == 0 {
            let (fault, target) = disturb(&mut world, harm);
            *counts.entry(fault).or_default() += 1;
            is_traced.then(|| println!("{:?}: {fault}: {target}", world.time()));
        }
        let pause =
            if step % 500 == 499 && harm == Harm::Harsh { world.pick(&[0, 7000]) } else { 3 };
        world.run(millis(pause));
    }

    heal(&mut world);
    for (listener, is_early, has_left) in &listeners {
        let found = audit(&world, listener, *is_early, !has_left && world.is_running(listener));
        // With a spare path, a link that breaks while a new filter is on its way leaves a loss
        // report.
        let is_safe = harm == Harm::Gentle && (*is_early || world.plan.is_tree());
        assert!(!is_safe || found.missed == 0, "host {} missed some", listener.host);
        assert!(
            !is_safe || !world.plan.is_tree() || found.losses == 0,
            "a loss was told for nothing"
        );
        let stats = [
            ("delivered", found.delivered),
            ("missed", found.missed),
            ("losses told", found.losses),
        ];
        stats.into_iter().for_each(|(name, count)| *counts.entry(name).or_default() += count);
    }
    let replies = audit_replies(&requester);
    *counts.entry("replies").or_default() += replies;
    if harm == Harm::Gentle && world.plan.connects(asking, answering, "NEWS", |_| true) {
        assert!(replies == requests || !(world.plan.is_tree() || requester.losses().is_empty()));
    }
    listeners.retain(|(it, _, has_left)| !has_left && world.is_running(it));
    let staying: Vec<_> = listeners.into_iter().map(|(it, ..)| it).chain([replier]).collect();
    check_service(&mut world, &staying);
    staying.iter().for_each(|it| world.leave(it));
    check_silence(&mut world);
    counts
}

/// Each listener is kept with whether it was there from the start, and whether it has left.
fn come_or_go(world: &mut World, listeners: &mut Vec<(Listener, bool, bool)>) {
    let (index, host) =
        (world.random.usize(..listeners.len()), world.random.usize(world.network.hosts()));
    let (listener, is_early, has_left) = &mut listeners[index];
    if !*is_early && !std::mem::replace(has_left, true) {
        world.leave(listener);
    } else if world.id(host).is_some() && listeners.len() < 24 {
        let filters = world.pick(&FILTERS);
        listeners.push((world.listen(host, filters), false, false));
    }
}

/// Says what it did, and to which host or link.
fn disturb(world: &mut World, harm: Harm) -> (&'static str, usize) {
    let (host, link) =
        (world.random.usize(world.network.hosts()), world.random.usize(..world.wires.len()));
    let router = world.plan.routes[link].ends[world.random.usize(..2)];
    match world.random.u8(..if harm == Harm::Gentle { 7 } else { 12 }) {
        0 => {
            world.snap(link);
            ("connections broken", link)
        }
        1 => {
            world.cut(link);
            ("links cut", link)
        }
        2 | 3 => {
            world.wires[link].is_cut = false;
            ("links mended", link)
        }
        4 => {
            world.wires[link].stalled_until = world.time() + millis(world.pick(&[100, 400, 1500]));
            ("links stalled", link)
        }
        5 => {
            world.wires[link].bytes_per_second = world.pick(&[4e5, 1e8]);
            ("rates changed", link)
        }
        6 => {
            let (loss, stragglers) = (world.pick(&[0.0, 0.05, 0.2]), world.pick(&[0.0, 0.2]));
            *world.network.link(host) = Link { loss, stragglers, ..Link::default() };
            ("networks made lossy", host)
        }
        7 => {
            world.kill(router);
            ("routers killed", router)
        }
        8 | 9 => {
            world.start(router);
            ("routers restarted", router)
        }
        10 => {
            world.start(host);
            ("hosts restarted", host)
        }
        _ => {
            let pause = millis(world.pick(&[300, 2000]));
            world.network.pause(host, pause);
            ("daemons stalled", host)
        }
    }
}

fn heal(world: &mut World) {
    for wire in &mut world.wires {
        (wire.is_cut, wire.bytes_per_second) = (false, 1e8);
    }
    for host in world.network.hosts() {
        *world.network.link(host) = Link::default();
        if world.id(host).is_none() {
            world.start(host);
        }
    }
    world.run(RELIABILITY + seconds(4));
}

/// Each listener gets all that is allowed from now on, so no interest has been forgotten.
fn check_service(world: &mut World, listeners: &[Listener]) {
    let listeners: Vec<_> = listeners.iter().filter(|it| world.is_running(it)).collect();
    listeners.iter().for_each(|it| it.log.borrow_mut().clear());
    for host in world.network.hosts() {
        world.publish(host, &SUBJECTS, 10, None);
    }
    world.run(seconds(5));
    for it in listeners {
        let is_owed = |host, subject: &str| {
            matches(&it.filters, subject) && world.plan.connects(host, it.host, subject, |_| true)
        };
        let owed = world.network.hosts().flat_map(|host| SUBJECTS.map(|it| is_owed(host, it)));
        let got = it.log.borrow().iter().filter(|it| matches!(it, Heard::Message { .. })).count();
        assert_eq!(got, owed.filter(|&it| it).count(), "for {:?} on host {}", it.filters, it.host);
    }
}

/// Once nobody listens, no interest is left going round, and the links carry only keep-alives.
fn check_silence(world: &mut World) {
    world.run(seconds(2));
    let before = world.frames_sent();
    for host in world.network.hosts() {
        world.publish(host, &SUBJECTS, 10, None);
    }
    world.run(millis(1200));
    assert_eq!(world.frames_sent(), before);
}
