//! Moves a connection between two processes of one host from TCP to shared memory.
//!
//! The client binds an abstract Unix socket, and sends its name and a secret over the connection
//! that it already trusts. The server posts it the secret with two pipes, one for each direction.
//! No file is needed, and no other process can pose as either end. A client in another network
//! namespace, or behind a proxy, is told no, and stays on TCP.

mod doorbell;
mod pipe;
mod ring;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType, bind, recvmsg,
    sendmsg_addr, socket_with,
};
use tokio::sync::Semaphore;
use tp_proto::position::random_id;
use tp_proto::wire::{LOCAL_VERSION, LocalOffer, MAX_HELLO_BYTES, Reply, Request};

use self::doorbell::Doorbell;
use self::pipe::Pipe;
use crate::{Connection, FrameReader, FrameWriter, HANDSHAKE_TIME, NetError};

/// The memory, the eventfd and the socket of the pipe to the client, and then those of the pipe from it.
const DESCRIPTORS: usize = 6;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A server's means of sharing memory with its clients.
pub struct LocalServer {
    permits: Arc<Semaphore>,
    spin: Duration,
}

impl LocalServer {
    /// Up to `most` connections get shared memory, and the rest stay on TCP. They poll for `spin`
    /// before they sleep.
    pub fn new(most: usize, spin: Duration) -> Self {
        Self { permits: Arc::new(Semaphore::new(most)), spin }
    }

    /// Answers a client's offer, and moves the connection if that is possible.
    pub async fn answer(
        &self,
        connection: &mut Connection,
        offer: &LocalOffer,
    ) -> Result<(), NetError> {
        let is_direct = connection.local_client.is_some_and(|it| it.to_string() == offer.address);
        let permit = self.permits.clone().try_acquire_owned().ok().filter(|_| is_direct);
        let pipes = permit.as_ref().and_then(|_| self.post_pipes(offer).ok());
        connection.writer.send(&Reply::Local(pipes.is_some())).await?;
        if let Some([writer, mut reader]) = pipes {
            reader.permit = permit;
            connection.move_to(reader, writer);
        }
        Ok(())
    }

    fn post_pipes(&self, offer: &LocalOffer) -> io::Result<[Pipe; 2]> {
        let memory = [ring::create()?, ring::create()?];
        let ((down, their_down), (up, their_up)) = (Doorbell::create()?, Doorbell::create()?);
        let pipes =
            [Pipe::open(&memory[0], down, self.spin)?, Pipe::open(&memory[1], up, self.spin)?];
        let descriptors =
            [&memory[0], &their_down[0], &their_down[1], &memory[1], &their_up[0], &their_up[1]];
        let descriptors = descriptors.map(AsFd::as_fd);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let (to, secret) = (mailbox_address(offer)?, offer.secret.to_le_bytes());
        sendmsg_addr(
            datagram_socket()?,
            &to,
            &[IoSlice::new(&secret)],
            &mut control,
            SendFlags::NOSIGNAL,
        )?;
        Ok(pipes)
    }
}

impl Connection {
    /// Moves a client's new connection to shared memory, if its server agrees. After an error it is
    /// of no more use.
    pub async fn try_local(&mut self, spin: Duration) -> Result<(), NetError> {
        let address = self.local_client.filter(|_| self.version >= LOCAL_VERSION);
        let Some(Ok((offer, mailbox))) = address.map(open_mailbox) else { return Ok(()) };
        self.writer.send(&Request::Local(offer.clone())).await?;
        match self.reader.next_within(MAX_HELLO_BYTES, HANDSHAKE_TIME).await?.message()? {
            Reply::Local(false) => {}
            Reply::Local(true) => {
                let [down, down_event, down_socket, up, up_event, up_socket] =
                    collect(&mailbox, offer.secret)?;
                let open =
                    |memory, doorbell| Pipe::open(&memory, Doorbell::for_client(doorbell)?, spin);
                self.move_to(
                    open(down, [down_event, down_socket])?,
                    open(up, [up_event, up_socket])?,
                );
            }
            _ => return Err(NetError::Malformed("the offer was not answered".into())),
        }
        Ok(())
    }

    fn move_to(&mut self, reader: Pipe, writer: Pipe) {
        (self.reader, self.writer) = (FrameReader::new(reader), FrameWriter::new(writer));
        self.is_local = true;
    }
}

/// The address of a connection's client, if both of its ends are on this host.
pub(crate) fn client_address(client: SocketAddr, server: SocketAddr) -> Option<SocketAddr> {
    let (ip, server) = (client.ip().to_canonical(), server.ip().to_canonical());
    (ip == server || server.is_loopback()).then(|| SocketAddr::new(ip, client.port()))
}

fn open_mailbox(address: SocketAddr) -> io::Result<(LocalOffer, OwnedFd)> {
    let (mailbox, secret) = (random_id()?, random_id()?);
    let offer = LocalOffer { address: address.to_string(), mailbox, secret };
    let socket = datagram_socket()?;
    bind(&socket, &mailbox_address(&offer)?)?;
    Ok((offer, socket))
}

/// Takes the server's descriptors. Anyone can post to the mailbox, but not with the secret.
fn collect(mailbox: &OwnedFd, secret: u64) -> io::Result<[OwnedFd; DESCRIPTORS]> {
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
        let (mut control, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0; 8]);
        recvmsg(
            mailbox,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        if let Some(RecvAncillaryMessage::ScmRights(descriptors)) = control.drain().next()
            && u64::from_le_bytes(bytes) == secret
        {
            return Vec::from_iter(descriptors)
                .try_into()
                .map_err(|_| io::ErrorKind::InvalidData.into());
        }
    }
}

/// The server makes up the name, so that a client cannot have it post to another program's socket.
fn mailbox_address(offer: &LocalOffer) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("tpo-{:016x}", offer.mailbox).as_bytes())?)
}

fn datagram_socket() -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::UNIX, SocketType::DGRAM, FLAGS, None)?)
}
