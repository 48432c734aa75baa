//! Fuzzes the batch format. Validating, decoding, selecting and repacking must agree about any
//! batch, and the log must either refuse a publisher's record or recover what it accepted.

#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tp_fuzz::Memory;
use tp_fuzz::edits::edit;
use tp_fuzz::history::{self, FILES, PUBLISHERS, at};
use tp_fuzz::seal;
use tp_proto::batch::{BatchDecoder, BatchError, Entry, Repacker, Selector, Slot, validate};
use tp_proto::record::ENVELOPE_BYTES;
use tp_proto::stats::GroupStats;
use tp_proto::subject::Filters;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check_batch(data);
    let _ = check_record(&mut Unstructured::new(data));
});

/// The messages up to the end or the first error.
fn walk(mut next: impl FnMut() -> Result<Option<Slot>, BatchError>) -> Vec<Slot> {
    std::iter::from_fn(|| next().ok().flatten()).collect()
}

fn decode(batch: &[u8]) -> Vec<Slot> {
    let mut decoder = BatchDecoder::default();
    walk(|| decoder.next(batch))
}

fn messages<'a>(batch: &'a [u8], slots: &[Slot]) -> Vec<(u16, Entry<'a>)> {
    slots.iter().map(|slot| (slot.offset, slot.entry(batch))).collect()
}

fn check_batch(batch: &[u8]) {
    let all = decode(batch);
    if validate(&mut BatchDecoder::default(), batch, all.len() as u16, 1000).is_ok() {
        assert_eq!(all.last().map(|it| it.payload.end()), Some(batch.len()));
    }
    let mut repacker = Repacker::default();
    for filter in [">", "A.>", "*", "C"] {
        let (filters, mut selector) = (Filters::parse([filter]).unwrap(), Selector::default());
        let selected = walk(|| selector.next(batch, &filters));
        let mut wanted = messages(batch, &all);
        wanted.retain(|(_, entry)| filters.matches(entry.topic));
        assert_eq!(messages(batch, &selected), wanted);
        let mut packed = Vec::new();
        repacker.repack(batch, &selected, &mut packed);
        assert_eq!(messages(&packed, &decode(&packed)), wanted);
    }
}

fn check_record(input: &mut Unstructured<'_>) -> Result<()> {
    let id = *input.choose(&PUBLISHERS)?;
    let mut record = history::batch(id, 4, &[3, 9, 50, 51]);
    for _ in 0..input.int_in_range(1..=6)? {
        edit(input, &mut record)?;
    }
    seal::record(&mut record);
    check_batch(&record[ENVELOPE_BYTES..]);

    let memory = Memory::holding(&FILES);
    let mut log = history::open(&memory).unwrap();
    let before = log.sequencer.ticket();
    let Ok(accepted) = log.sequencer.publish(None, id, record, at(2)) else {
        assert_eq!(log.sequencer.ticket(), before);
        return Ok(());
    };
    tp_log::commit_now(&mut log.sequencer, &mut log.writer).unwrap();
    let recovered = history::open(&memory).unwrap().sequencer;
    assert_eq!(recovered.tally(id), Some(accepted.tally));
    assert_eq!(recovered.head(), log.sequencer.head());
    // Disagreements are counted from the worker's start, and are not in the log.
    let logged = log.sequencer.groups().map(|it| GroupStats { disagreements: 0, ..it });
    assert_eq!(Vec::from_iter(recovered.groups()), Vec::from_iter(logged));
    Ok(())
}
