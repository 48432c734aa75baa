//! The daemon's side of the opening of a connection, as a state machine.
//!
//! | The daemon sends | The library answers |
//! |---|---|
//! | [`GREETING`], at once | The same |
//! | Sixteen words that begin with 2 | Sixteen words that begin with 3 |
//! | Sixteen words that begin with 1 | An `I` envelope with its `userid` and `service` |
//! | `RVD.INITRESP`, with the host's address and a unique `gob` | The same, with its `session` |
//! | The advisory `RVD.CONNECTED` | |
//!
//! A session's name is the address in hexadecimal, a dot, and a unique part. A library of version 5
//! makes that part up, and then listens to its inboxes. A later one takes the `gob`, and expects
//! its inboxes without asking. Every session gets its inboxes here, so the two need no telling apart.

use std::net::Ipv4Addr;

use tp_proto::bus::rendezvous::session_of;
use tp_proto::subject::Subject;

use crate::ProtocolError;
use crate::advisory::Advisory;
use crate::message::{self, Kind, Reader};
use crate::writer::Writer;

/// The daemon speaks first, with three 32-bit words.
pub const GREETING: &[u8] = &[0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0];

/// The service of a library that names none.
pub const DEFAULT_SERVICE: u16 = 7500;

/// The largest step of a handshake.
pub const MAX_STEP_BYTES: usize = 4096;

const INFO_BYTES: usize = 64;

/// Leaves room in a subject for an inbox's prefix and number, and in an advisory's for its name.
const MAX_SESSION_BYTES: usize = 128;

/// The daemon's version. This is the one that the protocol is known from.
const VERSION: [(&str, i32); 3] = [("vmaj", 5), ("vmin", 4), ("vupd", 2)];

/// The library's error for a bad service.
const BAD_SERVICE: i32 = 18;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error(
        "it asks for the service {asked:?}, and this listener is for {served}; change the \
         program's service or bus.rendezvous.service, or run another node for that service"
    )]
    Service { asked: String, served: u16 },
    #[error("its session, {0:?}, is not this host's id, a dot and one element of a subject")]
    Session(String),
}

/// What a program has said of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub session: String,
    /// The name of its user on its own host, which nothing proves.
    pub user: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Greeting,
    Info,
    Init,
    Session,
}

pub struct Handshake {
    stage: Stage,
    host: Ipv4Addr,
    service: u16,
    gob: u64,
}

/// What to do after [`Handshake::handle`], once its output has been sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Call it again with more input.
    Incomplete,
    /// Call [`connected`] to admit the program. The rest of the input is envelopes.
    Done(Identity),
}

impl Handshake {
    /// Begins after [`GREETING`] has been sent. `gob` must be unique to the connection.
    pub fn new(host: Ipv4Addr, service: u16, gob: u64) -> Self {
        Self { stage: Stage::Greeting, host, service, gob }
    }

    /// Takes the whole steps off `input`, and appends the answers to `out`. After an error, `out`
    /// may hold a refusal to send.
    pub fn handle(
        &mut self,
        input: &mut &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Progress, HandshakeError> {
        while let Some(step) = self.step_bytes(input)?.and_then(|it| input.split_off(..it)) {
            match self.stage {
                Stage::Greeting => self.send_info(2, Stage::Info, out),
                Stage::Info => self.send_info(1, Stage::Init, out),
                _ if step.len() == message::HEAD_BYTES => {}
                Stage::Init | Stage::Session => {
                    if let Some(identity) = self.handle_init(step, out)? {
                        return Ok(Progress::Done(identity));
                    }
                }
            }
        }
        Ok(Progress::Incomplete)
    }

    fn step_bytes(&self, input: &[u8]) -> Result<Option<usize>, ProtocolError> {
        match self.stage {
            // Each step begins with a small word, which no protocol made of text does.
            _ if input.first().is_some_and(|&it| it != 0) => Err(ProtocolError::Foreign),
            Stage::Greeting => Ok(Some(GREETING.len())),
            Stage::Info => Ok(Some(INFO_BYTES)),
            Stage::Init | Stage::Session => match message::size(input)? {
                Some(size) if size > MAX_STEP_BYTES => Err(ProtocolError::Foreign),
                size => Ok(size),
            },
        }
    }

    fn send_info(&mut self, first: u32, next: Stage, out: &mut Vec<u8>) {
        out.extend(info(first));
        self.stage = next;
    }

    fn handle_init(
        &mut self,
        step: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<Identity>, HandshakeError> {
        let fields = Reader::new(step)?.collect::<Result<Vec<_>, _>>()?;
        let text = |name: &str| {
            let string = fields.iter().find(|it| it.name == name.as_bytes())?.string()?;
            Some(String::from_utf8_lossy(string).into_owned())
        };
        if text("mtype").as_deref() != Some("I") {
            return Err(ProtocolError::Malformed("it comes before the handshake's end").into());
        }
        let asked = text("service").unwrap_or_default();
        // Only the first `I` need name the service.
        let is_named = self.stage == Stage::Init || !asked.is_empty();
        if is_named && service_number(&asked) != Some(self.service) {
            response(out, b"RVD.INITREFUSED").message("data", None).int("error", BAD_SERVICE);
            let asked = if asked.is_empty() { DEFAULT_SERVICE.to_string() } else { asked };
            return Err(HandshakeError::Service { asked, served: self.service });
        }
        let Some(session) = text("session") else {
            self.describe_daemon(&mut response(out, b"RVD.INITRESP").message("data", None));
            self.stage = Stage::Session;
            return Ok(None);
        };
        // A program may not take a name, and with it the replies, of another host's program.
        let inbox = format!("_INBOX.{session}.1");
        let is_valid = session.len() <= MAX_SESSION_BYTES
            && Subject::check(inbox.as_bytes()).is_ok()
            && session_of(inbox.as_bytes()) == Some(session.as_bytes())
            && u32::from_str_radix(&session[..8], 16) == Ok(self.host.to_bits());
        if !is_valid {
            return Err(HandshakeError::Session(session));
        }
        Ok(Some(Identity { session, user: text("userid").unwrap_or_default() }))
    }

    fn describe_daemon(&self, data: &mut Writer<'_>) {
        data.address("ipaddr", self.host).put("ipport", Kind::IP, &self.service.to_be_bytes());
        VERSION.into_iter().for_each(|(name, number)| _ = data.int(name, number));
        // Thirteen digits, since a library may refuse a longer one.
        data.string("gob", format!("{:013X}", self.gob % (1 << 52)));
    }
}

/// What the words after the first mean is not known. They are the ones that libraries accept.
pub(crate) fn info(first: u32) -> Vec<u8> {
    let words = [first, 2, 0, 1, 0, 1 << 26, 1 << 26].into_iter().chain([0; 9]);
    words.flat_map(u32::to_be_bytes).collect()
}

/// The envelope that ends the handshake.
pub fn connected() -> Vec<u8> {
    Advisory::new("INFO", "RVD.CONNECTED".into(), |_| {}).envelope
}

fn response<'a>(out: &'a mut Vec<u8>, subject: &[u8]) -> Writer<'a> {
    let mut envelope = Writer::new(out);
    envelope.subject("sub", subject).string("mtype", "R");
    envelope
}

/// `rendezvous` is the default service's name.
fn service_number(text: &str) -> Option<u16> {
    match text.trim() {
        "" | "rendezvous" => Some(DEFAULT_SERVICE),
        number => number.parse().ok(),
    }
}
