//! Finding a stream's worker and greeting it, as often as it takes.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tp_discovery::{ResolveError, Resolver};
use tp_net::{Connection, Frame, FrameReader, NetError};
use tp_proto::wire::{Code, MAX_REPLY_BYTES, PATIENCE, Refusal, Reply, Request, Welcome};

use crate::client::Route;
use crate::error::{refused, unresolved};
use crate::{Client, Error, ErrorKind};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// After a connection that lasted this long, the next is tried at once.
const STEADY_TIME: Duration = Duration::from_millis(100);

/// How long one request waits at discovery for a worker to come back.
const WATCH_TIME: Duration = Duration::from_secs(1);

/// Why a connection, or an attempt at one, has ended.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Setback {
    /// Another connection may do better.
    Passing(String),
    Final(Error),
}

impl From<NetError> for Setback {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Version(_) => Self::Final(ErrorKind::Protocol.because(error)),
            NetError::Security(_) => Self::Final(ErrorKind::Denied.because(error)),
            _ => Self::Passing(error.to_string()),
        }
    }
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Self {
        match refusal.code {
            Code::TRY_AGAIN => Self::Passing(refusal.reason),
            _ => Self::Final(refused(refusal)),
        }
    }
}

/// A connection that has been welcomed.
pub(crate) struct Link {
    pub connection: Connection,
    pub welcome: Welcome,
    /// The stream's directory, if discovery was asked.
    pub log_path: Option<PathBuf>,
}

/// Reads what the worker says next. It is never silent for long.
pub(crate) async fn hear(reader: &mut FrameReader) -> Result<Frame, NetError> {
    reader.next_within(MAX_REPLY_BYTES, PATIENCE).await
}

/// A worker's endpoint, and the stream's directory if discovery was asked.
type Place = (String, Option<PathBuf>);

/// One client's way to its worker.
pub(crate) struct Dialer {
    client: Client,
    stream: String,
    /// Whether an absent node or an unknown stream is waited out. Until a worker has answered
    /// once, they are more likely to be mistakes.
    patient: bool,
    pause: Duration,
    welcomed: Option<Instant>,
    last_setback: String,
    /// Whether it has said that its stream has become unknown.
    has_warned: bool,
    /// Where the latest attempt was welcomed, if it was.
    last_place: Option<Place>,
}

impl Dialer {
    pub fn new(client: Client, stream: String, patient: bool) -> Self {
        let last_setback = "it has not answered".to_owned();
        Self {
            client,
            stream,
            patient,
            pause: Duration::ZERO,
            welcomed: None,
            last_setback,
            last_place: None,
            has_warned: false,
        }
    }

