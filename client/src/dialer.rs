//! Connects to a stream's worker or to the bus daemon. It finds the address through discovery, does
//! the handshake, backs off between attempts, and decides which errors are worth a retry.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tp_discovery::{ResolveError, Resolver};
use tp_net::{Connection, Frame, FrameReader, NetError};
use tp_proto::bus::HELLO_NAME;
use tp_proto::bus::wire::BusReply;
use tp_proto::wire::{Code, MAX_REPLY_BYTES, Refusal, Reply, Request, Welcome};

use crate::client::Route;
use crate::error::{refused, unresolved};
use crate::{Client, Error, ErrorKind};

const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

/// After a connection that lasted this long, the next is tried at once.
const STEADY_TIME: Duration = Duration::from_millis(100);

/// A server sends a heartbeat every second. A machine that has lost power sends nothing, so this is
/// also how long it takes to fail over to a standby.
const SILENCE_TIME: Duration = Duration::from_secs(8);

/// How long one request waits at discovery for a worker to come back.
const WATCH_TIME: Duration = Duration::from_secs(1);

/// Why a connection, or an attempt at one, has ended.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ConnectError {
    /// Reconnecting may help.
    Retryable(String),
    Fatal(Error),
}

impl From<Error> for ConnectError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<NetError> for ConnectError {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Version(_) => Self::Fatal(ErrorKind::Protocol.because(error)),
            NetError::Security(_) => Self::Fatal(ErrorKind::Denied.because(error)),
            _ => Self::Retryable(error.to_string()),
        }
    }
}

impl From<Refusal> for ConnectError {
    fn from(refusal: Refusal) -> Self {
        match refusal.code {
            Code::TRY_AGAIN => Self::Retryable(refusal.reason),
            _ => Self::Fatal(refused(refusal)),
        }
    }
}

/// A connection to a worker that has completed the handshake.
pub(crate) struct WorkerConnection {
    pub connection: Connection,
    pub welcome: Welcome,
    /// The stream's directory, if discovery was asked.
    pub log_path: Option<PathBuf>,
}

/// Runs `future` for at most `limit`. On a timeout, the error is that limit.
pub(crate) async fn with_timeout<T>(
    limit: Option<Duration>,
    future: impl Future<Output = T>,
) -> Result<T, Duration> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, future).await.map_err(|_| limit),
        None => Ok(future.await),
    }
}

/// Reads the next frame. A server that misses its heartbeats counts as gone.
pub(crate) async fn read_frame(reader: &mut FrameReader) -> Result<Frame, NetError> {
    reader.next_within(MAX_REPLY_BYTES, SILENCE_TIME).await
}

/// A server's endpoint, and the stream's directory if discovery was asked.
type Location = (String, Option<PathBuf>);

/// What discovery says of a target: where it is, its state, and its last error.
type Lookup = (Option<Location>, String, Option<String>);

enum Target {
    Stream(String),
    Bus,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream(stream) => write!(f, "worker of stream {stream:?}"),
            Self::Bus => f.write_str("bus daemon"),
        }
    }
}

/// The state that one connection keeps between attempts to reach its server.
pub(crate) struct Dialer {
    client: Client,
    target: Target,
    /// Whether an absent node or an unknown stream is retried. Until a server has answered once,
    /// they are more likely to be mistakes.
    waits_for_node: bool,
    backoff: Duration,
    connected_at: Option<Instant>,
    last_error: String,
    /// Whether the warning that discovery no longer knows the target has been logged.
    has_warned: bool,
    /// Where the server was at the last successful handshake.
    last_seen: Option<Location>,
}

impl Dialer {
    pub fn new(client: Client, stream: String, waits_for_node: bool) -> Self {
        Self::to(client, Target::Stream(stream), waits_for_node)
    }

    pub fn for_bus(client: Client) -> Self {
        Self::to(client, Target::Bus, false)
    }

    fn to(client: Client, target: Target, waits_for_node: bool) -> Self {
        Self {
            client,
            target,
            waits_for_node,
            backoff: Duration::ZERO,
            connected_at: None,
            last_error: "it has not answered".to_owned(),
            last_seen: None,
            has_warned: false,
        }
    }

