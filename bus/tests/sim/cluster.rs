//! Daemons on a simulated network, which can be started, loaded, stopped and killed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tp_bus::protocol::{Event, Settings};
use tp_proto::bus::DaemonId;
use tp_proto::bus::datagram::{self, Body};
use tp_proto::bus::stats::NetworkStats;

use crate::audit::{Account, Audit};
use crate::daemon::{Daemon, Load};
use crate::network::{EVERYONE, Network};
use crate::{millis, seconds};

/// A daemon's defaults, on Ethernet.
pub const SETTINGS: Settings = Settings {
    everyone: EVERYONE,
    datagram_bytes: 1472,
    buffer_bytes: 4 << 20,
    reliability: seconds(60),
    reliability_bytes: 256 << 20,
};

pub struct Cluster {
    pub network: Network<Daemon>,
    pub audit: Rc<RefCell<Audit>>,
    /// For the daemons that are started from now on.
    pub settings: Settings,
    random: Rng,
    used_hosts: BTreeSet<usize>,
}

impl Cluster {
    /// Hosts with no daemons yet.
    pub fn empty(hosts: usize, settings: Settings, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            network: Network::new(hosts, random.u64(..)),
            audit: Rc::default(),
            settings,
            random,
            used_hosts: BTreeSet::new(),
        }
    }

    /// Daemons that have all met.
    pub fn new(hosts: usize, settings: Settings) -> Self {
        let mut cluster = Self::empty(hosts, settings, 0);
        (0..hosts).for_each(|host| cluster.start(host));
        cluster.run(millis(50));
        cluster
    }

    /// Any daemon that was there is killed.
    pub fn start(&mut self, host: usize) {
        self.network.link(host).buffer_bytes = self.settings.buffer_bytes;
        let daemon =
            Daemon::new(self.random.u64(..), self.settings, self.audit.clone(), self.now());
        if !self.used_hosts.insert(host) {
            self.audit.borrow_mut().successors.insert(daemon.id);
        }
        self.network.replace(host, Some(daemon));
    }

    pub fn kill(&mut self, host: usize) {
        self.network.replace(host, None);
    }

    /// The daemon ends once it has lingered.
    pub fn stop(&mut self, host: usize) {
        let now = self.now();
        self.network.node_mut(host).into_iter().for_each(|daemon| daemon.stop(now));
    }

    pub fn publish(&mut self, host: usize, load: Load) {
        self.network.node_mut(host).into_iter().for_each(|daemon| daemon.loads.push_back(load));
    }

    /// Drops what `filter` picks, given a datagram's body and the host that it is bound for.
    pub fn drop_if(
        &mut self,
        mut filter: impl FnMut(Option<DaemonId>, Body<'_>, usize) -> bool + 'static,
    ) {
        self.network.filter = Some(Box::new(move |it, host| {
            datagram::decode(&it.bytes).is_ok_and(|(head, body)| filter(head.to, body, host))
        }));
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now() + time;
        while let Some(host) = self.network.step(end) {
            if self.network.node(host).is_some_and(|daemon| daemon.is_finished(self.now())) {
                self.kill(host);
            }
        }
    }

    /// Returns how long it took, to a hundredth or so.
    #[track_caller]
    pub fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now();
        while !is_done(self) {
            assert!(self.now() - began < limit, "not done after {limit:?}; {:?}", self.find_debt());
            self.run(((self.now() - began) / 100).max(millis(1)));
        }
        self.now() - began
    }

    /// Runs until all is published, and every listener has had it or been told.
    #[track_caller]
    pub fn settle(&mut self, limit: Duration) -> Duration {
        self.run_until(limit, |it| {
            it.daemons().all(|it| it.loads.is_empty()) && it.find_debt().is_none()
        })
    }

    fn find_debt(&self) -> Option<String> {
        let listeners: Vec<_> =
            self.daemons().filter(|it| !it.is_stopping).map(|it| it.id).collect();
        self.audit.borrow().find_debt(&listeners, |id| self.daemons().any(|it| it.id == id))
    }

    pub fn now(&self) -> Duration {
        self.network.now
    }

    pub fn daemons(&self) -> impl Iterator<Item = &Daemon> {
        self.network.hosts().filter_map(|host| self.network.node(host))
    }

    pub fn daemon(&self, host: usize) -> &Daemon {
        self.network.node(host).expect("the host has no daemon")
    }

    pub fn id(&self, host: usize) -> DaemonId {
        self.daemon(host).id
    }

    pub fn stats(&self, host: usize) -> NetworkStats {
        self.daemon(host).stats(self.now())
    }

    /// What a host has had of all that a daemon sent to everyone.
    pub fn account(&self, host: usize, sender: DaemonId) -> Account {
        self.audit.borrow().account(self.id(host), (sender, None))
    }

    pub fn events(&self, host: usize) -> impl Iterator<Item = &Event> {
        self.daemon(host).events.iter().map(|(_, event)| event)
    }

    /// The counts in the losses that a host has been told of.
    pub fn losses(&self, host: usize) -> Vec<Option<u64>> {
        self.events(host)
            .filter_map(|it| if let Event::Loss(_, count) = it { Some(*count) } else { None })
            .collect()
    }
}
