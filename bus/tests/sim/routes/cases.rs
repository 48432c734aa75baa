//! Tests of routing under single faults, each with its exact outcome.

use tp_bus::parts::LinkPolicy;
use tp_proto::bus::bus_batch::{Addressing, BusBatch};
use tp_proto::bus::participant::{Participant, Role};
use tp_proto::bus::{DaemonId, Inbox};
use tp_runtime::config::forwarding::LinkFilters;

use super::audit::audit;
use super::daemon::{Heard, batch};
use super::plan::{Plan, link_filters};
use super::world::{Listener, RELIABILITY, World};
use crate::{millis, seconds};

const ROOMY: u64 = 64 << 20;

/// Publishes one message each millisecond.
fn stream(world: &mut World, host: usize, count: u64, size: usize) {
    for _ in 0..count {
        world.publish(host, &["A"], size, None);
        world.run(millis(1));
    }
}

fn listen(world: &mut World, host: usize, filters: &str) -> Listener {
    let listener = world.listen(host, filters);
    world.run(millis(500));
    listener
}

fn subjects(listener: &Listener) -> Vec<String> {
    let subject = |it: &Heard| match it {
        Heard::Message { subject, .. } => subject.clone(),
        Heard::Loss(_) => "loss".to_owned(),
    };
    listener.log.borrow().iter().map(subject).collect()
}

fn messages_sent(world: &World, route: usize, end: usize) -> u64 {
    world.wires[route].ways[end].messages_sent
}

#[test]
fn a_reply_finds_its_way_back_though_no_interest_in_its_inbox_ever_crosses() {
    // Nothing at all is allowed the way that the reply goes, and the requester is a moment old.
    let mut plan = Plan::line();
    plan.routes
        .iter_mut()
        .for_each(|it| it.link_filters = [link_filters("", "ASK"), link_filters("ASK", "")]);
    let mut world = World::new(plan, ROOMY, 31);
    world.join(6, "ASK", true);
    world.run(millis(500));
    let requester = world.listen(0, "");
    world.publish(0, &["ASK"], 1, Some(requester.inbox));
    world.run(millis(300));
    assert_eq!(subjects(&requester), [requester.inbox.to_string()]);
}

#[test]
fn only_what_is_allowed_and_listened_to_crosses() {
    let mut plan = Plan::line();
    plan.routes[1].link_filters = [link_filters("", "FX.> NEWS"), link_filters("*.EUR NEWS", "")];
    let mut world = World::new(plan, ROOMY, 1);
    let (near, far) = (listen(&mut world, 1, ">"), listen(&mut world, 6, "FX.> STOCK.>"));
    world.publish(0, &["FX.JPY", "NEWS", "FX.EUR", "STOCK.EUR"], 1, None);
    world.run(millis(300));
    assert_eq!((near.ids(), subjects(&far)), (vec![0, 1, 2, 3], vec!["FX.EUR".to_owned()]));
    assert_eq!([messages_sent(&world, 0, 0), messages_sent(&world, 1, 0)], [1, 1]);
}

#[test]
fn a_spare_route_sends_nothing_back_and_nothing_for_a_listener_at_home() {
    let mut world = World::new(Plan::pair(), ROOMY, 2);
    let near = listen(&mut world, 2, "A");
    stream(&mut world, 0, 100, 10);
    assert_eq!([0, 1].map(|route| messages_sent(&world, route, 0)), [0, 0]);
    let far = listen(&mut world, 5, "A");
    stream(&mut world, 0, 100, 10);
    world.run(seconds(1));
    assert_eq!((near.ids(), far.ids()), ((0..200).collect(), (100..200).collect()));
    assert_eq!([0, 1].map(|route| messages_sent(&world, route, 1)), [0, 0]);
}

