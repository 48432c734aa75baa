//! One connection, from its greeting to its last word.

use std::net::SocketAddr;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tp_net::{Connection, FrameWriter, HANDSHAKE_TIME, NetError, hash_token};
use tp_proto::subject::check_name;
use tp_proto::wire::{
    Code, HEARTBEAT, MAX_HELLO_BYTES, MAX_REQUEST_BYTES, Refusal, Reply, Request, Welcome,
};

use crate::budget::Claim;
use crate::door::Pass;
use crate::roster::Peer;
use crate::stream::Shared;
use crate::{publisher, questions, subscriber};

/// Why a connection ends before its client is done.
pub(crate) enum Ending {
    /// The client is told why.
    Refused(Refusal),
    /// There is nobody left to tell.
    Lost(NetError),
}

impl From<Refusal> for Ending {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Bytes that make no sense may have been garbled on the way, so the client may try again.
impl From<NetError> for Ending {
    fn from(error: NetError) -> Self {
        match error {
            NetError::TooLong { .. } => Code::LIMIT.because(error).into(),
            NetError::Malformed(_) | NetError::Silent(_) => Code::TRY_AGAIN.because(error).into(),
            _ => Self::Lost(error),
        }
    }
}

pub(crate) fn stopping() -> Refusal {
    Code::TRY_AGAIN.because("the worker is stopping")
}

pub(crate) fn out_of_turn() -> Refusal {
    Code::INVALID.because("that request does not belong at this point of a connection")
}

/// Serves one client.
pub(crate) async fn serve(stream: Shared, socket: TcpStream, address: SocketAddr, mut pass: Pass) {
    let gate = stream.borrow().gate.clone();
    let mut connection = match Connection::accept(socket, &gate).await {
        Ok(connection) => connection,
        Err(error) => return tracing::debug!(%address, "turned a stranger away: {error}"),
    };
    match converse(&stream, &mut connection, address, &mut pass).await {
        Ok(()) => {}
        Err(Ending::Lost(error)) => return tracing::debug!(%address, "lost a client: {error}"),
        Err(Ending::Refused(refusal)) => {
            match refusal.code {
                Code::TRY_AGAIN => tracing::debug!(%address, "sent a client away: {refusal}"),
                _ => tracing::warn!(%address, "refused a client: {refusal}"),
            }
            connection.writer.queue(&Reply::Refused(refusal));
        }
    }
    connection.close().await;
}

async fn converse(
    stream: &Shared,
    connection: &mut Connection,
    address: SocketAddr,
    pass: &mut Pass,
) -> Result<(), Ending> {
    let Request::Hello { stream: wanted, client, token } =
        request(stream, connection, "hello", MAX_HELLO_BYTES).await?
    else {
        return Err(out_of_turn().into());
    };
    check_name("client name", client.as_bytes()).map_err(|error| Code::INVALID.because(error))?;
    let (gate, name) = (stream.borrow().gate.clone(), stream.borrow().name.clone());
    let token = token.map(|token| hash_token(token.reveal()));
    // The grant is for the stream that was asked for, so a stranger to this one learns nothing.
    let peer = Peer::new((client, address), gate, token, wanted.clone())?;
    if wanted != name {
        return Err(Code::TRY_AGAIN
            .because(format!("this port does not serve the stream {wanted:?}"))
            .into());
    }
    let welcome = welcome(stream);
    pass.check(Code::BUSY)?;
    connection.writer.send(&Reply::Welcome(welcome)).await?;
    let opening = request(stream, connection, "request", MAX_REQUEST_BYTES).await?;
    pass.admit()?;
    match opening {
        Request::OpenPublisher { id, resume, group, watermarks } => {
            let opening = publisher::Opening { resume, group, watermarks };
            publisher::serve(stream, connection, peer, id, opening).await
        }
        Request::Ask(question) => tokio::select! {
            biased;
            refusal = peer.revoked() => Err(refusal.into()),
            result = questions::serve(stream, connection, &peer, question) => result,
        },
        Request::Subscribe(subscription) => {
            subscriber::serve(stream, connection, peer, subscription).await
        }
        _ => Err(out_of_turn().into()),
    }
}

async fn request(
    stream: &Shared,
    connection: &mut Connection,
    what: &str,
    limit: usize,
) -> Result<Request, Ending> {
    let (reader, budget) = (&mut connection.reader, stream.borrow().openings.clone());
    let read = async {
        let (header, mut claim) = (reader.header().await?, Claim::default());
        loop {
            // A small request never waits, however many large ones there are.
            if reader.received() >= MAX_HELLO_BYTES {
                budget.extend(&mut claim, reader.growth(header)).await;
            }
            if let Some(frame) = reader.advance(limit).await? {
                return Ok(frame);
            }
        }
    };
    let frame = timeout(HANDSHAKE_TIME, read).await;
    match frame.unwrap_or(Err(NetError::Silent(HANDSHAKE_TIME))) {
        Err(NetError::TooLong { length, .. }) => Err(Ending::Refused(
            Code::LIMIT.because(format!("a {what} of {length} bytes is over the limit of {limit}")),
        )),
        frame => Ok(frame?.message()?),
    }
}

fn welcome(stream: &Shared) -> Welcome {
    let stream = stream.borrow();
    let settings = stream.sequencer.settings();
    Welcome {
        stream: stream.sequencer.stream(),
        epoch: stream.sequencer.epoch(),
        acknowledges: settings.tp_pub_ack,
        max_message_size: settings.max_message_size,
    }
}

/// Waits for something that may take long, while showing the client that the worker is there.
pub(crate) async fn with_heartbeats<T>(
    writer: &mut FrameWriter,
    waiting: impl Future<Output = T>,
) -> Result<T, NetError> {
    let beat = async {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            if let Err(error) = writer.send(&Reply::Heartbeat).await {
                return error;
            }
        }
    };
    tokio::select! {
        biased;
        value = waiting => Ok(value),
        error = beat => Err(error),
    }
}
