//! The load generator's driver for core NATS, and for a JetStream stream with file storage.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tp_bench::{Checker, Driver, Receiver, Sender};
use tp_client::Encoding;

use super::bus::SUBJECTS;
use super::socket::{BufferedSocket, number};
use crate::args::{Args, Server};
use crate::requests::{RequestDriver, Requester};

/// The most messages that the server takes in an atomic batch.
const BATCH_MESSAGES: u32 = 1000;

pub struct Nats<'a>(pub &'a Args);

pub struct Connection {
    socket: BufferedSocket,
    inbox: String,
    pings: u32,
}

pub struct Publisher {
    connection: Connection,
    args: Args,
    /// The acknowledgements that are awaited.
    in_flight: u32,
    sent: u32,
}

impl Driver for Nats<'_> {
    type Sender = Publisher;
    type Receiver = Connection;

    async fn prepare(&self) -> Result<()> {
        if self.0.server == Server::Nats {
            return Ok(());
        }
        let mut stream = json!({"name": "s", "subjects": [SUBJECTS], "storage": "file"});
        if self.0.batches {
            let is_even = self.0.messages.is_multiple_of(self.0.publishers);
            ensure!(is_even, "in batches, each publisher must send as many messages");
            stream["allow_atomic"] = true.into();
        }
        Connection::open(&self.0.address).await?.request_api("STREAM.CREATE.s", &stream).await
    }

    async fn sender(&self) -> Result<Publisher> {
        let connection = Connection::open(&self.0.address).await?;
        Ok(Publisher { connection, args: self.0.clone(), in_flight: 0, sent: 0 })
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<Connection> {
        let mut connection = Connection::open(self.0.subscribers_address()).await?;
        let filter = topic.unwrap_or(SUBJECTS);
        if self.0.server == Server::Nats {
            connection.socket.put(format!("SUB {filter} 2\r\n"));
            return connection.ping().await.map(|()| connection);
        }
        // A push consumer that acknowledges nothing leaves the server the least to do.
        let config = json!({
            "deliver_subject": connection.inbox, "filter_subject": filter, "ack_policy": "none",
            "mem_storage": true, "inactive_threshold": 60_000_000_000_u64,
        });
        let consumer = json!({"stream_name": "s", "config": config});
        let mut admin = Connection::open(&self.0.address).await?;
        admin.request_api("CONSUMER.CREATE.s", &consumer).await?;
        Ok(connection)
    }
}

impl Connection {
    async fn open(address: &str) -> Result<Self> {
        let (mut socket, inbox) = (BufferedSocket::connect(address).await?, fastrand::u32(..));
        socket.put("CONNECT {\"verbose\":false,\"headers\":true}\r\n");
        socket.put(format!("SUB I{inbox:x} 1\r\n"));
        let mut connection = Self { socket, inbox: format!("I{inbox:x}"), pings: 0 };
        connection.ping().await.map(|()| connection)
    }

    /// Waits until the server has dealt with all that was sent.
    async fn ping(&mut self) -> Result<()> {
        self.socket.put("PING\r\n");
        self.pings += 1;
        while self.pings > 0 {
            self.read(|_, _, _| bail!("a message came too early")).await?;
        }
        Ok(())
    }

    async fn request_api(&mut self, api: &str, request: &Value) -> Result<()> {
        let (request, mut is_answered) = (request.to_string(), false);
        let (inbox, size) = (&self.inbox, request.len());
        self.socket.put(format!("PUB $JS.API.{api} {inbox} {size}\r\n{request}\r\n"));
        while !is_answered {
            self.read(|_, _, answer| check_answer(answer).map(|()| is_answered = true)).await?;
        }
        Ok(())
    }

    /// Waits for input, and passes each message's first line, subject and payload to `take`.
    async fn read(
        &mut self,
        mut take: impl FnMut(&[u8], &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.socket.fill().await?;
        while let Some((head, body)) = self.socket.parse(|input| {
            let head = input.line()?;
            if !head.starts_with(b"MSG ") && !head.starts_with(b"HMSG ") {
                return Some((head, &[][..]));
            }
            Some((head, input.counted(number(head.rsplit(|&byte| byte == b' ').next()?))?))
        }) {
            let mut words = head.split(|&byte| byte == b' ');
            match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
                (b"MSG", subject) => take(head, subject, body)?,
                (b"HMSG", subject) => {
                    let headers = number(words.nth_back(1).unwrap_or_default());
                    take(head, subject, body.get(headers..).unwrap_or_default())?;
                }
                (b"PING", _) => _ = self.socket.put("PONG\r\n"),
                (b"PONG", _) => self.pings -= 1,
                (b"INFO", _) => {}
                _ => bail!("NATS said {}", head.escape_ascii()),
            }
        }
        Ok(())
    }
}

