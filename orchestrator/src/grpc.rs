//! The discovery port: its connections, and the checks that come before any of its services.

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
use tp_net::access::TokenHash;
use tp_net::{AcceptedStream, Authenticator, NEEDS_TLS, Protocol, Transport};

use crate::acceptor::{Activity, InFlight, accept};
use crate::origin::{Names, check_origin};

const MAX_CALLS_PER_CONNECTION: u32 = 64;
const MAX_HEADER_BYTES: u32 = 8 << 10;

/// Requests are tiny, so this is all that a peer can have waiting to be read.
const WINDOW_BYTES: u32 = 64 << 10;

/// How long a connection may stay without having signed in.
const GUEST_TIME: Duration = Duration::from_secs(5);

/// Frees the watches of clients that vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Serves until something goes wrong, and says what.
pub async fn serve(
    listener: TcpListener,
    places: impl Fn() -> usize,
    routes: Routes,
    authenticator: Authenticator,
    names: Names,
) -> String {
    let (arrived, mut arrivals) = mpsc::channel(1);
    let incoming = futures_util::stream::poll_fn(move |it| arrivals.poll_recv(it));
    let router =
        routes.into_axum_router().layer(from_fn_with_state((authenticator.clone(), names), screen));
    let server = Server::builder()
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .http2_max_header_list_size(MAX_HEADER_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .add_routes(router.into())
        .serve_with_incoming(incoming);
    let attend =
        |socket, activity| attend(socket, activity, authenticator.clone(), arrived.clone());
    tokio::select! {
        ended = server => format!("{ended:?}"),
        () = accept(listener, places, attend) => "it stopped accepting".into(),
    }
}

/// Hands a connection to the server, which keeps it for as long as this runs.
async fn attend(
    socket: TcpStream,
    activity: Activity,
    authenticator: Authenticator,
    arrived: mpsc::Sender<io::Result<Peer>>,
) {
    let token = Arc::<OnceLock<_>>::default();
    let serving = async {
        let arrival = activity.open(socket, &authenticator, Protocol::Grpc).await?;
        let lacks_tls = matches!(arrival, AcceptedStream::Plain(_));
        let (AcceptedStream::Expected(transport) | AcceptedStream::Plain(transport)) = arrival;
        let standing = Standing { lacks_tls, token: token.clone(), activity };
        let (mut lease, dismissal) = oneshot::channel();
        arrived.send(Ok(Peer { transport, standing, dismissal: Some(dismissal) })).await.ok()?;
        lease.closed().await;
        Some(())
    };
    // It is looked at again and again, since a reload can remove a user.
    let signed_out = async {
        sleep(GUEST_TIME).await;
        while authenticator.sign_in(token.get()).is_ok() {
            sleep(GUEST_TIME).await;
        }
    };
    tokio::select! {
        _ = serving => {}
        () = signed_out => {}
    }
}

/// Each service signs its callers in for itself. This only notes that one could.
async fn screen(
    State((authenticator, names)): State<(Authenticator, Names)>,
    request: Request,
    next: Next,
) -> Response {
    let Some(standing) = request.extensions().get::<Standing>().filter(|it| !it.lacks_tls) else {
        return Status::unauthenticated(NEEDS_TLS).into_http();
    };
    // Where a token is needed, a browser has none to send.
    let is_open_admin =
        !authenticator.has_users() && request.uri().path().starts_with("/tpo.admin.");
    let host = if is_open_admin { names.check_host(&authenticator, &request) } else { Ok(()) };
    if let Err(reason) = host.and(check_origin(&request)) {
        return Status::permission_denied(reason).into_http();
    }
    let token = request
        .headers()
        .get("authorization")
        .and_then(|it| tp_discovery::server::bearer(it.as_bytes()));
    if authenticator.sign_in(token.as_ref()).is_err() {
        return next.run(request).await;
    }
    if let Some(token) = token {
        let _ = standing.token.set(token);
    }
    let _call = standing.activity.begin_request();
    next.run(request).await.map(|body| Body::new(Answer { body, _call }))
}

#[derive(Clone)]
struct Standing {
    lacks_tls: bool,
    /// The first token that it signed in with.
    token: Arc<OnceLock<TokenHash>>,
    activity: Activity,
}

/// A response's body. Its call is in flight until this is dropped, which for a watch is at its end.
struct Answer {
    body: Body,
    _call: InFlight,
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// A connection that fails once it is dismissed.
struct Peer {
    transport: Transport,
    standing: Standing,
    /// Resolves when [`attend`] ends, and is `None` after that.
    dismissal: Option<oneshot::Receiver<()>>,
}

impl Peer {
    fn transport(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Transport>> {
        self.dismissal.take_if(|dismissal| Pin::new(dismissal).poll(context).is_ready());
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