#[test]
fn losing_either_path_of_a_pair_or_a_triangle_loses_nothing() {
    for (plan, route) in
        [(Plan::pair(), 0), (Plan::pair(), 1), (Plan::triangle(), 0), (Plan::triangle(), 2)]
    {
        for seed in 0..4 {
            let mut world = World::new(plan.clone(), ROOMY, seed);
            let listener = listen(&mut world, 5, "A");
            let (host, router) =
                if plan.routes.len() == 2 { (0, Some(3 + route)) } else { (1, None) };
            stream(&mut world, host, 200, 10);
            match router.filter(|_| seed % 2 == 0) {
                Some(router) => world.kill(router),
                None => world.cut(route),
            }
            stream(&mut world, host, 500, 10);
            world.run(seconds(1));
            assert_eq!((listener.ids(), listener.losses()), ((0..700).collect(), vec![]));
        }
    }
}

#[test]
fn a_loss_that_a_faster_path_told_first_is_told_again_behind_the_slower_paths_messages() {
    // The third network is reached through the second for STOCK, and directly for FX.
    let mut plan = Plan::triangle();
    plan.routes[1].link_filters[1] = link_filters("STOCK", "");
    plan.routes[2].link_filters[0] = link_filters("FX", "");
    let mut world = World::new(plan, ROOMY, 8);
    let listeners = [4, 5].map(|host| listen(&mut world, host, "FX STOCK"));
    world.wires[2].stalled_until = world.time() + seconds(4);
    world.publish(1, &["FX"], 1, None);
    world.run(millis(100));
    world.start(1);
    world.run(seconds(5));
    assert_eq!(listeners.each_ref().map(subjects), [["loss", "FX", "loss"]; 2]);
}

#[test]
fn a_report_of_a_loss_does_not_go_round_a_loop_whose_links_all_hold_fragments() {
    // Each site takes FX the long way round, and the rest of a fragment from the faster, direct
    // link.
    let mut plan = Plan::new(&[0, 1, 2].repeat(7), &[[0, 1], [1, 2], [2, 0]]);
    plan.routes
        .iter_mut()
        .for_each(|it| it.link_filters = [link_filters("FX", ">"), link_filters(">", "FX")]);
    let mut world = World::new(plan, ROOMY, 9);
    world.wires.iter_mut().for_each(|it| it.delay = millis(10));
    let listeners = [0, 1, 2].map(|host| listen(&mut world, host, ">"));
    let chatter = |world: &mut World, sites: &[usize], rounds| {
        for _ in 0..rounds {
            for host in world.network.hosts().filter(|host| sites.contains(&(host % 3))) {
                world.publish(host, &["FX"], 1, None);
            }
            world.run(millis(5));
        }
    };
    for site in 0..3 {
        world.wires[site].stalled_until = world.time() + millis(400);
        chatter(&mut world, &[site], 20);
        world.run(millis(500));
    }
    chatter(&mut world, &[0, 1, 2], 20);
    world.start(3);
    chatter(&mut world, &[0, 1, 2], 200);
    let told = listeners.each_ref().map(|it| it.losses().len());
    assert!(!told.contains(&0), "{told:?}");
    chatter(&mut world, &[0, 1, 2], 40);
    assert_eq!(listeners.each_ref().map(|it| it.losses().len()), told);
}

#[test]
fn a_slow_spare_fills_an_overflow_without_a_report_though_a_listener_has_just_left() {
    let mut world = World::new(Plan::pair(), ROOMY, 10);
    (world.wires[0].delay, world.wires[1].delay) = (millis(1), millis(100));
    world.backlog_bytes = 40_000;
    world.start(1);
    world.run(seconds(2));
    let [staying, leaving] = ["A", "B"].map(|filter| listen(&mut world, 3, filter));
    stream(&mut world, 0, 1, 10);
    world.run(seconds(1));
    world.leave(&leaving);
    stream(&mut world, 0, 20, 10);
    (0..30).for_each(|_| world.publish(0, &["A"], 3000, None));
    world.run(seconds(2));
    assert!(messages_sent(&world, 0, 0) < 51, "the first link's backlog did not overflow");
    assert_eq!((staying.ids(), staying.losses()), ((0..51).collect(), vec![]));
}

