//! The handle through which other tasks read the status of a [child monitor](crate::child_monitor)
//! and ask it to stop, start or reconfigure its child.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::State;
use crate::child_kind::{ArchiverKind, BusKind, ChildKind, GatewayKind, StreamKind};

/// How long a status request waits for a child's stats.
const STATS_TIME: Duration = Duration::from_secs(1);

const MAX_QUEUED_REQUESTS: usize = 64;

/// What a monitor can be told to do.
pub enum Action<K: ChildKind> {
    /// Ends the child, and starts no other until told to.
    Stop,
    /// Starts a child now, if there is none.
    Start,
    Restart,
    /// As [`Self::Restart`], and a stream whose log has gone may begin an empty one.
    Reset,
    /// Ends the child and takes new settings. [`Self::Resume`] follows, once the other children
    /// have let go of their ports too.
    Configure(Box<K::Config>),
    /// As [`Self::Start`], unless the operator has stopped the stream.
    Resume,
    /// Passes the node's present security on to the child, if there is one.
    UpdateSecurity,
    /// Passes the settings that need no restart on to the bus daemon, or to a gateway.
    UpdateForwarding,
    /// Ends the child and the monitor.
    Quit,
}

pub enum Request<K: ChildKind> {
    /// Answered once the status has new stats, or dropped if it will not.
    Refresh(oneshot::Sender<()>),
    /// Answered once any old child has gone, and the status shows what comes next. The answer is
    /// what went wrong, if that child did not stop cleanly.
    Perform(Action<K>, oneshot::Sender<Option<String>>),
}

pub type StreamHandle = MonitorHandle<StreamKind>;
pub type GatewayHandle = MonitorHandle<GatewayKind>;
pub type ArchiverHandle = MonitorHandle<ArchiverKind>;
pub type BusHandle = MonitorHandle<BusKind>;

pub struct MonitorHandle<K: ChildKind> {
    requests: mpsc::Sender<Request<K>>,
    status: watch::Receiver<K::Status>,
}

impl<K: ChildKind> Clone for MonitorHandle<K> {
    fn clone(&self) -> Self {
        Self { requests: self.requests.clone(), status: self.status.clone() }
    }
}

impl StreamHandle {
    pub fn is_named(&self, name: &str) -> bool {
        self.status.borrow().name == name
    }
}

impl GatewayHandle {
    pub fn is_for(&self, stream: &str) -> bool {
        self.status.borrow().stream == stream
    }
}

impl ArchiverHandle {
    pub fn is_for(&self, stream: &str) -> bool {
        self.status.borrow().stream == stream
    }
}

impl<K: ChildKind> MonitorHandle<K> {
    pub fn new(status: watch::Receiver<K::Status>) -> (Self, mpsc::Receiver<Request<K>>) {
        let (requests, receiver) = mpsc::channel(MAX_QUEUED_REQUESTS);
        (Self { requests, status }, receiver)
    }

    pub fn last_known(&self) -> K::Status {
        self.copy(true)
    }

    /// The status, with current stats if the child answers soon.
    pub async fn status(&self) -> K::Status {
        let (done, refreshed) = oneshot::channel();
        let _ = self.requests.try_send(Request::Refresh(done));
        self.copy(!matches!(timeout(STATS_TIME, refreshed).await, Ok(Ok(()))))
    }

    /// Gives what went wrong, if a child had to stop and did not do so cleanly.
    pub async fn perform(&self, action: Action<K>) -> Option<String> {
        let (done, applied) = oneshot::channel();
        // A monitor that has quit has no child, and nothing more to do.
        let _ = self.requests.send(Request::Perform(action, done)).await;
        applied.await.ok().flatten()
    }

    /// Waits until the child is neither starting nor restarting.
    pub async fn settled(&self) {
        let is_settled =
            |it: &K::Status| !matches!(K::process(it).state, State::Starting | State::Restarting);
        let _ = self.status.clone().wait_for(is_settled).await;
    }

    fn copy(&self, stale: bool) -> K::Status {
        let mut status = self.status.borrow().clone();
        let process = K::process_mut(&mut status);
        // A standby sends its stats unasked.
        process.stale = stale && process.state != State::Standby;
        status
    }
}