fn check_answer(answer: &[u8]) -> Result<()> {
    let is_error = memchr::memmem::find(answer, b"\"error\"").is_some();
    ensure!(!is_error, "JetStream refused: {}", answer.escape_ascii());
    Ok(())
}

impl RequestDriver for Nats<'_> {
    type Requester = Connection;

    async fn requester(&self) -> Result<Connection> {
        Connection::open(&self.0.address).await
    }

    async fn echo(&self, checker: &mut Checker<'_>, ready: impl FnOnce()) -> Result<()> {
        let (mut connection, mut replies) = (self.receiver(None).await?, Vec::new());
        ready();
        while checker.left > 0 {
            let take = |head: &[u8], subject: &[u8], payload: &[u8]| {
                checker.check(subject, payload)?;
                // What follows the subscription's number is the inbox and the size.
                let rest = head.splitn(4, |&byte| byte == b' ').nth(3).context("no inbox")?;
                for part in [b"PUB ", rest, b"\r\n", payload, b"\r\n"] {
                    replies.extend_from_slice(part);
                }
                Ok(())
            };
            connection.read(take).await?;
            connection.socket.put(&replies);
            replies.clear();
        }
        connection.ping().await
    }
}

impl Requester for Connection {
    async fn call(&mut self, topic: &str, payload: &[u8]) -> Result<bool> {
        self.socket.put("PUB ").put(topic).put(" ").put(&self.inbox).put(" ");
        self.socket.put_number(payload.len()).put("\r\n").put(payload).put("\r\n");
        let mut is_same = None;
        while is_same.is_none() {
            let take = |_: &[u8], _: &[u8], reply: &[u8]| {
                ensure!(is_same.replace(reply == payload).is_none(), "two replies came");
                Ok(())
            };
            self.read(take).await?;
        }
        Ok(is_same == Some(true))
    }
}

impl Receiver for Connection {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        self.read(|_, subject, payload| checker.check(subject, payload)).await
    }
}

impl Publisher {
    async fn wait_for(&mut self, max_in_flight: u32) -> Result<()> {
        while self.in_flight > max_in_flight {
            let take = |_: &[u8], _: &[u8], answer: &[u8]| {
                check_answer(answer).map(|()| self.in_flight -= 1)
            };
            self.connection.read(take).await?;
        }
        Ok(())
    }

    /// The headers of the next message, and whether it ends its batch.
    fn batch_headers(&self) -> (String, bool) {
        let (batch, place) = (self.sent / BATCH_MESSAGES, self.sent % BATCH_MESSAGES + 1);
        let ends =
            place == BATCH_MESSAGES || self.sent + 1 == self.args.messages / self.args.publishers;
        let (id, commit) =
            (&self.connection.inbox, if ends { "Nats-Batch-Commit:1\r\n" } else { "" });
        let headers =
            format!("Nats-Batch-Id:{id}-{batch}\r\nNats-Batch-Sequence:{place}\r\n{commit}");
        (format!("NATS/1.0\r\n{headers}\r\n"), ends)
    }
}

impl Sender for Publisher {
    async fn send(&mut self, topic: &str, _: Encoding, payload: &[u8]) -> Result<()> {
        let (headers, is_answered, window) = match self.args.batches {
            true => {
                let (headers, ends) = self.batch_headers();
                (headers, ends, self.args.window.div_ceil(BATCH_MESSAGES))
            }
            false => (String::new(), self.args.server == Server::Jetstream, self.args.window),
        };
        self.wait_for(window - 1).await?;
        let Connection { socket, inbox, .. } = &mut self.connection;
        socket.put(if headers.is_empty() { "PUB " } else { "HPUB " }).put(topic).put(" ");
        if is_answered {
            socket.put(inbox).put(" ");
            self.in_flight += 1;
        }
        if !headers.is_empty() {
            socket.put_number(headers.len()).put(" ");
        }
        socket.put_number(headers.len() + payload.len()).put("\r\n");
        socket.put(headers).put(payload).put("\r\n");
        self.sent += 1;
        socket.flush_if_full().await
    }

    async fn send_buffered(&mut self) -> Result<()> {
        self.connection.socket.flush().await
    }

    async fn wait_for_acks(&mut self) -> Result<()> {
        match self.args.server {
            Server::Nats => self.connection.ping().await,
            _ => self.wait_for(0).await,
        }
    }
}
