//! A client that speaks the worker's protocol one frame at a time, to do what the library never
//! would.

use std::io::{Read, Write};
use std::net::TcpStream;

use tp_proto::batch::{BatchBuilder, Encoding, Entry};
use tp_proto::frame::{FrameKind, Header, Versions};
use tp_proto::position::PublisherId;
use tp_proto::record::{Envelope, Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::token::Token;
use tp_proto::wire::{self, Refusal, Reply, Request, Start, Subscription, Tally};

use crate::harness::{Node, PATIENCE};

pub struct Wire(pub TcpStream);

impl Wire {
    /// Connects to a stream's worker, and says nothing.
    pub fn silent(node: &Node, stream: &str) -> Self {
        let endpoint = node.wait_for_state(stream, "running")["endpoint"].clone();
        let socket = TcpStream::connect(endpoint.as_str().unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    /// Connects, and is welcomed.
    pub fn welcomed(node: &Node, stream: &str) -> Self {
        let mut wire = Self::hello(node, stream, None);
        assert!(matches!(wire.reply(), Reply::Welcome(_)));
        wire
    }

    /// Connects and says hello. The answer is yet to be read.
    pub fn hello(node: &Node, stream: &str, token: Option<&str>) -> Self {
        Self::silent(node, stream).say_hello(stream, token)
    }

    pub fn say_hello(self, stream: &str, token: Option<&str>) -> Self {
        self.say_hello_in(Versions::OURS, stream, token)
    }

    pub fn say_hello_in(mut self, versions: Versions, stream: &str, token: Option<&str>) -> Self {
        let token = token.map(|token| Token::parse(token.as_bytes()).unwrap());
        self.write(&versions.greeting());
        self.0.read_exact(&mut [0; 8]).unwrap();
        self.request(&Request::Hello { stream: stream.into(), client: "test".into(), token });
        self
    }

    /// Connects as a subscriber that the worker serves, and that never reports its progress.
    pub fn subscriber(node: &Node, stream: &str, id: u64, start: Start, filter: &str) -> Self {
        let mut wire = Self::welcomed(node, stream);
        assert!(matches!(wire.subscribe(id, start, filter), Reply::Subscribed(_)));
        wire
    }

    pub fn subscribe(&mut self, id: u64, start: Start, filter: &str) -> Reply {
        self.request(&Request::Subscribe(Subscription {
            id,
            start,
            filters: vec![filter.into()],
            direct: false,
            name: None,
            paused: false,
            on_bus: false,
            conflates: false,
            snapshot: None,
            between: None,
            disconnects: 0,
        }));
        self.reply()
    }

    /// Connects as a publisher, and gives what the log holds from it.
    pub fn publisher(node: &Node, stream: &str, id: PublisherId) -> (Self, Tally) {
        let mut wire = Self::welcomed(node, stream);
        wire.request(&Request::OpenPublisher { id, resume: false, group: None, watermarks: false });
        let Reply::Opened(tally) = wire.reply() else { panic!("not opened") };
        (wire, tally)
    }

    /// The worker may have hung up already, which the next read shows.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.0.write_all(bytes);
    }

    pub fn request(&mut self, request: &Request) {
        let mut body = Vec::new();
        wire::encode_into(request, &mut body);
        self.write(&frame(FrameKind::Message, &body));
    }

    /// The next reply that is not a heartbeat.
    pub fn reply(&mut self) -> Reply {
        loop {
            let mut header = [0; 5];
            self.0.read_exact(&mut header).unwrap();
            let mut body = vec![0; Header::decode(header).unwrap().length];
            self.0.read_exact(&mut body).unwrap();
            match wire::decode(&body).unwrap() {
                Reply::Heartbeat(_) => {}
                reply => return reply,
            }
        }
    }

    #[track_caller]
    pub fn refusal(&mut self) -> Refusal {
        match self.reply() {
            Reply::Refused(refusal) => refusal,
            other => panic!("not refused: {other:?}"),
        }
    }

    /// All that comes until the worker hangs up.
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).unwrap();
        bytes
    }
}

pub fn frame(kind: FrameKind, body: &[u8]) -> Vec<u8> {
    [&Header { kind, length: body.len() }.encode(), body].concat()
}

/// The frame of a batch that holds one text message.
pub fn batch(publisher: PublisherId, number: u64, text: &str) -> Vec<u8> {
    batch_on(&["A"], publisher, number, text)
}

/// The frame of a batch that holds the same text on each topic.
pub fn batch_on(topics: &[&str], publisher: PublisherId, number: u64, text: &str) -> Vec<u8> {
    batch_of(topics.iter().map(|topic| (topic, text)), publisher, number)
}

/// The frame of a batch that holds these topics and texts.
pub fn batch_of(
    messages: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    publisher: PublisherId,
    number: u64,
) -> Vec<u8> {
    let messages = messages.into_iter().map(|(topic, text)| (topic, text.as_ref().to_owned()));
    batch_in(Encoding::TEXT, messages, publisher, number)
}

/// The frame of a batch that holds these topics and payloads.
pub fn batch_in(
    encoding: Encoding,
    messages: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    publisher: PublisherId,
    number: u64,
) -> Vec<u8> {
    let (mut builder, time) = (BatchBuilder::default(), Timestamp::now());
    for (topic, payload) in messages {
        let (topic, payload) = (topic.as_ref().as_bytes(), payload.as_ref());
        let entry = Entry { topic, origin: b"test", id: number, time, encoding, payload };
        builder.push(&entry).unwrap();
    }
    let (body, count) = builder.finish();
    let envelope = Envelope { count, publisher, number, ..Envelope::new(Kind::Batch, &body) };
    frame(FrameKind::Batch, Record::new(envelope, &body).bytes())
}
