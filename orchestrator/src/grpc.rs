//! The gRPC server on the discovery port. It accepts connections, closes those that do not sign in,
//! and checks TLS and the origin of each request before the discovery or admin service sees it.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use hyper::body::Frame;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tp_discovery::server::bearer;
use tp_net::access::TokenHash;
use tp_net::{AcceptedStream, Authenticator, NEEDS_TLS, Protocol, Transport};

use crate::acceptor::{Activity, InFlight, accept};
use crate::cross_origin::{HostNames, check_origin};

const MAX_CALLS_PER_CONNECTION: u32 = 64;
const MAX_HEADER_BYTES: u32 = 8 << 10;

/// Requests are tiny, so this is all that a peer can have waiting to be read.
const WINDOW_BYTES: u32 = 64 << 10;

/// How long a connection may stay without having signed in.
const SIGN_IN_TIME: Duration = Duration::from_secs(5);

/// Frees the watches of clients that vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Serves until something goes wrong, and says what.
pub async fn serve(
    listener: TcpListener,
    max_connections: impl Fn() -> usize,
    routes: Routes,
    auth: Authenticator,
    names: HostNames,
) -> String {
    let (sender, mut receiver) = mpsc::channel(1);
    let incoming = futures_util::stream::poll_fn(move |it| receiver.poll_recv(it));
    let router =
        routes.into_axum_router().layer(from_fn_with_state((auth.clone(), names), check_request));
    let server = Server::builder()
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .http2_max_header_list_size(MAX_HEADER_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .add_routes(router.into())
        .serve_with_incoming(incoming);
    let serve_connection =
        |socket, activity| serve_connection(socket, activity, auth.clone(), sender.clone());
    tokio::select! {
        ended = server => format!("{ended:?}"),
        () = accept(listener, max_connections, serve_connection) => "it stopped accepting".into(),
    }
}

/// Hands a connection to the server, which keeps it for as long as this runs.
async fn serve_connection(
    socket: TcpStream,
    activity: Activity,
    auth: Authenticator,
    sender: mpsc::Sender<io::Result<Connection>>,
) {
    let token = Arc::<OnceLock<_>>::default();
    let serving = async {
        let accepted = activity.open(socket, &auth, Protocol::Grpc).await?;
        let lacks_tls = matches!(accepted, AcceptedStream::Plain(_));
        let (AcceptedStream::Expected(transport) | AcceptedStream::Plain(transport)) = accepted;
        let info = ConnectionInfo { lacks_tls, token: token.clone(), activity };
        let (mut keep_open, close_signal) = oneshot::channel();
        let connection = Connection { transport, info, close_signal: Some(close_signal) };
        sender.send(Ok(connection)).await.ok()?;
        keep_open.closed().await;
        Some(())
    };
    // The token is checked repeatedly, since a reload can remove a user.
    let signed_out = async {
        sleep(SIGN_IN_TIME).await;
        while auth.sign_in(token.get()).is_ok() {
            sleep(SIGN_IN_TIME).await;
        }
    };
    tokio::select! {
        _ = serving => {}
        () = signed_out => {}
    }
}

/// Refuses plain-text and cross-origin requests. Each service signs in its own callers, so a valid
/// token here only keeps the connection open.
async fn check_request(
    State((auth, names)): State<(Authenticator, HostNames)>,
    request: Request,
    next: Next,
) -> Response {
    let Some(info) = request.extensions().get::<ConnectionInfo>().filter(|it| !it.lacks_tls) else {
        return Status::unauthenticated(NEEDS_TLS).into_http();
    };
    // Where a token is needed, a browser has none to send.
    let is_open_admin = !auth.has_users() && request.uri().path().starts_with("/tpo.admin.");
    let host = if is_open_admin { names.check_host(&auth, &request) } else { Ok(()) };
    if let Err(reason) = host.and(check_origin(&request)) {
        return Status::permission_denied(reason).into_http();
    }
    let token = request.headers().get("authorization").and_then(|it| bearer(it.as_bytes()));
    if auth.sign_in(token.as_ref()).is_err() {
        return next.run(request).await;
    }
    if let Some(token) = token {
        let _ = info.token.set(token);
    }
    let _call = info.activity.begin_request();
    next.run(request).await.map(|body| Body::new(TrackedBody { body, _call }))
}

#[derive(Clone)]
struct ConnectionInfo {
    lacks_tls: bool,
    /// The first token that it signed in with.
    token: Arc<OnceLock<TokenHash>>,
    activity: Activity,
}

/// A response's body. Its call is in flight until this is dropped, which for a watch is at its end.
struct TrackedBody {
    body: Body,
    _call: InFlight,
}

impl HttpBody for TrackedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// A connection whose reads and writes fail once the task that accepted it has ended.
struct Connection {
    transport: Transport,
    info: ConnectionInfo,
    /// Resolves when [`serve_connection`] ends, and is `None` after that.
    close_signal: Option<oneshot::Receiver<()>>,
}

impl Connection {
    fn transport(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut Transport>> {
        self.close_signal.take_if(|close_signal| Pin::new(close_signal).poll(cx).is_ready());
        if self.close_signal.is_none() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.transport))
    }
}

impl Connected for Connection {
    type ConnectInfo = ConnectionInfo;

    fn connect_info(&self) -> ConnectionInfo {
        self.info.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.transport(cx)?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.transport(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport(cx)?.poll_shutdown(cx)
    }
}
