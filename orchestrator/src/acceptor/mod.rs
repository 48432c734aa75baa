//! The accept loop for the supervisor's discovery and HTTP ports.
//!
//! Each port holds a limited number of connections. When it is full and another arrives, the least
//! active are closed to make room, so idle peers cannot keep a health check or a client out.

mod capacity;
mod eviction;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tp_net::{AcceptedStream, Authenticator, HANDSHAKE_TIME, Protocol};

pub use self::capacity::Capacity;
use self::eviction::Stage;

/// How often to look for connections to evict while a new one waits, and at other times.
const FULL_PAUSE: Duration = Duration::from_millis(10);
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// After this, a newcomer may displace a connection at any stage.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

const ERROR_PAUSE: Duration = Duration::from_millis(100);

/// What one connection is doing. Clones share it.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<Progress>>);

struct Progress {
    stage: Stage,
    since: Instant,
    requests: usize,
}

/// A request that is being answered, until this is dropped.
pub struct InFlight(Activity);

impl Activity {
    fn new() -> Self {
        let progress = Progress { stage: Stage::Silent, since: Instant::now(), requests: 0 };
        Self(Arc::new(Mutex::new(progress)))
    }

    /// Waits for the peer to speak, and does any TLS handshake.
    pub async fn open(
        &self,
        socket: TcpStream,
        authenticator: &Authenticator,
        protocol: Protocol,
    ) -> Option<AcceptedStream> {
        let opening = async {
            socket.readable().await?;
            self.progress().stage = Stage::Opening;
            authenticator.accept(socket, protocol).await
        };
        timeout(HANDSHAKE_TIME, opening).await.ok()?.ok()
    }

    pub fn begin_request(&self) -> InFlight {
        let mut progress = self.progress();
        progress.requests += 1;
        (progress.stage, progress.since) = (Stage::Waiting, Instant::now());
        InFlight(self.clone())
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut progress = self.0.progress();
        progress.requests -= 1;
        if progress.requests == 0 {
            (progress.stage, progress.since) = (Stage::Answered, Instant::now());
        }
    }
}

/// Serves each connection as a task, for ever. An evicted connection has its future
/// dropped, and so do all of them when this one is.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    max_connections: impl Fn() -> usize,
    serve: impl Fn(TcpStream, Activity) -> F,
) {
    let mut tasks = JoinSet::new();
    let mut open = HashMap::<_, (Activity, AbortHandle)>::new();
    let mut swept = Instant::now();
    let mut waiting: Option<(TcpStream, Instant)> = None;
    loop {
        let limit = max_connections();
        if let Some((socket, _)) = waiting.take_if(|_| tasks.len() < limit) {
            let activity = Activity::new();
            let task = tasks.spawn(serve(socket, activity.clone()));
            open.insert(task.id(), (activity, task));
        }
        // With nobody waiting, a port that is just full loses nothing.
        let (pause, limit) =
            if waiting.is_some() { (FULL_PAUSE, limit) } else { (SWEEP_PERIOD, limit + 1) };
        if swept.elapsed() >= pause {
            swept = Instant::now();
            let candidates = open.iter().map(|(id, (activity, _))| {
                let Progress { stage, since, .. } = *activity.progress();
                (stage, since, *id)
            });
            let is_overdue = waiting.as_ref().is_some_and(|it| it.1.elapsed() >= LONGEST_WAIT);
            for id in eviction::choose(candidates.collect(), limit, swept, is_overdue) {
                open.remove(&id).inspect(|(_, task)| task.abort());
            }
        }
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next_with_id() => {
                open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            accepted = listener.accept(), if waiting.is_none() => match accepted {
                Ok((socket, _)) => waiting = Some((socket, Instant::now())),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ERROR_PAUSE).await;
                }
            },
            () = sleep(pause), if !tasks.is_empty() => {}
        }
    }
}
