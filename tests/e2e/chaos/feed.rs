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

impl Key {
    pub fn topic(self) -> &'static str {
        ["T.A", "T.B", "T.C"][(self.id % 3) as usize]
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
