//! The publishers and subscribers, as each runs in its own process. Any error ends it with a panic.

use std::io::{self, stdin};
use std::path::Path;
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{process, thread};

use tokio::runtime::Builder;
use tokio::time::sleep;
use tp_client::{
    Client, Event, Fields, Header, Message, Payload, Position, Start, Subscriber, SubscriberBuilder,
};

use super::feed::{END, FILTER, Key, TWINS, twin_sends};
use super::journal::{self, Entry, Journal};
use super::{STREAM, q_clients};
use crate::harness::PATIENCE;

/// Tells a process which of [`CAST`] it is. See [`play`].
pub const ROLE: &str = "TPO_CHAOS_ROLE";
/// The messages that each publisher sends in a second.
const RATE: u64 = 500;
pub const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Route {
    Discovery,
    Worker,
    Proxy,
    Gateway,
}

/// Where a subscriber goes on after it was killed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resume {
    Bookmark,
    Position,
    /// At position 1, so that it reads what later workers have made of the old positions.
    Rewind,
}

#[derive(Clone, Copy)]
pub enum Job {
    Plain,
    Twin(u64),
    Subscriber {
        direct: bool,
        filtered: bool,
        resume: Resume,
    },
    /// Takes one snapshot after another.
    Snapshots,
    QFeed,
    QSubscriber,
}

impl Job {
    pub fn is_publisher(self) -> bool {
        matches!(self, Self::Plain | Self::Twin(_) | Self::QFeed)
    }
}

const fn subscriber(direct: bool, filtered: bool, resume: Resume) -> Job {
    Job::Subscriber { direct, filtered, resume }
}

/// The index of the subscriber that is never killed or stopped, and must see everything.
pub const REFERENCE: usize = 0;

/// Those that need a gateway come last.
pub const CAST: [(&str, Route, Job); 13] = [
    ("reference", Route::Worker, subscriber(false, false, Resume::Position)),
    ("direct", Route::Discovery, subscriber(true, false, Resume::Bookmark)),
    ("direct-filtered", Route::Discovery, subscriber(true, true, Resume::Position)),
    ("proxied", Route::Proxy, subscriber(false, false, Resume::Bookmark)),
    ("proxied-filtered", Route::Proxy, subscriber(false, true, Resume::Bookmark)),
    ("rewinding", Route::Discovery, subscriber(true, false, Resume::Rewind)),
    ("plain", Route::Discovery, Job::Plain),
    ("plain-proxied", Route::Proxy, Job::Plain),
    ("twin", Route::Discovery, Job::Twin(0)),
    ("twin-proxied", Route::Proxy, Job::Twin(1)),
    ("snapshots", Route::Proxy, Job::Snapshots),
    ("q-feed", Route::Gateway, Job::QFeed),
    ("q-subscriber", Route::Gateway, Job::QSubscriber),
];

pub fn now_in_millis() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// `role` is `INDEX ADDRESS SOURCE EPOCH JOURNAL`, where the twins' feed began at `EPOCH`.
/// The end of standard input ends the client, so none outlives the test.
pub fn play(role: &str) {
    let [index, address, source, epoch, path] = role.splitn(5, ' ').collect::<Vec<_>>()[..] else {
        panic!("{role}")
    };
    let ((name, route, job), path) = (CAST[index.parse::<usize>().unwrap()], Path::new(path));
    let client = match route {
        Route::Discovery => Client::new(address),
        // Only discovery can lead to a replicated stream.
        _ if address.contains(',') => Client::new(address),
        Route::Worker | Route::Proxy | Route::Gateway => Client::for_worker(address),
    };
    let client = client.unwrap().label(name);
    let input = thread::spawn(move || {
        let _ = io::copy(&mut stdin(), &mut io::sink());
        if !job.is_publisher() {
            process::exit(1);
        }
    });
    let is_over = || input.is_finished();
    Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        match job {
            Job::Plain => {
                publish(client, path, source.parse().unwrap(), None, now_in_millis(), is_over).await
            }
            Job::Twin(twin) => {
                publish(client, path, TWINS, Some(twin), epoch.parse().unwrap(), is_over).await
            }
            Job::Subscriber { direct, filtered, resume } => {
                subscribe(client, path, direct, filtered, resume).await
            }
            Job::Snapshots => take_snapshots(client, path).await,
            Job::QFeed => q_clients::feed(address, path, source.parse().unwrap(), is_over),
            Job::QSubscriber => q_clients::subscribe(address, path),
        }
    });
}

