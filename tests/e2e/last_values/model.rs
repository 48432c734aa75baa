//! Drives a real stream at random, and holds its topics, snapshots and conflating subscribers to a
//! plain list of its messages. `TPO_MODEL_SEED` repeats a run's choices, though not its timing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tp_client::{Client, Event, Header, Message, Start, Subscriber};

use super::until_caught_up;
use crate::harness::{Node, PATIENCE};

/// A small ring and small segments, of which retention keeps a few.
pub const KEYS: &str = "bufferSize: 40, segmentSize: 4KiB, retention: {size: 24KiB}";

const CHOICES: [&[&str]; 5] = [&[">"], &["A.>"], &["*.0", "*.1"], &["B.>", "rare.>"], &[]];

fn matches(filters: &[&str], topic: &str) -> bool {
    filters
        .iter()
        .any(|it| it.parse::<tp_proto::subject::Filter>().unwrap().matches(topic.as_bytes()))
}

struct Stored {
    topic: String,
    /// For a twin's message, how often the group had been reset, and its id.
    order: Option<(u64, u64)>,
}

/// What the stream has been sent. A message's payload begins with its position.
#[derive(Default)]
struct Log {
    messages: Vec<Stored>,
}

impl Log {
    fn next(&self) -> u64 {
        self.messages.len() as u64 + 1
    }

    fn topic(&self, position: u64) -> &str {
        &self.messages[position as usize - 1].topic
    }

    /// Each topic's count and the position of its last value, in a log of just these positions.
    fn topics(&self, positions: std::ops::Range<u64>) -> BTreeMap<&str, (u64, u64)> {
        let (mut topics, order) = (BTreeMap::new(), |at: u64| self.messages[at as usize - 1].order);
        for position in positions {
            let (count, last) = topics.entry(self.topic(position)).or_insert((0, position));
            *count += 1;
            let both = order(*last).zip(order(position));
            if !both.is_some_and(|(old, new)| old.0 == new.0 && old.1 > new.1) {
                *last = position;
            }
        }
        topics
    }

    /// Whether a message became its topic's last value on arriving in a log that began at `oldest`.
    fn displaced(&self, oldest: u64, position: u64) -> bool {
        self.topics(oldest.min(position)..position + 1)[self.topic(position)].1 == position
    }
}

/// A subscriber that began with a snapshot, and the table of last values that it has built.
struct Board {
    subscriber: Subscriber,
    conflates: bool,
    filters: &'static [&'static str],
    values: BTreeMap<String, u64>,
    /// The position after all that it has been given or told of.
    next: u64,
    is_in_snapshot: bool,
    /// Whether `CaughtUp` has come since it last changed its filters.
    is_settled: bool,
    last_roll: Option<u64>,
    may_repeat: BTreeSet<u64>,
}

impl Board {
    async fn connect(client: &Client, random: &mut Rng, conflates: bool) -> Self {
        let filters = random.choice(CHOICES).unwrap();
        let builder = client.subscriber("s").filters(filters).direct(random.bool());
        let subscriber =
            builder.start(Start::Snapshot).conflate(conflates).connect().await.unwrap();
        let (values, last_roll, may_repeat) = Default::default();
        let (next, is_in_snapshot, is_settled) = (1, true, false);
        Self {
            subscriber,
            conflates,
            filters,
            values,
            next,
            is_in_snapshot,
            is_settled,
            last_roll,
            may_repeat,
        }
    }

    /// Nothing that matches may be left out on the way to `position`, once the snapshot is over.
    fn reach(&mut self, log: &Log, position: u64) {
        let missed = (self.next..position).find(|&it| matches(self.filters, log.topic(it)));
        assert!(self.conflates || self.is_in_snapshot || missed.is_none(), "it missed {missed:?}");
        self.next = self.next.max(position);
    }

    fn take_message(&mut self, log: &Log, oldest: u64, message: &Message) {
        let (position, topic) = (message.position().get(), message.topic());
        assert_eq!(message.text().unwrap().trim_end().parse(), Ok(position));
        assert!(topic == log.topic(position) && matches(self.filters, topic), "{message:?}");
        let is_backfill = position < self.next;
        assert!(!is_backfill || !self.is_settled, "{message:?} is out of order");
        let is_repeat = self.values.get(topic) == Some(&position);
        assert!(!is_repeat || self.may_repeat.contains(&position), "{message:?} is repeated");
        let is_last_value = self.conflates || self.is_in_snapshot || is_backfill;
        assert!(!is_last_value || log.displaced(oldest, position), "{message:?} came late");
        if is_last_value || log.displaced(1, position) {
            self.values.insert(topic.to_owned(), position);
        }
        self.reach(log, position);
        self.next = self.next.max(position + 1);
    }

