//! Opens and closes a framed connection to a worker or a bus daemon, from either end. Opening does
//! any TLS handshake, and then exchanges greetings to agree on a protocol version.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tp_proto::frame::{GREETING_BYTES, MAGIC, Versions};

use crate::local::client_address;
use crate::transport::LINGER_TIME;
use crate::{
    AcceptedStream, Authenticator, Credentials, FrameReader, FrameWriter, NetError, Protocol,
    Transport,
};

/// How long each step of opening a connection may take.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(3);

/// The reply to a peer that is not a tpo client. It is valid HTTP, so curl and browsers show it.
const WRONG_PORT_REPLY: &[u8] = b"HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n\
    This is the binary port of a tpo stream or bus, and no tpo greeting came. \
    Use `tpo pub`, `tpo sub` or the tp-client library, with the node's discovery address.\n";

const TOO_SLOW: NetError = NetError::Silent(HANDSHAKE_TIME);

/// A connection whose two ends have agreed on a version.
pub struct Connection {
    pub reader: FrameReader,
    pub writer: FrameWriter,
    pub version: u16,
    /// The client's address, if both ends seem to be on this host.
    pub(crate) local_client: Option<SocketAddr>,
    /// Whether it has moved to shared memory.
    pub is_local: bool,
}

impl Connection {
    /// Connects to a worker at `HOST:PORT`.
    pub fn connect<'a>(
        endpoint: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, Result<Self, NetError>> {
        Box::pin(async move {
            let open = async {
                let mut transport = credentials.connect(endpoint, Protocol::Stream).await?;
                greet(&mut transport).await?;
                match read_greeting(&mut transport).await? {
                    Versions::NEEDS_TLS => Err(NetError::Security(crate::NEEDS_TLS.into())),
                    theirs => Self::agreed(transport, theirs),
                }
            };
            timeout(HANDSHAKE_TIME, open).await.unwrap_or(Err(TOO_SLOW))
        })
    }

    /// Greets a client. Any other peer is told what this port is, and disconnected.
    pub fn accept(
        socket: TcpStream,
        auth: &Authenticator,
    ) -> BoxFuture<'_, Result<Self, NetError>> {
        Box::pin(async move {
            let deadline = Instant::now() + HANDSHAKE_TIME;
            let local_client = client_address(socket.peer_addr()?, socket.local_addr()?);
            let accepted = timeout_at(deadline, auth.accept(socket, Protocol::Stream)).await;
            let (mut transport, needs_tls) = match accepted.unwrap_or(Err(TOO_SLOW))? {
                AcceptedStream::Expected(transport) => (transport, false),
                AcceptedStream::Plain(transport) => (transport, true),
            };
            transport.local_client = local_client;
            let greeting = timeout_at(deadline, read_greeting(&mut transport)).await;
            match greeting.unwrap_or(Err(TOO_SLOW)) {
                Ok(_) if needs_tls => {
                    transport.reject(&Versions::NEEDS_TLS.greeting()).await;
                    Err(NetError::Security("it came without TLS".into()))
                }
                Ok(theirs) => {
                    greet(&mut transport).await.and_then(|()| Self::agreed(transport, theirs))
                }
                Err(error) => {
                    transport.reject(WRONG_PORT_REPLY).await;
                    Err(error)
                }
            }
        })
    }

    fn agreed(transport: Transport, theirs: Versions) -> Result<Self, NetError> {
        let version = Versions::OURS.agree(theirs).ok_or(NetError::Version(theirs))?;
        let (local_client, (read, write)) = (transport.local_client, tokio::io::split(transport));
        let (reader, writer) = (FrameReader::new(read), FrameWriter::new(write));
        Ok(Self { reader, writer, version, local_client, is_local: false })
    }

    /// Sends what is queued, and waits a moment for the other end to close too.
    pub async fn close(mut self) {
        let both = async { tokio::join!(self.writer.shutdown(), self.reader.discard_all()) };
        let _ = timeout(LINGER_TIME, both).await;
    }
}

/// Returns the socket once its peer has sent something. A peer that stays silent is told what this
/// port is, and disconnected.
pub fn await_first_byte(socket: TcpStream) -> BoxFuture<'static, Option<TcpStream>> {
    Box::pin(async move {
        if timeout(HANDSHAKE_TIME, socket.peek(&mut [0])).await.is_ok() {
            return Some(socket);
        }
        Transport::new(socket).reject(WRONG_PORT_REPLY).await;
        None
    })
}

async fn greet(transport: &mut Transport) -> Result<(), NetError> {
    transport.write_all(&Versions::OURS.greeting()).await?;
    Ok(transport.flush().await?)
}

/// Gives up at the first byte that is wrong.
async fn read_greeting(transport: &mut Transport) -> Result<Versions, NetError> {
    let (mut greeting, mut filled) = ([0; GREETING_BYTES], 0);
    while filled < GREETING_BYTES {
        match transport.read(&mut greeting[filled..]).await? {
            0 => return Err(NetError::Closed),
            read => filled += read,
        }
        if !MAGIC.starts_with(&greeting[..filled.min(MAGIC.len())]) {
            return Err(NetError::Foreign);
        }
    }
    Ok(Versions::from_greeting(greeting))
}
