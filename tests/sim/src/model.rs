//! The simulation's reference model. It records every message seen to be durable, and checks that
//! the log never loses, changes, repeats or reorders one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use tp_log::{Reader, Sequencer};
use tp_proto::batch::{BatchDecoder, Encoding, Entry};
use tp_proto::fields::Fields;
use tp_proto::position::{Cursor, Position};
use tp_proto::record::{Kind, Record};
use tp_proto::table::Catalog;

use crate::disk::Disk;
use crate::table;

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
    /// The position of the newest row.
    pub last_row: Option<Position>,
    /// Whether the simulation has destroyed every copy of the table's declaration.
    pub may_lack_table: bool,
}

impl Model {
    pub fn new() -> Self {
        let (history, stored, rolls, destroyed, last_row, may_lack_table) = Default::default();
        Self { history, stored, rolls, destroyed, head: Cursor::START, last_row, may_lack_table }
    }

    pub fn holds(&self, key: Key) -> bool {
        self.stored.contains(&key)
    }

    /// Reads the log as a subscriber would. What is old must be unchanged, and what is new is added.
    pub fn read(&mut self, disk: &Disk, log: &Sequencer, range: Range<Cursor>) -> Result<()> {
        let Range { start: mut from, end: until } = range;
        ensure!(until >= self.head, "the log went back from {:?} to {until:?}", self.head);
        ensure!(from <= self.head, "the log begins at {from:?}, which nobody has seen");
        let mut reader = Reader::new(disk.clone(), log.stream());
        while from < until {
            for record in reader.read(from, until, 500)? {
                let envelope = record.envelope();
                ensure!(envelope.position == from.next, "{envelope:?} does not follow {from:?}");
                self.take(&record, from, log.tables())?;
                from = envelope.end().unwrap_or(from);
            }
        }
        self.head = until;
        Ok(())
    }

    fn take(&mut self, record: &Record, from: Cursor, tables: &Catalog) -> Result<()> {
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
            if entry.topic == table::TOPIC.as_bytes() {
                self.check_row(tables, envelope.position.plus(slot.offset.into()), &entry)?;
            } else {
                ensure!(entry.payload == payload(key), "the payload of {key:?} has changed");
            }
            let end = Cursor::at(envelope.position.plus(u64::from(slot.offset) + 1));
            self.see(std::mem::replace(&mut from, end), end, Some(key))?;
        }
        Ok(())
    }

    fn check_row(&mut self, tables: &Catalog, position: Position, entry: &Entry<'_>) -> Result<()> {
        if let Some(row) = tables.row(position, entry) {
            self.last_row = self.last_row.max(Some(position));
            return table::check(entry.id, &row.to_fields());
        }
        if entry.encoding == Encoding::ROW {
            ensure!(self.may_lack_table, "the row at {position} has lost its table");
            return Ok(());
        }
        let is_earlier = tables.declared().iter().all(|it| position < it.since);
        ensure!(is_earlier, "the message at {position} is on a table's topic, and is no row");
        table::check(entry.id, &Fields::decode(entry.payload)?)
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
