//! Corrupts a simulated log's synced data, and checks that the damage is detected and that a repair
//! loses nothing else.

use std::ops::{ControlFlow, Range};

use anyhow::{Result, bail, ensure};
use tp_log::{Finding, LogError, Storage};
use tp_proto::position::{Cursor, Position};

use crate::disk::{Disk, Fault};
use crate::world::World;

/// The ways in which one segment can be corrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// The bit with this number, counted from the file's start, is flipped.
    Flip(usize),
    /// Only this many bytes are left.
    Cut(usize),
    Missing,
    /// It changes names with the one before it.
    Swapped,
    /// It is replaced by the first segment of another stream.
    Foreign,
    /// The sector with this number, of 512 bytes, is zeroed.
    Wiped(usize),
    /// The byte at this offset cannot be read.
    Unreadable(usize),
    /// It is swapped, and its header is damaged too.
    SwappedAndFlipped,
}

/// Stops the worker, corrupts a random segment, and checks the repair.
pub(crate) fn corrupt_at_random(world: &mut World) -> Result<()> {
    world.stop()?;
    let segments = world.disk.segments();
    // Half of the time it is the newest, which is the one that recovery reads.
    let index = world.random.usize(..2 * segments.len()).min(segments.len() - 1);
    let size = world.disk.get(&segments[index]).map_or(1, |bytes| bytes.len());
    let damage = match world.random.u8(..10) {
        0 => Damage::Cut(world.random.usize(..size)),
        1 if index > 0 => Damage::Missing,
        2 if index > 0 => Damage::Swapped,
        3 if index > 0 => Damage::Foreign,
        4 => Damage::Wiped(world.random.usize(..size.div_ceil(512).max(2) - 1)),
        5 if index > 0 => Damage::SwappedAndFlipped,
        _ => Damage::Flip(world.random.usize(..8 * size)),
    };
    // With no checkpoint, only later envelopes can prove that a record was synced.
    let is_proven_synced = matches!(damage, Damage::Flip(bit) if bit / 8 + 64 < size);
    let keeps_checkpoint = !is_proven_synced || world.random.bool();
    corrupt_and_repair(world, index, damage, keeps_checkpoint)
}

/// Corrupts the `index`th segment of a stopped world, repairs it, and carries on.
pub fn corrupt_and_repair(
    world: &mut World,
    index: usize,
    damage: Damage,
    keeps_checkpoint: bool,
) -> Result<()> {
    ensure!(world.disk.get("checkpoint").is_some(), "a stop left no checkpoint");
    // Corruption is applied only to a fully synced disk.
    world.disk.sync()?;
    let first = world.disk.segments().swap_remove(0);
    let destroyed = corrupt(world, index, damage)?;
    if !keeps_checkpoint {
        world.disk.put("checkpoint", None);
        world.model.may_lack_table = world.disk.segments().len() == 1;
    }
    ensure!(damage_count(&world.disk)? > 0, "{damage:?} in segment {index} was not noticed");
    check_is_never_silent(world, &world.disk.fork())?;

    world.model.destroyed.push(destroyed);
    repair_through_crashes(world, keeps_checkpoint)?;
    ensure!(damage_count(&world.disk)? == 0, "damage is left after a repair of {damage:?}");
    ensure!(world.disk.segments()[0] == first, "a repair of {damage:?} dropped {first}");
    if keeps_checkpoint {
        world.run(60)?;
        return world.drain();
    }
    // Changes of state may be lost with it, so only the messages are held to the model.
    let disk = world.disk.clone();
    let sequencer = world.open(&disk)?.sequencer;
    let end = Cursor::at(world.model.head.next);
    ensure!(
        sequencer.head().next == end.next,
        "the log ends at {:?}, not {end:?}",
        sequencer.head()
    );
    world.model.head = end;
    world.model.read(&disk, &sequencer, sequencer.oldest().min(end)..end)
}

