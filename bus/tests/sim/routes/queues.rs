//! Queue groups, on one network and across routes. Each seed brings one fault at a time, so that
//! a report of one loss cannot stand in for another.

use std::collections::BTreeSet;
use std::time::Duration;

use tp_proto::bus::DaemonId;

use super::daemon::{Heard, Log};
use super::plan::Plan;
use super::world::World;
use crate::sweep::{Counts, sweep};
use crate::{millis, seconds};

const QUICK: Duration = Duration::from_micros(100);

/// What a loss of unknown size counts for.
const UNKNOWN: u64 = 1 << 32;

struct Member {
    host: usize,
    daemon: DaemonId,
    client: u32,
}

struct Shop {
    world: World,
    /// Those that are connected, and the logs of all that ever were.
    members: Vec<Member>,
    logs: Vec<Log>,
}

impl Shop {
    fn new(mut plan: Plan, groups: &[&str], seed: u64) -> Self {
        let ends = plan.routes.iter_mut().flat_map(|it| &mut it.link_filters);
        ends.for_each(|it| it.groups = groups.iter().map(|&it| it.into()).collect());
        Self { world: World::new(plan, 64 << 20, seed), members: Vec::new(), logs: Vec::new() }
    }

    fn join(&mut self, host: usize, filter: &str, each: Duration) -> Log {
        let (log, time) = (Log::default(), self.world.time());
        let daemon = self.world.daemon(host);
        let client = daemon.join_queue(filter, log.clone(), each, time);
        self.members.push(Member { host, daemon: daemon.id, client });
        self.logs.push(log.clone());
        log
    }

    fn leave(&mut self, index: usize) {
        let (Member { host, client, .. }, time) = (self.members.remove(index), self.world.time());
        self.world.daemon(host).leave(client, time);
    }

    fn restart(&mut self, host: usize) {
        let old = self.world.id(host);
        self.members.retain(|it| Some(it.daemon) != old);
        self.world.start(host);
    }

    /// Publishes a few jobs from some host, every few milliseconds.
    fn work(&mut self, span: Duration) {
        let end = self.world.time() + span;
        while self.world.time() < end {
            let host = self.world.random.usize(self.world.network.hosts());
            let count = self.world.pick(&[1, 1, 2, 9]);
            self.world.publish(host, &vec!["JOB"; count], 20, None);
            self.world.run(millis(8));
        }
    }

    /// How many messages no member has had, and how many the members have been told may be lost.
    fn audit(&mut self) -> (usize, u64) {
        let (mut given, mut reports) = (BTreeSet::new(), 0);
        for heard in self.logs.iter().flat_map(|it| it.borrow().clone()) {
            match heard {
                Heard::Message { source, id, .. } => {
                    assert!(given.insert((source, id)), "two members had {id} from {source}");
                }
                Heard::Loss(count) => reports += count.unwrap_or(UNKNOWN),
            }
        }
        let published: usize = self.world.sources.values().map(|it| it.subjects.len()).sum();
        (published - given.len(), reports)
    }

    /// How many reports the daemons have made to their advisories since this was last asked.
    fn take_advisories(&mut self) -> u64 {
        let (time, hosts) = (self.world.time(), self.world.network.hosts());
        let take = |host| {
            let daemon = self.world.daemon(host);
            daemon.exchange.advise_queue_losses(time - daemon.started);
            std::mem::take(&mut daemon.exchange.clients.totals.queue_losses)
        };
        hosts.map(take).sum()
    }
}

/// Brings about a fault under load, and returns its name and whether it may lose anything.
fn disturb(shop: &mut Shop) -> (&'static str, bool) {
    let world = &mut shop.world;
    // The first host always has a member, so that every message has somewhere to go.
    let host = world.random.usize(1..world.plan.networks.len());
    let span = world.pick(&[millis(300), seconds(8)]);
    match world.random.u8(..7) {
        0 => {
            let before = std::mem::replace(&mut world.network.link(host).loss, 0.1);
            shop.work(millis(600));
            shop.world.network.link(host).loss = before;
            ("packet loss", false)
        }
        kind @ (1 | 2) => {
            let (before, is_one_way) = (world.network.cuts.clone(), kind == 1);
            world.network.partition(&[host]);
            world.network.cuts.retain(|it| !is_one_way || it.0 == host || before.contains(it));
            shop.work(span);
            shop.world.network.cuts = before;
            (if is_one_way { "one-way partitions" } else { "partitions" }, true)
        }
        3 => {
            world.network.pause(host, span);
            world.run(span);
            ("pauses", true)
        }
        4 => {
            shop.restart(host);
            ("restarts", true)
        }
        5 if shop.members.len() > 1 => {
            let index = world.random.usize(1..shop.members.len());
            shop.leave(index);
            ("departures", true)
        }
        _ => {
            let each = world.pick(&[QUICK, millis(20)]);
            shop.join(host, "JOB", each);
            ("arrivals", false)
        }
    }
}

