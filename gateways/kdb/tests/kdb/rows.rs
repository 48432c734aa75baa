use fastrand::Rng;
use jiff::tz::TimeZone;
use tp_kdb::codec::{Encoded, Kind, write};
use tp_kdb::rows::{Clock, Destination, Update, UpdateWriter};
use tp_proto::fields::Json;
use tp_proto::packed::{Packed, RowMeta};
use tp_proto::position::Position;
use tp_proto::table::{Cell, Column, Declared, Row, RowChecker, RowWriter, Table, read_q_schema};
use tp_proto::time::Timestamp;

use crate::q::*;

const TRADE: &str =
    "t:([] time:`timespan$(); sym:`symbol$(); price:`float$(); size:`int$(); cond:())";
const HOUR: i64 = 3_600_000_000_000;

fn declare(schema: &str) -> Declared {
    Declared::new(read_q_schema(schema).unwrap().remove(0), Position::FIRST)
}

fn time(text: &str) -> Timestamp {
    Timestamp::from_nanos(text.parse::<jiff::Timestamp>().unwrap().as_nanosecond() as i64)
}

fn clock(now: &str) -> Clock {
    Clock::live(TimeZone::get("America/New_York").unwrap(), time(now))
}

fn encode_at(declared: &Declared, data: &[u8], clock: &Clock) -> Result<Packed, String> {
    let (data, mut rows) = (Encoded::whole(data).unwrap().value(), Packed::default());
    let mut update = Update::new(declared, data, clock).map_err(|it| it.to_string())?;
    while !update.is_done() {
        update.encode(&mut rows, &mut RowMeta::default(), 1 << 24).map_err(|it| it.to_string())?;
    }
    Ok(rows)
}

fn encode(declared: &Declared, data: &[u8]) -> Result<Packed, String> {
    encode_at(declared, data, &clock("2026-01-15T14:30:00.0015Z"))
}

/// Each must pass the worker's check.
fn rows<'a>(table: &'a Table, all: &'a Packed) -> impl Iterator<Item = Row<'a>> {
    (0..all.len()).flat_map(|it| all.get(it)).map(|it| {
        RowChecker::default().check_row(table, it.topic, it.payload).unwrap();
        Row::new(table, it.payload, it.meta.time.unwrap_or_default())
    })
}

/// What a native subscriber sees.
#[track_caller]
fn native(declared: &Declared, data: &[u8]) -> Vec<String> {
    let all = encode(declared, data).unwrap();
    let json = |row: Row<'_>| serde_json::to_string(&Json(&row.to_fields())).unwrap();
    rows(&declared.table, &all).map(json).collect()
}

/// The columns that a log would have.
fn columns<'a>(table: &Table, rows: impl Iterator<Item = Row<'a>>) -> Q {
    let (mut writer, mut out) = (UpdateWriter::new(Destination::Log, [table.clone()]), Vec::new());
    rows.for_each(|row| writer.push(0, &row, &mut out));
    writer.flush(&mut out);
    let opening = &list([symbol("upd"), symbol("t"), Vec::new()])[..];
    out.strip_prefix(opening).unwrap().to_vec()
}

#[track_caller]
fn assert_comes_back(declared: &Declared, data: Q) {
    let all = encode(declared, &data).unwrap();
    assert_eq!(columns(&declared.table, rows(&declared.table, &all)), data, "{:?}", declared.table);
}

