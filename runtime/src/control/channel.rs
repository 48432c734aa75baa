//! Carries control messages between the supervisor and one child, as JSON lines on a Unix socket.
//!
//! A line that is a bare number is not a message. It is how many more log lines the child has
//! dropped, which gives the supervisor one count for the node, whatever the child's role or state.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream as StdStream;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::messages::{ControlCommand, ControlReport};
use crate::logging;

const MAX_LINE_BYTES: usize = 64 << 20;

/// A message of either direction. With this trait, its large JSON code is compiled only here.
pub trait Message: Sized {
    fn encode(&self, line: &mut Vec<u8>) -> serde_json::Result<()>;
    fn decode(line: &[u8]) -> serde_json::Result<Self>;
}

macro_rules! impl_message {
    ($($message:ty),*) => {$(
        impl Message for $message {
            fn encode(&self, line: &mut Vec<u8>) -> serde_json::Result<()> {
                serde_json::to_writer(line, self)
            }

            fn decode(line: &[u8]) -> serde_json::Result<Self> {
                serde_json::from_slice(line)
            }
        }
    )*};
}

impl_message!(ControlCommand, ControlReport);

pub struct Sender<T> {
    socket: OwnedWriteHalf,
    /// At a child's end, how many dropped log lines it has reported.
    dropped_lines: Option<u64>,
    message: PhantomData<fn(T)>,
}

pub struct Receiver<T> {
    socket: BufReader<OwnedReadHalf>,
    line: Vec<u8>,
    message: PhantomData<fn() -> T>,
}

/// Makes a channel. The descriptor is the child's end, to be given to it as standard input.
pub fn pair<Out, In>() -> io::Result<(Sender<Out>, Receiver<In>, OwnedFd)> {
    let (ours, theirs) = StdStream::pair()?;
    let (sender, receiver) = split(ours)?;
    Ok((sender, receiver, theirs.into()))
}

/// Opens the child's end of a channel.
pub fn from_stdin<Out, In>() -> io::Result<(Sender<Out>, Receiver<In>)> {
    let socket = StdStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // This fails on anything but a socket, before a terminal is made non-blocking.
    socket.local_addr()?;
    let (sender, receiver) = split(socket)?;
    Ok((Sender { dropped_lines: Some(0), ..sender }, receiver))
}

fn split<Out, In>(socket: StdStream) -> io::Result<(Sender<Out>, Receiver<In>)> {
    socket.set_nonblocking(true)?;
    let (read, write) = UnixStream::from_std(socket)?.into_split();
    let sender = Sender { socket: write, dropped_lines: None, message: PhantomData };
    Ok((sender, Receiver { socket: BufReader::new(read), line: Vec::new(), message: PhantomData }))
}

impl<T: Message> Sender<T> {
    /// Sends one message. Cancelling this may leave half a line in the channel.
    pub async fn send(&mut self, message: &T) -> io::Result<()> {
        let mut lines = Vec::new();
        if let Some(reported) = &mut self.dropped_lines
            && let more @ 1.. = logging::dropped_lines() - *reported
        {
            *reported += more;
            lines = format!("{more}\n").into_bytes();
        }
        message.encode(&mut lines)?;
        lines.push(b'\n');
        self.socket.write_all(&lines).await
    }
}

impl<T: Message> Receiver<T> {
    /// Returns the next message, or `None` once the other end has gone. Cancelling loses nothing.
    pub async fn receive(&mut self) -> io::Result<Option<T>> {
        while let Some(line) = self.read_line().await? {
            if !line.first().is_some_and(u8::is_ascii_digit) {
                return Ok(Some(T::decode(&line)?));
            }
            logging::count_dropped_by_child(serde_json::from_slice(&line)?);
        }
        Ok(None)
    }

    async fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let room = MAX_LINE_BYTES.saturating_sub(self.line.len()) as u64;
        match (&mut self.socket).take(room).read_until(b'\n', &mut self.line).await {
            // A peer that exits with input unread resets the socket.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
            other => other?,
        };
        let line = std::mem::take(&mut self.line);
        if line.ends_with(b"\n") {
            Ok(Some(line))
        } else if line.len() >= MAX_LINE_BYTES {
            Err(io::Error::new(io::ErrorKind::InvalidData, "a control message is too long"))
        } else {
            Ok(None)
        }
    }
}
