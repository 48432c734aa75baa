//! Handles the start of each client connection. It authenticates the client, sends the welcome, and
//! passes the connection to the publisher, subscriber or admin code, as the first request asks.

pub(crate) mod authorization;
pub(crate) mod heartbeats;
pub(crate) mod peer;
pub(crate) mod publishers;
pub(crate) mod registry;

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::net::TcpStream;
use tp_net::access::Grant;
use tp_net::{Connection, LocalServer};
use tp_proto::wire::{Code, MAX_REQUEST_BYTES, Reply, Request, Welcome};
use tp_runtime::server::{
    CloseReason, ConnectionSlot, read_hello, read_request, serve_connection, unexpected_request,
};

use self::peer::Peer;
use crate::stream::SharedStream;
use crate::{admin, ingest, subscriber};

/// How many connections may have shared memory. Each takes a megabyte, and a node has many workers.
const MAX_LOCAL_CONNECTIONS: usize = 8;

/// Shared memory takes more descriptors, which a worker with a low limit keeps for its log.
const AMPLE_OPEN_FILES: usize = 10_000;

static LOCAL: LazyLock<LocalServer> = LazyLock::new(|| {
    let is_ample = tp_runtime::raise_open_file_limit() >= AMPLE_OPEN_FILES;
    LocalServer::new(if is_ample { MAX_LOCAL_CONNECTIONS } else { 0 }, Duration::ZERO)
});

pub(crate) async fn serve(
    stream: SharedStream,
    socket: TcpStream,
    address: SocketAddr,
    mut slot: ConnectionSlot,
) {
    let auth = stream.borrow().auth.clone();
    serve_connection(socket, address, &auth, async |it| {
        handshake(&stream, it, address, &mut slot).await
    })
    .await;
}

async fn handshake(
    stream: &SharedStream,
    connection: &mut Connection,
    address: SocketAddr,
    slot: &mut ConnectionSlot,
) -> Result<(), CloseReason> {
    let (wanted, client, token) = read_hello(connection, Some(&LOCAL)).await?;
    let (auth, name) = (stream.borrow().auth.clone(), stream.borrow().name.clone());
    // The grant is for the requested stream, so an outsider learns nothing about this one.
    let peer = Peer::new((client, address), auth, token, wanted.clone())?;
    if wanted != name {
        let reason = format!("this port does not serve the stream {wanted:?}");
        return Err(Code::TRY_AGAIN.because(reason).into());
    }
    let welcome = welcome(&stream.borrow().sequencer, &peer.grant);
    slot.check(Code::BUSY)?;
    connection.writer.send(&Reply::Welcome(welcome)).await?;
    let budget = stream.borrow().openings.clone();
    let first = read_request(&mut connection.reader, &budget, "request", MAX_REQUEST_BYTES).await?;
    slot.admit()?;
    match first {
        Request::OpenPublisher { id, resume, group, watermarks } => {
            let opening = ingest::Opening { resume, group, watermarks };
            ingest::serve(stream, connection, peer, id, opening).await
        }
        Request::Admin(request) => tokio::select! {
            biased;
            refusal = peer.revoked() => Err(refusal.into()),
            result = admin::serve(stream, connection, &peer, request) => result,
        },
        Request::Subscribe(subscription) => {
            subscriber::serve(stream, connection, peer, subscription).await
        }
        _ => Err(unexpected_request().into()),
    }
}

fn welcome(log: &tp_log::Sequencer, grant: &Grant) -> Welcome {
    Welcome {
        stream: log.stream(),
        epoch: log.epoch(),
        acknowledges: log.settings().tp_pub_ack,
        max_message_size: log.settings().max_message_size,
        resets_groups: true,
        tables: authorization::tables(grant, log.tables()),
    }
}
