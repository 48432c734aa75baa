//! Twin publishers of a million messages in one dedup group, while everything is killed.
//!
//! A twin is this test binary, run again on the same test with [`ROLE`] set. It publishes up to
//! each id that it reads from standard input, and prints its last acknowledged id as that moves.

use std::io::{PipeWriter, Write, pipe, stdin};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs, thread};

use fastrand::Rng;
use nix::sys::signal::Signal;
use tokio::runtime::Runtime;
use tp_client::{Client, ErrorKind, Event, Header, Start};

use crate::dedup::group;
use crate::harness::{Node, PATIENCE, Port, Process, is_alive, signal, wait_until};
use crate::proxy::Proxy;

const MESSAGES: u64 = 1_000_000;
const ROUNDS: u64 = 15;
const ROLE: &str = "TPO_TEST_TWIN";
const ACKNOWLEDGED: &str = "acknowledged ";

#[derive(Clone, Copy)]
struct Trial {
    seed: u64,
    checkpoint_freq: &'static str,
    /// Whether each twin lacks its own 1% of the messages.
    lossy: bool,
    deletes_checkpoint: bool,
    proxied: bool,
}

const LOSSY: Trial = Trial {
    seed: 0,
    checkpoint_freq: "50ms",
    lossy: true,
    deletes_checkpoint: false,
    proxied: false,
};

#[test]
fn the_same_million_messages_are_stored_once() {
    Trial { seed: 1, lossy: false, ..LOSSY }.run();
}

#[test]
fn each_twin_fills_the_gaps_of_the_other() {
    Trial { seed: 2, ..LOSSY }.run();
}

#[test]
fn a_checkpoint_that_never_comes_changes_nothing() {
    Trial { seed: 3, checkpoint_freq: "1h", ..LOSSY }.run();
}

#[test]
fn a_checkpoint_deleted_at_each_kill_changes_nothing() {
    Trial { seed: 4, deletes_checkpoint: true, ..LOSSY }.run();
}

#[test]
fn cut_stalled_and_half_closed_connections_change_nothing() {
    Trial { seed: 5, proxied: true, ..LOSSY }.run();
}

impl Trial {
    fn run(self) {
        if let Ok(role) = env::var(ROLE) {
            return self.be_twin(&role);
        }
        let (port, freq) = (Port::reserve(), self.checkpoint_freq);
        let node = Node::start(&format!(
            "streams: [{{name: s, port: {}, checkpointFreq: {freq}, segmentSize: 8MiB}}]",
            port.number()
        ));
        let proxy = self.proxied.then(|| Proxy::start(port.address(), self.seed));
        let endpoint = proxy.as_ref().map_or(port.address(), Proxy::address);
        let follower = proxy.as_ref().map(|proxy| {
            let client = Client::for_worker(&proxy.address()).unwrap();
            thread::spawn(move || self.check_delivery(&client, false))
        });

        let mut twins = [0, 1].map(|index| Twin::start(index, &endpoint, 0));
        self.kill_at_random(&node, &mut twins);
        twins.into_iter().for_each(Twin::finish);

        self.check_delivery(&Client::new(&node.address()).unwrap(), true);
        let group = group(&node, "g");
        assert!(group["duplicates"].as_u64() > Some(MESSAGES * 9 / 10), "{group}");
        assert_eq!(group["late"] != 0, self.lossy, "{group}");
        assert_eq!(group["unverifiable"], 0, "{group}");
        if let Some((follower, proxy)) = follower.zip(proxy) {
            follower.join().unwrap();
            proxy.assert_every_fault_fired_both_ways();
        }
    }

    fn sends(self, twin: u64, id: u64) -> bool {
        let mut random = Rng::with_seed(self.seed << 32 | twin << 24 | id);
        !self.lossy || random.u8(..100) > 0
    }

    /// Each round lets the twins go further, and kills something while they are on their way.
    fn kill_at_random(self, node: &Node, twins: &mut [Twin; 2]) {
        let (mut random, step) = (Rng::with_seed(self.seed), MESSAGES / ROUNDS);
        let mut victims = Vec::from_iter((0..ROUNDS as usize - 1).map(|round| round % 3));
        random.shuffle(&mut victims);
        let (mut limit, mut mid_flow) = (0, [0; 3]);
        for victim in victims {
            let worker = node.worker_pid("s");
            let moment = limit + random.u64(1..step / 2);
            limit += step;
            twins.iter_mut().for_each(|twin| twin.allow(limit));
            wait_until("progress", || twins.iter().any(|twin| twin.acknowledged() >= moment));
            let reached = match twins.get_mut(victim) {
                Some(twin) => twin.kill_and_restart(limit),
                None => {
                    self.kill_worker(node, worker);
                    let reached = twins.iter().map(Twin::acknowledged).min().unwrap();
                    wait_until("the death to be noticed", || node.stream("s")["pid"] != worker);
                    reached
                }
            };
            mid_flow[victim] += u32::from(reached < limit - 100);
        }
        assert!(!mid_flow.contains(&0), "too few kills came in mid-flow: {mid_flow:?}");
    }

