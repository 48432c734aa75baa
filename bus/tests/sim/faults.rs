//! Tests with the network faults that have broken other reliable multicast protocols.

use tp_bus::protocol::{Departure, Event, IsolationReason, Settings};
use tp_proto::bus::MAX_MESSAGE_BYTES;
use tp_proto::bus::datagram::Body;

use crate::cluster::{Cluster, SETTINGS};
use crate::daemon::Load;
use crate::network::Link;
use crate::{millis, seconds};

const BRIEF: Settings = Settings { reliability: seconds(2), ..SETTINGS };

#[test]
fn scattered_loss_with_reordering_and_repeats_is_all_repaired() {
    for loss in [0.05, 0.1, 0.2] {
        let mut cluster = Cluster::new(4, SETTINGS);
        for host in 0..4 {
            *cluster.network.link(host) =
                Link { loss, repeats: 0.05, stragglers: 0.1, ..Link::default() };
        }
        cluster.publish(0, Load { messages: 50, ..Load::new(2000, 100) });
        cluster.publish(0, Load::new(3, 1 << 20));
        cluster.publish(1, Load { to: Some(cluster.id(2)), ..Load::new(1000, 2000) });
        cluster.settle(seconds(2));
        for host in 1..4 {
            assert_eq!(cluster.account(host, cluster.id(0)).delivered, 100_003);
            assert_eq!(cluster.losses(host), []);
        }
        let counts = cluster.stats(0).counts;
        assert!(
            counts.repairs > 0 && (counts.repairs as f64) < 10.0 * loss * counts.sent as f64,
            "{counts:?}"
        );
        assert!(!cluster.events(0).any(|it| matches!(it, Event::Isolated(..))));
    }
}

#[test]
fn a_new_senders_first_datagram_is_repaired() {
    let mut cluster = Cluster::empty(2, SETTINGS, 0);
    cluster.start(1);
    cluster.run(seconds(1));
    cluster.network.partition(&[0]);
    cluster.start(0);
    cluster.publish(0, Load::new(1, 10));
    cluster.run(millis(20));
    cluster.network.cuts.clear();
    cluster.publish(0, Load::new(1, 10));
    cluster.settle(millis(5));
    assert_eq!((cluster.account(1, cluster.id(0)).delivered, cluster.losses(1)), (2, vec![]));
}

#[test]
fn a_last_datagram_is_repaired_though_nothing_follows_it() {
    for is_direct in [false, true] {
        let mut cluster = Cluster::new(2, SETTINGS);
        cluster.run(seconds(10));
        let mut is_first = true;
        cluster.drop_if(move |_, body, host| {
            host == 1 && matches!(body, Body::Data(_)) && std::mem::take(&mut is_first)
        });
        cluster.publish(0, Load { to: is_direct.then(|| cluster.id(1)), ..Load::new(1, 10) });
        cluster.settle(millis(10));
        assert_eq!((cluster.stats(0).counts.repairs, cluster.losses(1)), (1, vec![]));
    }
}

/// Harms one of three receivers under a flat-out publisher, which must name it and carry on.
/// Its link is `slowness` times slower than a gigabit.
fn the_others_regain_their_rate(
    slowness: u32,
    harm: impl FnOnce(&mut Cluster),
    fault: IsolationReason,
) -> Cluster {
    let mut cluster = Cluster::new(4, Settings { reliability_bytes: 16 << 20, ..SETTINGS });
    cluster.network.link(0).send_time *= slowness;
    let (sender, harmed) = (cluster.id(0), cluster.id(3));
    let rate = |cluster: &mut Cluster, time| {
        let before = cluster.account(1, sender).delivered;
        cluster.run(time);
        (cluster.account(1, sender).delivered - before) as f64 / time.as_secs_f64()
    };
    cluster.publish(0, Load::new(u64::MAX, 10_000));
    let full = rate(&mut cluster, millis(500));
    harm(&mut cluster);
    cluster.run(seconds(2));
    let later = rate(&mut cluster, seconds(6));
    assert!(later > 0.8 * full, "the rate fell from {full} to {later}");
    let named: Vec<_> = cluster.events(0).filter(|it| !matches!(it, Event::Arrived(_))).collect();
    assert!(
        matches!(named[..], [&Event::Isolated(peer, why)] if (peer.id, why) == (harmed, fault)),
        "{named:?}"
    );
    assert_eq!((cluster.losses(1), cluster.losses(2)), (vec![], vec![]));
    cluster
}

