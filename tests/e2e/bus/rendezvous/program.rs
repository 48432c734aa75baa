//! A Rendezvous program, as the tests play it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use tp_client::Fields;
use tp_rendezvous::convert::to_fields;
use tp_rendezvous::envelope::{self, Envelope};
use tp_rendezvous::message::{self, HEAD_BYTES};
use tp_rendezvous::test_client::{self, OPENING_BYTES};
use tp_rendezvous::writer::Writer;

use crate::bus::lan::Host;
use crate::bus::programs::stats_when;
use crate::harness::{Node, PATIENCE, Process};

/// Joins its standard input, which is a socket, to a port of its own host.
const RELAY: &str = "
import socket, sys, threading
near, far = socket.socket(fileno=0), socket.create_connection(('127.0.0.1', int(sys.argv[1])))
def copy(source, sink):
    while data := source.recv(65536): sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)
threading.Thread(target=copy, args=(near, far), daemon=True).start()
copy(far, near)";

trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

/// How a library names its session, and whether it listens to its inboxes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Version5,
    Version6,
}

pub struct Program {
    socket: Box<dyn Socket>,
    pub session: String,
    _relay: Option<Process>,
}

#[derive(Debug)]
pub struct Received {
    pub subject: String,
    pub reply: Option<String>,
    pub bytes: Vec<u8>,
}

impl Received {
    pub fn fields(&self) -> Fields {
        let (parsed, mut out) = (Envelope::parse(&self.bytes, &mut Vec::new()), Vec::new());
        to_fields(&parsed.unwrap().unwrap(), &mut out).unwrap();
        Fields::decode(&out).unwrap()
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        self.fields().get(name).and_then(|it| it.as_str()).expect(&self.subject).to_owned()
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.fields().get(name).and_then(|it| it.as_u64()).expect(&self.subject)
    }
}

pub fn envelope(subject: &str, reply: Option<&str>, fill: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut out = Vec::new();
    let reply = reply.map(str::as_bytes);
    fill(&mut envelope::begin(&mut out, subject.as_bytes(), reply).message("data", None));
    out
}

pub fn endpoint(node: &Node) -> String {
    stats_when(node, "the listener", |it| it.rendezvous.is_some()).rendezvous.unwrap().endpoint
}

impl Program {
    /// A connection that has sent nothing yet.
    pub fn unopened(node: &Node) -> Self {
        let socket = TcpStream::connect(endpoint(node)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket: Box::new(socket), session: String::new(), _relay: None }
    }

    pub fn connect(node: &Node) -> Self {
        Self::unopened(node).open(Style::Version5)
    }

    pub fn connect_on(host: &Host, node: &Node, style: Style) -> Self {
        let ((near, far), endpoint) = (UnixStream::pair().unwrap(), endpoint(node));
        near.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = host.command("python3");
        command.args(["-c", RELAY, endpoint.rsplit(':').next().unwrap()]);
        let _relay = Some(Process::spawn_with(&mut command, Stdio::from(OwnedFd::from(far))));
        Self { socket: Box::new(near), session: String::new(), _relay }.open(style)
    }

    /// Asks for a service, and returns the daemon's response.
    pub fn ask_for(&mut self, service: &str) -> Vec<u8> {
        self.write(&test_client::opening());
        self.socket.read_exact(&mut [0; OPENING_BYTES]).unwrap();
        self.write(&test_client::init("tester", service, None));
        self.read()
    }

    pub fn open(mut self, style: Style) -> Self {
        let unique = (style == Style::Version5).then(|| format!("{:X}", fastrand::u128(..)));
        let session = test_client::session(&self.ask_for("7500"), unique.as_deref()).unwrap();
        let mut program = self.join(session);
        if style == Style::Version5 {
            program.write(&test_client::listen("L", &format!("_INBOX.{}.>", program.session)));
        }
        program
    }

    /// Ends the handshake.
    pub fn join(mut self, session: String) -> Self {
        self.write(&test_client::init("tester", "7500", Some(&session)));
        self.expect("_RV.INFO.SYSTEM.RVD.CONNECTED");
        Self { session, ..self }
    }

    pub fn inbox(&self, number: u64) -> String {
        format!("_INBOX.{}.{number}", self.session)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    /// Waits until the daemon has dealt with all that was sent. Nothing else may arrive meanwhile.
    #[track_caller]
    pub fn sync(&mut self) {
        let inbox = self.inbox(1);
        self.send(&inbox, None, "");
        assert_eq!(self.next().subject, inbox);
    }

    #[track_caller]
    pub fn listen(&mut self, filter: &str) {
        self.write(&test_client::listen("L", filter));
        self.sync();
    }

    #[track_caller]
    pub fn cancel(&mut self, filter: &str) {
        self.write(&test_client::listen("C", filter));
        self.sync();
    }

    /// Sends a message with one string, `DATA`.
    pub fn send(&mut self, subject: &str, reply: Option<&str>, text: &str) {
        self.write(&envelope(subject, reply, |it| _ = it.string("DATA", text)));
    }

    #[track_caller]
    fn read(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; HEAD_BYTES];
        self.socket.read_exact(&mut bytes).expect("nothing came");
        bytes.resize(message::size(&bytes).unwrap().unwrap(), 0);
        self.socket.read_exact(&mut bytes[HEAD_BYTES..]).unwrap();
        bytes
    }

    #[track_caller]
    pub fn next(&mut self) -> Received {
        let (bytes, mut subject) = (self.read(), Vec::new());
        let reply = Envelope::parse(&bytes, &mut subject).unwrap().unwrap().reply;
        let reply = reply.map(|it| String::from_utf8(it.to_vec()).unwrap());
        Received { subject: String::from_utf8(subject).unwrap(), reply, bytes }
    }

    /// The next message, which must be on this subject.
    #[track_caller]
    pub fn expect(&mut self, subject: &str) -> Received {
        let received = self.next();
        assert_eq!(received.subject, subject, "{:?}", received.fields());
        received
    }

    /// Answers the next request with its own text and this suffix.
    #[track_caller]
    pub fn answer(&mut self, suffix: &str) {
        let request = self.next();
        self.send(request.reply.as_ref().unwrap(), None, &(request.text("DATA") + suffix));
    }

    #[track_caller]
    pub fn expect_close(&mut self) {
        let mut rest = Vec::new();
        let kind = self.socket.read_to_end(&mut rest).err().map(|it| it.kind());
        assert!(matches!(kind, None | Some(std::io::ErrorKind::ConnectionReset)), "{kind:?}");
    }
}
