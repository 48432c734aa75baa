//! Opening and closing a connection to a worker's port.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tp_proto::frame::{GREETING_BYTES, MAGIC, Versions};

use crate::transport::LINGER_TIME;
use crate::{
    AcceptedStream, Authenticator, Credentials, FrameReader, FrameWriter, NetError, Protocol,
    Transport,
};

/// How long each step of opening a connection may take.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(3);

/// The answer to a stranger. It is valid HTTP, so that curl and browsers show it as well as nc.
const NOT_HERE: &[u8] = b"HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n\
    This is the binary port of a tpo stream or bus, and no tpo greeting came. \
    Use `tpo pub`, `tpo sub` or the tp-client library, with the node's discovery address.\n";

const TOO_SLOW: NetError = NetError::Silent(HANDSHAKE_TIME);

/// A connection whose two ends have agreed on a version.
pub struct Connection {
    pub reader: FrameReader,
    pub writer: FrameWriter,
    pub version: u16,
}

impl Connection {
    /// Connects to a worker at `HOST:PORT`.
    pub async fn connect(endpoint: &str, credentials: &Credentials) -> Result<Self, NetError> {
        let open = async {
            let mut transport = credentials.connect(endpoint, Protocol::Stream).await?;
            greet(&mut transport).await?;
            match read_greeting(&mut transport).await? {
                Versions::NEEDS_TLS => Err(NetError::Security(crate::NEEDS_TLS.into())),
                theirs => Self::agreed(transport, theirs),
            }
        };
        timeout(HANDSHAKE_TIME, open).await.unwrap_or(Err(TOO_SLOW))
    }

    /// Greets a client. Anything else is told what this port is, and sent away.
    pub async fn accept(
        socket: TcpStream,
        authenticator: &Authenticator,
    ) -> Result<Self, NetError> {
        let deadline = Instant::now() + HANDSHAKE_TIME;
        let arrival = timeout_at(deadline, authenticator.accept(socket, Protocol::Stream)).await;
        let arrival = arrival.unwrap_or(Err(TOO_SLOW))?;
        let needs_tls = matches!(arrival, AcceptedStream::Plain(_));
        let (AcceptedStream::Expected(mut transport) | AcceptedStream::Plain(mut transport)) =
            arrival;
        match timeout_at(deadline, read_greeting(&mut transport)).await.unwrap_or(Err(TOO_SLOW)) {
            Ok(_) if needs_tls => {
                transport.reject(&Versions::NEEDS_TLS.greeting()).await;
                Err(NetError::Security("it came without TLS".into()))
            }
            Ok(theirs) => {
                greet(&mut transport).await.and_then(|()| Self::agreed(transport, theirs))
            }
            Err(error) => {
                transport.reject(NOT_HERE).await;
                Err(error)
            }
        }
    }

    fn agreed(transport: Transport, theirs: Versions) -> Result<Self, NetError> {
        let version = Versions::OURS.agree(theirs).ok_or(NetError::Version(theirs))?;
        let (read, write) = tokio::io::split(transport);
        Ok(Self { reader: FrameReader::new(read), writer: FrameWriter::new(write), version })
    }

    /// Sends what is queued, and waits a moment for the other end to close too.
    pub async fn close(mut self) {
        let both = async { tokio::join!(self.writer.shutdown(), self.reader.discard_all()) };
        let _ = timeout(LINGER_TIME, both).await;
    }
}

/// Gives the socket back once its peer has sent something. One that stays silent is told what this
/// port is, and sent away.
pub async fn await_first_byte(socket: TcpStream) -> Option<TcpStream> {
    if timeout(HANDSHAKE_TIME, socket.peek(&mut [0])).await.is_ok() {
        return Some(socket);
    }
    Transport::new(socket).reject(NOT_HERE).await;
    None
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
