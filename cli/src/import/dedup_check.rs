//! Checks that the rows which `tpo import --dedup` would drop really match the stored messages.
//!
//! A dedup group knows only ids, so it would drop another table's rows just as it drops a repeat.
//! This check reads the stream alongside the table, since both have an origin's ids in rising
//! order. Messages that were stored late are out of that order, and need a second pass.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use tp_client::{
    Event, Fields, Message, Position, Start, Subscriber, SubscriberBuilder, Timestamp, Watermark,
};

use super::difference::loosely;
use super::read_ahead::Row;

/// The most messages that a pass remembers while it looks for another.
const MAX_AHEAD: usize = 200_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    /// Its id is above the watermark.
    New,
    Same,
    /// Its id is below the watermark, but no message with it was found.
    Unknown,
    Differs(Position),
}

struct Stored {
    digest: u64,
    time: Timestamp,
    position: Position,
}

/// The origin whose messages are compared, and the stream that holds them.
struct Search {
    origin: String,
    /// Ids rise within a source. That is each topic if this is set, and otherwise the whole origin,
    /// under the empty name.
    per_topic: bool,
    /// This is `None` if any row may be stored.
    watermarks: Option<HashMap<String, u64>>,
    hasher: RandomState,
    /// Whether an integer equals the same number as a float.
    is_loose: bool,
    /// This is `None` with `--trust-ids`.
    stream: Option<SubscriberBuilder>,
}

impl Search {
    fn digest(&self, topic: &str, payload: &[u8]) -> u64 {
        match self.is_loose.then(|| Fields::decode(payload).ok()).flatten() {
            Some(fields) => self.hasher.hash_one((
                topic,
                Vec::from_iter(fields.iter().map(|(name, it)| (name, loosely(it)))),
            )),
            None => self.hasher.hash_one((topic, payload)),
        }
    }

    fn source<'a>(&self, topic: &'a str) -> &'a str {
        if self.per_topic { topic } else { "" }
    }
}

#[derive(Default)]
struct Pass {
    wants_late: bool,
    subscriber: Option<Subscriber>,
    /// The last position that it has read, after which a new subscriber goes on.
    position: Option<Position>,
    has_ended: bool,
    may_reopen: bool,
    read_error: Option<String>,
    /// Each source's highest id so far.
    reached: HashMap<u64, u64>,
    /// Messages that were read ahead, keyed by a hash of their source and id.
    ahead: HashMap<u64, Stored>,
}

pub struct DedupCheck {
    search: Search,
    passes: Vec<Pass>,
    /// The position of the last row that was found.
    pub found_at: Option<Position>,
}

impl DedupCheck {
    /// Returns `None` if the group has no watermark for `origin`. The files of one import lie one
    /// after another in the stream, so the search begins `after` the previous one's rows.
    pub fn new(
        (origin, per_topic): (&str, bool),
        watermarks: &[Watermark],
        stream: Option<SubscriberBuilder>,
        after: Option<Position>,
    ) -> Option<Self> {
        let own = watermarks.iter().filter(|it| it.origin == origin);
        let watermarks: HashMap<_, _> =
            own.map(|it| (it.topic.clone().unwrap_or_default(), it.id)).collect();
        let mut check = Self::of_every_row((origin, per_topic), stream);
        check.passes.splice(..0, after.map(|_| Pass { position: after, ..Pass::default() }));
        check.search.watermarks = Some(Some(watermarks).filter(|it| !it.is_empty())?);
        Some(check)
    }

    pub fn of_every_row(
        (origin, per_topic): (&str, bool),
        stream: Option<SubscriberBuilder>,
    ) -> Self {
        let hasher = RandomState::default();
        let search = Search {
            origin: origin.into(),
            per_topic,
            watermarks: None,
            hasher,
            is_loose: false,
            stream,
        };
        let passes = [false, true].map(|wants_late| Pass { wants_late, ..Pass::default() });
        Self { search, passes: passes.into(), found_at: None }
    }

    /// Starts again, and from now on takes an integer to equal the same number as a float.
    pub fn loosen(&mut self) {
        self.search.is_loose = true;
        self.passes = [false, true].map(|wants_late| Pass { wants_late, ..Pass::default() }).into();
    }

