//! The way to one stream's [keeper](crate::keeper).

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::{State, StreamConfig, StreamStatus};

/// How long a status request waits for a worker's figures.
const FIGURES_TIME: Duration = Duration::from_secs(1);

const MAX_QUEUED_COMMANDS: usize = 64;

/// What a keeper can be told to do.
pub enum Directive {
    /// Ends the worker, and starts no other until told to.
    Stop,
    /// Starts a worker now, if there is none.
    Start,
    Restart,
    /// Ends the worker and takes new settings. [`Self::Resume`] follows, once the other streams
    /// have let go of their ports too.
    Configure(Box<StreamConfig>),
    /// As [`Self::Start`], unless the operator has stopped the stream.
    Resume,
    /// Passes the node's present security on to the worker, if there is one.
    Secure,
    /// Ends the worker and the keeper.
    Quit,
}

pub enum Command {
    /// Answered once the status has new figures, or dropped if it will not.
    Refresh(oneshot::Sender<()>),
    /// Answered once any old worker has gone, and the status shows what comes next. The answer is
    /// what went wrong, if that worker did not stop cleanly.
    Direct(Directive, oneshot::Sender<Option<String>>),
}

#[derive(Clone)]
pub struct StreamHandle {
    commands: mpsc::Sender<Command>,
    status: watch::Receiver<StreamStatus>,
}

impl StreamHandle {
    pub fn new(status: watch::Receiver<StreamStatus>) -> (Self, mpsc::Receiver<Command>) {
        let (commands, receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
        (Self { commands, status }, receiver)
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.status.borrow().name == name
    }

    pub fn last_known(&self) -> StreamStatus {
        StreamStatus { stale: true, ..self.status.borrow().clone() }
    }

    /// The stream's status, with current figures if its worker answers soon.
    pub async fn status(&self) -> StreamStatus {
        let (done, refreshed) = oneshot::channel();
        let _ = self.commands.try_send(Command::Refresh(done));
        let stale = !matches!(timeout(FIGURES_TIME, refreshed).await, Ok(Ok(())));
        StreamStatus { stale, ..self.status.borrow().clone() }
    }

    /// Gives what went wrong, if a worker had to stop and did not do so cleanly.
    pub async fn direct(&self, directive: Directive) -> Option<String> {
        let (done, obeyed) = oneshot::channel();
        // A keeper that has quit has no worker, and nothing more to do.
        let _ = self.commands.send(Command::Direct(directive, done)).await;
        obeyed.await.ok().flatten()
    }

    /// Waits until the stream is no longer on its way up.
    pub async fn settled(&self) {
        let is_settled =
            |it: &StreamStatus| !matches!(it.state, State::Starting | State::Restarting);
        let _ = self.status.clone().wait_for(is_settled).await;
    }
}