#[test]
fn an_overflow_is_reported_if_the_spare_has_yet_to_hear_of_a_listener_on_another_host() {
    let mut world = World::new(Plan::pair(), ROOMY, 11);
    world.wires.iter_mut().for_each(|it| it.delay = millis(1));
    world.backlog_bytes = 40_000;
    world.start(1);
    world.run(seconds(2));
    listen(&mut world, 5, "A");
    [0, 1].into_iter().for_each(|host| stream(&mut world, host, 1, 10));
    world.run(seconds(1));
    world.wires[1].stalled_until = world.time() + seconds(2);
    let new = listen(&mut world, 5, "B");
    world.publish(0, &["B"], 10, None);
    world.run(millis(100));
    // Another sender fills the socket, and then pushes the next one out of the backlog.
    world.wires[0].stalled_until = world.time() + millis(200);
    for (host, subject, size) in [(1, "A", 70_000), (0, "B", 10), (1, "A", 50_000)] {
        world.publish(host, &[subject], size, None);
        world.run(millis(50));
    }
    world.run(seconds(4));
    assert_eq!(subjects(&new), ["B", "loss"]);
}

#[test]
fn a_link_that_is_cut_for_a_while_resumes_where_it_was() {
    let mut world = World::new(Plan::two_sites(), ROOMY, 3);
    let listener = listen(&mut world, 3, "A");
    stream(&mut world, 0, 100, 10);
    world.cut(0);
    stream(&mut world, 0, 5000, 10);
    world.wires[0].is_cut = false;
    stream(&mut world, 0, 1000, 10);
    world.run(seconds(1));
    assert_eq!((listener.ids(), listener.losses()), ((0..6100).collect(), vec![]));
}

#[test]
fn a_link_that_is_cut_for_too_long_is_given_up_and_its_listeners_are_told() {
    let mut world = World::new(Plan::two_sites(), ROOMY, 4);
    let listener = listen(&mut world, 3, "A");
    world.cut(0);
    stream(&mut world, 0, 10, 10);
    world.run(RELIABILITY + seconds(3));
    let peer = world.id(2).unwrap();
    assert_eq!(
        (world.daemon(1).exchange.routes().counts(peer), listener.losses()),
        (None, vec![None])
    );
    world.wires[0].is_cut = false;
    world.run(seconds(1));
    stream(&mut world, 0, 100, 10);
    world.run(millis(200));
    assert_eq!(listener.ids(), Vec::from_iter(10..110));
}

#[test]
fn a_slow_link_keeps_a_bounded_backlog_slows_nobody_and_counts_what_it_drops() {
    let mut world = World::new(Plan::two_sites(), 100_000, 5);
    let (near, far, peer) =
        (listen(&mut world, 1, "A"), listen(&mut world, 3, "A"), world.id(2).unwrap());
    world.wires[0].bytes_per_second = 2e5;
    for _ in 0..30 {
        stream(&mut world, 0, 100, 1000);
        assert!(world.daemon(1).exchange.routes().counts(peer).unwrap().backlog_bytes <= 100_000);
    }
    world.run(seconds(2));
    let (found, told) = (audit(&world, &far, true, true), far.losses().into_iter().sum());
    assert_eq!((near.ids().len(), told), (3000, Some(found.missed)));
    assert!(found.missed > 2000 && found.delivered > 500, "{} came", found.delivered);
}

#[test]
fn what_a_reload_forbids_leaves_the_backlog_too() {
    let mut world = World::new(Plan::two_sites(), ROOMY, 6);
    let listener = listen(&mut world, 3, ">");
    world.cut(0);
    world.publish(0, &["A", "SECRET", "A"], 1, None);
    world.run(seconds(1));
    world.plan.routes[0].link_filters[0] = link_filters(">", "A");
    world.wires[0].is_cut = false;
    world.run(seconds(1));
    assert_eq!(subjects(&listener), ["A", "A"]);
}