    pub fn is_loose(&self) -> bool {
        self.search.is_loose
    }

    /// Lets it read what the stream has stored since it came to the end.
    pub fn refresh(&mut self) {
        self.passes.iter_mut().for_each(|it| it.may_reopen = it.read_error.is_none());
    }

    /// The highest id that the row's source had when the import began.
    pub fn watermark(&self, row: Row<'_>) -> Option<u64> {
        self.search.watermarks.as_ref()?.get(self.search.source(row.topic)).copied()
    }

    pub async fn compare(&mut self, row: Row<'_>) -> Comparison {
        let search = &self.search;
        if search.watermarks.is_some() && self.watermark(row).is_none_or(|it| row.id > it) {
            return Comparison::New;
        }
        let (digest, mut comparison) = (search.digest(row.topic, row.payload), Comparison::Unknown);
        for pass in &mut self.passes {
            match pass.find(search, row).await {
                Some(it) if it.digest == digest && row.time.is_none_or(|time| time == it.time) => {
                    self.found_at = Some(it.position);
                    return Comparison::Same;
                }
                // The id may have been used again since a reset.
                Some(it) => comparison = Comparison::Differs(it.position),
                None => {}
            }
        }
        comparison
    }

    /// Why some of the stream could not be read.
    pub fn read_error(&self) -> Option<&str> {
        self.passes.iter().find_map(|it| it.read_error.as_deref())
    }

    pub async fn stored_at(&self, position: Position) -> Option<Message> {
        let stream = self.search.stream.clone()?.start(Start::Position(position));
        match stream.connect().await.ok()?.next().await.ok()?? {
            Event::Message(message) => Some(message),
            _ => None,
        }
    }
}

impl Pass {
    async fn find(&mut self, search: &Search, row: Row<'_>) -> Option<Stored> {
        let source = search.hasher.hash_one(search.source(row.topic));
        loop {
            if let Some(stored) = self.ahead.remove(&search.hasher.hash_one((source, row.id))) {
                return Some(stored);
            }
            let is_passed =
                !self.wants_late && self.reached.get(&source).is_some_and(|it| *it > row.id);
            if is_passed || self.ahead.len() == MAX_AHEAD || (self.has_ended && !self.may_reopen) {
                return None;
            }
            if self.has_ended || self.subscriber.is_none() {
                (self.subscriber, self.has_ended, self.may_reopen) = (None, false, false);
            }
            match self.next(search).await {
                Ok(Some(message)) => self.remember(search, &message, row.id),
                ended => {
                    (self.has_ended, self.read_error) = (true, ended.err().map(|it| it.to_string()))
                }
            }
        }
    }

    fn remember(&mut self, search: &Search, message: &Message, wanted: u64) {
        let (id, name) = (message.id(), search.source(message.topic()));
        if search.watermarks.as_ref().is_some_and(|it| !it.contains_key(name)) {
            return;
        }
        let source = search.hasher.hash_one(name);
        let is_late = self.reached.get(&source).is_some_and(|it| id <= *it);
        if !is_late {
            self.reached.insert(source, id);
        }
        // Unmatched messages of other topics must not fill the table and stall the first pass.
        if !self.wants_late && self.ahead.len() + 1 == MAX_AHEAD {
            self.ahead.clear();
        }
        if is_late == self.wants_late && (search.per_topic || id >= wanted) {
            let payload = message.row().map_or_else(|| message.payload(), |row| row.bytes());
            let digest = search.digest(message.topic(), payload);
            let stored = Stored { digest, time: message.time(), position: message.position() };
            self.ahead.insert(search.hasher.hash_one((source, id)), stored);
        }
    }

    async fn next(&mut self, search: &Search) -> Result<Option<Message>, tp_client::Error> {
        let subscriber = match (&mut self.subscriber, &search.stream) {
            (Some(subscriber), _) => subscriber,
            (none, Some(stream)) => {
                let start = self.position.map_or(Start::Earliest, Start::Position);
                none.insert(stream.clone().start(start).connect().await?)
            }
            (None, None) => return Ok(None),
        };
        while let Some(event) = subscriber.next().await? {
            if let Event::Message(message) = event
                && self.position.replace(message.position()) != Some(message.position())
                && message.origin() == search.origin
            {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }
}
