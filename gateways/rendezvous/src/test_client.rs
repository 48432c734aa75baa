//! Makes what a program's library sends, for the tests and the benchmarks.

use crate::handshake::{GREETING, info};
use crate::message::{Field, Reader, unsigned};
use crate::writer::Writer;

/// How much the daemon sends before its first envelope.
pub const OPENING_BYTES: usize = 12 + 2 * 64;

/// All that goes before the first envelope.
pub fn opening() -> Vec<u8> {
    [GREETING, &info(3)].concat()
}

/// The first `I` envelope or, with a session, the second.
pub fn init(user: &str, service: &str, session: Option<&str>) -> Vec<u8> {
    let mut out = Vec::new();
    let mut envelope = Writer::new(&mut out);
    envelope.string("mtype", "I").string("userid", user).string("service", service);
    if let Some(session) = session {
        envelope.string("session", session).string("control", format!("_INBOX.{session}.1"));
    }
    envelope.int("vmaj", 5).int("vmin", 4).int("vupd", 2);
    drop(envelope);
    out
}

/// The session's name, given the daemon's response. Without `unique`, it takes the daemon's `gob`.
pub fn session(response: &[u8], unique: Option<&str>) -> Option<String> {
    let host = unsigned(data_field(response, "ipaddr")?.data);
    let gob = str::from_utf8(data_field(response, "gob")?.string()?).ok()?;
    Some(format!("{host:08X}.{}", unique.unwrap_or(gob)))
}

/// A field of the message in an envelope.
pub fn data_field<'a>(envelope: &'a [u8], name: &str) -> Option<Field<'a>> {
    let data = Reader::new(envelope).ok()?.flatten().find(|it| it.name == b"data")?;
    Reader::nested(data.data).ok()?.flatten().find(|it| it.name == name.as_bytes())
}

/// A listen, or with the letter `C` a cancel.
pub fn listen(letter: &str, filter: &str) -> Vec<u8> {
    let mut out = Vec::new();
    Writer::new(&mut out).string("mtype", letter).subject("sub", filter.as_bytes());
    out
}
