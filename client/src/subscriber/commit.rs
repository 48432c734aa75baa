//! Commits a named subscriber's bookmark to the worker, one commit at a time, from a background
//! task.

use tokio::sync::{mpsc, oneshot};
use tp_proto::admin::{AdminRequest, AdminResponse};

use crate::admin_connection::AdminConnection;
use crate::error::broken_protocol;
use crate::{Bookmark, Error, ErrorKind};

type Request = (Bookmark, oneshot::Sender<Result<(), Error>>);

/// Commits for a named [`Subscriber`](crate::Subscriber) from another task, such as the one that
/// learns when output has become durable. It works for as long as that subscriber lives.
#[derive(Clone, Debug)]
pub struct Committer(mpsc::Sender<Request>);

impl Committer {
    /// Returns the handle, and the task that does its work. The task finishes each commit before it
    /// sends the next, so one whose caller has stopped waiting cannot overwrite a later one.
    pub(super) fn new(
        mut admin: AdminConnection,
        name: String,
        subscription: u64,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, mut requests) = mpsc::channel::<Request>(1);
        let task = async move {
            while let Some((bookmark, outcome)) = requests.recv().await {
                let request = AdminRequest::Commit { name: name.clone(), subscription, bookmark };
                let _ = outcome.send(match admin.call(request).await {
                    Ok(AdminResponse::Done) => Ok(()),
                    Ok(_) => Err(broken_protocol("it did not answer a commit")),
                    Err(error) => Err(error),
                });
            }
        };
        (Self(sender), task)
    }

    /// Stores `bookmark` under the name, and returns once that is synced. Commits are applied in
    /// the order in which they were made. One that is cancelled may still be applied.
    pub async fn commit(&self, bookmark: Bookmark) -> Result<(), Error> {
        let gone = || ErrorKind::Closed.because("cannot commit: the subscriber has been dropped");
        let (sender, outcome) = oneshot::channel();
        self.0.send((bookmark, sender)).await.map_err(|_| gone())?;
        outcome.await.map_err(|_| gone())?
    }
}
