use fastrand::Rng;

use super::*;
use crate::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
use crate::calendar::{Date, Timespan};
use crate::decimal::Decimal;
use crate::fields::{Fields, Uuid, Value};
use crate::position::Position;
use crate::record::{Envelope, Kind, Record};
use crate::time::Timestamp;

fn declare(topic: Option<&str>, columns: &str) -> Result<Table, String> {
    let column = |it: &str| {
        let (name, kind) = it.split_once(':').unwrap();
        Ok(Column::new(name, kind.parse()?, None))
    };
    Table::new("t", topic, columns.split(' ').map(column).collect::<Result<_, String>>()?)
}

fn table(columns: &str) -> Table {
    declare(None, columns).unwrap()
}

fn stored(table: &Table, writer: &RowWriter) -> Fields {
    RowChecker::default().check_row(table, writer.topic.as_bytes(), &writer.bytes).unwrap();
    Row::new(table, &writer.bytes, writer.time.unwrap_or_default()).to_fields()
}

fn decimal(text: &str) -> Value {
    Value::Decimal(text.parse().unwrap())
}

fn random_type(random: &mut Rng) -> ColumnType {
    let names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 text symbol \
                 bytes uuid date timespan timestamp any decimal(38,10) decimal(4,4) list";
    match random.choice(Vec::from_iter(names.split(' '))).unwrap() {
        "list" => match random_type(random) {
            ColumnType::Any => ColumnType::Any,
            item => ColumnType::List(item.into()),
        },
        name => name.parse().unwrap(),
    }
}

fn random_value(random: &mut Rng, kind: &ColumnType) -> Value {
    let mut between =
        |least: i128, most: i128| [least, most, 0, random.i128(least..=most)][random.usize(..4)];
    let mut nanos = || between(i64::MIN.into(), i64::MAX.into()) as i64;
    let value = match kind {
        ColumnType::Bool => random.bool().into(),
        ColumnType::Float32 => {
            f32::from_bits(random.u32(..0x7f80_0001) | random.u32(..2) << 31).into()
        }
        ColumnType::Float64 => {
            [f64::MIN, f64::INFINITY, 5e-324, random.f64()][random.usize(..4)].into()
        }
        &ColumnType::Decimal(digits, scale) => {
            let most = 10_i128.pow(digits.into()) - 1;
            Decimal::new(between(-most, most), scale).unwrap().into()
        }
        ColumnType::Text | ColumnType::Symbol => "é.\0x".repeat(random.usize(..50)).into(),
        ColumnType::Bytes => vec![0xff_u8; random.usize(..200)].into(),
        ColumnType::Uuid => Uuid::from_u128(random.u128(..)).into(),
        ColumnType::Date => [Date::MIN, Date::MAX][random.usize(..2)].into(),
        ColumnType::Timespan => Timespan::from_nanos(nanos()).into(),
        ColumnType::Timestamp => Timestamp::from_nanos(nanos()).into(),
        ColumnType::List(item) => {
            Value::List((0..random.u8(..4)).map(|_| random_value(random, item)).collect())
        }
        ColumnType::Any => {
            let kind = random_type(random);
            let inner = random_value(random, &kind);
            if random.bool() { Fields::new().with("a", inner).into() } else { inner }
        }
        _ => {
            let (least, most) = kind.range().unwrap();
            let value = between(least.into(), most.into());
            i64::try_from(value).map_or(Value::UInt(value as u64), Value::Int)
        }
    };
    if random.u8(..4) == 0 { Value::Null } else { value }
}