    /// Takes up to `count` events, of those that have arrived.
    async fn read(&mut self, stream: &Stream, count: usize) {
        let arrived = std::iter::from_fn(|| {
            Some((self.subscriber.try_next().unwrap()?, self.subscriber.bookmark().next().get()))
        });
        let events = Vec::from_iter(arrived.take(count));
        let oldest = if events.is_empty() { 1 } else { stream.oldest().await };
        for (event, next) in events {
            match event {
                Event::Message(message) => self.take_message(&stream.log, oldest, &message),
                Event::CaughtUp => {
                    self.reach(&stream.log, next);
                    (self.is_in_snapshot, self.is_settled) = (false, true);
                }
                Event::Roll(roll) => {
                    assert!(!self.is_in_snapshot, "{roll:?}");
                    assert!(self.last_roll.is_none_or(|it| it + 1 == roll.number), "{roll:?}");
                    self.last_roll = Some(roll.number);
                }
                Event::Gap(gap) => {
                    assert!(!self.is_in_snapshot && gap.last.get() < oldest, "{gap:?}");
                    self.reach(&stream.log, gap.first.get());
                    (self.next, self.last_roll) = (gap.last.get() + 1, None);
                }
                other => panic!("{other:?}"),
            }
        }
    }

    /// Reads to the end of the stream, where it must have every last value that the log has.
    async fn settle(&mut self, stream: &Stream) {
        let (log, deadline) = (&stream.log, Instant::now() + PATIENCE);
        while !self.is_settled || self.subscriber.bookmark().next().get() < log.next() {
            assert!(Instant::now() < deadline, "it stopped at {}", self.subscriber.bookmark());
            tokio::time::sleep(Duration::from_millis(2)).await;
            self.read(stream, usize::MAX).await;
        }
        self.reach(log, log.next());
        let oldest = stream.oldest().await;
        for (topic, (_, last)) in log.topics(1..log.next()) {
            if last >= oldest && matches(self.filters, topic) {
                assert_eq!(self.values.get(topic), Some(&last), "{topic}");
            }
        }
    }

    async fn act(&mut self, stream: &Stream, random: &mut Rng) {
        match random.u8(..10) {
            0 => *self = Self::connect(&stream.client, random, self.conflates).await,
            1 => _ = (self.subscriber.pause(), self.subscriber.resume()),
            2 | 3 => {
                let filters = random.choice(CHOICES).unwrap();
                let at = self.subscriber.set_filters(filters).unwrap();
                self.reach(&stream.log, at.get());
                // Between two changes in quick succession, a value may come twice.
                let is_settled = std::mem::take(&mut self.is_settled);
                self.values.retain(|topic, _| matches(filters, topic));
                if !is_settled {
                    self.may_repeat.extend(self.values.values());
                }
                self.filters = filters;
            }
            4 | 5 => self.settle(stream).await,
            _ => self.read(stream, random.usize(1..30)).await,
        }
    }
}

struct Stream {
    client: Client,
    log: Log,
    resets: u64,
    highest_id: u64,
    skipped_ids: BTreeSet<u64>,
}

impl Stream {
    async fn oldest(&self) -> u64 {
        let subscriber = self.client.subscriber("s").filters([""; 0]).start(Start::Earliest);
        subscriber.connect().await.unwrap().bookmark().next().get()
    }

    /// Publishes as a plain feed, as a twin that skips some ids, or as one that fills those in.
    async fn publish(&mut self, random: &mut Rng) {
        let (count, mut builder) = (random.usize(1..40), self.client.publisher("s"));
        let ids: Vec<Option<u64>> = match random.u8(..4) {
            0 => vec![None; count],
            1 => self.skipped_ids.extract_if(.., |_| random.bool()).map(Some).collect(),
            _ => (0..count).map(|_| Some(self.skip_ahead(random))).collect(),
        };
        if ids.iter().any(Option::is_some) {
            builder = builder.origin("feed").dedup("twins");
        }
        let publisher = builder.connect().await.unwrap();
        for id in ids {
            let (kind, kinds) = [("A", 3), ("A", 3), ("B", 9), ("rare", 90)][random.usize(..4)];
            let topic = format!("{kind}.{}", random.u8(..kinds));
            let width = if random.u8(..40) == 0 { 700 } else { 1 };
            let payload = format!("{:<width$}", self.log.next());
            let header = id.map_or(Header::new(), |id| Header::new().id(id));
            publisher.publish_with(&topic, payload.as_str(), header).await.unwrap();
            self.log.messages.push(Stored { topic, order: id.map(|id| (self.resets, id)) });
        }
        publisher.close().await.unwrap();
    }

