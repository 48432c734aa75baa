//! The simulation's reference model. It records every message seen to be durable, and checks that
//! the log never loses, changes, repeats or reorders one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use tp_log::Reader;
use tp_proto::batch::BatchDecoder;
use tp_proto::position::{Cursor, Position, StreamId};
use tp_proto::record::{Kind, Record};

use crate::disk::Disk;

/// A message's origin is one byte. Twins share this one.
pub const TWINS: u8 = b'~';

/// A message's origin and id, from which its payload follows.
pub type Key = (u8, u64);

pub fn payload((origin, id): Key) -> Vec<u8> {
    vec![origin ^ id as u8; (id * 7 % 40) as usize]
}

#[derive(Clone)]
pub struct Model {
    /// Each message, or `None` for a roll, by the cursor just after it.
    history: BTreeMap<Cursor, Option<Key>>,
    stored: BTreeSet<Key>,
    rolls: u64,
    /// Positions that the simulation has destroyed, and that may therefore be holes.
    pub destroyed: Vec<Range<Position>>,
    pub head: Cursor,
}

impl Model {
    pub fn new() -> Self {
        let (history, stored) = Default::default();
        Self { history, stored, rolls: 0, destroyed: Vec::new(), head: Cursor::START }
    }

    pub fn holds(&self, key: Key) -> bool {
        self.stored.contains(&key)
    }

    /// Reads the log as a subscriber would. What is old must be unchanged, and what is new is added.
    pub fn read(&mut self, disk: &Disk, stream: StreamId, range: Range<Cursor>) -> Result<()> {
        let Range { start: mut from, end: until } = range;
        ensure!(until >= self.head, "the log went back from {:?} to {until:?}", self.head);
        ensure!(from <= self.head, "the log begins at {from:?}, which nobody has seen");
        let mut reader = Reader::new(disk.clone(), stream);
        while from < until {
            for record in reader.read(from, until, 500)? {
                let envelope = record.envelope();
                ensure!(envelope.position == from.next, "{envelope:?} does not follow {from:?}");
                self.take(&record, from)?;
                from = envelope.end().unwrap_or(from);
            }
        }
        self.head = until;
        Ok(())
    }

    fn take(&mut self, record: &Record, from: Cursor) -> Result<()> {
        let envelope = record.envelope();
        if envelope.kind == Kind::Hole {
            let covers = |it: &Range<_>| it.start <= envelope.position && envelope.next() <= it.end;
            ensure!(
                self.destroyed.iter().any(covers),
                "{envelope:?} loses messages that were whole"
            );
            return Ok(());
        }
        if envelope.kind == Kind::Roll {
            return self.see(from, Cursor { next: envelope.position, roll: envelope.number }, None);
        }
        let (mut decoder, mut from) = (BatchDecoder::default(), from);
        while let Some(slot) = decoder.next(record.body())? {
            let entry = slot.entry(record.body());
            let key = (entry.origin[0], entry.id);
            ensure!(entry.payload == payload(key), "the payload of {key:?} has changed");
            let end = Cursor::at(envelope.position.plus(u64::from(slot.offset) + 1));
            self.see(std::mem::replace(&mut from, end), end, Some(key))?;
        }
        Ok(())
    }

    fn see(&mut self, from: Cursor, end: Cursor, item: Option<Key>) -> Result<()> {
        if end <= self.head {
            let was = self.history.get(&end);
            ensure!(was == Some(&item), "{end:?} held {was:?}, and now holds {item:?}");
            let skips = self.history.range(from..end).any(|(&at, _)| at > from);
            let is_excused =
                self.destroyed.iter().any(|it| (it.start..=it.end).contains(&from.next));
            ensure!(!skips || is_excused, "a roll before {end:?} has gone");
            return Ok(());
        }
        match item {
            None if end.roll == self.rolls + 1 => self.rolls += 1,
            None => bail!("roll {} follows roll {}", end.roll, self.rolls),
            Some(key @ (origin, id)) => {
                let is_in_order = origin == TWINS || id == 1 || self.holds((origin, id - 1));
                ensure!(
                    is_in_order,
                    "{key:?} is stored before the message that was sent before it"
                );
                ensure!(self.stored.insert(key), "{key:?} is stored twice");
            }
        }
        self.history.insert(end, item);
        Ok(())
    }
}
