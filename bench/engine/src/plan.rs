//! What a benchmark run sends, and when.
//!
//! Messages are numbered from 0, and publishers and topics take the numbers in turn. A message's
//! topic and payload follow from its number, so a receiver can check it without keeping a copy.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use tp_client::{Encoding, Fields, Timestamp, Value};

/// The prefix of the topics in [`Format::Headers`]. No other data should use it.
pub const BENCH_PREFIX: &str = "tpo.bench.";

/// The prefix of the topics in the other formats.
pub const TRADE_PREFIX: &str = "TRADE.NYSE.";

/// Payloads start at this many different offsets in one buffer of random bytes.
const NOISE_OFFSETS: usize = 4096;

const NUMBER_BYTES: usize = size_of::<u32>();

/// An unpaced run times one message in this many, since reading the clock for each would slow it.
const UNPACED_SAMPLING: u64 = 64;

/// What a payload holds, and how a receiver learns a message's number.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    /// The number in 32 bits, and then random bytes. Any server can carry this.
    #[default]
    Numbered,
    /// A trade as typed fields, one of which is the number.
    Ticks,
    /// Only random bytes, of any size. The origin and id in tpo's header give the number, so other
    /// programs' messages can be told apart and ignored.
    Headers,
}

/// The settings of a run.
#[derive(Default)]
pub struct Load {
    pub messages: u64,
    pub format: Format,
    /// The bytes in each payload.
    pub size: usize,
    pub topics: u32,
    pub publishers: u32,
    /// In [`Format::Headers`], an origin for each publisher, which no other run may share.
    pub origins: Vec<String>,
    pub subscribers: u32,
    /// Messages a second, over all publishers. Each message is timed from when it was due.
    pub rate: Option<u64>,
    /// Publishers stay within about this many messages of the slowest subscriber.
    pub lead: Option<u64>,
    /// The subscribers are spread over this many threads, and over at least one.
    pub subscriber_threads: u32,
    /// Each subscriber takes one topic, rather than all.
    pub own_topics: bool,
    /// Each payload that the server carries is a [pack](crate::pack) of many messages.
    pub is_packed: bool,
    /// Each publisher waits for an acknowledgement after every message.
    pub waits_for_acks: bool,
    /// Empty messages are sent first, until every subscriber has had one. Multicast promises
    /// nothing until a receiver has heard the sender, nor a route until the subscription has
    /// crossed it.
    pub sends_probes: bool,
    /// The run fails if it makes no progress for this long, with an error that ends in the advice.
    pub stall_timeout: Duration,
    pub stall_advice: &'static str,
    /// Runs first on the subscribers' first thread, which starts any others.
    pub receiver_setup: Option<Box<dyn Fn() -> Result<()> + Send + Sync>>,
}

pub struct Plan {
    pub load: Load,
    topics: Vec<String>,
    noise: Vec<u8>,
    start: OnceLock<(Instant, Timestamp)>,
    has_failed: AtomicBool,
}

/// Buffers that are reused from one message to the next.
#[derive(Default)]
pub struct Scratch {
    bytes: Vec<u8>,
    tick: Fields,
}

impl Plan {
    pub fn new(load: Load) -> Self {
        let mut noise = vec![0; load.size + NOISE_OFFSETS];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let topic = |index| match load.format {
            Format::Headers => format!("{BENCH_PREFIX}{index}"),
            _ => format!("{TRADE_PREFIX}{index:05}"),
        };
        let topics = (0..load.topics).map(topic).collect();
        Self { load, topics, noise, start: OnceLock::new(), has_failed: false.into() }
    }

    #[inline]
    pub fn topic(&self, number: u64) -> &str {
        &self.topics[(number % self.topics.len() as u64) as usize]
    }

