//! Randomized tests of certified delivery. A seed chooses the senders and listeners, their traffic
//! and the faults.

use std::collections::BTreeSet;
use std::time::Duration;

use tp_bus::protocol::Settings;
use tp_sim::Fault;

use super::listener::Listener;
use super::sender::Sender;
use super::store::Store;
use super::{Draft, ListenerPlan, SenderPlan, SharedAudit};
use crate::cluster::SETTINGS;
use crate::participants::bystander::Bystander;
use crate::participants::world::{Started, World};
use crate::sweep::{Counts, sweep};
use crate::{millis, seconds};

const QUICK_SEEDS: u64 = 40;
const STEPS: usize = 150;
const SUBJECTS: [&str; 3] = ["A.X", "A.Y", "B.X"];

struct History {
    world: World,
    audit: SharedAudit,
    senders: Vec<(SenderPlan, Option<Started<Sender>>)>,
    listeners: Vec<(ListenerPlan, Option<Started<Listener>>)>,
    subscriber: Started<Bystander>,
    is_traced: bool,
}

impl History {
    fn new(seed: u64, is_traced: bool) -> Self {
        let settings = Settings { reliability: seconds([1, 60][seed as usize % 2]), ..SETTINGS };
        let mut world = World::with(2 + seed as usize % 3, settings, seed);
        let (audit, mut senders, mut listeners) = (SharedAudit::default(), Vec::new(), Vec::new());
        for index in 0..world.random.u8(1..=3) {
            let mut plan = SenderPlan::new(&format!("s{index}"), &mut world, &audit);
            plan.store.disk.take_if(|_| world.random.u8(..5) == 0);
            plan.store.limit_bytes = world.pick(&[1000, 40_000, 200_000, 1 << 20]);
            senders.push((plan, None));
        }
        for index in 0..world.random.u8(1..=4) {
            let mut plan = ListenerPlan::new(&format!("l{index}"), &mut world, &audit);
            plan.store.disk.take_if(|_| world.random.u8(..4) == 0);
            plan.filter = world.pick(&[">", ">", "A.>", "*.X", "B.X"]);
            (plan.is_explicit, plan.pace) =
                (world.random.bool(), millis(world.pick(&[0, 0, 1, 20])));
            audit.borrow_mut().listen(&plan.name, plan.filter);
            listeners.push((plan, None));
        }
        let subscriber = world.start(0, Bystander::subscriber());
        Self { world, audit, senders, listeners, subscriber, is_traced }
    }

    fn run(&mut self) {
        for _ in 0..STEPS {
            self.start_some(4);
            let act = self.act();
            self.audit.borrow_mut().count(act, 1);
            let longest = self.world.pick(&[0, 1, 1, 10, 10, 100, 100, 1500]);
            let span = Duration::from_micros(self.world.random.u64(..=longest * 1000));
            self.world.run(span);
        }
        // Loss, repeats and delay go on.
        self.world.heal();
        let senders = self.senders.iter().map(|(plan, _)| &plan.store);
        let stores = senders.chain(self.listeners.iter().map(|(plan, _)| &plan.store));
        stores.flat_map(|it| &it.disk).for_each(|disk| disk.heal());
        // Stalls end, and so do programs that have met a final error.
        self.world.run(seconds(7));
        self.start_some(1);
        self.settle();
        self.greet();
        self.world.run(seconds(3));
        self.world.check_quiet(seconds(1));
        self.sum_up();
    }

    /// Each program that is not running has one chance in `odds`, on any host.
    fn start_some(&mut self, odds: u8) {
        let world = &mut self.world;
        for (plan, running) in &mut self.senders {
            if running.as_ref().is_none_or(|it| !world.is_running(it))
                && world.random.u8(..odds) == 0
            {
                let host = world.any_host();
                *running = plan.start(world, host).inspect_err(|it| assert!(odds > 1, "{it}")).ok();
            }
        }
        for (plan, running) in &mut self.listeners {
            if running.as_ref().is_none_or(|it| !world.is_running(it))
                && world.random.u8(..odds) == 0
            {
                let host = world.any_host();
                *running = plan.start(world, host).inspect_err(|it| assert!(odds > 1, "{it}")).ok();
            }
        }
    }