/// Changes one end's filters while its link stays up.
fn reload(world: &mut World, route: usize, end: usize, new: LinkFilters) {
    let (ends, time) = (world.plan.routes[route].ends, world.time());
    let (peer, policy) = (world.id(ends[1 - end]).unwrap(), LinkPolicy::new(&new, None));
    world.daemon(ends[end]).with_routes(time, |routes, _| routes.set_policy(peer, policy));
    world.plan.routes[route].link_filters[end] = new;
}

fn stream_both(world: &mut World, count: u64) {
    for subject in ["FX", "STOCK"].into_iter().cycle().take(count as usize) {
        world.publish(0, &[subject], 10_000, None);
        world.run(millis(1));
    }
}

#[test]
fn widening_one_of_two_paths_repeats_nothing_and_loses_nothing_silently() {
    for (seed, route) in (0..12).zip([0, 1].into_iter().cycle()) {
        let mut plan = Plan::pair();
        plan.routes[0].link_filters[1] = link_filters("FX", "");
        plan.routes[1].link_filters[1] = link_filters("STOCK", "");
        let mut world = World::new(plan, ROOMY, seed);
        let listeners = [3, 4, 5].map(|host| listen(&mut world, host, "FX STOCK"));
        stream_both(&mut world, 300);
        reload(&mut world, route, 1, link_filters(">", ""));
        stream_both(&mut world, 600);
        world.run(seconds(2));
        assert!(listeners.iter().all(|it| audit(&world, it, true, true).delivered > 800));
    }
}

#[test]
fn narrowing_a_path_with_a_backlog_leaves_its_subjects_to_the_spare() {
    for (seed, route) in (0..12).zip([0, 1].into_iter().cycle()) {
        let mut world = World::new(Plan::pair(), ROOMY, seed);
        let listeners = [3, 4, 5].map(|host| listen(&mut world, host, "FX STOCK"));
        stream_both(&mut world, 300);
        world.wires[route].stalled_until = world.time() + millis(120);
        stream_both(&mut world, 100);
        reload(&mut world, route, 0, link_filters("", "FX"));
        stream_both(&mut world, 600);
        world.run(seconds(2));
        assert!(listeners.iter().all(|it| audit(&world, it, true, true).delivered > 900));
    }
}

#[test]
fn a_certified_listener_never_gets_a_note_without_what_another_route_allows() {
    let mut plan = Plan::pair();
    plan.routes[0].link_filters = [link_filters("", "FX"), link_filters("FX", "")];
    plan.routes[1].link_filters = [link_filters("", "ORDER"), link_filters("ORDER", "")];
    let mut world = World::new(plan, ROOMY, 7);
    let (ordinary, certified) = (world.listen(5, "FX ORDER"), world.listen(5, "FX ORDER"));
    let listener = Participant::new(Role::Listener, "desk").unwrap();
    world.daemon(5).admit(certified.client, &listener);
    let (sender, client) =
        (Participant::new(Role::Sender, "s").unwrap(), world.listen(0, "").client);
    world.daemon(0).admit(client, &sender);
    world.run(millis(500));
    let send = |world: &mut World, host, bus_batch: BusBatch| {
        let time = world.time();
        world.daemon(host).publish(bus_batch, time);
        world.run(seconds(1));
    };
    let carried = |way, subjects: &[&str]| {
        let (batch, count) =
            batch(DaemonId(1), &Vec::from_iter((0..).zip(subjects.iter().copied())), 1);
        sender.enclose(way, &batch, count, &0u8)
    };
    send(&mut world, 0, sender.say(None, &0u8));
    send(&mut world, 5, listener.say(None, &0u8));
    certified.log.borrow_mut().clear();
    for way in [Addressing::Request(Inbox::default()), Addressing::Addressed(certified.inbox)] {
        send(&mut world, 0, carried(way, &["ORDER"]));
        send(&mut world, 0, carried(way, &["FX", "ORDER"]));
    }
    let mut seen = subjects(&ordinary);
    seen.sort();
    assert_eq!(seen, ["FX", "ORDER", "ORDER"]);
    assert_eq!(subjects(&certified), ["ORDER", "_CM.SENDER.s"].repeat(2));
}
