//! Messages and envelopes.

use tp_rendezvous::ProtocolError;
use tp_rendezvous::envelope::{self, Envelope, Verb};
use tp_rendezvous::message::{Field, Kind, MAX_BYTES, MAX_DEPTH, Reader, size};
use tp_rendezvous::writer::Writer;

use crate::{envelope, message};

fn parse(bytes: &[u8]) -> Result<Option<Envelope<'_>>, ProtocolError> {
    Envelope::parse(bytes, &mut Vec::new())
}

#[test]
fn an_envelope_is_written_and_read_as_the_format_has_it() {
    let (mut written, mut subject) = (Vec::new(), Vec::new());
    envelope::begin(&mut written, b"A.BC", None).message("data", None).string("DATA", "hi");
    assert_eq!(written, envelope(&[b"\x05DATA\0\x08\x03hi\0"]));
    let read = Envelope::parse(&written, &mut subject).unwrap().unwrap();
    assert_eq!((read.verb, read.reply, &subject[..]), (Verb::Data, None, &b"A.BC"[..]));
    assert_eq!(parse(&message(&[])), Ok(None));
}

#[test]
fn each_form_of_name_and_of_size_is_written_and_read() {
    let sizes: [(usize, &[u8]); 5] = [
        (0, b"\0"),
        (119, b"\x77"),
        (120, b"\x79\x00\x7a"),
        (29_999, b"\x79\x75\x31"),
        (30_000, b"\x7a\0\0\x75\x34"),
    ];
    let names: [(&[u8], _, &[u8]); 4] = [
        (b"", None, b"\0"),
        (b"ab", None, b"\x03ab\0"),
        (b"ab", Some(256), b"\x05ab\0\x01\0"),
        (b"", Some(7), b"\x03\0\0\x07"),
    ];
    for ((length, size), (name, id, head)) in
        sizes.iter().flat_map(|it| names.map(|name| (*it, name)))
    {
        let (data, mut written) = (&vec![7; length][..], Vec::new());
        let field = Field { name, id, kind: Kind::OPAQUE, data };
        Writer::new(&mut written).field(field);
        assert!(written == message(&[head, b"\x07", size, data]), "{length} {head:?}");
        assert_eq!(Vec::from_iter(Reader::new(&written).unwrap()), [Ok(field)]);
    }
}

#[test]
fn a_malformed_envelope_is_refused_with_its_fault() {
    let letter: &[u8] = b"\x06mtype\0\x08\x02D\0";
    let with_subject =
        |data: &[u8]| message(&[letter, b"\x04sub\0\x02", &[data.len() as u8], data]);
    let array = |count: u8| envelope(&[b"\0\x31\x0c\0\0\0", &[count], &message(&[])]);
    assert!(parse(&array(1)).is_ok() && parse(&with_subject(b"\x01\x03A\0")).is_ok());
    let cases = [
        (envelope(&[b"\0\x07\x78"]), "size is invalid"),
        (envelope(&[b"\0\x07\x79\0\x01"]), "size is invalid"),
        (envelope(&[b"\0\x07\x02x"]), "cut short"),
        (envelope(&[b"\0\x01\x04oops"]), "magic"),
        (array(2), "cut short"),
        (array(0), "wrong count"),
        (message(&[letter]), "`sub`"),
        (message(&[letter, letter]), "twice"),
        (message(&[b"\x06mtype\0\x08\x02S\0"]), "`mtype`"),
        (with_subject(b"\0"), "`sub`"),
        (with_subject(b"\x02\x03A\0"), "`sub`"),
        (with_subject(b"\x01\x05A.B\0"), "`sub`"),
        (with_subject(b"\x01\0"), "`sub`"),
    ];
    for (bytes, fault) in cases {
        let error = parse(&bytes).unwrap_err().to_string();
        assert!(error.contains(fault), "{bytes:?}: {error}");
    }
}

#[test]
fn the_limits_on_size_and_depth_are_exact() {
    let head = |size: usize| [(size as u32).to_be_bytes(), *b"\x99\x55\xee\xaa"].concat();
    assert_eq!(size(&head(MAX_BYTES)), Ok(Some(MAX_BYTES)));
    assert_eq!(size(&head(MAX_BYTES + 1)), Err(ProtocolError::TooLarge(MAX_BYTES + 1)));
    let nested = |depth| {
        let wrap = |inner: Vec<u8>, _| [&b"\0\x01\x7a"[..], &message(&[&inner])].concat();
        envelope(&[&(1..depth).fold(Vec::new(), wrap)])
    };
    assert!(parse(&nested(MAX_DEPTH)).is_ok());
    assert_eq!(parse(&nested(MAX_DEPTH + 1)), Err(ProtocolError::TooDeep));
}