    /// Waits for its turn, then tries once. Any `request` is sent right behind the hello.
    pub async fn dial(&mut self, request: impl Into<Option<&Request>>) -> Result<Link, Setback> {
        let request = request.into();
        if self.welcomed.take().is_some_and(|since| since.elapsed() >= STEADY_TIME) {
            self.pause = Duration::ZERO;
        }
        if !self.pause.is_zero() {
            sleep(self.pause).await;
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let (endpoint, log_path) = match self.client.route.clone() {
            Route::Discovery(resolver) => self.locate(&resolver).await?,
            Route::Worker(endpoint) => (endpoint.to_string(), None),
        };
        let (connection, welcome) =
            self.greet(&endpoint, request).await.map_err(|setback| self.at(&endpoint, setback))?;
        (self.patient, self.welcomed) = (true, Some(Instant::now()));
        (self.last_place, self.has_warned) = (Some((endpoint, log_path.clone())), false);
        Ok(Link { connection, welcome, log_path })
    }

    /// Takes note of a setback, and gives the error if there is no use in dialling again.
    pub fn absorb(&mut self, setback: Setback) -> Result<(), Error> {
        match setback {
            Setback::Final(error) => return Err(error),
            Setback::Passing(reason) => self.last_setback = reason,
        }
        tracing::debug!(stream = self.stream, "reconnecting: {}", self.last_setback);
        Ok(())
    }

    /// The error for a worker that has been away for `limit`.
    pub fn timed_out(&self, limit: Duration) -> Error {
        ErrorKind::TimedOut.because(format_args!(
            "the worker of stream {:?} has been away for {limit:?}: {}; look at `tpo status`, or \
             allow a longer timeout",
            self.stream, self.last_setback
        ))
    }

    async fn locate(&mut self, resolver: &Resolver) -> Result<Place, Setback> {
        // The first answer comes at once, so that even a short time-out can say what is wrong.
        let mut wait = Duration::ZERO;
        loop {
            let resolved = match resolver.wait_for_endpoint(&self.stream, wait).await {
                Ok(resolved) => resolved,
                // Discovery hides a stream from a user whose grant has been taken away. Only the
                // worker tells that from a stream that is gone, and is worth waiting for.
                Err(error @ ResolveError::UnknownStream { .. }) if self.patient => {
                    if self.last_place.is_some() && !std::mem::replace(&mut self.has_warned, true) {
                        tracing::warn!(
                            "waiting, as the stream has gone or is no longer granted: {error}"
                        );
                    }
                    return self
                        .last_place
                        .clone()
                        .ok_or_else(|| Setback::Passing(error.to_string()));
                }
                Err(error @ ResolveError::Unreachable { .. }) if self.patient => {
                    return Err(Setback::Passing(error.to_string()));
                }
                Err(error) => return Err(Setback::Final(unresolved(error))),
            };
            if let Some(endpoint) = resolved.endpoint {
                return Ok((endpoint, Some(resolved.log_path)));
            }
            let setback = match resolved.last_error.filter(|_| resolved.state != "stopped") {
                Some(error) => format!("its state is {} ({error})", resolved.state),
                None => format!("its state is {}", resolved.state),
            };
            // These states need an operator, so waiting in silence would look like a hang.
            if matches!(&*resolved.state, "failed" | "stopped") && setback != self.last_setback {
                tracing::warn!("waiting for stream {:?}: {setback}", self.stream);
            }
            self.last_setback = setback;
            wait = WATCH_TIME;
        }
    }

    async fn greet(
        &self,
        endpoint: &str,
        request: Option<&Request>,
    ) -> Result<(Connection, Welcome), Setback> {
        let credentials = &self.client.credentials;
        let mut connection = match Connection::connect(endpoint, credentials).await {
            Err(NetError::Security(reason)) => {
                let reason = format!("no access to the worker at {endpoint} ({reason})");
                return Err(NetError::Security(reason).into());
            }
            other => other?,
        };
        let (stream, client) = (self.stream.clone(), self.client.label.to_string());
        connection.writer.queue(&Request::Hello {
            stream,
            client,
            token: credentials.token.clone(),
        });
        if let Some(request) = request {
            connection.writer.queue(request);
        }
        connection.writer.flush().await?;
        match hear(&mut connection.reader).await?.message()? {
            Reply::Welcome(welcome) => Ok((connection, welcome)),
            Reply::Refused(refusal) if refusal.code == Code::BUSY && self.patient => {
                Err(Setback::Passing(refusal.reason))
            }
            Reply::Refused(refusal) => Err(refusal.into()),
            _ => Err(NetError::Malformed("no welcome came".into()).into()),
        }
    }

    /// Without discovery, nothing tells a worker that is away from a wrong address.
    fn at(&self, endpoint: &str, setback: Setback) -> Setback {
        match (setback, &self.client.route) {
            (Setback::Passing(reason), Route::Worker(_)) if !self.patient => {
                Setback::Final(ErrorKind::Unreachable.because(format_args!(
                    "no worker of stream {:?} answers at {endpoint}: {reason}; start `tp-worker` \
                     there, or correct the address or the name",
                    self.stream
                )))
            }
            (Setback::Passing(reason), _) => Setback::Passing(format!("{endpoint}: {reason}")),
            (setback, _) => setback,
        }
    }
}
