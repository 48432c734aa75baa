//! Taking a call from another daemon, and finding out which neighbour it is.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use tp_net::{Connection, HANDSHAKE_TIME, NetError, SignInError};
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{HELLO_NAME, RouteMessage};
use tp_proto::bus::wire::BusReply;
use tp_proto::wire::{Code, MAX_HELLO_BYTES, Reply};
use tp_runtime::server::{CloseReason, ConnectionSlot, read_hello, unexpected_request};

use super::Site;
use super::book::{Book, Caller};
use super::carry::carry;
use crate::rights::deny;

/// Longer than two keep-alives.
const SILENCE_TIME: Duration = Duration::from_millis(2500);

pub(super) async fn serve(
    site: Rc<Site>,
    socket: TcpStream,
    from: SocketAddr,
    mut pass: ConnectionSlot,
) {
    let mut connection = match Connection::accept(socket, &site.hub.authenticator).await {
        Ok(connection) => connection,
        Err(error @ (NetError::Version(_) | NetError::Security(_))) => {
            return tracing::warn!(%from, "refused a route: {error}");
        }
        Err(error) => return tracing::debug!(%from, "turned a stranger away: {error}"),
    };
    let (caller, daemon, port) = match greet(&site, &mut connection, &mut pass).await {
        Ok(greeted) => greeted,
        Err(CloseReason::Lost(error)) => return tracing::debug!(%from, "lost a caller: {error}"),
        Err(CloseReason::Refused(refusal)) => {
            tracing::warn!(%from, "refused a route: {refusal}");
            connection.writer.queue(&Reply::Refused(refusal));
            return connection.close().await;
        }
    };
    let ip = from.ip().to_canonical();
    let name = match port.filter(|_| daemon != site.hub.id) {
        Some(port) => identify(&site, daemon, SocketAddr::new(ip, port)).await,
        None => format!("{ip} ({daemon})"),
    };
    // A reload may have come in the meantime, which has seen only those already in the book.
    let user =
        site.hub.authenticator.sign_in(caller.token.as_ref()).ok().filter(|it| it.uses_bus());
    let Some(user) = user else { return connection.close().await };
    match site.revise(|book| book.meet(&name, daemon, Some(Caller { user, ..caller }))) {
        Ok(Some(seat)) => drop(carry(&site, connection, daemon, seat).await),
        Ok(None) => {}
        Err(trouble) => {
            tracing::debug!(%from, "sent a caller away: {}", trouble.reason);
            let (reason, is_lasting) = (trouble.reason, trouble.is_lasting);
            connection.writer.queue(&RouteMessage::Farewell { reason, is_lasting });
            connection.close().await;
        }
    }
}

/// The caller is answered before it is known who it is, since it may be waiting to find out the same.
async fn greet(
    site: &Site,
    Connection { reader, writer, .. }: &mut Connection,
    pass: &mut ConnectionSlot,
) -> Result<(Caller, DaemonId, Option<u16>), CloseReason> {
    let (wanted, _, token) = read_hello(reader).await?;
    if wanted != HELLO_NAME {
        let reason = "this port is for routes between bus daemons; programs use bus.listen";
        return Err(Code::INVALID.because(reason).into());
    }
    let user = site.hub.authenticator.sign_in(token.as_ref()).map_err(|error| {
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
    pass.check(Code::BUSY)?;
    pass.admit()?;
    writer.queue(&Reply::Bus(BusReply::Welcome));
    writer.send(&site.greeting()).await?;
    Ok((Caller { token, user }, DaemonId(daemon), port))
}

/// Gives the name of the neighbour that listens at this address, or else the address. A neighbour
/// may be listed under another, so those that are absent are called first, to learn their ids.
async fn identify(site: &Site, daemon: DaemonId, address: SocketAddr) -> String {
    let known =
        |book: &Book| Some(book.entries().find(|it| it.daemon == Some(daemon))?.name.clone());
    if let Some(name) = known(&site.book.borrow()) {
        return name;
    }
    let listed = |book: &Book| -> Vec<_> {
        let neighbours =
            book.entries().filter_map(|it| Some(it.neighbour.as_ref()?.address.clone()));
        neighbours.filter(|it| it.ends_with(&format!(":{}", address.port()))).collect()
    };
    let names = listed(&site.book.borrow());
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
    let name = match is_heard_from(site, &name).await {
        true => format!("{address} ({daemon})"),
        false if listed.is_some() => return name,
        false => name,
    };
    let calls = site.revise(Book::call_absent);
    let by_id = site.until(|book| {
        let is_made = |(name, serial): &(String, u64)| {
            book.entry(name).is_none_or(|it| it.calls.1 >= *serial || it.is_connected())
        };
        known(book).map(Some).or(calls.iter().all(is_made).then_some(None))
    });
    timeout(2 * HANDSHAKE_TIME, by_id).await.ok().flatten().unwrap_or(name)
}

/// A new daemon may succeed one whose connection has yet to time out, or just share its address
/// behind NAT. Keep-alives tell the two apart.
async fn is_heard_from(site: &Site, name: &str) -> bool {
    let received = || {
        let book = site.book.borrow();
        Some(book.entry(name).filter(|it| it.is_connected())?.shared.counts.borrow().received_bytes)
    };
    let before = received();
    let moved = async {
        while before.is_some() && received() == before {
            sleep(SILENCE_TIME / 100).await;
        }
    };
    timeout(SILENCE_TIME, moved).await.is_ok() && received().is_some()
}
