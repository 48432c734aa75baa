//! Accepts a link connection from another daemon, the *caller*: signs it in, and finds out which
//! neighbour it is.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use tp_net::{Connection, HANDSHAKE_TIME, HostPort, NetError, SignInError};
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{HELLO_NAME, RouteMessage};
use tp_proto::bus::wire::BusReply;
use tp_proto::wire::{Code, MAX_HELLO_BYTES, Reply};
use tp_runtime::server::{CloseReason, ConnectionSlot, read_hello, unexpected_request};

use super::LinkContext;
use super::connection::serve_link;
use super::table::{Caller, LinkEntry, LinkTable};
use crate::authorization::deny;
use crate::routes::LinkError;

/// Longer than two keep-alives.
const SILENCE_TIME: Duration = Duration::from_millis(2500);

pub(super) async fn serve(
    links: Rc<LinkContext>,
    socket: TcpStream,
    from: SocketAddr,
    mut slot: ConnectionSlot,
) {
    let mut connection = match Connection::accept(socket, &links.context.authenticator).await {
        Ok(connection) => connection,
        Err(error @ (NetError::Version(_) | NetError::Security(_))) => {
            return tracing::warn!(%from, "refused a route: {error}");
        }
        Err(error) => return tracing::debug!(%from, "turned a stranger away: {error}"),
    };
    let (caller, daemon, port) = match handshake(&links, &mut connection, &mut slot).await {
        Ok(outcome) => outcome,
        Err(CloseReason::Lost(error)) => return tracing::debug!(%from, "lost a caller: {error}"),
        Err(CloseReason::Refused(refusal)) => {
            tracing::warn!(%from, "refused a route: {refusal}");
            connection.writer.queue(&Reply::Refused(refusal));
            return connection.close().await;
        }
    };
    let ip = from.ip().to_canonical();
    let name = match port.filter(|_| daemon != links.context.id) {
        Some(port) => identify(&links, daemon, SocketAddr::new(ip, port)).await,
        None => format!("{ip} ({daemon})"),
    };
    // A reload may have happened meanwhile, and it checked only the callers already in the table.
    let user =
        links.context.authenticator.sign_in(caller.token.as_ref()).ok().filter(|it| it.uses_bus());
    let Some(user) = user else { return connection.close().await };
    match links.update(|table| table.register(&name, daemon, Some(Caller { user, ..caller }))) {
        Ok(Some(id)) => drop(serve_link(&links, connection, daemon, id).await),
        Ok(None) => {}
        Err(LinkError { reason, is_lasting }) => {
            tracing::debug!(%from, "sent a caller away: {reason}");
            connection.writer.queue(&RouteMessage::Farewell { reason, is_lasting });
            connection.close().await;
        }
    }
}

/// Greets the caller before identifying it, since it may be waiting to identify this daemon too.
async fn handshake(
    links: &LinkContext,
    connection: &mut Connection,
    slot: &mut ConnectionSlot,
) -> Result<(Caller, DaemonId, Option<u16>), CloseReason> {
    let (wanted, _, token) = read_hello(connection, None).await?;
    let Connection { reader, writer, .. } = connection;
    if wanted != HELLO_NAME {
        let reason = "this port is for routes between bus daemons; programs use bus.listen";
        return Err(Code::INVALID.because(reason).into());
    }
    let user = links.context.authenticator.sign_in(token.as_ref()).map_err(|error| {
        Code::DENIED.because(match error {
            SignInError::NoToken => "the node that was called needs a token; set `tokenFile`",
            SignInError::WrongToken => {
                "the token is not that of any user of the node that was called; check `tokenFile`"
            }
        })
    })?;
    if !user.uses_bus() {
        return Err(deny(&user, "use the bus").into());
    }
    let frame = timeout(HANDSHAKE_TIME, reader.next(MAX_HELLO_BYTES)).await;
    let RouteMessage::Greeting { daemon, port } =
        frame.map_err(|_| NetError::Closed)??.message()?
    else {
        return Err(unexpected_request().into());
    };
    slot.check(Code::BUSY)?;
    slot.admit()?;
    writer.queue(&Reply::Bus(BusReply::Welcome));
    writer.send(&links.greeting()).await?;
    Ok((Caller { token, user }, DaemonId(daemon), port))
}

/// Returns the name of the neighbour that listens at this address, or else the address. A neighbour
/// may be listed under another address, so the unconnected ones are dialed first, to learn their
/// ids.
async fn identify(links: &LinkContext, daemon: DaemonId, address: SocketAddr) -> String {
    let known = |table: &LinkTable| {
        Some(table.entries().find(|it| it.daemon == Some(daemon))?.name.clone())
    };
    if let Some(name) = known(&links.table.borrow()) {
        return name;
    }
    let has_port =
        |it: &String| HostPort::parse(it, None).is_ok_and(|it| it.port == address.port());
    let listed = |it: &LinkEntry| Some(it.neighbour.as_ref()?.address.clone());
    let names: Vec<_> =
        links.table.borrow().entries().filter_map(listed).filter(has_port).collect();
    let by_address = async {
        for name in names {
            if lookup_host(name.clone()).await.is_ok_and(|mut all| all.any(|it| it == address)) {
                return Some(name);
            }
        }
        None
    };
    let listed = timeout(HANDSHAKE_TIME, by_address).await.ok().flatten();
    let name = listed.clone().unwrap_or_else(|| address.to_string());
    let name = match is_heard_from(links, &name).await {
        true => format!("{address} ({daemon})"),
        false if listed.is_some() => return name,
        false => name,
    };
    let dials = links.update(LinkTable::dial_absent);
    let by_id = links.until(|table| {
        let is_made = |(name, serial): &(String, u64)| {
            table.entry(name).is_none_or(|it| it.dials.1 >= *serial || it.is_connected())
        };
        known(table).map(Some).or(dials.iter().all(is_made).then_some(None))
    });
    timeout(2 * HANDSHAKE_TIME, by_id).await.ok().flatten().unwrap_or(name)
}

/// Whether the link of this name is still receiving. A new daemon may succeed one whose connection
/// has yet to time out, or just share its address behind NAT. Keep-alives tell the two apart.
async fn is_heard_from(links: &LinkContext, name: &str) -> bool {
    let received = || {
        let table = links.table.borrow();
        let entry = table.entry(name).filter(|it| it.is_connected())?;
        Some(entry.handle.counts.borrow().received_bytes)
    };
    let before = received();
    let moved = async {
        while before.is_some() && received() == before {
            sleep(SILENCE_TIME / 100).await;
        }
    };
    timeout(SILENCE_TIME, moved).await.is_ok() && received().is_some()
}
