//! Holds the real index to a plain reading of the log, while its files are deleted, torn and swapped.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use tp_log::{Extent, Index, Reader, RecentRecords, ReplayStep, Sequencer, Storage, Wanted};
use tp_proto::batch::BatchDecoder;
use tp_proto::position::Position;
use tp_proto::record::{Kind, Record};
use tp_proto::subject::Filters;

use crate::disk::Disk;
use crate::model::{Key, TWINS};

/// A message's position, topic, key and payload.
type Message = (Position, Vec<u8>, Key, Vec<u8>);

pub fn extent(log: &Sequencer) -> Extent {
    Extent { oldest: log.oldest_segment(), last: log.durable().anchor }
}

/// Spoils one of the index files, if there is any.
pub fn damage_file(disk: &Disk, random: &mut Rng) {
    let mut names = disk.list().unwrap_or_default();
    names.retain(|name| name.ends_with(".index"));
    let Some((name, other)) = random.choice(&names).zip(random.choice(&names)) else { return };
    let mut bytes = disk.get(name).unwrap_or_default();
    let at = random.usize(..=bytes.len());
    let (what, spoilt) = match random.u8(..4) {
        0 => ("index deleted", None),
        1 => ("index torn", Some(bytes[..at].to_vec())),
        2 => {
            bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << random.u8(..8));
            ("index flipped", Some(bytes))
        }
        _ => {
            let swapped = disk.get(other);
            disk.put(other, Some(bytes));
            ("indexes swapped", swapped)
        }
    };
    disk.count(what);
    disk.put(name, spoilt);
}

/// Checks every answer of an index that has reached the durable end of the log.
///
/// A repair can lose the record that put the twins in their group. So unless the log `is_whole`, the
/// last values are held to those of an index that has no files to go by.
pub fn check(index: &mut Index<Disk>, disk: &Disk, log: &Sequencer, is_whole: bool) -> Result<()> {
    let (mut records, mut from, end) = (Vec::new(), log.oldest(), log.durable().head);
    let mut reader = Reader::new(disk.clone(), log.stream());
    while from < end {
        records.extend(reader.read(from, end, usize::MAX)?);
        from = records.last().and_then(|it| it.envelope().end()).unwrap_or(end);
    }
    let messages = messages(&records)?;
    let expected = match is_whole {
        true => plain_last_values(&messages, disk),
        false => last_values(&mut without_files(disk, log)?, log)?,
    };
    let found = last_values(index, log)?;
    ensure!(found == expected, "the last values are {found:?}, and not {expected:?}");

    let topics = index.topics(&Filters::parse([">"])?, &mut None)?;
    let mut listed = Vec::from_iter(topics.into_iter().map(|it| (it.position, it.messages)));
    listed.sort_unstable();
    let count = |topic| messages.iter().filter(|it| it.1 == topic).count() as u64;
    let counts = Vec::from_iter(expected.into_iter().map(|it| (it.0, count(it.1))));
    ensure!(listed == counts, "the topics are {listed:?}, and not {counts:?}");
    disk.count("index checked");
    ["A", "T", "absent"].iter().try_for_each(|topic| check_routes(index, log, &records, topic))
}

/// Checks that a filtered replay passes over no message of its topic, and no roll or hole.
fn check_routes(
    index: &mut Index<Disk>,
    log: &Sequencer,
    all: &[Record],
    topic: &str,
) -> Result<()> {
    let (filters, mut from) = (Filters::parse([topic])?, log.oldest());
    loop {
        from = match index.route((&filters, None), from, from == log.oldest()) {
            ReplayStep::Unknown => return Ok(()),
            ReplayStep::Read(until) => until,
            ReplayStep::Pass(until, markers) => {
                let is_passed =
                    |it: &&Record| it.envelope().end().is_some_and(|it| from < it && it <= until);
                let (batches, others): (Vec<_>, Vec<_>) = all
                    .iter()
                    .filter(is_passed)
                    .cloned()
                    .partition(|it| it.envelope().kind == Kind::Batch);
                ensure!(markers == others, "a replay from {from:?} is given {markers:?}");
                let missed = messages(&batches)?.into_iter().find(|it| it.1 == topic.as_bytes());
                ensure!(missed.is_none(), "a replay passes over {missed:?}");
                until
            }
        };
    }
}

fn plain_last_values(messages: &[Message], disk: &Disk) -> Vec<Message> {
    let mut last = BTreeMap::<_, &Message>::new();
    for message @ (_, topic, (origin, id), _) in messages {
        let is_later = |(_, _, key, _): &&Message| key.0 == TWINS && key.1 > *id;
        match *origin == TWINS && last.get(topic).is_some_and(is_later) {
            true => disk.count("late message kept from the last values"),
            false => _ = last.insert(topic, message),
        }
    }
    let mut last = Vec::from_iter(last.into_values().cloned());
    last.sort_unstable();
    last
}

fn without_files(disk: &Disk, log: &Sequencer) -> Result<Index<Disk>> {
    let copy = disk.fork();
    copy.heal();
    copy.list()?
        .iter()
        .filter(|name| name.ends_with(".index"))
        .for_each(|name| copy.put(name, None));
    let mut index = Index::new(copy, log.settings().max_topics);
    while !index.advance(extent(log), &mut RecentRecords::new())? {}
    Ok(index)
}

fn last_values(index: &mut Index<Disk>, log: &Sequencer) -> Result<Vec<Message>> {
    let cursor = log.oldest();
    let wanted = Wanted { cursor, backfill: cursor.next, is_onward: true, has_markers: false };
    let list = index.last_values(wanted, |_, _| true);
    let end = log.durable().head;
    ensure!(list.end == end, "the index ends at {:?}, and the log at {end:?}", list.end);
    let page = index.page(&list, list.start, Some(end))?;
    let (mut bytes, mut records) = (Bytes::from(page.records), Vec::new());
    while !bytes.is_empty() {
        records.push(Record::split_from(&mut bytes)?);
    }
    messages(&records)
}

fn messages(records: &[Record]) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    for record in records.iter().filter(|it| it.envelope().kind == Kind::Batch) {
        let mut decoder = BatchDecoder::default();
        while let Some(slot) = decoder.next(record.body())? {
            let (entry, first) = (slot.entry(record.body()), record.envelope().position);
            let (position, key) = (first.plus(slot.offset.into()), (entry.origin[0], entry.id));
            messages.push((position, entry.topic.to_vec(), key, entry.payload.to_vec()));
        }
    }
    Ok(messages)
}
