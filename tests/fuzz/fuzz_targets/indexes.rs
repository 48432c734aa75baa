//! Fuzzes the index with a mutated index file. One that fails its checksum must make no difference,
//! and one with a repaired checksum reaches the decoder.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tp_fuzz::edits::edit;
use tp_fuzz::history::{FILES, open};
use tp_fuzz::{Files, Memory, seal};
use tp_log::{Extent, Index, RecentRecords, Wanted};
use tp_proto::days::Between;
use tp_proto::position::{Cursor, Position};
use tp_proto::record::Anchor;
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;

/// The log with its index file, its last record, and its last values.
static INDEXED: LazyLock<(Files, Anchor, Option<Vec<u8>>)> = LazyLock::new(|| {
    let memory = Memory::holding(&FILES);
    let last = open(&memory).unwrap().sequencer.durable().anchor;
    let values = ask(&mut Index::new(memory.clone(), 100), Extent { oldest: 1, last });
    assert!(values.is_some());
    (memory.files(), last, values)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(&mut Unstructured::new(data));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let ((mut files, last, values), unsealed) = (INDEXED.clone(), input.ratio(1, 8)?);
    let file = files.iter_mut().find(|it| it.0.ends_with(".index")).unwrap().1;
    for _ in 0..input.int_in_range(1..=6)? {
        edit(input, file)?;
    }
    let mut sealed = file.clone();
    seal::leading_checksum(&mut sealed);
    let is_refused = unsealed && sealed != *file;
    if !is_refused {
        *file = sealed;
    }
    let mut index = Index::new(Memory::holding(&files), 100);
    let found = ask(&mut index, Extent { oldest: 1, last });
    assert!(!is_refused || found == values);
    ask(&mut index, Extent { oldest: 2, last });
    Ok(())
}

fn ask(index: &mut Index<Memory>, extent: Extent) -> Option<Vec<u8>> {
    while !index.advance(extent, &mut RecentRecords::new()).ok()? {}
    let (filters, cursor) = (Filters::parse(["C"]).unwrap(), Cursor::START);
    index.topics(&filters, &mut None).ok()?;
    let wanted = Wanted { cursor, backfill: cursor.next, is_onward: true, has_markers: true };
    let list = index.last_values(wanted, |_, _| true);
    let page = index.page(&list, list.start, None).ok()?;
    let times = Between { from: Timestamp::default(), until: Timestamp::from_nanos(1) };
    index.route((&filters, Some(times)), cursor, true);
    index.count(&filters, Position::FIRST);
    Some(page.records)
}
