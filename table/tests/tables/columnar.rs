//! Parquet and Arrow files keep their own types, and take the flags that text does.

use std::sync::Arc;

use arrow_array::types::Int64Type;
use arrow_array::*;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::*;

/// 2026-01-15T09:30:00Z.
const MILLIS: i64 = 1_768_469_400_000;

fn column(name: &'static str, array: impl Array + 'static) -> (&'static str, ArrayRef) {
    (name, Arc::new(array))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn trades() -> RecordBatch {
    batch([
        column("time", TimestampMillisecondArray::from(vec![MILLIS, MILLIS + 1])),
        column("sym", StringArray::from(vec!["007", "TRUE"])),
        column(
            "price",
            Decimal128Array::from(vec![15_000, 25_001]).with_precision_and_scale(18, 4).unwrap(),
        ),
        column("size", Int32Array::from(vec![Some(1), None])),
    ])
}

fn parquet_in(compression: Compression, batch: &RecordBatch) -> Vec<u8> {
    let properties = WriterProperties::builder().set_compression(compression).build();
    let mut out = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    out.write(batch).unwrap();
    out.into_inner().unwrap()
}

fn parquet(batch: &RecordBatch) -> Vec<u8> {
    parquet_in(Compression::UNCOMPRESSED, batch)
}

fn feather(batch: &RecordBatch) -> Vec<u8> {
    let options = IpcWriteOptions::default()
        .try_with_compression(Some(arrow_ipc::CompressionType::LZ4_FRAME));
    let mut out =
        FileWriter::try_new_with_options(Vec::new(), &batch.schema(), options.unwrap()).unwrap();
    out.write(batch).unwrap();
    out.into_inner().unwrap()
}

fn stream(batch: &RecordBatch) -> Vec<u8> {
    let mut out = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    (0..batch.num_rows()).for_each(|row| out.write(&batch.slice(row, 1)).unwrap());
    out.into_inner().unwrap()
}

#[test]
fn every_container_gives_the_messages_that_the_same_rows_do_as_csv() {
    let csv = "time,sym,price,size\n2026-01-15T09:30:00Z,007,1.5,1\n2026-01-15T09:30:00.001Z,TRUE,2.5001,\n";
    let as_fields =
        Options { topic: "T.{SYM}".parse().ok(), time_field: Some("time".into()), ..options() };
    let as_rows = into_table("size:int64 time:timestamp sym:symbol price:decimal(9,4)");
    let codecs = [
        Compression::SNAPPY,
        Compression::LZ4_RAW,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
    ];
    let files = codecs.map(|it| parquet_in(it, &trades())).into_iter();
    for bytes in files.chain([feather(&trades()), stream(&trades()), gzip(&stream(&trades()))]) {
        for flags in [&as_fields, &as_rows] {
            let types = if flags.table.is_none() { "price=decimal(18,4)" } else { "" };
            let expected =
                read(csv, &Options { types: types.parse().unwrap(), ..flags.clone() }).good();
            assert_eq!(read(&bytes, flags).good(), expected);
            // Naming a null sends every row the general way.
            assert_eq!(
                read(&bytes, &Options { nulls: names("never"), ..flags.clone() }).good(),
                expected
            );
        }
    }
    assert_eq!(read_as(&stream(&trades()), &options(), true).good().len(), 2);
    read_as(&parquet(&trades()), &options(), true).fails(&["save it as a file"]);
}

#[test]
fn values_keep_types_that_text_could_not_show() {
    let bytes = parquet(&batch([
        column("list", ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), None])])),
        column("bytes", BinaryArray::from(vec![&b"ab"[..]])),
        column("day", Date32Array::from(vec![20_468])),
        column("whole", Float64Array::from(vec![2.0])),
        column("text", StringArray::from(vec!["2026-01-15"])),
    ]));
    let expected = Fields::new()
        .with("list", vec![1.into(), Value::Null])
        .with("bytes", Value::Bytes(b"ab".to_vec()));
    let expected =
        expected.with("day", Value::Date("2026-01-15".parse().unwrap())).with("whole", 2.0);
    assert_eq!(read(&bytes, &options()).good()[0].fields, expected.with("text", "2026-01-15"));
    let as_text = Options { types: "bytes=text".parse().unwrap(), ..options() };
    assert_eq!(read(&bytes, &as_text).column("bytes"), ["ab".into()]);
}

