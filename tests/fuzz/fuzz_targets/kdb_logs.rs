//! Fuzzes the reader of kdb+ logs, which must find the same records and the same end however the
//! bytes are given to it.

#![no_main]

use tp_kdb::codec::log::{HEADER, LogError, LogReader, Step};

fn read(log: &[u8], piece: usize) -> (Vec<String>, Result<(), LogError>) {
    let (mut reader, mut pieces, mut records) =
        (LogReader::default(), log.chunks(piece), Vec::new());
    loop {
        match reader.step() {
            Ok(Step::Record(record)) => records.push(format!("{record:?}")),
            Ok(Step::Wants(_)) => reader.feed(pieces.next().unwrap_or_default()),
            end => return (records, end.map(drop)),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((piece, body)) = input.split_first() else { return };
    let log = [&HEADER[..usize::from(piece & 1) * 8], body].concat();
    assert_eq!(read(&log, usize::from(*piece) + 1), read(&log, 1 << 20));
});