#[test]
fn a_receiver_that_loses_half_of_everything_does_not_slow_the_others() {
    let harm = |it: &mut Cluster| it.network.link(3).loss = 0.5;
    the_others_regain_their_rate(3, harm, IsolationReason::Repairs);
    let mut cluster = the_others_regain_their_rate(10, harm, IsolationReason::Repairs);
    cluster.network.link(3).loss = 0.0;
    cluster.network.node_mut(0).unwrap().loads.clear();
    cluster.settle(seconds(3));
    cluster.run_until(seconds(7), |it| it.events(0).any(|it| matches!(it, Event::Readmitted(_))));
}

#[test]
fn a_receiver_that_is_killed_does_not_slow_the_others() {
    the_others_regain_their_rate(10, |it| it.kill(3), IsolationReason::Lag);
}

#[test]
fn a_receiver_cut_off_beyond_the_reliability_interval_counts_its_loss_and_resumes_at_once() {
    let mut cluster = Cluster::new(3, BRIEF);
    cluster.publish(0, Load::new(5, 100));
    cluster.settle(millis(5));
    cluster.network.partition(&[2]);
    cluster.publish(0, Load { messages: 7, ..Load::new(100, 100) });
    cluster.run(seconds(5));
    cluster.publish(0, Load::new(10, 100));
    cluster.run(millis(500));
    cluster.network.cuts.clear();
    cluster.publish(0, Load::new(1, 100));
    cluster.settle(millis(5));

    let account = cluster.account(2, cluster.id(0));
    assert_eq!((account.delivered, account.lost), (16, 700));
    // While it was cut off, it could only say of each of the others that something may be missing.
    assert_eq!(
        (cluster.losses(2), cluster.account(1, cluster.id(0)).delivered),
        (vec![None, None, Some(700)], 716)
    );
}

#[test]
fn a_sender_that_restarts_again_and_again_is_heard_each_time() {
    let mut cluster = Cluster::new(2, SETTINGS);
    cluster.network.link(1).loss = 0.1;
    // That is more than a daemon remembers.
    let restarts = tp_bus::protocol::MAX_SOURCES + 100;
    for _ in 0..restarts {
        cluster.start(0);
        cluster.publish(0, Load::new(3, 1000));
        cluster.run_until(seconds(1), |it| it.account(1, it.id(0)).delivered == 3);
    }
    cluster.settle(millis(5));
    let replaced =
        cluster.events(1).filter(|it| matches!(it, Event::Left(_, Departure::Replaced))).count();
    assert_eq!((replaced, cluster.losses(1)), (restarts, vec![None; restarts]));
    assert_eq!((cluster.stats(1).peers.len(), cluster.daemon(1).protocol.held_bytes()), (1, 0));
}

#[test]
fn a_fragment_that_is_lost_for_good_costs_its_message_and_no_more() {
    let mut cluster = Cluster::new(3, BRIEF);
    cluster.drop_if(|_, body, host| {
        host == 2 && matches!(body, Body::Data(data) if data.sequence == 300)
    });
    cluster.publish(0, Load::new(2, 100));
    cluster.publish(0, Load::new(1, 1 << 20));
    cluster.run(seconds(1));
    cluster.publish(0, Load::new(1, 1 << 20));
    cluster.publish(0, Load::new(2, 100));
    cluster.settle(seconds(2));
    assert_eq!(
        (cluster.account(2, cluster.id(0)).delivered, cluster.losses(2)),
        (5, vec![Some(1)])
    );
    assert_eq!(
        (cluster.account(1, cluster.id(0)).delivered, cluster.daemon(2).protocol.held_bytes()),
        (6, 0)
    );
}

#[test]
fn the_largest_messages_from_several_senders_at_once_all_arrive() {
    let mut cluster = Cluster::new(4, SETTINGS);
    for host in 0..4 {
        cluster.network.link(host).loss = 0.02;
        cluster.publish(host, Load::new(1, MAX_MESSAGE_BYTES));
    }
    cluster.settle(seconds(1));
    for host in 0..4 {
        let counts = cluster.stats(host).counts;
        assert!(counts.losses == 0 && counts.repairs < counts.sent / 5, "{counts:?}");
    }
}

#[test]
fn a_listener_that_a_sender_cannot_hear_is_told_that_it_is_missing_messages() {
    let mut cluster = Cluster::empty(2, BRIEF, 0);
    cluster.network.cuts.insert((1, 0));
    (0..2).for_each(|host| cluster.start(host));
    cluster.publish(0, Load::new(4, 100));
    cluster.run(seconds(3));
    assert_eq!(cluster.losses(1), [None]);
    cluster.network.cuts.clear();
    cluster.settle(seconds(1));
    assert_eq!(cluster.losses(1), [None, Some(4)]);
}
