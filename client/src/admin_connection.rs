//! Sends admin requests to a stream's worker and waits for the responses, on a connection that
//! carries nothing else. It retries after a disconnection, unless a repeat could do harm.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tp_net::Connection;
use tp_proto::admin::{AdminRequest, AdminResponse, MAX_TOPICS, TopicStats, Watermark};
use tp_proto::table::Catalog;
use tp_proto::wire::{Reply, Request};

use crate::dialer::{ConnectError, Dialer, WorkerConnection, read_frame};
use crate::error::{broken_protocol, check_has_index};
use crate::watermark::append_watermarks;
use crate::{BoxFuture, Error, ErrorKind};

/// What comes before a response, in any number of replies.
#[derive(Default)]
pub(crate) struct Pages {
    pub watermarks: Vec<Watermark>,
    pub topics: Vec<TopicStats>,
}

/// Makes one request at a time.
///
/// A call can be cancelled. The connection is then dropped, so that its response is not mistaken
/// for that of the next request.
pub(crate) struct AdminConnection {
    dialer: Dialer,
    /// How long one request may wait for an absent worker.
    pub timeout: Option<Duration>,
    pub max_topics: usize,
    /// A connection with no request outstanding.
    idle: Option<Connection>,
}

impl AdminConnection {
    pub fn new(dialer: Dialer, timeout: Option<Duration>) -> Self {
        Self { dialer, timeout, max_topics: MAX_TOPICS, idle: None }
    }

    pub async fn call(&mut self, request: AdminRequest) -> Result<AdminResponse, Error> {
        Ok(self.call_with_pages(request).await?.0)
    }

    /// Also returns what came before the response.
    pub fn call_with_pages(
        &mut self,
        request: AdminRequest,
    ) -> BoxFuture<'_, Result<(AdminResponse, Pages), Error>> {
        Box::pin(async move {
            let unknown = match request {
                AdminRequest::Roll => Some("the stream rolled; look with `tpo sub --from roll`"),
                // A second reset would clear what publishers have stored since the first.
                AdminRequest::ResetGroup { .. } => {
                    Some("the group was reset; look with `tpo dedup ls`")
                }
                AdminRequest::MarkArchived(..) => Some("the report arrived; check the archive"),
                _ => None,
            };
            let if_gone =
                matches!(request, AdminRequest::RemoveName(_)).then_some(AdminResponse::Done);
            // A connection that died while idle would make the outcome unknown for no reason. And
            // only a connection's first request can be as large as a list of filters. A report on
            // the archive keeps its connection, whose age tells the worker how old the check is.
            use AdminRequest::{ListTopics, RemoveName, ResetGroup, Roll};
            if matches!(request, Roll | ResetGroup { .. } | RemoveName(_) | ListTopics(_)) {
                self.idle = None;
            }
            let (request, mut away_since) = (Request::Admin(request), None);
            let mut after_loss = None;
            loop {
                let mut connection = match self.idle.take() {
                    Some(connection) => connection,
                    None => {
                        self.connect(*away_since.get_or_insert_with(Instant::now)).await?.connection
                    }
                };
                match exchange(&mut connection, &request, self.max_topics).await {
                    Ok(response) => {
                        self.idle = Some(connection);
                        return Ok(response);
                    }
                    Err(ConnectError::Retryable(reason)) if let Some(unknown) = unknown => {
                        return Err(ErrorKind::OutcomeUnknown.because(format_args!("the connection broke ({reason}), so it is unknown whether {unknown} before you ask again")));
                    }
                    // The attempt whose response was lost may be what removed it.
                    Err(ConnectError::Fatal(error)) if error.kind() == ErrorKind::NotFound => {
                        return after_loss
                            .map(|response| (response, Pages::default()))
                            .ok_or(error);
                    }
                    Err(error) => self.dialer.handle_error(error)?,
                }
                after_loss.clone_from(&if_gone);
            }
        })
    }

    /// Tables come with the welcome, so this always takes a new connection.
    pub fn tables(&mut self) -> BoxFuture<'_, Result<Catalog, Error>> {
        Box::pin(async move { Ok(self.connect(Instant::now()).await?.welcome.tables) })
    }

    async fn connect(&mut self, since: Instant) -> Result<WorkerConnection, Error> {
        let bound = self.timeout.and_then(|limit| Some((limit, since.checked_add(limit)?)));
        let Some((limit, deadline)) = bound else { return self.dial().await };
        let dialled = timeout_at(deadline, self.dial()).await;
        dialled.unwrap_or_else(|_| Err(self.dialer.timed_out(limit)))
    }

    /// The request is sent only after the welcome, so a failure here is known to have changed
    /// nothing.
    async fn dial(&mut self) -> Result<WorkerConnection, Error> {
        loop {
            match self.dialer.dial(None).await {
                Ok(worker) => return Ok(worker),
                Err(error) => self.dialer.handle_error(error)?,
            }
        }
    }
}

async fn exchange(
    connection: &mut Connection,
    request: &Request,
    max_topics: usize,
) -> Result<(AdminResponse, Pages), ConnectError> {
    use AdminRequest::{FindPublisher, ListDays, ListTopics, Trim};
    if let Request::Admin(ListTopics(_) | ListDays | Trim(_) | FindPublisher(_)) = request {
        check_has_index(connection.version)?;
    }
    connection.writer.send(request).await?;
    connection.reader.reset_idle_timer();
    let mut pages = Pages::default();
    loop {
        match read_frame(&mut connection.reader).await?.message()? {
            Reply::Heartbeat(_) => {}
            Reply::Watermarks(more) => append_watermarks(&mut pages.watermarks, more)?,
            Reply::Topics(more) if pages.topics.len() + more.len() > max_topics => {
                let reason = format!("over {max_topics} topics match; give a narrower filter");
                return Err(ErrorKind::TooLarge.because(reason).into());
            }
            Reply::Topics(more) => pages.topics.extend(more),
            Reply::Admin(response) => return Ok((response, pages)),
            Reply::Refused(refusal) => return Err(refusal.into()),
            _ => return Err(ConnectError::Fatal(broken_protocol("a reply came out of turn"))),
        }
    }
}
