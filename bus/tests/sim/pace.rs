//! Tests of flow control, and of the bounds on what a sender keeps.

use std::time::Duration;

use tp_bus::protocol::{Event, Settings, Throttle};

use crate::cluster::{Cluster, SETTINGS};
use crate::daemon::Load;
use crate::{millis, seconds};

/// The second host reads a fortieth as fast as the first can send.
fn with_slow_receiver(settings: Settings) -> Cluster {
    let mut cluster = Cluster::new(3, Settings { buffer_bytes: 416 << 10, ..settings });
    cluster.network.link(1).read_time = Duration::from_micros(480);
    cluster
}

fn has_isolated(cluster: &Cluster) -> bool {
    cluster.events(0).any(|it| matches!(it, Event::Isolated(..)))
}

#[test]
fn a_flat_out_publisher_waits_for_its_receivers() {
    for is_direct in [false, true] {
        let mut cluster = with_slow_receiver(SETTINGS);
        let to = is_direct.then(|| cluster.id(1));
        cluster.publish(0, Load { to, ..Load::new(1000, 10_000) });
        cluster.run(seconds(1));
        assert!(cluster.audit.borrow().published(cluster.id(0), to) < 500);
        cluster.settle(seconds(3));
        assert_eq!((cluster.network.traffic.overflowed, cluster.losses(1)), (0, vec![]));
        assert!(!has_isolated(&cluster));
    }
}

#[test]
fn nothing_is_lost_while_the_size_of_datagrams_changes() {
    let mut cluster = with_slow_receiver(SETTINGS);
    cluster.network.link(2).loss = 0.05;
    cluster.publish(0, Load::new(3000, 10_000));
    for bytes in [548, 1472, 4000, 548, 1472] {
        for host in 0..3 {
            cluster.network.node_mut(host).unwrap().protocol.set_datagram_bytes(bytes);
        }
        cluster.run(millis(600));
        assert_eq!(cluster.stats(0).datagram_bytes, bytes as u64);
    }
    cluster.settle(seconds(20));
    assert_eq!((cluster.losses(1), cluster.losses(2)), (vec![], vec![]));
    assert!(!has_isolated(&cluster));
}

#[test]
fn a_throttled_sender_all_but_stops_and_does_not_isolate_the_receiver() {
    let mut cluster = with_slow_receiver(SETTINGS);
    let throttle = |cluster: &mut Cluster, throttle| {
        let now = cluster.now();
        cluster.network.node_mut(2).unwrap().protocol.set_throttle(throttle, now);
    };
    cluster.run(millis(100));
    throttle(&mut cluster, Throttle::All);
    cluster.publish(0, Load::new(1000, 10_000));
    cluster.run(seconds(10));
    assert!(cluster.stats(0).counts.sent < 300, "{:?}", cluster.stats(0));
    throttle(&mut cluster, Throttle::Only([].into()));
    cluster.settle(seconds(5));
    assert!(cluster.losses(2).is_empty() && !has_isolated(&cluster));
}

#[test]
fn a_channel_to_one_daemon_keeps_its_pace_after_a_long_rest() {
    let mut cluster = with_slow_receiver(SETTINGS);
    for _ in 0..2 {
        cluster.publish(0, Load { to: Some(cluster.id(1)), ..Load::new(200, 10_000) });
        cluster.settle(seconds(1));
        cluster.run(seconds(100));
    }
    assert_eq!((cluster.network.traffic.overflowed, cluster.losses(1)), (0, vec![]));
}

#[test]
fn a_sender_that_was_paused_does_not_blame_its_receivers() {
    let mut cluster = with_slow_receiver(SETTINGS);
    cluster.network.link(1).loss = 0.1;
    cluster.publish(0, Load::new(300, 10_000));
    cluster.run(millis(300));
    cluster.network.pause(0, seconds(3));
    cluster.settle(seconds(6));
    assert!(!has_isolated(&cluster));
}

#[test]
fn with_no_loss_each_datagram_is_sent_once_however_many_listen() {
    let mut cluster = Cluster::new(20, SETTINGS);
    cluster.publish(0, Load { messages: 100, ..Load::new(500, 100) });
    cluster.settle(millis(100));
    let counts = cluster.stats(0).counts;
    assert!(counts.repairs == 0 && counts.sent < 50_000 * 110 / 1432, "{counts:?}");
}

#[test]
fn reliability_bytes_bounds_the_window_and_status_shows_the_interval_in_effect() {
    let mut cluster = Cluster::new(3, Settings { reliability_bytes: 1 << 20, ..SETTINGS });
    cluster.network.partition(&[2]);
    cluster.publish(0, Load::new(1000, 10_000));
    cluster.publish(0, Load { to: Some(cluster.id(1)), ..Load::new(100, 10_000) });
    cluster.publish(0, Load::new(1000, 10_000));
    cluster.run_until(seconds(2), |it| {
        let stats = it.stats(0);
        assert!(stats.kept_bytes <= 1 << 20 && stats.backlog_bytes < 2 << 20, "{stats:?}");
        it.account(1, it.id(0)).delivered == 2000
    });
    let stats = cluster.stats(0);
    assert!(stats.kept_bytes > 1 << 19 && stats.reliability_millis < 100, "{stats:?}");

    cluster.network.cuts.clear();
    cluster.settle(millis(100));
    let account = cluster.account(2, cluster.id(0));
    assert!(
        (50..105).contains(&account.delivered) && account.delivered + account.lost == 2000,
        "{account:?}"
    );
    cluster.run(seconds(61));
    let stats = cluster.stats(0);
    assert_eq!((stats.kept_bytes, stats.reliability_millis), (0, 60_000));
}

#[test]
fn a_little_loss_costs_little_of_the_rate() {
    for buffer_bytes in [416 << 10, 16 << 20] {
        let [clean, lossy] = [0.0, 0.01].map(|loss| {
            let mut cluster = Cluster::new(3, Settings { buffer_bytes, ..SETTINGS });
            (0..3).for_each(|host| cluster.network.link(host).loss = loss);
            cluster.publish(0, Load::new(500, 60_000));
            cluster.settle(seconds(1))
        });
        assert!(lossy < clean.mul_f64(1.15), "it took {lossy:?}, and {clean:?} with no loss");
    }
}
