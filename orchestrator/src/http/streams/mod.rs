//! The routes that read a stream's topics, last values, events, tables and days.
//!
//! Each request becomes an ordinary client of the worker, with the caller's own token, so the worker
//! applies its grants. The answers are made on a thread of their own, and reach the connection a
//! chunk at a time, so neither their size nor a slow reader can hold up supervision.

mod answers;
mod events;
mod output;
mod query;

use std::io;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Body;
use axum::extract::{Extension, Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::Semaphore;
use tp_client::Client;
use tp_net::access::User;
use tp_proto::token::Token;
use tp_runtime::own_node::OwnNode;

use self::output::{Failure, Output, SharedLimits};
use self::query::Query;
use super::{KeepOpen, PLAIN_TEXT, respond};
use crate::node_context::NodeContext;

pub(super) const PREFIX: &str = "/streams/";

/// The most answers that are under way at once. Events take no more than their own part.
const MAX_ANSWERS: usize = 32;
const MAX_EVENT_READERS: usize = 256;

/// What the stream's status calls these readers.
pub(super) const LABEL: &str = "tp-http";

struct Routes {
    context: Arc<NodeContext>,
    answers: Arc<Semaphore>,
    event_readers: Arc<Semaphore>,
    limits: Arc<SharedLimits>,
    /// It is started by the first request.
    thread: OnceLock<io::Result<Handle>>,
}

pub(super) fn router(context: Arc<NodeContext>) -> Router {
    let [answers, event_readers] =
        [MAX_ANSWERS, MAX_EVENT_READERS].map(|it| Semaphore::new(it).into());
    let routes =
        Routes { context, answers, event_readers, limits: Arc::default(), thread: OnceLock::new() };
    Router::new()
        .route(&format!("{PREFIX}{{stream}}/{{route}}"), get(serve))
        .with_state(Arc::new(routes))
}

async fn serve(
    State(routes): State<Arc<Routes>>,
    Path((stream, route)): Path<(String, String)>,
    RawQuery(query): RawQuery,
    (Extension(user), Extension(token)): (Extension<Arc<User>>, Extension<Option<Token>>),
    Extension(keep_open): Extension<KeepOpen>,
) -> Response {
    let answer = async {
        let client = routes.client(&stream, &user, token)?;
        let query = Query::parse(stream, &route, &query.unwrap_or_default())?;
        let media_type = query.media_type();
        Ok(respond(StatusCode::OK, media_type, routes.begin(client, query, &keep_open).await?))
    };
    answer.await.unwrap_or_else(|Failure(code, reason)| respond(code, PLAIN_TEXT, reason + "\n"))
}

impl Routes {
    fn client(&self, stream: &str, user: &User, token: Option<Token>) -> Result<Client, Failure> {
        let Some((grant, entry)) = user.grant(stream).zip(self.context.registry.get(stream)) else {
            return Err(Failure(
                StatusCode::NOT_FOUND,
                format!("this node has no stream {stream:?}"),
            ));
        };
        if grant.subscribe.is_empty() {
            let reason =
                format!("this user may not subscribe to {stream:?}; see `users` in ems.yaml");
            return Err(Failure(StatusCode::FORBIDDEN, reason));
        }
        let endpoint = entry.endpoint.ok_or_else(|| {
            Failure::unavailable(format!(
                "stream {stream:?} is not running here: it is {}",
                entry.state
            ))
        })?;
        let credentials =
            OwnNode::new(&self.context.security.borrow()).and_then(|it| it.credentials(token));
        Ok(Client::for_worker(&endpoint)?
            .label(LABEL)
            .credentials(credentials.map_err(Failure::unavailable)?))
    }

    /// Waits for the first chunk, so that an early failure has a status code. A later one leaves the
    /// body unfinished, which a reader can tell.
    async fn begin(
        &self,
        client: Client,
        query: Query,
        keep_open: &KeepOpen,
    ) -> Result<Body, Failure> {
        let slots = if query.is_endless() { &self.event_readers } else { &self.answers };
        let slot = slots.clone().try_acquire_owned().map_err(|_| {
            Failure::unavailable("this node has as many such readers as it takes; try again later")
        })?;
        let thread =
            self.thread.get_or_init(start_thread).as_ref().map_err(Failure::unavailable)?;
        let ((mut output, mut chunks), hold) =
            (Output::new(self.limits.clone()), keep_open.0.subscribe());
        thread.spawn(async move {
            let (_slot, _hold, gone) = (slot, hold, output.closed());
            let written = tokio::select! {
                written = answers::write(&client, &query, &mut output) => written,
                () = gone => return,
            };
            output.finish(written).await;
        });
        let first = chunks.recv().await.transpose()?;
        let rest = stream::poll_fn(move |context| chunks.poll_recv(context));
        let all = stream::iter(first.map(Ok)).chain(rest);
        Ok(Body::from_stream(all.map(|it| it.map_err(|failure| io::Error::other(failure.1)))))
    }
}

fn start_thread() -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?;
    let handle = runtime.handle().clone();
    let work = move || runtime.block_on(std::future::pending::<()>());
    std::thread::Builder::new().name("tp-http".into()).spawn(work).map(|_| handle)
}
