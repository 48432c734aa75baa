//! Sorts any number of messages by table and topic in bounded memory. They come in position order,
//! and keep that order within a topic.
//!
//! Messages gather in a block for each topic. When those are large enough they are written, in order,
//! as one run in an unnamed file. Merging runs then only joins each topic's blocks end to end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::PathBuf;

use foldhash::HashMap;
use tp_proto::batch::Encoding;
use tp_proto::record::checksum;
use tp_proto::time::Timestamp;
use tp_proto::varint;

use super::ArchivedMessage;

/// A busy topic has several blocks in a run, so that reading one back takes little memory.
const BLOCK_BYTES: usize = 256 << 10;

/// What a topic takes in memory beyond its name and its messages.
const TOPIC_OVERHEAD_BYTES: usize = 200;

/// The most runs that are merged at once, and the buffer of each.
const FAN_IN: usize = 128;
const BUFFER_BYTES: usize = 128 << 10;

/// Tells tables apart. Messages come out in the order of these.
pub type TableKey = u16;

/// A table's key, big-endian, and then the topic.
type Key = Vec<u8>;

/// The message before, which the next in its block is encoded against.
#[derive(Default)]
struct Previous {
    numbers: [u64; 3],
    origin: String,
}

#[derive(Default)]
struct Blocks {
    full: Vec<Vec<u8>>,
    open: Vec<u8>,
    previous: Previous,
}

pub struct Sorter {
    folder: PathBuf,
    max_bytes: usize,
    topics: HashMap<Key, Blocks>,
    bytes: usize,
    key: Key,
    /// Oldest first, each with how many merges have made it.
    runs: Vec<(u32, File)>,
}

impl Sorter {
    /// It keeps about `max_bytes` in memory, and the rest in `folder`.
    pub fn new(folder: PathBuf, max_bytes: usize) -> Self {
        let (topics, bytes, key, runs) = Default::default();
        Self { folder, max_bytes, topics, bytes, key, runs }
    }

    #[inline]
    pub fn push(&mut self, table: TableKey, message: &ArchivedMessage<'_>) -> io::Result<()> {
        self.key.clear();
        self.key.extend_from_slice(&table.to_be_bytes());
        self.key.extend_from_slice(message.topic.as_bytes());
        let blocks = match self.topics.get_mut(&self.key) {
            Some(blocks) => blocks,
            None => {
                self.bytes += self.key.len() + message.origin.len() + TOPIC_OVERHEAD_BYTES;
                self.topics.entry(self.key.clone()).or_default()
            }
        };
        if blocks.open.len() >= BLOCK_BYTES {
            blocks.full.push(std::mem::take(&mut blocks.open));
            blocks.previous = Previous::default();
        }
        let before = blocks.open.capacity();
        encode(&mut blocks.open, &mut blocks.previous, message);
        self.bytes += blocks.open.capacity() - before;
        if self.bytes >= self.max_bytes { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let mut topics = Vec::from_iter(self.topics.drain());
        topics.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut run = self.new_run()?;
        for (key, Blocks { full, open, .. }) in topics {
            full.iter().chain([&open]).try_for_each(|block| write_block(&mut run, &key, block))?;
        }
        self.bytes = 0;
        self.runs.push((0, run.into_inner()?));
        while let Some(first) = self.runs.len().checked_sub(FAN_IN)
            && let level = self.runs[first].0
            && self.runs.last().is_some_and(|last| last.0 == level)
        {
            let mut run = self.new_run()?;
            merge(self.runs.split_off(first), |key, block| write_block(&mut run, key, block))?;
            self.runs.push((level + 1, run.into_inner()?));
        }
        Ok(())
    }

    fn new_run(&self) -> io::Result<BufWriter<File>> {
        Ok(BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(&self.folder)?))
    }

