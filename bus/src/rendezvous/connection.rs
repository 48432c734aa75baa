//! Serves one Rendezvous program's socket: it does the handshake, and then reads envelopes for the
//! session under the same memory budgets and backpressure as a native program's batches.

use std::hash::BuildHasher;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::timeout;
use tp_net::{HANDSHAKE_TIME, configure_socket};
use tp_proto::bus::Inbox;
use tp_proto::time::Timestamp;
use tp_proto::wire::PEER_TIMEOUT;
use tp_rendezvous::handshake::{self, Handshake, Identity, MAX_STEP_BYTES, Progress};
use tp_rendezvous::message;
use tp_runtime::server::{ConnectionSlot, Reservation};

use super::Listener;
use super::session::{Session, Step};
use super::writer::QueueWriter;
use crate::clients::FullQueues;
use crate::context::{DaemonContext, SMALL_FRAME_BYTES};
use crate::exchange::Exchange;
use crate::session::DRAIN_TIME;

/// How much is read at once, when the shared budget has room for it. That makes one batch.
const READ_BYTES: usize = 240 << 10;

pub(super) async fn serve(
    listener: Rc<Listener>,
    mut socket: TcpStream,
    address: SocketAddr,
    mut slot: ConnectionSlot,
) {
    match run(&listener, &mut socket, address, &mut slot).await {
        Ok(()) => {}
        Err(error) if error.is::<io::Error>() => {
            tracing::debug!(%address, "lost a Rendezvous program: {error:#}");
        }
        Err(error) => {
            listener.stats.borrow_mut().failed_connections += 1;
            tracing::warn!(%address, "closed a Rendezvous connection: {error:#}");
        }
    }
}

async fn run(
    listener: &Listener,
    socket: &mut TcpStream,
    address: SocketAddr,
    slot: &mut ConnectionSlot,
) -> Result<()> {
    let (context, mut input) = (&*listener.context, Vec::new());
    configure_socket(socket)?;
    let identity = timeout(HANDSHAKE_TIME, shake_hands(listener, socket, &mut input)).await;
    let identity =
        identity.map_err(|_| anyhow!("its handshake took over {HANDSHAKE_TIME:?}"))??;
    let name = listener.settings.user.as_deref();
    let user = context.authenticator.user_named(name).filter(|it| it.uses_bus());
    let user = user.context("bus.rendezvous.user must name one of the node's users of the bus")?;
    slot.admit()?;

    let label = format!("session {} of {:?}", identity.session, identity.user);
    let inbox = Inbox {
        daemon: context.id,
        secret: listener.secrets.hash_one(&identity.session),
        request: 0,
    };
    let (wake, signed) = (Rc::new(Notify::new()), (user.clone(), address.to_string()));
    let open = |step: &mut Step<'_>| {
        Session::open(step, (identity, listener.host), signed, (inbox, wake.clone()))
    };
    let mut session = act(context, open)
        .0
        .with_context(|| format!("the {label} is connected already, here or on another node"))?;

    let has_changed = || context.authenticator.user_named(name).is_none_or(|it| it.bus != user.bus);
    let (mut reader, writer) = socket.split();
    let mut writer = QueueWriter { listener, socket: writer, client: session.client, wake: &wake };
    let outcome = {
        let mut is_stopping = context.is_stopping.subscribe();
        let mut sending = Box::pin(async {
            match writer.run(handshake::connected()).await {
                // A program may send and leave at once. What it has sent is still to be read.
                Err(error) if error.is::<io::Error>() => std::future::pending().await,
                other => other,
            }
        });
        tokio::select! {
            biased;
            () = context.authenticator.until(has_changed) => Ok(()),
            () = async { drop(is_stopping.wait_for(|&it| it).await) } => {
                wake.notify_one();
                timeout(DRAIN_TIME, &mut sending).await.unwrap_or(Ok(()))
            }
            ended = receive(listener, &mut reader, input, &mut session) => ended,
            ended = &mut sending => ended,
        }
    };
    act(context, |step| session.close(step));
    loop {
        context.until_room_for(READ_BYTES, Exchange::has_network_room).await;
        let (has_more, mut filled) = act(context, |step| session.announce_end(step));
        if !has_more {
            break;
        }
        context.until_drained(&mut filled).await;
        yield_now().await;
    }
    let _ = socket.shutdown().await;
    // Closing with unread input would reset the connection, and drop what is still on its way.
    let _ = timeout(DRAIN_TIME, tokio::io::copy(socket, &mut tokio::io::sink())).await;
    outcome.context(label)
}

