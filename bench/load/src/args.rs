//! The command-line arguments of `tp-load`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use tp_bench::{Format, Load};
use tp_client::{Client, Error};

use crate::namespaces;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Server {
    Tpo,
    /// tpo's bus
    Bus,
    /// Certified delivery on tpo's bus
    Certified,
    /// tpo's kdb+ gateway
    Kdb,
    /// A daemon that speaks Rendezvous's protocol
    Rendezvous,
    Redis,
    Jetstream,
    /// JetStream with three replicas, through async-nats
    Cluster,
    Nats,
    /// A thread that passes bytes from one socket to another
    Relay,
    /// ZeroMQ's reliable multicast
    Epgm,
    /// Bare multicast datagrams
    Udp,
    /// A TCP proxy to `--address`, which holds every byte back for `--delay-millis`
    Proxy,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Work {
    /// Publish, to any live subscribers
    Publish,
    /// Read what `publish` stored, given the same options
    Replay,
    /// Make one request after another, and time each
    Request,
    /// Subscribe to another process's `publish`, and allow for a slow subscriber's losses
    Straggle,
    /// Publishes to the subscribers as one queue group
    Share,
    /// Publish for another process's `replay`, keep subscribers idle or be a proxy, until killed
    Hold,
    /// Publish and then read, one call a message, as bench/calls.c does
    Calls,
    /// Publish the trades of `--file` as rows of the table `trade`
    Rows,
    /// Publish them as typed fields
    Fields,
    /// Publish them as rows, each once a subscriber has got the one before, and time that
    LoneRows,
    /// Publish made-up rows of the table `trade`, over `--topics` symbols
    Symbols,
    /// Time the list of their topics, a snapshot and replays, given the same options
    Questions,
    /// Conflate them at `--rate`, and measure how stale that gets
    Screen,
    /// Publish a session's trades of `--topics` symbols, about 2,100 to each second of header time
    Session,
    /// Time five minutes of one of those symbols, and a full replay, given the same options
    Window,
}

#[derive(Clone, Parser)]
#[command(about)]
pub struct Args {
    pub server: Server,
    pub work: Work,
    /// The server's HOST:PORT
    #[arg(long, default_value = "")]
    pub address: String,
    #[arg(long)]
    pub messages: u32,
    /// The size of a payload
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(4..))]
    pub size: u32,
    /// Send typed trade ticks in place of bytes
    #[arg(long)]
    pub ticks: bool,
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub topics: u32,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub publishers: u32,
    #[arg(long, default_value_t = 0)]
    pub subscribers: u32,
    /// Give each subscriber one topic
    #[arg(long, conflicts_with = "publishers")]
    pub own_topics: bool,
    /// tpo: have each subscriber name its topic by a filter with a wildcard
    #[arg(long, requires = "own_topics")]
    pub wildcards: bool,
    /// Spread the subscribers over this many threads
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=64))]
    pub threads: u32,
    /// Redis and JetStream: pack 256 KiB of messages into each entry
    #[arg(long, conflicts_with_all = ["own_topics", "batches"])]
    pub packed: bool,
    /// How many entries each of a peer's connections has in flight
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    pub window: u32,
    /// Wait for each acknowledgement before the next message
    #[arg(long)]
    pub wait: bool,
    /// Messages a second. Each is timed from when it was due
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Redis: read as the consumer of a group, and acknowledge
    #[arg(long)]
    pub group: bool,
    /// Redis: how many entries one read asks for. The kdb+ gateway: how many rows a call has
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    pub count: u32,
    /// JetStream: publish in atomic batches
    #[arg(long)]
    pub batches: bool,
    /// tpo: the stream to use
    #[arg(long, default_value = "s")]
    pub stream: String,
    /// tpo: what `tpo sample` has printed
    #[arg(long)]
    pub file: Option<PathBuf>,
    /// tpo: have the worker serve a replay
    #[arg(long)]
    pub served: bool,
    /// The kdb+ gateway: have one more subscriber, which reads only once all has been published
    #[arg(long)]
    pub stopped: bool,
    /// The relay appends to this file and syncs it before it passes anything on
    #[arg(long)]
    pub sync: Option<PathBuf>,
    /// The proxy, or the relay in its place, holds every byte back for this long
    #[arg(long, conflicts_with = "sync")]
    pub delay_millis: Option<u64>,
    /// Keep within about this many messages of the slowest subscriber
    #[arg(long, conflicts_with = "own_topics")]
    pub lead: Option<u32>,
    /// Put the subscribers in this network namespace, such as /proc/PID/ns/net
    #[arg(long)]
    pub far: Option<PathBuf>,
    /// The bus and core NATS: the HOST:PORT of the subscribers' server, if it is another
    #[arg(long)]
    pub far_address: Option<String>,
    /// The bus: how many filters each subscriber has, in place of one for all topics
    #[arg(long)]
    pub filters: Option<u32>,
    /// Certified delivery: where the ledgers `sender` and `listener` go
    #[arg(long)]
    pub ledgers: Option<PathBuf>,
    /// epgm: ZMQ_RATE, in megabits a second
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(i32).range(1..=100_000))]
    pub megabits: i32,
    /// For tpo: stay on TCP, and share no memory with the server
    #[arg(long)]
    pub tcp: bool,
    /// For tpo: how long to poll shared memory before sleeping
    #[arg(long, default_value_t = 0, conflicts_with = "tcp")]
    pub spin_micros: u64,
}

impl Args {
    pub fn subscribers_address(&self) -> &str {
        self.far_address.as_ref().unwrap_or(&self.address)
    }

    pub fn client(&self, address: &str) -> Result<Client, Error> {
        let client = Client::new(address)?.spin(Duration::from_micros(self.spin_micros));
        Ok(if self.tcp { client.tcp_only() } else { client })
    }

    pub fn load(&self) -> Load {
        let far = self.far.clone();
        Load {
            messages: self.messages.into(),
            format: if self.ticks { Format::Ticks } else { Format::Numbered },
            size: self.size as usize,
            topics: self.topics,
            publishers: self.publishers,
            origins: Vec::new(),
            subscribers: self.subscribers,
            rate: self.rate.map(u64::from),
            lead: self.lead.map(u64::from),
            subscriber_threads: self.threads,
            own_topics: self.own_topics,
            is_packed: self.packed,
            waits_for_acks: self.wait,
            sends_probes: far.is_some() || self.far_address.is_some(),
            stall_timeout: Duration::from_secs(300),
            stall_advice: "look at the server's log",
            receiver_setup: Some(Box::new(move || {
                far.as_deref().map_or(Ok(()), namespaces::enter)
            })),
        }
    }
}