#[test]
fn random_rows_come_back_by_every_route_and_no_damage_to_one_causes_a_panic() {
    for seed in 0..1000 {
        let (random, mut writer) = (&mut Rng::with_seed(seed), RowWriter::default());
        let column = |index| match index {
            3 => Column::new("time", ColumnType::Timestamp, None),
            _ => Column::new(&format!("c{index}"), random_type(random), None),
        };
        let columns = Vec::from_iter((0..1 + seed % 25).map(column));
        let old = Table::new("t", None, columns[..columns.len().div_ceil(2)].into()).unwrap();
        let new = Table::new("t", None, columns).unwrap();
        let mut values =
            Vec::from_iter(new.columns().iter().map(|it| random_value(random, it.kind())));
        let named = |values: &[Value]| {
            Fields::from_iter(
                new.columns().iter().map(|it| it.name().to_owned()).zip(values.to_vec()),
            )
        };

        writer.write(&new, &Vec::from_iter(values.iter().map(Cell::from))).unwrap();
        assert_eq!(stored(&new, &writer), named(&values), "seed {seed}");
        let (bytes, mut payload) = (writer.bytes.clone(), Vec::new());
        let row = Row::new(&new, &bytes, writer.time.unwrap_or_default());
        for index in (0..30).map(|_| random.usize(..=values.len())) {
            assert_eq!(row.get(index).to_value(), *values.get(index).unwrap_or(&Value::Null));
        }
        row.encode_fields(&mut payload);
        writer.write_payload(&new, "t", Encoding::FIELDS, &payload).unwrap();
        assert_eq!(writer.bytes, bytes);
        writer.write(&new, &Vec::from_iter(row.cells())).unwrap();
        assert_eq!(writer.bytes, bytes);

        // A row has the same bytes whether or not its publisher knows of later columns.
        values[old.columns().len()..].fill(Value::Null);
        writer
            .write(&old, &Vec::from_iter(values[..old.columns().len()].iter().map(Cell::from)))
            .unwrap();
        assert_eq!(stored(&new, &writer), named(&values), "seed {seed}");
        let short = writer.bytes.clone();
        writer.write_fields(&new, "t", &named(&values)).unwrap();
        assert!(writer.bytes == short && new.extends(&old));

        for at in 0..bytes.len().min(40) {
            let mut damaged = bytes.clone();
            damaged[at] = random.u8(..);
            let fields = Row::new(&new, &damaged, Timestamp::default()).to_fields();
            if RowChecker::default().check_row(&new, b"t", &damaged).is_ok() {
                writer.write_fields(&new, "t", &fields).unwrap();
            }
        }
    }
}

/// These bytes are stored, so they must never change.
#[test]
fn a_trade_has_the_bytes_that_the_manual_shows() {
    let trade = table("time:timestamp sym:symbol price:decimal(18,4) size:int32 cond:text");
    let (time, mut writer) = (Timestamp::from_nanos(7), RowWriter::default());
    let cells = [time.into(), "IBM".into(), Decimal::new(2314, 1).unwrap().into(), 100.into()];
    writer.write(&trade, &cells).unwrap();
    assert_eq!(writer.bytes, b"\x0f\x03IBM\xa0\xbc\x9a\x02\xc8\x01");
    assert_eq!((&*writer.topic, writer.time), ("t.IBM", Some(time)));
}