    /// Waits out any backoff, then tries once. Any `request` is sent right behind the hello.
    pub async fn dial(
        &mut self,
        request: impl Into<Option<&Request>>,
    ) -> Result<WorkerConnection, ConnectError> {
        let welcome = |reply| if let Reply::Welcome(it) = reply { Some(it) } else { None };
        let (connection, welcome, log_path) = self.attempt(request.into(), welcome).await?;
        Ok(WorkerConnection { connection, welcome, log_path })
    }

    /// As [`Self::dial`], for the bus.
    pub async fn dial_bus(&mut self) -> Result<Connection, ConnectError> {
        let welcome = |reply| matches!(reply, Reply::Bus(BusReply::Welcome)).then_some(());
        Ok(self.attempt(None, welcome).await?.0)
    }

    async fn attempt<W>(
        &mut self,
        request: Option<&Request>,
        welcome: fn(Reply) -> Option<W>,
    ) -> Result<(Connection, W, Option<PathBuf>), ConnectError> {
        if self.connected_at.take().is_some_and(|since| since.elapsed() >= STEADY_TIME) {
            self.backoff = Duration::ZERO;
        }
        if !self.backoff.is_zero() {
            sleep(self.backoff).await;
        }
        self.backoff = (self.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        let (endpoint, log_path) = match self.client.route.clone() {
            Route::Discovery(resolver) => self.locate(&resolver).await?,
            Route::Direct(endpoint) => (endpoint.to_string(), None),
        };
        let result = self.handshake(&endpoint, request, welcome).await;
        let (connection, welcome) = result.map_err(|error| self.with_endpoint(&endpoint, error))?;
        (self.waits_for_node, self.connected_at) = (true, Some(Instant::now()));
        (self.last_seen, self.has_warned) = (Some((endpoint, log_path.clone())), false);
        Ok((connection, welcome, log_path))
    }

    /// Records why a connection or an attempt failed, and returns the error if it is fatal.
    pub fn handle_error(&mut self, error: ConnectError) -> Result<(), Error> {
        match error {
            ConnectError::Fatal(error) => return Err(error),
            ConnectError::Retryable(reason) => self.last_error = reason,
        }
        tracing::debug!("reconnecting to the {}: {}", self.target, self.last_error);
        Ok(())
    }

    /// Records why a server that is connected has not answered yet.
    pub fn note_wait(&mut self, reason: &str) {
        self.last_error = reason.into();
    }

    /// The error for a server that has been away for `limit`.
    pub fn timed_out(&self, limit: Duration) -> Error {
        ErrorKind::TimedOut.because(format_args!(
            "the {} has been away for {limit:?}: {}; look at `tpo status`, or allow a longer \
             timeout",
            self.target, self.last_error
        ))
    }

    async fn locate(&mut self, resolver: &Resolver) -> Result<Location, ConnectError> {
        // The first answer comes at once, so that even a short time-out can say what is wrong.
        let mut wait = Duration::ZERO;
        loop {
            let (location, state, last_error) = match self.look_up(resolver, wait).await {
                Ok(lookup) => lookup,
                // Discovery hides a target from a user whose grant has been revoked. Only the
                // server can tell that from a target that is gone and worth waiting for, so try its
                // last address.
                Err(error @ (ResolveError::UnknownStream { .. } | ResolveError::NoBus { .. }))
                    if self.waits_for_node =>
                {
                    if self.last_seen.is_some() && !std::mem::replace(&mut self.has_warned, true) {
                        let what = match self.target {
                            Target::Stream(_) => "stream",
                            Target::Bus => "bus",
                        };
                        tracing::warn!(
                            "waiting, as the {what} has gone or is no longer granted: {error}"
                        );
                    }
                    let retry = || ConnectError::Retryable(error.to_string());
                    return self.last_seen.clone().ok_or_else(retry);
                }
                Err(error @ ResolveError::Unreachable { .. }) if self.waits_for_node => {
                    return Err(ConnectError::Retryable(error.to_string()));
                }
                Err(error) => return Err(ConnectError::Fatal(unresolved(error))),
            };
            if let Some(location) = location {
                return Ok(location);
            }
            let reason = match last_error.filter(|_| state != "stopped") {
                Some(error) => format!("its state is {state} ({error})"),
                None => format!("its state is {state}"),
            };
            // These states need an operator, so waiting in silence would look like a hang.
            if matches!(&*state, "failed" | "stopped") && reason != self.last_error {
                match &self.target {
                    Target::Stream(name) => tracing::warn!("waiting for stream {name:?}: {reason}"),
                    Target::Bus => tracing::warn!("waiting for the bus: {reason}"),
                }
            }
            // Discovery cannot watch the bus, so it is polled with backoff.
            if matches!(self.target, Target::Bus) {
                return Err(ConnectError::Retryable(reason));
            }
            self.last_error = reason;
            wait = WATCH_TIME;
        }
    }

    async fn look_up(&self, resolver: &Resolver, wait: Duration) -> Result<Lookup, ResolveError> {
        Ok(match &self.target {
            Target::Stream(stream) => {
                let it = resolver.wait_for_endpoint(stream, wait).await?;
                (it.endpoint.map(|endpoint| (endpoint, Some(it.log_path))), it.state, it.last_error)
            }
            Target::Bus => {
                let it = resolver.resolve_bus().await?;
                (it.endpoint.map(|endpoint| (endpoint, None)), it.state, it.last_error)
            }
        })
    }

    async fn handshake<W>(
        &self,
        endpoint: &str,
        request: Option<&Request>,
        welcome: fn(Reply) -> Option<W>,
    ) -> Result<(Connection, W), ConnectError> {
        let (stream, server) = match &self.target {
            Target::Stream(stream) => (stream.clone(), "worker"),
            Target::Bus => (HELLO_NAME.to_owned(), "bus daemon"),
        };
        let credentials = &self.client.credentials;
        let mut connection = match self.connect(endpoint).await {
            Err(NetError::Security(reason)) => {
                let reason = format!("no access to the {server} at {endpoint} ({reason})");
                return Err(NetError::Security(reason).into());
            }
            other => other?,
        };
        let (client, token) = (self.client.label.to_string(), credentials.token.clone());
        connection.writer.queue(&Request::Hello { stream, client, token });
        if let Some(request) = request {
            connection.writer.queue(request);
        }
        connection.writer.flush().await?;
        match read_frame(&mut connection.reader).await?.message()? {
            Reply::Refused(refusal) if refusal.code == Code::BUSY && self.waits_for_node => {
                Err(ConnectError::Retryable(refusal.reason))
            }
            Reply::Refused(refusal) => Err(refusal.into()),
            reply => match welcome(reply) {
                Some(welcome) => Ok((connection, welcome)),
                None => Err(NetError::Malformed("no welcome came".into()).into()),
            },
        }
    }

    /// Shared memory is only an improvement, so whatever goes wrong with it leads back to TCP.
    async fn connect(&self, endpoint: &str) -> Result<Connection, NetError> {
        let connect = || Connection::connect(endpoint, &self.client.credentials);
        let mut connection = connect().await?;
        match self.client.local_spin {
            Some(spin) if connection.try_local(spin).await.is_err() => connect().await,
            _ => Ok(connection),
        }
    }

    /// Without discovery, nothing tells a server that is away from a wrong address.
    fn with_endpoint(&self, endpoint: &str, error: ConnectError) -> ConnectError {
        match (error, &self.client.route) {
            (ConnectError::Retryable(reason), Route::Direct(_)) if !self.waits_for_node => {
                let advice = match self.target {
                    Target::Stream(_) => {
                        "start `tp-worker` there, or correct the address or the name"
                    }
                    Target::Bus => "start a node with a `bus` there, or correct the address",
                };
                ConnectError::Fatal(ErrorKind::Unreachable.because(format_args!(
                    "no {} answers at {endpoint}: {reason}; {advice}",
                    self.target
                )))
            }
            (ConnectError::Retryable(reason), _) => {
                ConnectError::Retryable(format!("{endpoint}: {reason}"))
            }
            (error, _) => error,
        }
    }
}
