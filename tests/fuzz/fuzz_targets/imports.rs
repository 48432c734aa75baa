//! Fuzzes the readers of `tpo import`: compression, CSV, JSON, Parquet and Arrow. The first byte
//! chooses the flags. The fast paths must give what the general one does, and fields must decode.

#![no_main]

use std::io::{Cursor, Write};

use tp_proto::fields::Fields;
use tp_proto::table::{Column, Table};
use tp_table::import::{Error, Messages, Next, Options, Schema, TableFile, is_binary};

/// A compressed input may have any number.
const MAX_ROWS: usize = 2000;

fn options(choice: u8) -> Options {
    let has = |bit: u8| choice & (1 << bit) != 0;
    let columns = [("time", "timestamp"), ("sym", "symbol"), ("p", "decimal(9,2)"), ("n", "int32")];
    let columns = columns.map(|(name, kind)| Column::new(name, kind.parse().unwrap(), None));
    let formats = [None, Some("s"), Some("%H%M%S%f"), Some("%Y%m%d %H%M")];
    Options {
        table: has(0).then(|| Table::new("t", None, columns.into()).unwrap()),
        topic: (!has(0)).then(|| if has(1) { "T.{sym}" } else { "T" }.parse().unwrap()),
        time_field: has(2).then(|| if has(7) { "d+time" } else { "time" }.into()),
        time_format: formats[usize::from((choice >> 3) & 3)].map(|it| it.parse().unwrap()),
        date: has(5).then(|| jiff::civil::date(2026, 1, 15)),
        row: has(6).then(|| "a.0".into()),
        is_growing: has(7) && !has(2),
        ..Options::default()
    }
}

fn read(bytes: &[u8], options: &Options, rows: &mut Vec<String>) -> Result<(), Error> {
    let file = is_binary(bytes).then(|| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    });
    let table = TableFile::open_file(Cursor::new(bytes.to_vec()), file, options)?;
    let schema = Schema::from_first_rows(&table, options)?;
    let mut messages = Messages::new(table, schema, options, 1 << 16)?;
    while rows.len() < MAX_ROWS {
        match messages.read()? {
            Next::Message => {
                let message = messages.message();
                assert!(options.table.is_some() || Fields::decode(&message.payload).is_ok());
                rows.push(format!("{message:?}"));
            }
            Next::Bad(row) => rows.push(row.to_string()),
            Next::Idle => {}
            Next::End => break,
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, bytes)) = input.split_first() else { return };
    // Naming a null, here one that no input is long enough to hold, turns the fast paths off.
    let general = Options { nulls: vec!["x".repeat(1 << 16)], ..options(*choice) };
    let [fast, general] = [options(*choice), general].map(|options| {
        let mut rows = Vec::new();
        let end = read(bytes, &options, &mut rows).map_err(|it| it.to_string());
        (rows, end)
    });
    assert_eq!(fast, general);
});
