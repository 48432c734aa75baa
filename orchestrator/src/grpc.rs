//! The discovery port: its connections, and the checks that come before any of its services.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tp_net::{Arrival, Gate, HANDSHAKE_TIME, NEEDS_TLS, Protocol, Transport};
use tp_proto::access::TokenHash;

use crate::origin::{Names, check_origin};

/// More wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 4096;
const MAX_CALLS_PER_CONNECTION: u32 = 64;
const MAX_HEADER_BYTES: u32 = 8 << 10;

/// Requests are tiny, so this is all that a peer can have waiting to be read.
const WINDOW_BYTES: u32 = 64 << 10;

/// How long a connection may stay without having signed in.
const GUEST_TIME: Duration = Duration::from_secs(5);

/// How many such there may be, and how long each is safe from being turned out for another.
const MAX_GUESTS: usize = 256;
const GRACE_TIME: Duration = Duration::from_millis(500);

/// Frees the watches of clients that vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Serves until something goes wrong, and says what.
pub async fn serve(listener: TcpListener, routes: Routes, gate: Gate, names: Names) -> String {
    let (arrived, mut arrivals) = mpsc::channel(1);
    let incoming = futures_util::stream::poll_fn(move |it| arrivals.poll_recv(it));
    let router = routes.into_axum_router().layer(from_fn_with_state((gate.clone(), names), screen));
    let server = Server::builder()
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .http2_max_header_list_size(MAX_HEADER_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .add_routes(router.into())
        .serve_with_incoming(incoming);
    tokio::select! {
        ended = server => format!("{ended:?}"),
        () = accept(listener, gate, arrived) => "it stopped accepting".into(),
    }
}

/// Handshakes run side by side, so that a slow one holds up no other.
async fn accept(listener: TcpListener, gate: Gate, arrived: mpsc::Sender<io::Result<Peer>>) {
    let (places, mut handshakes) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), JoinSet::new());
    let mut guests = VecDeque::new();
    while let Ok(_place) = places.clone().acquire_owned().await {
        while handshakes.try_join_next().is_some() {}
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        make_room(&mut guests, &gate).await;
        let (visit, gate, arrived) = (Arc::<Visit>::default(), gate.clone(), arrived.clone());
        guests.push_back((Instant::now(), Arc::downgrade(&visit)));
        handshakes.spawn(async move {
            let mut dismissal = Box::pin(visit.clone().dismissal(gate.clone()));
            let arrival = tokio::select! {
                arrival = timeout(HANDSHAKE_TIME, gate.accept(socket, Protocol::Grpc)) => arrival,
                () = &mut dismissal => return,
            };
            let Ok(Ok(arrival)) = arrival else { return };
            let lacks_tls = matches!(arrival, Arrival::Plain(_));
            let (Arrival::Expected(transport) | Arrival::Plain(transport)) = arrival;
            let (standing, dismissal) = (Standing { lacks_tls, visit }, Some(dismissal as _));
            let _ = arrived.send(Ok(Peer { transport, standing, dismissal, _place })).await;
        });
    }
}

/// Turns the oldest guest out if there are too many, once it has had time to sign in.
async fn make_room(guests: &mut VecDeque<(Instant, Weak<Visit>)>, gate: &Gate) {
    let as_guest = |visit: &Weak<Visit>| visit.upgrade().filter(|it| !it.is_signed_in(gate));
    if guests.len() >= MAX_GUESTS {
        guests.retain(|(_, visit)| as_guest(visit).is_some());
    }
    if guests.len() >= MAX_GUESTS
        && let Some((since, oldest)) = guests.pop_front()
    {
        sleep_until(since + GRACE_TIME).await;
        as_guest(&oldest).inspect(|visit| visit.turned_out.notify_one());
    }
}

/// One connection's claim to stay.
#[derive(Default)]
struct Visit {
    /// The first token that it signed in with.
    token: OnceLock<TokenHash>,
    turned_out: Notify,
}

impl Visit {
    fn is_signed_in(&self, gate: &Gate) -> bool {
        gate.sign_in(self.token.get()).is_ok()
    }

    /// Resolves when it is to go. It is looked at again and again, since a reload can remove a user.
    async fn dismissal(self: Arc<Self>, gate: Gate) {
        while timeout(GUEST_TIME, self.turned_out.notified()).await.is_err()
            && self.is_signed_in(&gate)
        {}
    }
}

/// Each service signs its callers in for itself. This only notes that one could.
async fn screen(
    State((gate, names)): State<(Gate, Names)>,
    request: Request,
    next: Next,
) -> Response {
    let Some(standing) = request.extensions().get::<Standing>().filter(|it| !it.lacks_tls) else {
        return Status::unauthenticated(NEEDS_TLS).into_http();
    };
    // Where a token is needed, a browser has none to send.
    let is_open_admin = !gate.has_users() && request.uri().path().starts_with("/tpo.admin.");
    let host = if is_open_admin { names.check_host(&gate, &request) } else { Ok(()) };
    if let Err(reason) = host.and(check_origin(&request)) {
        return Status::permission_denied(reason).into_http();
    }
    let token =
        request.headers().get("authorization").and_then(|it| tp_discovery::bearer(it.as_bytes()));
    if let Some(token) = token.filter(|token| gate.sign_in(Some(token)).is_ok()) {
        let _ = standing.visit.token.set(token);
    }
    next.run(request).await
}

#[derive(Clone)]
struct Standing {
    lacks_tls: bool,
    visit: Arc<Visit>,
}

/// A connection that fails once it is dismissed.
struct Peer {
    transport: Transport,
    standing: Standing,
    /// `None` once it has resolved.
    dismissal: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    _place: OwnedSemaphorePermit,
}

impl Peer {
    fn transport(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Transport>> {
        self.dismissal.take_if(|dismissal| dismissal.as_mut().poll(context).is_ready());
        if self.dismissal.is_none() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.transport))
    }
}

impl Connected for Peer {
    type ConnectInfo = Standing;

    fn connect_info(&self) -> Standing {
        self.standing.clone()
    }
}

impl AsyncRead for Peer {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.transport(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Peer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.transport(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport(context)?.poll_shutdown(context)
    }
}
