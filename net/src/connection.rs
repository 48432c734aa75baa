//! Opening and closing a connection to a worker's port.

use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tp_proto::frame::{GREETING_BYTES, MAGIC, Versions};

use crate::{FrameReader, FrameWriter, NetError};

/// How long each step of opening a connection may take.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(3);

/// How long a closing side goes on reading, so that a reset does not destroy its last words.
const LINGER_TIME: Duration = Duration::from_secs(1);

/// The answer to a stranger. It is valid HTTP, so that curl and browsers show it as well as nc.
const NOT_HERE: &str = "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n\
    This is a tpo stream's binary port, and no tpo greeting came. \
    Use `tpo pub`, `tpo sub` or the tp-client library, with the node's discovery address.\n";

/// A connection whose two ends have agreed on a version.
pub struct Connection {
    pub reader: FrameReader,
    pub writer: FrameWriter,
    pub version: u16,
}

impl Connection {
    /// Connects to a worker at `HOST:PORT`.
    pub async fn connect(endpoint: &str) -> Result<Self, NetError> {
        let open = async {
            let mut socket = TcpStream::connect(endpoint).await?;
            // On loopback, a closed port in the ephemeral range can be connected to from itself.
            if socket.local_addr()? == socket.peer_addr()? {
                SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
                return Err(NetError::Closed);
            }
            tune(&socket)?;
            socket.write_all(&Versions::OURS.greeting()).await?;
            let theirs = read_greeting(&mut socket).await?;
            Self::agreed(socket, theirs)
        };
        timeout(HANDSHAKE_TIME, open).await.unwrap_or(Err(NetError::Silent(HANDSHAKE_TIME)))
    }

    /// Greets a client. Anything else is told what this port is, and sent away.
    pub async fn accept(mut socket: TcpStream) -> Result<Self, NetError> {
        tune(&socket)?;
        let greeting = timeout(HANDSHAKE_TIME, read_greeting(&mut socket)).await;
        match greeting.unwrap_or(Err(NetError::Silent(HANDSHAKE_TIME))) {
            Ok(theirs) => {
                socket.write_all(&Versions::OURS.greeting()).await?;
                Self::agreed(socket, theirs)
            }
            Err(error) => {
                let farewell = async {
                    socket.write_all(NOT_HERE.as_bytes()).await?;
                    socket.shutdown().await?;
                    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
                };
                let _ = timeout(LINGER_TIME, farewell).await;
                Err(error)
            }
        }
    }

    fn agreed(socket: TcpStream, theirs: Versions) -> Result<Self, NetError> {
        let version = Versions::OURS.agree(theirs).ok_or(NetError::Version(theirs))?;
        let (read, write) = socket.into_split();
        Ok(Self { reader: FrameReader::new(read), writer: FrameWriter::new(write), version })
    }

    /// Sends what is queued, and waits a moment for the other end to close too.
    pub async fn close(mut self) {
        let both = async { tokio::join!(self.writer.shutdown(), self.reader.discard_all()) };
        let _ = timeout(LINGER_TIME, both).await;
    }
}

fn tune(socket: &TcpStream) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(30))
        .with_interval(Duration::from_secs(10));
    SockRef::from(socket).set_tcp_keepalive(&probes)
}

/// Gives up at the first byte that is wrong.
async fn read_greeting(socket: &mut (impl AsyncRead + Unpin)) -> Result<Versions, NetError> {
    let (mut greeting, mut filled) = ([0; GREETING_BYTES], 0);
    while filled < GREETING_BYTES {
        match socket.read(&mut greeting[filled..]).await? {
            0 => return Err(NetError::Closed),
            read => filled += read,
        }
        if !MAGIC.starts_with(&greeting[..filled.min(MAGIC.len())]) {
            return Err(NetError::Foreign);
        }
    }
    Ok(Versions::from_greeting(greeting))
}