    fn act(&mut self) -> &'static str {
        let world = &mut self.world;
        let (sender_plan, sender) = &self.senders[world.random.usize(..self.senders.len())];
        let (plan, listener) = &self.listeners[world.random.usize(..self.listeners.len())];
        let (host, name) = (world.any_host(), &plan.name);
        let act = match (world.random.u8(..100), sender, listener) {
            (0..50, Some(sender), _) => {
                let drafts = drafts(world);
                world.call(sender, |it| it.drafts.extend(drafts));
                "bursts"
            }
            (50..54, Some(sender), _) => {
                world.call(sender, |it| it.add(name));
                "registrations ahead"
            }
            (54..56, Some(sender), _) => {
                world.call(sender, |it| it.remove(name));
                "removals"
            }
            (56, Some(sender), _) => {
                world.call(sender, |it| it.machine.close());
                "programs closed"
            }
            (57, _, Some(listener)) => {
                world.call(listener, Listener::close);
                "programs closed"
            }
            (58..68, Some(sender), _) => harm(world, sender, &sender_plan.store),
            (68..78, _, Some(listener)) => harm(world, listener, &plan.store),
            (78..90, ..) => world.disturb(host),
            _ => {
                world.heal();
                [&sender_plan.store, &plan.store]
                    .iter()
                    .flat_map(|it| &it.disk)
                    .for_each(|it| it.make_room());
                "healings"
            }
        };
        if self.is_traced {
            println!("{:?}: {act} ({}, {name}, host {host})", world.time(), sender_plan.name);
        }
        act
    }

    #[track_caller]
    fn settle(&mut self) {
        let senders = || self.senders.iter().flat_map(|(_, it)| it);
        let is_settled =
            self.world.run_until(seconds(120), || senders().all(|it| it.get().is_settled()));
        if is_settled {
            return;
        }
        for it in senders() {
            let (is_running, it) = (self.world.is_running(it), it.get());
            let (drafts, debts) = (it.drafts.len(), it.machine.debts());
            println!("a sender runs: {is_running}; {drafts} drafts; {:?}; {debts:?}", it.refusal);
        }
        for it in self.listeners.iter().flat_map(|(_, it)| it) {
            let (is_running, it) = (self.world.is_running(it), it.get());
            println!("a listener runs: {is_running}; {:?}", it.machine.closed());
        }
        panic!("it has not settled");
    }

    /// Whatever has happened, each listener comes to hear each sender again.
    fn greet(&mut self) {
        for _ in 0..10 {
            for sender in self.senders.iter().flat_map(|(_, it)| it) {
                let drafts = SUBJECTS.map(|subject| Draft { subject, ..Draft::SMALL });
                self.world.call(sender, |it| it.drafts.extend(drafts));
            }
            self.world.run(seconds(1));
            self.settle();
            let has_had = |ledger| {
                self.listeners
                    .iter()
                    .all(|(it, _)| self.audit.borrow().has_had_last(ledger, &it.name))
            };
            if self.senders.iter().all(|(plan, _)| has_had(plan.store.id)) {
                return;
            }
        }
        panic!("some listener no longer hears some sender");
    }

    fn sum_up(&mut self) {
        let (mut audit, subscriber) = (self.audit.borrow_mut(), self.subscriber.get());
        let mut distinct = BTreeSet::new();
        for heard in &subscriber.heard {
            assert!(distinct.insert(heard), "an ordinary subscriber had {heard:?} twice");
            assert!(SUBJECTS.contains(&heard.0.as_str()));
        }
        audit.count("messages to an ordinary subscriber", distinct.len() as u64);
        for wrong in ["names reported as in use", "ledgers called damaged"] {
            assert_eq!(audit.counts.remove(wrong).unwrap_or(0), 0, "{wrong}");
        }
        let senders = self.senders.iter().map(|(plan, _)| &plan.store);
        let stores = senders.chain(self.listeners.iter().map(|(plan, _)| &plan.store));
        for disk in stores.flat_map(|it| &it.disk) {
            assert!(disk.segments().len() <= 2, "a ledger still has {:?}", disk.segments());
            for name in ["power cut", "sync failed", "write met a full disk", "call refused"] {
                audit.count(name, disk.counts().get(name).copied().unwrap_or(0));
            }
        }
    }
}

fn drafts(world: &mut World) -> Vec<Draft> {
    let limits: &[_] =
        world.pick(&[&[None][..], &[None], &[Some(300)], &[None, Some(0), Some(40), Some(3000)]]);
    let (most, bytes) = world.pick(&[(1, 100), (5, 100), (30, 100), (4, 6000)]);
    let count = world.random.usize(1..=most);
    let draft = |_| Draft {
        subject: world.pick(&SUBJECTS),
        bytes: world.random.usize(..=bytes),
        time_limit: world.pick(limits).map(millis),
    };
    (0..count).map(draft).collect()
}

fn harm<P>(world: &mut World, program: &Started<P>, store: &Store) -> &'static str {
    match (world.random.u8(..10), &store.disk) {
        (0..2, Some(disk)) => {
            world.kill(program);
            disk.crash(Fault::PowerCut);
            "programs killed"
        }
        (2..5, Some(disk)) => {
            let faults =
                [Fault::PowerCut, Fault::PowerCut, Fault::Kill, Fault::FailedSync, Fault::Refusal];
            disk.schedule_fault(world.random.u64(..12), world.pick(&faults));
            "faults set at an I/O step"
        }
        (5, Some(disk)) => {
            disk.fill(world.pick(&[0, 2000, 530_000]));
            "disks filled"
        }
        (6, _) => {
            let span = millis(world.pick(&[30, 700, 6000]));
            world.stall(program, span);
            "programs stalled"
        }
        (7, _) => {
            world.hang_up(program);
            "connections broken"
        }
        _ => {
            world.kill(program);
            "programs killed"
        }
    }
}

fn run(seed: u64, is_traced: bool) -> Counts {
    let mut history = History::new(seed, is_traced);
    history.run();
    history.audit.take().counts
}

#[test]
fn each_registered_listener_gets_every_message_in_order_or_both_sides_hear_that_it_expired() {
    sweep(QUICK_SEEDS, run);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    assert_eq!(run(7, false), run(7, false));
    assert_ne!(run(7, false), run(8, false));
}