/// Runs a step of a session, and also returns the queues that it has filled.
fn act<T>(context: &DaemonContext, action: impl FnOnce(&mut Step<'_>) -> T) -> (T, FullQueues) {
    context.fill(|exchange, now| action(&mut Step { exchange, now, time: Timestamp::now() }))
}

/// Leaves in `input` whatever has followed the handshake.
async fn shake_hands(
    listener: &Listener,
    socket: &mut TcpStream,
    input: &mut Vec<u8>,
) -> Result<Identity> {
    let number = listener.last_session_number.get().wrapping_add(1);
    listener.last_session_number.set(number);
    let mut handshake = Handshake::new(listener.host, listener.settings.service, number);
    loop {
        if (&mut *socket).take(MAX_STEP_BYTES as u64).read_buf(input).await? == 0 {
            bail!(io::Error::from(io::ErrorKind::UnexpectedEof));
        }
        let (mut rest, mut out) = (&input[..], Vec::new());
        let progress = handshake.handle(&mut rest, &mut out);
        *input = rest.to_vec();
        socket.write_all(&out).await?;
        if let Progress::Done(identity) = progress? {
            return Ok(identity);
        }
    }
}

/// Ends when the program has closed its connection. Between reads, `input` holds less than one envelope.
async fn receive(
    listener: &Listener,
    socket: &mut ReadHalf<'_>,
    mut input: Vec<u8>,
    session: &mut Session,
) -> Result<()> {
    let (context, mut reservation) = (&*listener.context, Reservation::default());
    loop {
        context.until_room_for(input.len(), Exchange::has_network_room).await;
        let mut rest = &input[..];
        let (handled, mut filled) = act(context, |step| session.handle(step, &mut rest));
        listener.stats.borrow_mut().refused_subjects += std::mem::take(&mut session.refused);
        handled?;
        input = rest.to_vec();
        if input.len() < SMALL_FRAME_BYTES {
            reservation = Reservation::default();
        }
        reservation.shrink(input.len());
        context.until_drained(&mut filled).await;
        yield_now().await;

        if let Some(size) = message::size(&input)?.filter(|&it| it >= SMALL_FRAME_BYTES) {
            reservation = context.frame_budget_for(size).reserve(size).await;
            read_rest(socket, &mut input, size).await?;
            continue;
        }
        socket.readable().await?;
        let room = context.frame_budget.try_reserve(READ_BYTES);
        input.reserve_exact(if room.is_some() { READ_BYTES } else { SMALL_FRAME_BYTES });
        reservation = room.unwrap_or_default();
        match socket.try_read_buf(&mut input) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => bail!(error),
            _ => {}
        }
    }
}

/// Reads up to the end of an envelope. It holds part of a shared budget, so it may not take long.
async fn read_rest(socket: &mut ReadHalf<'_>, input: &mut Vec<u8>, size: usize) -> Result<()> {
    let (had, allowance) = (input.len(), PEER_TIMEOUT + Duration::from_secs(size as u64 >> 20));
    input.resize(size, 0);
    let read = timeout(allowance, socket.read_exact(&mut input[had..])).await;
    read.map_err(|_| anyhow!("a message of {size} bytes took over {allowance:?} to arrive"))??;
    Ok(())
}