    /// Gives every message to `take`, in order.
    pub fn finish(
        mut self,
        mut take: impl FnMut(TableKey, &ArchivedMessage<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.spill()?;
        drop(self.topics);
        merge(self.runs, |key, mut block| {
            let (table, topic) = key.split_first_chunk().ok_or_else(garbled)?;
            let topic = str::from_utf8(topic).map_err(|_| garbled())?;
            let mut previous = Previous::default();
            while !block.is_empty() {
                let message = decode(&mut block, &mut previous, topic).ok_or_else(garbled)?;
                take(TableKey::from_be_bytes(*table), &message)?;
            }
            Ok(())
        })
    }
}

#[inline]
fn encode(out: &mut Vec<u8>, previous: &mut Previous, message: &ArchivedMessage<'_>) {
    let numbers = [message.position, message.time.as_nanos().cast_unsigned(), message.id];
    for (number, before) in numbers.into_iter().zip(previous.numbers) {
        varint::put_signed(out, number.wrapping_sub(before).cast_signed());
    }
    previous.numbers = numbers;
    // No origin is empty, so that stands for the same one again.
    let origin = if previous.origin == message.origin { "" } else { message.origin };
    if !origin.is_empty() {
        origin.clone_into(&mut previous.origin);
    }
    out.push(message.encoding.0);
    for bytes in [origin.as_bytes(), message.payload] {
        varint::put(out, bytes.len() as u64);
        out.extend_from_slice(bytes);
    }
}

#[inline]
fn decode<'a, 'b: 'a>(
    input: &mut &'b [u8],
    previous: &'a mut Previous,
    topic: &'a str,
) -> Option<ArchivedMessage<'a>> {
    for number in &mut previous.numbers {
        *number = number.wrapping_add_signed(varint::take_signed(input)?);
    }
    let encoding = Encoding(*input.split_off_first()?);
    let mut take = || varint::take(input).and_then(|length| input.split_off(..length as usize));
    let (origin, payload) = (take()?, take()?);
    if !origin.is_empty() {
        str::from_utf8(origin).ok()?.clone_into(&mut previous.origin);
    }
    let ([position, time, id], origin) = (previous.numbers, &*previous.origin);
    let time = Timestamp::from_nanos(time.cast_signed());
    Some(ArchivedMessage { position, time, topic, origin, id, encoding, payload })
}

/// A key, a block and the block's checksum, each after its length.
fn write_block(run: &mut impl Write, key: &[u8], block: &[u8]) -> io::Result<()> {
    [key, block, &checksum(block).to_le_bytes()].iter().try_for_each(|bytes| {
        run.write_all(&(bytes.len() as u32).to_le_bytes())?;
        run.write_all(bytes)
    })
}

fn read_field(run: &mut impl Read, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 4];
    run.read_exact(&mut length)?;
    bytes.clear();
    run.take(u32::from_le_bytes(length).into()).read_to_end(bytes).map(drop)
}

/// Gives the blocks of these runs in the order of their keys, and then of the runs.
fn merge(
    runs: Vec<(u32, File)>,
    mut take: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let open = |(_, mut file): (u32, File)| {
        file.rewind().map(|()| BufReader::with_capacity(BUFFER_BYTES, file))
    };
    let mut runs = runs.into_iter().map(open).collect::<io::Result<Vec<_>>>()?;
    let (mut next, mut block, mut sum) = (BinaryHeap::new(), Vec::new(), Vec::new());
    let queue = |next: &mut BinaryHeap<_>, run: &mut BufReader<File>, mut key: Key, at: usize| {
        if !run.fill_buf()?.is_empty() {
            read_field(run, &mut key)?;
            next.push(Reverse((key, at)));
        }
        io::Result::Ok(())
    };
    runs.iter_mut().enumerate().try_for_each(|(at, run)| queue(&mut next, run, Key::new(), at))?;
    while let Some(Reverse((key, at))) = next.pop() {
        read_field(&mut runs[at], &mut block)?;
        read_field(&mut runs[at], &mut sum)?;
        if sum != checksum(&block).to_le_bytes() {
            return Err(garbled());
        }
        take(&key, &block)?;
        queue(&mut next, &mut runs[at], key, at)?;
    }
    Ok(())
}

fn garbled() -> io::Error {
    io::Error::other("a temporary file has changed since it was written")
}

#[test]
fn it_sorts_as_a_plain_sort_does_however_little_memory_it_has() {
    let mut random = fastrand::Rng::with_seed(1);
    let (topics, large) = (["A", "A.b", "B", "é"], vec![7; BLOCK_BYTES / 3]);
    let mut messages = Vec::from_iter((1..=3000).map(|position| {
        let size = if random.u8(..) == 0 { large.len() } else { random.usize(..40) };
        let message = ArchivedMessage {
            position,
            time: Timestamp::from_nanos(random.i64(..)),
            topic: topics[random.usize(..4)],
            origin: topics[random.usize(..2)],
            id: random.u64(..),
            encoding: Encoding(random.u8(..)),
            payload: &large[..size],
        };
        ([0, 1, 256][random.usize(..3)], message)
    }));
    let arrivals = messages.clone();
    messages.sort_by_key(|(table, it)| (*table, it.topic, it.position));
    for max_bytes in [1, 5000, 1 << 30] {
        let mut sorter = Sorter::new(std::env::temp_dir(), max_bytes);
        arrivals.iter().for_each(|(table, it)| sorter.push(*table, it).unwrap());
        assert!(sorter.runs.len() < 2 * FAN_IN);
        let mut expected = messages.iter();
        let check = |table, it: &ArchivedMessage<'_>| {
            assert!(expected.next().is_some_and(|due| (due.0, &due.1) == (table, it)));
            Ok(())
        };
        sorter.finish(check).unwrap();
        assert!(expected.next().is_none());
    }
}
