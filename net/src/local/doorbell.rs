//! How the two ends of a ring wake each other, and learn that the other has gone.
//!
//! The server must never make a call that a client can cause to block. So it is woken by an
//! eventfd, which it only polls for edges, since both processes share an eventfd's flags and count.
//! It wakes the client by a Unix socket, whose receiving side it has shut. Otherwise a client could
//! send it a descriptor that is slow to close. The socket also shows when either end closes.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use rustix::event::{EventfdFlags, eventfd};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketType, recv, send, shutdown, socketpair,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::FLAGS;

pub(super) enum Doorbell {
    Server { event: AsyncFd<OwnedFd>, socket: AsyncFd<OwnedFd> },
    Client { event: OwnedFd, socket: AsyncFd<OwnedFd> },
}

#[expect(unsafe_code)]
fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is watched.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

impl Doorbell {
    /// Returns the server's end, and the eventfd and the socket for the client's.
    pub fn create() -> io::Result<(Self, [OwnedFd; 2])> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        shutdown(&ours, Shutdown::Read)?;
        Ok((
            Self::Server { event: watch(event.try_clone()?)?, socket: watch(ours)? },
            [event, theirs],
        ))
    }

    pub fn for_client([event, socket]: [OwnedFd; 2]) -> io::Result<Self> {
        Ok(Self::Client { event, socket: watch(socket)? })
    }

    /// A full socket has wake-ups enough, and a closed one shows when this end next waits.
    pub fn ring(&self) {
        let _ = match self {
            Self::Server { socket, .. } => {
                send(socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
            }
            Self::Client { event, .. } => rustix::io::write(event, &1_u64.to_ne_bytes()),
        };
    }

    /// Whether the other end is known to have closed. This makes no system call.
    pub fn is_closed(&self, context: &mut Context<'_>) -> bool {
        // The socket is not watched for writing, so only a hang-up makes it ready for that.
        let (Self::Server { socket, .. } | Self::Client { socket, .. }) = self;
        socket.poll_write_ready(context).is_ready()
    }

    /// Ready once the other end may have rung, or has closed. Returns whether it has closed.
    pub fn poll_wait(&self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        match self {
            Self::Server { .. } if self.is_closed(context) => Poll::Ready(Ok(true)),
            Self::Server { event, .. } => {
                ready!(event.poll_read_ready(context))?.clear_ready();
                Poll::Ready(Ok(false))
            }
            Self::Client { socket, .. } => {
                let (mut readiness, mut bytes) =
                    (ready!(socket.poll_read_ready(context))?, [0; 64]);
                let count = match recv(socket, &mut bytes, RecvFlags::DONTWAIT) {
                    Ok((0, _)) => return Poll::Ready(Ok(true)),
                    Err(rustix::io::Errno::AGAIN) => 0,
                    received => received?.0,
                };
                if count < bytes.len() {
                    readiness.clear_ready();
                }
                Poll::Ready(Ok(false))
            }
        }
    }

    pub fn close(&self) -> io::Result<()> {
        let (Self::Server { socket, .. } | Self::Client { socket, .. }) = self;
        Ok(shutdown(socket, Shutdown::Both)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_client_can_send_the_server_nothing_and_cannot_make_it_block() {
        let (server, [event, socket]) = Doorbell::create().unwrap();
        assert_eq!(send(&socket, &[0], SendFlags::NOSIGNAL), Err(rustix::io::Errno::PIPE));
        for descriptor in [&event, &socket] {
            rustix::io::ioctl_fionbio(descriptor, false).unwrap();
        }
        rustix::io::write(&event, &(u64::MAX - 1).to_ne_bytes()).unwrap();
        (0..10_000).for_each(|_| server.ring());
        assert!(!std::future::poll_fn(|it| server.poll_wait(it)).await.unwrap());
        drop((event, socket));
        while !std::future::poll_fn(|it| server.poll_wait(it)).await.unwrap() {}
    }
}
