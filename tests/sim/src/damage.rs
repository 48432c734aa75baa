//! Harming synced data, and checking that this is noticed and that a repair loses nothing else.

use std::ops::{ControlFlow, Range};

use anyhow::{Result, bail, ensure};
use tp_log::{Finding, LogError, Storage};
use tp_proto::position::{Cursor, Position};

use crate::disk::{Disk, Fault};
use crate::world::World;

/// What can happen to one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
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

/// Ends a history with some harm to a segment.
pub(crate) fn strike(world: &mut World) -> Result<()> {
    world.stop()?;
    let segments = world.disk.segments();
    // Half of the time it is the newest, which is the one that recovery reads.
    let index = world.random.usize(..2 * segments.len()).min(segments.len() - 1);
    let size = world.disk.get(&segments[index]).map_or(1, |bytes| bytes.len());
    let harm = match world.random.u8(..10) {
        0 => Harm::Cut(world.random.usize(..size)),
        1 if index > 0 => Harm::Missing,
        2 if index > 0 => Harm::Swapped,
        3 if index > 0 => Harm::Foreign,
        4 => Harm::Wiped(world.random.usize(..size.div_ceil(512).max(2) - 1)),
        5 if index > 0 => Harm::SwappedAndFlipped,
        _ => Harm::Flip(world.random.usize(..8 * size)),
    };
    // With no checkpoint, only later envelopes can prove that a record was synced.
    let is_vouched_for = matches!(harm, Harm::Flip(bit) if bit / 8 + 64 < size);
    let keeps_checkpoint = !is_vouched_for || world.random.bool();
    survive(world, index, harm, keeps_checkpoint)
}

/// Harms the `index`th segment of a world that has been stopped, repairs it, and carries on.
pub fn survive(world: &mut World, index: usize, harm: Harm, keeps_checkpoint: bool) -> Result<()> {
    ensure!(world.disk.get("checkpoint").is_some(), "a stop left no checkpoint");
    // Harm comes to a disk at rest.
    world.disk.sync()?;
    let first = world.disk.segments().swap_remove(0);
    let destroyed = inflict(world, index, harm)?;
    if !keeps_checkpoint {
        world.disk.put("checkpoint", None);
    }
    ensure!(damage_count(&world.disk)? > 0, "{harm:?} in segment {index} was not noticed");
    check_is_never_silent(world, &world.disk.fork())?;

    world.model.destroyed.push(destroyed);
    repair_through_crashes(world, keeps_checkpoint)?;
    ensure!(damage_count(&world.disk)? == 0, "damage is left after a repair of {harm:?}");
    ensure!(world.disk.segments()[0] == first, "a repair of {harm:?} dropped {first}");
    if keeps_checkpoint {
        world.run(60)?;
        return world.settle();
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
    world.model.read(&disk, sequencer.stream(), sequencer.oldest().min(end)..end)
}

/// Gives the positions that the harm destroys.
fn inflict(world: &mut World, index: usize, harm: Harm) -> Result<Range<Position>> {
    let (disk, segments) = (world.disk.clone(), world.disk.segments());
    let name = &segments[index];
    let mut bytes = disk.get(name).unwrap_or_default();
    let (what, hit) = match harm {
        Harm::Flip(bit) => ("bit flipped", bit / 8..bit / 8 + 1),
        Harm::Cut(size) => ("segment cut short", size..usize::MAX),
        Harm::Missing => ("segment missing", 0..usize::MAX),
        Harm::Swapped => ("segments swapped", 0..0),
        Harm::Wiped(sector) => ("sector zeroed", sector * 512..sector * 512 + 512),
        Harm::Unreadable(at) => ("sector unreadable", at / 4096 * 4096..at / 4096 * 4096 + 4096),
        Harm::SwappedAndFlipped => ("segments swapped, and a header damaged", 0..0),
        Harm::Foreign => ("segment from another stream", 0..usize::MAX),
    };
    disk.count(what);
    let destroyed = positions_in(&disk, name, hit)?;
    match harm {
        Harm::Flip(bit) => bytes[bit / 8] ^= 1 << (bit % 8),
        Harm::Cut(size) => bytes.truncate(size),
        Harm::Wiped(sector) => bytes.iter_mut().skip(sector * 512).take(512).for_each(|it| *it = 0),
        Harm::Missing | Harm::Unreadable(_) => {}
        Harm::Swapped | Harm::SwappedAndFlipped => {
            bytes[20] ^= u8::from(harm == Harm::SwappedAndFlipped);
            let other = disk.get(&segments[index - 1]).unwrap_or_default();
            disk.put(&segments[index - 1], Some(std::mem::replace(&mut bytes, other)));
        }
        Harm::Foreign => {
            let other = Disk::new(0);
            world.open(&other)?;
            bytes = other.get(&other.segments()[0]).unwrap_or_default();
        }
    }
    disk.put(name, (harm != Harm::Missing).then_some(bytes));
    if let Harm::Unreadable(at) = harm {
        disk.spoil(name, at);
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
        model.read(disk, sequencer.stream(), sequencer.oldest()..sequencer.head())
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
            world.disk.set_trap(world.random.u64(..14), fault);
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

fn inspect(disk: &Disk, mut visit: impl FnMut(Finding<'_>)) -> Result<(), LogError> {
    let mut each = |finding: Finding<'_>| {
        visit(finding);
        ControlFlow::Continue(())
    };
    tp_log::inspect(disk, &mut each, &mut |_, _| {})
}