fn run(seed: u64, is_traced: bool) -> Counts {
    let plans = [Plan::new(&[0; 4], &[]), Plan::two_sites(), Plan::new(&[0; 3], &[]), Plan::pair()];
    let mut shop = Shop::new(plans[seed as usize % plans.len()].clone(), &["q"], seed);
    for host in [0, 1, shop.world.plan.networks.len() - 1] {
        shop.join(host, "JOB", if host == 0 { QUICK } else { millis(3) });
    }
    shop.world.run(seconds(2));
    let (mut counts, mut before) = (Counts::from([("messages given to none", 0)]), (0, 0));
    for _ in 0..4 {
        shop.work(millis(200));
        let (fault, may_lose) = disturb(&mut shop);
        shop.work(millis(300));
        shop.world.run(seconds(14));
        let (after, advisories) = (shop.audit(), shop.take_advisories());
        let (missing, told) = (after.0.saturating_sub(before.0) as u64, after.1 - before.1);
        if is_traced {
            println!("{fault}: {missing} missing, told of {told}, {advisories} advisories");
        }
        assert!(missing <= told, "{fault} lost {missing}, and the members were told of {told}");
        assert!(may_lose || missing + told + advisories == 0, "{fault} should lose nothing");
        *counts.entry(fault).or_default() += 1;
        counts.entry("messages given to none").and_modify(|it| *it += missing);
        before = after;
    }
    counts
}

#[test]
fn a_message_reaches_at_most_one_member_and_one_that_reaches_none_is_reported() {
    sweep(24, run);
}

fn jobs(log: &Log) -> usize {
    log.borrow().iter().filter(|it| matches!(it, Heard::Message { .. })).count()
}

#[test]
fn a_burst_is_shared_by_speed_and_ordinary_subscribers_get_all_of_it() {
    let mut shop = Shop::new(Plan::new(&[0; 4], &[]), &[], 1);
    let logs = [(1, 2), (2, 2), (3, 20)].map(|(host, each)| shop.join(host, "JOB", millis(each)));
    let bystander = shop.world.listen(1, ">");
    shop.world.run(millis(100));
    shop.world.publish(0, &["JOB"; 2100], 20, None);
    shop.world.run(seconds(3));
    let [one, other, slow] = logs.each_ref().map(jobs);
    assert!(one.abs_diff(other) < 50 && (80..120).contains(&slow), "{one} {other} {slow}");
    assert_eq!((shop.audit(), bystander.ids().len()), ((0, 0), 2100));
}

#[test]
fn a_message_goes_only_to_a_member_that_subscribes_to_it() {
    let mut shop = Shop::new(Plan::new(&[0; 2], &[]), &[], 1);
    let logs = [(0, "A"), (1, "B")].map(|(host, filter)| shop.join(host, filter, QUICK));
    shop.world.run(millis(100));
    shop.world.publish(0, &["A", "B", "B", "C", "A", "B"], 20, None);
    shop.world.run(seconds(3));
    assert_eq!((logs.each_ref().map(jobs), shop.audit()), ([2, 3], (1, 0)));
}

#[test]
fn a_queue_spans_a_route_only_if_it_is_listed_and_otherwise_reports_what_comes_from_afar() {
    for (groups, expected) in [(&["q"][..], (0, 0)), (&[], (5, UNKNOWN))] {
        let mut shop = Shop::new(Plan::two_sites(), groups, 1);
        shop.join(3, "JOB", QUICK);
        shop.world.run(seconds(2));
        shop.world.publish(0, &["JOB"; 5], 20, None);
        shop.world.run(seconds(5));
        assert_eq!(shop.audit(), expected);
    }
}

#[test]
fn a_daemon_that_stops_hands_over_all_that_was_waiting() {
    let mut shop = Shop::new(Plan::new(&[0; 2], &[]), &[], 1);
    shop.join(1, "JOB", millis(10));
    shop.world.run(millis(100));
    shop.world.publish(0, &["JOB"; 100], 20, None);
    let time = shop.world.time();
    let daemon = shop.world.daemon(0);
    daemon.exchange.stop_queues(time - daemon.started);
    shop.world.run(millis(50));
    shop.world.kill(0);
    shop.world.run(seconds(2));
    assert_eq!(shop.audit(), (0, 0));
}