#[test]
fn a_value_is_converted_only_where_nothing_is_lost() {
    let midnight = Value::from(Timestamp::from_nanos(86_400_000_000_000));
    let day = Value::from(Date::from_days(1).unwrap());
    let convert = |kind: &str, value: &Value| {
        let (table, mut writer) = (table(&format!("a:{kind}")), RowWriter::default());
        writer
            .write(&table, &[value.into()])
            .map(|()| stored(&table, &writer).get("a").unwrap().clone())
    };
    for (kind, given, wanted) in [
        ("int8", 100.0.into(), 100.into()),
        ("uint64", decimal("18446744073709551615.0"), u64::MAX.into()),
        ("float64", (1_i64 << 53).into(), 9_007_199_254_740_992.0.into()),
        ("float64", decimal("231.45"), 231.45.into()),
        ("float32", 231.5.into(), 231.5.into()),
        ("decimal(6,3)", 231.45.into(), decimal("231.450")),
        ("decimal(6,3)", (-7).into(), decimal("-7.000")),
        ("date", midnight.clone(), day.clone()),
        ("timestamp", day, midnight),
        ("uuid", vec![0_u8; 16].into(), Uuid::nil().into()),
        (
            "list(float64)",
            vec![Value::Int(1), Value::Null].into(),
            vec![1.0.into(), Value::Null].into(),
        ),
    ] {
        assert_eq!(format!("{:?}", convert(kind, &given).unwrap()), format!("{wanted:?}"));
    }
    for (kind, given, shown) in [
        ("int8", Value::from(128), "128"),
        ("int32", (1_i64 << 31).into(), "2147483648"),
        ("uint8", (-1).into(), "-1"),
        ("int64", 0.5.into(), "0.5"),
        ("int64", f64::NAN.into(), "NaN"),
        ("int64", 9_223_372_036_854_775_808.0.into(), "9.223372036854776e18"),
        ("int64", true.into(), "true"),
        ("bool", 1.into(), "1"),
        ("float64", "231.4".into(), "\"231.4\""),
        ("float64", i64::MAX.into(), "9223372036854775807"),
        ("float64", decimal("0.12345678901234567890"), "0.12345678901234567890"),
        ("float32", 0.1.into(), "0.1"),
        ("decimal(6,3)", (0.1 + 0.2).into(), "0.30000000000000004"),
        ("decimal(6,3)", decimal("1.2345"), "1.2345"),
        ("decimal(6,3)", 1000.into(), "1000"),
        ("text", 5.into(), "5"),
        ("date", Timestamp::from_nanos(1).into(), "1970-01-01T00:00:00.000000001Z"),
        ("timestamp", Date::MAX.into(), "9999-12-31"),
        ("list(int8)", vec![Value::Int(1), "x".into()].into(), "[1, \"x\"]"),
    ] {
        let message = convert(kind, &given).unwrap_err().to_string();
        let start = format!("table \"t\", column \"a\": {shown} does not fit its type, {kind};");
        assert!(message.starts_with(&start), "{message}");
    }
}

#[test]
fn fields_must_agree_with_their_topic_which_gives_any_that_they_lack() {
    let table = declare(Some("t.{sym}.x.{level}"), "level:int8 sym:text a:bool").unwrap();
    let write = |topic, fields: Fields| {
        let mut writer = RowWriter::default();
        writer.write_fields(&table, topic, &fields).map(|()| stored(&table, &writer))
    };
    let whole = Fields::new().with("level", -2).with("sym", "BRK.B").with("a", Value::Null);
    assert_eq!(write("t.BRK%2EB.x.-2", Fields::new()), Ok(whole.clone()));
    assert_eq!(write("t.%.x.-2", Fields::new()), Ok(whole.clone().with("sym", Value::Null)));
    for (topic, fields, fault) in [
        ("t.IBM.x.-2", whole.clone(), "\"sym\": its value makes the topic t.BRK%2EB.x.-2"),
        ("t.BRK%2EB.x.3", whole, "\"level\": its value makes"),
        ("t.%41.x.1", Fields::new(), "makes the topic t.A.x.1"),
        ("t.A.x.one", Fields::new(), "\"level\": \"one\" does not fit"),
        ("t.A.x.1", Fields::new().with("sym", Value::Null), "makes the topic t.%.x.1"),
        ("t.A.x.1", Fields::new().with("b", 7), "\"b\": there is no such column for the value 7"),
        ("t.A.x.1", Fields::from_iter([("a", true), ("a", false)]), "\"a\": it has a second value"),
    ] {
        let message = write(topic, fields).unwrap_err().to_string();
        assert!(message.contains(fault), "{message}");
    }
    let owns = |topic: &str| (table.owns(topic.as_bytes()), table.overlaps(topic));
    assert_eq!(owns("t.A.x.1"), (true, true));
    for other in ["t.A.x", "t.A.x.1.2", "t.A.xy.1", "tt.A.x.1", "t.BRK.B.x.1"] {
        assert_eq!(owns(other), (false, false), "{other}");
    }
}

