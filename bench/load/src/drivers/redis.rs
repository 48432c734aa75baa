//! The load generator's driver for a Redis stream. Each entry has one field, whose name is the
//! topic.

use std::mem;

use anyhow::{Result, bail, ensure};
use tp_bench::{Checker, Driver, Receiver, Sender};
use tp_client::Encoding;

use super::socket::{BufferedSocket, Input, number};
use crate::args::{Args, Work};

pub struct Redis<'a>(pub &'a Args);

pub struct Writer {
    socket: BufferedSocket,
    window: u32,
    in_flight: u32,
}

pub struct Reader {
    socket: BufferedSocket,
    is_live: bool,
    /// How many entries one read asks for.
    count: String,
    last_id: Vec<u8>,
    acks: Option<Acks>,
    /// The entries that the present reply has yet to give.
    left: usize,
}

/// A consumer acknowledges each read with one XACK, which it sends along with its next read.
#[derive(Default)]
struct Acks {
    /// The ids of the present read, as the words of a command.
    words: Vec<u8>,
    ids: usize,
    /// How many ids are in the XACK that has yet to be answered.
    in_flight: usize,
}

impl Driver for Redis<'_> {
    type Sender = Writer;
    type Receiver = Reader;

    async fn prepare(&self) -> Result<()> {
        if !self.0.group {
            return Ok(());
        }
        ensure!(self.0.subscribers == 1, "--group takes one subscriber, which must get everything");
        let mut socket = BufferedSocket::connect(&self.0.address).await?;
        put_command(&mut socket, &[b"XGROUP", b"CREATE", b"s", b"g", b"$", b"MKSTREAM"]);
        expect(&mut socket, "+OK").await
    }

    async fn sender(&self) -> Result<Writer> {
        let socket = BufferedSocket::connect(&self.0.address).await?;
        Ok(Writer { socket, window: self.0.window, in_flight: 0 })
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<Reader> {
        ensure!(topic.is_none(), "Redis cannot filter a stream");
        let (socket, is_live) =
            (BufferedSocket::connect(&self.0.address).await?, self.0.work == Work::Publish);
        let (count, acks) = (self.0.count.to_string(), self.0.group.then(Acks::default));
        let mut reader = Reader { socket, is_live, count, last_id: b"0-0".to_vec(), acks, left: 0 };
        reader.request_more().await.map(|()| reader)
    }
}

fn put_command(socket: &mut BufferedSocket, words: &[&[u8]]) {
    socket.put("*").put_number(words.len()).put("\r\n");
    for word in words {
        socket.put("$").put_number(word.len()).put("\r\n").put(word).put("\r\n");
    }
}

/// Waits for a reply of one line, which must be this.
async fn expect(socket: &mut BufferedSocket, expected: &str) -> Result<()> {
    loop {
        if let Some(reply) = socket.parse(Input::line) {
            let said = reply.escape_ascii();
            ensure!(reply == expected.as_bytes(), "Redis said {said}, and not {expected}");
            return Ok(());
        }
        socket.fill().await?;
    }
}

fn string<'a>(input: &mut Input<'a>) -> Option<&'a [u8]> {
    let length = number(input.line()?);
    input.counted(length)
}

impl Writer {
    async fn wait_for(&mut self, max_in_flight: u32) -> Result<()> {
        while self.in_flight > max_in_flight {
            self.socket.fill().await?;
            let reply = |input: &mut Input<'_>| match input.line()? {
                head @ [b'$', ..] => input.counted(number(head)).map(|_| Ok(())),
                error => Some(Err(error.escape_ascii().to_string())),
            };
            while let Some(reply) = self.socket.parse(reply) {
                reply.map_err(anyhow::Error::msg)?;
                self.in_flight -= 1;
            }
        }
        Ok(())
    }
}

impl Sender for Writer {
    async fn send(&mut self, topic: &str, _: Encoding, payload: &[u8]) -> Result<()> {
        self.wait_for(self.window - 1).await?;
        put_command(&mut self.socket, &[b"XADD", b"s", b"*", topic.as_bytes(), payload]);
        self.in_flight += 1;
        self.socket.flush_if_full().await
    }

    async fn send_buffered(&mut self) -> Result<()> {
        self.socket.flush().await
    }

    async fn wait_for_acks(&mut self) -> Result<()> {
        self.wait_for(0).await
    }
}

impl Acks {
    /// An id is two 64-bit numbers and a dash, so its length has one digit or two.
    fn add(&mut self, id: &[u8]) {
        let length = [id.len() / 10, id.len() % 10].map(|digit| b'0' + digit as u8);
        for part in [b"$", &length[usize::from(id.len() < 10)..], b"\r\n", id, b"\r\n"] {
            self.words.extend_from_slice(part);
        }
        self.ids += 1;
    }

    fn put(&mut self, socket: &mut BufferedSocket) {
        if self.ids > 0 {
            socket.put("*").put_number(3 + self.ids);
            socket.put("\r\n$4\r\nXACK\r\n$1\r\ns\r\n$1\r\ng\r\n").put(&self.words);
            self.words.clear();
            self.in_flight = mem::take(&mut self.ids);
        }
    }
}

impl Reader {
    async fn request_more(&mut self) -> Result<()> {
        let (id, count) = (&self.last_id[..], self.count.as_bytes());
        if let Some(acks) = &mut self.acks {
            acks.put(&mut self.socket);
            let group = [&b"XREADGROUP"[..], b"GROUP", b"g", b"c"];
            let read = [&b"COUNT"[..], count, b"BLOCK", b"0", b"STREAMS", b"s", b">"];
            put_command(&mut self.socket, &[&group[..], &read].concat());
        } else if self.is_live {
            let words = [b"XREAD", &b"COUNT"[..], count, b"BLOCK", b"0", b"STREAMS", b"s", id];
            put_command(&mut self.socket, &words);
        } else {
            let after = [b"(", id].concat();
            put_command(&mut self.socket, &[b"XRANGE", b"s", &after, b"+", b"COUNT", count]);
        }
        self.socket.flush().await
    }
}

impl Receiver for Reader {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        self.socket.fill().await?;
        self.finish().await?;
        if self.left == 0 {
            let count = self.socket.parse(|input| {
                let first = input.line()?;
                if !self.is_live || !first.starts_with(b"*") {
                    return Some(first);
                }
                // XREAD wraps the entries in a list of streams, and a pair with the stream's name.
                input.line().and_then(|_| string(input)).and_then(|_| input.line())
            });
            match count {
                None => return Ok(()),
                Some(count @ [b'*', b'1'..=b'9', ..]) => self.left = number(count),
                Some(other) => bail!("Redis gave no entries: {}", other.escape_ascii()),
            }
        }
        while self.left > 0 {
            let Some((id, topic, payload)) = self.socket.parse(|input| {
                let (_, id, _) = (input.line()?, string(input)?, input.line()?);
                Some((id, string(input)?, string(input)?))
            }) else {
                return Ok(());
            };
            checker.check(topic, payload)?;
            if let Some(acks) = &mut self.acks {
                acks.add(id);
            }
            self.left -= 1;
            if self.left == 0 {
                id.clone_into(&mut self.last_id);
            }
        }
        self.request_more().await
    }

    /// XACK answers with how many of its entries were pending, which must be all.
    async fn finish(&mut self) -> Result<()> {
        match self.acks.as_mut().map_or(0, |acks| mem::take(&mut acks.in_flight)) {
            0 => Ok(()),
            ids => expect(&mut self.socket, &format!(":{ids}")).await,
        }
    }
}
