//! Runs the log simulation for a quick set of seeds, and injects each fault at every I/O step or
//! byte where it can occur.

use tp_log::settings::{Retention, StreamSettings};
use tp_log::{Finding, LogError};
use tp_proto::table::{Column, ColumnType, Table};
use tp_sim::{Counts, Damage, Disk, Fault, Tampering, World, corrupt_and_repair};

const HISTORY_STEPS: usize = 250;

/// A world whose short history makes segments, takes checkpoints and removes segments.
fn busy_world(seed: u64) -> World {
    let mut world = World::new(seed);
    world.settings = StreamSettings {
        segment_size: 700,
        checkpoint_freq: std::time::Duration::from_secs(1),
        retention: Retention { size: Some(1200), ..Retention::default() },
        ..StreamSettings::default()
    };
    world
}

/// Runs a short history once for each of its I/O steps, with `first` at that step and then `then`.
fn at_every_step(first: Fault, then: &[(u64, Fault)]) -> Counts {
    let mut plain = busy_world(1);
    plain.run(HISTORY_STEPS).unwrap();
    assert!(!plain.disk.segments()[0].starts_with("0000000001"), "retention did not run");
    let mut counts = Counts::new();
    for step in 0..plain.disk.steps() {
        let mut world = busy_world(1);
        world.disk.schedule_fault(step, first);
        then.iter().for_each(|&(later, fault)| world.disk.schedule_fault(later, fault));
        let outcome = world.run(HISTORY_STEPS).and_then(|()| world.drain());
        outcome.unwrap_or_else(|error| panic!("{first:?} at {step}, then {then:?}: {error:#}"));
        tp_sim::add(&mut counts, world.disk.counts());
    }
    counts
}

/// A stopped world with several segments, or with just one.
fn stopped_world(segment_size: u64, steps: usize) -> World {
    let mut world = World::new(3);
    world.settings = StreamSettings { segment_size, ..StreamSettings::default() };
    world.rolls_by_hand = segment_size < 1 << 20;
    world.run(steps).and_then(|()| world.drain()).and_then(|()| world.stop()).unwrap();
    world
}

/// Where each record of the newest segment ends, and the position after it.
fn record_ends(disk: &Disk) -> Vec<(usize, u64)> {
    let mut ends = Vec::new();
    let visit = |finding: Finding<'_>| match finding {
        Finding::Segment { .. } => ends.clear(),
        Finding::Record { offset, record } => {
            ends.push((offset as usize + record.bytes().len(), record.envelope().next().get()));
        }
        _ => {}
    };
    tp_sim::inspect(disk, visit).unwrap();
    ends
}

#[test]
fn a_quick_set_of_seeds_keeps_every_guarantee_and_fires_every_fault() {
    let mut counts = Counts::new();
    // The last cuts a repair off between the renames that undo a swap.
    for seed in (0..500).chain([75_363]) {
        tp_sim::add(&mut counts, tp_sim::run(seed).unwrap());
    }
    for fault in [
        "power cut lost a sector",
        "power cut tore a sector",
        "power cut kept a sector after a lost one",
        "power cut forgot a directory entry",
        "sync failed",
        "write met a full disk",
        "call refused",
        "bit flipped",
        "checkpoint deleted",
        "checkpoint made stale",
        "checkpoint torn",
        "index deleted",
        "index torn",
        "index flipped",
        "indexes swapped",
        "late message kept from the last values",
        "recovery cut short",
        "repair cut short",
        "open segment deleted",
        "open segment truncated",
        "open segment replaced",
        "directory deleted",
        "columns added",
        "change to a table refused",
        "table replaced after retention",
    ] {
        assert!(counts.contains_key(fault), "never: {fault}");
    }
}

#[test]
fn a_seed_replays() {
    assert_eq!(tp_sim::run(7).unwrap(), tp_sim::run(7).unwrap());
    assert_ne!(tp_sim::run(7).unwrap(), tp_sim::run(8).unwrap());
}

#[test]
fn the_power_can_fail_at_every_step_and_again_at_every_step_of_the_recovery() {
    assert!(at_every_step(Fault::PowerCut, &[])["power cut forgot a directory entry"] > 0);
    for again in 0..14 {
        let counts = at_every_step(Fault::PowerCut, &[(again, Fault::PowerCut)]);
        assert!(counts["recovery cut short"] > 0);
    }
}

