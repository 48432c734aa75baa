//! Replays, recovers, repairs and extends a mutated log. A step may fail, but not panic or hang.

use std::ops::ControlFlow;

use tp_log::{Finding, LogError, Opened, Reader, commit_now};
use tp_proto::position::{Cursor, Position};
use tp_proto::time::Timestamp;

use crate::history::{self, PUBLISHERS, STREAM, at};
use crate::{Files, Memory};

/// Replays the files, recovers them, and writes on. Returns the end of the log as recovered.
pub fn exercise(files: &Files) -> Result<Cursor, LogError> {
    mend(&Memory::holding(files));
    let memory = Memory::holding(files);
    replay(&memory, Cursor::START, Cursor::at(Position::FIRST.plus(u64::MAX)));
    let opened = history::open(&memory).inspect_err(|error| {
        assert!(memory.files() == *files, "a refused log was changed: {error}");
    })?;
    let head = opened.sequencer.head();
    replay(&memory, opened.sequencer.oldest(), head);
    write_on(opened);
    Ok(head)
}

/// Inspects and repairs. A repair that succeeds leaves no damage.
fn mend(memory: &Memory) {
    let damage = || {
        let mut found = None;
        let mut visit = |finding: Finding<'_>| {
            match finding {
                Finding::Record { record, .. } => drop(tp_log::describe(record)),
                Finding::Damage(damage) => found = Some(damage),
                _ => {}
            }
            ControlFlow::Continue(())
        };
        let _ = tp_log::inspect(memory, &mut visit, &mut |_, _| {});
        found
    };
    if damage().is_some() && tp_log::repair(memory, &mut |_, _| {}).is_ok() {
        assert_eq!(damage(), None);
    }
}

fn replay(memory: &Memory, mut from: Cursor, until: Cursor) {
    let mut reader = Reader::new(memory.clone(), STREAM);
    if let Ok(found) = reader.find_time(from, until, Timestamp::from_nanos(2_000_000_000)) {
        assert!(found >= from);
    }
    while from < until
        && let Ok(records) = reader.read(from, until, 300)
    {
        let end = records.last().unwrap().envelope().end().unwrap();
        assert!(end > from, "a read went from {from:?} back to {end:?}");
        from = end;
    }
}

/// Puts each part of the recovered state to use.
fn write_on(Opened { mut sequencer, mut writer, .. }: Opened<Memory>) {
    for id in PUBLISHERS {
        let number = sequencer.tally(id).map_or(1, |tally| tally.batch.wrapping_add(1));
        let _ = sequencer.publish(None, id, history::batch(id, number, &[0, 7, 20, 7, 50]), at(2));
    }
    for group in sequencer.groups() {
        let listed = sequencer.watermarks(&group.name, 0).unwrap().count();
        assert_eq!(listed as u64, group.watermarks);
    }
    let end = sequencer.roll(at(2));
    assert!(sequencer.names(end).all(|name| name.lag < end.next.get()));
    commit_now(&mut sequencer, &mut writer).unwrap();
    sequencer.tick(at(30 * 24 * 3600));
    commit_now(&mut sequencer, &mut writer).unwrap();
}
