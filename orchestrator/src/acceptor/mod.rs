//! Accepting connections on the supervisor's two ports.
//!
//! A port holds a bounded number. When it is full and another comes, those that are doing least are
//! closed to make room, so idle peers cannot keep a health check or a client out.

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

/// How often the connections are looked over while a newcomer waits, and at other times.
const FULL_PAUSE: Duration = Duration::from_millis(10);
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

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

/// Serves each connection as a task, for ever. A connection that must give way has its future
/// dropped, and so do all of them when this one is.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    places: impl Fn() -> usize,
    serve: impl Fn(TcpStream, Activity) -> F,
) {
    let mut tasks = JoinSet::new();
    let mut open = HashMap::<_, (Activity, AbortHandle)>::new();
    let mut swept = Instant::now();
    let mut newcomer = None;
    loop {
        let places = places();
        if let Some(socket) = newcomer.take_if(|_| tasks.len() < places) {
            let activity = Activity::new();
            let task = tasks.spawn(serve(socket, activity.clone()));
            open.insert(task.id(), (activity, task));
        }
        // With nobody waiting, a port that is just full loses nothing.
        let (pause, places) =
            if newcomer.is_some() { (FULL_PAUSE, places) } else { (SWEEP_PERIOD, places + 1) };
        if swept.elapsed() >= pause {
            swept = Instant::now();
            let candidates = open.iter().map(|(id, (activity, _))| {
                let Progress { stage, since, .. } = *activity.progress();
                (stage, since, *id)
            });
            for id in eviction::choose(candidates.collect(), places, swept) {
                open.remove(&id).inspect(|(_, task)| task.abort());
            }
        }
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next_with_id() => {
                open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            accepted = listener.accept(), if newcomer.is_none() => match accepted {
                Ok((socket, _)) => newcomer = Some(socket),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ERROR_PAUSE).await;
                }
            },
            () = sleep(pause), if !tasks.is_empty() => {}
        }
    }
}