    fn skip_ahead(&mut self, random: &mut Rng) -> u64 {
        let id = self.highest_id + random.u64(1..4);
        self.skipped_ids.extend(self.highest_id + 1..id);
        self.highest_id = id;
        id
    }

    async fn reset_group(&mut self) {
        if self.highest_id > 0 {
            self.client.admin("s").reset_group("twins", None).await.unwrap();
            (self.resets, self.highest_id, self.skipped_ids) =
                (self.resets + 1, 0, BTreeSet::new());
        }
    }

    /// Checks a snapshot, the list of topics and the last few messages, all exactly.
    async fn check_present(&self, filters: &[&str], last: usize) {
        let stored = self.client.subscriber("s").filters(filters).until_end(true);
        let read = async |start| {
            let mut subscriber = stored.clone().start(start).connect().await.unwrap();
            let mut positions = Vec::new();
            while let Some(event) = super::next(&mut subscriber).await {
                if let Event::Message(message) = event {
                    positions.push(message.position().get());
                }
            }
            positions
        };
        loop {
            let oldest = self.oldest().await;
            let mut snapshot = stored.clone().start(Start::Snapshot).connect().await.unwrap();
            let snapshot = until_caught_up(&mut snapshot).await;
            let listed = self.client.admin("s").topics(filters).await.unwrap();
            let (replayed, tail) =
                (read(Start::Earliest).await, read(Start::Last(last as u64)).await);
            if oldest != self.oldest().await {
                continue;
            }
            let positions = oldest..self.log.next();
            let mut topics = self.log.topics(positions.clone());
            topics.retain(|topic, _| matches(filters, topic));
            let listed = listed.iter().map(|it| (&*it.name, (it.messages, it.position.get())));
            assert_eq!(Vec::from_iter(listed), Vec::from_iter(topics.clone()));
            let mut values = Vec::from_iter(topics.iter().map(|it| (it.0.to_string(), it.1.1)));
            values.sort_by_key(|it| it.1);
            assert_eq!(snapshot, values);
            let all = Vec::from_iter(positions.filter(|&it| matches(filters, self.log.topic(it))));
            assert_eq!(replayed, all);
            assert_eq!(tail, all[all.len().saturating_sub(last)..]);
            return;
        }
    }
}

/// Runs one seed against the nodes at `addresses`. `disrupt` ends the stream's worker somehow.
pub async fn run(addresses: &str, mut disrupt: impl FnMut()) {
    const STEPS: usize = 600;
    let given = std::env::var("TPO_MODEL_SEED").ok();
    let seed = given.map_or_else(|| fastrand::u64(..), |seed| seed.parse().unwrap());
    // The test runner shows this only on failure.
    println!("TPO_MODEL_SEED={seed}");
    let (mut random, client) = (Rng::with_seed(seed), Client::new(addresses).unwrap());
    let (log, resets, highest_id, skipped_ids) = Default::default();
    let mut stream = Stream { client, log, resets, highest_id, skipped_ids };
    let mut boards = Vec::new();
    for conflates in [false, true, false, true] {
        boards.push(Board::connect(&stream.client, &mut random, conflates).await);
    }
    for step in 1..=STEPS {
        match random.u8(..40) {
            _ if step % (STEPS / 4 + 1) == 0 => disrupt(),
            0 => _ = stream.client.admin("s").roll().await.unwrap(),
            1 => stream.reset_group().await,
            2..14 => stream.publish(&mut random).await,
            14..18 => {
                stream.check_present(random.choice(CHOICES).unwrap(), random.usize(1..300)).await
            }
            _ => random.choice(&mut boards).unwrap().act(&stream, &mut random).await,
        }
    }
    for board in &mut boards {
        board.settle(&stream).await;
    }
    let deadline = Instant::now() + PATIENCE;
    while stream.oldest().await == 1 {
        assert!(Instant::now() < deadline, "retention never ran");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    stream.check_present(&[">"], 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn snapshots_and_conflation_follow_the_model_through_restarts() {
    let node = Node::start(&format!("streams: [{{name: s, {KEYS}}}]"));
    run(&node.address(), || _ = node.kill_worker("s")).await;
}