/// The null, the infinities and some other values of a type, each as an item of a vector.
fn items(kind: Kind, random: &mut Rng) -> Vec<Vec<u8>> {
    let whole = |most: i64, span: i64, random: &mut Rng| {
        let all =
            [-most - 1, most, -most, 0, 1, -1, random.i64(-span..span), random.i64(-span..span)];
        all.map(|it| it.to_le_bytes()[..kind.width()].to_vec()).to_vec()
    };
    let floats = |one: f64| [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, one];
    let int = i32::MAX.into();
    match kind {
        Kind::Boolean => vec![vec![0], vec![1]],
        Kind::Guid => vec![vec![0; 16], random.u128(..).to_le_bytes().into()],
        Kind::Byte | Kind::Char => (0..=255).map(|it| vec![it]).collect(),
        Kind::Short => whole(i16::MAX.into(), 30_000, random),
        Kind::Int | Kind::Second | Kind::Time => whole(int, int, random),
        Kind::Minute => whole(int, 100_000_000, random),
        Kind::Month => whole(int, 23_000, random),
        Kind::Date => {
            [whole(int, 700_000, random), vec![2_921_939_i32.to_le_bytes().into()]].concat()
        }
        Kind::Long | Kind::Timespan => whole(i64::MAX, i64::MAX, random),
        Kind::Timestamp => whole(i64::MAX, i64::MAX / 9 * 8, random),
        Kind::Real => floats(random.f64()).map(|it| (it as f32).to_le_bytes().into()).to_vec(),
        Kind::Float => floats(random.f64()).map(|it| it.to_le_bytes().into()).to_vec(),
        Kind::Datetime => {
            let millis = random.i64(-1 << 42..1 << 42) as f64 / 86_400_000.0;
            let all = floats(200.0 + random.f64() * 20_000.0).into_iter().chain([millis]);
            all.map(|it| it.to_le_bytes().into()).collect()
        }
        Kind::Symbol => {
            let all: [&[u8]; 7] =
                [b"", b"IBM", b"BRK.B", b"%", b"caf\xe9", "é\u{f780}".as_bytes(), b"a long symbol"];
            all.map(|it| [it, &[0]].concat()).to_vec()
        }
    }
}

fn random_value(random: &mut Rng, depth: usize) -> Q {
    let kind = random.choice(Kind::ALL).unwrap();
    let all = items(kind, random);
    let some = Vec::from_iter((0..random.usize(..4)).map(|_| random.choice(&all).unwrap()));
    match random.usize(..if depth < 3 { 8 } else { 4 }) {
        0 => atom(kind as u8, random.choice(&all).unwrap()),
        1 => vector(kind as u8, some),
        2 => [&[kind as u8, 1], &vector(kind as u8, some)[2..]].concat(),
        3 => random.choice([NIL.into(), lambda("{x}"), string("é"), list([])]).unwrap(),
        4 => dictionary(symbols(["value", "q"]), list([long(1), vector(4, long(2).chunks(1))])),
        5 => dictionary(symbols(["a", "b"]), list([0, 1].map(|_| random_value(random, depth + 1)))),
        6 => table("a", [vector(kind as u8, some)]),
        _ => list((0..random.usize(..4)).map(|_| random_value(random, depth + 1))),
    }
}

#[test]
fn every_value_of_every_type_comes_back_from_columns_and_from_rows() {
    for (seed, kind) in (0..50).flat_map(|seed| Kind::ALL.map(|kind| (seed, kind))) {
        let all = items(kind, &mut Rng::with_seed(seed));
        for name in ["a", "time", "sym"] {
            let Ok(mut table) = read_q_schema(&format!("t:([] {name}:`{}$())", kind.name())) else {
                continue;
            };
            let declared = Declared::new(table.remove(0), Position::FIRST);
            assert_comes_back(&declared, list([vector(kind as u8, &all)]));
            let one = encode(&declared, &list([atom(kind as u8, &all[seed as usize % all.len()])]))
                .unwrap();
            let back = list([vector(kind as u8, [&all[seed as usize % all.len()]])]);
            assert_eq!(columns(&declared.table, rows(&declared.table, &one)), back);
        }
    }
}

#[test]
fn any_value_comes_back_from_an_untyped_column() {
    let declared = declare("t:([] n:`long$(); a:())");
    for seed in 0..3000 {
        let mut cells = list([0, 1].map(|it| random_value(&mut Rng::with_seed(2 * seed + it), 0)));
        write::collapse(&mut cells, 0);
        assert_comes_back(&declared, list([longs([1, 2]), cells]));
    }
    let deep = (0..29).fold(long(1), |inner, _| list([inner]));
    assert_comes_back(&declared, list([longs([1]), list([deep])]));
}

