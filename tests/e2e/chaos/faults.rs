//! The faults, dealt in shuffled rounds so that a short run has every kind.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use super::STREAM;
use super::clients::REFERENCE;
use super::fleet::{Fleet, publishers, subscribers};
use crate::harness::{Node, is_alive, signal, wait_for, wait_until};
use crate::replicas::nats::{Nats, Valve};
use crate::replicas::{destroy, running};

/// Tells whether the fault took effect.
type Fault = fn(&mut Faults<'_>) -> bool;

const EVERY_ROUND: &[(&str, Fault)] = &[
    ("worker killed", |it| it.kill_worker()),
    ("worker stopped", |it| it.freeze_worker(100..1500)),
    ("supervisor killed", |it| it.kill_supervisor()),
    ("supervisor stopped", |it| it.freeze(it.nodes[it.running()].pid(), 100..1500)),
    ("publisher killed", |it| it.kill_client(publishers())),
    ("publisher stopped", |it| it.stop_client(publishers(), 200..3000)),
    ("subscriber killed", |it| it.kill_client(subscribers())),
    ("subscriber stopped", |it| it.stop_client(subscribers(), 200..3000)),
];

const ALONE: &[(&str, Fault)] = &[
    ("disk full, and stream seen degraded", |it| it.fill_disk(false)),
    ("worker killed while degraded", |it| it.fill_disk(true)),
    ("archiver killed", |it| it.kill_child("archive")),
    ("gateway killed", |it| it.kill_child("kdb")),
];

const REPLICATED: &[(&str, Fault)] = &[
    ("worker stopped past its lease", |it| it.freeze_worker(3000..5000)),
    ("running node cut off from NATS", |it| it.cut_off()),
    ("running node killed, and its log deleted", |it| it.destroy(it.running())),
    ("standby killed, and its log deleted", |it| it.destroy(1 - it.running())),
    ("stream handed over", |it| it.hand_over()),
    ("NATS server killed", |it| it.kill_servers(1)),
    ("two NATS servers killed", |it| it.kill_servers(2)),
];

/// These outlast the hang limit or retention, so only every fourth round of a long run has them.
const SLOW: [(&str, Fault); 3] = [
    ("worker stopped until replaced as hung", |it| it.hang_worker()),
    ("supervisor stopped for over 10 s", |it| {
        it.freeze(it.nodes[it.running()].pid(), 11_000..13_000)
    }),
    ("subscriber stopped for over 30 s", |it| it.stop_client(subscribers(), 30_000..50_000)),
];
const LONG_RUN: Duration = Duration::from_secs(60);

/// The NATS servers, and each node's way to them.
pub type Cluster = (Nats, [Valve; 2]);

pub struct Faults<'a> {
    nodes: &'a mut [Node],
    cluster: Option<&'a mut Cluster>,
    fleet: &'a mut Fleet,
    ballast: PathBuf,
    random: Rng,
    /// When each stopped client is to go on. Other faults strike meanwhile.
    stopped: BTreeMap<usize, Instant>,
}

impl<'a> Faults<'a> {
    pub fn new(
        nodes: &'a mut [Node],
        cluster: Option<&'a mut Cluster>,
        fleet: &'a mut Fleet,
        disk: &Path,
        seed: u64,
    ) -> Self {
        let (ballast, random) = (disk.join("ballast"), Rng::with_seed(seed));
        Self { nodes, cluster, fleet, ballast, random, stopped: BTreeMap::new() }
    }

    /// Deals whole rounds until `length` has passed, ends every fault, and counts them by kind.
    pub fn inflict(mut self, length: Duration) -> BTreeMap<String, usize> {
        let (began, mut fired) = (Instant::now(), BTreeMap::new());
        for round in (0..).take_while(|_| began.elapsed() < length) {
            let mut deck =
                [EVERY_ROUND, if self.cluster.is_some() { REPLICATED } else { ALONE }].concat();
            if length >= LONG_RUN && round % 4 == 0 {
                deck.extend(SLOW);
            }
            self.random.shuffle(&mut deck);
            for (name, fault) in deck {
                *fired.entry(name.to_owned()).or_default() += usize::from(fault(&mut self));
                self.pause(50..700);
                self.fleet.assert_alive();
                let due = self.stopped.extract_if(.., |_, until| *until <= Instant::now());
                due.for_each(|(index, _)| self.fleet.signal(index, SIGCONT));
            }
        }
        self.stopped.keys().for_each(|index| self.fleet.signal(*index, SIGCONT));
        fired
    }

    fn pause(&mut self, millis: Range<u64>) {
        sleep(Duration::from_millis(self.random.u64(millis)));
    }

    fn running(&self) -> usize {
        running(self.nodes, STREAM)
    }

    fn worker_pid(&self) -> u32 {
        wait_for("a worker", || {
            Some(self.nodes[self.running()].stream(STREAM)["pid"].as_u64()? as u32)
        })
    }

