//! What is published. A message's content follows from its source and id, so anyone can check it.

/// A message's identity. Each run of a plain publisher is a source, whose ids count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub source: u64,
    pub id: u64,
}

/// The source that the twins share.
pub const TWINS: u64 = 0;
/// The last message of a run. It matches [`FILTER`].
pub const END: Key = Key { source: 1, id: 1 };
pub const FILTER: &str = "*.B";

pub const TOPICS: [&str; 3] = ["T.A", "T.B", "T.C"];

/// The table, which owns the last topic. A row has its key as `n`, and its payload as `body`.
pub const TABLE: &str = "c";
pub const TABLES: &str =
    "tables: {c: {topic: T.C, columns: {time: timestamp, sym: symbol, n: int64, body: bytes}}}";

/// The sources from this one on are q feeds, which publish only rows.
const FIRST_Q_SOURCE: u64 = 1 << 12;

pub fn q_source(run: u64, connection: u64) -> u64 {
    assert!(run < FIRST_Q_SOURCE);
    connection * FIRST_Q_SOURCE + run
}

impl Key {
    /// Its topic's index in [`TOPICS`].
    pub fn topic_index(self) -> usize {
        if self.source < FIRST_Q_SOURCE { (self.id % 3) as usize } else { 2 }
    }

    pub fn topic(self) -> &'static str {
        TOPICS[self.topic_index()]
    }

    pub fn is_row(self) -> bool {
        self.topic() == "T.C"
    }

    pub fn number(self) -> i64 {
        (self.source << 32 | self.id) as i64
    }

    pub fn of_number(number: i64) -> Self {
        Self { source: number as u64 >> 32, id: number as u32 as u64 }
    }

    pub fn of_payload(payload: &[u8]) -> Self {
        let [source, id] = [0, 1].map(|it| u64::from_le_bytes(payload.as_chunks().0[it]));
        Self { source, id }
    }

    pub fn matches_filter(self) -> bool {
        self.topic() == "T.B"
    }

    pub fn payload(self) -> Vec<u8> {
        let unit = [self.source.to_le_bytes(), self.id.to_le_bytes()].concat();
        unit.repeat(1 + (self.id % 20) as usize)
    }
}

/// Each twin misses ids that the other has.
pub fn twin_sends(twin: u64, id: u64) -> bool {
    id % 50 != twin * 25
}
