//! The load generator's driver for ZeroMQ's reliable multicast, which is PGM inside UDP. A message
//! is one frame that begins with its topic, since a second frame would cost as much as a second
//! message.

use std::ffi::c_int;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tp_bench::{Checker, Driver, Plan, Receiver, Sender};
use tp_client::Encoding;

use super::zmq::{self, Socket, Zmq};
use crate::args::Args;
use crate::{namespaces, report};

/// Longer than a run, so that nothing leaves the window while a repair of it may be wanted.
const RECOVERY_MILLIS: c_int = 10_000;

const STALL_MILLIS: c_int = 2000;

/// The publisher hears of progress after at most this many messages.
const BATCH_MESSAGES: usize = 1024;

const MAX_TOPIC_BYTES: usize = 64;

/// Marks a failure to deliver, which is a result of the settings rather than a fault in the run.
#[derive(Debug, thiserror::Error)]
#[error("epgm did not deliver everything")]
struct Incomplete;

pub fn run(args: &Args, plan: &Plan) -> Result<Value> {
    ensure!(args.subscribers == 1, "epgm takes one subscriber, since it blocks its thread");
    match tp_bench::run(&Epgm { zmq: Zmq::load()?, args }, plan) {
        Err(error) if error.is::<Incomplete>() => {
            eprintln!("{error:#}");
            Ok(json!({"rate": 0, "payloadBytes": 0}))
        }
        other => Ok(report::to_json(plan, &other?)),
    }
}

struct Epgm<'a> {
    zmq: Zmq,
    args: &'a Args,
}

struct Endpoint {
    socket: Socket,
    frame: Vec<u8>,
    has_heard: bool,
}

impl Epgm<'_> {
    fn open(&self, kind: c_int) -> Result<Endpoint> {
        let mut socket = self.zmq.socket(kind)?;
        for (option, value) in [
            (zmq::RATE, self.args.megabits * 1000),
            (zmq::RECOVERY_IVL, RECOVERY_MILLIS),
            (zmq::SNDBUF, namespaces::BUFFER_BYTES as c_int),
            (zmq::RCVBUF, namespaces::BUFFER_BYTES as c_int),
            // No limit, since a publisher drops what is over it.
            (zmq::SNDHWM, 0),
            (zmq::RCVHWM, 0),
            (zmq::RCVTIMEO, STALL_MILLIS),
        ] {
            socket.set(option, &value.to_ne_bytes())?;
        }
        socket.connect(&format!("epgm://{};{}", namespaces::address()?, namespaces::GROUP))?;
        let frame = vec![0; MAX_TOPIC_BYTES + self.args.size as usize];
        Ok(Endpoint { socket, frame, has_heard: false })
    }
}

impl Driver for Epgm<'_> {
    type Sender = Endpoint;
    type Receiver = Endpoint;

    async fn sender(&self) -> Result<Endpoint> {
        self.open(zmq::PUB)
    }

    async fn receiver(&self, topic: Option<&str>) -> Result<Endpoint> {
        let mut end = self.open(zmq::SUB)?;
        end.socket.set(zmq::SUBSCRIBE, topic.unwrap_or_default().as_bytes())?;
        Ok(end)
    }
}

impl Sender for Endpoint {
    #[inline]
    async fn send(&mut self, topic: &str, _: Encoding, payload: &[u8]) -> Result<()> {
        self.frame.clear();
        for part in [topic.as_bytes(), b" ", payload] {
            self.frame.extend_from_slice(part);
        }
        Ok(self.socket.send(&self.frame)?)
    }

    /// ZeroMQ's own thread sends all that it has.
    async fn send_buffered(&mut self) -> Result<()> {
        Ok(())
    }

    /// Nothing is acknowledged.
    async fn wait_for_acks(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Receiver for Endpoint {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        for taken in 0..BATCH_MESSAGES {
            let frame = match self.socket.receive(&mut self.frame, taken == 0)? {
                Some(frame) => frame,
                None if taken > 0 => break,
                None if self.has_heard => return Err(anyhow!("it stalled").context(Incomplete)),
                None => bail!("epgm's subscriber never heard the publisher"),
            };
            self.has_heard = true;
            let space = memchr::memchr(b' ', frame).context(Incomplete)?;
            checker.check(&frame[..space], &frame[space + 1..]).context(Incomplete)?;
        }
        Ok(())
    }
}