    fn kill_worker(&mut self) -> bool {
        let pid = self.worker_pid();
        signal(pid, SIGKILL);
        wait_until("the death to be noticed", || {
            self.nodes.iter().all(|it| it.stream(STREAM)["pid"] != pid)
        });
        !is_alive(pid)
    }

    /// `key` is its key in the stream's status.
    fn kill_child(&mut self, key: &str) -> bool {
        let pid = || self.nodes[0].stream(STREAM)[key]["pid"].as_u64();
        let killed = wait_for(key, pid);
        signal(killed as u32, SIGKILL);
        wait_until("the death to be noticed", || pid() != Some(killed));
        !is_alive(killed as u32)
    }

    fn freeze_worker(&mut self, millis: Range<u64>) -> bool {
        self.freeze(self.worker_pid(), millis)
    }

    fn hang_worker(&mut self) -> bool {
        let pid = self.worker_pid();
        signal(pid, SIGSTOP);
        wait_until("the hung worker to be killed", || !is_alive(pid));
        self.worker_pid() != pid
    }

    fn kill_supervisor(&mut self) -> bool {
        let node = &mut self.nodes[running(self.nodes, STREAM)];
        let pid = node.pid();
        node.restart(SIGKILL);
        !is_alive(pid)
    }

    fn cut_off(&mut self) -> bool {
        let index = self.running();
        let valve = &self.cluster.as_ref().unwrap().1[index];
        valve.set_shut(true);
        self.nodes[1 - index].wait_for_state(STREAM, "running");
        sleep(Duration::from_millis(self.random.u64(..2000)));
        valve.set_shut(false);
        self.nodes[index].wait_for_state(STREAM, "standby");
        true
    }

    fn destroy(&mut self, index: usize) -> bool {
        wait_until("a worker", || self.nodes[index].stream(STREAM)["pid"].is_u64());
        destroy(&mut self.nodes[index], STREAM);
        self.pause(100..3000);
        self.nodes[index].start_again();
        true
    }

    fn hand_over(&mut self) -> bool {
        let index = self.running();
        self.nodes[index].run(&["stream", "stop", STREAM]);
        let has_moved = self.running() != index;
        self.nodes[index].run(&["stream", "start", STREAM]);
        has_moved
    }

    fn kill_servers(&mut self, count: usize) -> bool {
        let (nats, first) = (&mut self.cluster.as_mut().unwrap().0, self.random.usize(..3));
        let servers = (first..first + count).map(|it| it % 3);
        servers.clone().for_each(|it| nats.kill(it));
        sleep(Duration::from_millis(self.random.u64(100..6000)));
        servers.for_each(|it| nats.restart(it));
        nats.wait_until_current(STREAM);
        true
    }

    fn freeze(&mut self, pid: u32, millis: Range<u64>) -> bool {
        signal(pid, SIGSTOP);
        self.pause(millis);
        let was_alive = is_alive(pid);
        signal(pid, SIGCONT);
        was_alive
    }

    /// A client that is not stopped, other than the reference.
    fn pick(&mut self, among: impl Iterator<Item = usize>) -> Option<usize> {
        let running = among.filter(|index| {
            self.fleet.has(*index) && *index != REFERENCE && !self.stopped.contains_key(index)
        });
        self.random.fork().choice(running.collect::<Vec<_>>())
    }

    fn kill_client(&mut self, among: impl Iterator<Item = usize>) -> bool {
        let Some(index) = self.pick(among) else { return false };
        self.fleet.kill_and_restart(index);
        true
    }

    fn stop_client(&mut self, among: impl Iterator<Item = usize>, millis: Range<u64>) -> bool {
        let length = Duration::from_millis(self.random.u64(millis));
        let Some(index) = self.pick(among) else { return false };
        self.fleet.signal(index, SIGSTOP);
        self.stopped.insert(index, Instant::now() + length);
        true
    }

    /// The stream must run again by itself once the ballast is gone.
    fn fill_disk(&mut self, kill_worker: bool) -> bool {
        self.nodes[0].wait_for_state(STREAM, "running");
        let mut ballast = File::create(&self.ballast).unwrap();
        let deadline = Instant::now() + Duration::from_secs(10);
        let degraded = loop {
            // Retention may have freed some room since the last time.
            let error = io::copy(&mut io::repeat(0), &mut ballast).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::StorageFull);
            let stream = self.nodes[0].stream(STREAM);
            if stream["state"] == "degraded" || Instant::now() > deadline {
                break stream["pid"].as_u64().filter(|_| stream["state"] == "degraded");
            }
            sleep(Duration::from_millis(100));
        };
        if let Some(pid) = degraded.filter(|_| kill_worker) {
            signal(pid as u32, SIGKILL);
        }
        self.pause(100..1000);
        drop(ballast);
        fs::remove_file(&self.ballast).unwrap();
        self.nodes[0].wait_for_state(STREAM, "running");
        degraded.is_some()
    }
}