    fn kill_worker(self, node: &Node, worker: u32) {
        if self.deletes_checkpoint {
            // Stopped, it can neither write another nor be replaced by one that reads this.
            let checkpoint = node.log_path("s").join("checkpoint");
            wait_until("a checkpoint", || checkpoint.exists());
            signal(worker, Signal::SIGSTOP);
            fs::remove_file(checkpoint).unwrap();
        }
        signal(worker, Signal::SIGKILL);
    }

    /// Checks that a subscriber gets each message that either twin sends, once and unchanged.
    fn check_delivery(self, client: &Client, until_end: bool) {
        let is_sent = |id| id > 0 && (self.sends(0, id) || self.sends(1, id));
        let mut due = Vec::from_iter((0..=MESSAGES).map(is_sent));
        let mut left = due.iter().filter(|it| **it).count();
        let builder = client.subscriber("s").start(Start::Earliest).until_end(until_end);
        let check = async {
            let mut subscriber = loop {
                match builder.clone().connect().await {
                    // The proxy can break a first connection, which looks like a wrong address.
                    Err(error) if error.kind() == ErrorKind::Unreachable => {}
                    connected => break connected.unwrap(),
                }
            };
            let mut position = 0;
            while until_end || left > 0 {
                match subscriber.next().await.unwrap() {
                    Some(Event::Message(message)) => {
                        let id = message.id();
                        position += 1;
                        assert_eq!(message.position().get(), position);
                        assert_eq!(message.payload(), id.to_le_bytes());
                        assert!(std::mem::take(&mut due[id as usize]), "{id} came twice");
                        left -= 1;
                    }
                    Some(event @ (Event::Gap(_) | Event::Reset(_))) => panic!("{event:?}"),
                    Some(_) => {}
                    None => break,
                }
            }
        };
        let runtime = Runtime::new().unwrap();
        runtime.block_on(async { tokio::time::timeout(PATIENCE * 2, check).await }).unwrap();
        assert_eq!(left, 0, "the first one missing is {:?}", due.iter().position(|it| *it));
    }

    fn be_twin(self, role: &str) {
        let [index, endpoint, after] = role.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let (index, mut id) = (index.parse().unwrap(), after.parse::<u64>().unwrap());
        Runtime::new().unwrap().block_on(async {
            let builder = Client::for_worker(endpoint).unwrap().publisher("s").dedup("g");
            let builder = builder.buffer_bytes(128 << 10).timeout(PATIENCE);
            let publisher = Arc::new(builder.connect_lazily().unwrap());
            let watched = publisher.clone();
            tokio::spawn(async move {
                let mut count = 0;
                while let Ok(totals) = watched.flush_to(count + 1).await
                    && totals.acknowledged > count
                {
                    count = totals.acknowledged;
                    println!("{ACKNOWLEDGED}{};", totals.acknowledged_id.unwrap());
                }
            });
            for limit in stdin().lines().map(|line| line.unwrap().parse().unwrap()) {
                while id < limit {
                    id += 1;
                    if self.sends(index, id) {
                        let (payload, header) = (id.to_le_bytes(), Header::new().id(id));
                        publisher.publish_with("A.B", &payload, header).await.unwrap();
                    }
                }
            }
            let totals = publisher.close().await.unwrap();
            assert_eq!(totals.stored + totals.duplicates, totals.published);
        });
    }
}

struct Twin {
    index: u64,
    endpoint: String,
    /// The id that this run began after.
    after: u64,
    process: Process,
    limits: PipeWriter,
}

impl Twin {
    fn start(index: u64, endpoint: &str, after: u64) -> Self {
        let (input, limits) = pipe().unwrap();
        // This path holds even if a build replaces the binary meanwhile.
        let mut command = Command::new("/proc/self/exe");
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        command.env(ROLE, format!("{index} {endpoint} {after}"));
        let process = Process::spawn_with(&mut command, input.into());
        Self { index, endpoint: endpoint.to_owned(), after, process, limits }
    }

    fn allow(&mut self, limit: u64) {
        let written = self.limits.write_all(format!("{limit}\n").as_bytes());
        assert!(written.is_ok(), "a twin has died:\n{}", self.process.stderr());
    }

    /// A line that lacks its semicolon is still being written.
    fn acknowledged(&self) -> u64 {
        let output = String::from_utf8(self.process.stdout()).unwrap();
        let mut ids = output.rsplit(ACKNOWLEDGED).filter_map(|it| it.split_once(';'));
        ids.find_map(|(id, _)| id.parse().ok()).unwrap_or(self.after)
    }

    /// Gives the last acknowledged id, after which the next run begins.
    fn kill_and_restart(&mut self, limit: u64) -> u64 {
        assert!(is_alive(self.process.pid()), "a twin has died:\n{}", self.process.stderr());
        signal(self.process.pid(), Signal::SIGKILL);
        self.process.finish();
        *self = Self::start(self.index, &self.endpoint, self.acknowledged());
        self.allow(limit);
        self.after
    }

    fn finish(mut self) {
        self.allow(MESSAGES);
        drop(self.limits);
        self.process.finish().success();
    }
}