#[test]
fn the_flags_for_times_apply() {
    let bytes = parquet(&batch([
        column("local", TimestampMillisecondArray::from(vec![MILLIS])),
        column("utc", TimestampMillisecondArray::from(vec![MILLIS]).with_timezone("+00:00")),
        column("count", Int64Array::from(vec![MILLIS])),
        column("clock", Time32MillisecondArray::from(vec![34_200_000])),
        column("day", Date32Array::from(vec![20_468])),
    ]));
    let zone = jiff::tz::TimeZone::get("America/New_York").ok();
    let flags = |field: &str, date: &str| Options {
        time_field: Some(field.into()),
        date: date.parse().ok(),
        zone: zone.clone(),
        ..options()
    };
    for (field, date, clock) in [
        ("local", "", "14:30"),
        ("utc", "", "09:30"),
        ("count", "", "09:30"),
        ("clock", "2026-01-15", "14:30"),
        ("day+clock", "", "14:30"),
    ] {
        assert_eq!(
            read(&bytes, &flags(field, date)).times(),
            [time(&format!("2026-01-15T{clock}Z"))],
            "{field}"
        );
    }
    read(&bytes, &flags("clock", "")).fails(&["row 1, column 4 (clock)", "--date"]);
}

#[test]
fn a_value_that_does_not_fit_its_table_spoils_only_its_row() {
    let outcome = read(
        parquet(&trades()),
        &into_table("time:timestamp sym:symbol price:decimal(9,2) size:int8"),
    );
    outcome.fails(&["row 2, column 3 (price)", "2.5001"]);
    assert_eq!(outcome.messages.len(), 1);
    let (strings, table) = (
        parquet(&batch([column("px", StringArray::from(vec!["1.50"]))])),
        into_table("p:decimal(9,2)"),
    );
    read(&strings, &table).fails(&["\"px\"", "--columns"]);
    let renamed = Options { columns: names("p"), ..table };
    assert_eq!(read(&strings, &renamed).column("p"), [Value::Decimal("1.5".parse().unwrap())]);
}

#[test]
fn no_damage_causes_a_panic_and_a_file_that_is_cut_short_is_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    for whole in [parquet(&trades()), feather(&trades()), stream(&trades())] {
        read(&whole[..whole.len() - 20], &options()).fails(&["cut short"]);
        for _ in 0..1000 {
            let mut bytes = whole.clone();
            bytes[random.usize(8..whole.len())] = random.u8(..);
            read(bytes, &options());
        }
    }
}

#[test]
fn a_time_from_spark_that_is_out_of_range_does_not_wrap_around() {
    use parquet::data_type::{Int96, Int96Type};
    let schema =
        parquet::schema::parser::parse_message_type("message m { required int96 t; }").unwrap();
    let mut out = parquet::file::writer::SerializedFileWriter::new(
        Vec::new(),
        schema.into(),
        Default::default(),
    )
    .unwrap();
    let mut group = out.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // The Julian days of 2026-01-15 and 9999-12-31.
    let days = [2_461_056, 5_373_484].map(|day| Int96::from(vec![0, 0, day]));
    column.typed::<Int96Type>().write_batch(&days, None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    let outcome = read(out.into_inner().unwrap(), &options());
    outcome.fails(&["row 2", "1677 to 2262"]);
    assert_eq!(outcome.messages[0].fields.get("t"), Some(&time("2026-01-15T00:00Z").into()));
}
