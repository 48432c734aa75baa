//! The load generator's driver for a daemon that speaks Rendezvous's protocol. Each message has one
//! opaque field, which is the payload.

use anyhow::{Context, Result};
use tp_bench::{Checker, Driver, Receiver, Sender};
use tp_client::Encoding;
use tp_rendezvous::envelope::{self, Envelope};
use tp_rendezvous::message::{self, Kind, Reader};
use tp_rendezvous::test_client::{self, OPENING_BYTES};

use super::bus::SUBJECTS;
use super::socket::{BufferedSocket, Input};
use crate::args::Args;

pub struct Rendezvous<'a>(pub &'a Args);

pub struct Connection {
    socket: BufferedSocket,
    inbox: String,
    subject: Vec<u8>,
}

impl Driver for Rendezvous<'_> {
    type Sender = Connection;
    type Receiver = Connection;

    async fn sender(&self) -> Result<Connection> {
        Connection::open(&self.0.address).await
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<Connection> {
        let mut connection = Connection::open(self.0.subscribers_address()).await?;
        connection.socket.put(test_client::listen("L", topic.unwrap_or(SUBJECTS)));
        connection.wait_for_acks().await.map(|()| connection)
    }
}

fn next_envelope<'a>(input: &mut Input<'a>) -> Option<&'a [u8]> {
    input.bytes(message::size(input.peek()).ok()??)
}

async fn read_envelope(socket: &mut BufferedSocket) -> Result<Vec<u8>> {
    loop {
        match socket.parse(next_envelope) {
            Some(envelope) => return Ok(envelope.to_vec()),
            None => socket.fill().await?,
        }
    }
}

impl Connection {
    async fn open(address: &str) -> Result<Self> {
        let mut socket = BufferedSocket::connect(address).await?;
        socket.put(test_client::opening());
        while socket.parse(|input| input.bytes(OPENING_BYTES)).is_none() {
            socket.fill().await?;
        }
        socket.put(test_client::init("tp-load", "7500", None));
        let unique = format!("{:X}", fastrand::u64(..));
        let session = test_client::session(&read_envelope(&mut socket).await?, Some(&unique));
        let session = session.context("the daemon has refused the service 7500")?;
        socket.put(test_client::init("tp-load", "7500", Some(&session)));
        read_envelope(&mut socket).await?;
        socket.put(test_client::listen("L", &format!("_INBOX.{session}.>")));
        Ok(Self { socket, inbox: format!("_INBOX.{session}.2"), subject: Vec::new() })
    }
}

impl Sender for Connection {
    async fn send(&mut self, topic: &str, _: Encoding, payload: &[u8]) -> Result<()> {
        envelope::begin(self.socket.output(), topic.as_bytes(), None).message("data", None).put(
            "DATA",
            Kind::OPAQUE,
            payload,
        );
        self.socket.flush_if_full().await
    }

    async fn send_buffered(&mut self) -> Result<()> {
        self.socket.flush().await
    }

    /// The protocol has no acknowledgements, so it sends a message to its own inbox.
    async fn wait_for_acks(&mut self) -> Result<()> {
        self.send(&self.inbox.clone(), Encoding::RAW, &[]).await?;
        read_envelope(&mut self.socket).await.map(drop)
    }
}

impl Receiver for Connection {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        self.socket.fill().await?;
        while let Some(bytes) = self.socket.parse(next_envelope) {
            let data = Envelope::parse(bytes, &mut self.subject)?.and_then(|it| it.data);
            let field = Reader::nested(data.context("a message has no data")?.data)?.next();
            checker.check(&self.subject, field.context("a message has no field")??.data)?;
        }
        Ok(())
    }
}
