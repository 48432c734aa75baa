//! Fuzzes the row decoder. No bytes may make a reader panic, and a row that the worker accepts must
//! give fields which encode as a row with the same values and topic.

#![no_main]

use tp_proto::batch::Encoding;
use tp_proto::table::{Row, RowChecker, RowWriter};
use tp_proto::template::push_cell;
use tp_proto::time::Timestamp;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((table, bytes)) = tp_fuzz::tables::table(input) else { return };
    let (row, mut fields) = (Row::new(&table, bytes, Timestamp::default()), Vec::new());
    row.encode_fields(&mut fields);
    let mut topic = table.filter().trim_end_matches('*').to_owned();
    if topic.ends_with('.') && !push_cell(&mut topic, row.get(1)) {
        topic.push('x');
    }
    let check = |bytes| RowChecker::default().check_row(&table, topic.as_bytes(), bytes);
    if check(bytes).is_ok() {
        let mut writer = RowWriter::default();
        writer.write_payload(&table, &topic, Encoding::FIELDS, &fields).unwrap();
        check(&writer.bytes).unwrap();
        let again = Row::new(&table, &writer.bytes, Timestamp::default());
        assert_eq!(format!("{again:?}"), format!("{row:?}"));
    }
});
