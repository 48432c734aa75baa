//! A host: a daemon, which may be down, and the processes that use it.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use tp_bus::parts::Exchange;
use tp_bus::protocol::{Protocol, Settings};
use tp_proto::bus::DaemonId;

use super::process::Process;
use crate::daemon::send_all;
use crate::network::{Datagram, Node};

/// Processes that keep each other busy for so many rounds, while no time passes, would never stop.
const MOST_ROUNDS: u32 = 2000;

pub struct Daemon {
    id: DaemonId,
    exchange: Exchange,
    started: Duration,
}

impl Daemon {
    pub fn new(settings: Settings, random: &mut Rng, started: Duration) -> Self {
        let id = DaemonId(random.u64(1..));
        let protocol = Protocol::new(id, settings, [random.u64(..), random.u64(..)]);
        let exchange = Exchange::new(id, Some(protocol));
        Self { id, exchange, started }
    }

    fn protocol(&mut self) -> &mut Protocol {
        self.exchange.protocol.as_mut().unwrap()
    }

    fn at(&mut self, time: Duration) -> (&mut Exchange, Duration) {
        (&mut self.exchange, time - self.started)
    }

    fn advance(&mut self, time: Duration, send: &mut dyn FnMut(SocketAddrV4, Bytes)) {
        let uptime = time - self.started;
        self.protocol().advance(uptime);
        send_all(self.protocol(), send);
        self.exchange.take_events(uptime);
    }
}

#[derive(Default)]
pub struct Host {
    daemon: Option<Daemon>,
    pub processes: BTreeMap<u64, Process>,
    time: Duration,
}

impl Host {
    pub fn has_daemon(&self) -> bool {
        self.daemon.is_some()
    }

    /// Any daemon that was there is killed.
    pub fn replace_daemon(&mut self, daemon: Option<Daemon>, time: Duration) {
        self.processes.values_mut().for_each(|it| it.hang_up(None, time));
        self.daemon = daemon;
    }

    pub fn hang_up(&mut self, id: u64, time: Duration) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.hang_up(self.daemon.as_mut().map(|it| it.at(time)), time);
        }
    }

    pub fn kill(&mut self, id: u64, time: Duration) {
        self.hang_up(id, time);
        self.processes.remove(&id);
    }

    /// Returns whether any process did anything.
    fn run_processes(&mut self, time: Duration) -> bool {
        let mut is_busy = false;
        for process in self.processes.values_mut() {
            if let Some(daemon) = &mut self.daemon {
                process.connect(&mut daemon.exchange, daemon.id, time);
            }
            is_busy |= process.step(self.daemon.as_mut().map(|it| it.at(time)), time);
            if let Some((exchange, uptime)) = self.daemon.as_mut().map(|it| it.at(time)) {
                is_busy |= process.write(exchange, uptime, time);
            }
        }
        while let Some((&id, _)) = self.processes.iter().find(|(_, it)| it.has_ended) {
            self.kill(id, time);
        }
        is_busy
    }
}

impl Node for Host {
    fn receive(&mut self, it: &Datagram, time: Duration) {
        if let Some(daemon) = &mut self.daemon {
            let uptime = time - daemon.started;
            daemon.protocol().handle_datagram(it.from, &it.bytes, uptime);
        }
    }

    fn advance(&mut self, time: Duration, send: &mut dyn FnMut(SocketAddrV4, Bytes)) {
        self.time = time;
        for _ in 0..MOST_ROUNDS {
            self.daemon.iter_mut().for_each(|it| it.advance(time, send));
            if !self.run_processes(time) {
                return;
            }
        }
        panic!("the processes of a host spin at {time:?}");
    }

    fn deadline(&self) -> Option<Duration> {
        let due = |it: &Daemon| Some(it.started + it.exchange.protocol.as_ref()?.deadline()?);
        let dues = self.processes.values().map(|it| it.deadline(self.has_daemon(), self.time));
        dues.chain([self.daemon.as_ref().and_then(due)]).flatten().min()
    }
}