    #[inline]
    pub fn payload<'a>(
        &'a self,
        number: u64,
        scratch: &'a mut Scratch,
    ) -> Result<(Encoding, &'a [u8])> {
        scratch.bytes.clear();
        match self.load.format {
            Format::Numbered => {
                scratch.bytes.extend_from_slice(&(number as u32).to_le_bytes());
                scratch.bytes.extend_from_slice(self.noise(number, NUMBER_BYTES));
                Ok((Encoding::RAW, &scratch.bytes))
            }
            Format::Ticks => {
                self.fill_tick(number as u32, &mut scratch.tick);
                scratch.tick.encode_into(&mut scratch.bytes)?;
                Ok((Encoding::FIELDS, &scratch.bytes))
            }
            Format::Headers => Ok((Encoding::RAW, self.noise(number, 0))),
        }
    }

    /// The random bytes that fill a payload after its first `prefix` bytes.
    #[inline]
    pub(crate) fn noise(&self, number: u64, prefix: usize) -> &[u8] {
        &self.noise[number as usize % NOISE_OFFSETS..][..self.load.size - prefix]
    }

    fn fill_tick(&self, number: u32, tick: &mut Fields) {
        let symbol = &self.topic(number.into())[TRADE_PREFIX.len()..];
        tick.set("seq", number);
        match tick.get_mut("sym") {
            Some(Value::Text(text)) => symbol.clone_into(text),
            _ => tick.set("sym", symbol),
        }
        let nanos = 1_767_623_400_000_000_000 + i64::from(number) * 997;
        tick.set("time", Timestamp::from_nanos(nanos));
        tick.set("price", 100.0 + f64::from(number % 5000) / 100.0);
        tick.set("size", 100 * (1 + number % 50));
        tick.set("buy", number.is_multiple_of(3));
    }

    /// Returns the number that a payload carries, if the payload is exactly as it was sent.
    #[inline(always)]
    pub fn identify(&self, payload: &[u8], scratch: &mut Scratch) -> Option<u64> {
        if self.load.format == Format::Ticks {
            return self.identify_tick(payload, scratch);
        }
        let (number, rest) = payload.split_first_chunk()?;
        let number = u32::from_le_bytes(*number).into();
        (rest == self.noise(number, NUMBER_BYTES)).then_some(number)
    }

    fn identify_tick(&self, payload: &[u8], scratch: &mut Scratch) -> Option<u64> {
        let tick = Fields::decode(payload).ok()?;
        let number = tick.get("seq")?.as_u64()?;
        self.fill_tick(number.try_into().ok()?, &mut scratch.tick);
        (tick == scratch.tick).then_some(number)
    }

    /// Tells the run's other threads to stop.
    pub(crate) fn fail(&self) {
        self.has_failed.store(true, Relaxed);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// When the run started. The first call starts it.
    pub(crate) fn started(&self) -> &(Instant, Timestamp) {
        self.start.get_or_init(|| (Instant::now(), Timestamp::now()))
    }

    /// When a message is due to be sent, in a paced run.
    #[inline]
    pub(crate) fn due(&self, number: u64) -> Option<Instant> {
        let rate = u128::from(self.load.rate?);
        let nanos = u128::from(number) * 1_000_000_000 / rate;
        Some(self.started().0 + Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX)))
    }

    /// Converts an instant to a header's time, which reads as the wall clock's but never steps.
    pub(crate) fn timestamp(&self, instant: Instant) -> Timestamp {
        let (began, wall) = *self.started();
        wall.plus(instant - began)
    }

    /// The number of the message that has this id, counting from 1, in a publisher's own order.
    pub(crate) fn number(&self, publisher: usize, id: u64) -> u64 {
        id.wrapping_sub(1).wrapping_mul(self.load.publishers.into()).wrapping_add(publisher as u64)
    }

    /// Whether the message with this id is timed, in [`Format::Headers`].
    pub(crate) fn is_sampled(&self, id: u64) -> bool {
        self.load.rate.is_some() || id % UNPACED_SAMPLING == 1
    }
}