#[test]
fn a_native_subscriber_sees_nulls_extremes_and_plain_values() {
    let see = |kind: &str, value: Q| {
        native(&declare(&format!("t:([] n:`long$(); a:{kind})")), &list([long(0), value]))
    };
    let int = |kind, value: i32| atom(kind, &value.to_le_bytes());
    for (kind, value, seen) in [
        ("`float$()", float(f64::NAN), "null"),
        ("`int$()", int(6, i32::MIN), "null"),
        ("`int$()", int(6, -i32::MAX), "-2147483647"),
        ("`int$()", long(7), "7"),
        ("`char$()", atom(10, b" "), "null"),
        ("`symbol$()", symbol(b"caf\xe9"), "\"caf\u{f7e9}\""),
        ("`date$()", int(14, i32::MAX), r#""infinity""#),
        ("`month$()", int(13, -1), r#""1999-12-01""#),
        ("`minute$()", int(17, 570), r#""09:30:00.000000000""#),
        ("`timestamp$()", atom(12, &i64::MAX.to_le_bytes()), r#""2262-04-11T23:47:16.854775807Z""#),
        ("`datetime$()", atom(15, &3.234_f64.to_le_bytes()), r#""2000-01-04T05:36:57.600000000Z""#),
        ("()", string("text"), r#""text""#),
        ("()", floats([1.5, f64::NAN]), "[1.5,null]"),
        ("()", symbol("a"), r#"{"value":"a","q":"9WEA"}"#),
    ] {
        assert_eq!(see(kind, value), [format!(r#"{{"n":0,"a":{seen}}}"#)]);
    }
}

#[test]
fn every_shape_of_data_gives_the_same_rows_with_or_without_the_time() {
    let trade = declare(TRADE);
    let row = || [symbol("F"), float(1.5), long(7), string("ab")];
    let lists =
        || [symbols(["F"; 2]), floats([1.5; 2]), longs([7; 2]), list([string("ab"), string("ab")])];
    let mut mixed = lists();
    mixed[0] = list([symbol("F"), string("F")]);
    mixed[2] = long(7);
    let [sym, price, size, cond] = lists();
    let keyed = dictionary(table("sym", [sym]), table("cond size price", [cond, size, price]));
    let (now, earlier) = ("09:30:00.001500000", "01:00:00.000000000");
    let hours = || vector(16, [HOUR.to_le_bytes(); 2]);
    for (data, time, count) in [
        (list(row()), now, 1),
        (list([timespan(HOUR)].into_iter().chain(row())), earlier, 1),
        (list([string("F")].into_iter().chain(row().into_iter().skip(1))), now, 1),
        (list(lists()), now, 2),
        (list(mixed), now, 2),
        (list([hours()].into_iter().chain(lists())), earlier, 2),
        (table("sym price size cond", lists()), now, 2),
        (table("sym price size cond time", lists().into_iter().chain([hours()])), earlier, 2),
        (keyed, now, 2),
        (dictionary(symbols(["sym", "price", "size", "cond"]), list(row())), now, 1),
        (dictionary(symbols(["sym", "price", "size", "cond"]), list(lists())), now, 2),
        (list([symbols([""; 0]), floats([]), longs([]), list([])]), now, 0),
    ] {
        let row = format!(r#"{{"time":"{time}","sym":"F","price":1.5,"size":7,"cond":"ab"}}"#);
        assert_eq!(native(&trade, &data), vec![row; count]);
    }
    let pair = declare("t:([] time:`time$(); sym:`symbol$(); side:`symbol$())");
    assert_eq!(
        native(&pair, &symbols(["", "B"])),
        [r#"{"time":"09:30:00.001000000","sym":null,"side":"B"}"#]
    );
}

#[test]
fn a_feed_may_leave_out_only_the_columns_that_were_added() {
    let wider = Declared { first_width: 3, ..declare(TRADE) };
    let rest = r#""sym":"F","price":1.5,"size":null,"cond":null}"#;
    for (data, time) in [(vec![], "09:30:00.001500000"), (vec![timespan(0)], "00:00:00.000000000")]
    {
        let data = list(data.into_iter().chain([symbol("F"), float(1.5)]));
        assert_eq!(native(&wider, &data), [format!(r#"{{"time":"{time}",{rest}"#)]);
        assert!(encode(&declare(TRADE), &data).err().unwrap().contains("length: it has 5 columns"));
    }
}

#[test]
fn a_bad_update_is_refused_with_its_column_and_its_row() {
    let with =
        |price, size| list([symbols(["F"; 2]), price, size, list([string("a"), string("b")])]);
    let late = atom(12, &(i64::MAX - 1).to_le_bytes());
    for (schema, data, fault) in [
        (
            TRADE,
            with(floats([1.0; 2]), longs([1, 1 << 40])),
            "\"size\": 1099511627776 does not fit its type, int32",
        ),
        (TRADE, with(floats([1.0; 2]), floats([1.0, 1.5])), "(at index 1 of 2 rows)"),
        (TRADE, with(symbols(["x"; 2]), longs([1; 2])), "\"price\": \"x\" does not fit"),
        (TRADE, with(floats([1.0; 3]), longs([1; 2])), "\"price\": length: it has 3 rows"),
        (
            TRADE,
            table("sym px", [symbols(["F"]), floats([1.0])]),
            "\"px\": there is no such column",
        ),
        (TRADE, table("sym", [symbols(["F".repeat(300)])]), "255"),
        (TRADE, lambda("{x}"), "the data is a function"),
        ("t:([] a:`timestamp$())", late, "its timestamp is past 2262"),
        ("t:([] a:`date$())", atom(14, &(1_i32 << 30).to_le_bytes()), "outside the years"),
        ("t:([] a:`time$())", timespan(1), "whole milliseconds"),
        ("t:([] n:`long$(); a:`char$())", list([long(1), string("ab")]), "one ASCII character"),
    ] {
        let error = encode(&declare(schema), &data).err().unwrap();
        assert!(error.contains("table \"t\"") && error.contains(fault), "{error}");
    }
}

#[test]
fn a_time_of_day_is_in_the_zones_date_or_just_across_midnight() {
    let header = |now, nanos| {
        let rows =
            encode_at(&declare("t:([] time:`timespan$())"), &timespan(nanos), &clock(now)).unwrap();
        rows.get(0).unwrap().meta.time
    };
    for (now, nanos, instant) in [
        ("2026-01-15T06:00:00Z", 16 * HOUR, "2026-01-15T21:00:00Z"),
        ("2026-01-16T04:00:00Z", 9 * HOUR, "2026-01-15T14:00:00Z"),
        ("2026-01-16T05:00:01Z", 24 * HOUR - 1, "2026-01-16T04:59:59.999999999Z"),
        ("2026-01-16T04:59:59Z", 1, "2026-01-16T05:00:00.000000001Z"),
        ("2026-03-08T15:00:00Z", 10 * HOUR, "2026-03-08T14:00:00Z"),
        ("2026-01-15T15:00:00Z", 25 * HOUR, "2026-01-16T06:00:00Z"),
    ] {
        assert_eq!(header(now, nanos), Some(time(instant)), "{now} {nanos}");
    }
    assert_eq!([i64::MIN, i64::MAX].map(|it| header("2026-01-15T15:00:00Z", it)), [None; 2]);
}

#[test]
fn a_column_that_was_declared_without_q_has_the_nearest_type_of_q() {
    let kinds =
        ["int8", "uint16", "uint64", "decimal(9,2)", "text", "bytes", "list(symbol)", "list(text)"];
    let columns =
        (0..).zip(kinds).map(|(at, it)| Column::new(&format!("c{at}"), it.parse().unwrap(), None));
    let declared =
        Declared::new(Table::new("t", None, columns.collect()).unwrap(), Position::FIRST);
    let (table, mut nulls) = (&declared.table, RowWriter::default());
    let data = |short: i16, int: i32, long, float, text: &str| {
        let texts = || text.split_terminator(' ');
        let nested = [
            string(text),
            vector(4, text.as_bytes().chunks(1)),
            symbols(texts()),
            list(texts().map(string)),
        ];
        let numbers = [
            vector(5, [short.to_le_bytes()]),
            vector(6, [int.to_le_bytes()]),
            longs([long]),
            floats([float]),
        ];
        list(numbers.into_iter().chain(nested.map(|it| list([it]))))
    };
    assert_comes_back(&declared, data(-128, 65_535, i64::MAX, 231.45, "a b"));
    nulls.write(table, &[]).unwrap();
    let row = Row::new(table, &nulls.bytes, Timestamp::default());
    assert_eq!(
        self::columns(table, [row].into_iter()),
        data(i16::MIN, i32::MIN, i64::MIN, f64::NAN, "")
    );
    for beyond in [1 << 63, u64::MAX] {
        let mut large = RowWriter::default();
        large.write(table, &[Cell::Null, Cell::Null, Cell::UInt(beyond)]).unwrap();
        let row = Row::new(table, &large.bytes, Timestamp::default());
        let wanted = data(i16::MIN, i32::MIN, i64::MAX, f64::NAN, "");
        assert_eq!(self::columns(table, [row].into_iter()), wanted);
    }
}
