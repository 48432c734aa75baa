//! Hosts on a simulated network, whose daemons and programs can be started, stalled and killed.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tp_bus::protocol::Settings;
use tp_log::Now;

use super::host::{Daemon, Host};
use super::process::{Process, Program, wall};
use crate::cluster::SETTINGS;
use crate::millis;
use crate::network::{Link, Network};

/// A program that has been started. It can still be looked at once it has ended.
pub struct Started<P> {
    pub host: usize,
    id: u64,
    program: Rc<RefCell<P>>,
}

impl<P> Started<P> {
    pub fn get(&self) -> Ref<'_, P> {
        self.program.borrow()
    }
}

pub struct World {
    pub network: Network<Host>,
    /// For the daemons that are started from now on.
    pub settings: Settings,
    pub random: Rng,
    processes: u64,
}

impl World {
    /// Hosts whose daemons have all met.
    pub fn new(hosts: usize, seed: u64) -> Self {
        Self::with(hosts, SETTINGS, seed)
    }

    pub fn with(hosts: usize, settings: Settings, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let network = Network::new(hosts, random.u64(..));
        let mut world = Self { network, settings, random, processes: 0 };
        for host in 0..hosts {
            world.network.replace(host, Some(Host::default()));
            world.start_daemon(host);
        }
        world.run(millis(50));
        world
    }

    pub fn time(&self) -> Duration {
        self.network.now
    }

    /// What the clocks show to a program that is just starting.
    pub fn outset(&self) -> Now {
        Now { wall: wall(self.time()), uptime: Duration::ZERO }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn any_host(&mut self) -> usize {
        self.random.usize(self.network.hosts())
    }

    /// Any daemon that was there is killed.
    pub fn start_daemon(&mut self, host: usize) {
        let time = self.time();
        let daemon = Daemon::new(self.settings, &mut self.random, time);
        self.host(host).replace_daemon(Some(daemon), time);
    }

    pub fn kill_daemon(&mut self, host: usize) {
        let time = self.time();
        self.host(host).replace_daemon(None, time);
    }

    /// Does some harm to a host's daemon or its link, and says what.
    pub fn disturb(&mut self, host: usize) -> &'static str {
        match self.random.u8(..12) {
            0..2 => {
                self.kill_daemon(host);
                "daemons killed"
            }
            2..4 => {
                self.start_daemon(host);
                "daemons killed and restarted at once"
            }
            4..7 => {
                self.network.partition(&[host]);
                "partitions"
            }
            7 => {
                let other = (host + 1) % self.network.hosts().len();
                self.network.cuts.insert((host, other));
                "one-way cuts"
            }
            _ => {
                *self.network.link(host) = Link {
                    loss: self.pick(&[0.0, 0.02, 0.1, 0.3]),
                    repeats: self.pick(&[0.0, 0.1]),
                    stragglers: self.pick(&[0.0, 0.2]),
                    lateness: millis(self.pick(&[1, 50])),
                    delay: Duration::from_micros(self.pick(&[20, 200, 5000])),
                    ..Link::default()
                };
                "links changed"
            }
        }
    }

    /// Ends the partitions, and starts each daemon that is down.
    pub fn heal(&mut self) {
        self.network.cuts.clear();
        for host in self.network.hosts() {
            if !self.host(host).has_daemon() {
                self.start_daemon(host);
            }
        }
    }

    pub fn start<P: Program + 'static>(&mut self, host: usize, program: P) -> Started<P> {
        self.processes += 1;
        let (id, program) = (self.processes, Rc::new(RefCell::new(program)));
        let process = Process::new(program.clone(), self.random.u64(..), self.time());
        self.host(host).processes.insert(id, process);
        Started { host, id, program }
    }

    pub fn is_running<P>(&self, it: &Started<P>) -> bool {
        self.network.node(it.host).unwrap().processes.contains_key(&it.id)
    }

    pub fn kill<P>(&mut self, it: &Started<P>) {
        let time = self.time();
        self.host(it.host).kill(it.id, time);
    }

    /// Breaks its connection, which it then restores.
    pub fn hang_up<P>(&mut self, it: &Started<P>) {
        let time = self.time();
        self.host(it.host).hang_up(it.id, time);
    }

    /// Stops the process for a while. Its daemon goes on.
    pub fn stall<P>(&mut self, it: &Started<P>, span: Duration) {
        let until = self.time() + span;
        if let Some(process) = self.host(it.host).processes.get_mut(&it.id) {
            process.stalled_until = process.stalled_until.max(until);
        }
    }

    /// Calls into a program, unless it has ended or is stalled.
    pub fn call<P, T>(&mut self, it: &Started<P>, call: impl FnOnce(&mut P) -> T) -> Option<T> {
        let time = self.time();
        let process = self.host(it.host).processes.get_mut(&it.id);
        let process = process.filter(|it| it.stalled_until <= time)?;
        let result = call(&mut it.program.borrow_mut());
        process.notice_call(time);
        Some(result)
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.time() + span;
        while self.network.step(end).is_some() {}
    }

    /// Returns whether it was done in time.
    #[must_use]
    pub fn run_until(&mut self, limit: Duration, is_done: impl Fn() -> bool) -> bool {
        let began = self.time();
        while !is_done() && self.time() - began < limit {
            self.run(((self.time() - began) / 20).max(millis(1)));
        }
        is_done()
    }

    /// Requires that for three beats no machine has many more turns than those account for.
    #[track_caller]
    pub fn check_quiet(&mut self, beat: Duration) {
        let turns = |world: &Self| -> Vec<u64> {
            let hosts = world.network.hosts().filter_map(|host| world.network.node(host));
            hosts.flat_map(|it| it.processes.values()).map(|it| it.turns).collect()
        };
        let before = turns(self);
        self.run(3 * beat);
        let most = 30 + 8 * before.len() as u64;
        for (before, after) in before.into_iter().zip(turns(self)) {
            assert!(after - before <= most, "an idle machine had {} turns", after - before);
        }
    }

    fn host(&mut self, host: usize) -> &mut Host {
        self.network.node_mut(host).unwrap()
    }
}
