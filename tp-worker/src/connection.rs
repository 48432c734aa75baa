//! One connection, from its greeting to its last word.

use std::net::SocketAddr;

use tokio::net::TcpStream;
use tp_net::{Connection, FrameWriter, NetError};
use tp_proto::wire::{Code, HEARTBEAT, MAX_REQUEST_BYTES, Refusal, Reply, Request, Welcome};
use tp_runtime::server::{
    CloseReason, ConnectionSlot, read_hello, read_request, serve_connection, unexpected_request,
};

use crate::peer::Peer;
use crate::stream::Shared;
use crate::{publisher, questions, subscriber};

pub(crate) fn stopping() -> Refusal {
    Code::TRY_AGAIN.because("the worker is stopping")
}

/// Serves one client.
pub(crate) async fn serve(
    stream: Shared,
    socket: TcpStream,
    address: SocketAddr,
    mut pass: ConnectionSlot,
) {
    let authenticator = stream.borrow().authenticator.clone();
    serve_connection(socket, address, &authenticator, async |it| {
        converse(&stream, it, address, &mut pass).await
    })
    .await;
}

async fn converse(
    stream: &Shared,
    connection: &mut Connection,
    address: SocketAddr,
    pass: &mut ConnectionSlot,
) -> Result<(), CloseReason> {
    let (wanted, client, token) = read_hello(&mut connection.reader).await?;
    let (authenticator, name) =
        (stream.borrow().authenticator.clone(), stream.borrow().name.clone());
    // The grant is for the stream that was asked for, so a stranger to this one learns nothing.
    let peer = Peer::new((client, address), authenticator, token, wanted.clone())?;
    if wanted != name {
        return Err(Code::TRY_AGAIN
            .because(format!("this port does not serve the stream {wanted:?}"))
            .into());
    }
    let welcome = welcome(stream);
    pass.check(Code::BUSY)?;
    connection.writer.send(&Reply::Welcome(welcome)).await?;
    let budget = stream.borrow().openings.clone();
    let opening =
        read_request(&mut connection.reader, &budget, "request", MAX_REQUEST_BYTES).await?;
    pass.admit()?;
    match opening {
        Request::OpenPublisher { id, resume, group, watermarks } => {
            let opening = publisher::Opening { resume, group, watermarks };
            publisher::serve(stream, connection, peer, id, opening).await
        }
        Request::Admin(question) => tokio::select! {
            biased;
            refusal = peer.revoked() => Err(refusal.into()),
            result = questions::serve(stream, connection, &peer, question) => result,
        },
        Request::Subscribe(subscription) => {
            subscriber::serve(stream, connection, peer, subscription).await
        }
        _ => Err(unexpected_request().into()),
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
        resets_groups: true,
    }
}

/// Waits for something that may take long, while showing the client that the worker is there.
pub(crate) async fn with_heartbeats<T>(
    writer: &mut FrameWriter,
    waiting: impl Future<Output = T>,
) -> Result<T, NetError> {
    with_reasons(writer, || None, waiting).await
}

/// As [`with_heartbeats`], and each heartbeat carries any `reason` for the wait.
pub(crate) async fn with_reasons<T>(
    writer: &mut FrameWriter,
    reason: impl Fn() -> Option<String>,
    waiting: impl Future<Output = T>,
) -> Result<T, NetError> {
    let beat = async {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            if let Err(error) = writer.send(&Reply::Heartbeat(reason())).await {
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
