//! Daemons on several networks, and the links between them.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tp_bus::parts::LinkPolicy;
use tp_bus::protocol::Settings;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::{DaemonId, Inbox};

use super::daemon::{Daemon, Heard, Log, batch};
use super::plan::Plan;
use super::wire::Wire;
use crate::cluster::SETTINGS;
use crate::network::Network;
use crate::{millis, seconds};

/// How often the links are seen to.
const TICK: Duration = millis(1);

pub const RELIABILITY: Duration = seconds(6);

/// What one daemon has published.
#[derive(Default)]
pub struct Source {
    pub host: usize,
    /// Each message's subject, by id.
    pub subjects: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Listener {
    pub host: usize,
    pub daemon: DaemonId,
    pub filters: Vec<String>,
    pub log: Log,
    pub client: u32,
    pub inbox: Inbox,
}

impl Listener {
    pub fn ids(&self) -> Vec<u64> {
        let id = |it: &Heard| if let Heard::Message { id, .. } = it { Some(*id) } else { None };
        self.log.borrow().iter().filter_map(id).collect()
    }

    pub fn losses(&self) -> Vec<Option<u64>> {
        let count = |it: &Heard| if let Heard::Loss(count) = it { Some(*count) } else { None };
        self.log.borrow().iter().filter_map(count).collect()
    }
}

pub struct World {
    pub plan: Plan,
    pub network: Network<Daemon>,
    pub wires: Vec<Wire>,
    pub sources: BTreeMap<DaemonId, Source>,
    pub random: Rng,
    /// For the daemons that start from now on.
    pub backlog_bytes: u64,
}

impl World {
    /// Its daemons have all met.
    pub fn new(plan: Plan, backlog_bytes: u64, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut network = Network::new(plan.networks.len(), random.u64(..));
        for &it in &plan.networks {
            network.partition(&Vec::from_iter(
                network.hosts().filter(|&host| plan.networks[host] == it),
            ));
        }
        let wire = |_| Wire::new(millis(random.choice([1, 2, 10, 40]).unwrap()));
        let (wires, sources) = (plan.routes.iter().map(wire).collect(), BTreeMap::new());
        let mut world = Self { plan, network, wires, sources, random, backlog_bytes };
        world.network.hosts().for_each(|host| world.start(host));
        world.run(millis(300));
        world
    }

    pub fn time(&self) -> Duration {
        self.network.now
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn id(&self, host: usize) -> Option<DaemonId> {
        self.network.node(host).map(|it| it.id)
    }

    pub fn daemon(&mut self, host: usize) -> &mut Daemon {
        self.network.node_mut(host).unwrap()
    }

    /// Any daemon that was there is killed.
    pub fn start(&mut self, host: usize) {
        self.kill(host);
        let (settings, time) = (Settings { reliability: RELIABILITY, ..SETTINGS }, self.time());
        let daemon = Daemon::new(settings, self.backlog_bytes, &mut self.random, time);
        self.network.replace(host, Some(daemon));
    }

    pub fn kill(&mut self, host: usize) {
        self.network.replace(host, None);
        for index in 0..self.wires.len() {
            if self.plan.routes[index].ends.contains(&host) {
                self.snap(index);
            }
        }
    }

    /// Breaks a link's connection. Its ends may take a while to notice.
    pub fn snap(&mut self, index: usize) {
        let noticed = [(); 2].map(|()| self.time() + millis(self.pick(&[0, 0, 20, 700])));
        self.wires[index].snap(noticed);
    }

    pub fn cut(&mut self, index: usize) {
        self.wires[index].is_cut = true;
        self.snap(index);
    }

    pub fn listen(&mut self, host: usize, filters: &str) -> Listener {
        self.join(host, filters, false)
    }

    pub fn join(&mut self, host: usize, filters: &str, answers: bool) -> Listener {
        let (filters, log) =
            (Vec::from_iter(filters.split_whitespace().map(String::from)), Log::default());
        let daemon = self.daemon(host);
        let (client, inbox) = daemon.join(&filters, log.clone(), answers);
        Listener { host, daemon: daemon.id, filters, log, client, inbox }
    }

    pub fn is_running(&self, listener: &Listener) -> bool {
        self.id(listener.host) == Some(listener.daemon)
    }

    pub fn leave(&mut self, listener: &Listener) {
        if self.is_running(listener) {
            let time = self.time();
            self.daemon(listener.host).leave(listener.client, time);
        }
    }

    /// Publishes one batch, unless the host has no daemon or no room.
    pub fn publish(
        &mut self,
        host: usize,
        subjects: &[&'static str],
        size: usize,
        reply: Option<Inbox>,
    ) {
        let time = self.time();
        let Some(daemon) = self.network.node_mut(host).filter(|it| it.has_room()) else { return };
        let source = self.sources.entry(daemon.id).or_insert(Source { host, ..Source::default() });
        let messages: Vec<_> =
            (source.subjects.len() as u64..).zip(subjects.iter().copied()).collect();
        source.subjects.extend(subjects);
        let (batch, count) = batch(daemon.id, &messages, size);
        daemon.publish(BusBatch::new(count, reply, &batch), time);
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.time() + span;
        while self.time() < end {
            let next = end.min(self.time() + TICK);
            while self.network.step(next).is_some() {}
            (0..self.wires.len()).for_each(|index| self.serve(index));
        }
    }

    /// Does for one link what a daemon's tasks do.
    fn serve(&mut self, index: usize) {
        let (time, route) = (self.time(), &self.plan.routes[index]);
        let ids = route.ends.map(|host| self.id(host));
        let wire = &mut self.wires[index];
        let is_noticed = wire.broken.map_or([false; 2], |it| it.map(|when| when <= time));
        let is_dialed = is_noticed.contains(&true) && !wire.is_cut && self.random.u8(..20) == 0;
        let is_made = is_dialed && !ids.contains(&None);
        wire.broken.take_if(|_| is_made);
        for end in [0, 1] {
            let Some(daemon) = self.network.node_mut(route.ends[end]) else { continue };
            let way = &mut wire.ways[end];
            if let Some(peer) = way.peer.take_if(|_| is_noticed[end] || is_made) {
                daemon.with_routes(time, |routes, now| routes.handle_disconnected(peer, now));
            }
            if let Some(peer) = ids[1 - end].filter(|_| is_made) {
                let (policy, session) =
                    (LinkPolicy::new(&route.link_filters[end], None), self.random.u64(..));
                let former = way.last_peer.replace(peer).filter(|&it| it != peer);
                daemon.with_routes(time, |routes, now| {
                    former.inspect(|&it| routes.close(it, now));
                    routes.handle_connected(peer, session, policy, way.handle.clone(), now);
                });
                way.peer = Some(peer);
            }
            wire.send(end, daemon, route, time);
            wire.receive(end, daemon, time);
        }
    }

    /// The frames that all links have carried, other than keep-alives.
    pub fn frames_sent(&self) -> u64 {
        self.wires.iter().flat_map(|it| &it.ways).map(|it| it.frames_sent).sum()
    }
}
