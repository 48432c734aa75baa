//! Fuzzes q's frames, and the data of an update. A value is written as it was read. Any row that is
//! made from it passes the worker's check, and goes to a subscriber in a frame that is whole.

#![no_main]

use tp_kdb::codec::frame::Header;
use tp_kdb::codec::write;
use tp_kdb::rows::{Clock, Destination, Update, UpdateWriter};
use tp_proto::packed::{Packed, RowMeta};
use tp_proto::position::Position;
use tp_proto::table::{Declared, Row, RowChecker};
use tp_proto::time::Timestamp;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((table, input)) = tp_fuzz::tables::q_table(input) else { return };
    let _ = Header::read(input);
    let Some((flags, body)) = input.split_first() else { return };
    let length = body.len() as u32 + 8;
    let length = if flags & 1 == 1 { length.to_le_bytes() } else { length.to_be_bytes() };
    let (mut frame, mut spare) =
        ([&[flags & 1, 0, flags >> 7, 0], &length, body].concat(), Vec::new());
    let Ok(Some(header)) = Header::read(&frame) else { return };
    let Ok(encoded) = header.open(&mut frame, &mut spare) else { return };
    let mut out = Vec::new();
    write::value(&mut out, encoded.value());
    assert_eq!(out, encoded.bytes());

    let clock = Clock::live(jiff::tz::TimeZone::UTC, Timestamp::default());
    let (declared, mut rows) = (Declared::new(table.clone(), Position::FIRST), Packed::default());
    let Ok(mut update) = Update::new(&declared, encoded.value(), &clock) else { return };
    let _ = update.encode(&mut rows, &mut RowMeta::default(), 1 << 20);
    let mut writer = UpdateWriter::new(Destination::Subscriber, [table.clone()]);
    for row in (0..rows.len()).flat_map(|it| rows.get(it)) {
        RowChecker::default().check_row(&table, row.topic, row.payload).unwrap();
        out.clear();
        writer.push(0, &Row::new(&table, row.payload, row.meta.time.unwrap_or_default()), &mut out);
        writer.flush(&mut out);
        let opened = Header::read(&out).unwrap().unwrap().open(&mut out, &mut Vec::new()).map(drop);
        assert!(matches!(opened, Ok(()) | Err(tp_kdb::codec::CodecError::TooDeep)));
    }
});
