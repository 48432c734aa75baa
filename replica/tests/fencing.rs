//! Tests that the chain fences off deposed leaders, with several workers that all believe they
//! lead, and whose entries are delayed, lost and interleaved.

use std::collections::VecDeque;

use bytes::Bytes;
use fastrand::Rng;
use tp_log::LogChunk;
use tp_proto::position::{Epoch, StreamId};
use tp_proto::record::{Anchor, Envelope, Kind, Record};
use tp_replica::chain::Chain;
use tp_replica::entry::{Entry, Term};
use tp_replica::outbox::Outbox;

/// JetStream's stream. It takes only the entry that is written for its next sequence.
#[derive(Default)]
struct Store(Vec<Bytes>);

impl Store {
    fn append(&mut self, entry: &Entry) -> bool {
        let fits = entry.header.sequence == self.0.len() as u64 + 1;
        self.0.extend(fits.then(|| entry.bytes.clone()));
        fits
    }

    /// The bytes of the units that `chain` has yet to see.
    fn read(&self, chain: &mut Chain) -> Vec<u8> {
        let mut log = Vec::new();
        while let Some(bytes) = self.0.get(chain.seen as usize) {
            let entry = Entry::decode(chain.seen + 1, bytes.clone()).unwrap();
            log.extend(chain.handle(entry).unwrap().into_iter().flat_map(|it| it.bytes));
        }
        log
    }
}

struct Worker {
    term: Term,
    chain: Chain,
    outbox: Outbox,
    /// Its whole log, and how much of that it has acknowledged.
    log: Vec<u8>,
    acknowledged: usize,
    /// Entries on their way, and whether it still waits for each one's answer.
    wire: VecDeque<(Entry, bool)>,
    is_deposed: bool,
}

impl Worker {
    fn claim(store: &mut Store, epoch: u64) -> Self {
        let term = Term { stream: StreamId(1), epoch: Epoch(epoch), upload_end: Anchor::default() };
        let mut chain = Chain::default();
        let log = store.read(&mut chain);
        let mut outbox = Outbox::new(term, 200, &chain);
        let claim = outbox.claim(&chain);
        assert!(store.append(&claim));
        chain.accept(&claim.header, claim.link());
        Self {
            term,
            chain,
            outbox,
            acknowledged: log.len(),
            log,
            wire: VecDeque::new(),
            is_deposed: false,
        }
    }

    fn publish(&mut self, random: &mut Rng) {
        let body =
            Vec::from_iter((0..random.usize(..500) >> random.u8(..6)).map(|_| random.u8(..)));
        let record = Record::new(Envelope::new(Kind::Change, &body), &body);
        self.outbox.push(LogChunk::new(&record, 1, self.log.len() as u32));
        self.log.extend(record.bytes());
    }

    fn read_back(&mut self, store: &Store) {
        self.wire.iter_mut().for_each(|it| it.1 = false);
        store.read(&mut self.chain);
        self.is_deposed = self.chain.term != Some(self.term);
        if !self.is_deposed {
            self.acknowledged += self.outbox.release_committed(&self.chain);
            self.outbox.rewind(&self.chain);
        }
    }
}

#[test]
fn what_any_worker_acknowledges_is_in_every_readers_log_wherever_that_starts() {
    let mut off_chain = 0;
    for seed in 0..300 {
        let (mut random, mut store) = (Rng::with_seed(seed), Store::default());
        let mut workers = vec![Worker::claim(&mut store, 0)];
        for epoch in 1..500 {
            let index = random.usize(workers.len().saturating_sub(3)..workers.len());
            let worker = &mut workers[index];
            match random.u8(..60) {
                0 => workers.push(Worker::claim(&mut store, epoch)),
                1..20 => {
                    let Some((entry, is_awaited)) = worker.wire.pop_front() else { continue };
                    let is_committed = random.u8(..20) > 0 && store.append(&entry);
                    if is_awaited && is_committed {
                        worker.chain.accept(&entry.header, entry.link());
                        worker.acknowledged += worker.outbox.release_committed(&worker.chain);
                    } else if is_awaited {
                        worker.read_back(&store);
                    }
                }
                _ if worker.is_deposed => {}
                20 => worker.read_back(&store),
                21..35 => worker.publish(&mut random),
                _ => {
                    worker.wire.extend(worker.outbox.poll_entry(&worker.chain).map(|it| (it, true)))
                }
            }
        }
        let log = store.read(&mut Chain::default());
        for worker in &workers {
            assert!(log.starts_with(&worker.log[..worker.acknowledged]), "seed {seed}");
        }
        let entry = |sequence: u64| {
            Entry::decode(sequence, store.0[sequence as usize - 1].clone()).unwrap().unwrap()
        };
        let mut chain = Chain::default();
        for sequence in 1..=store.0.len() as u64 {
            chain.handle(Some(entry(sequence))).unwrap();
            off_chain += usize::from(chain.tip.sequence != sequence);
            if let committed @ 1.. = entry(sequence).header.committed.sequence {
                assert!(
                    log.ends_with(&store.read(&mut Chain::after(&entry(committed)))),
                    "seed {seed}"
                );
            }
        }
    }
    assert!(off_chain > 300, "only {off_chain} entries were committed off the chain");
}

#[test]
fn a_stray_or_damaged_message_is_no_entry_and_a_newer_one_is_refused() {
    let mut store = Store::default();
    Worker::claim(&mut store, 1);
    let sound = store.0[0].to_vec();
    assert!(Entry::decode(2, sound.clone().into()).unwrap().is_none());
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 1;
        assert!(
            [flipped, sound[..at].to_vec()]
                .into_iter()
                .all(|it| Entry::decode(1, it.into()).unwrap().is_none())
        );
    }
    let newer = [&[2], &sound[5..]].concat();
    let newer = [&tp_proto::record::checksum(&newer).to_le_bytes()[..], &newer].concat();
    assert!(Entry::decode(1, newer.into()).unwrap_err().to_string().contains("upgrade"));
}