#[test]
fn the_checker_refuses_each_kind_of_forgery() {
    let table = table("sym:symbol a:int8 b:bool c:decimal(2,0) d:date e:any f:list(uint8)");
    let check = |bytes| RowChecker::default().check_row(&table, b"t.A", bytes);
    assert_eq!(check(b"\x01\x01A"), Ok(()));
    for bytes in [
        &b""[..],
        b"\x01\x01B",
        b"\x01\x02A",
        b"\x01\x01A\x00",
        b"\x81\x01A",
        b"\x01\x01\xff",
        b"\x03\x01A\x80\x02",
        b"\x03\x01A\x80\x80\x80\x80\x80\x80\x80\x80\x80\x02",
        b"\x05\x01A\x02",
        b"\x09\x01A\xc8\x01",
        b"\x11\x01A\xff\xff\xff\x07",
        b"\x21\x01A\x01\xff",
        b"\x21\x01A\x01\xf6",
        b"\x41\x01A\xff\xff\xff\xff\xff\xff\xff\xff\x7f\x00",
    ] {
        assert!(check(bytes).is_err(), "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_bad_declaration_says_what_is_wrong() {
    for (topic, columns, fault) in [
        (None, "a:int a:int8", "write bool, int8"),
        (None, "a:decimal(39,0)", "at most 38"),
        (None, "a:list(any)", "write any"),
        (None, "a:int8 a:int8", "used twice"),
        (None, "_time:timestamp", "kept for a message's header"),
        (None, "sym:float64", "a topic can hold a symbol"),
        (Some("t.{b}"), "a:int8", "no such column"),
        (Some("t.x{a}"), "a:int8", "a whole element"),
        (Some("t.{a}.{a}"), "a:int8", "twice"),
        (Some("t.*"), "a:int8", "belong in filters"),
    ] {
        let message = declare(topic, columns).unwrap_err();
        assert!(message.contains(fault), "{message}");
    }
}

#[test]
fn a_batch_of_rows_is_spelled_in_bounded_parts_that_pack_to_the_same_messages() {
    let wide = table(&Vec::from_iter((0..200).map(|it| format!("column{it}:int8"))).join(" "));
    let catalog = Catalog::new(vec![Declared::new(wide, Position::FIRST)]).unwrap();
    let mut builder = BatchBuilder::default();
    for id in 0..1000 {
        // The encoding means a row only on a table's topic.
        let (topic, payload) = (if id % 9 == 0 { b"u" } else { b"t" }, &[1, id as u8 & 0x7f]);
        let (time, encoding) = (Timestamp::from_nanos(id as i64), Encoding::ROW);
        builder.push(&Entry { topic, origin: b"o", id, time, encoding, payload }).unwrap();
    }
    let (body, count) = builder.finish();
    let record = Record::new(Envelope { count, ..Envelope::new(Kind::Batch, &body) }, &body);
    let messages = |record: &Record| {
        let mut decoder = BatchDecoder::default();
        let slots = std::iter::from_fn(|| decoder.next(record.body()).unwrap());
        let position = |offset: u16| record.envelope().position.plus(offset.into());
        Vec::from_iter(
            slots.map(|it| format!("{} {:?}", position(it.offset), it.entry(record.body()))),
        )
    };
    let parts = Vec::from_iter(rows_to_fields(catalog.clone(), record.clone()));
    assert!(
        parts.len() > 5 && parts.iter().all(|it| it.body().len() <= crate::batch::TARGET_BYTES)
    );
    let packed = parts.into_iter().flat_map(|it| messages(&fields_to_rows(&catalog, it).unwrap()));
    assert_eq!(Vec::from_iter(packed), messages(&record));
}
