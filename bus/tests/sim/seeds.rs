//! Randomized tests of the multicast protocol. A seed chooses the hosts, their settings and links,
//! the traffic and the faults.

use std::time::Duration;

use fastrand::Rng;
use tp_bus::protocol::Settings;
use tp_proto::bus::MAX_MESSAGE_BYTES;

use crate::cluster::{Cluster, SETTINGS};
use crate::daemon::Load;
use crate::network::Link;
use crate::sweep::{Counts, sweep};
use crate::{millis, seconds};

const QUICK_SEEDS: u64 = 60;
const STEPS: usize = 120;

struct History {
    cluster: Cluster,
    random: Rng,
    /// A mild one has no partitions, pauses or small windows, so no live sender's message is lost.
    is_mild: bool,
    is_traced: bool,
    counts: Counts,
}

impl History {
    fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let hosts = match seed % 20 {
            0 => 50,
            1 => random.usize(9..50),
            _ => random.usize(2..9),
        };
        let cluster = Cluster::empty(hosts, SETTINGS, random.u64(..));
        Self { cluster, is_mild: random.u8(..4) == 0, random, is_traced, counts: Counts::new() }
    }

    fn run(&mut self) {
        for host in self.cluster.network.hosts() {
            self.change_link(host);
            self.start(host);
        }
        for _ in 0..STEPS {
            self.act();
            let longest = self.pick(&[0, 1, 1, 10, 10, 100, 100, 700]);
            self.cluster.run(Duration::from_micros(self.random.u64(..=longest * 1000)));
        }
        // Only the partitions end. Loss, repeats and delay go on.
        self.cluster.network.cuts.clear();
        self.cluster.settle(if self.is_mild { seconds(70) } else { seconds(20) });
        // Anything that is still on its way must do no harm.
        self.cluster.run(seconds(3));
        self.cluster.settle(if self.is_mild { seconds(70) } else { seconds(5) });
        self.greet();
        self.sum_up();
    }

    /// Whatever has happened, each daemon is heard by all the others again.
    fn greet(&mut self) {
        let network = &self.cluster.network;
        let hosts: Vec<_> = network
            .hosts()
            .filter(|&it| network.node(it).is_some_and(|it| !it.is_stopping))
            .collect();
        let pairs =
            hosts.iter().flat_map(|&a| hosts.iter().map(move |&b| (a, b))).filter(|(a, b)| a != b);
        let delivered = |cluster: &Cluster, (a, b)| cluster.account(a, cluster.id(b)).delivered;
        let before: Vec<_> = pairs.map(|pair| (pair, delivered(&self.cluster, pair))).collect();
        for &host in &hosts {
            // Half of all datagrams lost for a whole reliability interval is a loss to be reported.
            self.cluster.network.link(host).loss = 0.0;
            self.cluster.network.link(host).stragglers = 0.0;
            self.cluster.publish(host, Load::new(1, 10));
        }
        let has_all =
            |it: &Cluster| before.iter().all(|&(pair, count)| delivered(it, pair) > count);
        self.cluster.run_until(seconds(1), has_all);
    }

    fn act(&mut self) {
        let hosts = self.cluster.network.hosts();
        let (host, other) = (self.random.usize(hosts.clone()), self.random.usize(hosts.clone()));
        let action = match self.random.u8(..if self.is_mild { 85 } else { 100 }) {
            _ if self.cluster.network.node(host).is_none() => {
                self.start(host);
                "starts"
            }
            0 if hosts.len() < 6 && self.random.u8(..6) == 0 => {
                for host in hosts.take(3) {
                    let load = Load::new(1, self.random.usize(6 << 20..=MAX_MESSAGE_BYTES));
                    self.cluster.publish(host, load);
                }
                "rushes of huge messages"
            }
            0..50 => self.publish(host, None),
            50..72 => self.publish(host, Some(other).filter(|&other| other != host)),
            72..78 => {
                self.change_link(host);
                "changes of link"
            }
            78..80 => {
                self.start(host);
                "kills with a restart at once"
            }
            80..82 => {
                self.cluster.kill(host);
                "kills"
            }
            82..85 => {
                self.cluster.stop(host);
                "stops"
            }
            85..89 => {
                let side: Vec<_> =
                    hosts.filter(|&it| it == host || self.random.u8(..4) == 0).collect();
                self.cluster.network.partition(&side);
                "partitions"
            }
            89..92 => {
                self.cluster.network.cuts.insert((host, other));
                "one-way cuts"
            }
            92..95 => {
                self.cluster.network.pause(host, millis(self.random.u64(..3000)));
                "pauses"
            }
            _ => {
                self.cluster.network.cuts.clear();
                "healings"
            }
        };
        *self.counts.entry(action).or_default() += 1;
        self.trace(format_args!("host {host}, other {other}: {action}"));
    }

    fn start(&mut self, host: usize) {
        let mut settings = Settings {
            datagram_bytes: self.pick(&[548, 1472, 1472, 8972]),
            buffer_bytes: self.pick(&[416 << 10, 4 << 20]),
            ..SETTINGS
        };
        if !self.is_mild {
            settings.reliability = seconds(self.pick(&[1, 2, 4]));
            settings.reliability_bytes = self.pick(&[1 << 20, 256 << 20]);
        }
        self.cluster.settings = settings;
        self.cluster.start(host);
        self.trace(format_args!("host {host} is {} with {settings:?}", self.cluster.id(host)));
    }

    fn change_link(&mut self, host: usize) {
        let link = Link {
            loss: self.pick(&[0.0, 0.01, 0.05, 0.2, 0.5][..if self.is_mild { 4 } else { 5 }]),
            repeats: self.pick(&[0.0, 0.02, 0.3]),
            stragglers: self.pick(&[0.0, 0.05, 0.5]),
            lateness: millis(self.pick(&[1, 20, 300, 2500][..if self.is_mild { 3 } else { 4 }])),
            delay: Duration::from_micros(self.pick(&[20, 200, 5000])),
            read_time: Duration::from_micros(self.pick(&[1, 2, 50])),
            ..*self.cluster.network.link(host)
        };
        *self.cluster.network.link(host) = link;
        self.trace(format_args!("host {host} has {link:?}"));
    }

    fn publish(&mut self, host: usize, to: Option<usize>) -> &'static str {
        let to = to.and_then(|to| self.cluster.network.node(to)).map(|daemon| daemon.id);
        let (batches, messages, payload_bytes) = match self.random.u8(..100) {
            0..40 => (1, 1, 200),
            40..75 => (40, 5, 100),
            75..98 => (4, 2, 9000),
            98 => (300, 50, 200),
            _ => (2, 1, 1 << 20),
        };
        let load = Load {
            to,
            batches: self.random.u64(1..=batches),
            messages: self.random.u16(1..=messages),
            payload_bytes: self.random.usize(..=payload_bytes),
        };
        self.cluster.publish(host, load);
        self.trace(format_args!("host {host} publishes {load:x?}"));
        if to.is_some() { "loads for one daemon" } else { "loads for everyone" }
    }

    fn sum_up(&mut self) {
        let mut add = |name, count| *self.counts.entry(name).or_default() += count;
        for (sender, account) in self.cluster.audit.borrow().accounts() {
            let is_running = self.cluster.daemons().any(|it| it.id == sender && !it.is_stopping);
            let warnings = account.warnings - u64::from(account.began_in_doubt);
            let is_needless = self.is_mild && account.lost + warnings * u64::from(is_running) > 0;
            assert!(!is_needless, "nothing of {sender} need have been lost: {account:?}");
            add("messages delivered", account.delivered);
            add("messages counted as lost", account.lost);
            add("losses of unknown size", account.warnings);
        }
        let traffic = self.cluster.network.traffic;
        add("datagrams sent", traffic.sent);
        add("copies lost", traffic.lost);
        add("copies repeated", traffic.repeated);
        add("copies late", traffic.late);
        add("copies that met a full buffer", traffic.overflowed);
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn trace(&self, text: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:?}: {text}", self.cluster.now());
        }
    }
}

fn run(seed: u64, is_traced: bool) -> Counts {
    let mut history = History::new(seed, is_traced);
    history.run();
    history.counts
}

#[test]
fn every_listener_gets_each_message_once_and_in_order_or_is_told_of_the_gap() {
    sweep(QUICK_SEEDS, run);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    assert_eq!(run(7, false), run(7, false));
    assert_ne!(run(7, false), run(8, false));
}
