//! Runs the server's side of one connection: the greeting, then a handler, then a clean close that
//! tells the client the reason for any refusal.

use std::net::SocketAddr;

use tokio::net::TcpStream;
use tp_net::{Authenticator, Connection, NetError};
use tp_proto::wire::{Code, Refusal, Reply};

/// Why a connection ends before its client is done.
pub enum CloseReason {
    /// The client is told why.
    Refused(Refusal),
    /// The connection has failed, so the client cannot be told.
    Lost(NetError),
}

impl From<Refusal> for CloseReason {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Bytes that make no sense may have been garbled on the way, so the client may try again.
impl From<NetError> for CloseReason {
    fn from(error: NetError) -> Self {
        match error {
            NetError::TooLong { .. } => Code::LIMIT.because(error).into(),
            NetError::Malformed(_) | NetError::Silent(_) => Code::TRY_AGAIN.because(error).into(),
            _ => Self::Lost(error),
        }
    }
}

pub fn unexpected_request() -> Refusal {
    Code::INVALID.because("that request does not belong at this point of a connection")
}

/// Greets a client, lets `handler` serve it, and sends any refusal as the final message.
pub async fn serve_connection(
    socket: TcpStream,
    address: SocketAddr,
    authenticator: &Authenticator,
    handler: impl AsyncFnOnce(&mut Connection) -> Result<(), CloseReason>,
) {
    let mut connection = match Connection::accept(socket, authenticator).await {
        Ok(connection) => connection,
        Err(error) => return tracing::debug!(%address, "turned a stranger away: {error}"),
    };
    match handler(&mut connection).await {
        Ok(()) => {}
        Err(CloseReason::Lost(error)) => return tracing::debug!(%address, "lost a client: {error}"),
        Err(CloseReason::Refused(refusal)) => {
            match refusal.code {
                Code::TRY_AGAIN => tracing::debug!(%address, "sent a client away: {refusal}"),
                _ => tracing::warn!(%address, "refused a client: {refusal}"),
            }
            connection.writer.queue(&Reply::Refused(refusal));
        }
    }
    connection.close().await;
}
