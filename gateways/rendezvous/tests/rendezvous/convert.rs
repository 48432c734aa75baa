//! The rules of conversion, in both directions.

use tp_proto::batch::Encoding;
use tp_proto::fields::{Fields, FieldsError, Uuid, Value};
use tp_proto::time::Timestamp;
use tp_rendezvous::convert::{ConvertError, MAX_VALUES, to_envelope, to_fields};
use tp_rendezvous::envelope::Envelope;

use crate::{envelope, message};

fn native(envelope: &[u8]) -> Result<Fields, ConvertError> {
    let (parsed, mut out) = (Envelope::parse(envelope, &mut Vec::new())?.unwrap(), Vec::new());
    to_fields(&parsed, &mut out)?;
    Ok(Fields::decode(&out)?)
}

fn rendezvous(fields: &Fields) -> Result<Vec<u8>, ConvertError> {
    let (mut payload, mut out) = (Vec::new(), Vec::new());
    fields.encode_into(&mut payload)?;
    to_envelope((b"A.BC", None), Encoding::FIELDS, &payload, &mut out).map(|()| out)
}

fn list<T: Into<Value>, const N: usize>(values: [T; N]) -> Value {
    Value::List(values.map(Into::into).into())
}

fn wrapped(kind: i32, data: &[u8]) -> Value {
    Fields::new().with("rvType", kind).with("rvData", data).into()
}

/// Values, and the type, size and data of the field that each is in both directions.
fn pairs() -> Vec<(Value, Vec<u8>)> {
    let inner = message(&[b"\x02a\0\x09\x01\x01"]);
    let fields = || Value::from(Fields::new().with("a", true));
    let cases: [(Value, &[&[u8]]); 15] = [
        (true.into(), &[b"\x09\x01\x01"]),
        ((-2).into(), &[b"\x0b\x08\xff\xff\xff\xff\xff\xff\xff\xfe"]),
        (u64::MAX.into(), &[b"\x0c\x08", &[0xff; 8]]),
        (1.5.into(), &[b"\x0d\x08\x3f\xf8\0\0\0\0\0\0"]),
        ("é".into(), &[b"\x08\x03\xc3\xa9\0"]),
        (vec![0_u8, 1].into(), &[b"\x07\x02\0\x01"]),
        (Timestamp::from_nanos(2_000_003_000).into(), &[b"\x03\x08\0\0\0\x02\0\0\0\x03"]),
        (fields(), &[b"\x01\x7a", &inner]),
        (list([1]), &[b"\x28\x08\0\0\0\0\0\0\0\x01"]),
        (list([u64::MAX]), &[b"\x29\x08", &[0xff; 8]]),
        (list([1.5]), &[b"\x2d\x08\x3f\xf8\0\0\0\0\0\0"]),
        (list(["a", ""]), &[b"\x30\x07\0\0\0\x02a\0\0"]),
        (list([fields()]), &[b"\x31\x12\0\0\0\x01", &inner]),
        (wrapped(47, b"\x01z"), &[b"\x2f\x02\x01z"]),
        (wrapped(200, b"u"), &[b"\xc8\x01u"]),
    ];
    cases.map(|(value, parts)| (value, parts.concat())).into()
}

#[test]
fn each_type_with_a_counterpart_makes_both_trips() {
    for (value, field) in pairs() {
        let (bytes, fields) = (envelope(&[b"\x02x\0", &field]), Fields::new().with("x", value));
        assert_eq!(native(&bytes).as_ref(), Ok(&fields));
        assert_eq!(rendezvous(&fields), Ok(bytes), "{fields:?}");
    }
}

#[test]
fn narrow_and_odd_values_arrive_as_the_nearest_native_ones() {
    let cases: [(&[u8], Value); 22] = [
        (b"\x0b\x01\xff", (-1).into()),
        (b"\x0b\x02\x80\0", (-32768).into()),
        (b"\x0b\x04\xff\xff\xff\xfe", (-2).into()),
        (b"\x0c\x01\xff", 255.into()),
        (b"\x0c\x04\xff\xff\xff\xff", u32::MAX.into()),
        (b"\x0d\x04\x3f\xc0\0\0", 1.5.into()),
        (b"\x0a\x04\x0a\0\0\x01", "10.0.0.1".into()),
        (b"\x0a\x02\x1d\x4c", 7500.into()),
        (b"\x02\x07\x02\x03A\0\x03>\0", "A.>".into()),
        (b"\x08\x02\xe9\0", vec![0xe9_u8].into()),
        (b"\x22\x02\xff\x01", list([-1, 1])),
        (b"\x23\x01\xff", list([255])),
        (b"\x24\x02\xff\xff", list([-1])),
        (b"\x25\x02\xff\xff", list([65535])),
        (b"\x26\x04\xff\xff\xff\xff", list([-1])),
        (b"\x27\x04\xff\xff\xff\xff", list([u32::MAX])),
        (b"\x2c\x04\x3f\xc0\0\0", list([1.5])),
        (b"\x20\x01e", wrapped(32, b"e")),
        (b"\x0b\x03abc", wrapped(11, b"abc")),
        (b"\x26\x06abcdef", wrapped(38, b"abcdef")),
        (b"\x30\x06\0\0\0\x02a\0", wrapped(48, b"\0\0\0\x02a\0")),
        (b"\x03\x08\0\0\0\0\0\x0f\x42\x40", wrapped(3, b"\0\0\0\0\0\x0f\x42\x40")),
    ];
    for (field, value) in cases {
        let expected = Fields::new().with("x", value);
        assert_eq!(native(&envelope(&[b"\x02x\0", field])), Ok(expected), "{field:?}");
    }
}

