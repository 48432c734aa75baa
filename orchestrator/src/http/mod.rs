//! The node's HTTP server, for the status page, `/status.json`, `/metrics`, `/healthz`, and
//! the routes that read [streams].
//!
//! Every route is read-only. What a client can cost is bounded: connections are short or counted, idle ones
//! are evicted, and requests that arrive together share one round of stats requests to the workers.

mod auth;
mod metrics;
mod page;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Extension, State};
use axum::http::{Request, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, OnceCell, Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tp_net::access::User;
use tp_net::{AcceptedStream, Authenticator, Protocol};

use crate::acceptor::{Activity, accept};
use crate::cross_origin::HostNames;
use crate::monitor_table::MonitorTable;
use crate::node_context::NodeContext;
use crate::status::NodeStatus;

/// The most answers that are held for their clients at once. The health check's does not count,
/// and those from streams have a limit of their own.
const MAX_RESPONSES: usize = 128;
const HEALTH_PATH: &str = "/healthz";
const MAX_REQUEST_BYTES: usize = 32 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);
/// A connection carries one request, so this also bounds a client that does not read the answer.
const CONNECTION_TIME: Duration = Duration::from_secs(30);

/// How long the workers' stats are reused.
const FRESH_FOR: Duration = Duration::from_millis(250);

const USE_HTTPS: &[u8] = b"HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n\
    This tpo node needs TLS. Use https://.\n";

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// The health check alone is open to anyone, under any name.
pub(crate) fn router(
    monitors: MonitorTable,
    context: Arc<NodeContext>,
    auth: Authenticator,
    names: HostNames,
) -> Router {
    let policy =
        auth::AccessPolicy { auth, names, origins: context.network.allow_origins.clone().into() };
    let cache = StatusCache { monitors, latest: Arc::default() };
    Router::new()
        .route("/status.json", get(status))
        .route("/metrics", get(scrape))
        .with_state(cache.clone())
        .merge(page::router())
        .merge(streams::router(context))
        .layer(from_fn_with_state(policy, auth::sign_in))
        .route(HEALTH_PATH, get(health).with_state(cache))
}

/// Never returns. Dropping it closes every connection.
pub(crate) async fn serve(
    listener: TcpListener,
    max_connections: impl Fn() -> usize,
    router: Router,
    auth: Authenticator,
) {
    let responses = Arc::new(Semaphore::new(MAX_RESPONSES));
    let serve_connection = |socket, activity| {
        let (keep_open, router) = (KeepOpen::default(), router.clone());
        let connection = (socket, activity, keep_open.clone());
        let serving = serve_connection(connection, router, auth.clone(), responses.clone());
        async move {
            tokio::select! {
                () = serving => {}
                () = keep_open.expired() => {}
            }
        }
    };
    accept(listener, max_connections, serve_connection).await;
}

/// Lets a long answer keep its connection open, for as long as it holds a receiver of this.
#[derive(Clone, Default)]
struct KeepOpen(watch::Sender<()>);

impl KeepOpen {
    async fn expired(&self) {
        sleep(CONNECTION_TIME).await;
        if self.0.receiver_count() > 0 {
            self.0.closed().await;
            sleep(CONNECTION_TIME).await;
        }
    }
}

async fn serve_connection(
    (socket, activity, keep_open): (TcpStream, Activity, KeepOpen),
    router: Router,
    auth: Authenticator,
    responses: Arc<Semaphore>,
) {
    let transport = match activity.open(socket, &auth, Protocol::Http).await {
        Some(AcceptedStream::Expected(transport)) => transport,
        Some(AcceptedStream::Plain(transport)) => return transport.reject(USE_HTTPS).await,
        None => return,
    };
    // The permit is kept until the client has taken the answer.
    let (router, permit) = (TowerToHyperService::new(router), OnceCell::new());
    let service = service_fn(|mut request: Request<Incoming>| async {
        request.extensions_mut().insert(keep_open.clone());
        let path = request.uri().path();
        if path != HEALTH_PATH && !path.starts_with(streams::PREFIX) {
            permit.get_or_init(|| responses.acquire()).await;
        }
        let _request = activity.begin_request();
        router.call(request).await
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIME)
        .max_buf_size(MAX_REQUEST_BYTES)
        .half_close(true)
        .keep_alive(false);
    // Boxed, so that a peer that sends nothing does not cost this memory.
    let _ = Box::pin(http.serve_connection(TokioIo::new(transport), service)).await;
}

/// The streams and the bus, and the last stats that were fetched from them.
#[derive(Clone)]
struct StatusCache {
    monitors: MonitorTable,
    latest: Arc<Mutex<Option<Snapshot>>>,
}

/// A status, and when it was taken.
type Snapshot = (Instant, Arc<NodeStatus>);

impl StatusCache {
    /// Hyper finishes a request whose client has gone, so hanging up does not start a new round.
    async fn status(&self) -> Arc<NodeStatus> {
        let mut latest = self.latest.lock().await;
        if let Some((_, status)) = latest.as_ref().filter(|it| it.0.elapsed() < FRESH_FOR) {
            return status.clone();
        }
        let status = Arc::new(self.monitors.status(None).await);
        *latest = Some((Instant::now(), status.clone()));
        status
    }

    /// A large node's answer takes long enough to write that it would hold up supervision.
    async fn render(
        &self,
        user: Arc<User>,
        content_type: &'static str,
        write: fn(Arc<NodeStatus>) -> Option<String>,
    ) -> Response {
        let status = self.status().await;
        let write_seen = move || write(Arc::new(NodeStatus::clone(&status).seen_by(&user)));
        match spawn_blocking(write_seen).await {
            Ok(Some(body)) => respond(StatusCode::OK, content_type, body),
            _ => {
                respond(StatusCode::INTERNAL_SERVER_ERROR, PLAIN_TEXT, "cannot write the answer\n")
            }
        }
    }
}

async fn status(cache: State<StatusCache>, Extension(user): Extension<Arc<User>>) -> Response {
    cache.render(user, "application/json", |status| serde_json::to_string(&*status).ok()).await
}

async fn scrape(cache: State<StatusCache>, Extension(user): Extension<Arc<User>>) -> Response {
    cache.render(user, metrics::CONTENT_TYPE, |status| metrics::render(status).ok()).await
}

/// Waits for no worker, and names no stream.
async fn health(State(cache): State<StatusCache>) -> Response {
    if cache.monitors.last_known().is_faulty() {
        respond(StatusCode::SERVICE_UNAVAILABLE, PLAIN_TEXT, "not ok\n")
    } else {
        respond(StatusCode::OK, PLAIN_TEXT, "ok\n")
    }
}

fn respond(code: StatusCode, content_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (code, headers, body).into_response()
}