/// Returns the positions that the corruption destroys.
fn corrupt(world: &mut World, index: usize, damage: Damage) -> Result<Range<Position>> {
    let (disk, segments) = (world.disk.clone(), world.disk.segments());
    let name = &segments[index];
    let mut bytes = disk.get(name).unwrap_or_default();
    let (what, hit) = match damage {
        Damage::Flip(bit) => ("bit flipped", bit / 8..bit / 8 + 1),
        Damage::Cut(size) => ("segment cut short", size..usize::MAX),
        Damage::Missing => ("segment missing", 0..usize::MAX),
        Damage::Swapped => ("segments swapped", 0..0),
        Damage::Wiped(sector) => ("sector zeroed", sector * 512..sector * 512 + 512),
        Damage::Unreadable(at) => ("sector unreadable", at / 4096 * 4096..at / 4096 * 4096 + 4096),
        Damage::SwappedAndFlipped => ("segments swapped, and a header damaged", 0..0),
        Damage::Foreign => ("segment from another stream", 0..usize::MAX),
    };
    disk.count(what);
    let destroyed = positions_in(&disk, name, hit)?;
    match damage {
        Damage::Flip(bit) => bytes[bit / 8] ^= 1 << (bit % 8),
        Damage::Cut(size) => bytes.truncate(size),
        Damage::Wiped(sector) => {
            bytes.iter_mut().skip(sector * 512).take(512).for_each(|it| *it = 0)
        }
        Damage::Missing | Damage::Unreadable(_) => {}
        Damage::Swapped | Damage::SwappedAndFlipped => {
            bytes[20] ^= u8::from(damage == Damage::SwappedAndFlipped);
            let other = disk.get(&segments[index - 1]).unwrap_or_default();
            disk.put(&segments[index - 1], Some(std::mem::replace(&mut bytes, other)));
        }
        Damage::Foreign => {
            let other = Disk::new(0);
            world.open(&other)?;
            bytes = other.get(&other.segments()[0]).unwrap_or_default();
        }
    }
    disk.put(name, (damage != Damage::Missing).then_some(bytes));
    if let Damage::Unreadable(at) = damage {
        disk.make_unreadable(name, at);
    }
    Ok(destroyed)
}

/// The positions of the records that overlap some bytes of a file.
fn positions_in(disk: &Disk, name: &str, bytes: Range<usize>) -> Result<Range<Position>> {
    let (mut is_inside, mut found) = (false, None::<Range<Position>>);
    inspect(disk, |finding| match finding {
        Finding::Segment { path, .. } => is_inside = path.ends_with(name),
        Finding::Record { offset, record } if is_inside => {
            let (start, envelope) = (offset as usize, record.envelope());
            if start < bytes.end && bytes.start < start + envelope.record_bytes() {
                found =
                    Some(found.clone().map_or(envelope.position, |it| it.start)..envelope.next());
            }
        }
        _ => {}
    })?;
    Ok(found.unwrap_or(Position::FIRST..Position::FIRST))
}

/// A damaged log must be refused, or give a subscriber either the truth or an error.
fn check_is_never_silent(world: &mut World, disk: &Disk) -> Result<()> {
    let outcome = world.open(disk).map_err(Into::into).and_then(|opened| {
        let (sequencer, mut model) = (opened.sequencer, world.model.clone());
        model.read(disk, &sequencer, sequencer.oldest()..sequencer.head())
    });
    match outcome {
        Err(error)
            if !matches!(
                error.downcast_ref(),
                Some(LogError::Damaged(_) | LogError::Io { .. })
            ) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// A log that is half repaired must not pass for whole either.
fn repair_through_crashes(world: &mut World, keeps_checkpoint: bool) -> Result<()> {
    for crashes_left in (0..world.random.u8(1..4)).rev() {
        if crashes_left > 0 {
            let fault = [Fault::PowerCut, Fault::Kill, Fault::FailedSync][world.random.usize(..3)];
            world.disk.schedule_fault(world.random.u64(..14), fault);
        }
        let outcome = tp_log::repair(&world.disk, &mut |_, _| {});
        match outcome {
            Err(error) if crashes_left == 0 => bail!("the repair failed: {error}"),
            Err(_) => world.disk.count("repair cut short"),
            Ok(_) => {}
        }
        world.disk.heal();
        world.disk.restart();
        if crashes_left > 0 && keeps_checkpoint {
            check_is_never_silent(world, &world.disk.fork())?;
        }
    }
    Ok(())
}

fn damage_count(disk: &Disk) -> Result<usize> {
    let mut count = 0;
    inspect(disk, |finding| {
        if let Finding::Damage(damage) = finding {
            count += 1;
            if crate::TRACE.get() {
                println!("{}", damage.what());
            }
        }
    })?;
    Ok(count)
}

/// Calls `visit` for every finding in the log.
pub fn inspect(disk: &Disk, mut visit: impl FnMut(Finding<'_>)) -> Result<(), LogError> {
    let mut each = |finding: Finding<'_>| {
        visit(finding);
        ControlFlow::Continue(())
    };
    tp_log::inspect(disk, &mut each, &mut |_, _| {})
}
