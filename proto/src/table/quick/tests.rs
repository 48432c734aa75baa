use fastrand::Rng;

use super::QuickWriter;
use crate::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
use crate::calendar::Timespan;
use crate::decimal::Decimal;
use crate::fields::Value;
use crate::position::Position;
use crate::table::{Catalog, Cell, Column, ColumnType, Declared, RowChecker, RowWriter, Table};
use crate::time::Timestamp;

const KINDS: [&str; 13] = [
    "int8",
    "int16",
    "int32",
    "int64",
    "uint16",
    "decimal(3,1)",
    "decimal(16,4)",
    "decimal(18,4)",
    "float64",
    "text",
    "timespan",
    "timestamp",
    "bool",
];
const TEXTS: [&str; 12] = [
    "",
    "F",
    "IBM",
    "BRK.B",
    "a b",
    "%",
    "ABCDEFG",
    "ABCDEFGH",
    "ABCDEFGHI",
    "é",
    "A\0",
    "EUR/USD\x7f",
];

fn random_table(random: &mut Rng) -> Table {
    let own = [("time", "timestamp"), ("sym", "symbol"), ("venue", "text")];
    let mut columns = own.map(|it| Column::new(it.0, it.1.parse().unwrap(), None)).to_vec();
    columns.push(Column::new("side", ColumnType::Text, Some('c')));
    columns.extend((0..random.usize(..16)).map(|index| {
        Column::new(&format!("c{index}"), random.choice(KINDS).unwrap().parse().unwrap(), None)
    }));
    random.shuffle(&mut columns);
    Table::new("t", random.choice(["t", "t.{sym}", "{venue}.t.{sym}.x"]), columns).unwrap()
}

/// A value that fits more often than not, and is often at the edge of what does.
fn random_value(random: &mut Rng, column: &Column) -> Value {
    let edge = random.choice([1 << 7, 1 << 15, 1 << 31, 1 << 55, 1000, 10_i64.pow(16)]).unwrap();
    let number = match random.u8(..12) {
        0 => (edge + random.i64(-1..2)) * random.choice([1, -1]).unwrap(),
        1 => random.i64(..) >> random.u32(..64),
        _ => random.i64(-9..10),
    };
    match column.kind() {
        _ if random.u8(..8) == 0 => Value::Null,
        _ if column.q_type().is_some() => random.choice(["B", "S", "B", "S", "BS"]).unwrap().into(),
        ColumnType::Decimal(..) => Decimal::new(number.into(), random.u8(..5) / 3).unwrap().into(),
        ColumnType::Text | ColumnType::Symbol => random.choice(TEXTS).unwrap().into(),
        ColumnType::Float64 => random.f64().into(),
        ColumnType::Timespan => Timespan::from_nanos(number).into(),
        ColumnType::Timestamp => Timestamp::from_nanos(number).into(),
        ColumnType::Bool => random.bool().into(),
        ColumnType::UInt16 => number.unsigned_abs().into(),
        _ => number.into(),
    }
}

/// Whether the worker takes `row` in a batch where a good one on its topic comes before and after.
fn is_taken_after(table: &Table, topic: &[u8], good: &[u8], row: &[u8]) -> bool {
    let (mut builder, mut decoder) = (BatchBuilder::default(), BatchDecoder::default());
    for payload in [good, row, good, good] {
        let (time, encoding) = (Timestamp::default(), Encoding::ROW);
        builder.push(&Entry { topic, origin: b"o", id: 1, time, encoding, payload }).unwrap();
    }
    let catalog = Catalog::new(vec![Declared::new(table.clone(), Position::FIRST)]).unwrap();
    let (batch, mut checker) = (builder.finish().0, RowChecker::default());
    std::iter::from_fn(|| decoder.next(&batch).unwrap())
        .all(|slot| checker.check(&catalog, &slot, &batch).is_ok())
}

#[test]
fn the_quick_ways_agree_with_the_general_ones() {
    let (mut writer, mut quick, mut out) = (RowWriter::default(), QuickWriter::default(), [7; 512]);
    let mut usual = 0;
    for seed in 0..5000 {
        let random = &mut Rng::with_seed(seed);
        let table = random_table(random);
        let values = Vec::from_iter(table.columns().iter().map(|it| random_value(random, it)));
        let cells = Vec::from_iter(values.iter().map(Cell::from));
        let written = writer.write(&table, &cells);
        if let Some(row) = quick.write(&table, &mut &cells[..], &mut out) {
            let made = (out[..row.topic_end].split_at(row.row_end), row.time);
            assert_eq!(written, Ok(()), "seed {seed}");
            assert_eq!(made, ((&writer.bytes[..], writer.topic.as_bytes()), writer.time));
            usual += 1;
        }
        let (topic, good) = (writer.topic.as_bytes(), &writer.bytes);
        for at in (0..good.len()).filter(|_| written.is_ok()) {
            let mut row = good.clone();
            match random.u8(..8) {
                0 => row.truncate(at),
                1 => row.insert(at + 1, random.u8(..)),
                _ => row[at] ^= 1 << random.u8(..8),
            }
            let is_row = RowChecker::default().check_row(&table, topic, &row).is_ok();
            assert_eq!(is_taken_after(&table, topic, good, &row), is_row, "seed {seed}: {row:?}");
        }
    }
    assert!(usual > 1500, "{usual}");
}