#[test]
fn native_values_with_no_counterpart_follow_their_rules() {
    let mixed = Fields::new().with("0", 1).with("1", "a");
    let not_a_message = wrapped(1, b"oops");
    let cases: [(Value, Value); 9] = [
        (Value::Null, Vec::<u8>::new().into()),
        (Value::Decimal("-1.250".parse().unwrap()), "-1.250".into()),
        (Value::Date("2026-01-15".parse().unwrap()), "2026-01-15".into()),
        (Uuid::nil().into(), "00000000-0000-0000-0000-000000000000".into()),
        (Timestamp::from_nanos(1_999).into(), Timestamp::from_nanos(1_000).into()),
        (Timestamp::from_nanos(-1).into(), "1969-12-31T23:59:59.999999999Z".into()),
        (list([Value::Int(1), "a".into()]), mixed.into()),
        (list(["a\0"]), Fields::new().with("0", "a\0").into()),
        (not_a_message.clone(), not_a_message),
    ];
    for (sent, got) in cases {
        let bytes = rendezvous(&Fields::new().with("x", sent)).unwrap();
        assert_eq!(native(&bytes), Ok(Fields::new().with("x", got)));
    }
    for (encoding, field) in
        [(Encoding::TEXT, &b"\x08\x03hi\0"[..]), (Encoding::RAW, b"\x07\x02hi")]
    {
        let mut out = Vec::new();
        to_envelope((b"A.BC", None), encoding, b"hi", &mut out).unwrap();
        assert_eq!(out, envelope(&[b"\x05DATA\0", field]));
    }
}

#[test]
fn repeated_names_and_ids_are_kept_both_ways() {
    let names: [&[u8]; 5] = [b"\x02a\0", b"\x04a\0\0\x07", b"\0", b"\0", b"\x04b#2\0"];
    let bytes = envelope(&names.map(|it| [it, b"\x09\x01\x01"]).concat());
    let mut fields = Fields::from_iter(["a", "a#2", "", "#2", "b#2"].map(|it| (it, true)));
    fields.set("rvIds", Fields::new().with("a#2", 7));
    assert_eq!(native(&bytes).as_ref(), Ok(&fields));
    assert_eq!(rendezvous(&fields), Ok(bytes));

    let names: [&[u8]; 4] = [b"\x04a#2\0", b"\x02a\0", b"\x02a\0", b"\x08rvIds\0\0\x01"];
    let fields = native(&envelope(&names.map(|it| [it, b"\x09\x01\x01"]).concat())).unwrap();
    assert_eq!(
        Vec::from_iter(fields.iter().map(|it| it.0)),
        ["a#2", "a", "a#3", "rvIds#2", "rvIds"]
    );
}

#[test]
fn what_cannot_be_converted_is_an_error() {
    let too_many = Err(FieldsError::TooMany(MAX_VALUES).into());
    let bytes = |count: usize| {
        envelope(&[b"\0\x23\x7a", &(count as u32 + 4).to_be_bytes(), &vec![0; count]])
    };
    assert!(native(&bytes(MAX_VALUES - 1)).is_ok());
    assert_eq!(native(&bytes(MAX_VALUES)).map(drop), too_many);
    let long_name = [&[201][..], &[b'x'; 200], b"\0\x07\0"].concat();
    assert_eq!(native(&envelope(&vec![&long_name[..]; 6000])), Err(ConvertError::Names));
    let with = |name: &str, value: Value| {
        rendezvous(&Fields::new().with(name.to_owned(), value)).map(drop)
    };
    assert_eq!(with("x", vec![Value::Null; MAX_VALUES].into()), too_many);
    assert_eq!(with("x", vec![0_u8; 16 << 20].into()), Err(ConvertError::TooLarge));
    assert_eq!(with(&"x".repeat(252), true.into()), Ok(()));
    for name in [&"x".repeat(253), "a\0b"] {
        assert_eq!(with(name, true.into()), Err(ConvertError::Name));
    }
}
