//! Storing a named subscriber's place with the worker.

use tokio::sync::{mpsc, oneshot};
use tp_proto::admin::{AdminRequest, AdminResponse};

use crate::ask::Asker;
use crate::error::broken_protocol;
use crate::{Bookmark, Error, ErrorKind};

type Request = (Bookmark, oneshot::Sender<Result<(), Error>>);

/// Commits for a named [`Subscriber`](crate::Subscriber) from another task, such as the one that
/// learns when output has become durable. It works for as long as that subscriber lives.
#[derive(Clone, Debug)]
pub struct Committer(mpsc::Sender<Request>);

impl Committer {
    /// Gives the handle, and the task that does its work. The task sees each commit through before
    /// it sends the next, so one whose caller has stopped waiting cannot land after a later one.
    pub(super) fn new(
        mut asker: Asker,
        name: String,
        subscription: u64,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, mut requests) = mpsc::channel::<Request>(1);
        let task = async move {
            while let Some((bookmark, outcome)) = requests.recv().await {
                let question = AdminRequest::Commit { name: name.clone(), subscription, bookmark };
                let _ = outcome.send(asker.ask(question).await.and_then(|answer| match answer {
                    AdminResponse::Done => Ok(()),
                    _ => Err(broken_protocol("it did not answer a commit")),
                }));
            }
        };
        (Self(sender), task)
    }

    /// Stores `bookmark` under the name, and returns once that is synced. Commits land in the order
    /// in which they were made. One that is cancelled may still land.
    pub async fn commit(&self, bookmark: Bookmark) -> Result<(), Error> {
        let gone = || ErrorKind::Closed.because("cannot commit: the subscriber has been dropped");
        let (sender, outcome) = oneshot::channel();
        self.0.send((bookmark, sender)).await.map_err(|_| gone())?;
        outcome.await.map_err(|_| gone())?
    }
}