async fn publish(
    client: Client,
    path: &Path,
    source: u64,
    twin: Option<u64>,
    epoch: u64,
    is_over: impl Fn() -> bool,
) {
    let mut journal = Journal::open(path);
    let mut id = match journal::last(path) {
        Some(Entry::Acknowledged(key)) if key.source == source => key.id,
        _ => 0,
    };
    let builder = client.publisher(STREAM).origin(&source.to_string());
    let builder = if twin.is_some() { builder.dedup("twins") } else { builder };
    let publisher = builder.buffer_bytes(256 << 10).timeout(PATIENCE).connect_lazily().unwrap();
    let mut recorded = None;
    let mut record = |acknowledged: Option<u64>| {
        if let Some(id) = acknowledged.filter(|_| acknowledged != recorded) {
            journal.append(&[Entry::Acknowledged(Key { source, id })]);
            recorded = acknowledged;
        }
    };
    while !is_over() {
        // A backlog goes out at four times the rate at most, lest retention overtake the reference.
        let due = now_in_millis().saturating_sub(epoch) * RATE / 1000;
        let due = due.min(id + 4 * RATE * TICK.as_millis() as u64 / 1000);
        while id < due {
            id += 1;
            if twin.is_none_or(|twin| twin_sends(twin, id)) {
                let key = Key { source, id };
                let header = twin.map_or(Header::new(), |_| Header::new().id(id));
                let (bytes, row) = (key.payload(), Fields::new().with("n", key.number()));
                let row = row.with("body", &bytes[..]);
                let payload =
                    if key.is_row() { Payload::from(&row) } else { Payload::from(&bytes) };
                publisher.publish_with(key.topic(), payload, header).await.unwrap();
            }
        }
        sleep(TICK).await;
        let totals = publisher.totals();
        record(twin.map_or(Some(totals.acknowledged), |_| totals.acknowledged_id));
    }
    let totals = publisher.close().await.unwrap();
    assert_eq!(totals.stored + totals.duplicates, totals.published, "{totals:?}");
    record(twin.map_or(Some(totals.acknowledged), |_| totals.acknowledged_id));
}

async fn subscribe(client: Client, path: &Path, direct: bool, filtered: bool, resume: Resume) {
    let mut journal = Journal::open(path);
    let start = || match (journal::last(path), resume) {
        (Some(Entry::Place(text)), Resume::Bookmark) => Start::Bookmark(text.parse().unwrap()),
        (Some(Entry::Message(last, _) | Entry::Gap(_, last)), Resume::Position) => {
            Start::Position(Position::FIRST.plus(last))
        }
        _ => Start::Position(Position::FIRST),
    };
    if resume == Resume::Rewind {
        journal.append(&[Entry::Rewind]);
    }
    let builder = client.subscriber(STREAM).filter(if filtered { FILTER } else { ">" });
    let mut subscriber = connect(builder.direct(direct).start(start())).await;
    loop {
        let mut entries = Vec::from_iter(entry(subscriber.next().await.unwrap().unwrap()));
        while entries.len() < journal::MOST - 1
            && let Some(event) = subscriber.try_next().unwrap()
        {
            entries.extend(entry(event));
        }
        for entry in &mut entries {
            if let Entry::Gap(_, last) = *entry
                && is_in_log(&client, last).await
            {
                *entry = Entry::FalseGap(last);
            }
        }
        let has_ended = entries.iter().any(|it| matches!(it, Entry::Message(_, END)));
        if resume == Resume::Bookmark {
            entries.push(Entry::Place(subscriber.bookmark().to_string()));
        }
        if !entries.is_empty() {
            journal.append(&entries);
        }
        if has_ended {
            return;
        }
    }
}

/// A first connection does not wait for an absent node, so this tries again.
async fn connect(builder: SubscriberBuilder) -> Subscriber {
    let began = Instant::now();
    loop {
        match builder.clone().connect().await {
            Ok(subscriber) => return subscriber,
            Err(error) => assert!(began.elapsed() < PATIENCE, "{error}"),
        }
        sleep(TICK).await;
    }
}

async fn take_snapshots(client: Client, path: &Path) {
    let (mut journal, mut has_ended) = (Journal::open(path), false);
    while !has_ended {
        let mut subscriber = connect(client.subscriber(STREAM).start(Start::Snapshot)).await;
        let mut positions = [0; 3];
        loop {
            match subscriber.next().await.unwrap().unwrap() {
                Event::Message(message) => {
                    let key = key_of(&message);
                    positions[key.topic_index()] = message.position().get();
                    has_ended |= key == END;
                }
                Event::CaughtUp => break,
                other => panic!("{other:?}"),
            }
        }
        journal.append(&[Entry::Snapshot(subscriber.bookmark().next().get(), positions)]);
        sleep(5 * TICK).await;
    }
}

/// A worker that was killed before it removed a segment has that segment again until its next tick,
/// so this looks more than once. Retention takes far longer than that to reach a recent message.
async fn is_in_log(client: &Client, position: u64) -> bool {
    let mut looks = 0;
    while looks < 30 {
        if let Ok(probe) = client.subscriber(STREAM).start(Start::Earliest).connect().await {
            if probe.bookmark().next().get() > position {
                return false;
            }
            looks += 1;
        }
        sleep(std::time::Duration::from_millis(100)).await;
    }
    true
}

/// Also checks the message's content.
fn key_of(message: &Message) -> Key {
    let body = message.row().map(|it| it.get(3).to_value());
    let key = match message.row() {
        Some(row) => Key::of_number(row.get(2).as_i64().unwrap()),
        None => Key { source: message.origin().parse().unwrap(), id: message.id() },
    };
    let is_intact = message.topic() == key.topic()
        && body.is_some() == key.is_row()
        && body.unwrap_or_else(|| message.payload().into()) == key.payload().into();
    assert!(is_intact, "{message:?} is not what was published");
    key
}

fn entry(event: Event) -> Option<Entry> {
    match event {
        Event::Message(message) => Some(Entry::Message(message.position().get(), key_of(&message))),
        Event::Gap(gap) => Some(Entry::Gap(gap.first.get(), gap.last.get())),
        Event::Reset(_) => Some(Entry::Reset),
        _ => None,
    }
}
