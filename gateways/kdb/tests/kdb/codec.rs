use tp_kdb::codec::frame::Header;
use tp_kdb::codec::handshake::Greeting;
use tp_kdb::codec::log::{HEADER, LogError, LogReader, Step};
use tp_kdb::codec::{CodecError, Encoded, decompress, write};

use crate::q::*;

fn open(mut frame: Vec<u8>) -> Result<Vec<u8>, CodecError> {
    let header = Header::read(&frame)?.ok_or(CodecError::Short)?;
    Ok(header.open(&mut frame, &mut Vec::new())?.bytes().to_vec())
}

#[test]
fn every_sort_of_value_is_written_as_it_was_read_and_no_part_of_one_is_a_value() {
    let keyed =
        dictionary(table("a", [longs([1])]), table("b c", [symbols(["x"]), list([string("y")])]));
    let sorted = [&[127], &dictionary(longs([1]), floats([2.0]))[1..]].concat();
    let projection = [&[104, 2, 0, 0, 0], &lambda("{x+y}")[..], &long(1)].concat();
    let many = symbols((0..200).map(|it| "s".repeat(it % 11)));
    let values = [
        keyed,
        sorted,
        projection,
        many,
        NIL.into(),
        vec![102, 1],
        vec![107, 102, 1],
        atom(2, &[7; 16]),
    ];
    for bytes in values.iter().cloned().chain([list(values.clone()), b"\x80type\0".into()]) {
        let mut again = Vec::new();
        write::value(&mut again, Encoded::whole(&bytes).unwrap().value());
        assert_eq!(again, bytes);
        (0..bytes.len())
            .for_each(|it| assert_eq!(Encoded::whole(&bytes[..it]), Err(CodecError::Short)));
    }
}

#[test]
fn a_big_endian_frame_is_turned_around_but_for_its_text_and_guids() {
    let guid = Vec::from_iter(1..=16);
    let body = [
        &[0, 0, 0, 0, 0, 4][..],
        &[5, 0, 0, 0, 0, 2, 0, 1, 1, 0],
        &[&[0xf7][..], &1.5_f64.to_be_bytes()].concat(),
        &[&[0xfe][..], &guid].concat(),
        b"\x0b\0\0\0\0\x01ab\0",
    ];
    let frame =
        [&[0, 1, 0, 0, 0, 0, 0, 8 + body.concat().len() as u8], &body.concat()[..]].concat();
    let shorts = vector(5, [1_i16, 256].map(i16::to_le_bytes));
    assert_eq!(open(frame), Ok(list([shorts, float(1.5), atom(2, &guid), symbols(["ab"])])));
}

#[test]
fn a_copy_may_overlap_its_own_output_but_not_reach_beyond_it() {
    assert_eq!(decompress(&[0b100, b'a', b'b', b'a' ^ b'b', 3, b'c'], 8).unwrap(), b"abababac");
    assert!(decompress(&[0b100, b'a', b'b', 9, 3, b'c'], 8).is_err());
    assert!(decompress(&[0b100, b'a', b'b', b'a' ^ b'b', 200], 8).is_err());
    assert_eq!(decompress(&[0, b'a'], usize::MAX), Err(CodecError::Short));
}

#[test]
fn a_frame_past_a_limit_is_refused_from_its_header_or_its_first_bytes() {
    let header = |flags: [u8; 4], lengths: [u32; 2]| {
        Header::read(&[&flags[..], &lengths.map(u32::to_le_bytes).concat()].concat())
    };
    assert!(header([1, 0, 0, 0], [64 << 20, 0]).unwrap().is_some());
    assert_eq!(header([1, 0, 0, 0], [(64 << 20) + 1, 0]), Err(CodecError::TooLong((64 << 20) + 1)));
    assert_eq!(header([1, 0, 0, 1], [9, 0]), Err(CodecError::TooLong((1 << 32) + 9)));
    assert_eq!(header([1, 0, 1, 0], [1 << 20, 65 << 20]), Err(CodecError::TooLong(65 << 20)));
    assert!(header([1, 0, 1, 0], [100, 1 << 20]).unwrap_err().to_string().contains("states more"));
    assert!(header(*b"GET ", [9, 0]).is_err() && header([1, 0, 0, 0], [8, 0]).is_err());

    let nested = |depth| frame(0, &(0..depth).fold(long(1), |inner, _| list([inner])));
    assert_eq!((open(nested(32)).is_ok(), open(nested(33))), (true, Err(CodecError::TooDeep)));
    for kind in [0, 7, 11] {
        assert_eq!(open(frame(0, &[kind, 0, 255, 255, 255, 127])), Err(CodecError::Short));
    }
    assert_eq!(open(frame(0, &[20, 0, 0, 0, 0, 0])), Err(CodecError::Type(20)));
    assert!(open(frame(0, &[long(1), vec![0]].concat())).is_err());
}

#[test]
fn a_greeting_gives_its_password_and_the_lower_capability() {
    let read = |bytes| Greeting::read(bytes).map(|it| (it.user, it.password, it.answer, it.length));
    assert_eq!(read(b"me:a:b\x06\0\x01"), Some((Some(&b"me"[..]), &b"a:b"[..], 3, 8)));
    assert_eq!(read(b"anonymous\x01\0"), Some((None, &b"anonymous"[..], 1, 11)));
    assert_eq!(read(b":\0\0"), Some((Some(&b""[..]), &b""[..], 0, 3)));
    assert_eq!(read(b"me:\x03"), None);
}

#[test]
fn a_log_that_is_cut_anywhere_gives_its_whole_records_and_then_where_it_is_torn() {
    let record = list([symbol("upd"), symbol("t"), longs([1, 2])]);
    let log = [&HEADER[..], &record, &record].concat();
    for length in 0..=log.len() {
        let (mut reader, mut pieces, mut records) =
            (LogReader::default(), log[..length].chunks(5), 0);
        let end = loop {
            match reader.step() {
                Ok(Step::Record(_)) => records += 1,
                Ok(Step::Wants(_)) => reader.feed(pieces.next().unwrap_or_default()),
                end => break end.map(drop),
            }
        };
        let left = length.saturating_sub(8) % record.len();
        let expected = match left {
            _ if length < 8 => Err(LogError::Foreign),
            0 => Ok(()),
            _ => Err(LogError::Torn { offset: (length - left) as u64, left }),
        };
        assert_eq!((records, end), (length.saturating_sub(8) / record.len(), expected));
    }
}