#[test]
fn what_a_failed_sync_left_in_the_cache_is_rewritten_before_a_power_cut_can_take_it() {
    for later in [8, 20] {
        assert!(at_every_step(Fault::FailedSync, &[(later, Fault::PowerCut)])["sync failed"] > 0);
    }
}

#[test]
fn what_a_killed_worker_never_synced_is_synced_before_it_is_served_or_acknowledged() {
    for later in [3, 8] {
        assert!(at_every_step(Fault::Kill, &[(later, Fault::PowerCut)])["worker killed"] > 0);
    }
}

#[test]
fn a_read_only_disk_or_a_lack_of_descriptors_only_delays_writing() {
    assert!(at_every_step(Fault::Refusal, &[])["call refused"] > 0);
}

#[test]
fn a_disk_can_fill_at_any_moment_and_writing_resumes_once_there_is_room() {
    let mut counts = Counts::new();
    for steps in 1..HISTORY_STEPS {
        let mut world = busy_world(1);
        world.run(steps).unwrap();
        world.disk.put("reserve", None);
        world.disk.fill(steps as u64 % 90);
        world.run(60).and_then(|()| world.drain()).unwrap();
        tp_sim::add(&mut counts, world.disk.counts());
    }
    assert!(counts["write met a full disk"] > 0);
}

#[test]
fn the_reserve_lets_a_worker_start_and_age_retention_free_a_full_disk() {
    let mut world = stopped_world(1 << 20, 200);
    world.settings.retention.age = Some(std::time::Duration::from_secs(60));
    let disk = world.disk.clone();
    disk.fill(0);
    let mut opened = world.open(&disk).unwrap();
    let (head, mut now) = (opened.sequencer.head(), world.now());
    for _ in 0..2 {
        let day = std::time::Duration::from_secs(86_400);
        (now.wall, now.uptime) = (now.wall.plus(day), now.uptime + day);
        opened.sequencer.tick(now);
        tp_log::commit_now(&mut opened.sequencer, &mut opened.writer).unwrap();
    }
    assert_eq!(opened.sequencer.oldest(), head);
    assert!(!disk.segments()[0].starts_with("0000000001"));
}

#[test]
fn a_log_cut_at_any_byte_opens_with_its_whole_records_whatever_follows_the_cut() {
    let mut world = stopped_world(1 << 20, 60);
    let name = &world.disk.segments().pop().unwrap();
    let (whole, ends) = (world.disk.get(name).unwrap(), record_ends(&world.disk));
    let mut random = fastrand::Rng::with_seed(1);
    for cut in ends[0].0..whole.len() {
        let garbage = std::iter::repeat_with(|| random.u8(..)).take(200).collect();
        // Old bytes: whole records that were written for an earlier place.
        for rest in [vec![], vec![0; 200], garbage, whole[64..].to_vec()] {
            let (disk, bytes) = (world.disk.fork(), [&whole[..cut], &rest].concat());
            let intact = bytes.iter().zip(&whole).take_while(|(a, b)| a == b).count();
            disk.put("checkpoint", None);
            disk.put(name, Some(bytes));
            let &(end, next) = ends.iter().rfind(|(end, _)| *end <= intact).unwrap();
            let opened = world.open(&disk).unwrap_or_else(|error| panic!("{cut}: {error}"));
            assert_eq!(opened.sequencer.head().next.get(), next, "cut at {cut}");
            assert_eq!(opened.torn.map_or(end as u64, |torn| torn.offset), end as u64);
        }
    }
}

#[test]
fn a_checkpoint_that_is_ahead_of_the_log_shows_a_loss_which_repair_makes_a_hole() {
    let size = |world: &World| world.disk.get(world.disk.segments().last().unwrap()).unwrap().len();
    for cut in (0..size(&stopped_world(1 << 20, 60))).step_by(7) {
        let mut world = stopped_world(1 << 20, 60);
        let (disk, name) = (world.disk.fork(), world.disk.segments().pop().unwrap());
        disk.put(&name, disk.get(&name).map(|bytes| bytes[..cut].to_vec()));
        assert!(matches!(world.open(&disk), Err(LogError::Damaged(_))), "cut at {cut}");
        let newest = world.disk.segments().len() - 1;
        corrupt_and_repair(&mut world, newest, Damage::Cut(cut), true).unwrap();
    }
}

