//! The discovery port: its connections, and the checks that come before any of its services.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tp_net::{Arrival, Gate, HANDSHAKE_TIME, NEEDS_TLS, Protocol, Transport};

use crate::origin::{Names, check_origin};

/// More wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 4096;
const MAX_CALLS_PER_CONNECTION: u32 = 64;
const MAX_HEADER_BYTES: u32 = 8 << 10;

/// Requests are tiny, so this is all that a peer can have waiting to be read.
const WINDOW_BYTES: u32 = 64 << 10;

/// How long a connection may stay without having signed in.
const GUEST_TIME: Duration = Duration::from_secs(5);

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
    while let Ok(_place) = places.clone().acquire_owned().await {
        while handshakes.try_join_next().is_some() {}
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (gate, arrived) = (gate.clone(), arrived.clone());
        handshakes.spawn(async move {
            let arrival = timeout(HANDSHAKE_TIME, gate.accept(socket, Protocol::Grpc)).await;
            let Ok(Ok(arrival)) = arrival else { return };
            let lacks_tls = matches!(arrival, Arrival::Plain(_));
            let (Arrival::Expected(transport) | Arrival::Plain(transport)) = arrival;
            let standing = Standing { lacks_tls, has_signed_in: Arc::default() };
            let deadline = Box::pin(sleep(GUEST_TIME));
            let _ = arrived.send(Ok(Peer { transport, standing, deadline, _place })).await;
        });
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
    if gate.sign_in(token.as_ref()).is_ok() {
        standing.has_signed_in.store(true, Ordering::Relaxed);
    }
    next.run(request).await
}

#[derive(Clone)]
struct Standing {
    lacks_tls: bool,
    has_signed_in: Arc<AtomicBool>,
}

/// A connection that ends at its deadline, unless it has signed in by then.
struct Peer {
    transport: Transport,
    standing: Standing,
    deadline: Pin<Box<Sleep>>,
    _place: OwnedSemaphorePermit,
}

impl Peer {
    fn transport(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Transport>> {
        let has_signed_in = self.standing.has_signed_in.load(Ordering::Relaxed);
        if !has_signed_in && self.deadline.as_mut().poll(context).is_ready() {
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
