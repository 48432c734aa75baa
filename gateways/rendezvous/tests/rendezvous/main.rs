//! Tests the protocol with no sockets. The bytes here are spelled out, so that they check the
//! writer as well as the reader.

mod codec;
mod convert;
mod handshake;

/// A message of these fields.
fn message(fields: &[&[u8]]) -> Vec<u8> {
    let body = fields.concat();
    [&(body.len() as u32 + 8).to_be_bytes()[..], b"\x99\x55\xee\xaa", &body].concat()
}

/// An envelope on `A.BC`, whose message has these fields.
fn envelope(fields: &[&[u8]]) -> Vec<u8> {
    let subject = b"\x04sub\0\x02\x79\x00\x0a\x02\x03A\0\x04BC\0";
    message(&[subject, b"\x06mtype\0\x08\x02D\0", b"\x05data\0\x01\x7a", &message(fields)])
}
