//! Drives a real node at random, and checks each subscriber against a plain list of what the stream
//! holds. `TPO_MODEL_SEED` repeats a run's choices, though not its timing.

use fastrand::Rng;
use tp_client::{Client, Event, Publisher, Start, Subscriber};

use crate::harness::{Node, PATIENCE};

/// Most bursts overflow this ring.
const YAML: &str = "streams: [{name: s, bufferSize: 40}]";
const TOPICS: [&str; 4] = ["A.x", "A.y", "B.x", "C"];
const STEPS: usize = 400;
const STEPS_PER_KILL: usize = 130;

/// Filters, with the topics that they match.
type Choice = (&'static [&'static str], &'static [&'static str]);

const CHOICES: [Choice; 6] = [
    (&[">"], &TOPICS),
    (&["A.>"], &["A.x", "A.y"]),
    (&["*.x"], &["A.x", "B.x"]),
    (&["C", "A.y"], &["A.y", "C"]),
    (&["D"], &[]),
    (&[], &[]),
];

#[derive(Clone, Debug, PartialEq)]
enum Entry {
    Message { position: u64, topic: String },
    Roll { number: u64, next: u64 },
}

/// A subscriber, and where the model has it.
struct Reader {
    subscriber: Subscriber,
    direct: bool,
    choice: Choice,
    is_paused: bool,
    /// How many entries of the log it has passed.
    passed: usize,
}

impl Reader {
    async fn connect(client: &Client, start: Start, choice: Choice, direct: bool) -> Self {
        let builder = client.subscriber("s").filters(choice.0.iter().copied()).start(start);
        let subscriber = builder.direct(direct).connect().await.unwrap();
        Self { subscriber, direct, choice, is_paused: false, passed: 0 }
    }

    fn wants(&self, entry: &Entry) -> bool {
        match entry {
            Entry::Message { topic, .. } => self.choice.1.contains(&topic.as_str()),
            Entry::Roll { .. } => true,
        }
    }

    /// Reads up to `count` of the entries that are due. If no more are, no more may be at hand.
    async fn read(&mut self, log: &[Entry], count: usize) {
        for _ in 0..count {
            let due = (self.passed..log.len()).find(|&at| self.wants(&log[at]));
            let Some(at) = due.filter(|_| !self.is_paused) else {
                while let Some(event) = self.subscriber.try_next().unwrap() {
                    assert!(!self.is_paused && matches!(event, Event::CaughtUp), "{event:?}");
                }
                return;
            };
            assert_eq!(self.next_entry().await, log[at]);
            self.passed = at + 1;
        }
    }

    async fn next_entry(&mut self) -> Entry {
        loop {
            let event = tokio::time::timeout(PATIENCE, self.subscriber.next()).await;
            match event.unwrap().unwrap().unwrap() {
                Event::CaughtUp => {}
                Event::Message(message) => {
                    let position = message.position().get();
                    assert_eq!(message.text(), Some(position.to_string().as_str()));
                    return Entry::Message { position, topic: message.topic().to_owned() };
                }
                Event::Roll(it) => return Entry::Roll { number: it.number, next: it.next.get() },
                other => panic!("{other:?}"),
            }
        }
    }

    /// Checks that a change took effect at a position with nothing due before it or given after it.
    fn changed_at(&mut self, log: &[Entry], at: u64) {
        let start = |entry: &Entry| match *entry {
            Entry::Message { position: start, .. } | Entry::Roll { next: start, .. } => start,
        };
        if let Some(last) = log[..self.passed].last() {
            assert!(at >= start(last) + u64::from(matches!(last, Entry::Message { .. })));
        }
        while let Some(entry) = log.get(self.passed).filter(|entry| start(entry) < at) {
            assert!(!self.wants(entry), "{entry:?} was passed over on the way to {at}");
            self.passed += 1;
        }
    }

    async fn act(&mut self, client: &Client, log: &[Entry], random: &mut Rng) {
        match random.u8(..10) {
            0 | 1 => {
                self.is_paused = !self.is_paused && random.bool();
                let at =
                    if self.is_paused { self.subscriber.pause() } else { self.subscriber.resume() };
                self.changed_at(log, at.get());
            }
            2 | 3 => {
                let choice = random.choice(CHOICES).unwrap();
                let at = self.subscriber.set_filters(choice.0.iter().copied()).unwrap();
                self.changed_at(log, at.get());
                self.choice = choice;
            }
            4 => {
                let start =
                    Start::Bookmark(self.subscriber.bookmark().to_string().parse().unwrap());
                let again = Self::connect(client, start, self.choice, self.direct).await;
                *self = Self { passed: self.passed, ..again };
            }
            _ => self.read(log, random.usize(1..200)).await,
        }
    }
}

struct Stream {
    client: Client,
    publisher: Publisher,
    log: Vec<Entry>,
    messages: u64,
    rolls: u64,
}

impl Stream {
    async fn publish(&mut self, random: &mut Rng) {
        for _ in 0..random.usize(1..120) {
            self.messages += 1;
            let (position, topic) = (self.messages, random.choice(TOPICS).unwrap());
            self.publisher.publish(topic, position.to_string().as_str()).await.unwrap();
            self.log.push(Entry::Message { position, topic: topic.to_owned() });
        }
        self.publisher.flush().await.unwrap();
    }

    async fn roll(&mut self) {
        self.client.admin("s").roll().await.unwrap();
        self.rolls += 1;
        self.log.push(Entry::Roll { number: self.rolls, next: self.messages + 1 });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_subscriber_sees_what_the_model_says_whatever_happens() {
    let given = std::env::var("TPO_MODEL_SEED").ok();
    let seed = given.map_or_else(|| fastrand::u64(..), |seed| seed.parse().unwrap());
    // The test runner shows this only on failure.
    println!("TPO_MODEL_SEED={seed}");
    let (mut random, node) = (Rng::with_seed(seed), Node::start(YAML));
    let client = Client::new(&node.address()).unwrap();
    let publisher = client.publisher("s").connect().await.unwrap();
    let mut readers = Vec::new();
    for (index, choice) in CHOICES.into_iter().take(4).enumerate() {
        readers.push(Reader::connect(&client, Start::Earliest, choice, index % 2 == 0).await);
    }
    let mut stream = Stream { client, publisher, log: Vec::new(), messages: 0, rolls: 0 };
    for step in 1..=STEPS {
        match random.u8(..20) {
            _ if step % STEPS_PER_KILL == 0 => _ = node.kill_worker("s"),
            0 => stream.roll().await,
            1..=5 => stream.publish(&mut random).await,
            _ => {
                let reader = random.choice(&mut readers).unwrap();
                reader.act(&stream.client, &stream.log, &mut random).await;
            }
        }
    }
    // Everyone is given a roll, so whatever comes wrongly before it is noticed.
    stream.roll().await;
    for reader in &mut readers {
        reader.subscriber.resume();
        reader.is_paused = false;
        reader.read(&stream.log, usize::MAX).await;
        assert_eq!(reader.passed, stream.log.len());
    }
    stream.publisher.close().await.unwrap();
}
