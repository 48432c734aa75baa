//! Tests of daemons that start and stop while others are running.

use tp_bus::protocol::{Departure, Event, Settings};
use tp_proto::bus::datagram::Body;

use crate::cluster::{Cluster, SETTINGS};
use crate::daemon::Load;
use crate::{millis, seconds};

fn departures(cluster: &Cluster, host: usize) -> Vec<Departure> {
    cluster
        .events(host)
        .filter_map(|it| if let Event::Left(_, how) = it { Some(*how) } else { None })
        .collect()
}

/// The first host has published 100 messages when the second starts.
fn with_late_joiner() -> Cluster {
    let mut cluster = Cluster::empty(2, SETTINGS, 0);
    cluster.start(0);
    cluster.publish(0, Load::new(100, 500));
    cluster.run(seconds(3));
    cluster.start(1);
    cluster.run(millis(1));
    cluster
}

#[test]
fn a_late_joiner_starts_now() {
    let mut cluster = with_late_joiner();
    cluster.network.partition(&[1]);
    cluster.publish(0, Load::new(5, 500));
    cluster.run(millis(100));
    cluster.network.cuts.clear();
    cluster.run(seconds(1));
    let account = cluster.account(1, cluster.id(0));
    assert_eq!((account.first, account.delivered, cluster.losses(1)), (Some(100), 5, vec![]));
}

#[test]
fn a_late_joiner_misses_nothing_because_the_sender_is_slow_to_read_its_join() {
    let mut cluster = with_late_joiner();
    cluster.publish(0, Load::new(5, 500));
    cluster.run(millis(0));
    cluster.network.pause(0, millis(200));
    cluster.run(seconds(1));
    let account = cluster.account(1, cluster.id(0));
    assert_eq!((account.first, account.delivered), (Some(100), 5));
}

#[test]
fn a_stopping_daemon_lingers_to_serve_repairs() {
    let mut cluster = Cluster::new(3, SETTINGS);
    let sender = cluster.id(0);
    cluster.network.partition(&[2]);
    cluster.publish(0, Load::new(50, 1000));
    cluster.run(millis(1));
    cluster.stop(0);
    cluster.run(millis(600));
    cluster.network.cuts.clear();
    cluster.run_until(millis(100), |it| it.network.node(0).is_none());
    cluster.run(seconds(70));
    for host in [1, 2] {
        assert_eq!(cluster.account(host, sender).delivered, 50);
        assert_eq!(
            (departures(&cluster, host), cluster.losses(host)),
            (vec![Departure::Stopped], vec![])
        );
    }
}

#[test]
fn a_stopping_daemon_does_not_wait_long_for_the_dead_or_for_others_that_stop() {
    let mut cluster = Cluster::new(3, SETTINGS);
    (0..2).for_each(|host| cluster.stop(host));
    cluster.run_until(millis(150), |it| it.daemons().count() == 1);
    cluster.start(0);
    cluster.run(seconds(1));
    cluster.kill(0);
    cluster.stop(2);
    cluster.run_until(millis(2100), |it| it.daemons().count() == 0);
}

#[test]
fn a_stopping_daemon_takes_no_more() {
    let mut cluster = Cluster::new(2, SETTINGS);
    let sender = cluster.id(0);
    cluster.stop(0);
    cluster.publish(0, Load::new(1, 10));
    cluster.publish(1, Load { to: Some(sender), ..Load::new(1, 10) });
    cluster.run(seconds(1));
    assert_eq!(cluster.audit.borrow().published(sender, None), 0);
    let (now, load) = (cluster.now(), Load { to: Some(sender), ..Load::new(1, 10) });
    assert!(!cluster.network.node_mut(1).unwrap().protocol.publish(
        load.to,
        load.bus_batch(1),
        now
    ));
}

#[test]
fn a_stop_does_not_look_clean_to_a_daemon_whose_reply_never_came() {
    let mut cluster = Cluster::new(3, Settings { reliability: seconds(2), ..SETTINGS });
    cluster
        .drop_if(|to, body, _| to.is_some() && matches!(body, Body::Data(_) | Body::Heartbeat(_)));
    cluster.publish(0, Load { to: Some(cluster.id(1)), ..Load::new(1, 10) });
    cluster.run(millis(1));
    cluster.stop(0);
    cluster.run(seconds(10));
    assert_eq!((departures(&cluster, 1), cluster.losses(1)), (vec![Departure::Silent], vec![None]));
    assert_eq!((departures(&cluster, 2), cluster.losses(2)), (vec![Departure::Stopped], vec![]));
}

#[test]
fn a_status_that_outlives_its_daemon_holds_no_one_up() {
    let mut cluster = Cluster::new(2, SETTINGS);
    cluster.network.link(0).delay = millis(500);
    cluster.publish(0, Load::new(1, 10));
    cluster.run(millis(200));
    cluster.network.link(0).delay = millis(1);
    cluster.stop(1);
    cluster.run(seconds(1));
    cluster.publish(0, Load::new(1000, 10_000));
    cluster.settle(millis(200));
    assert_eq!(cluster.stats(0).peers, []);
}

#[test]
fn a_killed_senders_last_messages_are_reported_as_a_gap_of_unknown_size() {
    let mut cluster = Cluster::new(2, SETTINGS);
    cluster.network.partition(&[1]);
    cluster.publish(0, Load::new(3, 10));
    cluster.run(millis(1));
    cluster.kill(0);
    cluster.settle(seconds(61));
    assert_eq!((departures(&cluster, 1), cluster.losses(1)), (vec![Departure::Silent], vec![None]));
}

#[test]
fn a_restarted_daemon_is_not_given_again_what_its_predecessor_had() {
    let mut cluster = Cluster::new(2, SETTINGS);
    let link = cluster.network.link(1);
    (link.repeats, link.stragglers, link.lateness) = (1.0, 0.5, millis(40));
    cluster.publish(0, Load::new(20, 1000));
    let sender = cluster.id(0);
    cluster.run_until(seconds(1), |it| it.account(1, sender).delivered == 20);
    cluster.kill(1);
    cluster.start(1);
    cluster.run(seconds(1));
    cluster.publish(0, Load::new(1, 1000));
    cluster.run(seconds(1));
    assert_eq!(cluster.account(1, sender).first, Some(20));
}
