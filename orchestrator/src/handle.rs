//! The way to the [keeper](crate::keeper) of a stream or of the bus.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::State;
use crate::role::{BusRole, Role, StreamRole};

/// How long a status request waits for a child's figures.
const STATS_TIME: Duration = Duration::from_secs(1);

const MAX_QUEUED_COMMANDS: usize = 64;

/// What a keeper can be told to do.
pub enum Directive<R: Role> {
    /// Ends the child, and starts no other until told to.
    Stop,
    /// Starts a child now, if there is none.
    Start,
    Restart,
    /// As [`Self::Restart`], and a stream whose log has gone may begin an empty one.
    Reset,
    /// Ends the child and takes new settings. [`Self::Resume`] follows, once the other children
    /// have let go of their ports too.
    Configure(Box<R::Config>),
    /// As [`Self::Start`], unless the operator has stopped the stream.
    Resume,
    /// Passes the node's present security on to the child, if there is one.
    Secure,
    /// The same for the bus daemon's present duties.
    Assign,
    /// Ends the child and the keeper.
    Quit,
}

pub enum Command<R: Role> {
    /// Answered once the status has new figures, or dropped if it will not.
    Refresh(oneshot::Sender<()>),
    /// Answered once any old child has gone, and the status shows what comes next. The answer is
    /// what went wrong, if that child did not stop cleanly.
    Direct(Directive<R>, oneshot::Sender<Option<String>>),
}

pub type StreamHandle = Handle<StreamRole>;
pub type BusHandle = Handle<BusRole>;

pub struct Handle<R: Role> {
    commands: mpsc::Sender<Command<R>>,
    status: watch::Receiver<R::Status>,
}

impl<R: Role> Clone for Handle<R> {
    fn clone(&self) -> Self {
        Self { commands: self.commands.clone(), status: self.status.clone() }
    }
}

impl StreamHandle {
    pub fn is_named(&self, name: &str) -> bool {
        self.status.borrow().name == name
    }
}

impl<R: Role> Handle<R> {
    pub fn new(status: watch::Receiver<R::Status>) -> (Self, mpsc::Receiver<Command<R>>) {
        let (commands, receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
        (Self { commands, status }, receiver)
    }

    pub fn last_known(&self) -> R::Status {
        self.copy(true)
    }

    /// The status, with current figures if the child answers soon.
    pub async fn status(&self) -> R::Status {
        let (done, refreshed) = oneshot::channel();
        let _ = self.commands.try_send(Command::Refresh(done));
        self.copy(!matches!(timeout(STATS_TIME, refreshed).await, Ok(Ok(()))))
    }

    /// Gives what went wrong, if a child had to stop and did not do so cleanly.
    pub async fn direct(&self, directive: Directive<R>) -> Option<String> {
        let (done, obeyed) = oneshot::channel();
        // A keeper that has quit has no child, and nothing more to do.
        let _ = self.commands.send(Command::Direct(directive, done)).await;
        obeyed.await.ok().flatten()
    }

    /// Waits until it is no longer on its way up.
    pub async fn settled(&self) {
        let is_settled =
            |it: &R::Status| !matches!(R::process(it).state, State::Starting | State::Restarting);
        let _ = self.status.clone().wait_for(is_settled).await;
    }

    fn copy(&self, stale: bool) -> R::Status {
        let mut status = self.status.borrow().clone();
        let process = R::process_mut(&mut status);
        // A standby sends its figures unasked.
        process.stale = stale && process.state != State::Standby;
        status
    }
}
