//! Fuzzes Rendezvous's handshake, its envelopes, and the conversions both ways. Whatever is converted
//! is valid in its new form, and typed fields that have made one trip are not changed by another.

#![no_main]

use std::net::Ipv4Addr;

use tp_proto::batch::Encoding;
use tp_rendezvous::convert::{to_envelope, to_fields};
use tp_rendezvous::envelope::{self, Envelope};
use tp_rendezvous::handshake::Handshake;
use tp_rendezvous::message::{Field, Kind, MAGIC};
use tp_rendezvous::test_client;

/// Returns the fields that an envelope of these fields gives, unless either is past a limit.
fn trip(fields: &[u8]) -> Option<Vec<u8>> {
    let (mut envelope, mut back) = (Vec::new(), Vec::new());
    to_envelope((b"A.B", None), Encoding::FIELDS, fields, &mut envelope).ok()?;
    let parsed = Envelope::parse(&envelope, &mut Vec::new()).unwrap().unwrap();
    to_fields(&parsed, &mut back).ok().map(|()| back)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = [&(input.len() as u32 + 8).to_be_bytes(), &MAGIC, input].concat();
    for start in [[test_client::opening(), whole.clone()].concat(), input.to_vec()] {
        let mut handshake = Handshake::new(Ipv4Addr::LOCALHOST, 7500, 1);
        let _ = handshake.handle(&mut &start[..], &mut Vec::new());
    }
    let (mut wrapped, data) = (Vec::new(), &whole[4..]);
    let data = Field { name: b"data", id: None, kind: Kind::MESSAGE, data };
    envelope::begin(&mut wrapped, b"A.B", None).field(data);
    let mut fields = vec![input.to_vec()];
    for bytes in [&whole, &wrapped] {
        let Ok(Some(parsed)) = Envelope::parse(bytes, &mut Vec::new()) else { continue };
        let (mut copy, mut subject, mut converted) = (Vec::new(), Vec::new(), Vec::new());
        envelope::readdress(bytes, b"C", &mut copy).unwrap();
        assert_eq!(Envelope::parse(&copy, &mut subject), Ok(Some(parsed)));
        assert_eq!(subject, b"C");
        if to_fields(&parsed, &mut converted).is_ok() {
            tp_proto::fields::Fields::decode(&converted).unwrap();
            fields.push(converted);
        }
    }
    for once in fields.iter().filter_map(|it| trip(&trip(it)?)) {
        assert!(trip(&once).is_none_or(|twice| twice == once));
    }
});
