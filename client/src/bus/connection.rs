//! Opens a connection to the bus daemon with its filters in effect, and reads the daemon's frames.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use tp_net::{Connection, FrameReader};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::wire::{BusReply, BusRequest, QUEUES_VERSION};
use tp_proto::frame::FrameKind;
use tp_proto::wire::{Reply, Request};

use crate::dialer::{self, ConnectError, Dialer, with_timeout};
use crate::{Error, ErrorKind};

/// This many of the longest filters fit in one request.
pub(super) const FILTERS_PER_REQUEST: usize = 2048;

pub(super) struct DaemonConnection {
    pub dialer: Dialer,
    pub connection: Connection,
    pub answers: Answers,
}

/// What the daemon has said while a connection was opened.
#[derive(Default)]
pub(super) struct Answers {
    /// The subjects that a participant may publish to.
    pub granted: Vec<String>,
    pub inbox: Option<String>,
    /// How many messages were skipped because they came before the subscription had begun.
    pub skipped: u64,
}

/// What it takes to open a [`DaemonConnection`], at first and after each disconnection.
pub(super) struct ConnectOptions {
    pub dialer: Dialer,
    pub requests: Vec<BusRequest>,
    pub timeout: Option<Duration>,
}

/// A frame from the daemon, other than a heartbeat or a refusal.
pub(super) enum Incoming {
    BusBatches(Bytes),
    Reply(BusReply),
}

pub(super) async fn read_incoming(reader: &mut FrameReader) -> Result<Incoming, ConnectError> {
    loop {
        let frame = dialer::read_frame(reader).await?;
        if frame.kind == FrameKind::Records {
            return Ok(Incoming::BusBatches(frame.into_records()));
        }
        match frame.message()? {
            Reply::Bus(reply) => return Ok(Incoming::Reply(reply)),
            Reply::Refused(refusal) => return Err(refusal.into()),
            _ => {}
        }
    }
}

/// The requests that add these filters.
pub(super) fn listen_to(filters: &BTreeSet<String>) -> Vec<BusRequest> {
    let filters = Vec::from_iter(filters.iter().cloned());
    filters.chunks(FILTERS_PER_REQUEST).map(|some| BusRequest::Listen(some.to_vec())).collect()
}

impl DaemonConnection {
    /// Dials until a daemon has granted all of the requests.
    pub async fn open(options: ConnectOptions) -> Result<Self, Error> {
        let ConnectOptions { mut dialer, requests, timeout } = options;
        let opening = async {
            loop {
                match handshake(&mut dialer, &requests).await {
                    Ok(opened) => return Ok::<_, Error>(opened),
                    Err(error) => dialer.handle_error(error)?,
                }
            }
        };
        let opened =
            with_timeout(timeout, opening).await.map_err(|limit| dialer.timed_out(limit))?;
        let (connection, answers) = opened?;
        Ok(Self { dialer, connection, answers })
    }
}

/// Makes one attempt. The subscription begins at the last response, so any message before that is
/// skipped.
pub(super) async fn handshake(
    dialer: &mut Dialer,
    requests: &[BusRequest],
) -> Result<(Connection, Answers), ConnectError> {
    let (mut connection, mut answers) = (dialer.dial_bus().await?, Answers::default());
    for request in requests {
        let needs_queues = matches!(request, BusRequest::JoinQueue(_) | BusRequest::OpenInbox);
        if needs_queues && connection.version < QUEUES_VERSION {
            let reason = "the bus daemon is too old for queue groups and inboxes; upgrade its node";
            return Err(ErrorKind::Protocol.because(reason).into());
        }
        connection.writer.send(&Request::Bus(request.clone())).await?;
        loop {
            match read_incoming(&mut connection.reader).await? {
                Incoming::Reply(BusReply::Done(None)) => {}
                Incoming::Reply(BusReply::Done(Some(refusal))) => return Err(refusal.into()),
                Incoming::Reply(BusReply::Joined(granted)) => answers.granted = granted,
                Incoming::Reply(BusReply::Inbox(subject)) => answers.inbox = Some(subject),
                Incoming::BusBatches(mut bytes) => {
                    let bus_batches = std::iter::from_fn(|| BusBatch::split_from(&mut bytes).ok());
                    answers.skipped += bus_batches.map(|it| u64::from(it.count())).sum::<u64>();
                    continue;
                }
                Incoming::Reply(_) => continue,
            }
            break;
        }
    }
    Ok((connection, answers))
}