#[test]
fn a_bit_flipped_in_any_byte_is_noticed_and_costs_only_its_own_record() {
    let world = stopped_world(700, 60);
    let sizes = world.disk.segments().into_iter().map(|it| world.disk.get(&it).unwrap().len());
    for (index, size) in sizes.enumerate().rev().take(2) {
        for byte in 0..size {
            let damage = Damage::Flip(8 * byte + byte % 8);
            let outcome = corrupt_and_repair(&mut stopped_world(700, 60), index, damage, true);
            outcome.unwrap_or_else(|error| panic!("{damage:?} of {index}: {error:#}"));
        }
    }
}

#[test]
fn a_segment_that_is_missing_swapped_empty_half_made_or_foreign_costs_only_itself() {
    let count = stopped_world(700, 150).disk.segments().len();
    assert!(count > 3);
    for index in 1..count {
        for damage in
            [Damage::Missing, Damage::Swapped, Damage::Cut(0), Damage::Cut(100), Damage::Foreign]
        {
            let outcome = corrupt_and_repair(&mut stopped_world(700, 150), index, damage, true);
            outcome.unwrap_or_else(|error| panic!("{damage:?} of {index}: {error:#}"));
        }
    }
}

#[test]
fn a_sector_that_is_zeroed_or_cannot_be_read_costs_only_the_records_in_it() {
    for damage in
        [Damage::Unreadable(10), Damage::Unreadable(5000), Damage::Wiped(0), Damage::Wiped(3)]
    {
        let mut world = stopped_world(1 << 20, 800);
        assert!(world.disk.get(&world.disk.segments()[0]).unwrap().len() > 4096);
        corrupt_and_repair(&mut world, 0, damage, true)
            .unwrap_or_else(|error| panic!("{damage:?}: {error:#}"));
    }
}

#[test]
fn a_log_that_has_lost_its_id_keeps_its_messages() {
    let mut world = stopped_world(1 << 20, 60);
    assert_eq!(world.disk.segments().len(), 1);
    corrupt_and_repair(&mut world, 0, Damage::Wiped(0), false).unwrap();
}

#[test]
fn a_table_that_a_crash_left_only_in_a_snapshot_outlives_that_snapshot() {
    let mut world = stopped_world(1 << 20, 60);
    let columns = vec![Column::new("c0", ColumnType::Int64, None)];
    world.settings.tables = vec![Table::new("T", None, columns).unwrap()];
    let disk = world.disk.clone();
    let declared = world.open(&disk).unwrap().sequencer.tables().clone();
    let (name, snapshot_end) = (disk.segments().pop().unwrap(), record_ends(&disk)[0].0);
    disk.put(&name, disk.get(&name).map(|bytes| bytes[..snapshot_end].to_vec()));
    disk.put("checkpoint", None);
    world.open(&disk).unwrap();

    let mut bytes = disk.get(&name).unwrap();
    bytes[snapshot_end - 1] ^= 1;
    disk.put(&name, Some(bytes));
    disk.put("checkpoint", None);
    assert!(!tp_log::repair(&disk, &mut |_, _| {}).unwrap().damage.is_empty());
    let mut found = None;
    let visit = |finding: Finding<'_>| {
        if let Finding::Record { record, .. } = finding {
            found = tp_log::declared_tables(record).or(found.take());
        }
    };
    tp_sim::inspect(&disk, visit).unwrap();
    assert_eq!(found, Some(declared));
}

#[test]
fn an_only_segment_from_another_stream_is_neither_served_nor_repaired_in() {
    let (mut world, other) = (stopped_world(1 << 20, 60), Disk::new(0));
    let (disk, name) = (world.disk.clone(), world.disk.segments().remove(0));
    world.open(&other).unwrap();
    disk.put(&name, other.get(&name));
    assert!(matches!(world.open(&disk), Err(LogError::ConflictingSegments { .. })));
    assert!(matches!(
        tp_log::repair(&disk, &mut |_, _| {}),
        Err(LogError::ConflictingSegments { .. })
    ));
}

#[test]
fn nothing_becomes_durable_once_another_program_has_tampered_with_the_segment_at_any_step() {
    use Tampering::*;
    for how in [Delete, DeleteDirectory, Truncate, Replace] {
        let counts = at_every_step(Fault::Tampering(how), &[]);
        assert!(counts["tampering noticed"] > 50, "{how:?}: {counts:?}");
    }
}

#[test]
fn a_rotation_that_is_tried_again_does_not_hide_a_truncation() {
    for later in 0..3 {
        let truncation = (later, Fault::Tampering(Tampering::Truncate));
        assert!(at_every_step(Fault::Refusal, &[truncation])["tampering noticed"] > 0);
    }
}
