//! Fuzzes the reading of JSON as a row, and with it the parsers of decimals, dates and timespans. A
//! row that is accepted must print as JSON that gives the same row.

#![no_main]

use tp_proto::table::{Cell, Row, RowWriter, Table};
use tp_table::json_fields;
use tp_table::print::Content;

fn print(table: &Table, json: &str) -> Option<String> {
    let (fields, mut writer) = (json_fields(json, Some(table)).ok()?, RowWriter::default());
    let cells =
        table.columns().iter().map(|it| fields.get(it.name()).map_or(Cell::Null, Cell::from));
    writer.write(table, &Vec::from_iter(cells)).ok()?;
    let row = Content::Row(Row::new(table, &writer.bytes, writer.time.unwrap_or_default()));
    serde_json::to_string(&row.object()).ok()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((table, rest)) = tp_fuzz::tables::table(input) else { return };
    let Ok(value) = str::from_utf8(rest) else { return };
    if let Some(printed) = print(&table, &format!("{{\"time\":{value}}}")) {
        assert_eq!(print(&table, &printed), Some(printed));
    }
});
