//! Tests that typed fields survive encoding as CBOR, and that malformed payloads are refused.

use proptest::prelude::*;

use super::*;
use crate::table::Cell;

fn encoded(fields: &Fields) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields.encode_into(&mut bytes).unwrap();
    bytes
}

fn every_type() -> Fields {
    let times = [i64::MIN, -1, 0, i64::MAX].map(|nanos| Timestamp::from_nanos(nanos).into());
    Fields::new()
        .with("null", None::<bool>)
        .with("bool", true)
        .with("least", i64::MIN)
        .with("small", 7_u64)
        .with("most", u64::MAX)
        .with("float", -0.1)
        .with("text", "é")
        .with("bytes", vec![0_u8, 255])
        .with("times", Vec::<Value>::from(times))
        .with("nested", Fields::new().with("", ""))
}

#[test]
fn every_type_comes_back_in_order_and_every_cut_is_refused() {
    let bytes = encoded(&every_type());
    assert_eq!(Fields::decode(&bytes), Ok(every_type()));
    for length in 0..bytes.len() {
        assert!(Fields::decode(&bytes[..length]).is_err(), "{length}");
    }
    assert!(Fields::decode(&[&bytes[..], &[0]].concat()).is_err());
}

#[test]
fn setting_a_name_again_keeps_its_place() {
    let fields = Fields::new().with("b", 1).with("a", 2).with("b", 3);
    assert_eq!(fields, Fields::from_iter([("b", 3), ("a", 2)]));
}

#[test]
fn a_timestamp_is_tag_1001_with_a_fraction_that_is_never_negative() {
    let fields = Fields::new().with("t", Timestamp::from_nanos(-999_999_999));
    assert_eq!(encoded(&fields), b"\xa1\x61t\xd9\x03\xe9\xa2\x01\x20\x28\x01");
}

#[test]
fn decimals_dates_timespans_and_uuids_have_their_standard_tags() {
    let nines = "9".repeat(38);
    let uuid = [&b"\xd8\x25\x50"[..], &[0; 15], &[7]].concat();
    for (value, bytes) in [
        // The example of RFC 8949.
        (Value::Decimal("273.15".parse().unwrap()), &b"\xc4\x82\x21\x19\x6a\xb3"[..]),
        (
            Value::Decimal("-18446744073709551617".parse().unwrap()),
            b"\xc4\x82\x00\xc3\x49\x01\0\0\0\0\0\0\0\0",
        ),
        (Value::Date("1969-12-31".parse().unwrap()), b"\xd8\x64\x20"),
        (Timespan::from_nanos(-999_999_999).into(), b"\xd9\x03\xea\xa2\x01\x20\x28\x01"),
        (Uuid::from_u128(7).into(), &uuid),
    ] {
        let (fields, bytes) = (Fields::new().with("a", value), [b"\xa1\x61a", bytes].concat());
        assert_eq!((encoded(&fields), Fields::decode(&bytes)), (bytes, Ok(fields)));
    }
    let extreme = Fields::new().with("a", nines.parse::<Decimal>().unwrap());
    assert_eq!(Fields::decode(&encoded(&extreme)), Ok(extreme));
    let read = |bytes: &[u8]| {
        Some(Fields::decode(&[b"\xa1\x61a", bytes].concat()).ok()?.get("a")?.clone())
    };
    assert_eq!(read(b"\xc4\x82\x02\x05"), Some(Value::Decimal("500".parse().unwrap())));
    assert_eq!(read(b"\xd9\x03\xec\x6a1970-01-02"), Date::from_days(1).map(Value::Date));
    assert_eq!(read(b"\xc4\x82\x18\x27\x05"), None);
}

#[test]
fn indefinite_lengths_short_floats_and_milliseconds_are_read() {
    let bytes =
        b"\xbf\x61l\x9f\xf9\x3e\x00\x7f\x61a\x61b\xff\xff\x61t\xd9\x03\xe9\xa2\x01\x01\x22\x05\xff";
    let expected = Fields::new()
        .with("l", vec![Value::from(1.5), "ab".into()])
        .with("t", Timestamp::from_nanos(1_005_000_000));
    assert_eq!(Fields::decode(bytes), Ok(expected));
}

#[test]
fn nesting_is_limited_alike_in_both_directions() {
    let nest = |inner| Fields::new().with("a", inner);
    let deepest = (1..MAX_DEPTH).fold(Fields::new(), |inner, _| nest(inner));
    let mut bytes = encoded(&deepest);
    assert_eq!(Fields::decode(&bytes).as_ref(), Ok(&deepest));
    assert_eq!(Fields::decode(&[b"\xa1\x61a", &bytes[..]].concat()), Err(FieldsError::TooDeep));
    assert_eq!(nest(deepest.clone()).encode_into(&mut bytes), Err(FieldsError::TooDeep));
    assert_eq!(bytes, encoded(&deepest));
}

#[test]
fn a_claimed_length_is_not_believed() {
    for head in [0x5b, 0x7b, 0x9b, 0xbb] {
        let bytes = [&b"\xa1\x61a"[..], &[head], &[0x7f; 8]].concat();
        assert!(matches!(Fields::decode(&bytes), Err(FieldsError::Malformed(_))));
    }
}

proptest! {
    #[test]
    fn a_damaged_payload_is_refused_or_reads_as_something_that_can_be_written(at: usize, byte: u8) {
        let mut bytes = encoded(&every_type());
        let at = at % bytes.len();
        bytes[at] = byte;
        if let Ok(fields) = Fields::decode(&bytes) {
            let again = encoded(&fields);
            prop_assert_eq!(encoded(&Fields::decode(&again).unwrap()), again);
        }
    }
}

#[test]
fn integers_are_written_as_a_general_encoder_writes_them() {
    let edges = (0..63).flat_map(|it| [(1i64 << it) - 1, 1 << it]).chain([23, 24, i64::MAX]);
    for value in edges.flat_map(|it| [it, !it]) {
        let (mut ours, mut theirs) = (Vec::new(), minicbor::Encoder::new(Vec::new()));
        Fields::new().with("a", value).encode_into(&mut ours).unwrap();
        theirs.map(1).unwrap().str("a").unwrap().i64(value).unwrap();
        assert_eq!(ours, theirs.into_writer(), "{value}");
    }
}

#[test]
fn the_quick_reader_agrees_with_the_general_one_or_reads_nothing() {
    let time = |nanos| Value::from(Timestamp::from_nanos(nanos));
    let plain = [
        0.into(),
        i64::MIN.into(),
        70_000.into(),
        0.5.into(),
        "IBM".into(),
        "é".into(),
        time(i64::MAX),
    ];
    let others = [u64::MAX.into(), time(-1), Value::Null, true.into()];
    for value in plain.iter().chain(&others) {
        let mut bytes = Vec::new();
        Fields::new().with("a", value.clone()).encode_into(&mut bytes).unwrap();
        let read = |bytes, name| {
            Reader::new(bytes)
                .ok()?
                .read_plain(&Name::new(name))
                .map(|it| Cell::from(it).to_value())
        };
        assert_eq!(read(&bytes, "a").as_ref(), plain.contains(value).then_some(value));
        assert!(
            (0..bytes.len()).all(|end| read(&bytes[..end], "a").is_none())
                && read(&bytes, "b").is_none()
        );
    }
}
